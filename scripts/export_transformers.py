"""Export transformers, speech models and detectors to ONNX, as users do.

usage: export_transformers.py FOLDER NAME[:dynamo]...    for example: distilbert:dynamo crnn
It writes NAME.onnx, and NAME.npz with realistic inputs. It needs torch, torchvision, transformers,
timm, onnx and onnxscript, which `make test-zoo` installs. Models with a name on the Hugging
Face hub are trained, and the others get seeded weights.
"""

import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import timm
import torch
import torchvision
import transformers as hf
from huggingface_hub import hf_hub_download
from torch import Tensor, nn
from torch.nn import functional as F

_PIPER = "rhasspy/piper-voices"
# These are published as ONNX, so they are only downloaded.
PUBLISHED = {
    "minilm": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm_quantized": ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper_ljspeech": (_PIPER, "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "piper_john": (_PIPER, "en/en_US/john/medium/en_US-john-medium.onnx"),
    "kokoro": ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
}


class Export(NamedTuple):
    model: nn.Module
    call: Callable
    inputs: dict[str, Tensor]
    outputs: list[str]
    open_axes: dict[str, dict[int, str]] | None = None


class Wrapped(nn.Module):
    def __init__(self, export: Export) -> None:
        super().__init__()
        self.model, self.call = export.model, export.call

    def forward(self, *inputs: Tensor):
        return self.call(self.model, *inputs)


def picture(size: int) -> Tensor:
    scales = (4, 0.8), (16, 0.4), (64, 0.2)
    return sum(
        F.interpolate(torch.randn(1, 3, n, n), (size, size), mode="bicubic") * gain
        for n, gain in scales
    )


def chirp(samples: int) -> Tensor:
    t = torch.arange(samples) / 16000
    return (
        torch.sin(2 * torch.pi * (200 + 80 * t) * t) * torch.sin(6 * t).abs() * 0.3
        + torch.randn(samples) * 0.01
    )[None]


def as_cache(tensors: tuple[Tensor, ...]) -> hf.DynamicCache:
    cache = hf.DynamicCache()
    for layer in range(len(tensors) // 2):
        cache.update(tensors[2 * layer], tensors[2 * layer + 1], layer)
    return cache


def as_tensors(cache: hf.DynamicCache) -> list[Tensor]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def numbered(stem: str, tensors: list[Tensor]) -> dict[str, Tensor]:
    return {f"{stem}_{i}": tensor for i, tensor in enumerate(tensors)}


def distilbert() -> Export:
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    text = hf.AutoTokenizer.from_pretrained(name)(
        "Slow at first, but I loved the ending.",
        padding="max_length",
        max_length=64,
        return_tensors="pt",
    )
    inputs = {"input_ids": text.input_ids, "attention_mask": text.attention_mask}
    model = hf.AutoModelForSequenceClassification.from_pretrained(name)
    return Export(
        model,
        lambda m, ids, mask: m(input_ids=ids, attention_mask=mask).logits,
        inputs,
        ["logits"],
        {name: {1: "seq"} for name in inputs},
    )


def language_model(name: str) -> Export:
    def step(model, ids, mask, positions, *past):
        result = model(
            input_ids=ids,
            attention_mask=mask,
            position_ids=positions,
            past_key_values=as_cache(past),
            use_cache=True,
        )
        return result.logits, *as_tensors(result.past_key_values)

    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    ids = hf.AutoTokenizer.from_pretrained(name)(
        "The capital of France is the city of", return_tensors="pt"
    ).input_ids
    past = as_tensors(model(ids[:, :-2], use_cache=True).past_key_values)
    inputs = {
        "input_ids": ids[:, -2:],
        "attention_mask": torch.ones_like(ids),
        "position_ids": torch.arange(ids.shape[1])[None, -2:],
    }
    axes = {
        "input_ids": {1: "seq"},
        "attention_mask": {1: "total"},
        "position_ids": {1: "seq"},
    } | {name: {2: "past"} for name in numbered("past", past)}
    return Export(
        model, step, inputs | numbered("past", past), ["logits", *numbered("present", past)], axes
    )


def whisper_encoder() -> Export:
    name = "openai/whisper-tiny"
    features = hf.WhisperFeatureExtractor.from_pretrained(name)(
        chirp(48000)[0].numpy(), sampling_rate=16000, return_tensors="pt"
    ).input_features
    model = hf.WhisperForConditionalGeneration.from_pretrained(name).model.encoder
    return Export(
        model, lambda m, x: m(x).last_hidden_state, {"input_features": features}, ["hidden"]
    )


def whisper_decoder() -> Export:
    def step(model, ids, *tensors):
        cache = hf.EncoderDecoderCache(as_cache(tensors[:8]), as_cache(tensors[8:]))
        result = model.model.decoder(
            input_ids=ids,
            encoder_hidden_states=torch.zeros(1, 1500, 384),
            past_key_values=cache,
            use_cache=True,
        )
        return model.proj_out(result.last_hidden_state), *as_tensors(
            result.past_key_values.self_attention_cache
        )

    model = hf.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny").eval()
    prompt = torch.tensor([[50258, 50259, 50359]])
    cache = model(
        whisper_encoder().inputs["input_features"], decoder_input_ids=prompt, use_cache=True
    ).past_key_values
    past, cross = as_tensors(cache.self_attention_cache), as_tensors(cache.cross_attention_cache)
    inputs = (
        {"input_ids": torch.tensor([[50363]])} | numbered("past", past) | numbered("cross", cross)
    )
    return Export(
        model,
        step,
        inputs,
        ["logits", *numbered("present", past)],
        {name: {2: "past"} for name in numbered("past", past)},
    )


def wav2vec2() -> Export:
    audio = chirp(16000)
    model = hf.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    return Export(
        model,
        lambda m, x: m(x).logits,
        {"audio": audio / audio.std()},
        ["logits"],
        {"audio": {1: "samples"}},
    )


def dinov2() -> Export:
    return Export(
        hf.AutoModel.from_pretrained("facebook/dinov2-small"),
        lambda m, x: m(x).pooler_output,
        {"image": picture(224)},
        ["embedding"],
    )


def dinov2_224() -> Export:
    """With its table of positions resized beforehand, as other converters lack a cubic resize."""
    job = dinov2()
    embeddings = job.model.embeddings
    table = embeddings.interpolate_pos_encoding(torch.zeros(1, 257, 384), 224, 224)
    embeddings.position_embeddings = nn.Parameter(table)
    embeddings.interpolate_pos_encoding = lambda *_: embeddings.position_embeddings
    return job


def detr() -> Export:
    model = hf.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return Export(
        model, lambda m, x: m(x).to_tuple()[:2], {"image": picture(320)}, ["logits", "boxes"]
    )


def seeded(make: Callable[[], nn.Module], size: int) -> Export:
    model = make()
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
    for name, weight in model.named_parameters():
        # A layer scale starts near zero, which would hide its whole branch.
        if name.endswith("gamma"):
            nn.init.uniform_(weight, 0.2, 0.6)
    model.train()(torch.cat([picture(size) for _ in range(4)]))
    return Export(model, lambda m, x: m(x), {"image": picture(size)}, ["logits"])


def crnn() -> Export:
    def read(parts, x):
        return parts[2](parts[1](parts[0](x).squeeze(2).transpose(1, 2))[0]).log_softmax(-1)

    columns = nn.Sequential(
        nn.Conv2d(1, 32, 3, 1, 1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, 1, 1),
        nn.ReLU(),
        nn.MaxPool2d((16, 2)),
    )
    parts = nn.ModuleList(
        [columns, nn.LSTM(64, 96, 2, bidirectional=True, batch_first=True), nn.Linear(192, 37)]
    )
    return Export(
        parts, read, {"image": torch.randn(1, 1, 32, 128)}, ["scores"], {"image": {3: "width"}}
    )


def ssdlite() -> Export:
    model = torchvision.models.detection.ssdlite320_mobilenet_v3_large(
        weights_backbone=None, num_classes=4, detections_per_img=20
    )
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
    # With no statistics every score is the same, and the order of ties decides the result.
    model.train().head(
        list(model.backbone(torch.cat([picture(320).sigmoid() * 2 - 1 for _ in range(4)])).values())
    )
    return Export(
        model,
        lambda m, x: tuple(m([x[0]])[0].values()),
        {"image": picture(320).sigmoid()},
        ["boxes", "scores", "labels"],
    )


MODELS = {
    **{
        make.__name__: make
        for make in (
            distilbert,
            whisper_encoder,
            whisper_decoder,
            wav2vec2,
            dinov2,
            dinov2_224,
            detr,
            crnn,
            ssdlite,
        )
    },
    "distilgpt2": partial(language_model, "distilbert/distilgpt2"),
    "smollm2": partial(language_model, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "convnext": partial(seeded, partial(timm.create_model, "convnext_atto"), 224),
    "convnext_v2": partial(seeded, partial(timm.create_model, "convnextv2_atto"), 224),
    "edgenext": partial(seeded, partial(timm.create_model, "edgenext_xx_small"), 256),
    "pvt": partial(seeded, partial(timm.create_model, "pvt_v2_b0"), 224),
    "mobilevit": partial(seeded, partial(timm.create_model, "mobilevit_xxs"), 256),
    "efficientvit": partial(seeded, partial(timm.create_model, "efficientvit_b0"), 224),
    "swin": partial(
        seeded,
        partial(torchvision.models.SwinTransformer, [4, 4], 48, [2] * 4, [3, 3, 6, 12], [7, 7]),
        224,
    ),
}


@torch.no_grad()
def export(folder: Path, name: str, dynamo: bool) -> None:
    if name in PUBLISHED:
        shutil.copyfile(hf_hub_download(*PUBLISHED[name]), folder / f"{name}.onnx")
        return
    torch.manual_seed(0)
    job = MODELS[name]()
    options = {"opset_version": 17, "dynamic_axes": job.open_axes}
    if dynamo:
        options = {
            "verbose": False,
            "dynamic_shapes": job.open_axes and (tuple(map(job.open_axes.get, job.inputs)),),
        }
    torch.onnx.export(
        Wrapped(job).eval(),
        tuple(job.inputs.values()),
        folder / f"{name}.onnx",
        input_names=list(job.inputs),
        output_names=job.outputs,
        dynamo=dynamo,
        **options,
    )
    np.savez(folder / f"{name}.npz", **{key: value.numpy() for key, value in job.inputs.items()})


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for wanted in sys.argv[2:]:
        name, _, exporter = wanted.partition(":")
        export(folder, name, exporter == "dynamo")
