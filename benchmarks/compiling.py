"""How long Lamina's programs take to compile, beside a program that only uses Eigen."""

import copy
import re
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from building import Compiler
from contestants import BenchmarkError, output_of
from driver import HERE, say
from report import table

QUICKSTART = HERE.parent / "examples" / "quickstart.cpp"
TRACED = ("forward.cpp", "llama.cpp")  # these examples are compared with the quickstart
# These are the programs to look for, for each row of that comparison.
COMPILERS = {
    "g++": ["g++"],
    "clang": ["clang++-19", "clang++"],
    "nvcc": ["nvcc"],
    "nvcc-cuda": ["nvcc"],
}
NVCC_FLAGS = ["-x", "cu", "-arch=sm_90", "--expt-relaxed-constexpr", "-DLAMINA_WITH_CUDA"]
MODEL_TYPE = r"(Model<\w+, (?:Shape<[\d, ]+>|Of<[\w:]+, Shape<dynamic>>))>"
EIGEN = "Multiplying two `Eigen::MatrixXf`"
REBUILD = "The quickstart after an edit, with `lamina::precompiled`"
HEADER_ONLY: dict[str, tuple[Path, list[str]]] = {
    "An MLP that trains with `fit`, header-only": (HERE / "fit.cpp", ["-DLAMINA_WORKLOAD=Mlp"]),
    "The quickstart, header-only": (QUICKSTART, []),
    "resnet20 with `fit`, header-only": (HERE / "fit.cpp", ["-DLAMINA_WORKLOAD=ResNet20"]),
}


@dataclass(frozen=True)
class CompileTimes:
    seconds: dict[str, float]  # the median for each program
    first_build: float  # of the quickstart with lamina::precompiled, on one core


def time_build(project: Path, target: str) -> float:
    """Edits the target's source, and returns the seconds that CMake takes to compile and link."""
    with (project / f"{target}.cpp").open("a") as source:
        source.write(f"static_assert({time.time_ns()} > 0);\n")
    start = time.perf_counter()
    output_of("cmake", "--build", project / "build", "--target", target, "--parallel", 1)
    return time.perf_counter() - start


def measure_compiling(compiler: Compiler, rounds: int) -> CompileTimes:
    with TemporaryDirectory() as folder:
        project = Path(shutil.copytree(HERE / "rebuild", Path(folder, "project")))
        shutil.copy(QUICKSTART, project)
        settings = {
            "LAMINA": HERE.parent,
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_CXX_COMPILER": ";".join(compiler.program),
            "CMAKE_CXX_FLAGS": " ".join(compiler.flags),
        }
        definitions = [f"-D{name}={value}" for name, value in settings.items()]
        output_of("cmake", "-S", project, "-B", project / "build", *definitions)
        say("Compiling: lamina::precompiled")
        first_build = time_build(project, "quickstart")

        jobs: dict[str, Callable[[], float]] = {
            EIGEN: partial(time_build, project, "eigen_product"),
            REBUILD: partial(time_build, project, "quickstart"),
        }
        for name, (source, flags) in HEADER_ONLY.items():
            jobs[name] = partial(compiler.time, source, *flags)
        times: dict[str, list[float]] = {name: [] for name in jobs}
        for number in range(rounds):
            say(f"Compiling: round {number + 1} of {rounds}")
            for name, job in jobs.items():
                times[name].append(job())
    return CompileTimes({name: median(each) for name, each in times.items()}, first_build)


def compiling_markdown(times: CompileTimes, compiler: str) -> str:
    rows = [
        {"Program": name, "Time": f"{each:.1f} s", "Ratio": f"{each / times.seconds[EIGEN]:.2f}"}
        for name, each in times.seconds.items()
    ]
    return (
        f"Compiling with {compiler}:\n\n{table(rows)}\n\n"
        f"The first build with `lamina::precompiled` takes {times.first_build:.0f} s on one core."
    )


@dataclass(frozen=True)
class ForwardTimes:
    """These are the median seconds for each program, header-only."""

    compiler: str
    quickstart: float
    traced: dict[str, float]  # by file


def program_of(name: str) -> str | None:
    return next(filter(None, map(shutil.which, COMPILERS[name])), None)


def on_gpu(source: Path, folder: str) -> Path:
    """Copies an example, and puts Cuda in the type of each of its models."""
    text, count = re.subn(MODEL_TYPE, r"\1, Cuda>", source.read_text())
    if count == 0:
        raise BenchmarkError(f"found no model's type in {source} to put Cuda in")
    changed = Path(folder, source.name)
    changed.write_text(text)
    return changed


def measure_forward(name: str, compiler: Compiler, rounds: int) -> ForwardTimes:
    """Times the traced examples and the quickstart in turn, with the compiler of this name."""
    program = program_of(name)
    if program is None:
        raise BenchmarkError(f"found no {COMPILERS[name][-1]}")
    other = copy.copy(compiler)
    flags = compiler.command[len(compiler.program) :]
    if name.startswith("nvcc"):
        host_only = ("-march", "-isystem")
        flags = [f"-Xcompiler={word}" if word.startswith(host_only) else word for word in flags]
        flags += NVCC_FLAGS
    other.command = [program, *flags, "-DNDEBUG"]
    with TemporaryDirectory() as folder:
        sources = [QUICKSTART, *map(QUICKSTART.with_name, TRACED)]
        if name == "nvcc-cuda":
            sources = [on_gpu(source, folder) for source in sources]
        times: list[list[float]] = [[] for _ in sources]
        for number in range(rounds):
            say(f"Compiling the traced examples with {name}: round {number + 1} of {rounds}")
            for source, each in zip(sources, times, strict=True):
                each.append(other.time(source))
    quickstart, *traced = map(median, times)
    return ForwardTimes(name, quickstart, dict(zip(TRACED, traced, strict=True)))


def forward_markdown(results: list[ForwardTimes], flags: list[str]) -> str:
    rows = [
        {
            "Compiler": each.compiler,
            "Program": f"`{file}`",
            "Time": f"{seconds:.1f} s",
            "The quickstart": f"{each.quickstart:.1f} s",
            "Ratio": f"{seconds / each.quickstart:.2f}",
        }
        for each in results
        for file, seconds in each.traced.items()
    ]
    return f"Compiling header-only, with `{' '.join(flags)}`:\n\n{table(rows)}"
