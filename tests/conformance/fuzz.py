"""Running random graphs on every back end.

    python -m tests.conformance.fuzz [COUNT [FIRST]]

It prints each wrong result with its seed, and then how many graphs each back end refused. With a
count of 1, it also prints the graph.
"""

import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import onnx

from tests.conformance.back_ends import BACK_ENDS, RUNNABLE
from tests.conformance.edge_graphs import EdgeGraph
from tests.conformance.judging import Outcome, Trial, outcome_of
from tests.support.onnx_nets import run_onnxruntime


def trial_of(seed, folder):
    graph = EdgeGraph(seed)
    path, feeds = graph.net.save(folder, *graph.outputs), graph.net.feeds
    return Trial(path, [(feeds, run_onnxruntime(path, feeds))], scale=graph.scale)


def outcomes(seed):
    with tempfile.TemporaryDirectory() as scratch:
        trial = trial_of(seed, Path(scratch))
        return {name: _outcome(trial, name, Path(scratch)) for name in RUNNABLE}


def _outcome(trial, back_end, folder):
    try:
        return outcome_of(trial, BACK_ENDS[back_end], folder)
    except Exception as error:
        return Outcome(wrong=f"the build crashes: {error!r}")


def main(count=20_000, first=0):
    seeds, refused, wrong = range(first, first + count), Counter(), 0
    if count == 1:
        graph = EdgeGraph(first)
        print(onnx.printer.to_text(graph.net.model(*graph.outputs).graph), graph.net.feeds)
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for seed, found in zip(seeds, pool.map(outcomes, seeds, chunksize=8), strict=True):
            refused.update(name for name, outcome in found.items() if outcome.refused)
            for name, outcome in found.items():
                if outcome.wrong:
                    wrong += 1
                    print(f"seed {seed} in {name}: {outcome.wrong}", flush=True)
    print(f"{count:,} graphs: {wrong} wrong results")
    print("refused:", ", ".join(f"{refused[name]:,} in {name}" for name in RUNNABLE))
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
