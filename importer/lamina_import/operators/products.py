"""Translates matrix products. One whose right operand is a constant matrix becomes a `Linear`."""

import string
from dataclasses import replace

from ..errors import Unsupported
from ..ir import dims, layers, views
from ..ir.arithmetic import apply, matmul, reduce
from ..ir.value import Kind, Value
from ..reading.node import Node, translates


def _times_second_input(node: Node, x: Value, transposed: bool = False) -> Value:
    if node.is_constant(1) and len(node.shape(1)) == 2 and x.traced and x.kind is Kind.REAL:
        weight = node.stored(1)
        # A matrix that was never a parameter, such as a filter bank, must not be trained.
        if weight.trained and weight.data.size > 0:
            return layers.linear(x, weight if transposed else replace(weight, data=weight.data.T))
    other = node.value(1)
    return matmul(x, views.permute(other, (1, 0)) if transposed else other)


@translates("MatMul")
def matrix_product(node: Node) -> Value:
    return _times_second_input(node, node.value())


@translates("Gemm")
def gemm(node: Node) -> Value:
    x = node.value()
    x = views.move_axis(x, -1, -2) if node.attribute("transA") else x
    result = _times_second_input(node, x, bool(node.attribute("transB")))
    result = apply("mul", result, node.attribute("alpha", 1.0))
    if node.has(2) and (beta := node.attribute("beta", 1.0)) != 0:
        return apply("add", result, apply("mul", node.value(2), beta))
    return result


@translates("Einsum")
def einsum(node: Node) -> Value:
    operands = node.values()
    terms, result = _parse_equation(node.attribute("equation"), [x.rank for x in operands])
    x, letters = operands[0], terms[0]
    for position in range(1, len(operands)):
        wanted = result + "".join(terms[position + 1 :])
        x, letters = _contract(x, letters, operands[position], terms[position], wanted)
    return _arranged(x, letters, result)


def _parse_equation(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """Returns a letter for each axis of each operand and of the result. Digits stand for `...`."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    given = left.split(",")
    counts = [rank - len(term.replace("...", "")) for term, rank in zip(given, ranks, strict=True)]
    leading = string.digits[: max(counts)]
    terms = [
        t.replace("...", leading[len(leading) - n :]) for t, n in zip(given, counts, strict=True)
    ]
    if any(len(set(term)) < len(term) for term in terms):
        raise Unsupported("its equation takes a diagonal")
    if not arrow:
        result = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    return terms, result.replace("...", leading)


def _arranged(x: Value, letters: str, wanted: str) -> Value:
    """Sums over the axes that are not wanted, and puts the others in the wanted order."""
    summed = [axis for axis, letter in enumerate(letters) if letter not in wanted]
    kept = [letter for letter in letters if letter in wanted]
    return views.permute(views.squeeze(reduce("sum", x, summed), *summed), map(kept.index, wanted))


def _contract(a: Value, left: str, b: Value, right: str, wanted: str) -> tuple[Value, str]:
    stack = "".join(c for c in left if c in right and c in wanted)
    inner = "".join(c for c in left if c in right and c not in wanted)
    rows = "".join(c for c in left if c not in right and c in wanted)
    columns = "".join(c for c in right if c not in left and c in wanted)
    a, b = _arranged(a, left, stack + rows + inner), _arranged(b, right, stack + inner + columns)

    def as_matrices(x: Value, row_axes: int) -> Value:
        split = len(stack) + row_axes
        sides = dims.product(x.shape[len(stack) : split]), dims.product(x.shape[split:])
        return views.reshape(x, (*x.shape[: len(stack)], *sides))

    product = matmul(as_matrices(a, len(rows)), as_matrices(b, len(inner)))
    sides = a.shape[len(stack) :][: len(rows)] + b.shape[len(stack) + len(inner) :]
    return views.reshape(product, product.shape[:-2] + sides), stack + rows + columns
