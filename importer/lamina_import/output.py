"""Writes an imported model's two files."""

import os
import shutil
import tempfile
from pathlib import Path

import safetensors.numpy

from .convert import Imported
from .errors import ImportFailure


def targets(folder: Path, name: str) -> tuple[Path, Path]:
    return folder / f"{name}.hpp", folder / f"{name}.safetensors"


def refuse_existing(folder: Path, name: str, overwrite: bool) -> None:
    for path in targets(folder, name):
        if path.is_dir():
            raise ImportFailure(f"{path} is a folder")
        if os.path.lexists(path) and not overwrite:
            raise ImportFailure(f"{path} exists. To replace it, add --force")


def write(imported: Imported, folder: Path, overwrite: bool = False) -> None:
    """Writes both files in full before either takes its place, so a full disk loses nothing."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".lamina-import-", dir=folder) as staging:
            header, weights = targets(Path(staging), imported.name)
            header.write_text(imported.header, "utf-8", newline="\n")
            safetensors.numpy.save_file(imported.tensors, weights, {"format": "pt"})
            shutil.copymode(header, weights)
            refuse_existing(folder, imported.name, overwrite)
            for path in (weights, header):
                path.replace(folder / path.name)
    except (OSError, safetensors.SafetensorError) as error:
        raise ImportFailure(f"cannot write to {folder}: {error}") from None
