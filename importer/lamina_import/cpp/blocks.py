"""Finds the modules that a network repeats, and makes each kind one struct.

The calls are grouped by module, from the innermost modules outwards. Two groups are the same struct
if they differ only in their settings. Each group is then replaced by one call of `layer`.
"""

import graphlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from ..ir.dims import Dim
from ..ir.graph import in_order
from ..ir.value import Kind, ModulePath
from .call import Call, Setting, listed, placeholders
from .structs import Body, Struct, StructNames

MOST_PARAMETERS = 6


@dataclass
class Network:
    """This is the outermost `forward`, from which blocks are taken out."""

    inputs: list[Call]
    outputs: list[Call]
    batch: Dim

    def calls(self) -> list[Call]:
        return in_order(self.outputs)

    def users(self) -> dict[Call, list[Call | None]]:
        """None stands for the use of a call as an output."""
        users: dict[Call, list[Call | None]] = defaultdict(list)
        for call in self.calls():
            for x in call.inputs:
                users[x].append(call)
        for output in self.outputs:
            users[output].append(None)
        return users

    def substitute(self, new: dict[Call, Call]) -> None:
        added = in_order(new.values(), stop=set(self.calls()).__contains__)
        for call in [*self.calls(), *added]:
            call.inputs = [new.get(x, x) for x in call.inputs]
        self.outputs = [new.get(x, x) for x in self.outputs]


def extract_blocks(network: Network, classes: dict[ModulePath, str]) -> list[Struct]:
    """Returns the structs, each after those that it calls."""
    heights: dict[ModulePath, int] = defaultdict(int)
    for call in network.calls():
        for length in range(1, len(call.module) + 1):
            module = call.module[:length]
            heights[module] = max(heights[module], len(call.module) - length)

    structs: list[Struct] = []
    names = StructNames(classes)
    for height in sorted(set(heights.values())):
        alike: dict[object, list[Body]] = defaultdict(list)
        for body in _bodies(network, [module for module in heights if heights[module] == height]):
            alike[body.structure()].append(body)
        for bodies in (kind for group in alike.values() for kind in _kinds(group)):
            if not _would_form_cycle(network, bodies):
                struct = Struct(names.name_for([body.module for body in bodies]), bodies)
                network.substitute(dict(pair for b in bodies for pair in _calls_of(struct, b)))
                structs.append(struct)
        _use_repeat(network)
    return structs


def _bodies(network: Network, modules: Iterable[ModulePath]) -> Iterable[Body]:
    calls, users = network.calls(), network.users()
    members: dict[ModulePath, list[Call]] = defaultdict(list)
    for call in calls:
        for length in range(1, len(call.module) + 1):
            members[call.module[:length]].append(call)
    layer_paths = {call.path for call in calls}

    for module in modules:
        inside = _without_shared(members[module], users)
        layers = [call for call in inside if call.is_layer]
        if len(layers) < 2 or module in layer_paths:
            continue
        contained = set(inside)
        results = [call for call in inside if not contained.issuperset(users[call])]
        if not any(call.is_tuple for call in results):
            yield Body.of(module, results, contained)


def _without_shared(calls: list[Call], users: dict[Call, list[Call | None]]) -> list[Call]:
    """Leaves out what a module computes before its first layer, if others need it too.

    Such a call is typically a mask, which the exporter has put in the first block that uses it.
    """
    members = set(calls)
    computed: set[Call] = set()
    for call in calls:
        if call.is_layer or computed.intersection(call.inputs):
            computed.add(call)

    def is_shared(call: Call) -> bool:
        # The layers of a DenseNet differ only in how many earlier values they first join.
        joins_others = call.text.startswith("cat<") and members.isdisjoint(call.inputs)
        return call not in computed and (joins_others or not members.issuperset(users[call]))

    shared = filter(is_shared, calls)
    outside = set(in_order(shared, stop=lambda call: call not in members))
    return [call for call in calls if call not in outside]


def _kinds(bodies: list[Body]) -> list[list[Body]]:
    """Returns the groups of these bodies, which have one structure, that deserve a struct."""
    parents = Counter(body.module[:-1] for body in bodies)
    is_series = max(parents.values()) > 1 or any(b.module[-1][-1].isdigit() for b in bodies)
    # Two stages of a ResNet may have the same depth by chance.
    is_container = all(call.is_block for call in bodies[0].calls)
    if len(bodies) < 2 + is_container or not is_series:
        return []
    if len(Struct("", bodies).parameters) <= MOST_PARAMETERS:
        return [bodies]
    equal: dict[object, list[Body]] = defaultdict(list)
    for body in bodies:
        equal[tuple(body.settings())].append(body)
    return [group for group in equal.values() if len(group) > 1]


def _would_form_cycle(network: Network, bodies: list[Body]) -> bool:
    """Returns whether a block would need its own result, as when a module is called twice."""
    owners = {call: body for body in bodies for call in body.calls}
    sorter = graphlib.TopologicalSorter[Call | Body]()
    for call in network.calls():
        own = owners.get(call, call)
        sorter.add(own, *{owners.get(x, x) for x in call.inputs} - {own})
    try:
        sorter.prepare()
    except graphlib.CycleError:
        return True
    return False


def _calls_of(struct: Struct, body: Body) -> Iterable[tuple[Call, Call]]:
    """Yields each result of a body, with the call that takes its place."""
    settings = struct.arguments(body)
    type_ = f"{struct.name}<{listed('#' * len(settings))}>" if settings else struct.name
    operands = placeholders(len(body.arguments))
    first = body.results[0]
    call = Call(f"layer<@, {type_}>({operands})", body.given(), first.shape, first.kind, settings)
    call.path, call.module, call.block = body.module, body.module[:-1], type_
    call.is_tuple = len(body.results) > 1
    for position, result in enumerate(body.results):
        part = Call(
            f"std::get<{position}>($0)", [call], result.shape, result.kind, module=call.module
        )
        yield result, part if call.is_tuple else call


def _use_repeat(network: Network) -> None:
    """Replaces the blocks `name.0`, `name.1` and so on by one `Repeat`, if each feeds the next."""
    users = network.users()
    children: dict[ModulePath, list[Call]] = defaultdict(list)
    for call in network.calls():
        if call.is_block and call.module:
            children[call.module].append(call)
    taken = {call.path for call in network.calls()}

    new = {}
    for module, calls in children.items():
        first, last, count = calls[0], calls[0], 1
        if first.path[-1] != "0" or module in taken or not _suits_repeat(first, network.batch):
            continue
        for call in calls[1:]:
            is_next = call.path[-1] == str(count) and users[last] == [call]
            is_same = (call.text, call.settings) == (first.text, first.settings)
            if not (is_next and is_same and call.inputs == [last, *first.inputs[1:]]):
                break
            last, count = call, count + 1
        if count > 1:
            text = first.text.replace(first.block, f"Repeat<#, {first.block}>", 1)
            settings = (Setting("depth", count), *first.settings)
            new[last] = Call(text, first.inputs, last.shape, last.kind, settings, path=module)
            new[last].module, new[last].block = module[:-1], f"Repeat<#, {first.block}>"
    network.substitute(new)


def _suits_repeat(call: Call, batch: Dim) -> bool:
    """Each input of a composition needs the batch, and must not look like a length or a mask."""
    x, *others = call.inputs
    return (
        not call.is_tuple
        and (x.shape, x.kind) == (call.shape, call.kind)
        and all(each.shape[:1] == (batch,) for each in call.inputs)
        and all(each.kind in (Kind.REAL, Kind.BOOL) for each in others)
    )
