"""The formats that poolbuild writes. A target is named by its extension."""

from typing import NamedTuple

from poolbuild.jobs import ArtifactOptions

PRECISIONS = ("fp16", "fp32", "int8")
# The settings that only some formats have a place for. An artifact is right without them.
OPTIONAL_SETTINGS = ("labels", "metadata", "deployment-target", "layout")


class Target(NamedTuple):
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
    # Whether it computes in half precision, and doesn't just store weights in it.
    computes_in_half: bool = False
    # If an artifact is a folder, every file that it may hold.
    package_files: tuple[str, ...] = ()

    def precision(self, asked: str | None) -> str:
        """That of the artifact. One that the target lacks becomes fp32, with a note."""
        wanted = asked or self.default_precision
        return wanted if wanted in self.precisions else "fp32"

    def reads_samples(self, asked: str | None) -> bool:
        """Whether samples shape the bytes of a whole model: they show what has to stay in fp32."""
        return self.computes_in_half and self.precision(asked) != "fp32"

    def used_options(self, asked: ArtifactOptions) -> ArtifactOptions:
        """Only what shapes this target's bytes. Its writer sees no more, and its key holds this."""
        precision, unset = self.precision(asked.precision), ArtifactOptions()
        return asked._replace(
            precision=precision,
            keep_fp32=(unset if precision == "fp32" else asked).keep_fp32,
            metadata=(asked if "metadata" in self.holds else unset).metadata,
            deployment_target=(
                asked if "deployment-target" in self.holds else unset
            ).deployment_target,
            layout=(asked if "layout" in self.holds else unset).layout,
        )


_CORE_ML_SETTINGS = ("labels", "metadata", "deployment-target")

DEFAULT_TARGET = "mlpackage"
TARGETS = {
    "mlpackage": Target(
        "poolbuild.writers.mlpackage",
        "poolbuild.verify.runtimes.coreml",
        default_precision="fp16",
        holds=_CORE_ML_SETTINGS,
        has_image_ports=True,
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
    ),
    "mnn": Target("poolbuild.writers.mnn", "poolbuild.verify.runtimes.mnn", holds=("layout",)),
    "onnx": Target(
        "poolbuild.writers.onnx",
        "poolbuild.verify.runtimes.onnxruntime",
        precisions=("fp16", "fp32"),
        holds=("metadata",),
    ),
    "tflite": Target(
        "poolbuild.writers.tflite", "poolbuild.verify.runtimes.litert", holds=("layout",)
    ),
    "circle": Target(
        "poolbuild.writers.tflite.circle",
        "poolbuild.verify.runtimes.onert",
        # onert loads no narrower weights.
        precisions=("fp32",),
        holds=("layout",),
    ),
}
