"""Runs one workload in PyTorch, as a worker of contestants.py, and writes the starting files.

usage: pytorch_worker.py WORKLOAD FOLDER THREADS DEVICE PRECISION [--no-compile]
"""

import copy
import ctypes
import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from pytorch_workloads import WORKLOADS, Poisson, Workload
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from worker import Worker

STEPS_BETWEEN_REWINDS = 20


def save_file(tensors: dict[str, torch.Tensor], path: Path) -> None:
    """Writes a safetensors file, so that the benchmark needs no package but PyTorch."""
    header = {}
    data = bytearray()
    for name, tensor in tensors.items():
        dense = tensor.contiguous()
        header[name] = {
            "dtype": {torch.float32: "F32", torch.int64: "I64"}[dense.dtype],
            "shape": list(dense.shape),
            "data_offsets": [len(data), len(data) + dense.nbytes],
        }
        data += ctypes.string_at(dense.data_ptr(), dense.nbytes)
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def backward(loss: torch.Tensor, network: nn.Module) -> None:
    """It skips the gradient of an input that only the network's own derivatives required."""
    inputs = list(network.parameters()) if isinstance(network, Poisson) else None
    torch.autograd.backward(loss, inputs=inputs)


class Start:
    """The weights and the batch that every contestant starts from."""

    def __init__(self, workload: Workload) -> None:
        torch.manual_seed(1)
        self.network = workload.network()
        self.x = (torch.randn if workload.classifies else torch.rand)(workload.batch_shape)
        # This pass also moves batch norm's statistics off their trivial first values. The
        # counter does not know the fused kernels of attention and of recurrent layers.
        with (
            FlopCounterMode(display=False) as counter,
            sdpa_kernel(SDPBackend.MATH),
            torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        ):
            outputs = self.network(self.x)
            classes = outputs.shape[1] if workload.classifies else 1
            self.y = torch.randint(classes, (len(self.x),))
            backward(workload.loss(outputs, self.y), self.network)
        self.network.zero_grad()
        self.flops = counter.get_total_flops()

    def write(self, folder: Path) -> None:
        save_file(self.network.state_dict(), folder / "weights.safetensors")
        save_file({"x": self.x, "y": self.y}, folder / "batch.safetensors")


class Session:
    """One way to train a workload. It follows session.hpp."""

    device = "cpu"
    steps_per_run = 1
    capturable = False

    def __init__(
        self, workload: Workload, start: Start, channels_last: bool, compiled: bool = False
    ) -> None:
        self.start = start
        self.network = copy.deepcopy(start.network).to(self.device)
        self.x = start.x.to(self.device)
        self.y = start.y.to(self.device)
        if channels_last:
            for parameter in self.network.parameters():
                if parameter.dim() == 4:
                    parameter.data = parameter.data.to(memory_format=torch.channels_last)
            self.x = self.x.to(memory_format=torch.channels_last)
        self.optimizer = workload.optimizer(self.network.parameters(), self.capturable)

        def forward(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            return workload.loss(self.network(x), y)

        # Without fullgraph, whatever cannot be compiled would silently run eagerly.
        self.forward = torch.compile(forward, fullgraph=True) if compiled else forward

    def step(self) -> torch.Tensor:
        self.optimizer.zero_grad()
        loss = self.forward(self.x, self.y)
        backward(loss, self.network)
        self.optimizer.step()
        return loss

    def results(self) -> dict[str, Any]:
        with torch.no_grad():
            outputs = self.network.eval()(self.x)
        parts = outputs if isinstance(outputs, tuple) else (outputs,)
        logits = [number for part in parts for number in part.flatten().tolist()]
        self.network.train()
        losses = [self.step().item() for _ in range(3)]
        random = any(isinstance(each, nn.Dropout) and each.p > 0 for each in self.network.modules())
        return {"flops": self.start.flops, "logits": logits, "losses": None if random else losses}

    def rewind(self) -> None:
        with torch.no_grad():
            pairs = zip(self.network.parameters(), self.start.network.parameters(), strict=True)
            for parameter, first in pairs:
                parameter.copy_(first)

    def wait(self) -> None:
        """Returns when the device has finished."""

    def time(self, seconds: float, least_runs: int) -> dict[str, Any]:
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < least_runs or time.perf_counter() < end:
            if len(times) * self.steps_per_run % STEPS_BETWEEN_REWINDS == 0:
                self.rewind()
                self.wait()
            before = time.perf_counter()
            for _ in range(self.steps_per_run):
                loss = self.step()
            self.wait()
            times.append((time.perf_counter() - before) / self.steps_per_run)
        return {"loss": loss.item(), "times": times}


class CudaSession(Session):
    device = "cuda"
    steps_per_run = STEPS_BETWEEN_REWINDS

    def wait(self) -> None:
        torch.cuda.synchronize()


class GraphSession(CudaSession):
    """Replays the whole step, with its update, as one CUDA graph."""

    capturable = True

    def __init__(self, workload: Workload, start: Start, channels_last: bool) -> None:
        super().__init__(workload, start, channels_last)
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


def set_up_cuda(precision: str) -> str:
    """Returns the GPU's name."""
    if not torch.cuda.is_available():
        sys.exit(f"error: PyTorch {torch.__version__} finds no GPU")
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    torch.backends.cudnn.allow_tf32 = precision == "tf32"  # it is on by default
    torch.backends.cudnn.benchmark = True
    return str(torch.cuda.get_device_name())


def set_up_cpu(threads: int) -> None:
    torch.set_flush_denormal(True)  # as Lamina does; threads that start later inherit it
    torch.set_num_threads(threads)


def main(name: str, folder: str, threads: str, device: str, precision: str, *flags: str) -> None:
    worker = Worker()
    set_up_cpu(int(threads))
    gpu = set_up_cuda(precision) if device == "cuda" else None
    workload = WORKLOADS[name]
    start = Start(workload)
    start.write(Path(folder))

    images = start.x.dim() == 4
    kinds: dict[str, type[Session]] = (
        {"eager": CudaSession, "CUDA graphs": GraphSession} if gpu else {"eager": Session}
    )
    sessions = {}
    for mode, kind in kinds.items():
        sessions[mode] = kind(workload, start, channels_last=False)
        if images:
            variant = f"{mode}, channels-last" if gpu else "channels-last"
            sessions[variant] = kind(workload, start, channels_last=True)
    results = {mode: session.results() for mode, session in sessions.items()}
    notes = []
    if gpu or "--no-compile" in flags:
        notes.append("torch.compile was left out.")
    else:
        try:
            sessions["torch.compile"] = Session(workload, start, images, compiled=True)
            results["torch.compile"] = sessions["torch.compile"].results()
        except Exception as error:  # it fails in many ways, which have no common base
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            notes.append(f"torch.compile could not run ({cause}).")

    worker.greet(torch.__version__, results, notes, gpu)
    for request in worker.requests():
        session = sessions[request["mode"]]
        session.time(request["seconds"] / 4, least_runs=2)
        worker.reply(session.time(request["seconds"], least_runs=3))


if __name__ == "__main__":
    main(*sys.argv[1:])
