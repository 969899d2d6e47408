"""Finds what a file records about the module that it was exported from.

torch.export gives each node's module and each parameter's name in metadata. The TorchScript
exporter and tf2onnx put the module in the node's name, as in `/encoder/layer.0/output/Add`.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

import onnx

from ..ir.value import Array, ModulePath, Source, Stored
from ..names import clean_path

SIGNATURE = "pkg.torch.export.ExportedProgram.graph_signature"
FOLDED_FROM = "pkg.onnxscript.optimizer.folded_from"
SCOPES = "pkg.torch.onnx.name_scopes"
CLASSES = "pkg.torch.onnx.class_hierarchy"

# Without metadata, only its name suggests that a tensor was a buffer.
BUFFER_NAME = re.compile(r"(^|[._])(mask|mean|std|var|freq|freqs|pe|cos|sin|cached)$")
GENERATED_NAME = re.compile(r"::|^\d*$|^/|^val_\d+$")
# A tensor with a larger element than this is taken to be a mask.
LARGEST_WEIGHT = 1e4


class Origins:
    def __init__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        self.classes: dict[ModulePath, str] = {}
        self.from_pytorch = model.producer_name == "pytorch"
        signature = _metadata(graph.metadata_props).get(SIGNATURE, "")
        self._roles = {
            name: role for role, name in re.findall(r"(PARAMETER|BUFFER) target='(.*?)'", signature)
        }
        self._initializers = {tensor.name for tensor in graph.initializer}
        self._folded_from = {
            entry.name: _strings(_metadata(entry.metadata_props).get(FOLDED_FROM, ""))
            for entry in graph.value_info
        }
        self._sources: dict[str, Source] = {}
        self._readers: dict[str, set[ModulePath | None]] = defaultdict(set)
        for node in graph.node:
            module = self._module_of(node)
            self._sources |= dict.fromkeys(node.output, Source(node.op_type, _label(node), module))
            for name in node.input:
                self._readers[name].add(module)

    def lost_parameters(self) -> set[str]:
        """Returns the module's parameters that no tensor of the file comes from."""
        kept = self._initializers.union(*self._folded_from.values())
        return {name for name, role in self._roles.items() if role == "PARAMETER"} - kept

    def source(self, node: onnx.NodeProto) -> Source:
        """Returns the origin of a node, which converting the opset may have stripped or made."""
        original = next(
            (self._sources[name] for name in node.output if name and name in self._sources), None
        )
        return Source(node.op_type, _label(node), original.module if original else None)

    def stored(self, name: str, data: Array) -> Stored:
        """Returns an initializer with its name in the `state_dict`, and whether it was trained."""
        is_real = data.dtype.kind == "f"
        if name in self._roles or (self._roles and self._folded_from.get(name)):
            known = [n for n in [name, *self._folded_from.get(name, [])] if n in self._roles]
            trained = [n for n in known if self._roles[n] == "PARAMETER"]
            original = next(iter(trained or known), None)
            return Stored(data, original, is_real and bool(trained))
        is_generated = bool(GENERATED_NAME.search(name))
        is_trained = is_real and self._looks_trained(name, data, is_generated)
        return Stored(data, None if is_generated else name, is_trained)

    def _looks_trained(self, name: str, data: Array, is_generated: bool) -> bool:
        if data.size <= 1:
            return self.from_pytorch and not is_generated and not self._roles
        low, high = data.min(), data.max()
        if is_generated and low == high and data.ndim != 2:
            return False  # This is something like an LSTM's first state.
        return not BUFFER_NAME.search(name) and bool(-LARGEST_WEIGHT < low <= high < LARGEST_WEIGHT)

    def own_name(self, initializer: str, name: str, module: ModulePath | None) -> str:
        """Returns the name that a parameter has in one module that reads it.

        torch.export keeps one copy of parameters that happen to be equal, such as new biases.
        """
        if module is None or len(self._readers[initializer]) < 2:
            return name
        for length in (1, 2):
            own = ".".join([*module, *name.split(".")[-length:]])
            if own in self._roles and own not in self._initializers:
                return own
        return name

    def _module_of(self, node: onnx.NodeProto) -> ModulePath | None:
        metadata = _metadata(node.metadata_props)
        if SCOPES in metadata:
            scopes = [clean_path([scope]) for scope in _strings(metadata[SCOPES])[:-1]]
            for scope, type_ in zip(scopes, _strings(metadata.get(CLASSES, "")), strict=False):
                self.classes[scope] = type_.rpartition(".")[2]
            return scopes[-1] if scopes and not scopes[0] else ()
        if "/" not in node.name:
            return None
        parts: list[str] = []
        for part in node.name.split("/")[:-1]:
            # A child of a Sequential repeats its parent's name, as in /layer1/layer1.0/conv1.
            if parts and part.startswith(parts[-1] + "."):
                parts.pop()
            parts.append(part)
        return clean_path(parts)


def _label(node: onnx.NodeProto) -> str:
    return str(node.name or next(filter(None, node.output), ""))


def _metadata(entries: Iterable[onnx.StringStringEntryProto]) -> dict[str, str]:
    return {entry.key: entry.value for entry in entries}


def _strings(python_list: str) -> list[str]:
    return re.findall(r"'([^']*)'", python_list)
