"""Runs the ONNX standard's own cases for the operators that the importer has.

usage: python importer/tests/node_cases.py FOLDER [PATTERN]

Of the cases for the 64 commonest operators, at least 95% must pass. Any other case must pass or be
refused by name, and none may give a wrong value. As in a real export, inputs that are axes, shapes
or weights become constants. A case that has no other input gets an unused one, since a model needs
one.
"""

import re
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from lamina_import.checking.reference import to_batch
from lamina_import.convert import convert
from lamina_import.errors import ImportFailure
from lamina_import.reading.load import DEFINED
from lamina_import.reading.node import TRANSLATIONS
from onnx.backend.test.loader import load_model_tests
from running import Job, run_jobs

OPERATORS = """
    Reshape Gemm Conv Add Mul Gather Transpose ReduceMean MatMul Where Softmax IsNaN Relu
    LayerNormalization GatherND Sigmoid Concat Cast And Gelu MaxPool Pow Tanh Clip AveragePool
    HardSwish HardSigmoid ConvTranspose Resize Split Sqrt Reciprocal Slice Neg Unsqueeze Expand LSTM
    Shape Squeeze Range Div Max GatherElements GreaterOrEqual LessOrEqual Constant Identity Flatten
    GlobalAveragePool BatchNormalization Sub Erf Pad ConstantOfShape Equal LeakyRelu GRU ArgMax Exp
    Log Sin Cos ReduceSum Trilu
""".split()  # noqa: SIM905
ELEMENT_TYPES = {"float32", "float64", "bool", "uint8", "int32", "int64"}
# These are the names, in the operators' definitions, of the inputs that become constants.
CONSTANTS = {"shape", "axes", "axis", "starts", "ends", "steps", "split", "pads", "roi", "scales"}
CONSTANTS |= {"sizes", "start", "limit", "delta", "repeats", "ratio", "training_mode"}
WEIGHTS = {"Conv", "ConvTranspose", "BatchNormalization", "LSTM", "GRU"}


def standard_cases(operators):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some cases overflow on purpose.
        cases = load_model_tests(kind="node")
    for case in cases:
        graph = case.model.graph
        types = [port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]]
        names = {each and onnx.helper.tensor_dtype_to_np_dtype(each).name for each in types}
        if len(graph.node) == 1 and graph.node[0].op_type in operators and names <= ELEMENT_TYPES:
            yield case


def as_array(tensor):
    is_proto = isinstance(tensor, onnx.TensorProto)
    return onnx.numpy_helper.to_array(tensor) if is_proto else np.asarray(tensor)


def constant_inputs(node):
    formal = [each.name for each in onnx.defs.get_schema(node.op_type).inputs]
    for position, (name, meaning) in enumerate(zip(node.input, formal, strict=False)):
        is_weight = node.op_type in WEIGHTS and position > 0 and meaning != "sequence_lens"
        if meaning in CONSTANTS or is_weight or node.op_type == "ConstantOfShape":
            yield name


def job_for(case, name):
    """Raises ImportFailure if the case is refused."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    graph = model.graph
    inputs, outputs = ([as_array(tensor) for tensor in each] for each in case.data_sets[0])
    feeds = dict(zip((port.name for port in graph.input), inputs, strict=True))
    for constant in feeds.keys() & constant_inputs(graph.node[0]):
        graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(constant), constant))
    if not feeds:
        feeds["unused"] = np.zeros((), np.float32)
        graph.input.append(onnx.helper.make_tensor_value_info("unused", onnx.TensorProto.FLOAT, []))

    imported = convert(model, name)
    batch = [to_batch(port, feeds[port.name]) for port in imported.graph.inputs]
    expected = [*map(to_batch, imported.graph.outputs, outputs)]
    return Job(case.name, imported, [batch], [expected], case.rtol, max(case.atol, 1e-6))


def run_cases(cases, folder):
    """Returns the message of each refused case, and the fault of each wrong one."""
    jobs, refused = [], {}
    for number, case in enumerate(cases):
        try:
            jobs.append(job_for(case, f"case{number}"))
        except ImportFailure as failure:
            refused[case.name] = " ".join(str(failure).split())
    return refused, run_jobs(jobs, folder)


def pass_rate(operators, folder, pattern):
    """Prints the results, and returns the fraction of cases that pass, or -1 after any fault."""
    # Dropout in training gives random results.
    cases = [case for case in standard_cases(operators) if "training_dropout" not in case.name]
    cases = [case for case in cases if re.search(pattern, case.name)]
    refused, wrong = run_cases(cases, folder)
    for name, message in {**refused, **wrong}.items():
        print(f"{'WRONG' if name in wrong else 'refused'} {name}: {message}")
    passed = len(cases) - len(refused) - len(wrong)
    print(f"{len(operators)} operators: {passed} of {len(cases)} pass, and {len(wrong)} are wrong")
    is_named = all(re.search(r'\w+ \("', message) for message in refused.values())
    return -1 if wrong or not is_named else passed / len(cases) if cases else 1


def main(folder, pattern=""):
    others = {*TRANSLATIONS, *DEFINED} - set(OPERATORS)
    common_rate = pass_rate(OPERATORS, Path(folder) / "common", pattern)
    other_rate = pass_rate(others, Path(folder) / "others", pattern)
    return common_rate < 0.95 or other_rate < 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
