"""Writes the tables of the manual that come from the code: make tables"""

import re

from poolbuild.compiler.contexts import writer_for
from poolbuild.flags import COMMANDS, FLAGS, flags_of
from poolbuild.targets import GENERAL_TARGETS
from scripts import op_table
from tests.support.manual import heading, row, with_table
from tests.support.workspace import REPOSITORY


def faults():
    for target in GENERAL_TARGETS:
        by_runtime = {}
        for fault in writer_for(target).faults:
            by_runtime.setdefault(fault.runtime, []).append(fault)
        yield from (f"### {target}", "", heading("Runtime", "Fault", "The file has"))
        for runtime, its_faults in by_runtime.items():
            for number, fault in enumerate(its_faults):
                yield row("" if number else runtime, fault.symptom, fault.instead)
        yield ""


def commands():
    yield heading("Command", "Job")
    for name, command in COMMANDS.items():
        given = (flag.value for flag in flags_of(name).values() if flag.kind == "positional")
        yield row(f"`{' '.join([name, *given])}`", command.help)
    yield from ("", heading("Flag", "Effect", "Commands"))
    for name in (name for name, flag in FLAGS.items() if flag.kind != "positional"):
        takers = [command for command in COMMANDS if name in flags_of(command)]
        flag = flags_of(takers[0])[name]
        spelling = f"--{name} {flag.value}".strip()
        short = f", `{flag.short}`" if flag.short else ""
        yield row(f"`{spelling}`{short}", flag.help, ", ".join(takers))


def make_targets():
    yield heading("Command", "Job")
    for name, job in re.findall(r"(?m)^## ([a-z-]+): (.*)", (REPOSITORY / "Makefile").read_text()):
        yield row(f"`make {name}`", job)


def pages():
    """Each page that has such a table, with its text as it should be."""
    yield "docs/ops.md", op_table.render()
    for page, name, lines in (
        ("docs/back-ends.md", "faults", faults),
        ("docs/commands.md", "commands", commands),
        ("docs/development.md", "make", make_targets),
    ):
        yield page, with_table(page, name, "\n".join(lines()))


if __name__ == "__main__":
    for page, text in pages():
        (REPOSITORY / page).write_text(text)
