"""Makes a graph without a batch axis compute many samples at once, as `torch.vmap` does.

A value that differs between samples is held in one of two forms. The merged form has the samples
one after another along axis 0, so for a file with a batch of 1 it is just the usual batch. The
split form has an extra axis in front, and serves the operations that work along the file's axis 0.
"""

from dataclasses import replace

from ..ir import dims, parts, views
from ..ir.arithmetic import ELEMENTWISE
from ..ir.dims import Dim, Shape
from ..ir.graph import attribute_to
from ..ir.value import Value, constant

# These operations take axis 0 as a batch, so they always use the merged form.
ON_BATCHES = ("layer", "layer_with_state", "get", "interpolate", "pad_as", "attention")


class MixesSamples(Exception):
    """The file has several samples on axis 0, and does not keep them apart."""


class Vectoriser:
    def __init__(self, batch: Dim, samples: int) -> None:
        """The file's axis 0 holds this many samples. With more than one, there is no split form."""
        self.batch, self.samples = batch, samples
        self.batched: dict[Value, Value] = {}

    def declare(self, x: Value, is_merged: bool) -> Value:
        shape = self.merged_shape(x.shape) if is_merged else (self.batch, *x.shape)
        self.batched[x] = replace(x, shape=shape)
        return self.batched[x]

    def add(self, value: Value) -> None:
        if value.varies and value.op != "input":
            self.batched[value] = attribute_to(value.source, self.vectorised(value))

    def merged_shape(self, shape: Shape) -> Shape:
        if not shape or (rows := dims.exact_quotient(shape[0], self.samples)) is None:
            raise MixesSamples
        return dims.with_extent(shape, 0, self.batch * rows)

    def split(self, x: Value) -> Value:
        if self.samples > 1:
            raise MixesSamples
        if not x.varies:
            return views.expand(x, (self.batch, *x.shape))
        return views.reshape(self.of(x), (self.batch, *x.shape))

    def merged(self, x: Value) -> Value:
        if x.varies:
            return views.reshape(self.of(x), self.merged_shape(x.shape))
        if self.samples == 1 and x.shape[0] != 1:
            return views.reshape(self.split(x), self.merged_shape(x.shape))
        return views.expand(self.one_row(x), self.merged_shape(x.shape))

    def of(self, x: Value) -> Value:
        """Returns a value in either form. It may be a view that was made for one operation."""
        if x not in self.batched:
            self.batched[x] = self.vectorised(x)
        return self.batched[x]

    def one_row(self, x: Value) -> Value:
        """Returns a value that is the same all along axis 0, with an extent of 1 there."""
        if x.shape[0] == 1:
            return x
        if x.op == "expand" and dims.with_rank(x.inputs[0].shape, x.rank)[0] == 1:
            return views.expand(x.inputs[0], (1, *x.shape[1:]))
        if x.op == "constant" and (x["stored"].data == x["stored"].data[:1]).all():
            return constant(replace(x["stored"], data=x["stored"].data[:1]))
        if x.op == "reshape" and x.inputs[0].shape[:1] == x.shape[:1]:
            return views.reshape(self.one_row(x.inputs[0]), (1, *x.shape[1:]))
        raise MixesSamples

    def prefers_merged(self, value: Value) -> bool:
        is_merged = all(self.of(x).rank == x.rank for x in value.inputs if x.varies)
        return value.rank > 0 and (value.shape[0] == 1 or is_merged)

    def vectorised(self, value: Value) -> Value:
        x = value.inputs[0]
        if value.op == "reshape":
            is_merged = self.prefers_merged(value)
            shape = self.merged_shape(value.shape) if is_merged else (self.batch, *value.shape)
            return views.reshape(self.of(x) if is_merged else self.split(x), shape)
        if value.op == "permute":
            if value["order"][0] == 0 and self.prefers_merged(value):
                return views.permute(self.merged(x), value["order"])
            return views.permute(self.split(x), (0, *(axis + 1 for axis in value["order"])))
        if value.op == "take" and value.inputs[1].varies:
            return self.of(_as_gather(value))
        if value.op in ON_BATCHES:
            return self.on_batches(value)

        operands = value.inputs
        broadcasts = value.op in ELEMENTWISE or value.op in ("matmul", "expand")
        if broadcasts:
            operands = tuple(views.with_rank(y, value.rank) if y.varies else y for y in operands)
        if self.can_merge(value, operands, broadcasts):
            inputs = tuple(self.merged_operand(value, y, broadcasts) for y in operands)
            return replace(value, inputs=inputs, shape=self.merged_shape(value.shape))
        needs_batch = value.op in ("cat", "gather")
        inputs = tuple(self.split(y) if y.varies or needs_batch else y for y in operands)
        attributes = {**value.attributes, "axes": tuple(axis + 1 for axis in value.axes)}
        return replace(
            value, inputs=inputs, shape=(self.batch, *value.shape), attributes=attributes
        )

    def can_merge(self, value: Value, operands: tuple[Value, ...], broadcasts: bool) -> bool:
        if not self.prefers_merged(value):
            return False
        if value.op == "matmul" and value.rank == 2:
            return not operands[1].varies
        if 0 in value.axes or any(y.varies and y.shape[0] != value.shape[0] for y in operands):
            return False
        constants = [y for y in operands if not y.varies and y.rank == value.rank]
        return self.samples > 1 or not broadcasts or all(y.shape[0] == 1 for y in constants)

    def merged_operand(self, value: Value, x: Value, broadcasts: bool) -> Value:
        if x.varies or value.op in ("cat", "gather"):
            return self.merged(x)
        is_matrix = value.op == "matmul" and x.rank == 2
        return self.one_row(x) if broadcasts and x.rank == value.rank and not is_matrix else x

    def on_batches(self, value: Value) -> Value:
        def operand(x: Value) -> Value:
            if value.op == "attention" and not x.varies and x.shape[0] == 1:
                return x
            return self.merged(views.expand(x, (value.shape[0], *x.shape[1:])))

        inputs = tuple(map(self.of if value.op == "get" else operand, value.inputs))
        return replace(value, inputs=inputs, shape=self.merged_shape(value.shape))


def _as_gather(value: Value) -> Value:
    """Rewrites `take` so that each sample can have indices of its own."""
    (x, index), (axis,) = value.inputs, value.axes
    count = dims.product(index.shape)
    line = views.reshape(index, dims.with_extent((1,) * x.rank, axis, count))
    wrapped = parts.from_front(line, x.shape[axis])
    indices = views.expand(wrapped, dims.with_extent(x.shape, axis, count))
    return views.reshape(
        Value("gather", (x, indices), indices.shape, x.kind, {"axes": (axis,)}), value.shape
    )
