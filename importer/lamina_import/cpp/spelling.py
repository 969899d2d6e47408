"""Spells each value of the graph as calls of Lamina's functions and layers."""

from collections.abc import Sequence

import numpy as np

from ..errors import Unsupported
from ..ir import dims
from ..ir.arithmetic import ELEMENTWISE
from ..ir.graph import Graph, in_order
from ..ir.parts import TO_END
from ..ir.value import Kind, Source, Stored, Value
from ..ir.views import MAX_RANK
from ..reading.problems import Problems
from .call import ELEMENT_TYPES, Call, Precedence, Setting, listed, literal
from .extents import Extents, with_ones, with_rank
from .layers import converted, declared, layer_type
from .reshapes import expanded, reshaped

OPERATORS = {
    Precedence.UNARY: {"neg": "-", "not": "!"},
    Precedence.PRODUCT: {"mul": "*", "div": "/"},
    Precedence.SUM: {"add": "+", "sub": "-"},
    Precedence.COMPARISON: {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="},
    Precedence.LOGIC: {"and": "&&", "or": "||"},
}
# These functions are another one with options.
WITH_OPTIONS = {
    "gelu_tanh": ("gelu", "{.approximate_tanh = true}"),
    "trunc_div": ("div", "{.rounding_mode = RoundingMode::trunc}"),
    "floor_div": ("div", "{.rounding_mode = RoundingMode::floor}"),
}
REDUCTIONS = ("sum", "mean", "amax", "amin", "argmax", "argmin")


def spell(graph: Graph) -> tuple[list[Call], list[Call]]:
    """Returns the calls that are the inputs, which have no text, and the outputs."""
    speller, problems = Speller(graph), Problems()
    for value in graph.values():
        try:
            speller.add(value)
        except Unsupported as reason:
            problems.add(value.source or Source(value.op, ""), str(reason))
            speller.calls[value] = Call("", [], value.shape, value.kind)
    problems.report()
    return speller.inputs, [speller.call(port.value) for port in graph.outputs]


class Speller:
    def __init__(self, graph: Graph) -> None:
        self.is_double = graph.is_double
        self.inputs, self.arguments = [], []
        for port in graph.inputs:
            # An input cannot hold booleans, but it takes a batch of them as bytes.
            kind = Kind.UINT8 if port.value.kind is Kind.BOOL else port.value.kind
            x = Call("", [], port.value.shape, kind, source=port.value.source)
            self.inputs.append(x)
            self.arguments.append(x if kind is port.value.kind else converted(x, Kind.BOOL))
        self.extents = Extents(self.inputs)
        self.calls: dict[Value, Call] = {}

    def add(self, value: Value) -> None:
        if value.op == "number":
            return
        result = self.spell(value)
        roots = [result, result.core or result]
        for call in in_order(roots, stop=lambda call: call.source is not None):
            if call.rank > MAX_RANK:
                raise Unsupported(f"with the batch, it needs more than Lamina's {MAX_RANK} axes")
            call.source = value.source
        self.calls[value] = result
        self.extents.offer(result)

    def call(self, value: Value) -> Call:
        """Returns the call for a value. A number gets a buffer, where no literal can stand."""
        if value.op == "number":
            return reshaped(
                declared(Stored(np.array(value["value"])), value.kind), (), self.extents
            )
        return self.calls[value]

    def literal(self, value: float) -> str:
        return literal(value, self.is_double)

    def spell(self, value: Value) -> Call:
        if value.op in ELEMENTWISE:
            return self.elementwise(value)
        match value.op:
            case "input":
                return self.arguments[value["position"]]
            case "constant":
                return reshaped(declared(value["stored"], value.kind), value.shape, self.extents)
            case "arange":
                return self.extents.range(value.shape[0])
            case "size":
                holder, axis = self.extents.holder(value["extent"]) or (self.inputs[0], 0)
                return Call(f"numel<{axis}>($0)", [holder], (), Kind.INT64)
            case "reshape":
                return reshaped(self.call(*value.inputs), value.shape, self.extents)
            case "expand":
                return self.expand(value)
        inputs = [self.call(x) for x in value.inputs]
        if value.op in REDUCTIONS:
            shape = tuple(n for axis, n in enumerate(value.shape) if axis not in value.axes)
            reduced = Call(f"{value.op}<{listed(value.axes)}>($0)", inputs, shape, value.kind)
            return with_ones(reduced, value.shape)
        if value.op == "slice":
            return self.slice(value, inputs)
        if value.op.startswith("layer"):
            type_, settings = layer_type(value["layer"], self.is_double)
            text = f"{value.op}<@, {type_}>({_operands(inputs)})"
            call = Call(text, inputs, value.shape, value.kind, settings, weights=value["layer"])
            call.is_tuple = value.op == "layer_with_state"
            return call
        function, *options = self.function(value, inputs)
        return Call(
            f"{function}({listed([_operands(inputs), *options])})", inputs, value.shape, value.kind
        )

    def function(self, value: Value, inputs: list[Call]) -> list[str]:
        """Returns a function with its template arguments, and its options. It may add an input."""
        match value.op:
            case "permute":
                moved = [axis for axis, source in enumerate(value["order"]) if axis != source]
                is_swap = len(moved) == 2
                return [
                    f"transpose<{listed(moved)}>"
                    if is_swap
                    else f"permute<{listed(value['order'])}>"
                ]
            case "narrow":
                other, (axis,) = self.extents.with_axes((value.shape[value.axes[0]],))
                inputs.append(other)
                return [f"narrow_as<{value.axes[0]}, {axis}>"]
            case "take":
                is_plain = inputs[1].rank == 1 and not value["wraps"]
                return [f"{'index_select' if is_plain else 'take'}<{value.axes[0]}>"]
            case "unfold":
                return [f"unfold<{listed((*value.axes, value.shape[-1], *value['steps']))}>"]
            case "tril" | "triu":
                return [value.op, *[str(value["diagonal"])] * (value["diagonal"] != 0)]
            case "get":
                return [f"std::get<{value['position']}>"]
            case "pad":
                return self.pad(value)
            case "interpolate":
                return self.interpolate(value, inputs)
            case "attention":
                scale = value["scale"] and self.literal(value["scale"])
                options = _options(is_causal=value["is_causal"] and "true", scale=scale)
                return ["scaled_dot_product_attention", *options]
            case "matmul" | "linear" | "embedding":
                return [value.op]
        return [f"{value.op}<{listed(value.axes)}>"]

    def elementwise(self, value: Value) -> Call:
        inputs: list[Call] = []
        operands: list[str] = []
        only_numbers = all(x.op == "number" for x in value.inputs)
        shapes = [x.shape for x in value.inputs if x.rank == value.rank]
        is_whole = not value.rank or dims.broadcast(*shapes) == value.shape
        for x in value.inputs:
            if x.op == "number" and (operands or not only_numbers):
                operands.append(self.literal(x["value"]))
                continue
            # Lamina broadcasts an operand with fewer axes only if nothing else has to stretch.
            is_suffix = is_whole and dims.is_static(*x.shape) and not x.traced
            inputs.append(with_rank(self.call(x), 0 if is_suffix or not x.rank else value.rank))
            operands.append(f"${len(inputs) - 1}")

        for precedence, symbols in OPERATORS.items():
            if symbol := symbols.get(value.op):
                text = symbol + operands[0] if len(operands) == 1 else f" {symbol} ".join(operands)
                return Call(text, inputs, value.shape, value.kind, precedence=precedence)
        function, *options = WITH_OPTIONS.get(value.op, [value.op])
        if function == "cast":
            function = f"cast<{ELEMENT_TYPES[value.kind]}>"
        call = Call(f"{function}({listed([*operands, *options])})", inputs, value.shape, value.kind)
        # Two integer literals give std::int64_t.
        is_narrow = value.kind in (Kind.UINT8, Kind.INT32)
        return (
            converted(call, value.kind)
            if function == "where" and len(inputs) == 1 and is_narrow
            else call
        )

    def expand(self, value: Value) -> Call:
        (x,) = value.inputs
        if x.op != "number" or dims.is_static(*value.shape):
            return expanded(self.call(x), value.shape, self.extents)
        other = self.extents.with_shape(value.shape)
        other = other if other.kind is value.kind else converted(other, value.kind)
        text = {0: "zeros_like($0)", 1: "ones_like($0)"}.get(x["value"])
        return Call(
            text or f"full_like($0, {self.literal(x['value'])})", [other], value.shape, value.kind
        )

    def slice(self, value: Value, inputs: list[Call]) -> Call:
        (axis,), (begin, end, step) = value.axes, value["range"]
        is_open = end in (TO_END, inputs[0].shape[axis])
        bounds = [max(begin, -TO_END), *[end] * (not is_open)]
        arguments = ["#"] * len(bounds) + ["to_end"] * (is_open and step > 1) + [step] * (step > 1)
        settings = tuple(Setting("size", bound) for bound in bounds)
        call = Call(
            f"slice<{axis}, {listed(arguments)}>($0)", inputs, value.shape, value.kind, settings
        )
        if value.shape[axis] == 1 and begin >= -1:
            is_last = begin > 2 and begin + 1 == inputs[0].shape[axis]
            text = f"select<{axis}, {-1 if is_last else begin}>($0)"
            call.core = Call(text, inputs, dims.with_extent(value.shape, axis), value.kind)
        return call

    def pad(self, value: Value) -> list[str]:
        amounts = dict(zip(value.axes, value["amounts"], strict=True))
        axes = reversed(range(min(amounts), value.rank))
        counts = [count for axis in axes for count in amounts.get(axis, (0, 0))]
        mode = value["mode"] != "constant" and f"PadMode::{value['mode']}"
        fill = value["value"] != 0 and literal(
            float(value["value"]), self.is_double or value.kind is not Kind.REAL
        )
        return [f"pad<{listed(counts)}>", *_options(mode=mode, value=fill)]

    def interpolate(self, value: Value, inputs: list[Call]) -> list[str]:
        mode = value["mode"] != "nearest" and f"Interpolation::{value['mode']}"
        options = _options(mode=mode, align_corners=value["align_corners"] and "true")
        sides = value.shape[2:]
        if (factor := value["factor"]) is not None:
            return [f"interpolate<ScaleFactor<{str(factor).replace('/', ', ')}>>", *options]
        if dims.is_static(*sides):
            return [f"interpolate<{listed(sides)}>", *options]
        other = self.extents.latest(lambda shape: shape[2:] == sides)
        inputs.append(other or self.extents.made((1, 1, *sides)))
        return ["interpolate_as", *options]


def _operands(inputs: Sequence[Call]) -> str:
    return listed(f"${position}" for position in range(len(inputs)))


def _options(**fields: str | bool | None) -> list[str]:
    """Returns a designated initialiser of the fields that are given, if there are any."""
    given = listed(f".{name} = {text}" for name, text in fields.items() if text)
    return [f"{{{given}}}"] if given else []
