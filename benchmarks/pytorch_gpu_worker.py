"""Runs one workload in PyTorch on a GPU, as a worker of gpu.py, and writes the starting files.

usage: pytorch_gpu_worker.py WORKLOAD FOLDER PRECISION LOCK_FILE [--no-compile]

Several workers start at once. cuDNN chooses its algorithms by timing them, so a worker holds the
lock while it does that. With the precision bf16, every mode runs under autocast. A request with
"kernels" set is answered with what one step runs on the GPU.
"""

import fcntl
import sys
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pytorch_worker import STEPS_BETWEEN_REWINDS, Session, SessionFor, Start, serve, start_modes
from pytorch_workloads import WORKLOADS, Workload
from torch.profiler import ProfilerActivity, profile
from worker import Worker


class EagerSession(Session):
    device = "cuda"
    steps_per_run = STEPS_BETWEEN_REWINDS

    def wait(self) -> None:
        torch.cuda.synchronize()

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        if not request.get("kernels"):
            return super().answer(request)
        with profile(activities=[ProfilerActivity.CUDA]) as profiler:
            self.step()
            self.wait()
        events = [each for each in profiler.events() if each.device_type.name == "CUDA"]
        spans = [(each.time_range, each.name) for each in events]
        return {"kernels": [[s.start * 1e3, s.elapsed_us() * 1e3, name] for s, name in spans]}


class GraphSession(EagerSession):
    """Replays the whole step, with its update, as one CUDA graph."""

    capturable = True

    def __init__(self, workload: Workload, start: Start, **settings: bool) -> None:
        super().__init__(workload, start, **settings)
        # The first steps make the optimiser's state and choose cuDNN's algorithms. PyTorch
        # requires them to run on a side stream.
        stream = torch.cuda.Stream()
        self.wait()
        with torch.cuda.stream(stream):
            for _ in range(3):
                super().step()
        self.optimizer.zero_grad()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=stream):
            self.loss = super().step().detach()

        # Those steps are undone in place, so that the results that are checked are the graph's.
        self.network.load_state_dict(start.network.state_dict())
        for state in self.optimizer.state.values():
            for tensor in state.values():
                tensor.zero_()

    def step(self) -> torch.Tensor:
        self.graph.replay()
        return self.loss


def main(name: str, folder: str, precision: str, lock_file: str, *flags: str) -> None:
    worker = Worker()
    if not torch.cuda.is_available():
        sys.exit(f"error: PyTorch {torch.__version__} finds no GPU")
    torch.backends.cuda.matmul.allow_tf32 = precision != "float32"
    torch.backends.cudnn.allow_tf32 = precision != "float32"  # it is on by default
    torch.backends.cudnn.benchmark = True
    workload = WORKLOADS[name]
    start = Start(workload)
    start.write(Path(folder))
    gpu = str(torch.cuda.get_device_name())

    images = start.x.dim() == 4
    autocast = precision == "bf16"
    kinds: dict[str, type[Session]] = {"eager": EagerSession, "CUDA graphs": GraphSession}
    layouts = {"": False} | ({", channels-last": True} if images else {})
    modes: dict[str, SessionFor] = {
        mode + layout: partial(kind, channels_last=channels_last, autocast=autocast)
        for mode, kind in kinds.items()
        for layout, channels_last in layouts.items()
    }
    # This loads the libraries and their kernels, which needs no lock.
    torch.backends.cudnn.enabled = False
    EagerSession(workload, start, channels_last=False, autocast=autocast).step()
    torch.backends.cudnn.enabled = True
    with Path(lock_file).open("w") as lock:
        if any(isinstance(each, torch.nn.Conv2d) for each in start.network.modules()):
            fcntl.flock(lock, fcntl.LOCK_EX)
        sessions, results, notes = start_modes(modes, workload, start)

    if "--no-compile" in flags:
        notes.append("torch.compile was left out.")
    else:
        # cuDNN's float32 kernels prefer channels first, and those for tensor cores channels last.
        last = images and precision != "float32"
        compiled = partial(GraphSession, channels_last=last, autocast=autocast, compiled=True)
        more = start_modes({"torch.compile": compiled}, workload, start)
        sessions, results, notes = sessions | more[0], results | more[1], notes + more[2]
    worker.greet(torch.__version__, results, notes, gpu)
    serve(worker, sessions)


if __name__ == "__main__":
    main(*sys.argv[1:])
