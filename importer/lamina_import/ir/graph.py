"""Defines a whole graph, and the ways to walk and rewrite one."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar

from .dims import Dim
from .value import ModulePath, Source, Value


@dataclass
class Port:
    """An input or an output of the model.

    `batch_axis` is the axis of the file's tensor that is the batch, which in C++ is moved to the
    front. It is None if the batch is an extra axis, so that a sample is the file's whole tensor.
    """

    name: str
    value: Value
    batch_axis: int | None = 0


@dataclass
class Graph:
    inputs: list[Port]
    outputs: list[Port]
    # These say whether the file computes in float64, or in 16 bits, anywhere.
    is_double: bool = False
    has_half: bool = False
    # These are the names of the original modules' classes.
    classes: dict[ModulePath, str] = field(default_factory=dict)
    # These are the names of the original parameters that the exporter has left out.
    lost_parameters: set[str] = field(default_factory=set)
    # These are the batch size, and how many samples the file takes at once if that is fixed.
    batch: Dim = None
    samples_in_file: int | None = None

    def values(self) -> list[Value]:
        return in_order([port.value for port in self.outputs])


class Vertex(Protocol):
    @property
    def inputs(self: "V") -> Sequence["V"]: ...
    @property
    def varies(self) -> bool: ...


V = TypeVar("V", bound=Vertex)


def in_order(results: Iterable[V], stop: Callable[[V], bool] = lambda _: False) -> list[V]:
    """Returns the results and all that they need, each after its inputs, but none that `stop`s.

    The order depends only on how the values are connected, so it is the same in equal blocks.
    """
    order: list[V] = []
    seen: set[V] = set()
    stack = [(result, False) for result in reversed(list(results))]
    while stack:
        vertex, inputs_are_done = stack.pop()
        if inputs_are_done:
            order.append(vertex)
        elif vertex not in seen and not stop(vertex):
            seen.add(vertex)
            stack.append((vertex, True))
            stack += [(x, False) for x in sorted(vertex.inputs, key=lambda x: not x.varies)[::-1]]
    return order


def attribute_to(source: Source | None, result: Value) -> Value:
    """Gives a source to the values that were just built for `result`."""
    for value in in_order([result], stop=lambda value: value.source is not None):
        value.source = source
    return result


# A rule returns a better form of a value, or None. It is told how often each value is used.
Rule = Callable[[Value, Counter[Value]], Value | None]


def rewrite(graph: Graph, *rules: Rule) -> Graph:
    """Applies the rules to each value in turn, and merges the values that are computed twice."""
    values = graph.values()
    uses = Counter([*(x for v in values for x in v.inputs), *(p.value for p in graph.outputs)])
    new: dict[Value, Value] = {}
    known: dict[object, Value] = {}
    for old in values:
        inputs = tuple(new[x] for x in old.inputs)
        value = old if inputs == old.inputs else replace(old, inputs=inputs)
        key = (value.op, inputs, value.shape, value.kind, _attributes_key(value))
        if key not in known:
            for rule in rules:
                if (better := rule(value, uses)) is not None:
                    value = attribute_to(old.source, better)
            known[key] = value
        new[old] = known[key]
        if new[old] is not old:
            uses[new[old]] += uses[old]
    return replace(graph, outputs=[replace(port, value=new[port.value]) for port in graph.outputs])


def _attributes_key(value: Value) -> object:
    # As text, 0.0 differs from -0.0.
    return repr(value["value"]) if value.op == "number" else tuple(value.attributes.items())
