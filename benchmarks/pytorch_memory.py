"""Prints the peak resident bytes after importing PyTorch, and after three steps of training.

usage: pytorch_memory.py WORKLOAD contiguous|channels-last

It holds nothing that training does not need, unlike pytorch_worker.py.
"""

import json
import sys
from pathlib import Path

import torch
from pytorch_workloads import WORKLOADS


def peak_memory() -> int:
    """It follows timing.hpp."""
    words = Path("/proc/self/status").read_text().split()
    return int(words[words.index("VmHWM:") + 1]) * 1024


def main(name: str, layout: str) -> None:
    imported = peak_memory()
    workload = WORKLOADS[name]
    network, x = workload.network(), torch.randn(workload.batch_shape)
    if layout == "channels-last":
        network = network.to(memory_format=torch.channels_last)
        x = x.to(memory_format=torch.channels_last)
    y = torch.zeros(len(x), dtype=torch.int64)
    optimizer = workload.optimizer(network.parameters(), False)
    for _ in range(3):
        optimizer.zero_grad()
        torch.autograd.backward(torch.nn.functional.cross_entropy(network(x), y))
        optimizer.step()
    print(json.dumps({"imported": imported, "trained": peak_memory(), "images": x.dim() == 4}))


if __name__ == "__main__":
    main(*sys.argv[1:])
