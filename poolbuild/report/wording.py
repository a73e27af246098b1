"""The words that the console and the page share, and text that is safe to show in either."""

from poolbuild.jobs import Json


def printable(text: str) -> str:
    """Escapes all that could act on a terminal. Line breaks stay, and what follows is indented."""
    if text.isprintable():
        return text
    first, *rest = ("".join(map(_shown, line)) for line in text.split("\n"))
    return "\n".join([first, *(line if line.startswith("  ") else f"  {line}" for line in rest)])


def _shown(character: str) -> str:
    return character if character.isprintable() else ascii(character)[1:-1]


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def layers_by_cause(off_accelerator: list[dict[str, str]]) -> dict[str, list[str]]:
    causes: dict[str, list[str]] = {}
    for each in off_accelerator:
        causes.setdefault(each["cause"], []).append(each["layer"])
    return causes


def keeper_of(state: Json) -> str:
    return f"fed from {state['output']}" if state["output"] else "kept by the runtime"
