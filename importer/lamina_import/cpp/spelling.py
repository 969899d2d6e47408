"""Spells each value of the graph as calls of Lamina's functions and layers."""

import numpy as np

from ..errors import Unsupported
from ..ir import dims
from ..ir.arithmetic import ELEMENTWISE
from ..ir.graph import Graph, in_order
from ..ir.value import Kind, Source, Stored, Value
from ..ir.views import MAX_RANK
from ..reading.problems import Problems
from .call import Call, call_for, listed, literal, placeholders
from .elementwise import elementwise
from .extents import Extents, with_ones
from .functions import function_call
from .layers import converted, declared, layer_type
from .reshapes import expanded, reshaped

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
            return with_ones(declared(Stored(np.array(value["value"])), value.kind), ())
        return self.calls[value]

    def spell(self, value: Value) -> Call:
        if value.op in ELEMENTWISE:
            return elementwise(value, self.call, self.is_double)
        match value.op:
            case "input":
                return self.arguments[value["position"]]
            case "constant":
                return reshaped(declared(value["stored"], value.kind), value.shape, self.extents)
            case "arange":
                return self.extents.range(value.shape[0])
            case "size":
                holder = next(x for x in self.inputs if value["extent"] in x.shape)
                return call_for(
                    value, f"numel<{holder.shape.index(value['extent'])}>($0)", [holder]
                )
            case "reshape":
                return reshaped(self.call(*value.inputs), value.shape, self.extents)
            case "expand":
                return self.expand(value)

        inputs = [self.call(x) for x in value.inputs]
        if value.op in REDUCTIONS:
            shape = tuple(n for axis, n in enumerate(value.shape) if axis not in value.axes)
            reduced = Call(f"{value.op}<{listed(value.axes)}>($0)", inputs, shape, value.kind)
            return with_ones(reduced, value.shape)
        if value.op in ("layer", "layer_with_state"):
            type_, settings = layer_type(value["layer"], self.is_double)
            text = f"{value.op}<@, {type_}>({placeholders(len(inputs))})"
            call = call_for(value, text, inputs, settings)
            call.weights, call.is_tuple = value["layer"], value.op == "layer_with_state"
            return call
        return function_call(value, inputs, self.extents, self.is_double)

    def expand(self, value: Value) -> Call:
        (x,) = value.inputs
        if x.op != "number" or dims.is_static(*value.shape):
            return expanded(self.call(x), value.shape, self.extents)
        other = self.extents.with_shape(value.shape)
        other = other if other.kind is value.kind else converted(other, value.kind)
        full = f"full_like($0, {literal(x['value'], self.is_double)})"
        return call_for(
            value, {0: "zeros_like($0)", 1: "ones_like($0)"}.get(x["value"], full), [other]
        )
