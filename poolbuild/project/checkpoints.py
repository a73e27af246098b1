"""Files in a source folder that hold a model in a form that poolbuild doesn't read.

They go by their extension and are never opened, as loading a checkpoint can run its code.
"""

from __future__ import annotations

from collections.abc import Iterable

from poolbuild.project.exports import Export
from poolbuild.project.name_globs import matches

_EXPORT_IT = "add an `exports` table whose command {}, or leave it out with `exclude`"
_PYTORCH = "a PyTorch checkpoint", "loads it and calls torch.onnx.export"
_KERAS = "a Keras model", "loads it and exports it as ONNX"
# By extension: what it is, and what an export would do with it.
_KINDS = {
    ".pt": _PYTORCH,
    ".pth": _PYTORCH,
    ".pt2": ("a PyTorch exported program", _PYTORCH[1]),
    ".safetensors": ("weights without a graph", "loads them and exports the model as ONNX"),
    ".keras": _KERAS,
    ".h5": _KERAS,
}
CHECKPOINT_EXTENSIONS = tuple(_KINDS)


def why_skipped(extension: str, label: str, exports: Iterable[Export] = ()) -> str:
    """What the file at `label` is, and what to do about it."""
    what, action = _KINDS[extension]
    for export in exports:
        if any(matches(label, pattern.removeprefix("./")) for pattern in export.needs):
            return f"{what}, which the export {export.name!r} needs"
    return f"{what}; {_EXPORT_IT.format(action)}"
