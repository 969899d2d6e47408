"""Draws the functions that work along axes: reductions, views, parts and products."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from graphs.elementwise import is_index
from graphs.graph import BATCH, CLASSES, KINK_MARGIN, Graph, Value, listed, require

Choices = dict[str, Callable[..., Tensor]]


def has_one_largest(x: Tensor, axes: list[int]) -> Tensor:
    gaps = x.amax(axes, keepdim=True) - x
    return (gaps <= KINK_MARGIN).sum(axes) == 1


def reduce(g: Graph) -> Value:
    x = g.pick(lambda x: x.rank > 0 and (x.is_real or g.chance(0.3)))
    axes = sorted({g.axis(x) for _ in range(g.random.randint(1, 3))})
    text = listed([g.spelt(x, axis) for axis in axes])
    if g.chance(0.08):
        axes, text = list(range(x.rank)), ""
    names = ["sum", "sum", "mean", "mean", "amax", "amin", "var", "logsumexp"]
    name = g.random.choice(names) if x.is_real else "sum"
    if name in ("amax", "amin"):
        require(x.always(lambda a: has_one_largest(a if name == "amax" else -a, axes)))
    if name == "var":
        correction = int(math.prod(min(x.extents(axis)) for axis in axes) > 1 and g.chance(0.5))
        code = f"var<{text}>({{}}, {{{{.correction = {correction}}}}})"
        return g.add(code, lambda a: a.var(axes, correction=correction), x)
    return g.add(f"{name}<{text}>({{}})", lambda a: getattr(torch, name)(a, axes), x)


def along_axis(g: Graph) -> Value:
    x = g.real(1)
    axis = g.axis(x)
    name = g.random.choice(["softmax", "softmax", "log_softmax", "cumsum", "normalize", "argmax"])
    if name == "argmax":
        require(x.always(lambda a: has_one_largest(a, [axis])))
    if name == "normalize":
        require(x.always(lambda a: a.norm(dim=axis) > 0.1))
    compute = F.normalize if name == "normalize" else getattr(torch, name)
    return g.add(f"{name}<{g.spelt(x, axis)}>({{}})", lambda a: compute(a, dim=axis), x)


def reorder(g: Graph, x: Value | None = None) -> Value:
    x = x or g.pick(lambda x: x.rank >= 2)
    require(x.rank >= 2)
    if g.chance(0.5):
        i, j = g.axis(x), g.axis(x)
        require(i != j)
        return g.add(f"transpose<{i}, {g.spelt(x, j)}>({{}})", lambda a: a.transpose(i, j), x)
    kept = int(g.chance(0.7))
    order = [*range(kept), *g.random.sample(range(kept, x.rank), x.rank - kept)]
    return g.add(f"permute<{listed(order)}>({{}})", lambda a: a.permute(order), x)


def reshape(g: Graph) -> Value:
    x = g.pick(lambda x: x.rank > 0)
    axis = g.axis(x, of_sample=True)
    extent, kind = x.shape[axis], g.random.choice(["flatten"] * 2 + ["unflatten"] * 2 + ["one"])
    if kind == "flatten":
        last = g.random.randrange(axis, x.rank)
        require(last > axis and BATCH not in x.shape[axis : last + 1])
        return g.add(f"flatten<{axis}, {last}>({{}})", lambda a: a.flatten(axis, last), x)
    if kind == "unflatten":
        first = g.random.choice([2, 3, 4, 5])
        require(all(each % first == 0 for each in x.extents(axis)))
        rest = g.random.choice(["dynamic", extent // first]) if extent > 0 else "dynamic"
        code = f"unflatten<{axis}, {first}, {rest}>({{}})"
        return g.add(code, lambda a: a.unflatten(axis, (first, -1)), x)
    if extent == 1:
        return g.add(f"squeeze<{axis}>({{}})", lambda a: a.squeeze(axis), x)
    place = g.random.randint(0, x.rank)
    return g.add(f"unsqueeze<{place}>({{}})", lambda a: a.unsqueeze(place), x)


def expand(g: Graph) -> Value:
    like = g.real(2)
    axis = g.axis(like)
    shape = like.shape[:axis] + like.shape[axis + 1 :]
    if BATCH not in shape and g.chance(0.5):
        g.parameter(shape)
    x = g.pick(lambda x: x.shape == shape)
    code = f"expand_as(unsqueeze<{axis}>({{}}), {{}})"
    return g.add(code, lambda a, b: a.unsqueeze(axis).expand_as(b), x, like)


def part(g: Graph) -> Value:
    x = g.pick(lambda x: x.sample_axes)
    axis = g.axis(x, of_sample=True)
    extent, at = x.shape[axis], g.spelt(x, axis)
    require(extent > 0)
    begin = g.random.randrange(extent)
    end, step = g.random.randint(begin + 1, extent), g.random.choice([1, 1, 2, 3])
    index = (slice(None),) * axis + (slice(begin, end, step),)
    choices: Choices = {
        f"select<{at}, {begin}>({{}})": lambda a: a.select(axis, begin),
        f"slice<{at}, {begin}, {end}, {step}>({{}})": lambda a: a[index],
        f"flip<{at}>({{}})": lambda a: a.flip(axis),
    }
    if g.chance(0.7):
        return g.add(*g.random.choice(list(choices.items())), x)
    require(begin > 0)
    sizes = [extent // 2] * 2 if extent % 2 == 0 else [begin, extent - begin]
    call = f"chunk<{at}, 2>" if extent % 2 == 0 else f"split<{at}, {listed(sizes)}>"
    g.add(f"std::get<0>({call}({{}}))", lambda a: a.split(sizes, axis)[0], x)
    return g.add(f"std::get<1>({call}({{}}))", lambda a: a.split(sizes, axis)[1], x)


def pick_dynamic_axis(g: Graph) -> tuple[Value, int]:
    x = g.pick(lambda x: min(x.shape, default=1) < BATCH)
    return x, g.random.choice([axis for axis, extent in enumerate(x.shape) if extent < BATCH])


def dynamic_part(g: Graph) -> Value:
    x, axis = pick_dynamic_axis(g)
    at, kind = g.spelt(x, axis), g.random.choice(["slice"] * 4 + ["select", "flip", "chunk"])
    begin = g.random.choice([0, 0, 1, 2, -1, -2, -3, -6])
    if kind == "select":
        return g.add(f"select<{at}, {begin}>({{}})", lambda a: a.select(axis, begin), x)
    if kind == "flip":
        return g.add(f"flip<{at}>({{}})", lambda a: a.flip(axis), x)
    if kind == "chunk":
        count = g.random.choice([2, 3])
        piece = g.random.randrange(count)
        require(all(len(run.chunk(count, axis)) == count for run in x.runs))
        code = f"std::get<{piece}>(chunk<{at}, {count}>({{}}))"
        y = g.add(code, lambda a: a.chunk(count, axis)[piece], x)
    else:
        end, step = g.random.choice([None, None, -1, -2, 3, 6]), g.random.choice([1, 1, 2, 3])
        index = (slice(None),) * axis + (slice(begin, end, step),)
        code = f"slice<{at}, {begin}, {end or 'to_end'}, {step}>({{}})"
        y = g.add(code, lambda a: a[index], x)
        if begin == -1 and end is None:
            return y
    # Lamina's extent is dynamic, even if it happens to be the same in all these batches.
    require(y.shape[axis] < BATCH)
    return y


def shape_of_other(g: Graph) -> Value:
    other, axis = pick_dynamic_axis(g)
    if g.chance(0.5):
        require(max(other.extents(axis)) <= 40)
        table = g.parameter((40, *(max(extent, 1) for extent in other.shape[axis + 1 :])))
        code = f"narrow_as<0, {axis}>({{0}}, {{1}}) * {{1}}"
        return g.add(code, lambda a, b: a[: b.shape[axis]] * b, table, other)
    require(other.has_rows and other.rank >= 3)
    x = g.pick(lambda x: x.shape == other.shape)
    if g.chance(0.5):
        code = "reshape_as(transpose<1, -1>({}), {})"
        return g.add(code, lambda a, b: a.transpose(1, -1).reshape_as(b), x, other)
    code = "unflatten_as<1, 2, 1>(flatten<1, 2>({}), {})"
    return g.add(code, lambda a, b: a.flatten(1, 2).unflatten(1, b.shape[2:0:-1]), x, other)


def join(g: Graph) -> Value:
    x = g.pick(lambda x: x.sample_axes)
    axis, name = g.axis(x, of_sample=True), g.random.choice(["cat", "cat", "stack"])

    def suits(y: Value) -> bool:
        if y.dtype != x.dtype or y.rank != x.rank or y.shape[axis] == BATCH:
            return False
        free = axis if name == "cat" else None
        return all(i == free or x.shape[i] == y.shape[i] for i in range(x.rank))

    parts = [x, *(g.pick(suits) for _ in range(g.random.randint(1, 2)))]
    code = f"{name}<{axis}>({listed(['{}'] * len(parts))})"
    return g.add(code, lambda *each: getattr(torch, name)(each, axis), *parts)


def resize(g: Graph) -> Value:
    x = g.pick(lambda x: x.is_real and x.rank in (3, 4) and BATCH not in x.shape[2:])
    if g.chance(0.6):
        mode = g.random.choice(["constant", "reflect", "replicate", "circular"])
        shortest = [min(x.extents(axis)) for axis in range(x.rank - 1, 1, -1)]
        sides = [g.random.randint(0, min(2, n - 1)) for n in shortest for _ in range(2)]
        value = 0.5 if mode == "constant" else 0
        code = f"pad<{listed(sides)}>({{}}, {{{{.mode = PadMode::{mode}, .value = {value}}}}})"
        return g.add(code, lambda a: F.pad(a, sides, mode, value), x)
    sizes = [g.random.choice([2, 4, 7]) for _ in x.shape[2:]]
    mode = g.random.choice(["nearest", "linear" if x.rank == 3 else "bilinear"])
    corners = True if mode != "nearest" and g.chance(0.5) else None
    options = f".mode = Interpolation::{mode}, .align_corners = {str(bool(corners)).lower()}"
    code = f"interpolate<{listed(sizes)}>({{}}, {{{{{options}}}}})"
    return g.add(code, lambda a: F.interpolate(a, sizes, mode=mode, align_corners=corners), x)


def triangle(g: Graph) -> Value:
    name, diagonal = g.random.choice(["tril", "triu"]), g.random.randint(-1, 1)
    return g.add(f"{name}({{}}, {diagonal})", lambda a: getattr(a, name)(diagonal), g.real(2))


def indexed(g: Graph) -> Value:
    """Gathers or scatters, with indices that come from the elements of another value."""
    x = g.real(1)
    axis = g.axis(x, of_sample=True)
    source = g.pick(lambda y: y.is_real and y.shape == x.shape)
    last = min(x.extents(axis)) - 1
    require(source.always(lambda a: ((a * 3 + 0.5) % 1 - 0.5).abs() > KINK_MARGIN))
    code = f"minimum(abs(cast<std::int64_t>({{}} * 3)), {last})"
    index = g.add(code, lambda a: (a * 3).long().abs().clamp(max=last), source)
    if g.chance(0.5):
        return g.add(f"gather<{axis}>({{}}, {{}})", lambda a, i: a.gather(axis, i), x, index)
    code = f"scatter_add<{axis}>({{}}, {{}}, {{}})"
    return g.add(code, lambda a, i, b: a.scatter_add(axis, i, b), x, index, source)


def look_up(g: Graph) -> Value:
    ids = g.pick(lambda x: x.rank <= 3 and is_index(x, 6))
    rows = CLASSES if is_index(ids, CLASSES) else 6
    if g.chance(0.25):
        return g.add(f"one_hot<{rows}>({{}})", lambda i: F.one_hot(i, rows), ids)
    if g.chance(0.4):
        x = g.pick(lambda x: x.is_real and rows in x.shape and ids.rank == 1)
        axis = x.shape.index(rows)
        code = f"index_select<{axis}>({{}}, {{}})"
        return g.add(code, lambda a, i: a.index_select(axis, i), x, ids)
    return g.add("embedding({}, {})", F.embedding, ids, g.parameter((rows, 6)))


def product(g: Graph) -> Value:
    x = reorder(g, g.real(2)) if g.chance(0.4) else g.real(2)
    inner, width = x.shape[-1], g.random.choice([1, 4, 5, 6, 17])
    kind = g.random.choice(["linear", "right", "left", "values", "values"])
    if kind == "values":
        y = g.pick(
            lambda y: (
                y.is_real
                and y.rank == x.rank
                and y.shape[:-2] == x.shape[:-2]
                and inner in y.shape[-2:]
            )
        )
        if y.shape[-2] == inner:
            return g.add("matmul({}, {})", torch.matmul, x, y)
        return g.add("matmul({}, transpose<-2, -1>({}))", lambda a, b: a @ b.mT, x, y)
    if kind == "left":
        return g.add("matmul({}, {})", torch.matmul, g.parameter((width, x.shape[-2])), x)
    if kind == "right":
        stacks = [1 if n < 0 or g.chance(0.5) else n for n in x.shape[:-2]]
        shape = (*(stacks if g.chance(0.4) else []), inner, width)
        return g.add("matmul({}, {})", torch.matmul, x, g.parameter(shape))
    weight = g.parameter((width, inner))
    if g.chance(0.3):
        weight = g.add("tanh({})", torch.tanh, weight)
    if g.chance(0.4):
        return g.add("linear({}, {})", F.linear, x, weight)
    return g.add("linear({}, {}, {})", F.linear, x, weight, g.parameter((width,)))


def convolve(g: Graph) -> Value:
    """Has only three geometries, since each compiles kernels of its own."""
    x = g.pick(lambda x: x.is_real and x.shape == g.image.shape)
    kind = g.random.randrange(3)
    if kind == 0:
        weight, bias = g.parameter((4, 4, 3, 3)), g.parameter((4,))
        code = "conv2d<Padding<1>>({}, {} * 0.3, {})"
        return g.add(code, lambda a, w, b: F.conv2d(a, w * 0.3, b, padding=1), x, weight, bias)
    if kind == 1:
        code, weight = "conv2d<Stride<2>, Groups<2>>({}, {})", g.parameter((6, 2, 2, 2))
        return g.add(code, lambda a, w: F.conv2d(a, w, stride=2, groups=2), x, weight)
    code, weight = "conv1d<Dilation<2>>(flatten<2, 3>({}), {})", g.parameter((5, 4, 2))
    return g.add(code, lambda a, w: F.conv1d(a.flatten(2), w, dilation=2), x, weight)
