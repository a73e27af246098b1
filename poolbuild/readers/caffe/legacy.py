"""The two older layer formats, V0 and V1, rewritten as the current one."""

from __future__ import annotations

from poolbuild.errors import ModelError
from poolbuild.readers.caffe.fields import entries_of, unknown_field
from poolbuild.readers.caffe.prototxt import Block, Entry, unquoted

# A V1 type's name and number in the enumeration, and its name in V0.
_TYPES: dict[str, tuple[str, int, str | None]] = {
    "AbsVal": ("ABSVAL", 35, None),
    "Accuracy": ("ACCURACY", 1, "accuracy"),
    "ArgMax": ("ARGMAX", 30, None),
    "BNLL": ("BNLL", 2, "bnll"),
    "Concat": ("CONCAT", 3, "concat"),
    "ContrastiveLoss": ("CONTRASTIVE_LOSS", 37, None),
    "Convolution": ("CONVOLUTION", 4, "conv"),
    "Data": ("DATA", 5, "data"),
    "Deconvolution": ("DECONVOLUTION", 39, None),
    "Dropout": ("DROPOUT", 6, "dropout"),
    "DummyData": ("DUMMY_DATA", 32, None),
    "Eltwise": ("ELTWISE", 25, None),
    "EuclideanLoss": ("EUCLIDEAN_LOSS", 7, "euclidean_loss"),
    "Exp": ("EXP", 38, None),
    "Flatten": ("FLATTEN", 8, "flatten"),
    "HDF5Data": ("HDF5_DATA", 9, "hdf5_data"),
    "HDF5Output": ("HDF5_OUTPUT", 10, "hdf5_output"),
    "HingeLoss": ("HINGE_LOSS", 28, None),
    "Im2col": ("IM2COL", 11, "im2col"),
    "ImageData": ("IMAGE_DATA", 12, "images"),
    "InfogainLoss": ("INFOGAIN_LOSS", 13, "infogain_loss"),
    "InnerProduct": ("INNER_PRODUCT", 14, "innerproduct"),
    "LRN": ("LRN", 15, "lrn"),
    "MVN": ("MVN", 34, None),
    "MemoryData": ("MEMORY_DATA", 29, None),
    "MultinomialLogisticLoss": ("MULTINOMIAL_LOGISTIC_LOSS", 16, "multinomial_logistic_loss"),
    "Pooling": ("POOLING", 17, "pool"),
    "Power": ("POWER", 26, None),
    "ReLU": ("RELU", 18, "relu"),
    "Sigmoid": ("SIGMOID", 19, "sigmoid"),
    "SigmoidCrossEntropyLoss": ("SIGMOID_CROSS_ENTROPY_LOSS", 27, None),
    "Silence": ("SILENCE", 36, None),
    "Slice": ("SLICE", 33, None),
    "Softmax": ("SOFTMAX", 20, "softmax"),
    "SoftmaxWithLoss": ("SOFTMAX_LOSS", 21, "softmax_loss"),
    "Split": ("SPLIT", 22, "split"),
    "TanH": ("TANH", 23, "tanh"),
    "Threshold": ("THRESHOLD", 31, None),
    "WindowData": ("WINDOW_DATA", 24, "window_data"),
}
_CURRENT_TYPES = {str(old): new for new, olds in _TYPES.items() for old in olds if old}

# V0 keeps every type's fields in one block: where they go now, and under which name.
_V0_BLOCKS = {
    "Concat": "concat_param",
    "Convolution": "convolution_param",
    "Data": "data_param",
    "Dropout": "dropout_param",
    "HDF5Data": "hdf5_data_param",
    "ImageData": "image_data_param",
    "InnerProduct": "inner_product_param",
    "LRN": "lrn_param",
    "Pooling": "pooling_param",
    "WindowData": "window_data_param",
}
_V0_RENAMED = {
    "batchsize": "batch_size",
    "biasterm": "bias_term",
    "cropsize": "crop_size",
    "kernelsize": "kernel_size",
    "meanfile": "mean_file",
}
_V0_COMMON = ("name", "blobs", "blobs_lr", "weight_decay", "type")


