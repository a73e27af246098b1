"""Prints MediaPipe's five best labels for each picture, as JSON. Runs in MediaPipe's environment.

usage: mediapipe_classifier.py MODEL.tflite PIXELS.npy
"""

import json
import sys

import mediapipe
import numpy as np
from mediapipe.tasks.python import BaseOptions, vision

options = vision.ImageClassifierOptions(BaseOptions(model_asset_path=sys.argv[1]), max_results=5)
with vision.ImageClassifier.create_from_options(options) as classifier:
    images = (mediapipe.Image(mediapipe.ImageFormat.SRGB, x) for x in np.load(sys.argv[2]))
    answers = [classifier.classify(image).classifications[0].categories for image in images]
print(json.dumps([[category.category_name for category in best] for best in answers]))
