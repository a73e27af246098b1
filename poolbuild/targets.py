"""The formats that poolbuild writes. A target is named by its extension."""

from typing import NamedTuple

PRECISIONS = ("fp16", "fp32", "int8")


class Target(NamedTuple):
    # The module whose WRITER makes it. Imported only by the process that converts.
    writer: str
    # The module that runs its saved artifacts, for verification.
    runtime: str
    default_precision: str = "fp32"
    is_folder: bool = False
    precisions: tuple[str, ...] = PRECISIONS

    def precision(self, asked: str | None) -> str:
        """That of the artifact. One that the target lacks becomes fp32, with a note."""
        wanted = asked or self.default_precision
        return wanted if wanted in self.precisions else "fp32"


DEFAULT_TARGET = "mlpackage"
TARGETS = {
    "mlpackage": Target(
        "poolbuild.writers.mlpackage", "poolbuild.verify.runtimes.coreml", "fp16", is_folder=True
    ),
    "mlmodel": Target(
        "poolbuild.writers.mlmodel", "poolbuild.verify.runtimes.coreml", precisions=("fp16", "fp32")
    ),
    "mnn": Target("poolbuild.writers.mnn", "poolbuild.verify.runtimes.mnn"),
    "onnx": Target(
        "poolbuild.writers.onnx",
        "poolbuild.verify.runtimes.onnxruntime",
        precisions=("fp16", "fp32"),
    ),
    "tflite": Target("poolbuild.writers.tflite", "poolbuild.verify.runtimes.litert"),
    # onert loads no narrower weights.
    "circle": Target(
        "poolbuild.writers.tflite.circle", "poolbuild.verify.runtimes.onert", precisions=("fp32",)
    ),
}
