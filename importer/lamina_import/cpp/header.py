"""Writes the header of a graph."""

import re
from dataclasses import dataclass

import numpy as np

from ..errors import ImportFailure
from ..ir import dims
from ..ir.graph import Graph, Port
from ..ir.value import Array, Kind
from ..names import clean_path, identifier, unused
from .blocks import Network, extract_blocks
from .call import CONSTANTS, ELEMENT_TYPES, Call, listed
from .forward import Forward
from .lines import string_literal, wrapped
from .paths import assign_paths
from .spelling import spell
from .structs import Body, Struct


@dataclass
class Code:
    header: str
    tensors: dict[str, Array]


def generate(graph: Graph, name: str, origin: str) -> Code:
    """`name` is the namespace, and `origin` is the name of the ONNX file."""
    network = Network(*spell(graph), graph.batch)
    tensors = assign_paths(network.calls())
    structs = extract_blocks(network, graph.classes)
    members = set(network.calls()) - set(network.inputs)
    outermost = Struct("Network", [Body.of((), network.outputs, members, network.inputs)])

    names = [identifier(port.name) or "x" for port in graph.inputs]
    if len(names) == 1 and names[0].rstrip("_0123456789") in ("input", "l_x", "args", "onnx"):
        names = ["x"]
    definitions = [_definition(struct) for struct in structs]
    definitions.append(_definition(outermost, names))
    code = "\n\n".join(definitions)
    _refuse_ambiguous(name, code + _input_type(graph.inputs, network.inputs))
    used = [name for name in CONSTANTS if re.search(rf"[ (-]{name}[ ,;)}}]", code)]
    constants = "\n".join(f"inline constexpr float {name} = {CONSTANTS[name]};" for name in used)
    sections = [
        _comment(graph, name, origin) + "\n#pragma once",
        _includes(constants + code),
        f"namespace {name} {{",
        "using namespace lamina;",
        constants,
        code,
        _input_type(graph.inputs, network.inputs),
        f"}}  // namespace {name}",
    ]
    dtype = np.float64 if graph.is_double else np.float32
    tensors = {key: np.ascontiguousarray(data, dtype) for key, data in tensors.items()}
    return Code("\n\n".join(filter(None, sections)) + "\n", tensors)


def _refuse_ambiguous(namespace: str, code: str) -> None:
    """A namespace must not have the name of a function or a type of Lamina's that its code uses."""
    code = re.sub(r'"[^"]*"', "", code)
    used = re.findall(r"(?<![\w.:])(\w+(?=[<(])|[A-Z]\w*|dynamic\b|to_end\b)", code)
    if namespace in set(used) - {"Input", "forward", *re.findall(r"struct (\w+)", code)}:
        raise ImportFailure(f"the header uses lamina::{namespace}, so choose another --name")


def _definition(struct: Struct, argument_names: list[str] | None = None) -> str:
    parameters = listed(f"Index {parameter}" for parameter in struct.parameters)
    lines = [wrapped(f"template <{parameters}>")] if parameters else []
    lines += [f"struct {struct.name} {{", *Forward(struct, argument_names).lines(), "};"]
    return "\n".join(lines)


def _includes(code: str) -> str:
    needs = {"limits": "std::numeric_limits", "tuple": "std::(tuple|get)"}
    headers = [header for header, pattern in needs.items() if re.search(pattern, code)]
    return "\n".join(
        f"#include <{header}>" for header in ["cstdint", "lamina/lamina.hpp", *headers]
    )


def _label(port: Port) -> str:
    return ".".join(clean_path([port.name])) or "input"


def _comment(graph: Graph, name: str, origin: str) -> str:
    scalar = ", lamina::Cpu, double" if graph.is_double else ""
    lines = [
        f"This network was imported from {'.'.join(clean_path([origin]))} by lamina-import.",
        "",
        f"  lamina::Model<{name}::Network, {name}::Input{scalar}> model;",
        f'  lamina::load(model, "{name}.safetensors");',
        "",
    ]
    for role, ports in (("Input", graph.inputs), ("Output", graph.outputs)):
        lines += [f"{role} {_label(port)}: {describe(port, graph)}" for port in ports]
    return "\n".join(f"// {line}".rstrip() for line in lines)


def describe(port: Port, graph: Graph) -> str:
    """Returns the element type and the shape of a batch, and how it differs from the file's."""
    value = port.value
    element = "double" if graph.is_double and value.kind is Kind.REAL else ELEMENT_TYPES[value.kind]
    shape = listed(["batch", *(n if dims.is_static(n) else "dynamic" for n in value.shape[1:])])
    notes = {0: "", None: ", where one sample is the file's whole tensor"}
    note = notes.get(port.batch_axis, f", whose batch is axis {port.batch_axis} in the file")
    return f"{element} ({shape}){note}"


def _input_type(ports: list[Port], inputs: list[Call]) -> str:
    fields = []
    for x in inputs:
        shape = f"Shape<{listed(n if dims.is_static(n) else 'dynamic' for n in x.shape[1:])}>"
        fields.append(shape if x.kind is Kind.REAL else f"Of<{ELEMENT_TYPES[x.kind]}, {shape}>")
    if len(fields) == 1:
        return f"using Input = {fields[0]};"
    labels: list[str] = []
    for port in ports:
        labels.append(unused(_label(port), labels))
    entries = [
        f"Named<{string_literal(label)}, {f}>" for label, f in zip(labels, fields, strict=True)
    ]
    start = "using Input = Inputs<"
    return start + (",\n" + " " * len(start)).join(entries) + ">;"
