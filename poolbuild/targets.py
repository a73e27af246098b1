"""The formats that poolbuild writes. A target is named by its extension."""

from typing import NamedTuple

from poolbuild.jobs import ArtifactOptions, ReadOptions

QUANTIZED = ("int8", "int4", "int8-dynamic", "int8-full")
PRECISIONS = ("fp16", "fp32", *QUANTIZED)
# Those whose kernels may quantise their input as the model runs.
DYNAMIC = ("int4", "int8-dynamic")
_COARSEST_FIRST = ("int4", "int8-full", "int8-dynamic", "int8", "fp16", "fp32")
# How far an output may be off at each precision, as a share of its largest value.
ERROR_LIMITS = {"fp32": 1e-3, "fp16": 0.1, **dict.fromkeys(QUANTIZED, 0.25), "int4": 0.5}
# What takes the place of a precision that a target lacks. Every target has fp32.
_NEAREST = {
    "int4": "int8",
    "int8-dynamic": "int8",
    "int8-full": "int8",
    "int8": "fp16",
    "fp16": "fp32",
}
# The settings that only some formats have a place for. An artifact is right without them.
OPTIONAL_SETTINGS = (
    "labels",
    "metadata",
    "deployment-target",
    "layout",
    "accelerator",
    "int4-form",
)


class Target(NamedTuple):
    """One format that poolbuild writes, and the settings and precisions that it has."""

    # The module whose WRITER makes it. Imported only by the process that converts.
    writer: str
    # The module that runs its saved artifacts, for verification.
    runtime: str
    default_precision: str = "fp32"
    precisions: tuple[str, ...] = PRECISIONS
    # Which of OPTIONAL_SETTINGS it has a place for.
    holds: tuple[str, ...] = ()
    # Whether an input can be an image. Elsewhere, image-inputs makes a tensor of pixels.
    has_image_ports: bool = False
    # Whether an app may reach a port by its position, and not only by its name.
    has_ordered_ports: bool = True
    # Whether it computes in half precision, and doesn't just store weights in it.
    computes_in_half: bool = False
    # Whether an app's options can make it compute so, whatever its precision.
    is_halved_by_apps: bool = False
    # Whether it is the app that turns on the kernels of `DYNAMIC`, for all quantised layers.
    has_low_memory_mode: bool = False
    # Whether `int8-dynamic` gives a layer's whole input one scale, and not each row its own.
    has_one_dynamic_scale: bool = False
    # If an artifact is a folder, every file that it may hold.
    package_files: tuple[str, ...] = ()
    # For the precisions that not every deployment target has, the first iOS that does.
    first_ios: tuple[tuple[str, int], ...] = ()
    # The distribution that writes it, if any. Its version is in this target's keys alone.
    library: str | None = None
    # If it is for a chat runtime, the target whose file it holds with a decoder's tokenizer.
    bundles: str | None = None

    def precision(self, asked: ArtifactOptions) -> str:
        """That of the artifact: what was asked for, or the nearest that the target has."""
        wanted = asked.precision or self.default_precision
        ios = int((asked.deployment_target or "iOS99").removeprefix("iOS"))
        while wanted not in self.precisions or ios < dict(self.first_ios).get(wanted, 0):
            wanted = _NEAREST[wanted]
        return wanted

    def layer_precision(self, wanted: str, asked: ArtifactOptions) -> str:
        """The nearest that one layer of the artifact can have."""
        nearest = self.precision(asked._replace(precision=wanted))
        # Only an artifact that computes in half precision is made safe for that.
        is_unsafe = nearest == "fp16" and self.computes_in_half and self.precision(asked) == "fp32"
        return "fp32" if is_unsafe else nearest

    def all_precisions(self, asked: ArtifactOptions) -> list[str]:
        """Those of the artifact and of its layers, the coarsest first."""
        of_layers = (self.layer_precision(wanted, asked) for _, wanted in asked.layer_precision)
        return sorted({self.precision(asked), *of_layers}, key=_COARSEST_FIRST.index)

    def is_dynamic(self, asked: ArtifactOptions) -> bool:
        """Whether some of its layers quantise their input as the model runs."""
        return not self.computes_in_half and any(x in DYNAMIC for x in self.all_precisions(asked))

    def may_keep_halves(self, asked: ArtifactOptions) -> bool:
        """Whether a source's fp16 weights are stored so, though it computes in fp32."""
        stores_apart = "fp16" in self.precisions and not self.computes_in_half
        return stores_apart and self.precision(asked) == "fp32" and not asked.widens_halves

    def is_calibrated(self, asked: ArtifactOptions) -> bool:
        return "int8-full" in self.all_precisions(asked)

    def has_budget(self, asked: ArtifactOptions) -> bool:
        """Whether the build measures its error on the samples, and raises layers if it must."""
        coarsest = self.all_precisions(asked)[0]
        return coarsest in QUANTIZED or (coarsest == "fp16" and asked.max_error is not None)

    def uses_statistics(self, asked: ArtifactOptions, read: ReadOptions, has_samples: bool) -> bool:
        """Whether weights are rounded to suit their inputs. A decoder writes its own."""
        coarsest = self.all_precisions(asked)[0]
        if read.decoder:
            return read.decoder.calibrate and coarsest == "int4"
        return has_samples and coarsest in QUANTIZED

    def reads_samples(self, asked: ArtifactOptions) -> bool:
        """Whether samples shape a whole model's bytes: by their ranges, or by the layers raised."""
        is_half = self.computes_in_half and self.precision(asked) != "fp32"
        return is_half or self.has_budget(asked)

    def used_options(self, asked: ArtifactOptions) -> ArtifactOptions:
        """Only what shapes this target's bytes. Its writer sees no more, and its key holds this."""
        precision, unset = self.precision(asked), ArtifactOptions()
        may_be_narrow = asked.keeps_levels or self.is_halved_by_apps
        is_all_fp32 = self.all_precisions(asked) == ["fp32"] and not may_be_narrow
        of_layers = tuple((x, self.layer_precision(own, asked)) for x, own in asked.layer_precision)
        images = asked.image_inputs
        if self.has_image_ports:
            images = tuple((name, image._replace(dtype=None)) for name, image in images)
        return asked._replace(
            precision=precision,
            image_inputs=images,
            # A chat runtime finds the ports by their names.
            rename=(unset if self.bundles else asked).rename,
            keep_fp32=(unset if is_all_fp32 else asked).keep_fp32,
            layer_precision=() if is_all_fp32 else of_layers,
            metadata=(asked if "metadata" in self.holds else unset).metadata,
            deployment_target=(
                asked if "deployment-target" in self.holds else unset
            ).deployment_target,
            int4_form=(asked if "int4-form" in self.holds else unset).int4_form,
            layout=(asked if "layout" in self.holds else unset).layout,
            accelerator=(asked if "accelerator" in self.holds else unset).accelerator,
        )


