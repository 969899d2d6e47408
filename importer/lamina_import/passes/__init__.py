"""Recovers layers and functions from their spelled-out forms, and finds the batch axis."""

from functools import partial

from ..ir.graph import Graph, rewrite
from . import activations, attention, layouts, norms, rotary, weights
from .batching import add_batch
from .sharing import share_parameters
from .tying import tie_weights


def improve(graph: Graph) -> Graph:
    graph = rewrite(graph)  # The rules need to see that two operands are the same value.
    activation = partial(activations.recover, tolerance=1e-3 if graph.has_half else 2e-5)
    graph = rewrite(graph, activation, activations.merge_factors, norms.recover)
    graph = rewrite(graph, norms.recover_groups, weights.absorb, rotary.recover, attention.recover)
    graph = rewrite(graph, partial(weights.restore_bias, lost=graph.lost_parameters))
    graph = rewrite(graph, layouts.move_view_after_linear, layouts.move_view_before_linear)
    graph = rewrite(graph, layouts.rebuild_view, weights.stack_recurrent_layers)
    graph = share_parameters(tie_weights(add_batch(rewrite(graph))))
    return rewrite(graph, weights.keep_filters_fixed)
