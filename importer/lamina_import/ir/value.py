"""Defines the values of the graph, and the weights that they refer to."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..errors import Unsupported
from .dims import Shape

Array: TypeAlias = NDArray[Any]
# This is the path of a module or a tensor, split at its dots.
ModulePath: TypeAlias = tuple[str, ...]
# This is a template argument of a layer. A tuple has a number for each axis.
Argument: TypeAlias = int | float | tuple[int, ...]
# The type of an attribute depends on its name and its operation.
Attribute: TypeAlias = Any


class Kind(enum.Enum):
    """The element types that Lamina has, with NumPy's names."""

    BOOL = "bool"
    UINT8 = "uint8"
    INT32 = "int32"
    INT64 = "int64"
    REAL = "float32"

    @classmethod
    def of(cls, dtype: np.dtype[Any]) -> "Kind":
        if dtype.name in ("float16", "bfloat16", "float32", "float64"):
            return cls.REAL
        try:
            return cls(dtype.name)
        except ValueError:
            name = "string" if dtype.hasobject else dtype.name
            raise Unsupported(f"Lamina has no element type {name}") from None


@dataclass(frozen=True)
class Source:
    """The node of the file that a value comes from, and the module that the node was in."""

    operator: str
    name: str
    module: ModulePath | None = None


@dataclass(eq=False)
class Stored:
    """A tensor of the weights file. `name` is its key in the original `state_dict`, if known."""

    data: Array
    name: str | None = None
    trained: bool = False


@dataclass(eq=False)
class Layer:
    """One of Lamina's layers, such as `Conv2d<8, 3, Stride<2>, NoBias>`.

    The keys of `sizes` say what each leading argument means. An option without an argument has the
    value True, or False if it is left out. The weights have PyTorch's names and axis order.
    """

    type: str
    sizes: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, Stored] = field(default_factory=dict)


@dataclass(eq=False)
class Value:
    """The result of one operation. The attribute `axes` lists the axes that it works along."""

    op: str
    inputs: tuple["Value", ...]
    shape: Shape
    kind: Kind
    attributes: Mapping[str, Any] = field(default_factory=dict)
    source: Source | None = None

    def __post_init__(self) -> None:
        if any(isinstance(extent, int) and extent <= 0 for extent in self.shape):
            raise Unsupported("Lamina has no tensors without elements")
        # These say whether the value depends on the inputs' elements, and on the inputs at all.
        self.varies: bool = self.op == "input" or any(x.varies for x in self.inputs)
        self.traced: bool = self.op in ("input", "arange", "size") or any(
            x.traced for x in self.inputs
        )

    def __getitem__(self, attribute: str) -> Attribute:
        return self.attributes[attribute]

    def __repr__(self) -> str:
        return f"{self.op}{list(self.shape)}"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(self.attributes.get("axes", ()))

    def is_layer(self, *types: str) -> bool:
        return self.op == "layer" and self["layer"].type in types


def number(value: float, kind: Kind = Kind.REAL) -> Value:
    """Returns a value without axes that the C++ has as a literal."""
    plain = {Kind.REAL: float, Kind.BOOL: bool}.get(kind, int)
    return Value("number", (), (), kind, {"value": plain(value)})


def filled(value: float, kind: Kind, shape: Shape) -> Value:
    return Value("expand", (number(value, kind),), shape, kind) if shape else number(value, kind)


def uniform_value(x: Value) -> float | None:
    """Returns the number that every element is known to have, or None."""
    x = x.inputs[0] if x.op == "expand" else x
    return x["value"] if x.op == "number" else None


def constant(tensor: Stored | Array) -> Value:
    stored = tensor if isinstance(tensor, Stored) else Stored(np.asarray(tensor))
    data, kind = stored.data, Kind.of(stored.data.dtype)
    if not stored.trained and data.size > 0 and (data.size == 1 or (data == data.flat[0]).all()):
        return filled(data.flat[0], kind, data.shape)
    return Value("constant", (), data.shape, kind, {"stored": stored})
