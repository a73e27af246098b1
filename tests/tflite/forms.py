"""The table of small TFLite files. Each holds one op, or a few, with one choice of options."""

from functools import partial
from importlib import import_module
from itertools import product
from typing import NamedTuple

from tests.conformance.judging import Trial
from tests.support.tflite_nets import LiteNet, run_litert

# By name: a function that adds layers to a net and gives its outputs, and how it is judged.
FORMS = {}


class Judging(NamedTuple):
    tolerance: float = 2e-4
    # By how many levels a quantised result may differ, as LiteRT's own kernels do.
    levels: int = 0
    # Whether LiteRT runs it as an app does, or else with its own kernels alone.
    has_delegate: bool = True


def form(judging=None, **choices):
    """Adds the function once for each combination of its parameters."""

    def add(build):
        for values in product(*choices.values()):
            name = "-".join([build.__name__, *map(str, values)]).replace(" ", "")
            given = dict(zip(choices, values, strict=True))
            FORMS[name] = partial(build, **given), judging or Judging()
        return build

    return add


def every_form():
    for family in ("layer", "element", "movement", "stateful"):
        import_module(f"tests.tflite.{family}_forms")
    return FORMS


def net_of(name):
    outputs = every_form()[name][0](net := LiteNet())
    net.gives(*(outputs if isinstance(outputs, list) else [outputs]))
    return net


def trial_of(name, folder):
    net, judging = net_of(name), FORMS[name][1]
    path = net.save(folder / "form.tflite")
    expected = run_litert(path, net.feeds, has_delegate=judging.has_delegate)
    return Trial(path, [(net.feeds, expected)], tolerance=judging.tolerance, levels=judging.levels)
