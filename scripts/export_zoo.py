"""Export torchvision architectures to ONNX, as users do.

usage: export_zoo.py FOLDER NAME[:dynamo]...    for example: resnet50 googlenet:dynamo
It needs torch, torchvision, onnx, onnxscript, safetensors and huggingface_hub, which
`make test-zoo` installs. resnet18 and resnet50 get timm's trained weights. The others get seeded
weights, with calibrated batch norms.
"""

import sys
from pathlib import Path

import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

TRAINED = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}
SHAPES = {
    "inception_v3": (1, 3, 299, 299),
    "s3d": (1, 3, 16, 224, 224),
    "r3d_18": (1, 3, 8, 64, 64),
}
OPTIONS = {
    "googlenet": {"aux_logits": False, "init_weights": False},
    "inception_v3": {"aux_logits": False, "init_weights": False},
    "lraspp_mobilenet_v3_large": {"weights_backbone": None},
}


def seed_weights(model: nn.Module, shape: tuple[int, ...]) -> None:
    for layer in model.modules():
        if isinstance(layer, (nn.Conv2d, nn.Conv3d, nn.Linear)):
            nn.init.kaiming_normal_(layer.weight)
            if layer.bias is not None:
                nn.init.normal_(layer.bias, std=0.05)
        elif isinstance(layer, (nn.BatchNorm2d, nn.BatchNorm3d)):
            nn.init.uniform_(layer.weight, 0.8, 1.2)
            nn.init.normal_(layer.bias, std=0.1)
            layer.momentum = None
            layer.train()
    with torch.no_grad():
        model(torch.randn(2, *shape[1:]))


def export(folder: Path, name: str, dynamo: bool) -> None:
    torch.manual_seed(0)
    shape = SHAPES.get(name, (1, 3, 224, 224))
    model = torchvision.models.get_model(name, **OPTIONS.get(name, {})).eval()
    if name in TRAINED:
        model.load_state_dict(load_file(hf_hub_download(TRAINED[name], "model.safetensors")))
    else:
        seed_weights(model, shape)
    options = {"verbose": False} if dynamo else {"opset_version": 17}
    torch.onnx.export(
        model.eval(),
        (torch.randn(shape),),
        folder / f"{name}.onnx",
        input_names=["input"],
        output_names=["output"],
        dynamo=dynamo,
        **options,
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for wanted in sys.argv[2:]:
        name, _, exporter = wanted.partition(":")
        export(folder, name, exporter == "dynamo")
