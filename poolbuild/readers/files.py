"""Opening source files."""

from __future__ import annotations

from poolbuild import limits
from poolbuild.encoding.mapping import mapped
from poolbuild.encoding.text import decode_text
from poolbuild.errors import ModelError
from poolbuild.jobs import SourceFile

_LFS_POINTER = b"version https://git-lfs"
FETCH_AGAIN = "copy, download or export the file again"


def map_file(file: SourceFile) -> memoryview:
    """The file's bytes, unless it is empty or only stands for its content."""
    with open(file.path, "rb") as stream:
        head = stream.read(64)
        if not head:
            raise ModelError("the file is empty", FETCH_AGAIN, file=file.label)
        if head.startswith(_LFS_POINTER):
            raise ModelError(
                "the file is a Git LFS pointer, not the content",
                "run: git lfs pull",
                file=file.label,
            )
        return mapped(stream)


def read_text(file: SourceFile) -> str:
    data = map_file(file)
    if len(data) > limits.TEXT_BYTES:
        raise ModelError(
            f"the file is beyond the limit of {limits.TEXT_BYTES:,} bytes for text",
            "keep the weights in a file of their own",
            file=file.label,
        )
    try:
        return decode_text(bytes(data))
    except UnicodeDecodeError as error:
        raise damaged(file, f"{error.encoding} text", error.reason) from None


def damaged(file: SourceFile, what: str, detail: object) -> ModelError:
    return ModelError(
        f"the file is truncated, or is not {what} ({detail})", FETCH_AGAIN, file=file.label
    )
