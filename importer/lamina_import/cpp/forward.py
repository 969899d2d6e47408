"""Writes the `forward` of a struct, by dividing its calls into statements."""

import re
from collections import Counter

from ..names import KEYWORDS, MACROS, unused
from .call import CONSTANTS, Precedence, listed
from .layers import without_defaults
from .lines import string_literal, wrapped
from .structs import Struct
from .variables import NAMELESS, name_of, name_of_argument, roles_of

# An operand gets a variable if its expression would be longer than this. The second limit is for a
# function of one operand, such as an activation, which is better left with its layer.
LONGEST = 80
LONGEST_UNARY = 130
# An operand's name is taken to be this long, and one that is this short never gets a variable.
NAME_LENGTH = 6
SHORT = 24


class Forward:
    """Each value is known by its place in the list of the body's arguments and then its calls."""

    def __init__(self, struct: Struct, argument_names: list[str] | None = None) -> None:
        self.body = body = struct.bodies[0]
        self.values = body.values()
        self.first = len(body.arguments)
        self.wiring: list[list[int]] = [[] for _ in body.arguments] + body.wiring
        self.results = [self.values.index(result) for result in body.results]
        self.uses = Counter([*(x for inputs in self.wiring for x in inputs), *self.results])
        self.types = [*zip(*([v.type for v in b.values()] for b in struct.bodies), strict=True)]
        self.roles = {
            x: role
            for call, inputs in zip(self.values, self.wiring, strict=True)
            for x, role in zip(inputs, roles_of(call), strict=False)
        }

        spellings = iter(struct.spellings)
        texts = [
            without_defaults(re.sub("#", lambda _: next(spellings), c.text)) for c in body.calls
        ]
        functions = re.findall(r"(?<![.\w])[a-z_]\w*", " ".join(texts))
        self.reserved = {*KEYWORDS, *MACROS, *CONSTANTS, *functions, *struct.parameters}
        self.reserved |= {"forward", "dynamic", "to_end", "std", "lamina"}
        self.texts = [""] * self.first + [
            text.replace("@", string_literal(".".join(body.local_path(call))))
            for text, call in zip(texts, body.calls, strict=True)
        ]
        self.statements = self.find_statements()

        self.names: dict[int, str] = {}
        self.taken = set(self.reserved)
        others = enumerate(body.given()[1:], 1)
        suggested = ["x", *(self.roles.get(place) or name_of_argument(x) for place, x in others)]
        for place, name in enumerate(argument_names or suggested):
            self.names[place] = self.new_name(name)

    def lines(self) -> list[str]:
        names = self.names.items()
        arguments = [f"auto {name}" if self.uses[x] else f"auto /*{name}*/" for x, name in names]
        lines = [f"  static auto forward({listed(arguments)}) {{", *self.assignments()]
        results = listed(self.names.get(x) or self.expression(x) for x in self.results)
        returned = results if len(self.results) == 1 else f"std::tuple{{{results}}}"
        return [*map(wrapped, [*lines, f"    return {returned};"]), "  }"]

    def assignments(self) -> list[str]:
        """A variable is assigned again if its old value is no longer needed and its name fits."""
        # What `return` reads is needed to the end, for which None stands.
        readers = [
            *((x, x) for x in sorted(self.statements)),
            *((x, None) for x in self.results if x not in self.statements),
        ]
        last_reads = {
            x: when
            for root, when in readers
            for call in self.inlined(root)
            for x in self.wiring[call]
        }
        last_reads |= dict.fromkeys(self.results)

        lines = []
        hints = {place: "x" for place, name in self.names.items() if name == "x"}
        for place in sorted(self.statements):
            calls = self.inlined(place)
            hint = self.roles.get(place) or name_of(
                (self.values[x] for x in calls), self.body.module
            )
            if hint in (NAMELESS, "total") and "x" not in self.taken and self.values[place].varies:
                hint = "x"
            read = (x for call in calls for x in self.wiring[call] if last_reads[x] == place)
            free = (x for x in read if hints.get(x) in ("x", hint) and self.can_hold(x, place))
            expression = self.expression(place)
            if (old := next(free, None)) is None:
                self.names[place], hints[place] = self.new_name(hint), hint
                lines.append(f"    auto {self.names[place]} = {expression};")
            else:
                self.names[place], hints[place] = self.names[old], hints[old]
                lines.append(f"    {self.names[place]} = {expression};")
        return lines

    def find_statements(self) -> set[int]:
        """Returns the calls that get a variable. The others are part of an expression."""
        named: set[int] = set()
        extra, layers = [0] * len(self.values), [0] * len(self.values)
        for place in range(self.first, len(self.values)):
            call, inputs = self.values[place], self.wiring[place]
            inlined = [x for x in inputs if x >= self.first and x not in named]
            own = len(self.texts[place]) + (NAME_LENGTH - 2) * len(inputs)
            limit = LONGEST_UNARY if len(inputs) == 1 and not call.path else LONGEST
            # A statement has at most one layer, so that its variable can be named after that.
            for x in sorted(inlined, key=lambda x: (-layers[x], -extra[x])):
                too_many = bool(call.path) + sum(layers[y] for y in inlined) > 1 and layers[x]
                too_long = own + sum(extra[y] for y in inlined) > limit
                if too_many or (too_long and extra[x] + NAME_LENGTH > SHORT):
                    named.add(x)
                    inlined.remove(x)
            extra[place] = own + sum(extra[x] for x in inlined) - NAME_LENGTH
            layers[place] = bool(call.path) + sum(layers[x] for x in inlined)
            is_one_of_several = place in self.results and len(self.results) > 1
            if self.uses[place] > 1 or call.is_tuple or is_one_of_several or place in self.roles:
                named.add(place)
        return named

    def inlined(self, place: int) -> list[int]:
        """Returns the calls of an expression, from the outermost inwards."""
        calls = [place]
        for call in calls:
            calls += [x for x in self.wiring[call] if x >= self.first and x not in self.statements]
        return calls

    def can_hold(self, old: int, new: int) -> bool:
        is_plain = all(self.values[x].varies and not self.values[x].is_tuple for x in (old, new))
        return is_plain and self.types[old] == self.types[new] and new not in self.roles

    def expression(self, place: int) -> str:
        def operand(match: re.Match[str]) -> str:
            x = self.wiring[place][int(match[1])]
            if x in self.names:
                return self.names[x]
            outer, inner = self.values[place].precedence, self.values[x].precedence
            is_bare = _needs_no_parentheses(outer, inner, is_left=match.start() == 0)
            return self.expression(x) if is_bare else f"({self.expression(x)})"

        return re.sub(r"\$(\d+)", operand, self.texts[place])

    def new_name(self, hint: str) -> str:
        name = unused(f"{hint}_out" if hint in self.reserved else hint, self.taken)
        self.taken.add(name)
        return name


def _needs_no_parentheses(outer: Precedence, inner: Precedence, is_left: bool) -> bool:
    if Precedence.FUNCTION in (outer, inner):
        return True
    if inner == outer:
        return is_left and outer in (Precedence.PRODUCT, Precedence.SUM)
    # Compilers warn about a negation that is the operand of a comparison.
    return inner < outer and (inner, outer) != (Precedence.UNARY, Precedence.COMPARISON)
