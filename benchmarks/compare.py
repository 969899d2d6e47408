"""Checks Lamina against its peers, then times them in turn. scripts/benchmark runs this."""

import argparse
import json
import math
import signal
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from contestants import BenchmarkError, Lamina, Peer, Results, Timing, output_of, start_peer
from report import Measurement, PeerMeasurement, markdown

HERE = Path(__file__).resolve().parent
TOLERANCE = 1e-4  # as a share of the largest value; the two sides sum in different orders
HEALTHY_LOSSES = (0.01, 10)  # outside these, gradients vanish or explode, which changes the time
COMPILE_FLAGS = ("-O3", "-march=native")

Turns = dict[str, Callable[[], Timing]]


def say(text: str) -> None:
    print(f"==> {text}", file=sys.stderr, flush=True)


def check_close(what: str, ours: list[float], theirs: list[float]) -> None:
    if len(ours) != len(theirs):
        raise BenchmarkError(f"{what} differ in number: {len(ours)} against {len(theirs)}")
    limit = TOLERANCE * max(map(abs, ours))
    for index, (our, their) in enumerate(zip(ours, theirs, strict=True)):
        if not abs(our - their) <= limit:
            raise BenchmarkError(f"{what} differ at index {index}: {our} against {their}")


def check_same(sides: str, ours: Results, theirs: Results) -> None:
    if ours.flops != theirs.flops:
        raise BenchmarkError(f"{sides} count {ours.flops} and {theirs.flops} FLOPs a step")
    check_close(f"the logits of {sides}", ours.logits, theirs.logits)
    if ours.losses is not None and theirs.losses is not None:
        check_close(f"the losses of {sides}", ours.losses, theirs.losses)


def take_turns(turns: Turns, rounds: int) -> dict[str, list[Timing]]:
    """Each round reverses the order of the last, so that drift favours nobody."""
    timings: dict[str, list[Timing]] = {name: [] for name in turns}
    order = list(turns)
    low, high = HEALTHY_LOSSES
    for _ in range(rounds):
        for name in order:
            timing = turns[name]()
            if not low < timing.loss < high:
                raise BenchmarkError(f"training broke down in {name}: the loss is {timing.loss}")
            timings[name].append(timing)
        order.reverse()
    return timings


def median_step(timings: list[Timing]) -> float:
    """Each round counts alike. Pooling the steps would give the fast rounds more weight."""
    return median(median(timing.times) for timing in timings)


def pytorch(
    workload: str, folder: str, threads: int, compiled: bool
) -> AbstractContextManager[Peer]:
    command = [
        sys.executable,
        "-B",
        str(HERE / "pytorch_worker.py"),
        workload,
        folder,
        str(threads),
    ]
    environment = {
        "OMP_NUM_THREADS": str(threads),
        "MKL_NUM_THREADS": str(threads),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",  # a pool of processes would not be suspended
    }
    return start_peer("PyTorch", command if compiled else [*command, "--no-compile"], environment)


def measure(program: Path, workload: str, threads: int, options: argparse.Namespace) -> Measurement:
    with TemporaryDirectory() as folder, ExitStack() as stack:
        say(f"{workload}: checking that the results agree")
        # PyTorch comes first, since it writes the weights and the batch that the others read.
        peers = [stack.enter_context(pytorch(workload, folder, threads, options.torch_compile))]
        lamina = Lamina(program, workload, Path(folder), threads)
        ours = lamina.results()
        turns: Turns = {"Lamina": partial(lamina.time, options.seconds)}
        for peer in peers:
            for mode, theirs in peer.results.items():
                check_same(f"Lamina and {label(peer, mode)}", ours, theirs)
                turns[label(peer, mode)] = partial(peer.time, mode, options.seconds)

        say(f"{workload}: timing {', '.join(turns)}")
        timings = take_turns(turns, options.rounds)

    def measured(peer: Peer) -> PeerMeasurement:
        steps = {mode: median_step(timings[label(peer, mode)]) for mode in peer.results}
        return PeerMeasurement(peer.name, peer.version, steps, peer.notes)

    return Measurement(
        workload=workload,
        threads=threads,
        flops=ours.flops,
        step=median_step(timings["Lamina"]),
        peak=max(timing.peak for timing in timings["Lamina"]),
        peers=[measured(peer) for peer in peers],
    )


def label(peer: Peer, mode: str) -> str:
    return f"{peer.name} ({mode})"


def compile_time(build: Path, source: str) -> float:
    """The seconds that the compiler takes, with the flags that lamina::lamina brings."""
    files = (build / "compiler.txt", build / "library_flags.txt")
    command = [word for file in files for word in file.read_text().splitlines() if word]
    with TemporaryDirectory() as folder:
        start = time.perf_counter()
        output_of(*command, *COMPILE_FLAGS, "-c", HERE.parent / source, "-o", Path(folder, "out.o"))
        return time.perf_counter() - start


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/benchmark", usage="%(prog)s [--help] [OPTION...] [WORKLOAD...]"
    )
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--no-torch-compile", dest="torch_compile", action="store_false")
    parser.add_argument("--no-compile-time", dest="compile_time", action="store_false")
    options = parser.parse_intermixed_args()
    for name in ("threads", "rounds", "seconds"):
        value = getattr(options, name)
        if value is not None and not 0 < value < math.inf:
            parser.error(f"--{name} needs a positive number, not {value}")
    return options


def main() -> None:
    options = parse_options()
    program = options.build / "benchmarks" / "lamina_benchmark"
    threads = ["--threads", options.threads] if options.threads else []
    listing = output_of(program, "--list", *threads, *options.workloads)
    workloads = [json.loads(line) for line in listing.splitlines()]

    measurements = [measure(program, each["name"], each["threads"], options) for each in workloads]
    print(markdown(measurements, workloads[0]["compiler"]), flush=True)

    if options.compile_time:
        source = "examples/quickstart.cpp"
        say(f"Compiling {source}")
        seconds = compile_time(options.build, source)
        print(f"\nCompiling `{source}` with `{' '.join(COMPILE_FLAGS)}` takes {seconds:.1f} s.")


if __name__ == "__main__":
    # Ending by an exception removes the workers, which cannot end themselves while suspended.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
