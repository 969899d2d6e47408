"""Measures the workloads in Lamina and in its peers. scripts/benchmark runs this."""

import argparse
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import compiling
import costs
from building import Compiler
from contestants import BenchmarkError, listing
from driver import add_cpu_options, parser_for, run, save_json, say
from inference import inference_markdown, measure_inference
from report import markdown
from training import measure_training
from two_runs import measure_two_runs, two_runs_markdown

# The types of workloads.hpp.
TYPES = {
    "tiny": "Tiny",
    "mlp": "Mlp",
    "wide": "Wide",
    "lenet": "LeNet",
    "convnet": "ConvNet",
    "resnet20": "ResNet20",
    "resnet18": "ResNet18",
    "transformer": "Transformer",
    "encoder": "LargeEncoder",
    "lstm": "Lstm",
}
TEN_TIMES_DEEPER = {"resnet20": "CifarResNet<30>", "transformer": "Encoder<40>"}
GROWN = ("convnet", "resnet20", "transformer")  # unless others are named
USUAL_PARTS = ("training", "inference", "memory", "compiling", "two-runs")
PARTS = (*USUAL_PARTS, "growth")

Result = TypeVar("Result")


class Report:
    """Prints and saves each part as it ends. A workload that fails does not stop the others."""

    def __init__(self, file: Path | None) -> None:
        self.file = file
        self.parts: dict[str, object] = {}
        self.failed: list[str] = []

    def add(self, part: str, results: object, text: str) -> None:
        print(f"\n{text}" if self.parts else text, flush=True)
        self.parts[part] = results
        save_json(self.file, self.parts)

    def measure(
        self,
        part: str,
        workloads: list[str],
        measure: Callable[[str], list[Result]],
        describe: Callable[[list[Result]], str],
    ) -> None:
        results: list[Result] = []
        for workload in workloads:
            try:
                results += measure(workload)
            except BenchmarkError as error:
                say(f"{workload} failed: {error}")
                self.failed.append(f"{workload} ({part})")
        if results:
            self.add(part, results, describe(results))


def measure_parts(options: argparse.Namespace, report: Report) -> None:
    parts = options.parts
    # The products of tiny are too small to gain from bfloat16.
    left_out = ["tiny"] if options.precision == "bf16" else []
    names = options.workloads or [name for name in TYPES if name not in left_out]
    grown = (options.workloads or list(GROWN)) if "growth" in parts else []
    needed = grown if set(parts) <= {"growth", "compiling"} else names
    types = {name: TYPES[name] for name in needed}
    types |= {f"{name}-deep": kind for name, kind in TEN_TIMES_DEEPER.items() if name in grown}
    compiler = Compiler(options)
    programs = compiler.build_workloads(types, predicts="inference" in parts)
    mkl = compiler.mkl_settings()
    if options.build_only:
        print(*programs.values(), sep="\n")
        return
    threads = {name: listing(programs[name], options.threads)[0]["threads"] for name in needed}
    built_by = compiler.description()

    def part(
        name: str,
        workloads: list[str],
        measure: Callable[[str], Any],
        describe: Callable[[list[Any]], str],
    ) -> None:
        if name in parts:
            report.measure(name, workloads, lambda workload: [measure(workload)], describe)

    if "training" in parts:
        report.measure(
            "training" if options.precision == "float32" else f"training in {options.precision}",
            names,
            lambda name: measure_training(
                name, threads[name], {"Lamina": programs[name]}, options, mkl
            ),
            lambda results: markdown(results, built_by, options.precision),
        )
    part(
        "inference",
        names,
        lambda name: measure_inference(name, programs[name], options),
        lambda results: inference_markdown(results, built_by),
    )
    part(
        "memory",
        names,
        lambda name: costs.measure_memory(name, threads[name], programs[name], options.isa),
        costs.memory_markdown,
    )
    part(
        "growth",
        grown,
        lambda name: costs.measure_growth(
            name, programs[name], programs.get(f"{name}-deep"), options
        ),
        costs.growth_markdown,
    )
    part(
        "two-runs",
        names,
        lambda name: measure_two_runs(name, threads[name], programs[name], options),
        lambda results: two_runs_markdown(results, built_by),
    )
    if "compiling" not in parts:
        return
    if not options.compilers:
        times = compiling.measure_compiling(compiler, options.rounds)
        report.add("compiling", times, compiling.compiling_markdown(times, built_by))
    report.measure(
        "compiling the traced examples",
        options.compilers or list(filter(compiling.program_of, compiling.COMPILERS)),
        lambda name: [compiling.measure_forward(name, compiler, options.rounds)],
        lambda results: compiling.forward_markdown(results, compiler.flags),
    )


def obstacle(part: str, options: argparse.Namespace) -> str | None:
    """Why a part cannot be measured."""
    if options.precision != "float32" and part != "training":
        return "it is for float32"
    if part in ("memory", "growth") and sys.platform != "linux":
        return "it reads Linux's /proc"
    if part == "inference" and options.isa != "native":
        return "ONNX Runtime cannot be held to an instruction set"
    if part == "inference" and not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        return "it needs the Python packages onnx, onnxscript and onnxruntime"
    return None


def parse_options() -> argparse.Namespace:
    parser = parser_for("", rounds=4, seconds=0.5)
    add_cpu_options(parser)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--device", choices=["cpu"])
    parser.add_argument("--precision", choices=("float32", "bf16"), default="float32")
    parser.add_argument("--no-torch-compile", dest="torch_compile", action="store_false")
    parser.add_argument("--with", dest="compilers", action="append", choices=compiling.COMPILERS)
    for part in PARTS:
        parser.add_argument(f"--{part}", dest="parts", action="append_const", const=part)
    options = parser.parse_intermixed_args()

    if unknown := [name for name in options.workloads if name not in TYPES]:
        parser.error(f"{unknown[0]} is not one of the workloads: {' '.join(TYPES)}")
    usual = options.precision == "float32"
    asked = options.parts or (USUAL_PARTS if usual else ["training"])
    for part in asked:
        if reason := obstacle(part, options):
            if options.parts:
                parser.error(f"--{part} cannot be measured: {reason}")
            say(f"Leaving out {part}: {reason}")
    options.parts = [part for part in asked if not obstacle(part, options)]
    return options


def main() -> None:
    options = parse_options()
    report = Report(options.json)
    measure_parts(options, report)
    if report.failed:
        raise BenchmarkError(f"there are no figures for {', '.join(report.failed)}")


if __name__ == "__main__":
    run(main)
