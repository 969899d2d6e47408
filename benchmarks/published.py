"""Measures published transformers and dynamic extents. scripts/benchmark runs this."""

import argparse
import os
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import published_dynamic as dynamic
from building import Compiler
from compare import Report
from contestants import BenchmarkError
from driver import add_cpu_options, parser_for, run
from llama_cpp_peer import LlamaCpp
from published_loading import WAYS, loading_markdown, measure_loading
from published_minilm import measure_minilm, minilm_markdown, onnx_files
from published_setup import Setup
from published_smollm2 import TASKS, measure_smollm2, smollm2_markdown
from report import setup as describe_setup

# Each part needs these programs of published/, and these Python packages.
PARTS: dict[str, tuple[list[str], list[str]]] = {
    "minilm": (["minilm"], ["onnx", "onnxruntime"]),
    "decoding": (["smollm2"], ["transformers", "sentencepiece"]),
    "prompt": (["smollm2"], ["transformers", "sentencepiece"]),
    "dynamic": (["minilm", "resnet"], []),
    "lengths": (["lengths"], []),
    "loading": (["minilm", "smollm2"], ["safetensors"]),
}


def parse_options() -> argparse.Namespace:
    parser = parser_for("--published", rounds=3, seconds=0.08)
    add_cpu_options(parser)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--models", type=Path)
    parser.add_argument("--llama-bench", type=Path)
    options = parser.parse_intermixed_args()
    if sys.platform != "linux":
        parser.error("it reads Linux's /proc")
    if options.isa != "native":
        parser.error("the peers cannot be held to an instruction set")
    options.parts = options.parts or list(PARTS)
    for part in options.parts:
        if part not in PARTS:
            parser.error(f"{part} is not one of the parts: {' '.join(PARTS)}")
        if missing := [name for name in PARTS[part][1] if not find_spec(name)]:
            parser.error(f"{part} needs these Python packages: {' '.join(missing)}")
    options.models = options.models or options.build / "models"
    options.threads = options.threads or len(os.sched_getaffinity(0))
    return options


def main() -> None:
    options = parse_options()
    compiler = Compiler(options)
    compiler.command.append(f"-I{options.build}/examples/published")  # it has the networks' headers
    names = [name for part in options.parts for name in PARTS[part][0]]
    programs = compiler.build_all({name: f'#include "published/{name}.cpp"\n' for name in names})
    setup = Setup(options, compiler, programs)
    tasks = [task for task in TASKS if task in options.parts]
    if options.build_only:
        if "minilm" in options.parts:
            onnx_files(setup)
        if tasks:
            setup.smollm2("serve", "float32")
            LlamaCpp(setup)
        print(*programs.values(), sep="\n")
        return

    def chosen(part: str, *workloads: str) -> list[str]:
        return list(workloads) if part in options.parts else []

    report = Report(options.json)
    machine = describe_setup(options.threads, compiler.description())
    report.add("setup", machine, f"{machine}.")
    report.measure(
        "minilm", chosen("minilm", "MiniLM"), lambda _: measure_minilm(setup), minilm_markdown
    )
    report.measure("smollm2", tasks, partial(measure_smollm2, setup), smollm2_markdown)
    report.measure(
        "dynamic",
        chosen("dynamic", "MiniLM", "resnet20"),
        partial(dynamic.measure_extents, setup),
        dynamic.extents_markdown,
    )
    report.measure(
        "lengths",
        chosen("lengths", "Predictor", "predict"),
        partial(dynamic.measure_lengths, setup),
        dynamic.lengths_markdown,
    )
    report.measure(
        "loading", chosen("loading", *WAYS), partial(measure_loading, setup), loading_markdown
    )
    if report.failed:
        raise BenchmarkError(f"there are no figures for {', '.join(report.failed)}")


if __name__ == "__main__":
    run(main)
