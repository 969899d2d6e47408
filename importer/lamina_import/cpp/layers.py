"""Spells the type of a layer, and the declaration of a parameter or a buffer."""

import re

import numpy as np

from ..errors import Unsupported
from ..ir.value import Argument, Kind, Layer, Stored
from .call import ELEMENT_TYPES, Call, Setting, extents_text, listed, literal

# An option is left out if it has its default value, in every use of its block.
DEFAULTS = {"Stride": 1, "Padding": 0, "OutputPadding": 0, "Dilation": 1, "Groups": 1}
DEFAULTS |= {"NumLayers": 1}
OMITTED = re.compile("|".join(rf"(, |(?<=<)){name}<{value}>" for name, value in DEFAULTS.items()))
# This marks an option that is never left out.
REQUIRED = "`"
MOST_AXES = 6


def layer_type(layer: Layer, is_double: bool) -> tuple[str, tuple[Setting, ...]]:
    settings: list[Setting] = []

    def argument(role: str, value: Argument) -> str:
        if isinstance(value, float) or (isinstance(value, int) and role == "dim"):
            return literal(value, is_double)
        numbers = value if isinstance(value, tuple) else (value,)
        numbers = numbers[:1] if len(set(numbers)) == 1 else numbers
        settings.extend(Setting(role, number) for number in numbers)
        return "#" if len(numbers) == 1 else "Extent{#, #}"

    arguments = [argument(role, value) for role, value in layer.sizes.items()]
    for option, value in layer.options.items():
        if isinstance(value, bool):
            arguments += [option] * value
        elif not _is_default(layer, option, value):
            role = re.sub(r"(?<=.)(?=[A-Z])", "_", option).lower()
            # A pooling layer's stride defaults to its kernel size, so a stride of 1 must stay.
            mark = REQUIRED if option == "Stride" and "Pool" in layer.type else ""
            arguments.append(f"{mark}{option}<{argument(role, value)}>")
    return f"{layer.type}<{listed(arguments)}>", tuple(settings)


def _is_default(layer: Layer, option: str, value: Argument) -> bool:
    if option == "Eps" and isinstance(value, float):
        return layer.type != "RMSNorm" and literal(value, is_double=False) == "1e-05"
    if option == "Stride" and "Pool" in layer.type:
        return bool(value == layer.sizes["kernel"])
    return (option, value) in (("Dim", -1), ("Momentum", 0.1))


def without_defaults(text: str) -> str:
    """Removes the options whose settings have turned out to be their defaults."""
    return OMITTED.sub("", text).replace("<, ", "<").replace(REQUIRED, "")


def declared(stored: Stored, kind: Kind) -> Call:
    """Returns a parameter or a buffer. Those hold real numbers, so other types are converted."""
    data = stored.data
    if kind is not Kind.REAL and (data.astype(np.float32).astype(np.float64) != data).any():
        raise Unsupported("it needs a constant with integers that float32 cannot hold")
    shape = data.shape if 0 < data.ndim <= MOST_AXES else (data.size,)
    stored = Stored(data.reshape(shape), stored.name, stored.trained)
    extents, settings = extents_text(shape)
    text = f"{'parameter' if stored.trained else 'buffer'}<@, Shape<{extents}>>(Constant{{0}})"
    call = Call(text, [], shape, Kind.REAL, settings, weights=stored)
    return call if kind is Kind.REAL else converted(call, kind)


def converted(x: Call, kind: Kind) -> Call:
    return Call(f"cast<{ELEMENT_TYPES[kind]}>($0)", [x], x.shape, kind)
