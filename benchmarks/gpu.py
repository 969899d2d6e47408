"""Times training on a GPU, in Lamina and in PyTorch. scripts/benchmark --device cuda runs this.

Starting PyTorch and compiling take far longer than the timing, so several workloads start at once.
They are then timed one after another, while the others are suspended.
"""

import argparse
import re
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import compare
import traced
from contestants import BenchmarkError, Peer, output_of, start_peer
from driver import (
    TOLERANCES,
    Turns,
    check_same,
    median_steps,
    parser_for,
    positive,
    python,
    pytorch_environment,
    run,
    say,
    take_turns,
)
from report import duration, table
from training import LOSS_UNITS

WORKLOADS = (*compare.TYPES, *traced.TYPES)
MEBIBYTES_FOR_A_MATCH = 4000
WAYS = ("eager", "CUDA graphs", "torch.compile")


@dataclass(frozen=True)
class Match:
    """One workload at one precision, with both sides started."""

    workload: str
    precision: str
    lamina: Peer
    pytorch: Peer

    @property
    def title(self) -> str:
        return f"{self.workload} in {self.precision}"


def start_match(
    workload: str, precision: str, scratch: Path, stack: ExitStack, options: argparse.Namespace
) -> Match:
    program = options.build / "benchmarks" / "gpu" / workload
    if not program.exists():
        raise BenchmarkError(f"{program} was not built")
    folder = scratch / f"{workload}-{precision}"
    folder.mkdir()
    command = python("pytorch_gpu_worker.py", workload, folder, precision, scratch / "lock")
    if not options.torch_compile:
        command.append("--no-compile")
    cache = {"TORCHINDUCTOR_CACHE_DIR": str(options.build / "torch-compile")}
    # PyTorch comes first, since it writes the weights and the batch that Lamina reads.
    theirs = start_peer("PyTorch", [command], pytorch_environment(1, "native") | cache)
    pytorch = stack.enter_context(theirs)
    ours = start_peer("Lamina", [[str(program), precision, str(folder)]], {})
    return Match(workload, precision, stack.enter_context(ours), pytorch)


def check_match(match: Match) -> None:
    for mode, theirs in match.pytorch.results.items():
        sides = f"Lamina and PyTorch ({mode})"
        check_same(sides, match.lamina.results["step"], theirs, TOLERANCES[match.precision])


def time_match(match: Match, options: argparse.Namespace) -> dict[str, float]:
    turns: Turns = {"Lamina": partial(match.lamina.time, "step", options.seconds)}
    for mode in match.pytorch.results:
        turn = match.pytorch.trial if mode.startswith("eager") else match.pytorch.time
        turns[mode] = partial(turn, mode, options.seconds)
    timings = take_turns(turns, options.rounds, LOSS_UNITS.get(match.workload, 1))
    return median_steps(match.title, timings)


def row_for(match: Match, steps: dict[str, float]) -> dict[str, str]:
    """Each of PyTorch's ways to run is shown in the faster of its memory layouts."""
    ours = steps["Lamina"]
    row = {"Workload": match.workload, "Precision": match.precision, "Lamina": duration(ours)}
    best = {}
    for way in WAYS:
        if times := [step for mode, step in steps.items() if mode.startswith(way)]:
            best[way] = min(times)
        row[way] = duration(best[way]) if times else ""
    row["Eager / Lamina"] = f"{best['eager'] / ours:.2f}"
    row["Best / Lamina"] = f"{min(best.values()) / ours:.2f}"
    return row


def kernel_listing(title: str, kernels: list[tuple[float, float, str]]) -> str:
    """Each kernel's name with its total time, and then every launch in order. Times are in µs."""
    kernels = sorted(kernels)
    mangled = "\n".join(name for _, _, name in kernels)
    names = subprocess.check_output(["c++filt", "--no-params"], input=mangled, text=True)
    short = [re.sub(r"\w+::|void ", "", name)[:130] for name in names.splitlines()]
    totals: Counter[str] = Counter()
    launches = []
    for (start, nanoseconds, _), name in zip(kernels, short, strict=True):
        totals[name] += round(nanoseconds)
        launches.append(f"{(start - kernels[0][0]) / 1e3:9.1f} {nanoseconds / 1e3:7.1f} {name}")
    lines = [f"## {title}: {len(kernels)} launches, {totals.total() / 1e3:.1f} µs"]
    lines += [f"{t / 1e3:9.1f} {short.count(name):6}x {name}" for name, t in totals.most_common()]
    return "\n".join([*lines, "### Start and duration", *launches, "", ""])


def list_kernels(match: Match, steps: dict[str, float]) -> str:
    best = min(match.pytorch.results, key=lambda mode: steps[mode])
    ours = match.lamina.ask({"mode": "kernels", "seconds": 0})["kernels"]
    theirs = match.pytorch.ask({"mode": best, "kernels": True})["kernels"]
    return kernel_listing(f"{match.title}, Lamina", ours) + kernel_listing(
        f"{match.title}, PyTorch ({best})", theirs
    )


def parse_options() -> argparse.Namespace:
    parser = parser_for("", rounds=2, seconds=0.1)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--device", choices=["cuda"])
    parser.add_argument("--precision", dest="precisions", action="append", choices=TOLERANCES)
    parser.add_argument("--jobs", type=positive(int))
    parser.add_argument("--kernels", type=argparse.FileType("w", encoding="utf-8"))
    parser.add_argument("--no-torch-compile", dest="torch_compile", action="store_false")
    parser.add_argument("--no-build", action="store_true")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"{unknown[0]} is not one of the workloads: {' '.join(WORKLOADS)}")
    if options.jobs is None:
        memory = output_of("nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader")
        options.jobs = max(1, int(memory.split()[0]) // MEBIBYTES_FOR_A_MATCH)
    return options


def main() -> None:
    options = parse_options()
    cases = list(product(options.workloads or WORKLOADS, options.precisions or TOLERANCES))
    rows, failed = [], []
    notes: dict[str, list[str]] = {}
    heading = ""
    for first in range(0, len(cases), options.jobs):
        together = cases[first : first + options.jobs]
        with TemporaryDirectory() as scratch, ExitStack() as stack:
            with ThreadPoolExecutor(options.jobs) as pool:
                starts = [
                    pool.submit(start_match, *case, Path(scratch), stack, options)
                    for case in together
                ]
            for (workload, precision), started in zip(together, starts, strict=True):
                try:
                    match = started.result()
                    steps = time_match(match, options)
                    if options.kernels:
                        print(list_kernels(match, steps), file=options.kernels, flush=True)
                    check_match(match)
                except BenchmarkError as error:
                    say(f"{workload} in {precision} failed: {error}")
                    failed.append(f"{workload} in {precision}")
                    continue
                rows.append(row_for(match, steps))
                heading = f"{match.pytorch.gpu}, PyTorch {match.pytorch.version}"
                for note in match.pytorch.notes:
                    notes.setdefault(note, []).append(match.title)
    if rows:
        print(f"{heading}. Median time of a training step:\n\n{table(rows)}")
    for note, titles in notes.items():
        print(f"\nFor {', '.join(titles)}: {note}")
    if failed:
        raise BenchmarkError(f"there are no figures for {', '.join(failed)}")


if __name__ == "__main__":
    run(main)
