"""Writes the files of tests/fixtures that come from PyTorch.

usage: python tests/interop/make_fixtures.py

It needs torch, numpy and safetensors. The files are committed, so the tests need none of them.
"""

import warnings
from pathlib import Path

import torch
from cases import layer_cases, loss_cases, optimizer_cases
from networks import Source, Tensors, own_loop_network
from recording import Record
from safetensors.torch import save

TESTS = Path(__file__).resolve().parent.parent


def write(stem: str, tensors: Tensors) -> None:
    path = TESTS / "fixtures" / f"{stem}.safetensors"
    size = path.write_bytes(save({name: tensor.contiguous() for name, tensor in tensors.items()}))
    print(f"{path.name}: {len(tensors)} tensors, {size} bytes")


def write_own_loop() -> None:
    source = Source("own_loop")
    network = own_loop_network()
    source.fill(network)
    write("own_loop_weights", network.state_dict())
    write("own_loop_batch", {"x": source.uniform((6, 3, 17, 23)), "y": source.labels(6, classes=5)})


def write_cases(folder: str, cases: dict[str, Record]) -> None:
    tensors: Tensors = {}
    for name, record in cases.items():
        tensors |= {f"{name}/{key}": value for key, value in record(name).items()}
    write(f"pytorch_{folder}", tensors)

    test = TESTS / folder / "pytorch_test.cpp"
    source = test.read_text(encoding="utf-8")
    if unused := [name for name in cases if f'"{name}"' not in source]:
        raise SystemExit(f"{test} has no test for {', '.join(unused)}")


def main() -> None:
    torch.set_num_threads(1)  # sums then have one order
    warnings.filterwarnings("ignore", "Implicit dimension choice")  # Softmax's default is a case
    write_own_loop()
    write_cases("layers", layer_cases())
    write_cases("losses", loss_cases())
    write_cases("optim", optimizer_cases())


if __name__ == "__main__":
    main()
