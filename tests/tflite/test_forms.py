"""Every op's options, against LiteRT. Core ML's results are from our own evaluator."""

import pytest

from poolbuild.encoding.tflite_source_schema import OPERATOR_NAMES
from poolbuild.readers.tflite.model_file import Operator
from poolbuild.readers.tflite.ops import has_handler
from poolbuild.readers.tflite.registry import ENTRIES
from tests.conformance.back_ends import BACK_ENDS
from tests.conformance.judging import outcome_of
from tests.support.compiling import FLEXIBLE_TARGETS, needs_runtime
from tests.tflite import whole_nets
from tests.tflite.forms import every_form, net_of, trial_of

_MARKS = {"reference": [], "tflite": [pytest.mark.sweep], "mlpackage": [pytest.mark.sweep]}


@pytest.mark.parametrize(
    "back_end",
    [
        pytest.param(name, marks=[needs_runtime(name), *_MARKS.get(name, [pytest.mark.corpus])])
        for name in BACK_ENDS
    ],
)
def test_every_form_is_right(back_end, tmp_path):
    """Only the targets of fixed sizes may refuse one."""
    faults = {}
    for name in every_form():
        wrong, refused = outcome_of(trial_of(name, tmp_path), BACK_ENDS[back_end], tmp_path)
        may_refuse = back_end not in ("reference", *FLEXIBLE_TARGETS) and "can't hold" in refused
        if wrong or (refused and not may_refuse):
            faults[name] = wrong or refused
    assert faults == {}


def test_every_op_that_is_read_has_a_form():
    assert not has_handler(Operator("none, so all are loaded", (), (), None))
    nets = [*map(net_of, every_form()), *map(whole_nets.stepping, ("LSTM", "RNN", "SVDF"))]
    codes = (code for net in nets for code in net.model.operatorCodes)
    tried = {code.customCode or OPERATOR_NAMES[code.builtinCode] for code in codes}
    # No other runtime draws the same numbers.
    assert {name for name, _ in ENTRIES} - tried == {"RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL"}


def test_mnn_clips_an_integer_convolution_at_six(tmp_path):
    trial = trial_of("quantised_layer-CONV_2D-per_axis-3", tmp_path)
    assert outcome_of(trial, BACK_ENDS["mnn"], tmp_path) == ("", "")
