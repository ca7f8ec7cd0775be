"""The ports of an op table's entry, and which of a node's tensors each stands for."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from attrs import frozen

from gepass.ir import Node, Tensor


@frozen
class Port:
    name: str
    kind: str
    """`required`, `optional` or `dynamic`."""
    dtypes: tuple[str, ...]
    formats: tuple[str, ...]
    """As with `dtypes`, an empty list takes anything."""
    in_columns: bool
    """Whether the nth items of all the entry's lists go together. If not, each list is a set."""

    @property
    def width(self) -> int:
        return max(len(self.dtypes), len(self.formats), 1) if self.in_columns else 1

    def takes(self, dtype: str | None, layouts: Collection[str] | None, column: int) -> bool:
        """None for a type that is not known, or for layouts of which any will do."""
        return self._fits(self.dtypes, [dtype] if dtype else None, column) and self._fits(
            self.formats, layouts, column
        )

    def offer(self, dtype: str | None) -> str:
        """What it would take instead of a tensor of this type, which it refuses."""
        if dtype is not None and self.dtypes and dtype not in self.dtypes:
            return f"types {', '.join(dict.fromkeys(self.dtypes))}"
        layouts = (
            layout
            for layout in dict.fromkeys(self.formats)
            if any(self.takes(dtype, [layout], column) for column in range(self.width))
        )
        return f"formats {', '.join(layouts)}"

    def _fits(self, items: tuple[str, ...], values: Collection[str] | None, column: int) -> bool:
        if not items or not values:
            return True
        if self.in_columns and len(items) > 1:
            items = items[column : column + 1]
        return any(item in values for item in items)


Ports = dict[str, dict[int, Port]]
"""By side, `input` or `output`, and by number."""


def bind_ports(node: Node, ports: Ports) -> Iterator[tuple[str, Tensor, Port]]:
    """Each tensor whose port can be told, with its place, such as `input 2`."""
    for side, tensors in (("input", node.inputs), ("output", node.outputs)):
        names = _tensor_names(node, side)
        by_position = _by_position(ports[side], len(tensors))
        for index, tensor in enumerate(tensors):
            port = _named(ports[side].values(), names.get(index)) or by_position.get(index)
            if tensor is not None and port is not None:
                yield f"{side} {index}", tensor, port


def _tensor_names(node: Node, side: str) -> dict[int, str]:
    for stem in (f"_{side}_name", f"_{side}_name_idx"):  # Older dumps have the second.
        names, indices = node.attrs.get(f"{stem}_key"), node.attrs.get(f"{stem}_value")
        if isinstance(names, list) and isinstance(indices, list):
            pairs = zip(indices, names, strict=False)
            return {i: name for i, name in pairs if isinstance(i, int) and isinstance(name, str)}
    return {}


def _named(ports: Collection[Port], name: str | None) -> Port | None:
    """The tensors of a dynamic port `x` are named `x0`, `x1` and so on."""
    if not name:
        return None
    fitting = [
        port
        for port in ports
        if port.name == name
        or (
            port.kind == "dynamic"
            and name.startswith(port.name)
            and name[len(port.name) :].isdigit()
        )
    ]
    return max(fitting, key=lambda port: len(port.name), default=None)


def _by_position(ports: Mapping[int, Port], count: int) -> Mapping[int, Port]:
    """Past a dynamic port, positions tell only if every later port has exactly one tensor."""
    start = min((number for number in ports if ports[number].kind == "dynamic"), default=None)
    if start is None:
        return ports
    found = {number: port for number, port in ports.items() if number < start}
    later = [ports[number] for number in sorted(ports) if number > start]
    if all(port.kind == "required" for port in later) and count >= start + len(later):
        found |= enumerate([ports[start]] * (count - start - len(later)) + later, start)
    return found