def current_type(old: str | int) -> str:
    """Today's name for a V0 name, a V1 name or a V1 number. A fork's type stays as it is."""
    return _CURRENT_TYPES.get(str(old), str(old))


def upgraded(layers: Block) -> Block:
    """The `layers` entries of a net, as `layer` entries."""
    paddings: dict[str, tuple[Entry, Entry]] = {}
    result = []
    for layer in layers:
        entries = entries_of(layer)
        if any(entry.name == "layer" for entry in entries):
            entries = _from_v0(entries, paddings)
        if entries:
            result.append(Entry("layer", _from_v1(entries), layer.line))
    return result


def _scalars(entries: Block, name: str) -> list[str]:
    return [unquoted(e.value) for e in entries if e.name == name and isinstance(e.value, str)]


def _from_v0(outer: Block, paddings: dict[str, tuple[Entry, Entry]]) -> Block:
    """A padding layer gives nothing: its pad and its bottom move into the layers that read it."""
    inner = [field for entry in outer if entry.name == "layer" for field in entries_of(entry)]
    wiring = [entry for entry in outer if entry.name != "layer"]
    layer_type = current_type("".join(_scalars(inner, "type")))
    own = [entry for entry in inner if entry.name not in _V0_COMMON]
    if layer_type == "padding":
        bottoms, tops = [e for e in wiring if e.name == "bottom"], _scalars(wiring, "top")
        if len(bottoms) != 1 or len(tops) != 1 or [entry.name for entry in own] != ["pad"]:
            raise ModelError(
                "a padding layer has one bottom, one top and a pad",
                "correct the layer",
                line=outer[0].line,
            )
        paddings[tops[0]] = bottoms[0], own[0]
        return []
    for index, entry in enumerate(wiring):
        is_bottom = entry.name == "bottom"
        if is_bottom and (padding := paddings.get("".join(_scalars([entry], "bottom")))):
            if layer_type not in ("Convolution", "Pooling"):
                raise ModelError(
                    "only conv and pool layers can follow a padding layer",
                    "remove the padding layer",
                    line=entry.line,
                )
            wiring[index] = padding[0]
            own = [*(field for field in own if field.name != "pad"), padding[1]]
    for top in _scalars(wiring, "top"):
        paddings.pop(top, None)
    common = [entry for entry in inner if entry.name in _V0_COMMON]
    if not own or layer_type not in _V0_BLOCKS:
        if own and layer_type in _TYPES and "Loss" not in layer_type and "HDF5" not in layer_type:
            raise unknown_field(f"a {layer_type} layer", own[0], _V0_COMMON)
        return wiring + common
    renamed = [entry._replace(name=_V0_RENAMED.get(entry.name, entry.name)) for entry in own]
    return [*wiring, *common, Entry(_V0_BLOCKS[layer_type], renamed, own[0].line)]


def _from_v1(entries: Block) -> Block:
    """V1 lists each blob's name, sharing mode and learning rate apart."""
    per_blob = {"param": "name", "blob_share_mode": "share_mode", "blobs_lr": "lr_mult"}
    seen = dict.fromkeys(per_blob, 0)
    specs: list[Block] = []
    result = []
    for entry in entries:
        if entry.name in per_blob and isinstance(entry.value, str):
            if seen[entry.name] == len(specs):
                specs.append([])
            specs[seen[entry.name]].append(entry._replace(name=per_blob[entry.name]))
            seen[entry.name] += 1
        elif entry.name == "type" and isinstance(entry.value, str):
            result.append(entry._replace(value=f'"{current_type(unquoted(entry.value))}"'))
        else:
            result.append(entry)
    return result + [Entry("param", spec, spec[0].line) for spec in specs]
