"""Holds a graph that is being drawn, both as lines of C++ and as values in PyTorch.

Each function is computed as soon as it is drawn, for every batch and in both modes. That gives its
shape. It also shows whether an operand is near a kink or outside the function's domain, in which
case the function is rejected and another is drawn. So the two libraries differ only by rounding.

In a graph with dynamic extents, the image's height and the vector's length differ between the
batches. In a shape, each extent that differs in this way has a negative number of its own.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

BATCH = -1  # This extent is Lamina's `dynamic`.
Shape = tuple[int, ...]
CLASSES = 4
REST_WIDTH = 2048
LARGEST_SIZE = 500_000
LARGEST_MAGNITUDE = 100
KINK_MARGIN = 1e-6


class Rejected(Exception):
    """The function that was drawn does not suit its operands."""


def require(condition: object) -> None:
    if not condition:
        raise Rejected


@dataclass(frozen=True, eq=False)
class Value:
    name: str
    shape: Shape
    runs: list[Tensor]  # These are for each batch in training mode, and then in evaluation mode.

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> torch.dtype:
        return self.runs[0].dtype

    @property
    def is_real(self) -> bool:
        return bool(self.dtype == torch.float64)

    @property
    def has_rows(self) -> bool:
        """Returns whether the batch is on axis 0, and on no other."""
        return self.shape[:1] == (BATCH,) and BATCH not in self.shape[1:]

    @property
    def sample_axes(self) -> list[int]:
        return [axis for axis, extent in enumerate(self.shape) if extent != BATCH]

    def extents(self, axis: int) -> list[int]:
        return [run.shape[axis] for run in self.runs]

    def always(self, holds: Callable[[Tensor], Tensor]) -> bool:
        return all(bool(holds(run.detach()).all()) for run in self.runs)

    def avoids(self, *kinks: float) -> bool:
        return all(
            (run.detach() - kink).abs().min() > KINK_MARGIN for run in self.runs for kink in kinks
        )


def broadcasts(*shapes: Shape) -> bool:
    """Returns whether Lamina's rule, which is stricter than PyTorch's, allows these operands."""
    rank = max(map(len, shapes))
    columns = zip(*(shape for shape in shapes if len(shape) == rank), strict=True)
    extents = [set(column) - {1} for column in columns]
    return all(len(each) <= 1 for each in extents) and all(
        own == 1 or (own != BATCH and {own} == each)
        for shape in shapes
        if len(shape) < rank
        for own, each in zip(reversed(shape), reversed(extents), strict=False)
    )


def listed(numbers: Sequence[object]) -> str:
    return ", ".join(map(str, numbers))


class Graph:
    def __init__(self, key: str, dynamic: bool) -> None:
        self.random = random.Random(key)
        torch.manual_seed(self.random.getrandbits(32))
        # The batch axis is told from a dynamic one by its extents, so they must not coincide.
        largest = self.random.choice([23, 37] if dynamic else [7, 9, 16, 19, 33, 70])
        self.batches = [1, self.random.choice([2, 3, 4, 5, 6]), largest]
        self.lines: list[str] = []
        self.used: set[Value] = set()
        # These are the parameters and the buffers, by their names in the model.
        self.tensors: dict[str, Tensor] = {}
        self.layers: dict[str, torch.nn.Module] = {}

        self.dynamic = dynamic
        # Each key has an extent's value in every run, and gives its number in a shape.
        self.varying = {tuple(self.batches * 2): BATCH}

        def make(name: str, shapes: list[Shape], draw: Callable[[Shape], Tensor]) -> Value:
            runs = [draw((size, *shape)) for size, shape in zip(self.batches, shapes, strict=True)]
            return Value(name, self.shape_of(runs * 2), runs * 2)

        def normal(shape: Shape) -> Tensor:
            return torch.randn(shape, requires_grad=True)

        self.image = make("image", [(4, height, 6) for height in self.lengths(5)], normal)
        self.vector = make("vector", [(length,) for length in self.lengths(6)], normal)
        self.label = make("label", [()] * 3, lambda shape: torch.randint(CLASSES, shape))
        modes = [torch.tensor(training) for training in (True, False) for _ in self.batches]
        self.is_training = Value("is_training()", (), modes)
        self.values = [self.image, self.vector, self.label]

    def lengths(self, static: int) -> list[int]:
        """Returns an input's extent in each batch. No stride makes the dynamic ones equal."""
        if not self.dynamic:
            return [static] * 3
        choices = [[1, 4, 9], [1, 2, 17], [2, 6, 12], [3, 5, 11], [4, 8, 18], [5, 7, 16]]
        return self.random.sample(self.random.choice(choices), 3)

    def shape_of(self, runs: list[Tensor]) -> Shape:
        shape = []
        for extents in zip(*(run.shape for run in runs), strict=True):
            if len(set(extents)) > 1 and self.dynamic:
                self.varying.setdefault(extents, BATCH - len(self.varying))
            require(len(set(extents)) == 1 or extents in self.varying)
            shape.append(self.varying.get(extents, extents[0]))
        return tuple(shape)

    def add(self, code: str, compute: Callable[..., Tensor], *operands: Value) -> Value:
        """Adds a function. Each {} in `code` stands for the next operand."""
        try:
            runs = [compute(*each) for each in zip(*(x.runs for x in operands), strict=True)]
        except (IndexError, RuntimeError) as error:
            if not self.dynamic:
                raise
            raise Rejected from error  # One of the lengths is too short for the function.
        # A copy keeps the result apart from an operand that PyTorch returned as it was.
        value = self.declare(code.format(*(x.name for x in operands)), [y.clone() for y in runs])
        self.used.update(operands)
        return value

    def declare(self, expression: str, runs: list[Tensor]) -> Value:
        shape = self.shape_of(runs)
        value = Value(f"v{len(self.lines)}", shape, runs)
        require(value.rank <= 5 and shape.count(BATCH) <= 2)
        require(0 < runs[0].numel() <= (REST_WIDTH if shape.count(BATCH) < 2 else 24))
        require(all(0 < run.numel() <= LARGEST_SIZE for run in runs))
        require(value.always(lambda x: x.double().abs() <= LARGEST_MAGNITUDE))
        text = listed(["B" if n == BATCH else n if n > 0 else f"L{BATCH - n}" for n in shape])
        self.lines.append(f"const auto {value.name} = {expression};  // ({text})")
        self.values.append(value)
        return value

    def parameter(self, shape: Shape) -> Value:
        """Returns a new parameter or buffer, or sometimes one that has been used before."""
        require(all(extent > 0 for extent in shape))
        kind = self.random.choice(["parameter"] * 5 + ["buffer"])
        name = f"{kind}_{'x'.join(map(str, shape))}_{self.random.randrange(2)}"
        if name not in self.tensors:
            self.tensors[name] = (0.6 * torch.randn(shape)).requires_grad_(kind == "parameter")
        code = f'{kind}<"{name}", Shape<{listed(shape)}>>(Normal{{}})'
        return self.declare(code, [self.tensors[name]] * len(self.image.runs))

    def attempt(self, step: Callable[["Graph"], object]) -> bool:
        """Runs a step that adds functions, and undoes all of them if one is rejected."""
        before = (self.lines, self.values, self.used, self.tensors, self.layers)
        self.lines, self.values, self.used = [*self.lines], [*self.values], {*self.used}
        self.tensors, self.layers = {**self.tensors}, {**self.layers}
        try:
            step(self)
        except Rejected:
            self.lines, self.values, self.used, self.tensors, self.layers = before
            return False
        return True

    def pick(self, suits: Callable[[Value], object]) -> Value:
        """Prefers values that nothing reads yet, and recent ones, which makes the graph deep."""
        found = [value for value in self.values if suits(value)]
        require(found)
        weights = [(i + 1) * (1 if x in self.used else 6) for i, x in enumerate(found)]
        return self.random.choices(found, weights)[0]

    def real(self, least_rank: int = 0) -> Value:
        return self.pick(lambda x: x.is_real and x.rank >= least_rank)

    def axis(self, x: Value, of_sample: bool = False) -> int:
        """Returns one of the value's axes. It is the batch's less often than any other."""
        axes = x.sample_axes * 3 + ([] if of_sample else list(range(x.rank)))
        require(axes)
        return self.random.choice(axes)

    def spelt(self, x: Value, axis: int) -> int:
        """Returns the same axis, which sometimes counts from the back."""
        return axis - x.rank if self.chance(0.2) else axis

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def number(self) -> float:
        return self.random.choice([-2, -1, -0.75, 0.3, 0.5, 1, 1.25, 2, 3])
