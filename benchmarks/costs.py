"""What training costs besides its step: memory, and growth with the size."""

import argparse
import json
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from contestants import Lamina, Timing, listing, output_of
from driver import Turns, median_steps, python, pytorch_environment, say, take_turns
from report import duration, figure, table


def megabytes(count: int) -> str:
    return f"{figure(count / 1e6)} MB"


@dataclass(frozen=True)
class Memory:
    """Peak resident bytes."""

    workload: str
    lamina: int
    pytorch: int  # in the layout that needs least
    imported: int  # PyTorch's, before it has a network


def measure_memory(workload: str, threads: int, program: Path, isa: str) -> Memory:
    say(f"{workload}: measuring memory")
    ours = Lamina(program, workload, None, "--threads", threads).time(1e-3).memory
    peaks = []
    for layout in ("contiguous", "channels-last"):
        command = python("pytorch_memory.py", workload, layout)
        theirs = json.loads(output_of(*command, environment=pytorch_environment(threads, isa)))
        peaks.append(theirs["trained"])
        if not theirs["images"]:
            break
    return Memory(workload, ours, min(peaks), theirs["imported"])


def memory_markdown(results: list[Memory]) -> str:
    rows = [
        {
            "Workload": each.workload,
            "Lamina": megabytes(each.lamina),
            "PyTorch": megabytes(each.pytorch),
            "Lamina / PyTorch": f"{each.lamina / each.pytorch:.2f}",
            "PyTorch's import alone": megabytes(each.imported),
            "Ratio without the import": f"{each.lamina / (each.pytorch - each.imported):.2f}",
        }
        for each in results
    ]
    return f"Peak resident memory of a new process that trains:\n\n{table(rows)}"


@dataclass(frozen=True)
class Growth:
    """Both are by size: "base", "batch" and perhaps "depth"."""

    workload: str
    steps: dict[str, float]
    memory: dict[str, int]


def measure_growth(
    workload: str, program: Path, deeper: Path | None, options: argparse.Namespace
) -> Growth:
    base = listing(program, options.threads)[0]
    threads = ("--threads", base["threads"])
    sizes = {
        "base": Lamina(program, workload, None, *threads),
        "batch": Lamina(program, workload, None, *threads, "--batch", 10 * base["batch"]),
    }
    if deeper:
        sizes["depth"] = Lamina(deeper, workload, None, *threads)

    def turn(lamina: Lamina) -> Timing:
        return replace(lamina.time(options.seconds), loss=None)  # a deep network's starts high

    say(f"{workload}: timing at ten times the size")
    turns: Turns = {size: partial(turn, lamina) for size, lamina in sizes.items()}
    timings = take_turns(turns, options.rounds)
    memory = {size: max(timing.memory for timing in each) for size, each in timings.items()}
    return Growth(workload, median_steps(workload, timings), memory)


def growth_markdown(results: list[Growth]) -> str:
    def row(each: Growth) -> dict[str, str]:
        step, memory = each.steps["base"], each.memory["base"]
        cells = {"Workload": each.workload, "Step": duration(step), "Memory": megabytes(memory)}
        for size in list(each.steps)[1:]:
            cells[f"10x {size}: time"] = f"{each.steps[size] / step:.1f}"
            cells[f"10x {size}: memory"] = f"{each.memory[size] / memory:.1f}"
        return cells

    heading = "Lamina's step and peak resident memory, and how many times larger they become:"
    return f"{heading}\n\n{table([row(each) for each in results])}"
