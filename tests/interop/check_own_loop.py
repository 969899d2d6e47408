"""Checks that PyTorch loads the file that examples/own_loop.cpp saves, and gives the same logits.

usage: python tests/interop/check_own_loop.py PATH/TO/own_loop

It needs torch, numpy and safetensors.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

import torch
from networks import Tensors, own_loop_network
from safetensors.torch import load, save
from torch import Tensor

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
CLASSES = 5
STEPS = 7  # three of `step`, and two epochs of two batches


def train(program: Path, weights: Tensors, batch: Tensors) -> tuple[Tensors, float]:
    """What the program saves, and the one logit that it prints: the first sample's first."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{name}.safetensors") for name in ("weights", "batch", "saved")]
        files[0].write_bytes(save(weights))
        files[1].write_bytes(save(batch))
        printed = subprocess.check_output([program.resolve(), *files], text=True)
        (logit,) = re.findall(r"first logit (\S+)", printed)
        return load(files[2].read_bytes()), float(logit)


def first_logits(program: Path, weights: Tensors, batch: Tensors) -> Tensor:
    """All of the first sample's. Renumbering the classes changes only which one is printed."""
    logits = []
    for first in range(CLASSES):
        head = {name: weights[name].roll(-first, 0) for name in ("7.weight", "7.bias")}
        labels = {"y": (batch["y"] - first) % CLASSES}
        logits.append(train(program, weights | head, batch | labels)[1])
    return torch.tensor(logits)


def check(program: Path, weights: Tensors, batch: Tensors) -> None:
    saved, _ = train(program, weights, batch)
    network = own_loop_network().eval()
    network.load_state_dict(saved, strict=True)
    for name, before in weights.items():
        if saved[name].dtype != before.dtype or torch.equal(saved[name], before):
            raise SystemExit(f"{name} was not trained, or was saved as another type")
    counter = "1.num_batches_tracked"
    torch.testing.assert_close(saved[counter], weights[counter] + STEPS)

    # The program prints six significant digits.
    expected = network(batch["x"])[0].detach()
    torch.testing.assert_close(
        first_logits(program, weights, batch), expected, rtol=5e-6, atol=1e-5
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Compares own_loop's saved model with PyTorch.")
    parser.add_argument("program", type=Path, help="the own_loop example, built")
    program = parser.parse_args().program

    weights = load((FIXTURES / "own_loop_weights.safetensors").read_bytes())
    batch = load((FIXTURES / "own_loop_batch.safetensors").read_bytes())
    samples = len(batch["y"])
    for first in range(samples):
        check(program, weights, {name: tensor.roll(-first, 0) for name, tensor in batch.items()})
    print(f"PyTorch loaded the saved weights and gave the same {samples * CLASSES} logits.")


if __name__ == "__main__":
    main()
