"""Imports whole models, and compares them with ONNX Runtime.

usage: python importer/tests/check_models.py FOLDER [NAME...]

The models are those of zoo.py. They are exported to the folder, unless they are there already.
"""

import sys
import tempfile
from dataclasses import replace

import numpy as np
import zoo
from lamina_import.checking.reference import Reference
from lamina_import.reading.load import read_model
from running import job_against_runtime, run_jobs

# Each model must contain these, in both exporters' forms, and have fewer lines than this.
EXPECTED = {
    "minilm": (
        120,
        "Repeat<6, EncoderLayer>",
        "scaled_dot_product_attention",
        "gelu(",
        "LayerNorm<",
    ),
    "resnet50": (80, '"layer4.2"', "Conv2d<4 * width, 1>"),
    "efficientnet_b0": (100, "silu("),
    "vit": (60, "Repeat<12, Block>", "scaled_dot_product_attention(q, k, v)", "gelu("),
    "tagger": (40, "LSTM<128, NumLayers<2>, Bidirectional>"),
    "gpt2": (70, "Repeat<3, ", ".approximate_tanh = true", "scaled_dot_product_attention"),
    "distilbert": (70, "Repeat<3, ", "scaled_dot_product_attention"),
    "llama": (90, "RMSNorm<", "silu(", "scaled_dot_product_attention"),
    "autoencoder": (60, "GroupNorm<2>"),
}


def with_extreme_sentences(job, path):
    """Adds MiniLM's shortest and longest inputs, and a sentence that is all padding."""
    reference = Reference(path, job.imported.graph)
    batches = []
    for length in (1, 512):
        ids = np.random.default_rng(length).integers(30522, size=(2, length))
        mask = np.ones_like(ids) * [[1], [0]]
        batches.append([ids, mask, np.zeros_like(ids)])
    expected = [*job.expected, *map(reference.predict, batches)]
    return replace(job, inputs=[*job.inputs, *batches], expected=expected)


def main(folder, *names):
    jobs, faults = [], {}
    for name in names or zoo.NAMES:
        path = zoo.export(name, folder)
        job = job_against_runtime(read_model(path), f"model_{name}")
        jobs.append(with_extreme_sentences(job, path) if name == "minilm" else job)

        header, graph = job.imported.header, job.imported.graph
        most_lines, *phrases = EXPECTED.get(name.removesuffix("_legacy"), [200])
        if len(header.splitlines()) >= most_lines or not all(each in header for each in phrases):
            faults[f"{name}'s header"] = f"it should be short, and contain {phrases}:\n{header}"
        first, second = job.expected[0][0][:2]
        if np.abs(first - second).max() < 0.01 * np.abs(first).max():
            faults[f"{name}'s output"] = "it hardly depends on the input, so it proves nothing"
        if any(port.batch_axis != 0 for port in graph.inputs + graph.outputs):
            faults[f"{name}'s batch"] = "it is not axis 0"

    with tempfile.TemporaryDirectory() as scratch:
        faults |= run_jobs(jobs, scratch, optimisation="-O1", report=True)
    for label, fault in faults.items():
        print(f"WRONG {label}: {fault}")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
