"""Checks MiniLM against ONNX Runtime, then times them in turn."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from contestants import output_of, start_peer
from driver import TOLERANCES, Turns, check_same, median_steps, python, take_turns
from published_setup import Setup, start_lamina
from report import duration, table

LENGTHS = (16, 128)
OURS = ("`Predictor`", "`predict`")


@dataclass(frozen=True)
class Embedding:
    """The times are in seconds, for each of OURS and for each of ONNX Runtime's files."""

    tokens: int
    threads: int
    lamina: dict[str, float]
    onnx_runtime: dict[str, float]
    version: str


def onnx_files(setup: Setup) -> dict[str, Path]:
    published = setup.model("xenova")

    def fuse(operator: str, fused: Path) -> None:
        output_of(*python("onnx_minilm_worker.py", "--fuse", published, operator, fused))

    return {"as published": published} | {
        f"fused `{operator}`": setup.converted(f"minilm-{operator}.onnx", partial(fuse, operator))
        for operator in ("Attention", "MultiHeadAttention")
    }


def measure_on(setup: Setup, threads: int) -> list[Embedding]:
    seconds, results = setup.options.seconds, []
    with ExitStack() as stack:
        # Each file has its own process, since an idle session's threads spin.
        peers = {}
        for name, file in onnx_files(setup).items():
            worker = python("onnx_minilm_worker.py", file, threads, *LENGTHS)
            peers[name] = stack.enter_context(start_peer("ONNX Runtime", [worker], {}))
        lamina = stack.enter_context(start_lamina(setup.minilm("dynamic", threads)))
        for length in LENGTHS:
            turns: Turns = {}
            for way in OURS:
                mode = f"{way}, {length} tokens"
                turns[way] = partial(lamina.time, mode, seconds)
                for name, peer in peers.items():
                    ours, theirs = lamina.results[mode], peer.results[str(length)]
                    sides = f"{way} and ONNX Runtime ({name})"
                    check_same(sides, ours, theirs, TOLERANCES["float32"])
            turns |= {
                name: partial(peer.time, str(length), seconds) for name, peer in peers.items()
            }
            what = f"MiniLM, {length} tokens, threads {threads}"
            times = median_steps(what, take_turns(turns, 4 * setup.options.rounds))
            our_times = {way: times.pop(way) for way in OURS}
            version = peers["as published"].version
            results.append(Embedding(length, threads, our_times, times, version))
    return results


def measure_minilm(setup: Setup) -> list[Embedding]:
    counts = sorted({1, setup.options.threads})
    return [each for threads in counts for each in measure_on(setup, threads)]


def minilm_markdown(results: list[Embedding]) -> str:
    def row(each: Embedding) -> dict[str, str]:
        file, best = min(each.onnx_runtime.items(), key=lambda item: item[1])
        cells = {"Tokens": str(each.tokens), "Threads": str(each.threads)}
        cells |= {way: duration(time) for way, time in each.lamina.items()}
        cells |= {"ONNX Runtime": duration(best), "Its best file": file}
        return cells | {
            f"ONNX Runtime / {way}": f"{best / time:.2f}" for way, time in each.lamina.items()
        }

    heading = f"MiniLM on one sentence, beside ONNX Runtime {results[0].version}:"
    return f"{heading}\n\n{table([row(each) for each in results])}"
