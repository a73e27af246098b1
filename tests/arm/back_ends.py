"""The back ends that run under qemu."""

from tests.conformance.back_ends import BackEnd
from tests.support.arm import OnArm

ARM_BACK_ENDS = {
    "tflite-arm": BackEnd("tflite", OnArm("poolbuild.verify.runtimes.litert")),
    "mnn-arm": BackEnd("mnn", OnArm("tests.conformance.runtimes.mnn")),
    "mnn-arm-low": BackEnd("mnn", OnArm("tests.conformance.runtimes.mnn_low")),
}
