"""TFLite Model Metadata, which MediaPipe Tasks, ML Kit and Android Studio read.

It is a flatbuffer of its own, in one of the model's buffers. The labels are a text file in a ZIP
archive that follows the model, where runtimes don't look.
"""

from __future__ import annotations

import io
from collections.abc import Mapping

from poolbuild.encoding import flatbuffer as fb
from poolbuild.encoding.chunks import buffers
from poolbuild.encoding.flatbuffer import BYTE, FLOAT, STRING, UNUSED, TableType, Union, Vector
from poolbuild.ir.graph import Graph, Port
from poolbuild.jobs import ArtifactOptions

METADATA_NAME = "TFLITE_METADATA"
_LABELS_FILE = "labels.txt"
_TENSOR_AXIS_LABELS = 2
# There is no BGR. As "unknown" it is refused by readers, which would otherwise feed it RGB.
_COLOR_SPACES = {"BGR": 0, "RGB": 1, "GRAY": 2}

_AssociatedFile = TableType("AssociatedFile", name=STRING, description=UNUSED, type=BYTE)
_Properties = Union()
_FeatureProperties = _Properties.member("FeatureProperties", 1)
_ImageProperties = _Properties.member("ImageProperties", 2, color_space=BYTE)
_Content = TableType("Content", content_properties=_Properties)
_Options = Union()
_Normalization = _Options.member("NormalizationOptions", 1, mean=Vector(FLOAT), std=Vector(FLOAT))
_ProcessUnit = TableType("ProcessUnit", options=_Options)
_Stats = TableType("Stats", max=Vector(FLOAT), min=Vector(FLOAT))
_TensorMetadata = TableType(
    "TensorMetadata",
    name=STRING,
    description=STRING,
    dimension_names=UNUSED,
    content=_Content,
    process_units=Vector(_ProcessUnit),
    stats=_Stats,
    associated_files=Vector(_AssociatedFile),
)
_SubGraphMetadata = TableType(
    "SubGraphMetadata",
    name=UNUSED,
    description=UNUSED,
    input_tensor_metadata=Vector(_TensorMetadata),
    output_tensor_metadata=Vector(_TensorMetadata),
)
_ModelMetadata = TableType(
    "ModelMetadata",
    name=UNUSED,
    description=STRING,
    version=STRING,
    subgraph_metadata=Vector(_SubGraphMetadata),
    author=STRING,
    license=STRING,
    associated_files=UNUSED,
    min_parser_version=STRING,
)


def has_metadata(graph: Graph, options: ArtifactOptions) -> bool:
    return bool(options.metadata or options.image_inputs or _labels_of(graph))


def model_metadata(
    graph: Graph, inputs: Mapping[str, str], outputs: Mapping[str, str], options: ArtifactOptions
) -> bytes:
    """`inputs` and `outputs` give the file's name for each port."""
    subgraph = _SubGraphMetadata(
        input_tensor_metadata=[_tensor(port, inputs[port.name]) for port in graph.inputs],
        output_tensor_metadata=[_tensor(port, outputs[port.name]) for port in graph.outputs],
    )
    root = _ModelMetadata(
        **dict(options.metadata), subgraph_metadata=[subgraph], min_parser_version="1.0.0"
    )
    return b"".join(buffers(fb.serialise(root, b"M001")))


def _tensor(port: Port, name: str) -> fb.Table:
    if not port.color:
        files = [_AssociatedFile(name=_LABELS_FILE, type=_TENSOR_AXIS_LABELS)]
        return _TensorMetadata(
            name=name,
            content=_Content(content_properties=_FeatureProperties()),
            stats=_Stats(),
            associated_files=files if port.labels else None,
        )
    image = _ImageProperties(color_space=_COLOR_SPACES[port.color])
    return _TensorMetadata(
        name=name,
        description=f"{port.color} pixels from 0 to 255. The model normalises them itself.",
        # Readers take an image to have its channels last.
        content=_Content(content_properties=image if _is_nhwc(port) else _FeatureProperties()),
        # The graph has the real mean and std, so whoever applies these changes nothing.
        process_units=[_ProcessUnit(options=_Normalization(mean=[0], std=[1]))],
        stats=_Stats(max=[255], min=[0]),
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
