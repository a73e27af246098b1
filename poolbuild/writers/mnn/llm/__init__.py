"""The mnn-llm target: the folder that MNN's LLM engine loads.

attention.py  the op that keeps the cache
network.py    the one flexible graph, with the engine's ports
tokenizer.py  tokenizer.txt
template.py   what a chat template may use
folder.py     those, with the embeddings file and the settings
"""

from poolbuild.writers.mnn import WRITER as MNN_WRITER
from poolbuild.writers.mnn.llm.folder import bundler

WRITER = MNN_WRITER._replace(bundler=bundler)

__all__ = ["WRITER"]
