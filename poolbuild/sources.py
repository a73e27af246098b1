"""The formats that poolbuild reads. All that the build tool knows about one is its entry here."""

from typing import NamedTuple


class SourceFormat(NamedTuple):
    """One format that poolbuild reads."""

    # As messages name it.
    title: str
    # Of a file that holds the network. Where one model has several, the first is read.
    graph_extensions: tuple[str, ...]
    # The module whose `read` gives its graph. Imported only by the process that converts.
    reader: str
    # Of the file beside the graph that holds the weights, if the graph doesn't.
    weights_extension: str | None = None
    # The module whose `identify` tells its graphs from other files with the same extension.
    identifier: str | None = None
    # The module whose `locations` lists the further files that a graph names.
    external_files: str | None = None
    # The module whose `damage` tells whether a model is all there, if an export can write one.
    wholeness: str | None = None
    # The module whose `is_quantized` and `has_halves` tell of a graph's weights, if they can be so.
    weight_marks: str | None = None
    # The module that runs such a source, for verification. Without one, the IR's evaluation does.
    runtime: str | None = None
    # Whether that runtime is asked for a result by its layer's name, and not by its tensor's.
    runtime_names_layers: bool = False
    # Whether the files leave facts to the settings average-divisor, resize-grid and lrn-size.
    loses_facts: bool = False
    # Whether a file may hold several functions, and state. Its runtime is told which function.
    has_signatures: bool = False
    # Whether a file gives way to another source of its name, of which it is likely an artifact.
    gives_way: bool = False
    # The module whose `labels_text` gives the labels that such a file holds.
    packed_labels: str | None = None


class Identity(NamedTuple):
    """What a file with a graph's extension turned out to hold."""

    # None if the file is no model; `reason` then says what it is.
    format: str | None
    reason: str = ""
    is_training: bool = False


SOURCES = {
    "onnx": SourceFormat(
        "ONNX",
        (".onnx",),
        "poolbuild.readers.onnx.reader",
        external_files="poolbuild.readers.onnx.external_data",
        wholeness="poolbuild.readers.onnx.wholeness",
        weight_marks="poolbuild.readers.onnx.weight_marks",
        runtime="poolbuild.verify.runtimes.onnxruntime",
    ),
    "caffe": SourceFormat(
        "Caffe",
        (".prototxt",),
        "poolbuild.readers.caffe.reader",
        weights_extension=".caffemodel",
        identifier="poolbuild.readers.caffe.identity",
        runtime="poolbuild.verify.runtimes.opencv",
        runtime_names_layers=True,
    ),
    "mmdnn": SourceFormat(
        "MMdnn",
        (".pb", ".json"),
        "poolbuild.readers.mmdnn.reader",
        weights_extension=".npy",
        identifier="poolbuild.readers.mmdnn.identity",
        loses_facts=True,
    ),
    "tflite": SourceFormat(
        "TFLite",
        (".tflite",),
        "poolbuild.readers.tflite.reader",
        weight_marks="poolbuild.readers.tflite.weight_marks",
        runtime="poolbuild.verify.runtimes.litert_source",
        has_signatures=True,
        gives_way=True,
        packed_labels="poolbuild.readers.tflite.metadata",
    ),
}
FORMAT_BY_EXTENSION = {
    extension: name for name, source in SOURCES.items() for extension in source.graph_extensions
}
GRAPH_EXTENSIONS = tuple(FORMAT_BY_EXTENSION)
WEIGHT_EXTENSIONS = tuple(filter(None, (source.weights_extension for source in SOURCES.values())))
