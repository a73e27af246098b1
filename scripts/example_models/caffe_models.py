"""Two small Caffe nets with seeded weights: a classifier and a segmenter."""

from __future__ import annotations

from pathlib import Path

from tests.support.caffe_nets import write_net


def _layer(name: str, layer_type: str, bottoms: list[str], top: str = "", params: str = "") -> str:
    lines = [f'name: "{name}"', f'type: "{layer_type}"']
    lines += [*(f'bottom: "{bottom}"' for bottom in bottoms), f'top: "{top or name}"', params]
    return "layer {\n" + "".join(f"  {line}\n" for line in lines if line) + "}\n"


def _input(side: int) -> str:
    shape = f"shape {{ dim: 1 dim: 3 dim: {side} dim: {side} }}"
    return _layer("data", "Input", [], params=f"input_param {{ {shape} }}")


def _conv(name: str, bottom: str, outputs: int, kernel: int, more: str = "") -> str:
    fields = f"num_output: {outputs} kernel_size: {kernel} pad: {kernel // 2} {more}".strip()
    return _layer(name, "Convolution", [bottom], params=f"convolution_param {{ {fields} }}")


def _normalised_conv(name: str, bottom: str, outputs: int) -> str:
    return (
        _conv(name, bottom, outputs, 3, "bias_term: false")
        + _layer(f"{name}_bn", "BatchNorm", [name], name)
        + _layer(f"{name}_scale", "Scale", [name], name, "scale_param { bias_term: true }")
    )


def _relu(tensor: str) -> str:
    return _layer(f"{tensor}_relu", "ReLU", [tensor], tensor)


def _pool(name: str, bottom: str, fields: str) -> str:
    return _layer(name, "Pooling", [bottom], params=f"pooling_param {{ {fields} }}")


def _doubled(name: str, bottom: str, outputs: int) -> str:
    fields = f"num_output: {outputs} kernel_size: 4 stride: 2 bias_term: false"
    return _layer(name, "Deconvolution", [bottom], params=f"convolution_param {{ {fields} }}")


def _cropped(name: str, bottom: str, like: str) -> str:
    return _layer(name, "Crop", [bottom, like], params="crop_param { axis: 2 offset: 1 }")


def _classifier() -> list[str]:
    """Both of its windowed pools round up: 32 gives 16, and 16 gives 9."""
    return [
        'name: "classifier"\n',
        _input(32),
        _normalised_conv("conv1", "data", 16),
        _relu("conv1"),
        _pool("pool1", "conv1", "pool: MAX kernel_size: 3 stride: 2"),
        _layer("norm1", "LRN", ["pool1"], params="lrn_param { local_size: 5 alpha: 0.01 }"),
        _normalised_conv("conv2", "norm1", 16),
        _relu("conv2"),
        _normalised_conv("conv3", "conv2", 16),
        _layer("residual", "Eltwise", ["norm1", "conv3"]),
        _relu("residual"),
        _pool("pool2", "residual", "pool: AVE kernel_size: 3 stride: 2 pad: 1"),
        _conv("conv4", "pool2", 32, 3),
        _relu("conv4"),
        _pool("pool3", "conv4", "pool: AVE global_pooling: true"),
        _layer("dropout", "Dropout", ["pool3"], "pool3"),
        _layer("scores", "InnerProduct", ["pool3"], "", "inner_product_param { num_output: 10 }"),
        _layer("prob", "Softmax", ["scores"]),
    ]


def _segmenter() -> list[str]:
    """Fully convolutional, with a skip connection. The odd size makes its pools round up."""
    return [
        'name: "segmenter"\n',
        _input(45),
        _conv("conv1", "data", 8, 3),
        _relu("conv1"),
        _pool("pool1", "conv1", "pool: MAX kernel_size: 2 stride: 2"),
        _conv("conv2", "pool1", 16, 3),
        _relu("conv2"),
        _pool("pool2", "conv2", "pool: MAX kernel_size: 2 stride: 2"),
        _conv("conv3", "pool2", 32, 3),
        _relu("conv3"),
        _conv("coarse", "conv3", 4, 1),
        _doubled("coarse_up", "coarse", 4),
        _conv("fine", "conv2", 4, 1),
        _cropped("coarse_crop", "coarse_up", "fine"),
        _layer("fused", "Eltwise", ["coarse_crop", "fine"]),
        _doubled("fused_up", "fused", 4),
        _cropped("scores", "fused_up", "data"),
    ]


def write(folder: Path) -> None:
    (folder / "caffe").mkdir(parents=True, exist_ok=True)
    write_net(folder / "caffe", "".join(_classifier()), "classifier")
    write_net(folder / "caffe", "".join(_segmenter()), "segmenter")
