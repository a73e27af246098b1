"""Opening source files."""

from __future__ import annotations

from poolbuild import limits
from poolbuild.encoding.mapping import mapped
from poolbuild.encoding.text import decode_text
from poolbuild.errors import ModelError
from poolbuild.jobs import SourceFile
from poolbuild.readers.placeholders import HEAD_BYTES, pointer

FETCH_AGAIN = "copy, download or export the file again"


def map_file(file: SourceFile) -> memoryview:
    """The file's bytes, unless it is empty or only stands for its content."""
    with open(file.path, "rb") as stream:
        require_content(file, stream.read(HEAD_BYTES))
        return mapped(stream)


def require_content(file: SourceFile, head: bytes) -> None:
    if not head:
        raise ModelError("the file is empty", FETCH_AGAIN, file=file.label)
    if found := pointer(head):
        cause = f"the file is {found.what}, not the content"
        raise ModelError(cause, f"run: {found.command}", file=file.label)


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
