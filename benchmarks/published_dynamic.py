"""What a dynamic extent costs: time beside a static one, and memory over many lengths."""

import json
from dataclasses import dataclass
from functools import partial

from contestants import output_of
from costs import megabytes
from driver import TOLERANCES, Turns, check_same, median_steps, say, take_turns
from published_setup import Setup, start_lamina
from report import duration, table

CALLS = 10_000


@dataclass(frozen=True)
class Extents:
    """Times are in seconds."""

    network: str
    mode: str
    dynamic: float
    static: float


def measure_extents(setup: Setup, network: str) -> list[Extents]:
    options, results = setup.options, []

    def command(task: str) -> list[object]:
        if network == "MiniLM":
            return setup.minilm(task, options.threads)
        return [setup.programs["resnet"], task, options.threads]

    for suffix, rounds in (("", 4 * options.rounds), ("-training", 2 * options.rounds)):
        with (
            start_lamina(command(f"dynamic{suffix}")) as dynamic,
            start_lamina(command(f"static{suffix}")) as static,
        ):
            for mode, found in dynamic.results.items():
                sides = f"the dynamic and the static {network} ({mode})"
                check_same(sides, found, static.results[mode], TOLERANCES["float32"])
                turns: Turns = {
                    "dynamic": partial(dynamic.time, mode, options.seconds),
                    "static": partial(static.time, mode, options.seconds),
                }
                times = median_steps(f"{network}, {mode}", take_turns(turns, rounds))
                results.append(Extents(network, mode, times["dynamic"], times["static"]))
    return results


def extents_markdown(results: list[Extents]) -> str:
    rows = [
        {
            "Network": each.network,
            "What is timed": each.mode,
            "Dynamic": duration(each.dynamic),
            "Static": duration(each.static),
            "Dynamic / static": f"{each.dynamic / each.static:.2f}",
        }
        for each in results
    ]
    return f"A dynamic extent beside the same static one:\n\n{table(rows)}"


@dataclass(frozen=True)
class Lengths:
    way: str
    resident: list[int]  # the bytes after every hundredth call


def measure_lengths(setup: Setup, way: str) -> list[Lengths]:
    say(f"{way}: making {CALLS:,} calls at random lengths")
    printed = output_of(setup.programs["lengths"], way, setup.options.threads, CALLS)
    return [Lengths(way, json.loads(printed))]


def lengths_markdown(results: list[Lengths]) -> str:
    def row(each: Lengths) -> dict[str, str]:
        after = {calls: each.resident[calls // 100 - 1] for calls in (100, 1000, CALLS)}
        return (
            {"Called through": f"`{each.way}`"}
            | {f"After {calls:,} calls": megabytes(count) for calls, count in after.items()}
            | {"Highest / after 1,000": f"{max(each.resident) / after[1000]:.2f}"}
        )

    heading = "Resident memory during calls at random lengths:"
    return f"{heading}\n\n{table([row(each) for each in results])}"
