"""The formats that poolbuild writes. A target is named by its extension."""

from typing import NamedTuple


class Target(NamedTuple):
    # The module whose WRITER makes it. Imported only by the process that converts.
    writer: str
    # The module that runs its saved artifacts, for verification.
    runtime: str
    default_precision: str = "fp32"
    is_folder: bool = False


DEFAULT_TARGET = "mlpackage"
PRECISIONS = ("fp16", "fp32", "int8")
TARGETS = {
    "mlpackage": Target(
        "poolbuild.writers.mlpackage", "poolbuild.verify.runtimes.coreml", "fp16", is_folder=True
    ),
    "mlmodel": Target("poolbuild.writers.mlmodel", "poolbuild.verify.runtimes.coreml"),
    "mnn": Target("poolbuild.writers.mnn", "poolbuild.verify.runtimes.mnn"),
    "onnx": Target("poolbuild.writers.onnx", "poolbuild.verify.runtimes.onnxruntime"),
    "tflite": Target("poolbuild.writers.tflite", "poolbuild.verify.runtimes.litert"),
    "circle": Target("poolbuild.writers.tflite.circle", "poolbuild.verify.runtimes.onert"),
}
