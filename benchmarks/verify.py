"""Times `poolbuild verify` for `mlpackage` and `tflite`, beside the build.

With the path of an earlier checkout, it also races that one, which verifies its own artifacts.
Nets without weights get seeded ones.
"""

import shutil
import sys
from pathlib import Path

from benchmarks.processes import cold_build, in_checkout, new_folders, remove, seconds
from benchmarks.published import from_corpus, from_hub
from tests.support.caffe_nets import write_seeded_caffemodel
from tests.support.manual import heading, row
from tests.support.workspace import REPOSITORY


def models():
    """Each one's label, source and settings."""
    yield "A keyword spotter", from_corpus("apps/kws-float"), ""
    yield "Magika", from_corpus("apps/magika"), ""
    width, sides = '[1, 3, 48, "32..640"]', '[1, 3, "32..960:32", "32..960:32"]'
    yield "PP-OCR's recogniser", from_corpus("apps/ppocr-rec-en"), f"input-shapes.x = {width}"
    yield "PP-OCR's detector", from_corpus("apps/ppocr-v3-det"), f"input-shapes.x = {sides}"
    yield "MiniLM", from_hub("minilm"), 'sizes = { batch_size = 1, sequence_length = "2..256" }'
    yield "DistilBERT", from_hub("distilbert"), 'sizes.seq = "2..128"'
    yield "Whisper's encoder", from_hub("whisper_encoder"), ""
    yield "FCN-8s", from_corpus("caffe/fcn8s"), ""
    yield "PSPNet", from_corpus("caffe/pspnet-50"), ""


def building_and_verifying(build):
    verify = build._replace(
        arguments=[build.arguments[0], "verify"], reset=lambda: remove(build.folder / "cache")
    )
    return seconds(build), seconds(verify)


def speed_up(earlier, ours):
    try:
        return f"{building_and_verifying(earlier)[1] / ours:.1f}"
    except SystemExit:
        return "it fails"


def main(earlier):
    print(heading("Model", "Build", "Verify", *(f"Times as fast as {x.name}" for x in earlier)))
    for label, source, settings in (model for model in models() if model[1]):
        with new_folders() as new:
            copy = Path(shutil.copyfile(source, new() / f"net{source.suffix}"))
            settings_file = f'targets = ["mlpackage", "tflite"]\n{settings}'
            build = cold_build(project := new(), [copy], settings=settings_file)
            if source.suffix == ".prototxt":
                write_seeded_caffemodel(copy, project / "models/net.caffemodel")
            times = building_and_verifying(in_checkout(REPOSITORY, build))
            gains = [speed_up(in_checkout(x, build), times[1]) for x in earlier]
        print(row(label, *(f"{x:.1f} s" for x in times), *gains), flush=True)


if __name__ == "__main__":
    main([Path(path).resolve() for path in sys.argv[1:]])
