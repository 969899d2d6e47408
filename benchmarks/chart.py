"""Draws the README's chart from what scripts/benchmark --json saved.

usage: python3 benchmarks/chart.py RESULTS.json... > docs/speed.svg

Several files may share the workloads. Where two have the same figure, the later one counts.
"""

import json
import math
import sys
from pathlib import Path

# These have a contrast of about 4 both with white and with a dark page.
INK, BLUE, ORANGE = "#737c88", "#2f7de1", "#c9651a"
LABELS, PANEL, ROW, TOP = 104, 340, 28, 58  # in pixels
BAR, MARGIN = 16, 64  # the margin holds the longest bar's figure
TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100)

Ratios = dict[str, float]  # by workload


def read(files: list[str]) -> tuple[Ratios, Ratios]:
    training: Ratios = {}
    inference: Ratios = {}
    for file in files:
        saved = json.loads(Path(file).read_text())
        for each in saved.get("training", []):
            training[each["workload"]] = min(each["peers"][0]["steps"].values()) / each["step"]
        for each in saved.get("inference", []):
            inference[each["workload"]] = each["onnx_runtime"] / each["lamina"]
    return training, inference


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{words}</text>'


def panel(
    left: int,
    titles: tuple[str, str],
    colour: str,
    ratios: Ratios,
    names: list[str],
    ends: tuple[float, float],
) -> list[str]:
    """The scale is logarithmic, and a bar starts at 1, so that a slowdown points to the left."""
    low, high = ends

    def place(ratio: float) -> float:
        share = math.log(ratio / low) / math.log(high / low)
        return left + share * (PANEL - MARGIN)

    bottom = TOP + ROW * len(names)
    parts = [
        text(left, 20, titles[0], f'font-size="15" font-weight="600" fill="{colour}"'),
        text(left, 40, titles[1]),
    ]
    for tick in (tick for tick in TICKS if low <= tick <= high):
        line = f'd="M{place(tick):.1f} {TOP - 4}V{bottom}"'
        parts.append(f'<path {line} stroke="{INK}" opacity="{1 if tick == 1 else 0.2}"/>')
        parts.append(text(place(tick), bottom + 16, f"{tick:g}&#215;", 'text-anchor="middle"'))
    for row, name in enumerate(names):
        if name not in ratios:
            continue
        ratio, middle = ratios[name], TOP + ROW * (row + 0.5)
        start, end = sorted((place(1), place(ratio)))
        box = f'x="{start:.1f}" y="{middle - BAR / 2}" width="{end - start:.1f}" height="{BAR}"'
        parts.append(f'<rect {box} fill="{colour}"/>')
        figure = f"{ratio:.{(ratio < 10) + (ratio < 1.1)}f}&#215;"
        parts.append(text(end + 6, middle + 4.5, figure, f'font-weight="600" fill="{colour}"'))
    return parts


def chart(training: Ratios, inference: Ratios) -> str:
    names = list(training | inference)
    ratios = [*training.values(), *inference.values()]
    ends = (min(1, *ratios), max(2, *ratios))
    width, height = LABELS + 2 * PANEL, TOP + ROW * len(names) + 26
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="Helvetica, Arial, sans-serif" '
        f'font-size="13" fill="{INK}" role="img">',
        "<title>Lamina's speed-up over PyTorch and over ONNX Runtime, by workload</title>",
    ]
    for row, name in enumerate(names):
        parts.append(text(LABELS - 12, TOP + ROW * (row + 0.5) + 4.5, name, 'text-anchor="end"'))
    titles = ("Speed-up over PyTorch", "A training step, on a log scale")
    parts += panel(LABELS, titles, BLUE, training, names, ends)
    titles = ("Speed-up over ONNX Runtime", "Predicting one sample on one thread")
    parts += panel(LABELS + PANEL, titles, ORANGE, inference, names, ends)
    return "\n".join([*parts, "</svg>"])


def main(files: list[str]) -> None:
    if not files or files[0].startswith("-"):
        sys.exit(__doc__)
    try:
        training, inference = read(files)
    except (OSError, ValueError, LookupError, AttributeError, TypeError) as error:
        sys.exit(f"error: cannot read the results of scripts/benchmark --json: {error}")
    if not training or not inference:
        sys.exit("error: the chart needs the results of both --training and --inference")
    print(chart(training, inference))


if __name__ == "__main__":
    main(sys.argv[1:])
