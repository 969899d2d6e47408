"""One of two single-threaded ranks in PyTorch, as a worker of contestants.py.

usage: pytorch_ddp_worker.py WORKLOAD FOLDER RANK

It writes its starting files to FOLDER/RANK. Its modes are "alone", for rank 0 only, "independent",
and one for each size of DistributedDataParallel's buckets, which are those that have results.
"""

import inspect
import sys
from datetime import timedelta
from pathlib import Path
from statistics import median
from typing import Any

import torch
from pytorch_worker import Session, Start, set_up_cpu
from pytorch_workloads import WORKLOADS, Workload
from torch import distributed, nn
from worker import Worker

RANKS = 2
BUCKET_MEBIBYTES = (25, 1)  # PyTorch's default, and Lamina's


def mean_over_ranks(mine: float) -> float:
    total = torch.tensor(mine, dtype=torch.float64)
    distributed.all_reduce(total)
    return float(total) / RANKS


class DdpSession(Session):
    def __init__(self, workload: Workload, start: Start, bucket_mebibytes: int) -> None:
        super().__init__(workload, start, channels_last=start.x.dim() == 4)
        # Unlike Lamina, it is spared from keeping batch norm's statistics the same on all ranks.
        ddp = nn.parallel.DistributedDataParallel
        renamed = "forward_sync_buffers" in inspect.signature(ddp).parameters
        unsynchronised: dict[str, Any] = {
            "forward_sync_buffers" if renamed else "broadcast_buffers": False
        }
        shared = ddp(
            self.network,
            bucket_cap_mb=bucket_mebibytes,
            gradient_as_bucket_view=True,
            static_graph=True,
            **unsynchronised,
        )
        self.forward = lambda x, y: nn.functional.cross_entropy(shared(x), y)

    def results(self) -> dict[str, Any]:
        results = super().results()
        if results["losses"] is not None:
            results["losses"] = [mean_over_ranks(loss) for loss in results["losses"]]
        return results


def time_step(session: Session, seconds: float, together: bool) -> dict[str, Any]:
    """It follows mpi/ranks.hpp."""
    agree = mean_over_ranks if together else float
    steps = max(3, int(seconds / agree(session.time(0, least_runs=2)["times"][-1])))
    if steps >= 4:
        session.time(0, least_runs=steps // 4)
    agree(0)  # a barrier
    timing = session.time(0, least_runs=steps)
    return timing | {"times": [agree(median(timing["times"]))]}


def main(name: str, folder: str, rank: str) -> None:
    worker = Worker()
    set_up_cpu(1)
    distributed.init_process_group(
        "gloo",
        init_method=f"file://{folder}/rendezvous",
        timeout=timedelta(minutes=2),
        world_size=RANKS,
        rank=int(rank),
    )
    workload = WORKLOADS[name]
    start = Start(workload)
    if int(rank) > 0:
        start.x = -start.x  # so that the losses show whether the gradients were shared
    Path(folder, rank).mkdir()
    start.write(Path(folder, rank))

    sessions: dict[str, Session] = {
        f"{size} MiB buckets": DdpSession(workload, start, size) for size in BUCKET_MEBIBYTES
    }
    results = {mode: session.results() for mode, session in sessions.items()}
    plain = Session(workload, start, channels_last=start.x.dim() == 4)
    sessions |= {"alone": plain, "independent": plain}

    worker.greet(torch.__version__, results)
    for request in worker.requests():
        mode = request["mode"]
        worker.reply(time_step(sessions[mode], request["seconds"], together=mode != "alone"))


if __name__ == "__main__":
    main(*sys.argv[1:])
