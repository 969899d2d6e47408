"""Finds the layers that share one matrix, as a language model's embedding and output layer do.

Exporters often store such a matrix twice, once transposed, so this compares the values.
"""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from ..ir import layers, views
from ..ir.graph import Graph, rewrite
from ..ir.value import Array, Layer, Value, constant


def _digest(matrix: Array) -> object:
    return matrix.shape, matrix[:16, :16].tobytes()


def tie_weights(graph: Graph) -> Graph:
    """Replaces such layers by functions of one parameter, so that training keeps them equal."""
    users = [value for value in graph.values() if value.is_layer("Embedding", "Linear")]
    alike: dict[object, list[Layer]] = defaultdict(list)
    for user in users:
        alike[_digest(user["layer"].weights["weight"].data)].append(user["layer"])

    shared: dict[Layer, Value] = {}
    for owner in (user["layer"] for user in users):
        stored = owner.weights["weight"]
        if (
            owner in shared
            or np.array_equal(stored.data, stored.data.T)
            or np.ptp(stored.data) == 0
        ):
            continue
        matrix = constant(replace(stored, trained=True))
        # Two equal Linear layers are more likely to be copies, as in a new nn.TransformerEncoder.
        forms = [views.permute(matrix, (1, 0)), *[matrix] * (owner.type == "Embedding")]
        for form in forms:
            data = stored.data if form is matrix else stored.data.T
            for other in alike[_digest(data)]:
                weight = other.weights["weight"]
                is_reused = (
                    other.type == owner.type and weight.name == stored.name and form is matrix
                )
                if not is_reused and np.array_equal(weight.data, data):
                    shared |= {owner: matrix, other: form}

    def as_function(value: Value, _: Counter[Value]) -> Value | None:
        if value.op != "layer" or (layer := value["layer"]) not in shared:
            return None
        bias = [constant(layer.weights["bias"])] if "bias" in layer.weights else []
        return layers.as_function(value, [shared[layer], *bias])

    return rewrite(graph, as_function)
