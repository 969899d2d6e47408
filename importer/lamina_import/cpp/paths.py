"""Names each layer and tensor, as the original module did where that is known."""

import re
from collections import Counter, defaultdict

import numpy as np

from ..ir.value import Array, Layer, ModulePath, Stored
from ..names import clean_path, identifier
from .call import Call

# This is the end of a weight's name that follows the name of its layer.
WEIGHT = re.compile(r"[._](weight|bias)(_[ih]h_l\d+(_reverse)?)?$")


def assign_paths(calls: list[Call]) -> dict[str, Array]:
    """Sets each call's module and path, and returns the tensors by their full names."""
    modules = {call.source.module for call in calls if call.source and call.source.module}
    parents = {module[:length] for module in modules for length in range(len(module))}
    owners: dict[ModulePath, Call] = {}
    tensors: dict[str, Array] = {}
    leaves = modules - parents
    order = {call: place for place, call in enumerate(calls)}
    counts: Counter[ModulePath] = Counter()
    uses: dict[object, list[ModulePath]] = defaultdict(list)
    for call in calls:
        module = call.source.module if call.source else None
        if module is None:
            # Without a record, a call is taken to be in the module of its latest operand.
            module = max(call.inputs, key=order.__getitem__).module if call.inputs else ()
        call.module = module
        if call.weights is None:
            continue

        earlier = (path for path in uses[_identity(call)] if _is_free(path, call, owners, tensors))
        wanted = path = next(earlier, None) or _wanted_path(call, leaves)
        while not _is_free(path, call, owners, tensors):
            counts[wanted] += 1
            path = (*wanted[:-1], f"{wanted[-1]}_{counts[wanted] + 1}")
        if path not in owners and _is_named(call):
            uses[_identity(call)].append(path)
        owners[path] = call
        tensors |= _tensors(path, call)
        call.path, call.module = path, path[:-1]
    return tensors


def _wanted_path(call: Call, leaves: set[ModulePath]) -> ModulePath:
    if isinstance(call.weights, Stored):
        original = clean_path([call.weights.name or ""])
        return original or (*call.module, "weight" if call.weights.trained else "constant")
    assert call.weights is not None
    for stored in call.weights.weights.values():
        name, is_weight = WEIGHT.subn("", stored.name or "")
        if is_weight and (path := clean_path([name])):
            return path
    if call.source and call.source.module in leaves:
        return call.module
    return (*call.module, re.sub(r"\dd$", "", identifier(call.weights.type)).rstrip("_"))


def _tensors(path: ModulePath, call: Call) -> dict[str, Array]:
    name = ".".join(path)
    if isinstance(call.weights, Layer):
        return {f"{name}.{key}": stored.data for key, stored in call.weights.weights.items()}
    return {name: call.weights.data} if call.weights else {}


def _is_free(
    path: ModulePath, call: Call, owners: dict[ModulePath, Call], tensors: dict[str, Array]
) -> bool:
    """A name can be used again for the same weights, which Lamina then shares."""
    own = _tensors(path, call)
    if path not in owners:
        return all(name not in tensors and name != "__metadata__" for name in own)
    owner = owners[path]
    if (owner.text, owner.settings) != (call.text, call.settings) or not _is_named(call):
        return False
    return all(np.array_equal(tensors[name], data, equal_nan=True) for name, data in own.items())


def _is_named(call: Call) -> bool:
    """Two tensors without names may be equal by chance, so they are not shared."""
    return any(_names(call))


def _identity(call: Call) -> object:
    """Returns what the uses of one layer have in common, wherever in the module they are."""
    return call.text, call.settings, _names(call)


def _names(call: Call) -> tuple[str | None, ...]:
    weights = call.weights.weights.values() if isinstance(call.weights, Layer) else [call.weights]
    return tuple(stored.name for stored in weights if stored)
