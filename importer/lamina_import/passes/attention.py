"""Recovers `scaled_dot_product_attention` from its two products and its softmax."""

import math
from collections import Counter

import numpy as np

from ..ir import dims, views
from ..ir.arithmetic import apply, combine
from ..ir.positions import Ramp, ramp_of
from ..ir.value import Kind, Value, constant, uniform_value
from .algebra import either_order, number_in, unscaled

# In float32, a score is lost when it is added to a number below this one.
ABSORBING = -1e9
# Even a large score in float64 is lost when it is added to this number.
HIDING = -1e30
DEPTH = 4


def recover(value: Value, _: Counter[Value]) -> Value | None:
    if value.op != "matmul" or value.rank > 4:
        return None
    weights, v = value.inputs
    weights = _without_guard(weights)
    if weights.op != "softmax" or weights.axes != (weights.rank - 1,):
        return None
    if (found := _scores(weights.inputs[0], DEPTH)) is None:
        return None
    product, scale, biases = found
    (q, q_scale), (keys, k_scale) = map(unscaled, product.inputs)
    k = views.move_axis(keys, -1, -2)
    scale *= q_scale * k_scale

    def with_heads(x: Value) -> Value:
        return views.unsqueeze(x, 1) if x.rank == value.rank == 3 else views.with_rank(x, 4)

    q, k, v = map(with_heads, (q, k, v))
    scores = (*q.shape[:3], k.shape[2])
    mask, is_causal = _mask(biases, scores)
    masks = [with_heads(mask)] if mask else []
    stacks = {(x.shape[0], x.shape[1]) for x in (k, v)}
    if len(stacks) > 1 or not dims.is_static(q.shape[1], k.shape[1], q.shape[3], v.shape[3]):
        return None
    # No other operand may have more samples or heads than the queries, nor a mask more queries.
    if any(q.shape[i] == 1 != x.shape[i] for x in (k, *masks) for i in (0, 1)):
        return None
    if not q.traced or not 0 < scale < math.inf or product.shape[-2:] != weights.shape[-2:]:
        return None

    if (ungrouped := _ungrouped(k)) and (other := _ungrouped(v)):
        k, v = (ungrouped, other) if ungrouped.shape[1] == other.shape[1] else (k, v)
    is_usual = math.isclose(scale, q.shape[3] ** -0.5, rel_tol=1e-6)
    attributes = {"is_causal": is_causal, "scale": None if is_usual else scale}
    result = Value("attention", (q, k, v, *masks), (*q.shape[:3], v.shape[3]), q.kind, attributes)
    return views.reshape(result, value.shape)


def _without_guard(weights: Value) -> Value:
    """Exporters give zeros to a query that sees no key, as Lamina's kernel does."""
    if weights.op != "where" or number_in(weights.inputs[1]) != 0:
        return weights
    condition, _, unguarded = weights.inputs
    if condition.op == "isnan":
        return unguarded if condition.inputs[0] is unguarded else weights
    # The definition of the operator Attention looks at the largest entry of each row of the mask.
    if condition.op == "eq" and number_in(condition.inputs[1]) == -math.inf:
        largest = condition.inputs[0]
        if (
            largest.op == "amax"
            and largest.axes == (largest.rank - 1,)
            and unguarded.op == "softmax"
        ):
            terms = [term for term, _ in either_order(unguarded.inputs[0], "add")]
            return unguarded if largest.inputs[0] in terms else weights
    return weights


def _scores(x: Value, depth: int) -> tuple[Value, float, list[Value]] | None:
    """Returns the product, its factor, and the terms that are added to it."""
    product, scale = unscaled(x)
    if product.op == "matmul":
        return product, scale, []
    if depth == 0:
        return None
    candidates = list(either_order(x, "add"))
    # Swin gives its windows an axis of their own while it adds their masks.
    for regrouped, bias in either_order(x.inputs[0], "add") if x.op == "reshape" else ():
        if regrouped.op == "reshape" and regrouped.inputs[0].shape == x.shape and not bias.varies:
            whole = views.expand(bias, regrouped.shape)
            if whole.shape == regrouped.shape:
                candidates.append((regrouped.inputs[0], views.reshape(whole, x.shape)))
    for rest, bias in candidates:
        if found := _scores(rest, depth - 1):
            return found[0], found[1], [*found[2], bias]
    return _filled_scores(x, depth) if x.op == "where" else None


