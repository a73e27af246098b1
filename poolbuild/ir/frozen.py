"""An immutable dataclass that is quick to define.

`@dataclass(frozen=True)` compiles five methods for each class. For all the ops together, that
takes a tenth of a small model's build. Subclasses of `Frozen` share one set of methods instead.
"""

from __future__ import annotations

from dataclasses import MISSING, FrozenInstanceError, dataclass, fields
from typing import Any, ClassVar, dataclass_transform


@dataclass_transform(frozen_default=True)
class Frozen:
    """A base for records that can't be changed, and that compare by their fields."""

    _defaults: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        # Without a docstring, `dataclass` would inspect the class to write one.
        cls.__doc__ = cls.__doc__ or cls.__name__
        declared: Any = dataclass(init=False, repr=False, eq=False)(cls)
        cls._defaults = {field.name: field.default for field in fields(declared)}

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
