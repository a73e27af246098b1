"""Makes llama.cpp's calibrated IQ4_NL, and scores texts with it. It runs in that environment.

python llamas_quantizer.py F16_GGUF IMPORTANCE TEXTS DESTINATION LOGITS
"""

import ctypes
import sys

import llama_cpp
import numpy as np


def quantize(source, importance, destination):
    arrays = dict(np.load(importance))
    # An empty entry ends the list.
    entries = (llama_cpp.llama_model_imatrix_data * (len(arrays) + 1))()
    for entry, (name, squares) in zip(entries, arrays.items(), strict=False):
        entry.name, entry.size = name.encode(), squares.size
        entry.data = squares.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype, options.imatrix = llama_cpp.LLAMA_FTYPE_MOSTLY_IQ4_NL, entries
    options.nthread = 1
    if llama_cpp.llama_model_quantize(source.encode(), destination.encode(), options):
        sys.exit("llama.cpp couldn't quantise the model")


def main(source, importance, texts, destination, logits):
    quantize(source, importance, destination)
    model = llama_cpp.Llama(
        destination, n_ctx=1024, n_threads=1, n_threads_batch=1, logits_all=True, verbose=False
    )
    scores = []
    for tokens in np.load(texts):
        model.reset()
        model.eval(tokens.tolist())
        scores.append(model.scores[: len(tokens)].copy())
    np.save(logits, scores)


if __name__ == "__main__":
    main(*sys.argv[1:])
