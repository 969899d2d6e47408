"""Writes out each step of an LSTM or a GRU whose cell is not PyTorch's."""

from collections.abc import Callable
from typing import NamedTuple

from ..errors import Unsupported
from ..ir import dims, parts, views
from ..ir.arithmetic import apply, combine, matmul
from ..ir.value import Value, number, uniform_value
from ..reading.node import Node

LONGEST = 64
ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"]}

# A cell takes one step of the input and the states, and returns the new states.
Cell = Callable[[Value, list[Value]], list[Value]]


class Recurrence(NamedTuple):
    """`x` is (batch, time, features), and each initial state is (batch, directions, width)."""

    node: Node
    x: Value
    lengths: Value | None
    states: list[Value]

    def activations(self) -> list[str]:
        usual = ACTIVATIONS[self.node.proto.op_type] * self.node.shape(2)[0]
        return [name.decode().lower() for name in self.node.attribute("activations", [])] or usual

    def is_standard(self) -> bool:
        node = self.node
        return (
            self.activations() == ACTIVATIONS[node.proto.op_type] * node.shape(2)[0]
            and node.attribute("clip") is None
            and not node.attribute("input_forget")
            and not (node.has(7) and uniform_value(node.value(7)) != 0)
            and (node.proto.op_type == "LSTM" or bool(node.attribute("linear_before_reset")))
        )


def unroll(recurrence: Recurrence) -> list[Value]:
    """Returns the outputs as (batch, time, directions, width), and the final states."""
    node, x, lengths, firsts = recurrence
    steps = x.shape[1]
    if not dims.is_static(steps) or steps > LONGEST:
        raise Unsupported(
            f"it differs from PyTorch's {node.proto.op_type}, so its steps must be written out, "
            f"which needs a static length of at most {LONGEST}"
        )
    if node.attribute("input_forget") or set(recurrence.activations()) - {
        "sigmoid",
        "tanh",
        "relu",
    }:
        raise Unsupported(
            "it has `input_forget`, or an activation other than Sigmoid, Tanh and Relu"
        )

    outputs, finals = [], []
    for direction in range(node.shape(2)[0]):
        cell = _cell(recurrence, direction)
        states = [parts.select(state, 1, direction) for state in firsts]
        is_reversed = direction == 1 or node.attribute("direction") == "reverse"
        results = {}
        for time in reversed(range(steps)) if is_reversed else range(steps):
            new = cell(parts.select(x, 1, time), states)
            results[time] = new[0]
            if lengths:
                is_inside = views.unsqueeze(apply("gt", lengths, time), 1)
                results[time] = apply("where", is_inside, new[0], 0)
                new = [apply("where", is_inside, *pair) for pair in zip(new, states, strict=True)]
            states = new
        outputs.append(parts.stack([results[time] for time in range(steps)], 1))
        finals.append(states)
    return [parts.stack(outputs, 2), *(parts.stack(each, 1) for each in zip(*finals, strict=True))]


def _cell(recurrence: Recurrence, direction: int) -> Cell:
    node = recurrence.node
    width = node.shape(2)[2]
    gates = node.shape(2)[1] // width
    count = len(ACTIVATIONS[node.proto.op_type])
    activations = recurrence.activations()[direction * count :]

    def block(position: int, gate: int) -> Value:
        if not node.has(position):
            return number(0)
        whole = parts.select(node.value(position), 0, direction)
        return parts.slice_(whole, 0, gate * width, (gate + 1) * width)

    def term(x: Value, gate: int, is_hidden: bool) -> Value:
        product = matmul(x, views.permute(block(1 + is_hidden, gate), (1, 0)))
        return apply("add", product, block(3, gate + gates * is_hidden))

    def activate(which: int, *terms: Value) -> Value:
        total = combine("add", terms)
        if (limit := node.attribute("clip")) is not None:
            total = apply("clamp", total, -limit, limit)
        return apply(activations[which], total)

    def lstm(x: Value, states: list[Value]) -> list[Value]:
        h, c = states

        def gate(place: int, seen: Value) -> Value:
            peephole = [apply("mul", seen, block(7, place))] if node.has(7) else []
            return activate(0, term(x, place, False), term(h, place, True), *peephole)

        candidate = activate(1, term(x, 3, False), term(h, 3, True))
        c = apply("add", apply("mul", gate(2, c), c), apply("mul", gate(0, c), candidate))
        return [apply("mul", gate(1, c), apply(activations[2], c)), c]

    def gru(x: Value, states: list[Value]) -> list[Value]:
        (h,) = states
        update, reset = (activate(0, term(x, i, False), term(h, i, True)) for i in (0, 1))
        if node.attribute("linear_before_reset"):
            memory = apply("mul", reset, term(h, 2, True))
        else:
            memory = term(apply("mul", reset, h), 2, True)
        candidate = activate(1, term(x, 2, False), memory)
        return [apply("add", candidate, apply("mul", update, apply("sub", h, candidate)))]

    return lstm if node.proto.op_type == "LSTM" else gru
