"""Compiles the small models and a sample of the slow checks as one program, and runs it."""

import contextlib

import node_cases
import numpy as np
from graphs import GRAPHS, named_model
from lamina_import.errors import ImportFailure
from random_graphs import random_jobs
from running import job_against_runtime, run_jobs


def test_models_give_the_right_values(tmp_path):
    jobs = [job_against_runtime(named_model(name), f"model_{name}") for name in GRAPHS]
    jobs += random_jobs(range(8))
    # The last case of each operator is usually its least plain one.
    cases = {}
    for case in node_cases.standard_cases(node_cases.OPERATORS):
        if "zero" not in case.name and "empty" not in case.name:
            cases[case.model.graph.node[0].op_type] = case
    for name, case in cases.items():
        with contextlib.suppress(ImportFailure):
            jobs.append(node_cases.job_for(case, f"case_{name}"))
    assert len(jobs) >= len(GRAPHS) + 8 + 60
    # ONNX Runtime gives 3 elements for this short input, where the header promises 8.
    short = job_against_runtime(named_model("last_eight"), "too_short")
    short.inputs, short.expected = [[np.ones((1, 5), np.float32)]], [[np.ones((1, 8))]]
    faults = run_jobs([*jobs, short], tmp_path)
    assert "-3" in faults.pop("too_short")
    assert faults == {}
