"""Compiles and runs a program that predicts with imported networks."""

import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy

from ..convert import Imported
from ..errors import ImportFailure
from ..ir.value import Array

HERE = Path(__file__).parent
# An installed package has a copy of Lamina's headers, and a checkout has them two folders up.
LAMINA = next(filter(Path.is_dir, [HERE.parent / "include"]), HERE.parents[2] / "include")
EIGEN = ("/usr/include/eigen3", "/usr/local/include/eigen3", "/opt/homebrew/include/eigen3")


def compile_program(source: Path, program: Path, flags: Sequence[str] = ()) -> None:
    """Raises an ImportFailure with the compiler's first error."""
    command = [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *("-std=c++20", "-pthread", *flags, *shlex.split(os.environ.get("CXXFLAGS", ""))),
        *(f"-I{LAMINA}", f"-I{HERE}", *(f"-isystem{folder}" for folder in EIGEN)),
        *(str(source), "-o", str(program)),
    ]
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise ImportFailure(f"cannot run the compiler {command[0]}: {error.strerror}") from None
    if result.returncode != 0:
        lines = result.stderr.splitlines() or ["the compiler gave no message"]
        first = next((line for line in lines if "error" in line), lines[0])
        advice = "\nInstall Eigen, or add -I and its folder to CXXFLAGS" * ("Eigen/" in first)
        raise ImportFailure(f"the check does not compile: {first[:500]}{advice}")


def run_statement(imported: Imported, weights: str, folder: str) -> str:
    """Returns C++ that runs a network on the batches in a folder. The paths are C++ too."""
    name, scalar = imported.name, "double" if imported.graph.is_double else "float"
    return f"checking::run<{name}::Network, {name}::Input, {scalar}>({weights}, {folder});"


def write_batch(folder: Path, number: int, inputs: Sequence[Array], is_double: bool) -> None:
    def stored(data: Array) -> Array:
        is_real = data.dtype.kind not in "iub"
        return np.ascontiguousarray(
            data, (np.float64 if is_double else np.float32) if is_real else None
        )

    tensors = {str(position): stored(data) for position, data in enumerate(inputs)}
    safetensors.numpy.save_file(tensors, folder / f"{number}.in")


def read_outputs(folder: Path, number: int) -> list[Array]:
    """Returns the outputs for a batch, or raises the error that Lamina threw."""
    if (error := folder / f"{number}.error").exists():
        raise ImportFailure(f"the imported model threw: {error.read_text(errors='replace')}")
    numbers, outputs = np.fromfile(folder / f"{number}.out"), []
    while numbers.size:
        start = 1 + int(numbers[0])
        shape = numbers[1:start].astype(int)
        outputs.append(numbers[start : start + shape.prod()].reshape(shape))
        numbers = numbers[start + shape.prod() :]
    return outputs
