"""A project whose one source is exported."""

import json
import sys

from tests.support.workspace import onnx_net, statuses

# Its "checkpoint" is an ONNX file already. It notes each run in runs.log.
SCRIPT = """
import os, shutil, sys
with open("runs.log", "a") as log:
    log.write("run\\n")
shutil.copyfile("checkpoints/net.pt", sys.argv[1])
shutil.copyfile("checkpoints/net.data", os.path.dirname(sys.argv[1]) + "/net.data")
open(os.path.dirname(sys.argv[1]) + "/tokenizer.json", "w").close()
"""
RUN = json.dumps([sys.executable, "export.py", "{output}"])
SETTINGS = f"""
targets = ["mlpackage", "tflite"]
[exports."vision/net"]
run = {RUN}
needs = ["export.py", "checkpoints/*"]
[models."vision/net".variants.half]
precision = "fp16"
"""
NAMES = ("vision/net", "vision/net-half")


def train(project, seed):
    model, weights = onnx_net(seed, external="net.data")
    project.write("checkpoints/net.pt", model)
    project.write("checkpoints/net.data", weights)


def fill(project):
    (project.root / "models").rmdir()
    project.write("export.py", SCRIPT)
    project.configure(SETTINGS)
    train(project, 0)
    return project


def runs(project):
    log = project.root / "runs.log"
    return log.read_text().count("run") if log.exists() else 0


def all_are(result, status):
    return statuses(result) == dict.fromkeys(NAMES, status)
