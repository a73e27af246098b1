"""Every command and flag, stated once. Both front ends are made from these."""

from typing import Literal, NamedTuple


class Flag(NamedTuple):
    """One option of a command."""

    help: str
    # How the help shows its value. A switch has none.
    value: str = ""
    kind: Literal["optional", "number", "repeatable", "required", "positional"] = "optional"
    # The argument of the function in commands.py, if that isn't named like the flag.
    argument: str = ""
    # Only the command line has short forms.
    short: str = ""


class Command(NamedTuple):
    """A command's help text and its options."""

    help: str
    # In the order of the task's parameters. Callers rely on that, so a new flag goes last.
    flags: str


_GRAPH = "An .onnx, .tflite, .prototxt, .pb or .json file."

FLAGS = {
    "cache": Flag("Empty the cache too. Other checkouts share it."),
    "depfile": Flag("Write the files that were read, for Make, Ninja or Xcode.", "FILE"),
    "dry-run": Flag("Say what would be done, and write nothing.", short="-n"),
    "explain": Flag("Say why each model is built, and which of its pools changed."),
    "force": Flag("Do the work again, whatever the cache holds."),
    "gpu": Flag("Also run on an accelerator what can be run on one."),
    "input-shape": Flag(
        "An input's shape, such as data=1,3,224,224.", "NAME=SIZES", "repeatable", "input_shapes"
    ),
    "inputs": Flag("An .npz with an array for each input. Default: samples, or seeded.", "FILE"),
    "jobs": Flag(
        "The most models to work on at once. Default: one per core.", "N", "number", short="-j"
    ),
    "json": Flag("Print JSON on standard output."),
    "junit": Flag("Also write the results to this JUnit XML file.", "FILE"),
    "markdown": Flag("Print Markdown, and on GitHub add it to the job's summary."),
    "model": Flag("Only this model: a name, a glob or a path.", "NAME", "repeatable", "models"),
    "output": Flag(
        "The file to write. Its extension picks the target.", "DST", "required", short="-o"
    ),
    "output-tensor": Flag("Cut the graph at this tensor.", "NAME", "repeatable", "outputs"),
    "path": Flag(f"{_GRAPH[:-1]}, or a model's name.", "PATH", "positional"),
    "poll": Flag("Look for changes instead of waiting for events, as network mounts need."),
    "pools-only": Flag("Each pooling layer as an artifact of its own."),
    "precision": Flag("The precision of the artifact. Default: the target's.", "P"),
    "rebuild": Flag("Bypass the cache, to prove that the bytes reproduce."),
    "ref": Flag("The git revision whose lock to compare with. Default: HEAD.", "REF"),
    "scheduler": Flag(
        "Convert on the Dask cluster at this address. Needs a remote cache.", "ADDRESS"
    ),
    "set": Flag(
        "Any of a model's settings, as a line of TOML.", "KEY=VALUE", "repeatable", "assignments"
    ),
    "shard": Flag("Only the I-th of N shares of the models, such as 2/4.", "I/N"),
    "size": Flag(
        "A size by its axis's name, such as seq=1..64.", "NAME=VALUE", "repeatable", "sizes"
    ),
    "source": Flag(_GRAPH, "SRC", "positional"),
    "target": Flag("Only this target, configured or not.", "T", "repeatable", "targets"),
    "update": Flag("Write the lock instead of comparing with it."),
    "verify": Flag("Verify the artifacts too."),
    "weights": Flag("The .caffemodel or .npy. Default: the one beside the graph.", "FILE"),
}

COMMANDS = {
    "build": Command(
        "Build the models that changed.",
        "model target jobs force dry-run explain pools-only verify shard scheduler junit json",
    ),
    "watch": Command(
        "Build, then rebuild on every change.", "model target jobs pools-only verify poll json"
    ),
    "verify": Command(
        "Run the artifacts and compare them with their sources.",
        "model target jobs force pools-only inputs shard scheduler junit json gpu",
    ),
    "check": Command("Compare the build with poolbuild.lock.", "update rebuild jobs junit json"),
    "diff": Command(
        "Show how the build differs from the lock at a git revision.", "ref markdown jobs json"
    ),
    "inspect": Command(
        "Show a model's pooling layers, and what each target lacks for it.",
        "path input-shape output-tensor precision weights set json size",
    ),
    "report": Command(
        "Build, then write report.html in the output folder.",
        "model target jobs pools-only verify json",
    ),
    "clean": Command("Remove what poolbuild wrote.", "cache dry-run json"),
    "convert": Command(
        "Convert one file, with no project.",
        "source output input-shape size output-tensor precision weights set depfile force json",
    ),
    "init": Command("Add the tasks and settings to the project in this folder.", ""),
}


def flags_of(command: str) -> dict[str, Flag]:
    """By name, each with its `argument` filled in and its help complete."""
    flags = {name: FLAGS[name] for name in COMMANDS[command].flags.split()}
    return {
        name: flag._replace(
            argument=flag.argument or name.replace("-", "_"),
            help=f"{flag.help} Repeatable." if flag.kind == "repeatable" else flag.help,
        )
        for name, flag in flags.items()
    }
