"""Measures the layers and losses that are written as functions. scripts/benchmark runs this."""

import argparse
import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from building import Compiler
from compare import Report
from contestants import BenchmarkError, Timing, listing, output_of
from driver import Turns, add_cpu_options, median_steps, parser_for, run, say, take_turns
from report import Measurement, duration, markdown, setup, table
from training import measure_training

# These are the types of traced_workloads.hpp that are compared with PyTorch.
TYPES = {"se": "SqueezeExcite", "vae": "Vae", "poisson": "Poisson"}
WORKLOADS = ("resnet20", *TYPES, "chain")


@dataclass(frozen=True)
class Chain:
    """Times are in seconds."""

    threads: int
    whole: float
    cheap: float
    alone: dict[str, float]  # by function


def measure_chain(program: Path, options: argparse.Namespace) -> list[Chain]:
    def turn(name: str) -> Timing:
        environment = {"OMP_NUM_THREADS": str(threads)}
        printed = output_of(program, name, options.seconds / 2, environment=environment)
        return Timing(**json.loads(printed))

    functions = listing(program, None)
    threads = options.threads or int(functions[0]["threads"])
    names = ["chain", "cheap", *(each["name"] for each in functions)]
    say(f"chain: timing {', '.join(names)}")
    turns: Turns = {name: partial(turn, name) for name in names}
    times = median_steps("chain", take_turns(turns, options.rounds))
    return [Chain(threads, times.pop("chain"), times.pop("cheap"), times)]


def chain_markdown(chain: Chain, compiler: str) -> str:
    rows = [
        {"Function": "The chain", "Time": duration(chain.whole)},
        {"Function": "The cheap chain", "Time": duration(chain.cheap)},
    ]
    rows += [
        {
            "Function": name,
            "Time": duration(each),
            "Chain / this": f"{chain.whole / each:.2f}",
            "Cheap chain / this": f"{chain.cheap / each:.2f}",
        }
        for name, each in chain.alone.items()
    ]
    return f"{setup(chain.threads, compiler)}. Median time of a pass over 64 MB:\n\n{table(rows)}"


def resnet_markdown(composed: Measurement, traced: Measurement, compiler: str) -> str:
    row = {
        "Workload": composed.workload,
        "Composed": duration(composed.step),
        "As a `forward`": duration(traced.step),
        "`forward` / composed": f"{traced.step / composed.step:.3f}",
    }
    return f"{setup(composed.threads, compiler)}. Median time of a training step:\n\n{table([row])}"


def parse_options() -> argparse.Namespace:
    parser = parser_for("--traced", rounds=4, seconds=0.5)
    add_cpu_options(parser)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--no-torch-compile", dest="torch_compile", action="store_false")
    parser.set_defaults(precision="float32")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.workloads if name not in WORKLOADS]:
        parser.error(f"{unknown[0]} is not one of the workloads: {' '.join(WORKLOADS)}")
    options.workloads = options.workloads or list(WORKLOADS)
    return options


def main() -> None:
    options = parse_options()
    compiler = Compiler(options)
    compared = [name for name in options.workloads if name in TYPES]
    types = {name: TYPES[name] for name in compared}
    if "resnet20" in options.workloads:
        types |= {"resnet20": "ResNet20", "resnet20-traced": "TracedResNet20"}
    programs = compiler.build_workloads(types)
    if "chain" in options.workloads:
        programs["chain"] = compiler.build("elementwise", '#include "chain.cpp"\n')
    mkl = compiler.mkl_settings()
    if options.build_only:
        print(*programs.values(), sep="\n")
        return

    def threads(name: str) -> int:
        return int(listing(programs[name], options.threads)[0]["threads"])

    def beside_pytorch(name: str) -> list[Measurement]:
        return measure_training(name, threads(name), {"Lamina": programs[name]}, options, mkl)

    def beside_composed(name: str) -> list[Measurement]:
        builds = {"composed": programs[name], "forward": programs[f"{name}-traced"]}
        return measure_training(name, threads(name), builds, options, only_check_pytorch=True)

    report = Report(options.json)
    built_by = compiler.description()
    report.measure(
        "resnet20",
        [name for name in options.workloads if name == "resnet20"],
        beside_composed,
        lambda results: resnet_markdown(results[0], results[1], built_by),
    )
    report.measure("training", compared, beside_pytorch, lambda found: markdown(found, built_by))
    report.measure(
        "chain",
        [name for name in options.workloads if name == "chain"],
        lambda name: measure_chain(programs[name], options),
        lambda results: chain_markdown(results[0], built_by),
    )
    if report.failed:
        raise BenchmarkError(f"there are no figures for {', '.join(report.failed)}")


if __name__ == "__main__":
    run(main)
