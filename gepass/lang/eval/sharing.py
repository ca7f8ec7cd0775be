"""Tensors of one type and shape share the result of a `def` that reads nothing else of them."""

from __future__ import annotations

from collections.abc import Hashable

from gepass.ir import Tensor
from gepass.lang.check import terms
from gepass.lang.check.terms import Function, Term
from gepass.lang.library.fields import FIELDS
from gepass.lang.library.types import TENSOR

_SIZES = ("bytes", "elements", "max_elements", "typical_elements")
_OF_THE_TYPE = {FIELDS[TENSOR][name].run for name in ("dtype", "rank", "shape", "static", *_SIZES)}


def reads_only_the_type(function: Function) -> bool:
    """Of its first parameter, a tensor."""
    pending: list[tuple[Term, int]] = [(function.body, 0)]
    seen = set(pending)
    while pending:
        term, slot = pending.pop()
        if isinstance(term, terms.Variable):
            return False
        of_the_type = isinstance(term, terms.Apply) and term.signature.run in _OF_THE_TYPE
        if of_the_type and isinstance(term.parts[0], terms.Variable):
            continue
        for position, part in enumerate(term.parts):
            use = part, slot
            if slot not in part.variables:
                continue
            if isinstance(term, terms.Call) and isinstance(part, terms.Variable):
                use = term.function.body, position
            if use not in seen and use[1] in use[0].variables:
                seen.add(use)
                pending.append(use)
    return True


def type_key(tensor: Tensor | None) -> Hashable:
    return tensor and (tensor.dtype, tensor.shape, tensor.typical_shape, tensor.ranges)
