"""Compiles many imported models into a few programs, since each program pays for the headers."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from lamina_import import output
from lamina_import.checking import program
from lamina_import.checking.check import accepted_batches, relative_error
from lamina_import.checking.reference import Reference
from lamina_import.convert import Imported, convert
from lamina_import.errors import ImportFailure

# The generated code must compile without any warning that the library's own tests turn on.
FLAGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"]
MODELS_IN_A_PROGRAM = 110


@dataclass
class Job:
    """An imported model, some batches of inputs, and the outputs that each should give."""

    label: str
    imported: Imported
    inputs: list[list[np.ndarray]]
    expected: list[list[np.ndarray]]
    rtol: float = 1e-4
    atol: float = 1e-5


def job_against_runtime(model, name):
    """Imports a model, and takes the expected outputs from ONNX Runtime."""
    original = model.SerializeToString()
    imported = convert(model, name)
    inputs, expected = zip(*accepted_batches(Reference(original, imported.graph)), strict=True)
    largest = max(np.abs(output).max() for outputs in expected for output in outputs)
    return Job(name, imported, inputs, expected, rtol=0, atol=1e-4 * largest)


def run_jobs(jobs, folder, optimisation="-O0", report=False):
    """Returns what is wrong with each job that fails, by its label."""
    count = -(-len(jobs) // MODELS_IN_A_PROGRAM)
    parts = [(jobs[part::count], Path(folder) / str(part)) for part in range(count)]
    results = [run_program(*part, optimisation, report) for part in parts]
    return {label: fault for faults in results for label, fault in faults.items()}


def run_program(jobs, folder, optimisation, report):
    includes, statements = ['#include "run_network.hpp"'], []
    for job in jobs:
        name = job.imported.name
        output.write(job.imported, folder / name)
        for number, inputs in enumerate(job.inputs):
            program.write_batch(folder / name, number, inputs, job.imported.graph.is_double)
        includes.append(f'#include "{name}/{name}.hpp"  // {job.label}')
        statements.append(
            program.run_statement(job.imported, f'"{name}/{name}.safetensors"', f'"{name}"')
        )
    (folder / "main.cpp").write_text("\n".join([*includes, "int main() {", *statements, "}\n"]))
    try:
        program.compile_program(folder / "main.cpp", folder / "main", [*FLAGS, optimisation])
    except ImportFailure as failure:
        return {job.label: str(failure) for job in jobs}
    subprocess.run([folder / "main"], cwd=folder, check=True)
    return {
        job.label: fault
        for job in jobs
        if (fault := fault_of(job, folder / job.imported.name, report))
    }


def fault_of(job, folder, report):
    errors = []
    try:
        for number, expected in enumerate(job.expected):
            for found, wanted in zip(program.read_outputs(folder, number), expected, strict=True):
                assert found.shape == wanted.shape, f"{found.shape} is not {wanted.shape}"
                np.testing.assert_allclose(found, wanted.astype(float), job.rtol, job.atol)
                errors.append(relative_error(found, wanted))
    except (AssertionError, ImportFailure) as fault:
        return f"{folder}: {fault}"
    if report:
        print(f"{job.label}: within {max(errors):.1e} of the largest output", flush=True)
    return None
