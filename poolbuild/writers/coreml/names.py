"""Names that Core ML's compiler accepts, and from which Xcode can generate Swift."""

import re

_RESERVED_IN_MIL = """
    any bf16 bool dict false fp16 fp32 fp64 func int8 int16 int32 int64 list program state
    string tensor true tuple uint8 uint16 uint32 uint64
"""
_RESERVED_IN_SWIFT = """
    Any Protocol Self Type as associatedtype break case catch class continue default defer
    deinit do else enum extension fallthrough fileprivate for guard if import in init inout
    internal is let nil operator private protocol public repeat rethrows return self static
    struct subscript super switch throw throws try typealias var where while
"""
# Members of the classes that Xcode generates.
_RESERVED_BY_XCODE = "featureNames provider"
_RESERVED = frozenset(f"{_RESERVED_IN_MIL} {_RESERVED_IN_SWIFT} {_RESERVED_BY_XCODE}".split())
_ILLEGAL = re.compile(r"[^A-Za-z0-9_]")


def identifier(wish: str) -> str:
    name = _ILLEGAL.sub("_", wish)
    if not name[:1].isalpha():
        return "var_" + name.lstrip("_")
    return name + "_" if name in _RESERVED else name
