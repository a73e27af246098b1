"""From a prepared program to the draft of one artifact."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from poolbuild.compiler.contexts import Conversion
from poolbuild.compiler.invariants import AS_READ
from poolbuild.compiler.manifest.accelerator import require_the_accelerator
from poolbuild.compiler.pipeline import FOR_AN_ARTIFACT
from poolbuild.errors import UnsupportedError
from poolbuild.ir.program import Program
from poolbuild.ir.tensors import Array
from poolbuild.jobs import ArtifactOptions, Ranges
from poolbuild.passes.base import run_passes
from poolbuild.writers.base import Draft, Lowered, Rounding

if TYPE_CHECKING:
    from poolbuild.passes.feedback.statistics import Statistics


def draft_artifact(
    program: Program,
    target: str,
    options: ArtifactOptions,
    samples: Iterable[dict[str, Array]] = (),
    ranges: Ranges | None = None,
    statistics: Statistics | None = None,
) -> Draft:
    """`samples` are read only if they shape this artifact."""
    at = Conversion(program, target, options, samples, ranges, statistics)
    if len(program.functions) > 1 and not at.capabilities.has_functions:
        remedy = "choose tflite, mlpackage or aimodel, or name one with the setting signature"
        raise UnsupportedError(f"{target} holds only one function", remedy)
    lowered = Lowered(run_passes(program, FOR_AN_ARTIFACT, at, target, AS_READ), at.precision)
    draft = at.writer.write(lowered, at.options)
    require_the_accelerator(draft._replace(lowered=lowered), target, at.options)

    new, graphs = dict(at.options.rename), program.functions.values()
    inputs = {p.name: draft.inputs[new.get(p.name, p.name)] for x in graphs for p in x.inputs}
    outputs = {p.name: draft.outputs[new.get(p.name, p.name)] for x in graphs for p in x.outputs}
    for old, name in (inputs | outputs).items():
        if new.get(old, name) != name and not (old in outputs and name in draft.inputs.values()):
            at.notes.append(
                f"{target} can't use the name {new[old]!r}, so {old!r} is {name!r} there"
            )
    port_axes = {inputs[name]: order for name, order in at.inputs_turned.items()}
    port_axes |= {outputs[name]: order for name, order in at.outputs_turned.items()}
    return draft._replace(
        inputs=inputs,
        outputs=outputs,
        warnings=list(dict.fromkeys(at.notes + draft.warnings)),
        lowered=lowered,
        port_axes=port_axes,
        precision=at.quantized.precision() if at.quantized else at.options.precision or "fp32",
        rounding=at.quantized.rounding() if at.quantized else Rounding(),
    )
