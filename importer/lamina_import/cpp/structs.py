"""Defines a struct of the header, which stands for one or more modules of the same structure."""

import re
from dataclasses import dataclass

from ..ir.graph import in_order
from ..ir.value import ModulePath
from ..names import identifier, unused
from .call import Call, Setting

# A setting with one of these roles is often a multiple of another.
EXTENTS = ("width", "size", "groups", "rows")
# The header uses these names itself.
TYPE_NAMES = re.compile(
    r"Network|Inputs?|Output|Named|Of|Shape|Index|Extent|Constant|Repeat|Linear|Embedding|LSTM|GRU"
    r"|(Conv|ConvTranspose|MaxPool|AvgPool|BatchNorm)\dd|(Layer|RMS|Group)Norm|Dropout|Stride"
    r"|(Output|Exclude)?Padding|Dilation|Groups|No(Bias|Affine)|Eps|Dim|Momentum|CeilMode|NumLayers"
    r"|Bidirectional|PaddingIdx|PadMode|RoundingMode|Interpolation|ScaleFactor"
    # These are, or may be, the macros of other libraries.
    r"|Status|None|Bool|True|False|[A-Z0-9]{1,2}|[A-Z0-9]{4,}|EOF|NAN"
)


@dataclass(eq=False)
class Body:
    """The calls of one module in order, the calls outside that they read, and their results."""

    module: ModulePath
    calls: list[Call]
    arguments: list[Call]
    results: list[Call]
    # This lists where each call's inputs are, among the arguments and then the calls.
    wiring: list[list[int]]

    @classmethod
    def of(
        cls,
        module: ModulePath,
        results: list[Call],
        members: set[Call],
        arguments: list[Call] | None = None,
    ) -> "Body":
        calls = in_order(results, stop=lambda call: call not in members)
        if arguments is None:
            read = dict.fromkeys(x for call in calls for x in call.inputs if x not in members)
            arguments = sorted(read, key=lambda x: not x.varies)
        places = {call: place for place, call in enumerate([*arguments, *calls])}
        wiring = [[places[x] for x in call.inputs] for call in calls]
        return cls(module, calls, arguments, results, wiring)

    def values(self) -> list[Call]:
        return [*self.arguments, *self.calls]

    def given(self) -> list[Call]:
        """Returns the arguments as they are now, when other blocks may have replaced them."""
        current = list(self.arguments)
        for call, places in zip(self.calls, self.wiring, strict=True):
            for x, place in zip(call.inputs, places, strict=True):
                if place < len(current):
                    current[place] = x
        return current

    def local_path(self, call: Call) -> ModulePath:
        return call.path[len(self.module) :]

    def structure(self) -> object:
        steps = tuple((call.text, self.local_path(call)) for call in self.calls)
        return steps, tuple(map(tuple, self.wiring)), tuple(map(self.values().index, self.results))

    def settings(self) -> list[Setting]:
        return [setting for call in self.calls for setting in call.settings]


class Struct:
    """`spellings` has the text of each setting, which is a number or uses the `parameters`."""

    def __init__(self, name: str, bodies: list[Body]) -> None:
        self.name, self.bodies = name, bodies
        roles = [setting.role for setting in bodies[0].settings()]
        columns = [
            tuple(s.value for s in each)
            for each in zip(*(b.settings() for b in bodies), strict=True)
        ]
        self.spellings = [str(column[0]) for column in columns]
        # This maps each parameter's name to the first setting that it stands for.
        found: dict[str, int] = {}
        varying = (place for place, column in enumerate(columns) if len(set(column)) > 1)
        for place in sorted(varying, key=lambda p: (roles[p] == "padding", sum(columns[p]), p)):
            forms = (
                _in_terms_of(name, (roles[base], columns[base]), (roles[place], columns[place]))
                for name, base in found.items()
            )
            if (form := next(filter(None, forms), None)) is None:
                form = unused("width" if roles[place] == "groups" else roles[place], found, "")
                found[form] = place
            self.spellings[place] = form
        self.parameters = dict(
            sorted(found.items(), key=lambda item: (not item[0].startswith("width"), item[0]))
        )

    def arguments(self, body: Body) -> tuple[Setting, ...]:
        return tuple(body.settings()[place] for place in self.parameters.values())


Column = tuple[str, tuple[int, ...]]


def _in_terms_of(name: str, base: Column, wanted: Column) -> str | None:
    (base_role, bases), (role, values) = base, wanted
    if (base_role, role) == ("kernel", "padding") and values == tuple(n // 2 for n in bases):
        return f"{name} / 2"
    if base_role in EXTENTS and role in EXTENTS and bases[0] > 0:
        factor = values[0] // bases[0]
        if values == tuple(factor * n for n in bases):
            return name if factor == 1 else f"{factor} * {name}"
    return name if base == wanted else None


def _words(module: ModulePath) -> list[str]:
    words = re.findall("[a-z]{2,}", " ".join(map(identifier, module)))
    return list(dict.fromkeys(word.removesuffix("s") for word in words))


class StructNames:
    def __init__(self, classes: dict[ModulePath, str]) -> None:
        self.classes = classes
        self.taken: set[str] = set()

    def name_for(self, modules: list[ModulePath]) -> str:
        """Returns the name of the modules' class, or else the words that their paths share."""
        name = self.classes.get(modules[0], "").lstrip("_")
        if not re.fullmatch(r"[A-Z][A-Za-z0-9]{0,40}", name) or name == "Sequential":
            first, *others = map(_words, modules)
            shared = [word for word in first if all(word in other for other in others)]
            name = "".join(word.capitalize() for word in shared[-2:])
        if TYPE_NAMES.fullmatch(name) or not name:
            name += "Block"
        name = unused(name, self.taken, "")
        self.taken.add(name)
        return name
