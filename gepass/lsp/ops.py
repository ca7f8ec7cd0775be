"""ONNX's own op types, for when no graph names them."""

from __future__ import annotations

from functools import cache

from attrs import frozen


@frozen
class OpSchema:
    summary: str
    attributes: dict[str, str]
    """The description of each."""


@cache
def onnx_ops() -> dict[str, OpSchema]:
    from onnx import defs  # Slow, and most requests need no op.

    # Where two domains have an op of one name, the default one's comes last and stays.
    schemas = sorted(defs.get_all_schemas(), key=lambda schema: not schema.domain)
    return {
        schema.name: OpSchema(
            " ".join((schema.doc or "").strip().partition("\n\n")[0].split()),
            {name: each.description for name, each in schema.attributes.items()},
        )
        for schema in schemas
    }
