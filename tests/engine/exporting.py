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


# Copies the folder hub/, as a download would.
FOLDER_SCRIPT = """
import os, shutil, sys
with open("runs.log", "a") as log:
    log.write("run\\n")
assert os.listdir(sys.argv[1]) == []
shutil.copytree("hub", sys.argv[1], dirs_exist_ok=True, symlinks=True)
"""
FOLDER_EXPORT = f"""
[exports.speech]
run = {json.dumps([sys.executable, "-S", "export.py", "{folder}"])}
needs = ["export.py", "hub"]
"""


def fill_hub(project, seed=0, **options):
    model, weights = onnx_net(seed, external="decoder.data", **options)
    project.write("export.py", FOLDER_SCRIPT)
    project.write("hub/encoder.onnx", onnx_net(seed + 1, **options)[0])
    project.write("hub/parts/decoder.onnx", model)
    project.write("hub/parts/decoder.data", weights)
    project.write("hub/tokenizer.json", f"tokenizer {seed}")
    project.write("hub/parts/config.json", f"config {seed}")
