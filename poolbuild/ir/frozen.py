"""An immutable record that is quick to define.

`@dataclass(frozen=True)` compiles five methods for each class. For all the ops together, that
takes a tenth of a small model's build. Subclasses of `Frozen` share one set of methods instead.
"""

from __future__ import annotations

from dataclasses import MISSING, FrozenInstanceError
from typing import TYPE_CHECKING, Any, ClassVar, dataclass_transform


@dataclass_transform(frozen_default=True)
class Frozen:
    """A base for records that can't be changed, and that compare by their fields."""

    _defaults: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        own = (name for name, kind in cls.__annotations__.items() if "ClassVar" not in str(kind))
        cls._defaults = {**cls._defaults, **{name: vars(cls).get(name, MISSING) for name in own}}

    def __init__(self, *values: object, **named: object) -> None:
        state, defaults = vars(self), self._defaults
        if not named and len(values) == len(defaults):
            state.update(zip(defaults, values, strict=True))
            return
        given = dict(zip(defaults, values, strict=False), **named)
        state.update(defaults, **given)
        if len(given) != len(values) + len(named) or len(state) != len(defaults):
            raise TypeError(f"{type(self).__name__} takes each of {', '.join(defaults)} once")
        for name, value in state.items():
            if value is MISSING:
                raise TypeError(f"{type(self).__name__} lacks {name}")

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(name)

    def __delattr__(self, name: str) -> None:
        raise FrozenInstanceError(name)

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((type(self), *vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in vars(self).items())})"


if TYPE_CHECKING:
    # Type checkers know its fields only under this name.
    from dataclasses import replace as replace
else:

    def replace(record, /, **changes):
        """A copy with other values in some fields."""
        return type(record)(**{**vars(record), **changes})
