"""The other converters, each installed in an environment of its own on first use."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

from benchmarks.processes import Command, files_of, remove
from tests.support.environments import peer_environment

# MNN's `mnnconvert` script reports the machine to a server. The native module behind it doesn't.
_MNN_NATIVE_CONVERTER = "import sys, _tools; _tools.mnnconvert(['mnnconvert', *sys.argv[1:]])"


def onnx2coreml(source: Path, folder: Path) -> Command:
    """ml_dtypes 0.7 would add 0.6 s to its start."""
    programs, product = (
        peer_environment("onnx2coreml", "onnx2coreml==1.1.* ml_dtypes==0.6.*"),
        folder / "peer.mlpackage",
    )
    arguments = [programs / "onnx2coreml", "convert", source, "-o", product]
    return Command(arguments, folder, lambda: remove(product), product)


def coreai_onnx(source: Path, folder: Path) -> Command:
    """Its checks are turned off, as ours are a command of their own."""
    programs, product = (
        peer_environment("peers/coreai-onnx", "coreai-onnx==1.2.1"),
        folder / "peer.aimodel",
    )
    flags = ["-o", product, "--no-validate", "--no-verify"]
    return Command(
        [programs / "coreai-onnx", "convert", source, *flags],
        folder,
        lambda: remove(product),
        product,
    )


def onnx2tf(source: Path, folder: Path) -> Command:
    """Its product is the fp32 file. It always writes an fp16 one beside it."""
    # Its fast backend came with version 2, which needs Python 3.12.
    python = sys.executable if sys.version_info >= (3, 12) else "python3.12"
    programs = peer_environment("onnx2tf", "onnx2tf==2.6.9", os.environ.get("PEER_PYTHON", python))

    def reset() -> None:
        remove(folder / "converted")
        # It overwrites its input.
        for file in files_of(source):
            shutil.copyfile(file, folder / file.name)

    return Command(
        [programs / "onnx2tf", "-i", source.name, "-o", "converted", "-n"],
        folder,
        reset,
        folder / "converted" / f"{source.stem}_float32.tflite",
        # It finds onnxsim on the path.
        (("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}"),),
    )


def mnn_converter(source: Path, folder: Path) -> Command:
    programs, product = peer_environment("mnn", "MNN==3.6.*"), folder / "peer.mnn"
    flags = ["-f", "ONNX", "--modelFile", source, "--MNNModel", product, "--bizCode", "mnn"]
    arguments = [programs / "python", "-c", _MNN_NATIVE_CONVERTER, *flags]
    return Command(arguments, folder, lambda: remove(product), product)
