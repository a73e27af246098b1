"""What one build saves by serving every target, and by running two jobs."""

from benchmarks.processes import cold_build, new_folders, race, ratio
from benchmarks.published import from_zoo
from poolbuild.targets import GENERAL_TARGETS
from tests.support.manual import heading, row

NETWORKS = ("resnet50", "densenet121", "squeezenet1_1", "googlenet", "mobilenet_v2", "resnet18")
ROUNDS = 3


def main():
    sources = list(map(from_zoo, NETWORKS))
    print(heading("Build", "Against", "Share of that time"))
    with new_folders() as new:
        for source in sources[:3]:
            whole = cold_build(new(), [source], settings=f"targets = {list(GENERAL_TARGETS)}")
            apart = [cold_build(new(), [source], "--target", x) for x in GENERAL_TARGETS]
            share = ratio(*race([whole], apart, rounds=ROUNDS))
            print(row(f"{source.stem} to seven targets", "A build for each", f"{share:.2f}"))
        two, one = ([cold_build(new(), sources, "--jobs", jobs)] for jobs in "21")
        share = ratio(*race(two, one, rounds=ROUNDS))
        print(row(f"{len(sources)} networks with `--jobs 2`", "`--jobs 1`", f"{share:.2f}"))


if __name__ == "__main__":
    main()
