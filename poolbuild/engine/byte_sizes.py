"""Sizes in bytes, as messages and reports write them."""


def byte_size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.1f} GB"


def size_change(before: int, after: int) -> str:
    """As "+1.2 MB (+5.0%)"."""
    if before == after:
        return "no change"
    share = f" ({(after - before) / before:+.1%})" if before else ""
    return f"{'+' if after > before else '-'}{byte_size(abs(after - before))}{share}"
