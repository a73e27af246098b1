"""Write the example models: python -m scripts.example_models models"""

import sys
from pathlib import Path

from scripts.example_models import caffe_models, mmdnn_models, onnx_models

folder = Path(sys.argv[1])
caffe_models.write(folder)
mmdnn_models.write(folder)
onnx_models.write(folder / "onnx")
