"""What the engine asks of the compiler, and what it gets back.

Plain, picklable data: this module is all that the two share, and it imports nothing heavy.
"""

from typing import TYPE_CHECKING, Any, NamedTuple, NewType, TypeAlias

from poolbuild.errors import ModelError

if TYPE_CHECKING:
    # Loading pathlib would add a twentieth to a build with nothing to do.
    from pathlib import Path

Json: TypeAlias = dict[str, Any]
# The SHA-256 of what a file or a folder holds.
Digest = NewType("Digest", str)
# The SHA-256 of everything that shapes a result, under which the cache stores it.
Key = NewType("Key", str)


# A reader's warning may offer a line of settings after these words. The engine drops it once that
# setting is set, and puts the source's path for the second text, which no cached result may hold.
OFFER, OWN_PATH = "its metadata suggests the setting ", "<this file>"


class SizeRange(NamedTuple):
    """Every `step`-th size from `low` to `high`. Both are among the sizes, and they differ."""

    low: int
    high: int
    step: int = 1

    def __str__(self) -> str:
        return f"{self.low}..{self.high}" + (f":{self.step}" if self.step > 1 else "")


class SizeList(NamedTuple):
    """Two or more different sizes, in the order they were given. The first is the default."""

    values: tuple[int, ...]


class SizeSum(NamedTuple):
    """The sum of other named sizes and a constant. A name counts as often as it appears."""

    names: tuple[str, ...]
    constant: int = 0

    def __str__(self) -> str:
        return " + ".join([*self.names, str(self.constant)] if self.constant else self.names)


SizeSetting: TypeAlias = int | SizeRange | SizeList | SizeSum
# For each tensor, by its name in the source: the lowest and the highest value of its grid.
Ranges: TypeAlias = tuple[tuple[str, float, float], ...]
# A number, or rows of them.
Numbers: TypeAlias = "float | tuple[Numbers, ...]"
ShapeSetting: TypeAlias = tuple[int | SizeRange, ...]


class SourceFile(NamedTuple):
    """A file that the compiler may open."""

    path: "Path"
    # How errors name the file: relative to the project root.
    label: str
    # From its metadata, and different after every edit.
    signature: str = ""


class Source(NamedTuple):
    """One model. The compiler opens these files and no others."""

    # A key of `sources.SOURCES`.
    format: str
    # By their roles, from `file_roles`. Samples are here only in a job that needs them. A file
    # that doesn't exist is left out; its reader says so.
    files: dict[str, SourceFile]
    # For remedies only: the header of the model's settings table, or None on the command line.
    settings_table: str | None = None
    # For remedies only: the weight files that lie beside the graph, if none could be chosen.
    weight_candidates: tuple[str, ...] = ()
    # For remedies only: whether the settings hold that table already.
    has_settings_table: bool = False


class ImageInput(NamedTuple):
    """The model takes (pixel - mean) / std."""

    # The order of the model's channels: "RGB", "BGR" or "GRAY".
    color: str = "RGB"
    # One value for all channels, or one for each. A path is the source's file "mean:<input>".
    mean: tuple[float, ...] | str = (0.0,)
    std: tuple[float, ...] = (1.0,)
    # The type of the pixels that the artifact takes, if it isn't that of the source's input.
    dtype: str | None = None


class Decoder(NamedTuple):
    """A language model that keeps its own cache."""

    # The most tokens that the cache holds.
    context: int
    # For each function that takes many tokens at once, how many.
    prefill: tuple[int, ...]
    # The path of a tokenizer.json, for the targets that bundle one.
    tokenizer: str | None = None
    # Whether its 4-bit weights are rounded to suit text that it writes itself.
    calibrate: bool = True


class ReadOptions(NamedTuple):
    """The settings that decide what graph a source is read as."""

    # Per input, the shapes that it may take. The first is the default.
    input_shapes: tuple[tuple[str, tuple[ShapeSetting, ...]], ...] = ()
    # By the source's own axis names. A sum names only other entries, and never leads to itself.
    sizes: tuple[tuple[str, SizeSetting], ...] = ()
    outputs: tuple[str, ...] = ()
    # The inputs that are fixed, with their values.
    constants: tuple[tuple[str, Numbers], ...] = ()
    # What MMdnn doesn't record. With None, the graph must show it, or it must make no difference.
    average_divisor: str | None = None
    resize_grid: str | None = None
    lrn_size: str | None = None
    decoder: Decoder | None = None
    # For TFLite: the one signature to read, and whether recurrent ops are "reset" or "kept".
    signature: str | None = None
    variable_tensors: str | None = None


