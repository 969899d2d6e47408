"""Runs one workload in PyTorch, as a worker of contestants.py, and writes the starting files.

usage: pytorch_worker.py WORKLOAD FOLDER THREADS PRECISION [--no-compile]

With the precision bf16, each mode also runs under autocast. A request with "trial" set is answered
after as few steps as possible.
"""

import copy
import ctypes
import json
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from pytorch_workloads import WORKLOADS, Poisson, Workload
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from worker import Worker

STEPS_BETWEEN_REWINDS = 20
# Autocast is left out if its main operation takes this many times as long as in float32.
HOPELESS = 3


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
        self,
        workload: Workload,
        start: Start,
        channels_last: bool,
        compiled: bool = False,
        autocast: bool = False,
    ) -> None:
        self.start = start
        self.precision: Callable[[], AbstractContextManager[object]] = (
            partial(torch.autocast, self.device, torch.bfloat16, cache_enabled=not self.capturable)
            if autocast
            else nullcontext
        )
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
        with self.precision():
            loss = self.forward(self.x, self.y)
        backward(loss, self.network)
        self.optimizer.step()
        return loss

    def results(self) -> dict[str, Any]:
        with torch.no_grad(), self.precision():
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

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        trial = request.get("trial")
        if not trial:
            self.time(request["seconds"] / 4, least_runs=1)
        return self.time(request["seconds"], least_runs=1 if trial else 3)


SessionFor = Callable[[Workload, Start], Session]


def set_up_cpu(threads: int) -> None:
    torch.set_flush_denormal(True)  # as Lamina does; threads that start later inherit it
    torch.set_num_threads(threads)


def bfloat16_slowdown(images: bool) -> float:
    """How many times as long a convolution or a product takes in bfloat16, with its gradients.

    Without instructions for bfloat16 that can be hundreds, and even one step would take minutes.
    This counts the processor time of one thread, which other programs do not disturb.
    """
    shapes = [(4, 64, 14, 14), (64, 64, 3, 3)] if images else [(256, 384), (384, 384)]
    operation = torch.nn.functional.conv2d if images else torch.nn.functional.linear

    def seconds(kind: torch.dtype) -> float:
        operands = [torch.randn(shape, dtype=kind, requires_grad=True) for shape in shapes]
        dy = torch.ones_like(operation(*operands))
        clock = [time.thread_time()]
        for _ in range(4):
            torch.autograd.grad(operation(*operands), operands, dy)
            clock.append(time.thread_time())
        return min(after - before for before, after in pairwise(clock))

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    slowdown = seconds(torch.bfloat16) / seconds(torch.float32)
    torch.set_num_threads(threads)
    return slowdown


def cpu_modes(images: bool, compiles: bool, autocast: bool) -> dict[str, SessionFor]:
    kind, suffix = partial(Session, autocast=autocast), ", autocast" if autocast else ""
    modes: dict[str, SessionFor] = {f"eager{suffix}": partial(kind, channels_last=False)}
    if images:
        modes[f"channels-last{suffix}"] = partial(kind, channels_last=True)
    if compiles:
        modes[f"torch.compile{suffix}"] = partial(kind, channels_last=images, compiled=True)
    return modes


def start_modes(
    modes: dict[str, SessionFor], workload: Workload, start: Start
) -> tuple[dict[str, Session], dict[str, Any], list[str]]:
    """Each mode's session and results, and a note on each optional mode that could not run."""
    sessions, results, notes = {}, {}, []
    for mode, session_for in modes.items():
        try:
            sessions[mode] = session_for(workload, start)
            results[mode] = sessions[mode].results()
        except Exception as error:  # they fail in many ways, which have no common base
            if "torch.compile" not in mode and "autocast" not in mode:
                raise
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            notes.append(f"{mode} could not run ({cause}).")
    return sessions, results, notes


def serve(worker: Worker, sessions: dict[str, Session]) -> None:
    for request in worker.requests():
        worker.reply(sessions[request["mode"]].answer(request))


def main(name: str, folder: str, threads: str, precision: str, *flags: str) -> None:
    worker = Worker()
    set_up_cpu(int(threads))
    workload = WORKLOADS[name]
    start = Start(workload)
    start.write(Path(folder))

    images = start.x.dim() == 4
    compiles = "--no-compile" not in flags
    notes = [] if compiles else ["torch.compile was left out."]
    modes = cpu_modes(images, compiles, autocast=False)
    if precision == "bf16":
        if bfloat16_slowdown(images) < HOPELESS:
            modes |= cpu_modes(images, compiles, autocast=True)
        else:
            slow = f"{'convolution' if images else 'product'} took over {HOPELESS} times as long"
            notes.append(f"autocast was left out, since a {slow} in bfloat16 as in float32.")

    sessions, results, failures = start_modes(modes, workload, start)
    worker.greet(torch.__version__, results, notes + failures)
    serve(worker, sessions)


if __name__ == "__main__":
    main(*sys.argv[1:])
