"""Checks Lamina's training step against PyTorch's, then times them in turn."""

import argparse
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from contestants import Lamina, Peer, Results, listing, start_peer
from driver import (
    TOLERANCES,
    Turns,
    check_same,
    front_runners,
    median_steps,
    python,
    pytorch_environment,
    run_trials,
    say,
    take_turns,
)
from report import Measurement, PeerMeasurement

# A healthy loss of these workloads is about this many times as large as a cross-entropy.
LOSS_UNITS = {"vae": 200, "poisson": 10}


def pytorch(
    workload: str, folder: str, threads: int, options: argparse.Namespace, mkl: dict[str, str]
) -> AbstractContextManager[Peer]:
    settings = (threads, options.precision)
    command = python("pytorch_worker.py", workload, folder, *settings)
    if not options.torch_compile:
        command.append("--no-compile")
    cache = {"TORCHINDUCTOR_CACHE_DIR": str(options.build / "torch-compile" / options.isa)}
    return start_peer("PyTorch", [command], pytorch_environment(threads, options.isa) | cache | mkl)


def tolerance_for(precision: str, rounds_to_bfloat16: bool) -> float:
    """With --precision bf16, two sides that both stay in float32 must agree as closely as ever."""
    return TOLERANCES["float32" if precision == "bf16" and not rounds_to_bfloat16 else precision]


def measure_training(
    workload: str,
    threads: int,
    programs: dict[str, Path],
    options: argparse.Namespace,
    mkl: dict[str, dict[str, str]] | None = None,
    only_check_pytorch: bool = False,
) -> list[Measurement]:
    """One measurement for each build of Lamina.

    PyTorch runs with each of the settings in `mkl`. A trial picks its modes to time.
    """
    settings = ("--threads", threads, "--precision", options.precision)
    loss_unit = LOSS_UNITS.get(workload, 1)
    if only_check_pytorch:
        options = argparse.Namespace(**vars(options) | {"torch_compile": False})
    say(f"{workload}: checking that the results agree")
    with TemporaryDirectory() as folder, ExitStack() as stack:
        # PyTorch comes first, since it writes the weights and the batch that the others read.
        peers = {
            suffix: stack.enter_context(pytorch(workload, folder, threads, options, variables))
            for suffix, variables in (mkl or {"": {}}).items()
        }
        modes = {
            mode + suffix: (peer, mode) for suffix, peer in peers.items() for mode in peer.results
        }
        ours: dict[str, Results] = {}
        bfloat16: dict[str, bool] = {}
        turns: Turns = {}
        for build, program in programs.items():
            lamina = Lamina(program, workload, Path(folder), *settings)
            ours[build] = lamina.results()
            bfloat16[build] = listing(program, None, "--precision", options.precision)[0][
                "bfloat16"
            ]
            turns[build] = partial(lamina.time, options.seconds)
            for name, (peer, mode) in modes.items():
                tolerance = tolerance_for(options.precision, bfloat16[build] or "autocast" in mode)
                sides = f"{build} and PyTorch ({name})"
                check_same(sides, ours[build], peer.results[mode], tolerance)

        timed = [] if only_check_pytorch else list(modes)
        trials: dict[str, float] = {}
        if len(timed) > 2:
            brief = options.seconds / 4
            trials = run_trials(
                {name: partial(peer.trial, mode, brief) for name, (peer, mode) in modes.items()},
                loss_unit,
            )
            timed = front_runners(trials)
        for name in timed:
            peer, mode = modes[name]
            turns[name] = partial(peer.time, mode, options.seconds)
        say(f"{workload}: timing {'; '.join(turns)}")
        timings = take_turns(turns, options.rounds, loss_unit)

    steps = median_steps(workload, timings)
    notes = list(dict.fromkeys(note for each in peers.values() for note in each.notes))
    first = peers[""]
    theirs = {name: steps[name] for name in timed}
    return [
        Measurement(
            workload=workload,
            build=build,
            threads=threads,
            flops=results.flops,
            step=steps[build],
            peak=max(timing.peak for timing in timings[build]),
            bfloat16=bfloat16[build],
            peers=[PeerMeasurement(first.name, first.version, theirs, trials, notes)],
        )
        for build, results in ours.items()
    ]
