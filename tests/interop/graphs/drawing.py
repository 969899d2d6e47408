"""Draws a whole graph from a seed, and writes its source and PyTorch's results for it."""

import itertools
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional as F

from graphs import axes, elementwise, layers
from graphs.graph import BATCH, REST_WIDTH, Graph, Rejected, Value, listed, require

LARGEST_GRADIENT = 1e5


def gradient(y: Tensor, x: Tensor) -> Tensor | None:
    if not y.requires_grad:
        return None
    return torch.autograd.grad(y.sum(), x, create_graph=True, allow_unused=True)[0]


def derivatives(g: Graph) -> None:
    """Adds a first and a second derivative, by an input, a parameter or any other value."""
    y = g.pick(lambda y: y.is_real and all(run.grad_fn for run in y.runs))
    # Two uses of a parameter's name are one tensor in PyTorch, so each must be the only use.
    sources = [
        x
        for x in g.values
        if x is not y
        and all(run.requires_grad for run in x.runs)
        and sum(other.runs[0] is x.runs[0] for other in g.values) == 1
    ]
    g.random.shuffle(sources)
    if g.chance(0.6):
        sources.sort(key=lambda x: x not in (g.image, g.vector))
    x = next((x for x in sources if gradient(y.runs[0], x.runs[0]) is not None), None)
    if x is None:
        raise Rejected

    def derive(of: Tensor, by: Tensor) -> Tensor:
        found = gradient(of, by)
        return torch.zeros_like(by) if found is None else found

    first = g.add("grad(sin({}), {})", lambda a, b: derive(a.sin(), b), y, x)
    g.used.discard(first)
    if g.chance(0.5):
        g.add("grad({}, {})", derive, first, x)
    else:
        g.add("grad(square({}), {})", lambda a, b: derive(a.square(), b), first, x)
    if g.chance(0.5):
        g.used.discard(first)


# These are the kinds of step, with how often each is tried.
STEPS: dict[Callable[[Graph], object], float] = {
    elementwise.unary: 14,
    elementwise.with_number: 4,
    elementwise.binary: 16,
    elementwise.outer: 3,
    elementwise.long_chain: 0.5,
    elementwise.many_live_values: 0.4,
    elementwise.logic: 1,
    elementwise.select_elements: 3,
    elementwise.integers: 1.5,
    elementwise.to_real: 2,
    elementwise.made_values: 1.5,
    elementwise.noise_that_cancels: 0.7,
    elementwise.by_mode: 0.5,
    elementwise.loss: 2,
    elementwise.cross_entropy: 2,
    axes.reduce: 8,
    axes.along_axis: 5,
    axes.reorder: 5,
    axes.reshape: 9,
    axes.expand: 3,
    axes.part: 6,
    axes.join: 3,
    axes.resize: 3,
    axes.triangle: 1,
    axes.indexed: 2,
    axes.look_up: 2,
    axes.product: 9,
    axes.convolve: 2,
    layers.layer: 10,
    layers.fusable_block: 3,
    derivatives: 0.5,
}
DYNAMIC_STEPS = STEPS | {axes.dynamic_part: 16, axes.shape_of_other: 4}


def as_rows(g: Graph, x: Value) -> Value:
    """Returns any value as a matrix of real numbers, with a row for each sample."""
    if not x.is_real:
        x = g.add("cast<double>({})", Tensor.double, x)
    if x.shape.count(BATCH) == 2:
        axis = x.shape.index(BATCH)
        x = g.add(f"mean<{axis}>(sin({{}}))", lambda a: a.sin().mean(axis), x)
    if BATCH not in x.shape:
        code = f"unsqueeze<0>({{}}) + unsqueeze<{listed(range(1, x.rank + 1))}>({{}})"
        code, spread = (code if x.rank > 0 else "{} + {}"), (-1,) + (1,) * x.rank
        x = g.add(code, lambda a, b: a + b.view(spread), x, g.label)
    if (place := x.shape.index(BATCH)) != 0:
        x = g.add(f"transpose<0, {place}>({{}})", lambda a: a.transpose(0, place), x)
    if x.rank == 1:
        return g.add("unsqueeze<1>({})", lambda a: a[:, None], x)
    return x if x.rank == 2 else g.add("flatten<1, -1>({})", lambda a: a.flatten(1), x)


