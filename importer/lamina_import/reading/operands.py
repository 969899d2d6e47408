"""Defines what is known about a tensor of the file while its nodes are translated."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..ir import arithmetic, dims, parts, views
from ..ir.value import Array, Kind, Stored, Value, constant


@dataclass(eq=False)
class Known:
    """A tensor that does not depend on the inputs.

    If it was computed from parameters, `formula` says how. A layer takes the computed tensor as its
    weight. Any other use takes the formula, so that training updates the original parameters.
    """

    stored: Stored
    formula: Value | None = None

    @property
    def data(self) -> Array:
        return self.stored.data


@dataclass(eq=False)
class Sizes:
    """A small tensor that depends only on the inputs' extents. Its elements are `Dim`s."""

    data: Array
    kind: Kind = Kind.INT64


Operand: TypeAlias = Known | Sizes | Value


def sizes_or_known(elements: ArrayLike, kind: Kind = Kind.INT64) -> Known | Sizes:
    data = np.array(elements, object)
    if any(getattr(element, "free_symbols", None) for element in data.flat):
        return Sizes(np.array(np.frompyfunc(dims.tidy, 1, 1)(data), object), kind)
    return Known(Stored(data.astype(kind.value)))


def shape_of(operand: Operand) -> dims.Shape:
    return operand.shape if isinstance(operand, Value) else operand.data.shape


def as_value(operand: Operand) -> Value:
    if isinstance(operand, Known):
        return operand.formula or constant(operand.stored)
    if isinstance(operand, Sizes):
        elements = [arithmetic.cast(arithmetic.size(n), operand.kind) for n in operand.data.flat]
        return views.reshape(parts.stack(elements, 0), operand.data.shape)
    return operand