_CORE_ML_SETTINGS = ("labels", "metadata", "deployment-target", "accelerator")
# Samples don't fit a decoder, so nothing calibrates one.
_CHAT_PRECISIONS = tuple(x for x in PRECISIONS if x != "int8-full")

DEFAULT_TARGET = "mlpackage"
TARGETS = {
    "mlpackage": Target(
        "poolbuild.writers.mlpackage",
        "poolbuild.verify.runtimes.coreml",
        default_precision="fp16",
        # Core ML quantises only with scales that are constants.
        precisions=("fp16", "fp32", "int8", "int4", "int8-full"),
        first_ios=(("int8-full", 17), ("int4", 18)),
        holds=(*_CORE_ML_SETTINGS, "int4-form"),
        has_image_ports=True,
        has_ordered_ports=False,
        computes_in_half=True,
        package_files=(
            "Data/com.apple.CoreML/model.mlmodel",
            "Data/com.apple.CoreML/weights/weight.bin",
            "Manifest.json",
        ),
    ),
    "mlmodel": Target(
        "poolbuild.writers.mlmodel",
        "poolbuild.verify.runtimes.coreml",
        precisions=("fp16", "fp32"),
        holds=_CORE_ML_SETTINGS,
        has_image_ports=True,
        has_ordered_ports=False,
    ),
    "aimodel": Target(
        "poolbuild.writers.aimodel",
        "poolbuild.verify.runtimes.coreai",
        default_precision="fp16",
        precisions=("fp16", "fp32", "int8", "int4", "int8-full"),
        holds=("labels", "metadata", "layout", "accelerator", "int4-form"),
        has_ordered_ports=False,
        computes_in_half=True,
        package_files=("main.hash", "main.mlirb", "metadata.json"),
        library="coreai_core",
    ),
    "mnn": Target(
        "poolbuild.writers.mnn",
        "poolbuild.verify.runtimes.mnn",
        holds=("layout",),
        is_halved_by_apps=True,
        has_low_memory_mode=True,
    ),
    "onnx": Target(
        "poolbuild.writers.onnx",
        "poolbuild.verify.runtimes.onnxruntime",
        holds=("metadata",),
        has_one_dynamic_scale=True,
    ),
    "tflite": Target(
        "poolbuild.writers.tflite",
        "poolbuild.verify.runtimes.litert",
        holds=("labels", "metadata", "layout", "accelerator"),
        is_halved_by_apps=True,
    ),
    "circle": Target(
        "poolbuild.writers.tflite.circle",
        "poolbuild.verify.runtimes.onert",
        # onert loads no narrower weights.
        precisions=("fp32",),
        holds=("layout",),
    ),
    "litertlm": Target(
        "poolbuild.writers.tflite.litertlm",
        "poolbuild.verify.runtimes.litertlm",
        precisions=_CHAT_PRECISIONS,
        holds=("accelerator",),
        is_halved_by_apps=True,
        bundles="tflite",
    ),
    "mnn-llm": Target(
        "poolbuild.writers.mnn.llm",
        "poolbuild.verify.runtimes.mnn_llm",
        precisions=_CHAT_PRECISIONS,
        package_files=(
            "config.json",
            "embeddings_bf16.bin",
            "llm.mnn",
            "llm.mnn.weight",
            "llm_config.json",
            "tokenizer.txt",
        ),
        has_low_memory_mode=True,
        bundles="mnn",
    ),
}
# Those that take any kind of model.
GENERAL_TARGETS = tuple(name for name, target in TARGETS.items() if not target.bundles)


def is_bundle(name: str | None) -> bool:
    return name in TARGETS and name not in GENERAL_TARGETS


def accelerator_of(target: str) -> str:
    return "GPU" if target in ("tflite", "litertlm") else "Neural Engine"
