"""Suggests the names of a `forward`'s variables."""

import re
from collections.abc import Iterable

from ..ir.value import Kind, ModulePath
from ..names import identifier
from .call import Call

OPERATOR_RESULTS = {"+": "total", "-": "difference", "*": "product", "/": "quotient"}
FUNCTION_RESULTS = {
    **{"scaled_dot_product_attention": "mixed", "matmul": "product", "softmax": "weights"},
    **{"cat": "joined", "slice": "part", "select": "part", "pad": "padded", "mean": "average"},
    **{"sum": "total", "interpolate": "resized", "interpolate_as": "resized", "sigmoid": "gate"},
    **{"positions": "position", "embedding": "embedded", "cos": "cosine", "sin": "sine"},
}
# The last word of a path says too little by itself if it is one of these.
VAGUE = ("weight", "dense", "proj", "conv", "linear", "fc", "layer")
NAMELESS = "y"


def roles_of(call: Call) -> list[str]:
    """Returns the usual names of a function's operands, if they have any."""
    return ["q", "k", "v", "mask"] if call.text.startswith("scaled_dot_product_attention") else []


def name_of(calls: Iterable[Call], module: ModulePath) -> str:
    """Returns a name for the result of these calls, which go from the outermost inwards."""
    calls = list(calls)
    if calls[0].kind is Kind.BOOL:
        return "mask"
    for call in calls:
        if call.path and (name := _name_of_path(call.path[len(module) :], call)):
            return name
        if len(call.inputs) > 1 and (symbol := re.search(r" ([-+*/]) ", call.text)):
            return OPERATOR_RESULTS[symbol[1]]
        if (function := re.match(r"\w*", call.text)) and function[0] in FUNCTION_RESULTS:
            return FUNCTION_RESULTS[function[0]]
    return NAMELESS


def name_of_argument(given: Call) -> str:
    calls = [given]
    while len(calls[-1].inputs) == 1 and not calls[-1].path:
        calls += calls[-1].inputs
    name = name_of(calls, ())
    return "other" if name == NAMELESS else name


def _name_of_path(path: ModulePath, call: Call) -> str:
    """Returns the last word of a path, or else the type of its layer."""
    words = [word for part in path if (word := identifier(part))]
    if words:
        return "_".join(words[-2:]) if words[-1] in VAGUE else words[-1]
    type_ = re.search(r"@, (?:Repeat<#, )?([A-Za-z]+)", call.text)
    return identifier(type_[1]) if type_ else ""
