"""Checks that Lamina reads what NumPy writes, and that NumPy reads what Lamina writes.

usage: python tests/interop/check_npy.py PATH/TO/npy

It needs numpy.
"""

import argparse
import itertools
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

STORED = ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
ELEMENTS = ("float32", "float64", "int64", "int32", "uint8")

# An array, the version of its file, and the type that Lamina is to load it as.
Job = tuple[NDArray[np.generic], int, str]


def jobs() -> list[Job]:
    random = np.random.default_rng(0)
    found: list[Job] = []
    for number, (stored, element) in enumerate(itertools.product(STORED, ELEMENTS)):
        values = random.integers(0, 2 if stored == "b1" else 128, (5, 3, 4))
        for byte_order, arrange in itertools.product("<>", (np.asarray, np.asfortranarray)):
            found.append((arrange(values.astype(byte_order + stored)), 1 + number % 3, element))
    special = [np.nan, np.inf, -np.inf, -0.0, 6e-8, 0.1, -65504]
    found += [(np.array(special, stored), 1, "float64") for stored in ("f2", "f4", "f8")]
    found.append((np.array([-(2**63), 2**63 - 1]), 1, "int64"))
    found.append((random.standard_normal((50, 3, 4)), 1, "float32"))
    found.append((np.array(2.5), 1, "float32"))
    found.append((np.zeros((0, 3, 4)), 1, "float32"))
    found.append((np.asfortranarray(random.random((2000, 3, 4), np.float32)), 2, "float64"))
    return found


def check_exchange(program: Path, folder: Path) -> None:
    exchanged = jobs()
    words: list[str | Path] = [program]
    for number, (array, version, element) in enumerate(exchanged):
        with (folder / f"{number}.npy").open("wb") as file:
            np.lib.format.write_array(file, array, (version, 0))
        words += [element, str(array.ndim), f"{number}.npy", f"{number}_saved.npy"]
    subprocess.check_call(words, cwd=folder)
    for number, (array, _, element) in enumerate(exchanged):
        saved = np.load(folder / f"{number}_saved.npy")
        np.testing.assert_array_equal(saved, array.astype(element), strict=True)
    print(f"npy: {len(exchanged)} arrays went from NumPy to Lamina and back, as astype converts.")


def check_refusals(program: Path, folder: Path) -> None:
    arrays = {
        "Python objects": np.array([{}, None]),
        "records": np.zeros(2, [("x", "f4")]),
        '"<c8"': np.zeros(2, "c8"),
        '"<U1"': np.array(["a"]),
        "cannot hold exactly": np.array([2**24 + 1]),
        "Load it as double": np.array([1e39]),
    }
    for cause, array in arrays.items():
        np.save(folder / "bad.npy", array)
        words = [str(program), "float32", "1", "bad.npy", "unwritten.npy"]
        result = subprocess.run(words, cwd=folder, capture_output=True, text=True)
        if result.returncode != 1 or cause not in result.stderr:
            raise SystemExit(f"{array!r} should be refused for {cause}: {result.stderr}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Exchanges npy files with NumPy.")
    parser.add_argument("program", type=Path, help="npy.cpp, built")
    program = parser.parse_args().program.resolve()
    with tempfile.TemporaryDirectory() as name:
        check_exchange(program, Path(name))
        check_refusals(program, Path(name))


if __name__ == "__main__":
    main()
