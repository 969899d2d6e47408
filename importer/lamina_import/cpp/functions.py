"""Spells the functions that are one call each, with their template arguments and options."""

from ..ir import dims
from ..ir.parts import TO_END
from ..ir.value import Kind, Value
from .call import Call, Setting, call_for, listed, literal, placeholders
from .extents import Extents
from .layers import layer_type


def function_call(value: Value, inputs: list[Call], extents: Extents, is_double: bool) -> Call:
    def call(function: str, *more: Call, **options: object) -> Call:
        """An option is left out if it is None or False."""
        texts = {
            k: literal(v, is_double) if isinstance(v, float | int) else v
            for k, v in options.items()
        }
        given = listed(f".{name} = {texts[name]}" for name, option in options.items() if option)
        arguments = placeholders(len(inputs) + len(more)) + (f", {{{given}}}" if given else "")
        return call_for(value, f"{function}({arguments})", [*inputs, *more])

    match value.op:
        case "slice":
            return _slice(value, inputs[0])
        case "permute":
            moved = [axis for axis, source in enumerate(value["order"]) if axis != source]
            if len(moved) == 2:
                return call(f"transpose<{listed(moved)}>")
            return call(f"permute<{listed(value['order'])}>")
        case "narrow":
            other, (axis,) = extents.with_axes((value.shape[value.axes[0]],))
            return call(f"narrow_as<{value.axes[0]}, {axis}>", other)
        case "take" if inputs[1].rank == 1 and not value["wraps"]:
            return call(f"index_select<{value.axes[0]}>")
        case "unfold":
            return call(f"unfold<{listed((*value.axes, value.shape[-1], *value['steps']))}>")
        case "tril" | "triu" if value["diagonal"] != 0:
            return call_for(value, f"{value.op}($0, {value['diagonal']})", inputs)
        case "tril" | "triu" | "matmul" | "linear" | "embedding":
            return call(value.op)
        case "convolution":
            function, settings = layer_type(value["options"], is_double)
            return call_for(value, f"{function}({placeholders(len(inputs))})", inputs, settings)
        case "get":
            return call(f"std::get<{value['position']}>")
        case "pad":
            mode = value["mode"] != "constant" and f"PadMode::{value['mode']}"
            is_exact = is_double or value.kind is not Kind.REAL
            fill = value["value"] != 0 and literal(float(value["value"]), is_exact)
            return call(f"pad<{listed(_pad_counts(value))}>", mode=mode, value=fill)
        case "pad_as":
            return call(value.op, _image_like(value, extents))
        case "interpolate":
            function, others = _interpolation(value, extents)
            mode = value["mode"] != "nearest" and f"Interpolation::{value['mode']}"
            return call(function, *others, mode=mode, align_corners=value["align_corners"])
        case "attention":
            return call("scaled_dot_product_attention", **value.attributes)
        case "rotary_embedding":
            return call(value.op, base=value["base"] != 10000 and value["base"])
    return call(f"{value.op}<{listed(value.axes)}>")


def _slice(value: Value, x: Call) -> Call:
    (axis,), (begin, end, step) = value.axes, value["range"]
    is_open = end in (TO_END, x.shape[axis])
    bounds = [max(begin, -TO_END)] if is_open else [max(begin, -TO_END), end]
    arguments = ["#"] * len(bounds)
    if step > 1:
        arguments += ["to_end", step] if is_open else [step]
    settings = tuple(Setting("size", bound) for bound in bounds)
    call = call_for(value, f"slice<{axis}, {listed(arguments)}>($0)", [x], settings)
    if value.shape[axis] == 1 and begin >= -1:
        position = -1 if begin > 2 and begin + 1 == x.shape[axis] else begin
        shape = dims.with_extent(value.shape, axis)
        call.core = Call(f"select<{axis}, {position}>($0)", [x], shape, value.kind)
    return call


def _pad_counts(value: Value) -> list[int]:
    amounts = dict(zip(value.axes, value["amounts"], strict=True))
    axes = reversed(range(min(amounts), value.rank))
    return [count for axis in axes for count in amounts.get(axis, (0, 0))]


def _interpolation(value: Value, extents: Extents) -> tuple[str, list[Call]]:
    """Returns the function, and the value that it takes the new size from, if it needs one."""
    sides = value.shape[2:]
    if (factor := value["factor"]) is not None:
        return f"interpolate<ScaleFactor<{str(factor).replace('/', ', ')}>>", []
    if dims.is_static(*sides):
        return f"interpolate<{listed(sides)}>", []
    return "interpolate_as", [_image_like(value, extents)]


def _image_like(value: Value, extents: Extents) -> Call:
    """Returns a value with the same extents after the batch and the channels."""
    sides = value.shape[2:]
    return extents.latest(lambda shape: shape[2:] == sides) or extents.made((1, 1, *sides))
