"""Compares an imported model with ONNX Runtime on random inputs."""

import math
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..convert import Imported
from ..errors import ImportFailure
from ..ir.value import Array
from ..names import quoted
from ..output import targets
from . import program
from .batches import random_batches
from .reference import Reference, Rejected

BATCHES = 2
# These are fractions of the largest output. ONNX Runtime may compute a 16-bit model in 16 bits.
TOLERANCE = 1e-4
HALF_TOLERANCE = 1e-2
MAIN = """#include "network.hpp"
#include "run_network.hpp"
int main(int, char** argv) {{ {} }}
"""


def relative_error(found: Array, expected: Array) -> float:
    """Returns the largest difference, as a fraction of the largest finite expected element."""
    expected = expected.astype(np.float64)
    is_finite = np.isfinite(expected)
    if found.shape != expected.shape or not np.isfinite(found[is_finite]).all():
        return math.inf
    if not np.array_equal(found[~is_finite], expected[~is_finite], equal_nan=True):
        return math.inf
    difference = np.abs(found[is_finite] - expected[is_finite]).max(initial=0)
    return float(difference / (np.abs(expected[is_finite]).max(initial=0) or 1))


def check(model: Path, imported: Imported, folder: Path, flags: Sequence[str] = ("-O1",)) -> float:
    """Returns the largest error of the files in `folder`, or raises if that is too large."""
    reference = Reference(model, imported.graph)
    tolerance = HALF_TOLERANCE if imported.graph.has_half else TOLERANCE
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        expected = write_batches(reference, scratch)
        header, weights = targets(folder.absolute(), imported.name)
        (scratch / "network.hpp").write_bytes(header.read_bytes())
        statement = program.run_statement(imported, "argv[1]", "argv[2]")
        (scratch / "main.cpp").write_text(MAIN.format(statement))
        program.compile_program(scratch / "main.cpp", scratch / "main", flags)
        if status := subprocess.run([scratch / "main", weights, scratch]).returncode:
            raise ImportFailure(f"the check's program ended with the status {status}")
        return compare(imported, scratch, expected, tolerance)


def write_batches(reference: Reference, folder: Path) -> list[list[Array]]:
    """Writes some random batches, and returns ONNX Runtime's outputs for them."""
    examples = accepted_batches(reference)
    for number, (inputs, _) in enumerate(examples):
        program.write_batch(folder, number, inputs, reference.graph.is_double)
    return [outputs for _, outputs in examples]


def accepted_batches(reference: Reference) -> list[tuple[list[Array], list[Array]]]:
    """Returns random inputs that ONNX Runtime accepts, each with its outputs."""
    examples, reasons = [], []
    for inputs in random_batches(reference.graph):
        try:
            examples.append((inputs, reference.predict(inputs)))
        except Rejected as reason:
            reasons.append(reason)
        if len(examples) == BATCHES:
            break
    if not examples:
        raise ImportFailure(f"the check found no inputs that ONNX Runtime takes: {reasons[0]}")
    return examples


def compare(
    imported: Imported, folder: Path, expected: list[list[Array]], tolerance: float
) -> float:
    errors = []
    for number, outputs in enumerate(expected):
        found = program.read_outputs(folder, number)
        for port, ours, theirs in zip(imported.graph.outputs, found, outputs, strict=True):
            errors.append(relative_error(ours, theirs))
            if errors[-1] > tolerance:
                raise ImportFailure(
                    f"the output {quoted(port.name)} differs from ONNX Runtime's by "
                    f"{errors[-1]:.1e} of its largest element. Their shapes are {ours.shape} and "
                    f"{theirs.shape}"
                )
    return max(errors)
