"""Checks that imported networks fine-tune, with a first update equal to PyTorch's.

usage: python importer/tests/check_training.py FOLDER
"""

import subprocess
import sys
from pathlib import Path

import modules
import numpy as np
import safetensors.numpy
import torch
import zoo
from lamina_import import output
from lamina_import.checking import program
from lamina_import.convert import convert
from lamina_import.reading.load import read_model
from running import FLAGS

LEARNING_RATE = 0.1
NO_DROPOUT = {"attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0}
# Each model has the exporter's options. Only without optimisation does a file keep its batch norms.
MODELS = {
    "vit": (zoo.from_timm("vit_tiny_patch16_224", 32, img_size=32, depth=2, num_classes=5), {}),
    "tagger": (
        zoo.Entry(lambda: modules.Tagger(16), {"tokens": torch.randint(9, (2, 7))}, zoo.TEXT),
        {},
    ),
    "gpt2": (zoo.from_transformers("GPT2LMHeadModel", zoo.NO_CACHE, **zoo.SMALL, **NO_DROPOUT), {}),
    "unet": (
        zoo.Entry(lambda: modules.UNet(4), {"image": torch.randn(1, 3, 8, 12)}),
        {"optimize": False},
    ),
}
PROGRAM = """
template <class Network, class Input>
void train(const std::string& folder) {
  lamina::Model<Network, Input> model;
  lamina::load(model, folder + "/" + folder + ".safetensors");
  const auto x = checking::BatchOf<Input, float>::read(lamina::SafeTensorsFile{folder + "/0.in"});
  using Target = checking::BatchOf<typename decltype(model)::Output, float>;
  const auto y = Target::read(lamina::SafeTensorsFile{folder + "/1.in"});
  lamina::Trainer{model, lamina::MSELoss{}, lamina::SGD{.lr = LEARNING_RATE}}.step(x, y);
  lamina::save(model, folder + "/updated.safetensors");
}
"""


def state_of(module):
    return {name: tensor.numpy().copy() for name, tensor in module.state_dict().items()}


def prepare(name, folder):
    """Imports a model and writes a batch. Returns PyTorch's tensors before and after one step."""
    entry, options = MODELS[name]
    module, path = zoo.with_noise(entry), folder / f"{name}.onnx"
    zoo.export_module(module, entry, path, **options)
    output.write(convert(read_model(path), name), folder / name)

    # The batch has three samples, which is not what the model was exported with.
    inputs = [x[[0, -1, 0]] for x in entry.inputs.values()]
    inputs = [torch.randn_like(x) if x.is_floating_point() else x for x in inputs]
    before = state_of(module)
    predictions = module.train()(*inputs)
    target = torch.randn(predictions.shape)
    torch.nn.functional.mse_loss(predictions, target).backward()
    torch.optim.SGD(module.parameters(), LEARNING_RATE).step()
    program.write_batch(folder / name, 0, [x.numpy() for x in inputs], is_double=False)
    program.write_batch(folder / name, 1, [target.numpy()], is_double=False)
    return before, state_of(module)


def update_error(name, folder, before, after):
    """Returns the largest error of any element's update, as a fraction of the largest update."""
    imported = safetensors.numpy.load_file(folder / name / f"{name}.safetensors")
    updated = safetensors.numpy.load_file(folder / name / "updated.safetensors")
    # A tied weight has two names in PyTorch, and one in Lamina.
    missing = {key for key in before if key not in imported and "num_batches" not in key}
    assert missing <= {"model.transformer.wte.weight", "model.lm_head.weight"} and len(missing) < 2
    errors, changes = [], []
    for key, start in imported.items():
        # GPT-2 stores its matrices the other way round from a Linear.
        is_transposed = not np.array_equal(start, before[key])
        found = (updated[key] - start).T if is_transposed else updated[key] - start
        changes.append(np.abs(after[key] - before[key]).max())
        errors.append(np.abs(found - (after[key] - before[key])).max())
    return max(errors) / max(changes)


def main(folder):
    folder = Path(folder).absolute()
    folder.mkdir(parents=True)
    states = {name: prepare(name, folder) for name in MODELS}
    lines = ['#include "run_network.hpp"', *(f'#include "{name}/{name}.hpp"' for name in MODELS)]
    lines += [PROGRAM.replace("LEARNING_RATE", str(LEARNING_RATE)), "int main() {"]
    lines += [f'train<{name}::Network, {name}::Input>("{name}");' for name in MODELS]
    (folder / "main.cpp").write_text("\n".join([*lines, "}\n"]))
    program.compile_program(folder / "main.cpp", folder / "main", FLAGS)
    subprocess.run([folder / "main"], cwd=folder, check=True)

    errors = {name: update_error(name, folder, *states[name]) for name in MODELS}
    for name, error in errors.items():
        print(f"{name}: the first update is PyTorch's within {error:.1e} of its largest element")
    return not all(error <= 1e-4 for error in errors.values())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
