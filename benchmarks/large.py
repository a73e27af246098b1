"""Cold builds of large models, which no peer converts, beside the floor. Needs 13 GB of disk."""

from benchmarks.processes import cold_build, floor, new_folders, peak_megabytes, race, ratio, shown
from benchmarks.published import from_hub
from benchmarks.scaling import write_chain
from tests.support.manual import heading, row

PRECISIONS = ("fp32", "fp16", "int8")
SIZES = 'sizes = { seq = "1..64", past = "1..1023", total = "past + seq" }'


def measure(label, source, target, sizes="", rounds=3):
    for precision in PRECISIONS:
        with new_folders() as new:
            settings = f'precision = "{precision}"\n{sizes}'
            build = cold_build(new(), [source], "--target", target, settings=settings)
            times, floors = race([build], [floor(new(), source)], rounds=rounds)
            memory = f"{peak_megabytes(build, 'RssAnon'):.0f} MB"
        cells = precision, shown(times), f"{ratio(times, floors):.1f}", memory
        print(row(f"{label} to `{target}`", *cells), flush=True)


def main():
    print(heading("Large model", "Precision", "Time", "Over the floor", "Private memory"))
    for target in ("mlpackage", "tflite"):
        measure("SmolLM2-135M, flexible,", from_hub("smollm2"), target, SIZES)
    with new_folders() as new:
        write_chain(chain := new() / "chain.onnx", 180, 2048)
        measure("A chain of 3 GB", chain, "mlpackage", rounds=2)


if __name__ == "__main__":
    main()
