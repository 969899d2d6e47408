"""Runs MiniLM in ONNX Runtime, as a worker of contestants.py.

usage: onnx_minilm_worker.py FILE.onnx THREADS LENGTH...
       onnx_minilm_worker.py --fuse FILE.onnx Attention|MultiHeadAttention FUSED.onnx

The modes are the lengths. The second form rewrites a file with ONNX Runtime's optimiser for
transformers, so that each layer's attention is the named operator.
"""

import sys

import numpy as np
import onnxruntime
from onnx_session import Calls, open_session
from worker import Worker, time_calls


def fuse(file: str, operator: str, fused: str) -> None:
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.optimizer import optimize_model

    options = FusionOptions("bert")
    options.use_multi_head_attention = operator == "MultiHeadAttention"
    model = optimize_model(file, "bert", 12, 384, options, opt_level=0)
    if not model.get_nodes_by_op_type(operator):
        sys.exit(f"error: the optimiser made no {operator} of {file}")
    model.save_model_to_file(fused)


def sentence(length: int) -> dict[str, object]:
    """published/minilm.cpp makes the same tokens."""
    ids = 1000 + 97 * np.arange(length, dtype=np.int64)[None]
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def embedding(calls: Calls) -> list[float]:
    """The file ends before the pooling, so ONNX Runtime is not timed for that."""
    pooled = calls.outputs["IO binding"][0].sum(axis=0)
    return list((pooled / np.linalg.norm(pooled)).tolist())


def main(file: str, threads: str, *lengths: str) -> None:
    worker = Worker()
    session = open_session(file, int(threads))
    modes = {length: Calls(session, sentence(int(length))) for length in lengths}
    results = {length: {"logits": embedding(calls)} for length, calls in modes.items()}
    worker.greet(onnxruntime.__version__, results)
    for request in worker.requests():
        worker.reply(time_calls(modes[request["mode"]].calls["IO binding"], request["seconds"]))


if __name__ == "__main__":
    if sys.argv[1] == "--fuse":
        fuse(*sys.argv[2:])
    else:
        main(*sys.argv[1:])
