"""Imports ONNX models, and times their compilation, and their prediction beside ONNX Runtime.

`scripts/benchmark --imported` runs this. It needs the importer, timm, onnxscript and skl2onnx.
"""

import argparse
import importlib
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from lamina_import import output
from lamina_import.checking import program
from lamina_import.checking.check import TOLERANCE, relative_error
from lamina_import.convert import convert
from lamina_import.reading.load import read_model

HERE = Path(__file__).parent
sys.path += [str(HERE.parent), str(HERE.parents[1] / "importer" / "tests")]
FLAGS = ["-O3", "-march=native", "-DNDEBUG", f"-I{HERE}"]
MAIN = """#include "net.hpp"
#include "time_network.hpp"
int main(int, char** argv) { time_network<net::Network, net::Input>(argv); }
"""
# These are the shapes of each model's inputs. The image models were exported with a batch of 1.
IMAGE: list[tuple[int, ...]] = [(1, 3, 224, 224)]
SHAPES: dict[str, list[tuple[int, ...]]] = {
    "resnet50": IMAGE,
    "mobilenetv3": IMAGE,
    "efficientnet_b0": IMAGE,
    "vit": IMAGE,
    "unet": [(1, 3, 128, 128)],
    "tagger": [(1, 32), (16, 64)],
    "mlp": [(1, 20), (256, 20)],
    "minilm": [(1, 16), (1, 128), (8, 128)],
}


def build(model: Path, folder: Path) -> None:
    """Imports and compiles a model, and records the compiler's CPU time."""
    output.write(convert(read_model(model), "net", model.name), folder, overwrite=True)
    (folder / "main.cpp").write_text(MAIN)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    program.compile_program(folder / "main.cpp", folder / "main", FLAGS)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    (folder / "seconds").write_text(f"{seconds:.0f}")


def median_time(call: Callable[[], object], seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def random_input(name: str, type_: str, shape: tuple[int, ...]) -> Any:  # noqa: ANN401
    rng = np.random.default_rng(0)
    if type_ == "tensor(float)":
        return rng.standard_normal(shape, np.float32)
    fixed = {"attention_mask": 1, "token_type_ids": 0}
    return np.full(shape, fixed[name]) if name in fixed else rng.integers(1000, size=shape)


def without_result_shapes(model: Path) -> bytes:
    """torch.export records the example's length for an LSTM's results, and IO binding checks it."""
    proto = onnx.load(model)
    del proto.graph.value_info[:]
    for result in proto.graph.output:
        result.type.tensor_type.ClearField("shape")
    return bytes(proto.SerializeToString())


def compare(model: Path, folder: Path, shape: tuple[int, ...], options: argparse.Namespace) -> str:
    """Returns the cells of a row: both times, their ratio and the error."""
    sessions = importlib.import_module("onnx_session")
    session = sessions.open_session(without_result_shapes(model), options.threads)
    inputs = {x.name: random_input(x.name, x.type, shape) for x in session.get_inputs()}
    calls = sessions.Calls(session, inputs)
    program.write_batch(folder, 0, list(inputs.values()), is_double=False)
    files = [folder / name for name in ("main", "net.safetensors", "0.in", "0.out")]
    command = [*map(str, [*files, options.threads, options.seconds])]

    ours, theirs = [], []
    for _ in range(options.rounds):
        theirs += [median_time(call, options.seconds / 2) for call in calls.calls.values()]
        time.sleep(0.2 * (options.threads > 1))  # ONNX Runtime's threads spin for a while.
        ours.append(float(subprocess.check_output(command)))
    error = relative_error(program.read_outputs(folder, 0)[0], calls.outputs["run"])
    if error > TOLERANCE:
        raise SystemExit(f"{model.stem} differs from ONNX Runtime by {error:.1e}")
    lamina, runtime = min(ours), min(theirs)
    return f"{1e3 * lamina:.3g} | {1e3 * runtime:.3g} | {runtime / lamina:.2f} | {error:.0e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=f"any of {', '.join(SHAPES)}")
    parser.add_argument("--imported", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--build", type=Path, required=True, help="the folder to work in")
    parser.add_argument("--no-build", action="store_true", help="use the programs that are there")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=4, help="0 only builds")
    parser.add_argument("--seconds", type=float, default=0.5)
    options = parser.parse_intermixed_args()

    print("| Model | Input | Compiling (s) | Lamina (ms) | ONNX Runtime (ms) | Speed-up | Error |")
    print("| --- | --- | ---: | ---: | ---: | ---: | ---: |")
    for name in options.names or SHAPES:
        folder = options.build.absolute() / "imported" / name
        model = folder.with_suffix(".onnx")
        if not options.no_build:
            build(importlib.import_module("zoo").export(name, folder.parent), folder)
        seconds = (folder / "seconds").read_text()
        for shape in SHAPES[name] if options.rounds else []:
            cells = compare(model, folder, shape, options)
            print(f"| {name} | {shape} | {seconds} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
