"""Checks Lamina's training step against PyTorch's, then times them in turn."""

import argparse
from contextlib import AbstractContextManager, ExitStack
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

# A healthy loss of these workloads is about this many times as large as a cross-entropy.
LOSS_UNITS = {"vae": 200, "poisson": 10}


def pytorch(
    workload: str, folder: str, threads: int, options: argparse.Namespace, preload: Path | None
) -> AbstractContextManager[Peer]:
    settings = (threads, options.device, options.precision)
    command = python("pytorch_worker.py", workload, folder, *settings)
    if not options.torch_compile:
        command.append("--no-compile")
    environment = pytorch_environment(threads, options.isa)
    if preload:
        environment["LD_PRELOAD"] = str(preload)
    return start_peer("PyTorch", [command], environment)


def measure_training(
    workload: str,
    threads: int,
    programs: dict[str, Path],
    options: argparse.Namespace,
    preloaded: dict[str, Path] | None = None,
    only_check_pytorch: bool = False,
) -> list[Measurement]:
    """One measurement for each build of Lamina.

    PyTorch runs as it is, and again with each of the libraries in `preloaded`.
    """
    tolerance = TOLERANCES[options.precision]
    settings = ("--threads", threads, "--precision", options.precision)
    if only_check_pytorch:
        options = argparse.Namespace(**vars(options) | {"torch_compile": False})
    libraries = {"": None} | {f", {name}": path for name, path in (preloaded or {}).items()}
    say(f"{workload}: checking that the results agree")
    with TemporaryDirectory() as folder, ExitStack() as stack:
        # PyTorch comes first, since it writes the weights and the batch that the others read.
        peers = {
            suffix: stack.enter_context(pytorch(workload, folder, threads, options, library))
            for suffix, library in libraries.items()
        }
        ours: dict[str, Results] = {}
        turns: Turns = {}
        for build, program in programs.items():
            lamina = Lamina(program, workload, Path(folder), *settings)
            ours[build] = lamina.results()
            turns[build] = partial(lamina.time, options.seconds)
        labels: dict[str, str] = {}
        for suffix, peer in peers.items():
            for mode, theirs in peer.results.items():
                label = f"{peer.name} ({mode}{suffix})"
                for build, results in ours.items():
                    check_same(f"{build} and {label}", results, theirs, tolerance)
                if not only_check_pytorch:
                    labels[mode + suffix] = label
                    turns[label] = partial(peer.time, mode, options.seconds)

        say(f"{workload}: timing {', '.join(turns)}")
        timings = take_turns(turns, options.rounds, LOSS_UNITS.get(workload, 1))

    steps = median_steps(workload, timings)
    modes = {mode: steps[label] for mode, label in labels.items()}
    notes = list(dict.fromkeys(note for each in peers.values() for note in each.notes))
    return [
        Measurement(
            workload=workload,
            build=build,
            threads=threads,
            flops=results.flops,
            step=steps[build],
            peak=max(timing.peak for timing in timings[build]),
            peers=[PeerMeasurement(peer.name, peer.version, peer.gpu, modes, notes)],
        )
        for build, results in ours.items()
    ]
