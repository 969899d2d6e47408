"""Runs the Python of the manual, and checks that PyTorch agrees with the pages' C++.

usage: python tests/interop/check_manual.py PATH/TO/tutorial PATH/TO/scaled

It needs torch, numpy, safetensors and awk.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

ROOT = Path(__file__).resolve().parents[2]

# The variables that a page's code finds, and then leaves.
Names = dict[str, Any]


def python_blocks(page: Path) -> list[str]:
    """A block with a `source` comment above it is an excerpt, which is only compared."""
    pattern = r"(?:<!-- source: (\S+) -->\s*)?```python\n(.*?)```"
    blocks = []
    for source, block in re.findall(pattern, page.read_text("utf-8"), re.DOTALL):
        if not source:
            blocks.append(block)
            continue
        whole = "".join((ROOT / source).read_text("utf-8").split())
        for paragraph in block.split("\n\n"):
            if "".join(paragraph.split()) not in whole:
                raise SystemExit(f"this code of {page.name} is not in {source}:\n{paragraph}")
    return blocks


def run_page(page: Path, names: Names) -> Names:
    for block in python_blocks(page):
        exec(compile(block, page.name, "exec"), names)
    return names


def check_tutorial(page: Path, program: Path) -> nn.Module:
    (table,) = re.findall(r"^awk -v rows=\d+ ([^`]+)", page.read_text("utf-8"), re.MULTILINE)
    subprocess.check_call(["sh", "-c", f"awk -v rows=50000 {table}"])
    printed = subprocess.run([program], stdout=subprocess.PIPE, text=True, check=True).stdout
    logits = [float(word) for word in re.findall(r"-?\d+\.\d+", printed[printed.index("[[") :])]

    with safetensors.safe_open("throws.safetensors", "pt") as file:
        if json.loads(file.metadata()["lamina_classes"]) != ["short", "hit", "long"]:
            raise SystemExit(f"the saved metadata lacks the classes: {file.metadata()}")

    names = run_page(page, {})
    # The program prints four decimal places.
    torch.testing.assert_close(names["logits"].flatten(), torch.tensor(logits), rtol=0, atol=1e-4)
    return names["net"]


def check_files(page: Path, net: nn.Module) -> None:
    shutil.copy("throws.safetensors", "out.safetensors")
    torch.save(net.state_dict(), "model.pt")
    run_page(page, {"net": net, "path": "model.pt", "torch": torch, "safetensors": safetensors})
    for written in ("in.safetensors", "model.safetensors"):
        found = safetensors.torch.load_file(written)
        torch.testing.assert_close(found, dict(net.state_dict()), rtol=0, atol=0)


def check_extending(page: Path, program: Path) -> None:
    outputs = [float(word) for word in subprocess.check_output([program], text=True).split()]
    net = run_page(page, {})["net"]
    torch.testing.assert_close(net(torch.tensor([1, -2, 0.5, 3])), torch.tensor(outputs))


def check_comparison(page: Path) -> None:
    train = torch.utils.data.TensorDataset(torch.rand(10, 1, 28, 28), torch.arange(10))
    net = run_page(page, {"train": train})["net"]
    count = f"parameter_count == {sum(each.numel() for each in net.parameters()):,}"
    if count.replace(",", "'") not in (ROOT / "examples" / "quickstart.cpp").read_text("utf-8"):
        raise SystemExit(f"the network of {page.name} is not the quickstart's: {count}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs the manual's Python.")
    parser.add_argument("tutorial", type=Path, help="the tutorial example, built")
    parser.add_argument("scaled", type=Path, help="scaled.cpp, built")
    arguments = parser.parse_args()
    tutorial, scaled = arguments.tutorial.resolve(), arguments.scaled.resolve()

    pages = {page.name: page for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        net = check_tutorial(pages.pop("tutorial.md"), tutorial)
        check_files(pages.pop("files.md"), net)
        check_extending(pages.pop("extending.md"), scaled)
        check_comparison(pages.pop("pytorch.md"))
        for page in pages.values():
            run_page(page, {})
    print("The manual's Python ran, and PyTorch gave Lamina's outputs.")


if __name__ == "__main__":
    main()
