"""What the engine asks of the compiler, and what it gets back.

Plain, picklable data: this module is all that the two share, and it imports nothing heavy.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from poolbuild.errors import ModelError

Json: TypeAlias = dict[str, Any]
# Each size is fixed, or a range as (lowest, highest).
ShapeSetting: TypeAlias = tuple[int | tuple[int, int], ...]


class SourceFile(NamedTuple):
    path: Path
    # How errors name the file: relative to the project root.
    label: str


class Source(NamedTuple):
    """One model. The compiler opens these files and no others."""

    # "onnx", "caffe" or "mmdnn".
    format: str
    # By role: "graph", "weights", "labels", "mean:<input>", and "external:<location>" for ONNX's
    # external data. A file that doesn't exist is left out; its reader says so.
    files: dict[str, SourceFile]
    # For remedies only: the header of the model's settings table, or None on the command line.
    settings_table: str | None = None
    # For remedies only: the weight files that lie beside the graph, if none could be chosen.
    weight_candidates: tuple[str, ...] = ()


class ImageInput(NamedTuple):
    """The model takes (pixel - mean) / std."""

    # The order of the model's channels: "RGB", "BGR" or "GRAY".
    color: str = "RGB"
    # One value for all channels, or one for each. A path is the source's file "mean:<input>".
    mean: tuple[float, ...] | str = (0.0,)
    std: tuple[float, ...] = (1.0,)


class Options(NamedTuple):
    """The settings that shape one model's artifacts. All of them are part of its keys."""

    # Per input, the shapes that it may take. The first is the default.
    input_shapes: tuple[tuple[str, tuple[ShapeSetting, ...]], ...] = ()
    outputs: tuple[str, ...] = ()
    # None leaves it to each target.
    precision: str | None = None
    # Layer names, or globs on them.
    keep_fp32: tuple[str, ...] = ()
    image_inputs: tuple[tuple[str, ImageInput], ...] = ()
    # Source names of inputs and outputs, to the names that artifacts give them.
    rename: tuple[tuple[str, str], ...] = ()
    # Any of "author", "license", "description" and "version".
    metadata: tuple[tuple[str, str], ...] = ()
    # As "iOS16".
    deployment_target: str | None = None
    # "nhwc" makes the NCHW images among the inputs and outputs channels-last.
    layout: str = "source"
    # For MMdnn, which doesn't record it: "input" or "padded". None is "input", with a warning.
    average_divisor: str | None = None


class Order(NamedTuple):
    """One artifact: the whole model, or the pool with this index in the manifest's `pools`."""

    target: str
    path: Path
    pool: int | None = None


class CompileJob(NamedTuple):
    """Read the source once and write each order to its path, which must not exist yet.

    With no order for a whole model, it needs no weights and passes over unknown layers.
    """

    source: Source
    options: Options
    orders: tuple[Order, ...] = ()
    # The cores that it may keep busy. They never change the bytes.
    threads: int = 1


class SavedFile(NamedTuple):
    # Within the artifact, with forward slashes. Empty if the artifact is this one file.
    name: str
    sha256: str
    size: int


class Made(NamedTuple):
    """A written artifact. Nothing here depends on a path or on the model's name."""

    files: tuple[SavedFile, ...]
    # Source names to the artifact's own.
    inputs: dict[str, str]
    outputs: dict[str, str]
    # The ops emitted for each entry of `pools`. A pool's own artifact has just its one list.
    lowering: tuple[tuple[str, ...], ...]
    warnings: tuple[str, ...]


class Description(NamedTuple):
    """What the source holds. The same for every target, and as free of paths as `Made`."""

    # The manifest's "inputs", "outputs", "layers" and "pools", the last without "lowering".
    sections: Json
    # Per pool, a digest of all that its own artifact depends on, apart from target and precision.
    pool_digests: tuple[str, ...]
    warnings: tuple[str, ...]


class Compiled(NamedTuple):
    description: Description
    # One per order. A target's refusal doesn't stop the others.
    results: tuple[Made | ModelError, ...]


class Inspection(NamedTuple):
    description: Description
    # Per target, the lowering of each pool. Empty where the target can't hold it.
    lowerings: dict[str, tuple[tuple[str, ...], ...]]
    # Per target, why the whole model can't be built for it, a line each.
    lacks: dict[str, tuple[str, ...]]


class VerifyJob(NamedTuple):
    """Run the saved artifacts at the orders' paths, and compare them with the source."""

    source: Source
    options: Options
    orders: tuple[Order, ...]
    # An .npz with an array per input. Without one, inputs are seeded.
    inputs: SourceFile | None = None


class Verdict(NamedTuple):
    passed: bool
    source_runtime: str
    artifact_runtime: str
    # The largest difference over the largest output. None if the artifact didn't run.
    error: float | None
    tolerance: float
    # The first layer that diverges, where it failed and that could be traced.
    layer: str | None = None
    # One line: why it failed, or a remark on a pass.
    detail: str = ""
