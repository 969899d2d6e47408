"""Defines one C++ expression of a `forward`, before its operands have names."""

import enum
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..ir import dims
from ..ir.dims import Shape
from ..ir.value import Kind, Layer, ModulePath, Source, Stored, Value

ELEMENT_TYPES = {
    Kind.BOOL: "bool",
    Kind.UINT8: "std::uint8_t",
    Kind.INT32: "std::int32_t",
    Kind.INT64: "std::int64_t",
    Kind.REAL: "float",
}
# A header defines these if it uses them.
CONSTANTS = {
    "infinity": "std::numeric_limits<float>::infinity()",
    "lowest": "std::numeric_limits<float>::lowest()",
}


class Precedence(enum.IntEnum):
    """The earlier ones bind more tightly."""

    FUNCTION, UNARY, PRODUCT, SUM, COMPARISON, LOGIC = range(6)


class Setting(NamedTuple):
    """A number that may differ between the uses of a block, and is then a template parameter."""

    role: str
    value: int


@dataclass(eq=False)
class Call:
    """In `text`, `$0` stands for an input, each `#` for a setting, and `@` for the quoted path.

    `weights` is the layer or the tensor that the path names. If the path instead names one of the
    header's own structs, `block` is the part of the text that is its type.
    """

    text: str
    inputs: list["Call"]
    shape: Shape
    kind: Kind
    settings: tuple[Setting, ...] = ()
    precedence: Precedence = Precedence.FUNCTION
    weights: Layer | Stored | None = None
    path: ModulePath = ()
    source: Source | None = None
    # This is the module that the call is in, which decides the block that it belongs to.
    module: ModulePath = ()
    block: str = ""
    is_tuple: bool = False
    # This has the same elements, and differs only in axes of extent 1. Reshapes start from it.
    core: "Call | None" = None
    # These say whether the result depends on the inputs' elements, and on the inputs at all.
    varies: bool = field(init=False)
    traced: bool = field(init=False)

    def __post_init__(self) -> None:
        self.varies = not self.text or any(x.varies for x in self.inputs)
        self.traced = not self.text or any(x.traced for x in self.inputs)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_layer(self) -> bool:
        return self.text.startswith("layer")

    @property
    def is_block(self) -> bool:
        return bool(self.block)

    @property
    def type(self) -> tuple[Kind, tuple[int, ...]]:
        """Returns what the C++ type of the result consists of."""
        return self.kind, tuple(n if dims.is_static(n) else -1 for n in self.shape)


def call_for(
    value: Value,
    text: str,
    inputs: list[Call],
    settings: tuple[Setting, ...] = (),
    precedence: Precedence = Precedence.FUNCTION,
) -> Call:
    """Returns a call that has the shape and the element type of a value."""
    return Call(text, inputs, value.shape, value.kind, settings, precedence)


def placeholders(count: int) -> str:
    return listed(f"${position}" for position in range(count))


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def extents_text(shape: Shape) -> tuple[str, tuple[Setting, ...]]:
    """Returns template arguments for these extents, and the settings in them."""
    text = listed("#" if dims.is_static(extent) else "dynamic" for extent in shape)
    return text, tuple(Setting("size", extent) for extent in shape if dims.is_static(extent))


def literal(value: float, is_double: bool) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return str(value) if value > -(2**63) else "std::numeric_limits<std::int64_t>::min()"
    if not is_double:
        with np.errstate(over="ignore"):
            value = float(np.float32(value))
    if math.isnan(value):
        return "std::numeric_limits<float>::quiet_NaN()"
    if math.isinf(value):
        return "-infinity" if value < 0 else "infinity"
    if value == np.finfo(np.float32).min:
        return "lowest"
    return repr(value if is_double else float(str(np.float32(value))))
