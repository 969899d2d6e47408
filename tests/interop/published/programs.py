"""What this folder's checks share: downloading the models, and running the programs."""

import argparse
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.utils import disable_progress_bars

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
WHISPER = "openai/whisper-tiny"
GPT2 = "distilbert/distilgpt2"
T5 = "google-t5/t5-small"


def download(model: str) -> Path:
    """Returns the model's folder in Hugging Face's cache."""
    disable_progress_bars()
    patterns = ["*.json", "model.safetensors"]
    return Path(snapshot_download(model, allow_patterns=patterns))


def require_equal(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise SystemExit(f"{what}:\n  found    {found!r}\n  expected {expected!r}")


@dataclass
class Programs:
    build: Path
    scratch: Path

    def run(
        self, name: str, *arguments: object, typed: str = "", status: int = 0, says: str = ""
    ) -> str:
        """Returns the output. The program must exit with `status`, and print the error `says`."""
        folders = ["examples", "tests/examples", "tests/interop/published"]
        paths = [self.build / folder / name for folder in folders]
        command = [next(path for path in paths if path.is_file()), *map(str, arguments)]
        result = subprocess.run(
            command, input=typed.encode(errors="surrogateescape"), capture_output=True
        )
        output, errors = result.stdout.decode(), result.stderr.decode()
        if result.returncode != status or says not in errors:
            raise SystemExit(
                f"{name} {arguments} should exit with {status} and say {says!r}, "
                f"but exited with {result.returncode}:\n{output}{errors}"
            )
        return output


def main(description: str, *checks: Callable[[Programs], None]) -> None:
    named = {check.__name__.removeprefix("check_"): check for check in checks}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("build", type=Path, help="the folder where all_published_checks is built")
    parser.add_argument("--only", choices=named, nargs="+", default=list(named))
    arguments = parser.parse_args()
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as scratch:
            named[name](Programs(arguments.build, Path(scratch)))
