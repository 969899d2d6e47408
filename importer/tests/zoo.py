"""Lists the whole models that the slow checks and the benchmark import, and exports them.

usage: python importer/tests/zoo.py FOLDER [NAME...]

A name that ends in `_legacy` is exported through TorchScript, and any other by torch.export.
"""

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import modules
import torch
from torch import nn


@dataclass
class Entry:
    make: Callable[[], nn.Module]
    inputs: dict[str, torch.Tensor]
    # These are the names of the dynamic axes, which are the same for every input.
    axes: dict[int, str] = field(default_factory=dict)


def from_timm(name, size=224, **options):
    def make():
        import timm

        return timm.create_model(name, **options)

    return Entry(make, {"x": torch.randn(1, 3, size, size)})


def from_transformers(kind, options=None, **config):
    def make():
        import transformers

        model = getattr(transformers, kind)
        return modules.Text(model(model.config_class(vocab_size=100, **config)), **options or {})

    ids = torch.randint(1, 100, (2, 7))
    return Entry(make, {"input_ids": ids, "attention_mask": torch.ones_like(ids)}, TEXT)


TEXT = {0: "batch", 1: "length"}
IMAGE = {0: "batch", 2: "height", 3: "width"}
SMALL = {"hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4}
NO_CACHE = {"use_cache": False}

ENTRIES = {
    "resnet50": from_timm("resnet50"),
    "mobilenetv3": from_timm("mobilenetv3_large_100"),
    "efficientnet_b0": from_timm("efficientnet_b0"),
    "vit": from_timm("vit_small_patch16_224"),
    "unet": Entry(modules.UNet, {"image": torch.randn(2, 3, 32, 48)}, IMAGE),
    "tagger": Entry(modules.Tagger, {"tokens": torch.randint(1000, (2, 7))}, TEXT),
    "padded_unet": Entry(modules.PaddedUNet, {"image": torch.randn(2, 3, 33, 47)}, IMAGE),
    "gru": Entry(modules.GruClassifier, {"signal": torch.randn(1, 12, 6)}),
    "autoencoder": Entry(modules.Autoencoder, {"image": torch.randn(1, 1, 28, 28)}),
    "encoder": Entry(modules.Encoder, {"tokens": torch.randint(1, 50, (1, 10))}),
    "gpt2": from_transformers("GPT2LMHeadModel", NO_CACHE, **SMALL),
    "distilbert": from_transformers("DistilBertModel", hidden_dim=128, **SMALL),
    "llama": from_transformers(
        "LlamaForCausalLM", NO_CACHE, intermediate_size=128, num_key_value_heads=2, **SMALL
    ),
    "convnext": from_timm("convnext_atto", 64),
    "swin": from_timm("swin_tiny_patch4_window7_224", 112, img_size=112, depths=(2, 4, 2)),
    "densenet": from_timm("densenet121", 64, block_config=(3, 4, 3)),
}
NAMES = ["minilm", "mlp", *ENTRIES, *(f"{name}_legacy" for name in ENTRIES)]


def with_noise(entry):
    """Returns the module in evaluation mode, with noise in its constant parameters."""
    torch.manual_seed(0)
    module = entry.make().eval().requires_grad_(False)
    for parameter in module.parameters():
        if parameter.min() == parameter.max():
            parameter += 0.2 * (torch.rand_like(parameter) - 0.5)

    # Without real statistics, the output of a deep network would hardly depend on its input.
    kinds = (nn.BatchNorm1d, nn.BatchNorm2d)
    if norms := [norm.train() for norm in module.modules() if isinstance(norm, kinds)]:
        for norm in norms:
            norm.momentum = 1
        module(*(torch.randn(4, *x.shape[1:]) for x in entry.inputs.values()))
        for norm in norms:
            norm.momentum = 0.1
    return module.eval().requires_grad_(True)


def export_module(module, entry, path, is_legacy=False, **options):
    axes = dict.fromkeys(entry.inputs, entry.axes)
    if is_legacy:
        options |= {"dynamo": False, "dynamic_axes": axes, "opset_version": 17}
    else:
        options |= {"dynamic_shapes": axes if entry.axes else None, "verbose": False}
    example = tuple(entry.inputs.values())
    torch.onnx.export(module, example, path, input_names=list(entry.inputs), **options)


def export_mlp(path):
    import skl2onnx
    from sklearn.neural_network import MLPRegressor

    x = torch.randn(200, 20, generator=torch.Generator().manual_seed(0)).numpy()
    regressor = MLPRegressor(hidden_layer_sizes=(100, 100), max_iter=20, random_state=0)
    regressor.fit(x, x[:, 0] * x[:, 1])
    path.write_bytes(skl2onnx.to_onnx(regressor, x[:1]).SerializeToString())


def export(name, folder):
    """Returns the path of the model's file in the folder, which is written if it is not there."""
    path = Path(folder) / f"{name}.onnx"
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    if name == "minilm":
        from huggingface_hub import hf_hub_download

        shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    elif name == "mlp":
        export_mlp(path)
    else:
        entry = ENTRIES[name.removesuffix("_legacy")]
        export_module(with_noise(entry), entry, path, name.endswith("_legacy"))
    return path


if __name__ == "__main__":
    for name in sys.argv[2:] or NAMES:
        print(export(name, sys.argv[1]))
