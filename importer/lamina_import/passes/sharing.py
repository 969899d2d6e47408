"""Keeps a parameter in one place if it is used in several ways, so that training updates it once.

Equal layers share their weights by having one name. A parameter needs more if it belongs to layers
that differ, or if it is also an operand by itself, as a bias is in the first step of a recurrence.
"""

from collections import Counter, defaultdict

import numpy as np

from ..ir import layers, views
from ..ir.graph import Graph, rewrite
from ..ir.value import Layer, Stored, Value, constant


def share_parameters(graph: Graph) -> Graph:
    """Replaces the layers that hold such a parameter by functions of it."""
    originals: dict[str, list[Value]] = defaultdict(list)
    views_of: dict[Stored, tuple[Value, Value]] = {}
    roles: dict[Value, set[str]] = defaultdict(set)
    for value in graph.values():
        for stored in _held_by(value):
            # The equal parts of a new parameter, such as a bias of zeros, are still different ones.
            if stored.name and stored.trained and np.ptp(stored.data) != 0:
                views_of[stored] = _find_or_add(stored, originals[stored.name])
                roles[views_of[stored][0]].add(_role(value))
    shared = {stored for stored, (original, _) in views_of.items() if len(roles[original]) > 1}

    def with_shared(value: Value, _: Counter[Value]) -> Value | None:
        held = _held_by(value)
        if shared.isdisjoint(held):
            return None
        weights = [views_of[each][1] if each in views_of else constant(each) for each in held]
        return weights[0] if value.op == "constant" else layers.as_function(value, weights)

    return rewrite(graph, with_shared)


def _held_by(value: Value) -> list[Stored]:
    if value.is_layer(*layers.WITH_FUNCTIONS):
        return list(value["layer"].weights.values())
    return [value["stored"]] if value.op == "constant" else []


def _role(value: Value) -> str:
    """Returns a text that is the same for the values that one name in C++ can stand for."""
    if value.op == "constant":
        return str(value.shape)
    layer: Layer = value["layer"]
    return str((layer.type, layer.sizes, layer.options, [s.name for s in layer.weights.values()]))


def _find_or_add(stored: Stored, originals: list[Value]) -> tuple[Value, Value]:
    """Returns the first parameter with these elements, and the view of it that equals `stored`."""
    for original in originals:
        data = original["stored"].data
        if np.array_equal(data.ravel(), stored.data.ravel()):
            return original, views.reshape(original, stored.data.shape)
        if data.ndim == 2 and np.array_equal(data.T, stored.data):
            return original, views.permute(original, (1, 0))
    originals.append(constant(stored))
    return originals[-1], originals[-1]
