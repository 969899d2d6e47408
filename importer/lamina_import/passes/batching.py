"""Gives a graph the batch axis that every Lamina model has. It tries three ways in turn.

1. If the inputs have a dynamic axis 0 along which no operation works, that is the batch already.
2. If the file has a static axis 0, that axis is widened to any number of samples.
3. Otherwise a sample is the file's whole tensor, and the batch is an extra axis in front.
"""

from dataclasses import replace

from ..ir import dims, views
from ..ir.dims import Dim
from ..ir.graph import Graph, Port, attribute_to, rewrite
from ..ir.layers import POSITIONWISE
from ..ir.value import Value
from .layouts import rebuild_view
from .vectorising import MixesSamples, Vectoriser


def add_batch(graph: Graph) -> Graph:
    firsts = [port.value.shape[0] if port.value.rank else None for port in graph.inputs]
    first = firsts[0]
    if first is not None and not dims.is_static(first):
        if batched := _with_dynamic_batch(graph, first):
            return batched
    elif first is not None and (first == 1 or len(set(firsts)) == 1):
        try:
            return _vectorised(graph, first)
        except MixesSamples:
            pass
    return _vectorised(graph, None)


def _vectorised(graph: Graph, samples: int | None) -> Graph:
    batch = dims.symbol("number of samples")
    vectoriser = Vectoriser(batch, samples or 1)

    def axis_of(port: Port) -> int | None:
        if port.value.shape[:1] == (samples,):
            return 0
        if samples not in (None, 1):
            raise MixesSamples
        return None

    inputs = []
    for port in graph.inputs:
        axis = axis_of(port)
        inputs.append(Port(port.name, vectoriser.declare(port.value, is_merged=axis == 0), axis))
    for value in graph.values():
        vectoriser.add(value)
    outputs = []
    for port in graph.outputs:
        axis = axis_of(port)
        value = vectoriser.merged(port.value) if axis == 0 else vectoriser.split(port.value)
        outputs.append(Port(port.name, attribute_to(port.value.source, value), axis))
    return replace(graph, inputs=inputs, outputs=outputs, batch=batch, samples_in_file=samples)


def _batch_axes(value: Value, batch: Dim) -> list[int]:
    return [axis for axis, extent in enumerate(value.shape) if dims.depends_on(extent, batch)]


def _with_dynamic_batch(graph: Graph, batch: Dim) -> Graph | None:
    if not all(_is_per_sample(value, batch) for value in graph.values()):
        return None
    if aliases := _aliases(graph, batch):
        raise dims.Equation(aliases[0], batch)
    for port in graph.inputs + graph.outputs:
        axes = _batch_axes(port.value, batch)
        if [port.value.shape[axis] for axis in axes] != [batch]:
            return None

    moved: dict[int, Value] = {}
    inputs = []
    for port in graph.inputs:
        axis = port.value.shape.index(batch)
        given = replace(port.value, shape=(batch, *dims.with_extent(port.value.shape, axis)))
        moved[given["position"]] = views.move_axis(given, 0, axis)
        inputs.append(Port(port.name, given, axis))

    def with_batch_first(value: Value, _: object) -> Value | None:
        if value.op == "input":
            return moved[value["position"]]
        axes = _batch_axes(value, batch)
        if value.op != "layer" or axes in ([], [0]):
            return None
        x = views.move_axis(value.inputs[0], axes[0], 0)
        shape = (value.shape[axes[0]], *dims.with_extent(value.shape, axes[0]))
        return views.move_axis(replace(value, inputs=(x,), shape=shape), 0, axes[0])

    graph = rewrite(graph, with_batch_first, rebuild_view)
    outputs = []
    for port in graph.outputs:
        axis = port.value.shape.index(batch)
        value = attribute_to(port.value.source, views.move_axis(port.value, axis, 0))
        outputs.append(Port(port.name, value, axis))
    return replace(graph, inputs=inputs, outputs=outputs, batch=batch)


def _aliases(graph: Graph, batch: Dim) -> list[Dim]:
    """Returns the other inputs' names for the batch, unless one may be another count."""
    others = [port.value for port in graph.inputs if not _batch_axes(port.value, batch)]
    aliases = [x.shape[0] for x in others if not dims.is_static(*x.shape[:1])]
    names = {batch, *aliases}
    for value in graph.values():
        if sum(bool(_batch_axes(value, name)) for name in names) > 1:
            return []
        if not all(_is_per_sample(value, alias) for alias in aliases):
            return []
    ports = graph.inputs + graph.outputs
    return aliases if all(sum(n in names for n in p.value.shape) == 1 for p in ports) else []


def _is_per_sample(value: Value, batch: Dim) -> bool:
    """Returns whether Lamina can compute each sample's part of a value from that sample alone."""
    axes = _batch_axes(value, batch)
    if value.op == "size":
        return not dims.depends_on(value["extent"], batch)
    if len(axes) > 1 or (axes and value.op == "arange"):
        return False
    if value.op in ("narrow", "pad") and set(axes) & set(value.axes):
        return False
    if axes and dims.depends_on(dims.ratio(value.shape[axes[0]], batch), batch):
        return False
    if not value.inputs:
        return True

    x = value.inputs[0]
    inner = _batch_axes(x, batch)
    if value.op == "reshape":
        return len(inner) == len(axes)
    if value.op == "matmul":
        return x.rank - 1 not in inner
    if value.is_layer(*POSITIONWISE):
        return all(axis < value.rank + value["layer"].options.get("Dim", -1) for axis in axes)
    if value.op in ("layer", "layer_with_state", "interpolate", "pad_as", "attention"):
        return all(_batch_axes(each, batch) in ([], [0]) for each in value.inputs)
    joined = value.inputs if value.op == "cat" else (x,)
    return not any(set(value.axes) & set(_batch_axes(each, batch)) for each in joined)
