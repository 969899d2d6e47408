"""Lays out lines of C++."""

import re

WIDTH = 100
CONTINUATION = " " * 8
# This matches strings and comparisons, which are skipped, the places to break at, and brackets.
TOKENS = re.compile(r'"[^"]*"| [<>]=? |(, | = |\((?!\))| [-+*/&|]+ )|[<{)>}]')


def string_literal(text: str) -> str:
    """Returns C++ for a clean name. Its other letters are escaped, to suit any source encoding."""
    return '"' + "".join(chr(b) if b < 128 else f"\\{b:03o}" for b in text.encode()) + '"'


def wrapped(line: str) -> str:
    """Breaks a line that is too long, where as few brackets as possible are open."""
    pieces = []
    while len(line) > WIDTH and (end := _best_break(line)):
        pieces.append(line[:end].rstrip())
        line = CONTINUATION + line[end:]
    return "\n".join([*pieces, line])


def _best_break(line: str) -> int | None:
    breaks, depth = [], 0
    for match in TOKENS.finditer(line):
        if match.end() > WIDTH:
            break
        depth += (match[0] in ("(", "<", "{")) - (match[0] in (")", ">", "}"))
        if match[1] and match.end() > len(CONTINUATION):
            rest_fits = len(CONTINUATION) + len(line) - match.end() <= WIDTH
            breaks.append((not rest_fits, depth if rest_fits else 0, -match.end()))
    return -min(breaks)[2] if breaks else None
