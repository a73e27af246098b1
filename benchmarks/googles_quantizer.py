"""Quantises a .tflite with ai-edge-quantizer. It runs in that package's own environment.

python googles_quantizer.py SOURCE int8-dynamic|int8-full SAMPLES DESTINATION
"""

import sys
from pathlib import Path

import numpy as np
from ai_edge_quantizer import quantizer, recipe


def main(source, precision, samples, destination):
    tool, ranges = quantizer.Quantizer(source), None
    if precision == "int8-dynamic":
        tool.load_quantization_recipe(recipe.dynamic_wi8_afp32())
    else:
        tool.load_quantization_recipe(recipe.static_wi8_ai8())
        inputs = [dict(np.load(path)) for path in sorted(Path(samples).glob("*.npz"))]
        ranges = tool.calibrate({"serving_default": inputs})
    Path(destination).write_bytes(tool.quantize(ranges).quantized_model)


if __name__ == "__main__":
    main(*sys.argv[1:])
