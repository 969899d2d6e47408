"""How long Lamina's programs take to compile, beside a program that only uses Eigen."""

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from building import Compiler
from contestants import output_of
from driver import HERE, say
from report import table

QUICKSTART = HERE.parent / "examples" / "quickstart.cpp"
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
