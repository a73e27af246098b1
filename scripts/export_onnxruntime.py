"""Pass published models through onnxruntime's tools, as many on the Hugging Face hub have been.

usage: export_onnxruntime.py FOLDER
It writes MiniLM after the transformer optimiser, in fp32, in fp16 and quantised, and SmolLM2 from
onnxruntime-genai's builder, in fp32 and int4. `make test-zoo` installs what it needs.
"""

import os
import subprocess
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path

# onnxruntime and onnxruntime-genai report their use unless this is set before they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

from huggingface_hub import hf_hub_download, snapshot_download
from onnx import TensorProto
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model


def optimise_minilm(folder: Path) -> None:
    published = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model = optimize_model(published, "bert", num_heads=12, hidden_size=384)
    model.save_model_to_file(str(folder / "minilm.onnx"))
    quantize_dynamic(
        folder / "minilm.onnx",
        folder / "minilm_int8.onnx",
        extra_options={"DefaultTensorType": TensorProto.FLOAT},
    )
    model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(folder / "minilm_fp16.onnx"))


def build_smollm2(folder: Path, precision: str) -> None:
    """The builder is run as a script, which loads none of its package's native library."""
    builder = distribution("onnxruntime-genai").locate_file("onnxruntime_genai/models/builder.py")
    files = ["*.json", "*.txt", "model.safetensors"]
    checkpoint = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
    with tempfile.TemporaryDirectory() as cache:
        places = ["-i", checkpoint, "-o", str(folder / f"smollm2_{precision}"), "-c", cache]
        options = ["-p", precision, "-e", "cpu", "--extra_options", "hf_token=false"]
        offline = os.environ | {"HF_HUB_OFFLINE": "1"}
        subprocess.run([sys.executable, str(builder), *places, *options], check=True, env=offline)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    optimise_minilm(folder)
    for precision in ("fp32", "int4"):
        build_smollm2(folder, precision)
