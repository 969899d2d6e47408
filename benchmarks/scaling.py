"""Times 1 and 2 ranks of Lamina and of PyTorch in turn. scripts/benchmark --scaling runs this."""

import argparse
import os
import platform
import sys
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from contestants import BenchmarkError, Lamina, listing, output_of, start_peer
from driver import (
    TOLERANCES,
    Turns,
    check_same,
    median_steps,
    parser_for,
    python,
    run,
    say,
    take_turns,
)
from scaling_report import Scaling, markdown

WORKLOADS = ("mlp", "convnet", "resnet20")
LOOPBACK = "lo0" if platform.system() == "Darwin" else "lo"
ONE_BUCKET = 2**30

# Nothing leaves this host, and a rank that waits keeps its core, whatever the caller has set.
ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_plm": "isolated",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_osc": "^ucx",
    "OMPI_MCA_oob_tcp_if_include": LOOPBACK,
    "OMPI_MCA_btl_tcp_if_include": LOOPBACK,
    "OMPI_MCA_mpi_yield_when_idle": "0",
    "OMPI_MCA_rmaps_base_oversubscribe": "0",
    "GLOO_SOCKET_IFNAME": LOOPBACK,
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
}


def job(program: Path, workload: str, folder: str, transport: str, *options: object) -> Lamina:
    """Two ranks. mpirun ties each to a core, which keeps two that spin from sharing one."""
    launcher = ("mpirun", "-n", 2, "--mca", "btl", f"self,{transport}")
    return Lamina(program, workload, Path(folder), "--threads", 1, *options, launcher=launcher)


def measure(program: Path, workload: str, options: argparse.Namespace) -> Scaling:
    with TemporaryDirectory() as folder:
        ranks = partial(job, program, workload, folder)
        averaged = ("--ranks", "averaged")
        # In the order of their turns, which puts those that are compared close together.
        ours = {
            "TCP, one bucket": ranks("tcp", *averaged, "--bucket-bytes", ONE_BUCKET),
            "TCP": ranks("tcp", *averaged),
            "TCP, compressed": ranks("tcp", *averaged, "--compress"),
            "independent": ranks("vader", "--ranks", "independent"),
            "1 rank": Lamina(program, workload, Path(folder, "0"), "--threads", 1),
            "2 ranks": ranks("vader", *averaged),
        }
        say(f"{workload}: checking that the results on 2 ranks agree")
        worker = python("pytorch_ddp_worker.py", workload, folder)
        with start_peer("PyTorch", [[*worker, "0"], [*worker, "1"]], {}) as peer:
            results = ours["2 ranks"].results()
            for mode, theirs in peer.results.items():
                check_same(f"Lamina and DDP ({mode})", results, theirs, TOLERANCES["float32"])

            turns: Turns = {
                name: partial(each.time, options.seconds) for name, each in ours.items()
            }
            for mode in peer.results:
                turns[f"PyTorch, {mode}"] = partial(peer.time, mode, options.seconds)
            turns["PyTorch, 1 rank"] = partial(peer.time, "alone", options.seconds, ranks=1)
            turns["PyTorch, independent"] = partial(peer.time, "independent", options.seconds)
            say(f"{workload}: timing")
            timings = take_turns(turns, options.rounds)

    steps = median_steps(workload, timings)
    best = min(peer.results, key=lambda mode: steps[f"PyTorch, {mode}"])
    return Scaling(
        workload=workload,
        batch=timings["2 ranks"][0].batch,
        gradient_bytes=timings["2 ranks"][0].gradient_bytes,
        steps=steps | {"PyTorch, 2 ranks": steps[f"PyTorch, {best}"]},
        allreduce=median(timing.allreduce for timing in timings["2 ranks"]),
        tcp_allreduce=median(timing.allreduce for timing in timings["TCP"]),
        pytorch=peer.version,
        ddp_mode=best,
    )


def parse_options() -> argparse.Namespace:
    parser = parser_for("--scaling", rounds=4, seconds=0.6)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--quick", action="store_true")
    if parser.parse_intermixed_args().quick:
        parser.set_defaults(rounds=1, seconds=0.05)
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"{unknown[0]} is not one of the workloads: {' '.join(WORKLOADS)}")
    return options


def main() -> None:
    options = parse_options()
    program = options.build / "benchmarks" / "lamina_benchmark"
    compiler = listing(program, None, WORKLOADS[0])[0]["compiler"]
    if (len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()) == 1:
        raise BenchmarkError("two ranks need two cores, and there is one")
    mpi = output_of("mpirun", "--version").partition("\n")[0]
    if "Open MPI" not in mpi and "OpenRTE" not in mpi:
        raise BenchmarkError(
            f"the transports are chosen with Open MPI's options, but this is {mpi}"
        )
    os.environ.update(ENVIRONMENT)

    scalings = [measure(program, name, options) for name in options.workloads or WORKLOADS]
    if options.quick:
        print("This quick run only shows that the benchmark works. Do not quote its figures.\n")
    print(markdown(scalings, compiler, f"Open MPI {mpi.split()[-1]}"))


if __name__ == "__main__":
    run(main)