def choose_outputs(g: Graph) -> list[Value]:
    """Three values are returned as they are, and the others that nothing reads are joined."""
    outputs = []
    for shape in (g.image.shape, g.vector.shape, g.vector.shape):
        outputs.append(g.pick(lambda x, shape=shape: x.is_real and x.shape == shape))  # type: ignore[misc]
        g.used.add(outputs[-1])
    rows = [as_rows(g, x) for x in [x for x in g.values[3:] if x not in g.used] or [g.real()]]
    joined = rows[0]
    if len(rows) > 1:
        joined = g.add(f"cat<1>({listed(['{}'] * len(rows))})", lambda *x: torch.cat(x, 1), *rows)
    if g.dynamic:
        return [*outputs, joined]
    missing = REST_WIDTH - joined.shape[1]
    return [*outputs, g.add(f"pad<0, {missing}>({{}})", lambda a: F.pad(a, (0, missing)), joined)]


def results(g: Graph, outputs: list[Value], batch: int) -> dict[str, Tensor]:
    """Returns the tensors that main.cpp reads for one batch."""
    found = {x.name: x.runs[batch] for x in (g.image, g.vector, g.label)}
    total = torch.zeros((), requires_grad=True)
    for i, y in enumerate(outputs):
        found[f"train.{i}"] = y.runs[batch].flatten()
        found[f"eval.{i}"] = y.runs[batch + len(g.batches)].flatten()
        found[f"seed.{i}"] = torch.randn(y.runs[batch].shape)
        total = total + (y.runs[batch] * found[f"seed.{i}"]).sum()
    wanted = {name: x for name, x in (g.tensors | found).items() if x.is_leaf and x.requires_grad}
    gradients = torch.autograd.grad(total, list(wanted.values()), materialize_grads=True)
    for name, each in zip(wanted, gradients, strict=True):
        require(each.abs().max() <= LARGEST_GRADIENT)
        found[f"gradient.{name}"] = each.flatten()
    return found


def save(tensors: dict[str, Tensor], path: Path) -> None:
    save_file({name: x.detach().contiguous().clone() for name, x in tensors.items()}, path)


def draw(g: Graph, most_steps: int | None, folder: Path) -> list[str]:
    length = g.random.randint(5, 30)
    steps, kinds = 0, DYNAMIC_STEPS if g.dynamic else STEPS
    while len(g.lines) < length and steps != most_steps:
        steps += g.attempt(g.random.choices(list(kinds), list(kinds.values()))[0])
    if steps != most_steps:
        require(any(g.attempt(derivatives) for _ in range(10)))
    outputs = choose_outputs(g)
    save(g.tensors, folder / "weights.safetensors")
    for batch in range(len(g.batches)):
        save(results(g, outputs, batch), folder / f"batch_{batch}.safetensors")
    last = f"return {{{listed([y.name for y in outputs])}}};"
    lengths = f"heights {g.image.extents(2)[:3]} and lengths {g.vector.extents(1)[:3]}"
    return [f"// The batches have {listed(g.batches)} samples, {lengths}.", *g.lines, last]


def write_graph(seed: int, dynamic: bool, most_steps: int | None, folder: Path) -> str:
    """Writes the files that main.cpp reads for this seed, and returns the graph's source."""
    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(1)
    folder.mkdir(parents=True, exist_ok=True)
    for attempt in itertools.count():
        try:
            lines = draw(Graph(f"{seed}/{attempt}", dynamic), most_steps, folder)
            break
        except Rejected:
            continue
    body = "".join(f"  {line}\n" for line in lines)
    return (
        f"Outputs graph_{seed}(const Image& image, const Vector& vector, const Label& label) {{\n"
        f"{body}}}\nconst bool has_{seed} = add_graph({seed}, graph_{seed});\n"
    )
