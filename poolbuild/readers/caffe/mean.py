"""The mean image that Caffe subtracts from its inputs."""

from __future__ import annotations

from poolbuild.encoding.wire import WireError
from poolbuild.ir.tensors import Array
from poolbuild.jobs import SourceFile
from poolbuild.readers.caffe.blobs import read_blob
from poolbuild.readers.source_files import damaged, map_file


def read_mean(file: SourceFile) -> Array:
    """A mean.binaryproto as [C, H, W]."""
    try:
        mean = read_blob(map_file(file))
    except WireError as error:
        raise damaged(file, "a Caffe mean image", error) from None
    if mean.ndim < 3 or set(mean.shape[:-3]) - {1}:
        raise damaged(file, "a Caffe mean image", f"its shape is {list(mean.shape)}")
    return mean.reshape(mean.shape[-3:]).astype("float32")
