"""Writes the files of tests/fixtures that come from PyTorch.

usage: python tests/interop/make_fixtures.py
"""

from pathlib import Path

from networks import Source, own_loop_network
from safetensors.torch import save_file
from torch import Tensor

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"


def own_loop_files() -> dict[str, dict[str, Tensor]]:
    source = Source("own_loop")
    network = own_loop_network()
    source.fill(network)
    batch = {"x": source.uniform((6, 3, 17, 23)), "y": source.labels(6, classes=5)}
    return {"own_loop_weights": network.state_dict(), "own_loop_batch": batch}


if __name__ == "__main__":
    for name, tensors in own_loop_files().items():
        save_file(tensors, FIXTURES / f"{name}.safetensors")
