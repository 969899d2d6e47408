"""How much longer a training step takes while a second run uses the same cores."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

from contestants import Lamina, Timing
from driver import Turns, median_steps, say, take_turns
from report import duration, setup, table


@dataclass(frozen=True)
class TwoRuns:
    """Mean steps, in seconds."""

    workload: str
    threads: int  # of each run
    alone: float
    together: float


def measure_two_runs(
    workload: str, threads: int, program: Path, options: argparse.Namespace
) -> TwoRuns:
    lamina = Lamina(program, workload, None, "--threads", threads)

    def turn(runs: int) -> Timing:
        with ThreadPoolExecutor(runs) as pool:
            timings = pool.map(lamina.time, [options.seconds] * runs)
        # A median would hide the steps in which a run had to wait for a core.
        return Timing([fmean(fmean(timing.times) for timing in timings)])

    say(f"{workload}: timing one run, and two at once")
    turns: Turns = {"alone": partial(turn, 1), "together": partial(turn, 2)}
    return TwoRuns(workload, threads, **median_steps(workload, take_turns(turns, options.rounds)))


def two_runs_markdown(results: list[TwoRuns], compiler: str) -> str:
    rows = [
        {
            "Workload": each.workload,
            "Threads of each run": str(each.threads),
            "One run": duration(each.alone),
            "Two at once": duration(each.together),
            "Two / one": f"{each.together / each.alone:.2f}",
        }
        for each in results
    ]
    machine = setup(max(each.threads for each in results), compiler)
    return f"The mean training step on {machine}:\n\n{table(rows)}"
