"""Makes the names in a file safe to use in messages, in C++ and as keys of the weights."""

import json
import re
import unicodedata
from collections.abc import Container, Iterable

KEYWORDS = frozenset(
    """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
    constinit continue decltype default delete do double dynamic_cast else enum explicit export
    extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires return
    short signed sizeof static static_assert static_cast struct switch template this thread_local
    throw true try typedef typeid typename typeof union unsigned using virtual void volatile
    wchar_t while xor xor_eq
    """.split()  # noqa: SIM905
)
# Compilers, the C library, Windows and Qt define these as macros.
MACROS = frozenset(
    """
    assert errno linux unix i386 stdin stdout stderr major minor near far small interface
    emit signals slots forever foreach min max complex
    """.split()  # noqa: SIM905
)
# A namespace cannot have the name of a global function or type. These are the likeliest mistakes.
GLOBAL_NAMES = frozenset(
    """
    std lamina Eigen main time clock signal index select random rand read write link system log exp
    pow sin cos tan tanh gamma div abs round floor remove free exit sleep sync stat pipe y0 y1 j0 j1
    """.split()  # noqa: SIM905
)


def quoted(name: str, limit: int = 120) -> str:
    """Returns a name for a message, on one line and without control characters."""
    text = json.dumps(name if len(name) <= limit else name[:limit] + "...", ensure_ascii=False)
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def clean_path(parts: Iterable[str]) -> tuple[str, ...]:
    """Returns a path whose parts hold only letters, digits, underscores and hyphens."""
    words = (re.sub(r"[^\w-]+", "_", word)[:100] for part in parts for word in part.split("."))
    return tuple(word for word in words if word)


def identifier(name: str) -> str:
    """Returns the name in snake_case. It is empty if the name has no Latin letter."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", plain).lower()
    return re.sub(r"[^a-z0-9]+", "_", words).lstrip("0123456789_")[:40].rstrip("_")


def unused(name: str, taken: Container[str], separator: str = "_") -> str:
    """Returns the name, with a number after it if it is taken."""
    count, candidate = 1, name
    while candidate in taken:
        count += 1
        candidate = f"{name}{separator}{count}"
    return candidate
