"""Translates the elementwise operators."""

import math

import onnx

from ..ir import layers, views
from ..ir.arithmetic import apply, cast, combine, remainder
from ..ir.positions import ramp_of
from ..ir.value import Kind, Layer, Stored, Value, filled, uniform_value
from ..reading.node import Node, translates
from ..reading.operands import Known, Operand

# These operators have a function of the same meaning.
SAME = {
    **{name: name.lower() for name in ("Add", "Sub", "Mul", "Neg", "Abs", "Sign", "Sqrt", "Exp")},
    **{name: name.lower() for name in ("Log", "Sin", "Cos", "Tanh", "Erf", "Reciprocal", "Relu")},
    **{name: name.lower() for name in ("Floor", "Ceil", "Round", "Sigmoid", "HardSwish", "IsNaN")},
    **{name: name.lower() for name in ("Softplus", "And", "Or", "Not", "Where")},
    **{"Equal": "eq", "Xor": "ne", "Less": "lt", "LessOrEqual": "le", "Greater": "gt"},
}


@translates(*SAME)
def same(node: Node) -> Value:
    return apply(SAME[node.proto.op_type], *node.values())


@translates("GreaterOrEqual")
def greater_or_equal(node: Node) -> Value:
    a, b = node.values()
    result, ramp = apply("ge", a, b), ramp_of(a)
    # This is how transformers writes a mask that hides nothing.
    if ramp and ramp.is_never_negative() and uniform_value(b) == 0:
        return filled(True, Kind.BOOL, result.shape)
    return result


@translates("Max", "Min", "Sum")
def variadic(node: Node) -> Value:
    op = {"Max": "maximum", "Min": "minimum", "Sum": "add"}[node.proto.op_type]
    return combine(op, node.values())


@translates("Mean")
def mean(node: Node) -> Value:
    return apply("div", combine("add", node.values()), len(node.operands))


@translates("Div")
def divide(node: Node) -> Value:
    a, b = node.values()
    return apply("div" if a.kind is Kind.REAL else "trunc_div", a, b)


@translates("Mod")
def modulo(node: Node) -> Value:
    return remainder(
        node.value(0), node.value(1), "trunc_div" if node.attribute("fmod") else "floor_div"
    )


@translates("Pow")
def power(node: Node) -> Value:
    base, exponent = node.values()
    if base.kind is Kind.REAL:
        known = uniform_value(exponent)
        exponent = (
            cast(exponent, Kind.REAL) if known is None else filled(known, Kind.REAL, exponent.shape)
        )
        return apply("pow", base, exponent)
    if (known := uniform_value(exponent)) and known in range(1, 9):
        return views.expand(combine("mul", [base] * int(known)), exponent.shape)
    if exponent.kind is Kind.REAL:
        # Rounding must not make a root such as 9^0.5 fall just short of a whole number.
        rough = apply("mul", apply("pow", cast(base, Kind.REAL), exponent), 1 + 2**-22)
        exact = _integer_power(base, cast(exponent, Kind.INT64))
        is_whole = apply("eq", apply("floor", exponent), exponent)
        return apply("where", is_whole, exact, cast(rough, base.kind))
    return _integer_power(base, cast(exponent, Kind.INT64))


def _integer_power(base: Value, exponent: Value) -> Value:
    """Squares and multiplies, since `pow` on real numbers would round large results."""
    # Beyond six bits, only 0, 1 and -1 do not overflow, and for those only the parity matters.
    parity = remainder(exponent, 2)
    bits = apply("minimum", apply("abs", exponent), apply("add", parity, 62))
    factors, square = [], base
    for _ in range(6):
        is_set = apply("eq", remainder(bits, 2), 1)
        factors.append(apply("where", is_set, square, 1))
        bits, square = apply("trunc_div", bits, 2), apply("square", square)
    is_fraction = apply("and", apply("lt", exponent, 0), apply("gt", apply("abs", base), 1))
    return apply("where", is_fraction, 0, combine("mul", factors))


@translates("Clip")
def clip(node: Node) -> Value:
    x = node.value()
    low, high = (views.reshape(node.value(i), ()) if node.has(i) else None for i in (1, 2))
    if low and high:
        return apply("clamp", x, low, high)
    if low:
        return apply("relu", x) if uniform_value(low) == 0 else apply("maximum", x, low)
    return apply("minimum", x, high) if high else x


@translates("Gelu")
def gelu(node: Node) -> Value:
    return apply("gelu_tanh" if node.attribute("approximate") == "tanh" else "gelu", node.value())


@translates("LeakyRelu")
def leaky_relu(node: Node) -> Value:
    return apply("leaky_relu", node.value(), node.attribute("alpha", 0.01))


@translates("PRelu")
def parametric_relu(node: Node) -> Value:
    x, slope = node.values()
    return apply("where", apply("gt", x, 0), x, apply("mul", x, slope))


@translates("Elu")
def elu(node: Node) -> Value:
    return apply("elu", node.value(), node.attribute("alpha", 1.0))


@translates("Selu")
def selu(node: Node) -> Value:
    unscaled = apply("elu", node.value(), node.attribute("alpha", 1.6732632423543772))
    return apply("mul", unscaled, node.attribute("gamma", 1.0507009873554805))


@translates("Mish")
def mish(node: Node) -> Value:
    x = node.value()
    return apply("mul", x, apply("tanh", apply("softplus", x)))


@translates("HardSigmoid")
def hard_sigmoid(node: Node) -> Value:
    x, alpha, beta = node.value(), node.attribute("alpha", 0.2), node.attribute("beta", 0.5)
    if math.isclose(alpha, 1 / 6, rel_tol=1e-6) and beta == 0.5:
        return apply("hardsigmoid", x)
    return apply("clamp", apply("add", apply("mul", x, alpha), beta), 0, 1)


@translates("Cast")
def cast_to(node: Node) -> Value:
    return cast(node.value(), Kind.of(onnx.helper.tensor_dtype_to_np_dtype(node.attribute("to"))))


@translates("CastLike")
def cast_like(node: Node) -> Operand:
    operand, kind = node.operand(0), node.value(1).kind
    if node.value().kind is kind:
        return operand
    if isinstance(operand, Known) and not operand.stored.trained:
        return Known(Stored(operand.data.astype(kind.value)))
    return cast(node.value(), kind)


@translates("Identity")
def identity(node: Node) -> Value:
    return node.value()


@translates("Dropout")
def dropout(node: Node) -> list[Value]:
    """A file that was exported in training mode gets a layer, which drops only in training."""
    x = node.value()
    rate = float(node.constant(1)) if node.has(1) else 0.5
    if node.has(2) and node.constant(2).item() and rate > 0:
        batch = views.with_rank(x, 1)
        dropped = layers.apply_layer(Layer("Dropout", {"rate": rate}), [batch], batch.shape)
        x = views.reshape(dropped, x.shape)
    return [x, filled(True, Kind.BOOL, x.shape)]
