"""What an engine's compile is given, and what it hands to the runtime."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from attrs import frozen

if TYPE_CHECKING:
    from numpy.typing import NDArray

Value = Any
"""An array; a list for a sequence, a dict for a map, and None for an empty optional."""
Sizes = tuple[int, ...]
Ranges = tuple[tuple[int, int | None], ...]
"""The least and greatest size of each dimension. None is no bound."""


@frozen
class Bin:
    """The shapes that one binary serves."""

    ranges: tuple[Ranges | None, ...]
    """One entry per feed; None for a value that is no array."""
    storage_ranges: tuple[Ranges | None, ...] = ()
    """The same for `Layout.storage_shapes`."""
    variant: Hashable = None


@frozen(eq=False)
class Layout:
    """All that follows from the shapes of one launch's feeds."""

    output_shapes: tuple[Sizes, ...]
    variant: Hashable = None
    """What the binary depends on besides sizes. Launches share a bin only if this is equal."""
    storage_shapes: tuple[Sizes, ...] = ()
    """The shapes that the engine itself works in, if they differ from the feeds'."""
    detail: Any = None
    """The engine's own notes for `BufferTask.bind`."""


class ShapeFunction(Protocol):
    @property
    def value_feeds(self) -> tuple[int, ...]:
        """The positions of the feeds whose values, and not only shapes, decide the layout."""

    def __call__(self, feeds: Sequence[NDArray[Any]]) -> Layout:
        """Raises a `LaunchError` that names the node if the shapes do not go together."""


class Loadable:
    """A compiled kernel. It is launched between `load` and `unload`, from any number of threads."""

    def load(self) -> None:
        """Called once, before the first launch."""

    def unload(self) -> None:
        """Called once, when it leaves the cache or the plan closes, and no launch is under way."""


class Task(Loadable, ABC):
    """A kernel whose own runtime allocates the outputs."""

    @abstractmethod
    def launch(self, feeds: Sequence[Value]) -> Sequence[Value]:
        """The values of `kernel.outputs` from those of `kernel.feeds`, which it leaves unchanged.

        An output may be a view of a feed, or of a constant that is flagged read-only. No later
        launch may overwrite it.
        """

    def launch_stoppably(
        self, feeds: Sequence[Value], on_stop: Callable[[Callable[[], None]], None]
    ) -> Sequence[Value]:
        """`launch`, for a kernel that holds a Loop and so may never end.

        It may give `on_stop` a function that makes this launch fail soon, from any thread.
        """
        return self.launch(feeds)


class Launch(Protocol):
    """A `BufferTask` fitted to one layout. The runtime keeps it for every launch of that layout."""

    @property
    def extent(self) -> int:
        """The number of independent units of work."""

    @property
    def grain(self) -> int:
        """The fewest units that are worth a thread of their own."""

    def __call__(
        self, feeds: Sequence[NDArray[Any]], outputs: Sequence[NDArray[Any]], begin: int, end: int
    ) -> None:
        """Compute units `begin:end`. Arrays are aligned, C-contiguous, and as the layout says."""


class BufferTask(Loadable, ABC):
    """A kernel that writes into buffers that gepass allocates."""

    @abstractmethod
    def bind(self, layout: Layout) -> Launch: ...
