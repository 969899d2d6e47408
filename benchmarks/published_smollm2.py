"""Checks SmolLM2 against llama.cpp, then times them in turn."""

import math
from dataclasses import dataclass
from functools import partial

from contestants import BenchmarkError
from driver import TOLERANCES, Turns, check_close, median_steps, take_turns
from llama_cpp_peer import FORMATS, LlamaCpp
from published_setup import DECODED, PROMPT, Setup, start_lamina
from report import figure, table

TASKS = {"decoding": f"Decoding {DECODED} tokens", "prompt": f"A prompt of {PROMPT}"}
FLASH_ATTENTION = ("on", "off")
# A contestant that rounds its weights or its cache may have this much `error_of`.
ROUNDING_ERROR = 0.1


@dataclass(frozen=True)
class Generation:
    """Both are by contestant: "Lamina", and llama.cpp with flash attention "on" and "off"."""

    task: str
    weights: str
    seconds: dict[str, float]  # for a token
    errors: dict[str, float]


def error_of(logits: list[float], exact: list[float]) -> float:
    """The norm of the error over the norm of the logits."""
    return math.dist(logits, exact) / math.hypot(*exact)


def check_rounded(who: str, logits: list[float], exact: list[float]) -> float:
    error = error_of(logits, exact)
    if not error <= ROUNDING_ERROR:
        raise BenchmarkError(f"the logits of {who} have a relative error of {error}")
    if logits.index(max(logits)) != exact.index(max(exact)):
        raise BenchmarkError(f"{who} chooses another token than llama.cpp does in float32")
    return error


def measure_smollm2(setup: Setup, task: str) -> list[Generation]:
    peer = LlamaCpp(setup)
    exact = peer.logits("float32", "exact")
    # A turn is one whole prompt or one whole run of decoding, whatever --seconds says.
    rounds = setup.options.rounds if task == "decoding" else math.ceil(setup.options.rounds / 2)
    results = []
    for weights, kind in FORMATS.items():
        errors = {
            mode: check_rounded(f"llama.cpp's {kind}", peer.logits(weights, mode), exact)
            for mode in FLASH_ATTENTION
        }
        with start_lamina(setup.smollm2("serve", weights)) as lamina:
            ours = lamina.results[task].logits
            if weights != "int8":
                check_close(
                    "the logits of Lamina and llama.cpp", ours, exact, TOLERANCES["float32"]
                )
            errors["Lamina"] = check_rounded(f"Lamina's {weights}", ours, exact)
            # Lamina's turn lies between the other two, so it is next to whichever is faster.
            turns: Turns = {
                "on": partial(peer.time, weights, "on", task),
                "Lamina": partial(lamina.time, task, 0),
                "off": partial(peer.time, weights, "off", task),
            }
            seconds = median_steps(f"SmolLM2, {task}, {weights}", take_turns(turns, rounds))
        results.append(Generation(task, weights, seconds, errors))
    return results


def smollm2_markdown(results: list[Generation]) -> str:
    def row(each: Generation) -> dict[str, str]:
        best = min(FLASH_ATTENTION, key=lambda mode: each.seconds[mode])
        return {
            "Task": TASKS[each.task],
            "Weights": f"{each.weights}, {FORMATS[each.weights]}",
            "Lamina": figure(1 / each.seconds["Lamina"]),
            "llama.cpp": figure(1 / each.seconds[best]),
            "Its flash attention": best,
            "Lamina / llama.cpp": f"{each.seconds[best] / each.seconds['Lamina']:.2f}",
            "Lamina's error": f"{each.errors['Lamina']:.1e}",
            "llama.cpp's error": f"{each.errors[best]:.1e}",
        }

    return f"SmolLM2, in tokens a second:\n\n{table([row(each) for each in results])}"