class ArtifactOptions(NamedTuple):
    """The settings that turn a graph, once it is read, into one artifact."""

    # None leaves it to each target.
    precision: str | None = None
    # Layer names, or globs on them.
    keep_fp32: tuple[str, ...] = ()
    # The same, each with a precision. The last that matches a layer wins.
    layer_precision: tuple[tuple[str, str], ...] = ()
    # The most that its outputs may be off by on the samples.
    max_error: float | None = None
    # "tables" gives 4-bit weights a look-up table in place of scales for their blocks.
    int4_form: str = "blocks"
    image_inputs: tuple[tuple[str, ImageInput], ...] = ()
    # Source names of inputs and outputs, to the names that artifacts give them.
    rename: tuple[tuple[str, str], ...] = ()
    # Any of "author", "license", "description" and "version".
    metadata: tuple[tuple[str, str], ...] = ()
    # As "iOS16".
    deployment_target: str | None = None
    # "nhwc" makes the NCHW images among the inputs and outputs channels-last.
    layout: str = "source"
    # "int32" narrows the int64 inputs and outputs.
    integer_ports: str = "source"
    # "required" refuses an artifact of which a layer is expected to leave the accelerator.
    accelerator: str = "optional"
    # Globs on inputs, each with that of the outputs that feed them at the next call.
    state: tuple[tuple[str, str], ...] = ()
    # For a quantised source alone: whether its weights keep their levels, or become floats as a
    # `precision` of fp32 or fp16 asks. None for any other source, or if nobody has looked.
    keeps_levels: bool | None = None
    # Whether the source has fp16 weights, and `precision` asks for fp32. Unasked, they stay fp16.
    widens_halves: bool = False


class ArtifactRequest(NamedTuple):
    """One artifact: the whole model, or the pool with this index in the manifest's `pools`."""

    target: str
    path: "Path"
    options: ArtifactOptions = ArtifactOptions()
    pool: int | None = None
    # For int8-full: what an earlier calibration found. Without it, the samples are measured.
    ranges: Ranges | None = None
    # The statistics that its weights are rounded by. If they aren't there yet, they are left there.
    statistics: "Path | None" = None


class CompileJob(NamedTuple):
    """Read the source once and write each requested artifact to its path, which must be free.

    With no request for a whole model, it needs no weights and passes over unknown layers.
    """

    source: Source
    read_options: ReadOptions
    requests: tuple[ArtifactRequest, ...] = ()
    # The cores that it may keep busy. They never change the bytes.
    threads: int = 1


class CompileBatch(NamedTuple):
    """Jobs for one source, such as its variants. Those that read it alike share one reading."""

    jobs: tuple[CompileJob, ...]


class ReadAhead(NamedTuple):
    """Tells a worker that its next batch will probably need this model. It has no reply."""

    source: Source
    options: ReadOptions


class Progress(NamedTuple):
    """How many samples or other steps a job has calibrated on so far, and how many it has."""

    done: int
    total: int


class Verifying(NamedTuple):
    """What a `VerifyJob` has come to, such as "input 3 at [1, 3, 64, 64]"."""

    stage: str


class SavedFile(NamedTuple):
    """The digest and size of one file of an artifact."""

    # Within the artifact, with forward slashes. Empty if the artifact is this one file.
    name: str
    sha256: Digest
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
    # What it was built as. That of a quantised source is known only once it is read.
    precision: str
    # Its "ports", "ops", "weights" and so on, as its entry in the manifest has them.
    contents: Json


class Description(NamedTuple):
    """What the source holds. The same for every target, and as free of paths as `Made`."""

    # The manifest's "inputs", "outputs", "layers" and "pools", the last without "lowering".
    sections: Json
    # Per pool, a digest of all that its own artifact depends on, apart from target and precision.
    pool_digests: tuple[str, ...]
    warnings: tuple[str, ...]


class Compiled(NamedTuple):
    """The answer to a `CompileJob`."""

    description: Description
    # One per request. A target's refusal doesn't stop the others.
    results: tuple[Made | ModelError, ...]
    # One per request: what was calibrated for it, if anything.
    ranges: tuple[Ranges | None, ...] = ()


class InspectJob(NamedTuple):
    """Read the source without its weights, and see what each target lacks for it."""

    source: Source
    read_options: ReadOptions
    options: ArtifactOptions
    # Empty means every target.
    targets: tuple[str, ...] = ()


class Inspection(NamedTuple):
    """The answer to an `InspectJob`."""

    description: Description
    # Per target, the lowering of each pool. Empty where the target can't hold it.
    lowerings: dict[str, tuple[tuple[str, ...], ...]]
    # Per target, why the whole model can't be built for it, a line each.
    lacks: dict[str, tuple[str, ...]]
    # Per target that lacks nothing: the artifact's "precision", its "bytes" and its contents.
    forecasts: dict[str, Json]


class VerifyJob(NamedTuple):
    """Run the saved artifacts at the requests' paths, and compare them with the source."""

    source: Source
    read_options: ReadOptions
    requests: tuple[ArtifactRequest, ...]
    # An .npz with an array per input. Without one, inputs are the source's samples, or seeded.
    inputs: SourceFile | None = None
    # Replaces the default for each artifact's precision.
    tolerance: float | None = None
    # Whether to run them on an accelerator too.
    gpu: bool = False


class Verdict(NamedTuple):
    """The answer to a `VerifyJob`, for one artifact."""

    passed: bool
    source_runtime: str
    artifact_runtime: str
    # The largest difference over the largest output. None if no output was compared.
    error: float | None
    tolerance: float
    # The first layer that diverges, where it failed and that could be traced.
    layer: str | None = None
    # One line: why it failed, or a remark on a pass.
    detail: str = ""
    # Between its outputs and the source's: the mean over the inputs, for the worst output.
    cosine: float | None = None
    # For a classifier, the share of the inputs for which the top class is the source's.
    top_class_agreement: float | None = None
    # The layers whose quantising costs most, worst first.
    costliest_layers: tuple[str, ...] = ()
