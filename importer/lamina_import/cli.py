"""Defines the command `lamina-import`."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from . import output
from .checking.check import check
from .convert import convert
from .cpp.header import describe
from .errors import ImportFailure
from .names import GLOBAL_NAMES, KEYWORDS, MACROS, quoted
from .reading.load import read_model


def namespace(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", text):
        raise argparse.ArgumentTypeError("it must be letters, digits and single underscores")
    if text in KEYWORDS | MACROS | GLOBAL_NAMES:
        raise argparse.ArgumentTypeError(f"{text} already has a meaning in C++")
    return text


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="lamina-import",
        description="Turns an ONNX model into a C++ header and a weights file for Lamina.",
    )
    add = parser.add_argument
    add("model", type=Path, help="the ONNX file")
    add("--out", type=Path, default=Path(), metavar="DIR", help="where to write (default: here)")
    add(
        "--name",
        type=namespace,
        default="net",
        help="the namespace and the files' name (default: net)",
    )
    add("--force", action="store_true", help="replace NAME.hpp and NAME.safetensors if they exist")
    add(
        "--check",
        action="store_true",
        help="compile the result with $CXX and $CXXFLAGS, and compare it with ONNX Runtime",
    )
    return parser.parse_args(arguments)


def run(options: argparse.Namespace) -> None:
    output.refuse_existing(options.out, options.name, options.force)
    imported = convert(read_model(options.model), options.name, options.model.name)
    output.write(imported, options.out, options.force)

    header, weights = output.targets(options.out, options.name)
    numbers = sum(tensor.size for tensor in imported.tensors.values())
    print(f"Wrote {header} ({len(imported.header.splitlines())} lines)")
    print(f"Wrote {weights} ({numbers:,} numbers)")
    graph = imported.graph
    for role, ports in (("input", graph.inputs), ("output", graph.outputs)):
        for port in ports:
            print(f"  {role} {quoted(port.name)}: {describe(port, graph)}", flush=True)
    if options.check:
        error = check(options.model, imported, options.out)
        print(f"It agrees with ONNX Runtime within {error:.1e} of the largest output")


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        run(parse(arguments))
    except ImportFailure as failure:
        print(f"lamina-import: {failure}", file=sys.stderr)
        return 1
    return 0
