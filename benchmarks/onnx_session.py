"""An ONNX Runtime session with every graph optimisation, and the two ways to call it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import onnxruntime


def open_session(model: str | bytes, threads: int = 1) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "1")
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class Calls:
    """`calls` and `outputs` are by mode. Each mode computes the session's first output."""

    def __init__(self, session: onnxruntime.InferenceSession, inputs: dict[str, Any]) -> None:
        self.inputs = inputs  # the binding only points to them
        name = session.get_outputs()[0].name
        run = partial(session.run, [name], inputs)
        first = run()[0]
        y = first * 0
        binding = session.io_binding()
        for key, array in inputs.items():
            binding.bind_cpu_input(key, array)
        binding.bind_output(name, "cpu", 0, y.dtype, y.shape, y.ctypes.data)
        bound = partial(session.run_with_iobinding, binding)
        bound()

        self.calls: dict[str, Callable[[], object]] = {"run": run, "IO binding": bound}
        self.outputs = dict(zip(self.calls, (first, y), strict=True))
