"""Draws the built-in layers that graph.hpp declares."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from graphs.axes import has_one_largest
from graphs.graph import Graph, Value, require


# The training pass of a graph with a second derivative takes a third. PyTorch's own norms get that
# wrong, because their double backward treats the saved statistics as constants. For example, it
# gives a gradient to a bias that the norm subtracts again. So these two are written out.
class BatchNorm(nn.BatchNorm2d):
    def forward(self, x: Tensor) -> Tensor:
        mean, variance = self.running_mean, self.running_var
        if self.training:
            mean, variance = x.mean((0, 2, 3)), x.var((0, 2, 3), correction=0)
        normed = (x.movedim(1, -1) - mean) / torch.sqrt(variance + self.eps)
        return (normed * self.weight + self.bias).movedim(-1, 1)


class LayerNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        variance = x.var(-1, correction=0, keepdim=True)
        normed = (x - x.mean(-1, keepdim=True)) / torch.sqrt(variance + self.eps)
        return normed * self.weight + self.bias


LAYERS: dict[str, Callable[[], nn.Module]] = {
    "convolution": lambda: nn.Conv2d(4, 4, 3, padding=1),
    "normed_convolution": lambda: nn.Sequential(
        nn.Conv2d(4, 4, 3, padding=1), BatchNorm(4), nn.Tanh()
    ),
    "batch_norm": lambda: BatchNorm(4),
    "layer_norm": lambda: LayerNorm(6),
    "rectifier": nn.ReLU,
    "softmax_of_channels": lambda: nn.Softmax(1),
    "linear_of_rows": lambda: nn.Linear(6, 6),
    "max_pool": lambda: nn.MaxPool2d(2),
    "average_pool": lambda: nn.AvgPool2d(2),
    "head": lambda: nn.Sequential(nn.Flatten(), nn.Linear(120, 6)),
    "dense": lambda: nn.Sequential(nn.Linear(6, 6), nn.Sigmoid()),
}
# A norm magnifies the rounding of an input that hardly varies along these axes.
NORMALISED = {"normed_convolution": (2, 3), "batch_norm": (0, 2, 3), "layer_norm": (3,)}


def create(g: Graph, name: str) -> nn.Module:
    if name not in g.layers:
        g.layers[name] = LAYERS[name]()
        for key, tensor in g.layers[name].state_dict(keep_vars=True).items():
            if tensor.dim() == 1:
                tensor.data += 0.5 * torch.rand_like(tensor)
            g.tensors[f"{name}.{key}"] = tensor
    return g.layers[name]


def layer(g: Graph) -> Value:
    name = g.random.choice([*LAYERS, *["convolution"] * 4, "dense"])
    require(not g.dynamic or name not in ("dense", "head"))
    shape = (g.vector if name == "dense" else g.image).shape
    return apply(g, name, g.pick(lambda x: x.is_real and x.shape == shape))


def fusable_block(g: Graph) -> None:
    """Adds neighbours that the planner may merge. Later steps may read the values between them."""
    shortcut = g.pick(lambda x: x.is_real and x.shape == g.image.shape)
    x = apply(g, g.random.choice(["convolution", "convolution", "linear_of_rows"]), shortcut)
    if g.chance(0.7):
        x = apply(g, "batch_norm", x)
    if g.chance(0.6):
        x = g.add("{} + {}", torch.add, *g.random.sample([x, shortcut], 2))
    require(x.avoids(0))
    x = apply(g, "rectifier", x) if g.chance(0.3) else g.add("relu({})", torch.relu, x)
    if g.chance(0.3):
        require(min(x.extents(2)) > 1)
        # A window can have several zeros, but no gradient passes the ReLU from any of them.
        require(x.always(lambda a: has_one_largest(windows(a), [4, 5]) | (F.max_pool2d(a, 2) == 0)))
        g.add("max_pool({})", lambda a: F.max_pool2d(a, 2), x)


def windows(x: Tensor) -> Tensor:
    return x.unfold(2, 2, 2).unfold(3, 2, 2)


def apply(g: Graph, name: str, x: Value) -> Value:
    if name == "rectifier":
        require(x.avoids(0))
    if name == "max_pool":
        require(min(x.extents(2)) > 1)
        require(x.always(lambda a: has_one_largest(windows(a), [4, 5])))
    if name in NORMALISED:
        require(x.always(lambda a: a.std(NORMALISED[name]) > 0.05))
    module = create(g, name)

    def compute(a: Tensor, training: Tensor) -> Tensor:
        y: Tensor = module.train(bool(training))(a)
        return y

    return g.add(name + "({})", compute, x, g.is_training)
