"""Cold builds against other converters, as whole processes, taking turns in one run."""

from benchmarks import peers
from benchmarks.processes import cold_build, floor, new_folders, peak_megabytes, race, ratio, shown
from benchmarks.published import from_hub, from_zoo
from tests.support.manual import heading, row


def contests():
    """Each peer gets an export that it can convert."""
    resnet, densenet, squeezenet = map(from_zoo, ("resnet50", "densenet121", "squeezenet1_1"))
    resized = from_hub("dinov2_224", "dynamo")
    yield "mlpackage", peers.onnx2coreml, [resnet, densenet, squeezenet, resized]
    yield "aimodel", peers.coreai_onnx, [resnet, resized]
    yield "tflite", peers.onnx2tf, [resnet, squeezenet]
    yield "mnn", peers.mnn_converter, [resnet, from_hub("dinov2"), squeezenet]


def contest(source, target, converter):
    # onnx2tf always writes an fp32 and an fp16 file, so it races two builds.
    settings = ['precision = "fp32"', 'precision = "fp16"'] if target == "tflite" else [""]
    with new_folders() as new:
        ours = [cold_build(new(), [source], "--target", target, settings=x) for x in settings]
        peer = converter(source, new())
        our_times, their_times, floor_times = race(ours, [peer], [floor(new(), source)])
        return row(
            f"{source.stem} to `{target}`",
            converter.__name__.replace("_", "-"),
            shown(our_times),
            shown(their_times),
            f"{ratio(their_times, our_times):.1f}",
            f"{ratio(our_times, floor_times):.1f}",
            f"{max(map(peak_megabytes, ours)):.0f} MB",
            f"{peak_megabytes(peer):.0f} MB",
        )


def main():
    times = "Ours", "Peer's", "Times as fast", "Ours over the floor"
    print(heading("Cold build", "Peer", *times, "Our memory", "Peer's memory"))
    for target, converter, sources in contests():
        for source in sources:
            print(contest(source, target, converter), flush=True)


if __name__ == "__main__":
    main()
