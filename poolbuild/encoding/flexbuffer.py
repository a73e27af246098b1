"""Reading the numbers in a flexbuffer's map, which is how a custom op of TFLite has its options."""

from __future__ import annotations

import struct

_INT, _UINT, _FLOAT, _MAP, _BOOL = 1, 2, 3, 9, 26
# From the type of a number that is stored apart, to that of the number.
_INDIRECT = {6: _INT, 7: _UINT, 8: _FLOAT}
_MOST_KEYS = _LONGEST_KEY = 256


def numbers_in_map(data: memoryview) -> dict[str, float]:
    """Entries of other types are passed over. Raises ValueError if it is no map."""

    def number(at: int, width: int, kind: int = _UINT) -> float:
        if width not in (1, 2, 4, 8) or not 0 <= at <= len(data) - width:
            raise ValueError("an offset leads out of its options")
        if kind == _FLOAT and width >= 4:
            return float(struct.unpack_from("<f" if width == 4 else "<d", data, at)[0])
        return int.from_bytes(data[at : at + width], "little", signed=kind == _INT)

    def unsigned(at: int, width: int) -> int:
        return int(number(at, width))

    def followed(at: int, width: int) -> int:
        return at - unsigned(at, width)

    def typed(at: int) -> tuple[int, int]:
        """A value's type, and the width of what it points to."""
        kind, power = divmod(unsigned(at, 1), 4)
        return kind, 1 << power

    root_width, (kind, width) = unsigned(len(data) - 1, 1), typed(len(data) - 2)
    values = followed(len(data) - 2 - root_width, root_width)
    if kind != _MAP or (length := unsigned(values - width, width)) > _MOST_KEYS:
        raise ValueError("its options are no map")
    keys, key_width = followed(values - 3 * width, width), unsigned(values - 2 * width, width)
    found = {}
    for index in range(length):
        key = max(followed(keys + index * key_width, key_width), 0)
        name = bytes(data[key : key + _LONGEST_KEY]).partition(b"\0")[0].decode(errors="replace")
        at, (kind, own_width) = values + index * width, typed(values + length * width + index)
        if kind in _INDIRECT:
            found[name] = number(followed(at, width), own_width, _INDIRECT[kind])
        elif kind in (_INT, _UINT, _FLOAT, _BOOL):
            found[name] = number(at, width, kind)
    return found
