"""Real pictures and sentences, to calibrate quantised models on and to judge them by."""

import subprocess
from pathlib import Path

from tests.support.environments import WORK, peer_environment


def real_inputs():
    folder = WORK / "real-inputs"
    if not (folder / "passages").exists():
        tools = peer_environment("peers/inputs", "scikit-image tokenizers<1 huggingface_hub")
        script = Path(__file__).parents[2] / "scripts/save_real_inputs.py"
        subprocess.run([tools / "python", script, folder], check=True)
    return folder