def _filled_scores(x: Value, depth: int) -> tuple[Value, float, list[Value]] | None:
    """The fill replaces a hidden key's score and its terms, which shows if a query sees no key."""
    condition, *branches = x.inputs
    for order in (1, -1):
        rest, filling = branches[::order]
        fill = number_in(filling)
        if fill is None or fill > ABSORBING or not (found := _scores(rest, depth - 1)):
            continue
        product, scale, terms = found
        if depth == DEPTH and not terms:
            fill = min(fill, HIDING)
        choices: list[Value | float] = [combine("add", terms) if terms else 0.0, fill]
        return product, scale, [apply("where", condition, *choices[::order])]
    return None


def _mask(biases: list[Value], scores: dims.Shape) -> tuple[Value | None, bool]:
    """Returns the mask that is left, and whether the attention is causal besides."""
    biases = [views.unexpanded(bias) for bias in biases]
    if not biases:
        return None, False
    if len(biases) > 1:
        return combine("add", biases), False
    visible, fill = _as_booleans(biases[0])
    if visible and _is_lower_triangle(visible, scores):
        return None, True
    # With a finite fill, a query that sees no key gets the mean of the values, and not zeros.
    if not visible or fill != -math.inf:
        return biases[0], False
    for triangle, rest in either_order(visible, "and"):
        if _is_lower_triangle(triangle, scores):
            return rest, True
    return visible, False


def _as_booleans(bias: Value) -> tuple[Value | None, float]:
    """Returns where a bias is zero, and its value elsewhere, if that hides a key."""
    if bias.op == "reshape":
        visible, fill = _as_booleans(bias.inputs[0])
        return visible and views.reshape(visible, bias.shape), fill
    if bias.op == "where":
        condition, a, b = bias.inputs[0], *map(number_in, bias.inputs[1:])
        if a == 0 and b is not None and b <= ABSORBING:
            return condition, b
        if b == 0 and a is not None and a <= ABSORBING:
            return apply("not", condition), a
    if bias.op == "constant" and not bias["stored"].trained:
        data = bias["stored"].data
        if data.min() <= ABSORBING and np.isin(data, (0, data.min())).all():
            return constant(data == 0), float(data.min())
    return None, 0


def _is_lower_triangle(mask: Value, scores: dims.Shape) -> bool:
    """Returns whether a mask of booleans shows each query exactly the keys up to its own."""
    if mask.shape[-2:] != scores[2:] or any(extent != 1 for extent in mask.shape[:-2]):
        return False
    if mask.op == "reshape" or (mask.op == "cast" and mask.inputs[0].op == "tril"):
        return _is_lower_triangle(mask.inputs[0], scores)
    if mask.op == "constant" and mask.kind is Kind.BOOL:
        return bool((mask["stored"].data == np.tri(*scores[2:], dtype=np.bool_)).all())
    if mask.op == "tril":
        return mask["diagonal"] == 0 and uniform_value(mask.inputs[0]) == 1
    if mask.op in ("le", "ge"):
        keys, queries = mask.inputs if mask.op == "le" else mask.inputs[::-1]
        return ramp_of(apply("sub", queries, keys)) == Ramp(0, (0,) * (mask.rank - 2) + (1, -1))
    return False


def _ungrouped(x: Value) -> Value | None:
    """Returns the keys or values before each of their heads was repeated for several queries."""
    if x.op != "reshape" or x.inputs[0].op != "expand":
        return None
    (repeated,) = x.inputs
    (original,) = repeated.inputs
    if repeated.rank != 5 or (repeated.shape[0], *repeated.shape[3:]) != (x.shape[0], *x.shape[2:]):
        return None
    if original.shape != dims.with_extent(repeated.shape, 2, 1):
        return None
    return views.squeeze(original, 2)
