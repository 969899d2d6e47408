"""Draws elementwise functions, of real numbers, integers and booleans."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from graphs.graph import BATCH, KINK_MARGIN, Graph, Value, broadcasts, require

Domain = Callable[[Value], bool]


def anywhere(_: Value) -> bool:
    return True


def positive(x: Value) -> bool:
    return x.always(lambda run: run > 0.1)


def nonzero(x: Value) -> bool:
    return x.always(lambda run: run.abs() > 0.1)


def kinks(*places: float) -> Domain:
    return lambda x: x.avoids(*places)


def fraction_is_not(fraction: float) -> Domain:
    return lambda x: x.always(lambda run: ((run - fraction + 0.5) % 1 - 0.5).abs() > KINK_MARGIN)


PLAIN: dict[str, Domain] = {
    **dict.fromkeys(["square", "exp", "expm1", "sin", "cos", "tanh", "erf", "sigmoid"], anywhere),
    **dict.fromkeys(["sqrt", "rsqrt", "log", "log1p"], positive),
    **dict.fromkeys(["abs", "sign", "relu"], kinks(0)),
    **dict.fromkeys(["floor", "ceil"], fraction_is_not(0)),
    "round": fraction_is_not(0.5),
    "reciprocal": nonzero,
}
UNARY: dict[str, tuple[Callable[[Tensor], Tensor], Domain]] = {
    **{name + "({})": (getattr(torch, name), domain) for name, domain in PLAIN.items()},
    "-{}": (torch.neg, anywhere),
    "detach({})": (Tensor.detach, anywhere),
    "cast<float>({})": (Tensor.double, anywhere),
    "leaky_relu({}, 0.2)": (lambda x: F.leaky_relu(x, 0.2), kinks(0)),
    "elu({})": (F.elu, kinks(0)),
    "gelu({})": (F.gelu, anywhere),
    "gelu({}, {{.approximate_tanh = true}})": (lambda x: F.gelu(x, approximate="tanh"), anywhere),
    "silu({})": (F.silu, anywhere),
    "softplus({})": (F.softplus, kinks(20)),
    "softplus({}, {{.beta = 2, .threshold = 3}})": (lambda x: F.softplus(x, 2, 3), kinks(1.5)),
    "hardswish({})": (F.hardswish, kinks(-3, 3)),
    # PyTorch's own hardsigmoid has its slope in single precision.
    "hardsigmoid({})": (lambda x: (x / 6 + 0.5).clamp(0, 1), kinks(-3, 3)),
    "clamp({}, -0.5, 0.8)": (lambda x: x.clamp(-0.5, 0.8), kinks(-0.5, 0.8)),
    "pow({}, 3)": (lambda x: x**3, anywhere),
    "pow({}, -1.5)": (lambda x: x**-1.5, positive),
    "pow(1.5, {})": (lambda x: 1.5**x, anywhere),
}
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def within(g: Graph, x: Value, domain: Domain) -> Value:
    """Returns x if it is in the domain, or else a function of x that is."""
    if domain in (positive, nonzero) and not domain(x):
        x = g.add("{0} * {0} + 0.5", lambda a: a * a + 0.5, x)
    require(domain(x))
    return x


def differ(a: Value, b: Value) -> bool:
    return all((x - y).abs().min() > KINK_MARGIN for x, y in zip(a.runs, b.runs, strict=True))


def partner(g: Graph, x: Value) -> Value:
    """Returns a real value that broadcasts with x."""
    if g.chance(0.25):
        shape = [1 if extent < 0 or g.chance(0.3) else extent for extent in x.shape]
        return g.parameter(tuple(shape[g.random.randrange(x.rank + 1) :]))
    if x.is_real and x.rank > 0 and g.chance(0.2):
        axis = g.axis(x)
        code = f"unsqueeze<{axis}>(mean<{axis}>({{}}))"
        return g.add(code, lambda a: a.mean(axis, keepdim=True), x)
    return g.pick(
        lambda y: y.is_real and broadcasts(x.shape, y.shape) and (y is not x or g.chance(0.2))
    )


def unary(g: Graph, x: Value | None = None) -> Value:
    code, (compute, domain) = g.random.choice(list(UNARY.items()))
    return g.add(code, compute, within(g, x or g.real(), domain))


def with_number(g: Graph, x: Value | None = None) -> Value:
    x = x or g.real()
    (sign, compute), number = g.random.choice(list(ARITHMETIC.items())), g.number()
    if g.chance(0.5):
        return g.add(f"{{}} {sign} {number}", lambda a: compute(a, number), x)
    x = within(g, x, nonzero if sign == "/" else anywhere)
    return g.add(f"{number} {sign} {{}}", lambda a: compute(number, a), x)


def binary(g: Graph, x: Value | None = None) -> Value:
    a = x or g.real()
    a, b = g.random.sample([a, partner(g, a)], 2)
    name = g.random.choice([*"+++--***//", "maximum", "minimum", "pow"])
    if name in ARITHMETIC:
        b = within(g, b, nonzero if name == "/" else anywhere)
        return g.add(f"{{}} {name} {{}}", ARITHMETIC[name], a, b)
    if name == "pow":
        return g.add("pow({}, tanh({}))", lambda u, v: u ** v.tanh(), within(g, a, positive), b)
    require(differ(a, b))
    return g.add(name + "({}, {})", getattr(torch, name), a, b)


def outer(g: Graph) -> Value:
    """Combines two values that are both stretched, which may put the batch on two axes."""
    a, b = (g.pick(lambda x: x.is_real and x.rank in (1, 2)) for _ in range(2))
    require(a.shape[1:] == b.shape[1:] or a.shape[:-1] == b.shape[:-1])
    axis = 0 if a.shape[1:] == b.shape[1:] and (a.shape != b.shape or g.chance(0.5)) else a.rank - 1
    sign = g.random.choice("+-*")
    code = f"unsqueeze<{axis}>({{}}) {sign} unsqueeze<{axis + 1}>({{}})"
    return g.add(
        code, lambda u, v: ARITHMETIC[sign](u.unsqueeze(axis), v.unsqueeze(axis + 1)), a, b
    )


def long_chain(g: Graph) -> None:
    """Adds more steps and operands than one fused formula can hold."""
    x = g.real(1)
    steps: list[Callable[[Graph, Value], Value]] = [unary, with_number, binary, binary]
    for _ in range(g.random.randint(12, 40)):
        if g.attempt(lambda _, last=x: g.random.choice(steps)(g, last)):  # type: ignore[misc]
            x = g.values[-1]
        if not x.always(lambda run: run.abs() < 4):
            x = g.add("sin({})", torch.sin, x)


def many_live_values(g: Graph) -> None:
    """Adds values that are all needed twice, and so take more registers than a formula has."""
    x = g.real(1)
    terms = [x]
    for _ in range(g.random.randint(6, 18)):
        other = partner(g, x) if g.chance(0.4) else x
        require(broadcasts(terms[-1].shape, other.shape))
        terms.append(g.add("sin({} + {})", lambda a, b: (a + b).sin(), terms[-1], other))
    total = terms.pop()
    for term in reversed(terms):
        total = g.add("tanh({} * {})", lambda a, b: (a * b).tanh(), total, term)


def condition(g: Graph) -> Value:
    sign, compare = g.random.choice(list(COMPARISONS.items()))
    x = g.pick(lambda x: x.dtype != torch.bool)
    if not x.is_real:
        return g.add(f"{{}} {sign} 1", lambda a: compare(a, 1), x)
    if g.chance(0.15):
        require(x.avoids(0))
        return g.add("isnan(sqrt(detach({})))", lambda a: a.detach().sqrt().isnan(), x)
    require(sign not in ("==", "!="))
    if g.chance(0.5):
        require(x.avoids(0.25))
        return g.add(f"{{}} {sign} 0.25", lambda a: compare(a, 0.25), x)
    y = partner(g, x)
    require(differ(x, y))
    return g.add(f"{{}} {sign} {{}}", compare, x, y)


def mask(g: Graph) -> Value:
    return condition(g) if g.chance(0.6) else g.pick(lambda x: x.dtype == torch.bool)


def logic(g: Graph) -> Value:
    a = mask(g)
    b = g.pick(lambda x: x.dtype == torch.bool and broadcasts(a.shape, x.shape))
    choices = {"{} && {}": operator.and_, "{} || !{}": lambda u, v: u | ~v, "{} != {}": operator.ne}
    return g.add(*g.random.choice(list(choices.items())), a, b)


def select_elements(g: Graph) -> Value:
    chosen = mask(g)
    a = partner(g, chosen)
    if g.chance(0.25):
        return g.add("{} * {}", operator.mul, a, chosen)
    if g.chance(0.3):
        return g.add("where({}, {}, -0.5)", lambda c, u: torch.where(c, u, -0.5), chosen, a)
    b = partner(g, a)
    require(broadcasts(chosen.shape, a.shape, b.shape))
    return g.add("where({}, {}, {})", torch.where, chosen, a, b)


def integers(g: Graph) -> Value:
    if g.chance(0.2):
        x = g.real()
        require(fraction_is_not(0)(x))
        return g.add("cast<std::int64_t>({})", Tensor.long, x)
    a = g.pick(lambda x: x.dtype == torch.int64)
    b = g.pick(lambda x: x.dtype == torch.int64 and broadcasts(a.shape, x.shape))
    choices: dict[str, Callable[[Tensor, Tensor], Any]] = {
        "{} * 2 - {}": lambda u, v: u * 2 - v,
        "maximum({}, 2 - {})": lambda u, v: torch.maximum(u, 2 - v),
        "cast<std::int32_t>({}) * {}": operator.mul,
        "abs({}) + cast<std::uint8_t>({} > 0)": lambda u, v: u.abs() + (v > 0),
    }
    return g.add(*g.random.choice(list(choices.items())), a, b)


def to_real(g: Graph) -> Value:
    x = g.pick(lambda x: not x.is_real)
    if g.chance(0.5):
        return g.add("cast<double>({})", Tensor.double, x)
    return g.add("{} + {}", operator.add, x, partner(g, x))


def made_values(g: Graph) -> Value:
    x = g.real(1)
    axis = g.axis(x)
    spread = (1,) * axis + (-1,) + (1,) * (x.rank - axis - 1)
    places = f"positions<{axis}>({{0}})"
    if axis + 1 < x.rank:
        places = f"unsqueeze<{', '.join(map(str, range(axis + 1, x.rank)))}>({places})"
    choices: dict[str, Callable[[Tensor], Tensor]] = {
        "zeros_like({0}) - {0}": torch.neg,
        "ones_like({})": torch.ones_like,
        "full_like({}, 0.7)": lambda a: torch.full_like(a, 0.7),
        f"{{0}} * cos(cast<float>({places}))": lambda a: (
            a * torch.arange(a.shape[axis]).double().cos().view(spread)
        ),
    }
    return g.add(*g.random.choice(list(choices.items())), x)


def noise_that_cancels(g: Graph) -> Value:
    """The libraries draw other numbers, but every kernel that reads them must see the same."""
    x = g.pick(lambda x: x.is_real and x.has_rows)
    draw = g.random.choice(["rand_like({0}) + 0.5", "exp(0.3 * randn_like({0}))"])
    code = f"[&](auto noise) {{{{ return flip<-1>({{0}} * noise) / flip<-1>(noise); }}}}({draw})"
    require(x.rank > 1)
    return g.add(code, lambda a: a.flip(-1), x)


def by_mode(g: Graph) -> Value:
    code = "{0} ? {1} * 0.5 : sin({1})"
    return g.add(code, lambda mode, a: a * 0.5 if mode else a.sin(), g.is_training, g.real())


def loss(g: Graph) -> Value:
    x = g.real(1)
    y = g.pick(lambda y: y.is_real and y.shape == x.shape and y is not x)
    choices: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
        "mse_loss({}, {})": lambda a, b: F.mse_loss(a, b, reduction="none"),
        "binary_cross_entropy_with_logits({}, sigmoid({}))": lambda a, b: (
            F.binary_cross_entropy_with_logits(a, b.sigmoid(), reduction="none")
        ),
        "kl_div({}, sigmoid({}))": lambda a, b: F.kl_div(a, b.sigmoid(), reduction="none"),
        "kl_div({}, {}, {{.log_target = true}})": lambda a, b: F.kl_div(
            a, b, reduction="none", log_target=True
        ),
    }
    return g.add(*g.random.choice(list(choices.items())), x, y)


def cross_entropy(g: Graph) -> Value:
    x = g.pick(lambda x: x.is_real and x.rank >= 2 and x.shape[1] != BATCH)
    smoothing = g.random.choice([0, 0.2])
    options = f"{{{{.label_smoothing = {smoothing}}}}}"

    def compute(logits: Tensor, target: Tensor) -> Tensor:
        target = target.softmax(1) if target.is_floating_point() else target
        return F.cross_entropy(logits, target, reduction="none", label_smoothing=smoothing)

    if g.chance(0.3):
        y = g.pick(lambda y: y.is_real and y.shape == x.shape)
        return g.add(f"cross_entropy({{}}, softmax<1>({{}}), {options})", compute, x, y)
    classes = min(x.extents(1))
    labels = g.pick(lambda y: y.shape == x.shape[:1] + x.shape[2:] and is_index(y, classes))
    return g.add(f"cross_entropy({{}}, {{}}, {options})", compute, x, labels)


def is_index(x: Value, extent: int) -> bool:
    return bool(x.dtype == torch.int64) and x.always(lambda run: (run >= 0) & (run < extent))
