"""Checks Lamina's training step against PyTorch's, then times them in turn."""

import argparse
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from contestants import Lamina, Peer, Results, start_peer
from driver import (
    TOLERANCES,
    Turns,
    check_same,
    median_steps,
    python,
    pytorch_environment,
    say,
    take_turns,
)
from report import Measurement, PeerMeasurement


def pytorch(
    workload: str, folder: str, threads: int, options: argparse.Namespace
) -> AbstractContextManager[Peer]:
    settings = (threads, options.device, options.precision)
    command = python("pytorch_worker.py", workload, folder, *settings)
    if not options.torch_compile:
        command.append("--no-compile")
    return start_peer("PyTorch", [command], pytorch_environment(threads, options.isa))


def label(peer: Peer, mode: str) -> str:
    return f"{peer.name} ({mode})"


def measure_training(
    workload: str, threads: int, programs: dict[str, Path], options: argparse.Namespace
) -> list[Measurement]:
    """One measurement for each build of Lamina."""
    tolerance = TOLERANCES[options.precision]
    settings = ("--threads", threads, "--precision", options.precision)
    say(f"{workload}: checking that the results agree")
    # PyTorch comes first, since it writes the weights and the batch that the others read.
    with TemporaryDirectory() as folder, pytorch(workload, folder, threads, options) as peer:
        ours: dict[str, Results] = {}
        turns: Turns = {}
        for build, program in programs.items():
            lamina = Lamina(program, workload, Path(folder), *settings)
            ours[build] = lamina.results()
            turns[build] = partial(lamina.time, options.seconds)
        for mode, theirs in peer.results.items():
            for build, results in ours.items():
                check_same(f"{build} and {label(peer, mode)}", results, theirs, tolerance)
            turns[label(peer, mode)] = partial(peer.time, mode, options.seconds)

        say(f"{workload}: timing {', '.join(turns)}")
        timings = take_turns(turns, options.rounds)

    steps = median_steps(workload, timings)
    modes = {mode: steps[label(peer, mode)] for mode in peer.results}
    return [
        Measurement(
            workload=workload,
            build=build,
            threads=threads,
            flops=results.flops,
            step=steps[build],
            peak=max(timing.peak for timing in timings[build]),
            peers=[PeerMeasurement(peer.name, peer.version, peer.gpu, modes, peer.notes)],
        )
        for build, results in ours.items()
    ]
