"""What the `infer_shape` generator sees of an executable: the shapes that binding it gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar

from attrs import frozen

from gepass.engines.executable import Sizes, Value


@frozen
class Layout:
    output_shapes: tuple[Sizes, ...]

    # Released generators may read these.
    storage_shapes: ClassVar[tuple[()]] = ()
    variant: ClassVar[None] = None
    detail: ClassVar[None] = None


ShapeFunction = Callable[[Sequence[Value]], Layout]


class ExecutableShapes:
    """Called only by a generator that wraps it. The runtime binds executables for itself."""

    def __init__(self, compile: Callable[[], Any]) -> None:
        self._compile = compile

    @cached_property
    def _executable(self) -> Any:
        return self._compile()

    @property
    def value_feeds(self) -> tuple[int, ...]:
        return tuple(self._executable.value_feeds)

    def __call__(self, feeds: Sequence[Value]) -> Layout:
        return Layout(tuple(self._executable.bind(feeds).output_shapes or ()))
