"""Runs one workload in PyTorch, as a worker of contestants.py, and writes the starting files.

usage: pytorch_worker.py WORKLOAD FOLDER THREADS [--no-compile]
"""

import copy
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import torch
from pytorch_workloads import WORKLOADS, Workload
from safetensors.torch import save_file
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

STEPS_BETWEEN_REWINDS = 20


class Start:
    """The weights and the batch that every contestant starts from."""

    def __init__(self, workload: Workload) -> None:
        torch.manual_seed(1)
        self.network = workload.network()
        self.x = torch.randn(workload.batch_shape)
        # This pass also moves batch norm's statistics off their trivial first values.
        with FlopCounterMode(display=False) as counter:
            logits = self.network(self.x)
            logits.sum().backward()
        self.network.zero_grad()
        self.flops = counter.get_total_flops()
        self.y = torch.randint(logits.shape[1], (len(logits),))

    def write(self, folder: Path) -> None:
        save_file(self.network.state_dict(), folder / "weights.safetensors")
        save_file({"x": self.x, "y": self.y}, folder / "batch.safetensors")


class Session:
    """One way to train a workload. It follows session.hpp."""

    def __init__(self, workload: Workload, start: Start, mode: str) -> None:
        self.start = start
        self.network = copy.deepcopy(start.network)
        self.x = start.x
        if mode != "eager" and self.x.dim() == 4:
            for parameter in self.network.parameters():
                if parameter.dim() == 4:
                    parameter.data = parameter.data.to(memory_format=torch.channels_last)
            self.x = self.x.to(memory_format=torch.channels_last)
        self.optimizer = workload.optimizer(self.network.parameters())

        def forward(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
            return nn.functional.cross_entropy(self.network(x), y)

        # Without fullgraph, whatever cannot be compiled would silently run eagerly.
        compiled = mode == "torch.compile"
        self.forward = torch.compile(forward, fullgraph=True) if compiled else forward

    def step(self) -> torch.Tensor:
        self.optimizer.zero_grad()
        loss = self.forward(self.x, self.start.y)
        torch.autograd.backward(loss)
        self.optimizer.step()
        return loss

    def results(self) -> dict[str, Any]:
        with torch.no_grad():
            logits = self.network.eval()(self.x).flatten().tolist()
        self.network.train()
        losses = [self.step().item() for _ in range(3)]
        random = any(isinstance(layer, nn.Dropout) for layer in self.network.modules())
        return {"flops": self.start.flops, "logits": logits, "losses": None if random else losses}

    def rewind(self) -> None:
        with torch.no_grad():
            pairs = zip(self.network.parameters(), self.start.network.parameters(), strict=True)
            for parameter, first in pairs:
                parameter.copy_(first)

    def time(self, seconds: float, least_steps: int) -> dict[str, Any]:
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < least_steps or time.perf_counter() < end:
            if len(times) % STEPS_BETWEEN_REWINDS == 0:
                self.rewind()
            before = time.perf_counter()
            loss = self.step()
            times.append(time.perf_counter() - before)
        return {"loss": loss.item(), "times": times}


def main(name: str, folder: str, threads: str, *flags: str) -> None:
    # Whatever a library prints must not mix with the replies.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    torch.set_flush_denormal(True)  # as Lamina does; threads that start later inherit it
    torch.set_num_threads(int(threads))
    workload = WORKLOADS[name]
    start = Start(workload)
    start.write(Path(folder))

    modes = ["eager", "channels-last"] if start.x.dim() == 4 else ["eager"]
    sessions = {mode: Session(workload, start, mode) for mode in modes}
    results = {mode: session.results() for mode, session in sessions.items()}
    notes = []
    if "--no-compile" in flags:
        notes.append("torch.compile was left out.")
    else:
        try:
            sessions["torch.compile"] = Session(workload, start, "torch.compile")
            results["torch.compile"] = sessions["torch.compile"].results()
        except Exception as error:  # it fails in many ways, which have no common base
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            notes.append(f"torch.compile could not run ({cause}).")

    greeting = {"version": torch.__version__, "results": results, "notes": notes}
    print(json.dumps(greeting), file=replies, flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        session = sessions[request["mode"]]
        session.time(request["seconds"] / 4, least_steps=2)
        timing = session.time(request["seconds"], least_steps=3)
        print(json.dumps(timing), file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
