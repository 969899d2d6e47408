"""Checks that random expression graphs give PyTorch's values and derivatives, in double precision.

usage: python tests/interop/check_graphs.py BUILD_FOLDER FIRST_SEED [COUNT] [OPTION...]

Each seed gives a traced layer of about 5 to 30 functions, and a second derivative. This script
writes those as C++, compiles them with CXX, and runs each in a process of its own. BUILD_FOLDER is
one that CMake has configured. It needs torch and safetensors.
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from graphs.drawing import write_graph

HERE = Path(__file__).resolve().parent
GRAPHS_IN_A_UNIT = 50


def compiler(options: argparse.Namespace) -> list[str]:
    def flags(name: str) -> list[str]:
        text: str = (options.build / f"{name}_flags.txt").read_text()
        return [word for word in text.splitlines() if word]

    # No graph reads an image or a compressed file, which would need more libraries.
    words = [word for word in flags("library") if not word.startswith("-DLAMINA_WITH_")]
    words += flags("emulator") if options.emulator else []
    words += ["-O0", "-march=native", f"-I{HERE / 'graphs'}"]
    words += ["-DGRAPHS_ARE_DYNAMIC"] if options.dynamic else []
    return [*shlex.split(os.environ.get("CXX", "c++")), *words]


def build(options: argparse.Namespace, folder: Path, pool: ThreadPoolExecutor) -> dict[int, str]:
    """Makes the program `graphs` in the folder, and returns each graph's source."""
    command = compiler(options)

    def compile_unit(source: Path) -> Path:
        output = folder / f"{source.stem}.o"
        subprocess.run([*command, "-c", source, "-o", output], check=True)
        return output

    # The compilers work while the later graphs are being drawn.
    units = [pool.submit(compile_unit, HERE / "graphs" / "main.cpp")]
    seeds = range(options.first, options.first + options.count)
    sources: dict[int, str] = {}
    for start in range(0, len(seeds), GRAPHS_IN_A_UNIT):
        group = seeds[start : start + GRAPHS_IN_A_UNIT]
        for seed in group:
            sources[seed] = write_graph(seed, options.dynamic, options.steps, folder / str(seed))
        unit = folder / f"from_{group[0]}.cpp"
        text = "\n".join(sources[seed] for seed in group)
        unit.write_text(f'#include "graph.hpp"\n\nnamespace graphs {{\n\n{text}\n}}\n')
        units.append(pool.submit(compile_unit, unit))
    objects = [unit.result() for unit in units]
    objects += [options.emulator] if options.emulator else []
    subprocess.run([*command, *objects, "-pthread", "-ldl", "-o", folder / "graphs"], check=True)
    return sources


def check(options: argparse.Namespace, folder: Path) -> None:
    def run(seed: int) -> subprocess.CompletedProcess[str]:
        command = [str(folder / "graphs"), str(seed), str(folder / str(seed))]
        return subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)

    with ThreadPoolExecutor(options.jobs) as pool:
        sources = build(options, folder, pool)
        runs = dict(zip(sources, pool.map(run, sources), strict=True))
    failed = [seed for seed, each in runs.items() if each.returncode != 0]
    for seed in failed:
        print(f"{sources[seed]}The status is {runs[seed].returncode}.")
        print(runs[seed].stdout + runs[seed].stderr)
    if failed:
        sys.exit(f"These seeds' graphs differ from PyTorch's: {' '.join(map(str, failed))}")
    print(f"{len(runs)} random graphs match PyTorch's.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("build", type=Path)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int, nargs="?", default=1)
    parser.add_argument("--dynamic", action="store_true", help="give each batch other lengths")
    parser.add_argument("--emulator", type=Path, help="run on this library of the CUDA emulator")
    parser.add_argument("--jobs", type=int, default=2, help="how many compilers run at once")
    parser.add_argument(
        "--keep", type=Path, help="leave the sources and the program in this folder"
    )
    parser.add_argument("--steps", type=int, help="stop each graph early, to shorten a failure")
    options = parser.parse_args()
    if options.count < 1 or options.jobs < 1:
        parser.error("the count and --jobs must be 1 or more")
    with tempfile.TemporaryDirectory() as scratch:
        folder: Path = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            check(options, folder.resolve())
        except (OSError, subprocess.SubprocessError) as error:
            sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
