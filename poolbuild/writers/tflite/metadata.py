"""TFLite Model Metadata, which MediaPipe Tasks, ML Kit and Android Studio read.

It is a flatbuffer of its own, in one of the model's buffers. The labels are a text file in a ZIP
archive that follows the model, where runtimes don't look.
"""

from __future__ import annotations

import io
from collections.abc import Mapping

from poolbuild.encoding import flatbuffer as fb
from poolbuild.encoding import tflite_metadata_schema as schema
from poolbuild.encoding.chunks import buffers
from poolbuild.ir.graph import Graph, Port
from poolbuild.jobs import ArtifactOptions

_LABELS_FILE = "labels.txt"


def has_metadata(graph: Graph, options: ArtifactOptions) -> bool:
    return bool(options.metadata or options.image_inputs or _labels_of(graph))


def model_metadata(
    graph: Graph, inputs: Mapping[str, str], outputs: Mapping[str, str], options: ArtifactOptions
) -> bytes:
    """`inputs` and `outputs` give the file's name for each port."""
    subgraph = schema.SubGraphMetadata(
        input_tensor_metadata=[_tensor(port, inputs[port.name]) for port in graph.inputs],
        output_tensor_metadata=[_tensor(port, outputs[port.name]) for port in graph.outputs],
    )
    root = schema.ModelMetadata(
        **dict(options.metadata), subgraph_metadata=[subgraph], min_parser_version="1.0.0"
    )
    return b"".join(buffers(fb.serialise(root, b"M001")))


def _tensor(port: Port, name: str) -> fb.Table:
    if not port.color:
        files = [schema.AssociatedFile(name=_LABELS_FILE, type=schema.TENSOR_AXIS_LABELS)]
        return schema.TensorMetadata(
            name=name,
            content=schema.Content(content_properties=schema.FeatureProperties()),
            stats=schema.Stats(),
            associated_files=files if port.labels else None,
        )
    image = schema.ImageProperties(color_space=schema.COLOR_SPACES[port.color])
    return schema.TensorMetadata(
        name=name,
        description=f"{port.color} pixels from 0 to 255. The model normalises them itself.",
        # Readers take an image to have its channels last.
        content=schema.Content(
            content_properties=image if _is_nhwc(port) else schema.FeatureProperties()
        ),
        # The graph has the real mean and std, so whoever applies these changes nothing.
        process_units=[schema.ProcessUnit(options=schema.Normalization(mean=[0], std=[1]))],
        stats=schema.Stats(max=[255], min=[0]),
    )


def notes_for_task_libraries(graph: Graph) -> list[str]:
    """Why MediaPipe and ML Kit would refuse an image classifier."""
    notes = []
    for port in (port for port in graph.inputs if port.color and _labels_of(graph)):
        if port.color == "BGR":
            notes.append(f"input {port.name!r} takes BGR, and MediaPipe and ML Kit give only RGB")
        elif not _is_nhwc(port):
            notes.append(
                f"input {port.name!r} has its channels first; for MediaPipe or ML Kit, "
                'set layout = "nhwc" under for.tflite'
            )
    return notes


def labels_archive(graph: Graph, offset: int) -> bytes:
    """What follows a model of `offset` bytes. Empty if it has no labels."""
    if not (labels := _labels_of(graph)):
        return b""
    import zipfile

    # By default it has a fixed date, and isn't compressed: readers map the labels in place.
    entry = zipfile.ZipInfo(_LABELS_FILE)
    entry.create_system, entry.external_attr = 3, 0o644 << 16
    with zipfile.ZipFile(tail := _Tail(offset), "w") as archive:
        archive.writestr(entry, "".join(f"{label}\n" for label in labels))
    return tail.getvalue()


class _Tail(io.BytesIO):
    """The end of a longer file. An archive's offsets count from the start of the whole."""

    def __init__(self, start: int) -> None:
        super().__init__()
        self._start = start

    def tell(self) -> int:
        return self._start + super().tell()

    def seek(self, position: int, whence: int = io.SEEK_SET) -> int:
        assert whence == io.SEEK_SET
        return self._start + super().seek(position - self._start)


def _labels_of(graph: Graph) -> tuple[str, ...]:
    return next((port.labels for port in graph.outputs if port.labels), ())


def _is_nhwc(port: Port) -> bool:
    return port.node.shape[-1] == (1 if port.color == "GRAY" else 3)
