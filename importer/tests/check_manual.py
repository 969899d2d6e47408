"""Follows docs/onnx.md as a new user would, from the PyTorch module to the running program.

usage: python importer/tests/check_manual.py FOLDER
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]


def main(folder):
    folder = Path(folder)
    folder.mkdir(parents=True)
    for name in ("export.py", "main.cpp"):
        shutil.copy(ROOT / "importer" / "example" / name, folder)
    (folder / "lamina").symlink_to(ROOT)

    page = (ROOT / "docs" / "onnx.md").read_text("utf-8")
    commands = re.findall(r"<!-- test: onnx -->\n```sh\n(.*?)```", page, re.DOTALL)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": folder, "env": os.environ | {"PATH": path}, "text": True}
    from_pytorch, from_importer, from_lamina = (
        subprocess.check_output(["sh", "-ec", block], **options) for block in commands
    )
    print(from_importer, from_lamina, sep="")

    assert "agrees with ONNX Runtime" in from_importer
    expected = (ROOT / "importer" / "example" / "digits.hpp.txt").read_text("utf-8")
    assert (folder / "digits" / "digits.hpp").read_text("utf-8") == expected

    def numbers(text):
        return np.array(re.findall(r"-?\d+\.\d+(?:e-\d+)?", text[text.index("[[") :]), float)

    logits, printed = numbers(from_pytorch), numbers(from_lamina)
    np.testing.assert_allclose(printed[:10], logits, atol=2e-4)
    np.testing.assert_allclose(printed[20:30], logits, atol=0.05)
    assert printed[-1] < printed[-2] < printed[-3], "the loss does not fall"


if __name__ == "__main__":
    main(*sys.argv[1:])
