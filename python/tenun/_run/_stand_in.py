"""PyTorch's classes that are written in C have constructors that cannot be wrapped."""

from collections.abc import Callable
from typing import Any


def for_class(real: type, construct: Callable[..., Any]) -> Any:
    """A class that passes for `real`, and whose instances `construct` makes."""

    class StandIn(type):
        __call__ = staticmethod(construct)

        def __new__(cls, name: str, bases: tuple[type, ...], members: dict[str, Any]) -> Any:
            """A class that is derived from the stand-in derives from the real one."""
            return type(name, tuple(real if isinstance(base, cls) else base for base in bases), members)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real)

        def __subclasscheck__(cls, subclass: type) -> bool:
            return subclass is cls or issubclass(subclass, real)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is real

        def __hash__(cls) -> int:
            return hash(real)

        def __getattr__(cls, name: str) -> Any:
            return getattr(real, name)

    return type.__new__(StandIn, real.__name__, (), {"__module__": "torch", "__doc__": real.__doc__})
