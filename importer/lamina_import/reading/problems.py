"""Collects the reasons why a model cannot be imported, for one message."""

from collections import defaultdict

from ..errors import ImportFailure
from ..ir.value import Source
from ..names import quoted

MISSING_OPERATOR = "this operator is not supported"


class Problems:
    def __init__(self) -> None:
        self._nodes: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._general: list[str] = []

    def __bool__(self) -> bool:
        return bool(self._nodes or self._general)

    def add(self, source: Source, reason: str = MISSING_OPERATOR) -> None:
        self._nodes[source.operator, reason].append(source.name)

    def add_general(self, reason: str) -> None:
        self._general.append(reason)

    def report(self) -> None:
        """Raises an ImportFailure if there is any problem."""
        lines = list(self._general)
        for (operator, reason), names in self._nodes.items():
            others = f" and {len(names) - 1} more" if len(names) > 1 else ""
            reason = quoted(reason, limit=300)[1:-1]
            lines.append(f"{quoted(operator)[1:-1]} ({quoted(names[0])}{others}): {reason}")
        if lines:
            raise ImportFailure("\n  ".join(["the model cannot be imported:", *lines]))
