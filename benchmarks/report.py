"""The measurements as Markdown."""

import platform
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean


@dataclass(frozen=True)
class PeerMeasurement:
    name: str
    version: str
    steps: dict[str, float]  # the median step of each mode that had full turns, in seconds
    trials: dict[str, float]  # the shortest step of every mode, if a trial chose those modes
    notes: list[str]


@dataclass(frozen=True)
class Measurement:
    workload: str
    build: str  # of Lamina, such as "composed"
    threads: int
    flops: int
    step: float  # Lamina's median, in seconds
    peak: float  # in FLOP/s, on this many threads
    bfloat16: bool  # whether Lamina used bfloat16, in which case so did the peak
    peers: list[PeerMeasurement]


def processor() -> str:
    if platform.system() == "Darwin":
        command = ["sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.check_output(command, text=True).strip()
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    fields = dict(re.findall(r"^([\w ]+?)\s*: (.*)$", text, re.MULTILINE))
    name: str = fields.get("model name", platform.machine())
    # A virtual machine often gives no more than the brand as its name.
    if "cpu family" in fields and "model" in fields:
        name += f" (family {fields['cpu family']}, model {fields['model']})"
    return name


def setup(threads: int, *software: str) -> str:
    return ", ".join([processor(), f"{threads} thread{'s' if threads > 1 else ''}", *software])


def figure(number: float) -> str:
    """Three significant digits, or all of the whole ones."""
    return f"{number:,.0f}" if number >= 99.95 else f"{number:#.3g}"


def duration(seconds: float) -> str:
    return f"{figure(seconds * 1e6)} µs" if seconds < 1e-3 else f"{figure(seconds * 1e3)} ms"


def share(rate: float, peak: float) -> str:
    """The peak is shown in billions."""
    return f"{rate / peak:.0%} of {figure(peak / 1e9)}"


def table(rows: list[dict[str, str]]) -> str:
    """A table whose columns are the rows' keys."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines = [columns, ["---"] * len(columns)]
    lines += [[row.get(column, "") for column in columns] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main_row(measured: Measurement, peak: float) -> dict[str, str]:
    row = {
        "Workload": measured.workload,
        "Threads": str(measured.threads),
        "Lamina": duration(measured.step),
    }
    for peer in measured.peers:
        mode, step = min(peer.steps.items(), key=lambda each: each[1])
        row[peer.name] = duration(step)
        row[f"{peer.name}'s best mode"] = mode
        row[f"{peer.name} / Lamina"] = f"{step / measured.step:.2f}"
    rate = measured.flops / measured.step
    row["Lamina's GFLOP/s"] = figure(rate / 1e9)
    row["Share of peak"] = share(rate, peak)
    return row


def modes_table(measurements: list[Measurement]) -> str:
    """It has a row for each of PyTorch's modes, and a column for each workload."""
    rows: dict[str, dict[str, str]] = {}
    empty = {measured.workload: "" for measured in measurements}
    for measured in measurements:
        peer = measured.peers[0]
        cells = {mode: f"({duration(step)})" for mode, step in peer.trials.items()}
        cells |= {mode: duration(step) for mode, step in peer.steps.items()}
        for mode, cell in cells.items():
            rows.setdefault(mode, {f"{peer.name}'s mode": mode} | empty)[measured.workload] = cell
    return table([rows[mode] for mode in sorted(rows)])


def bfloat16_line(used: bool) -> str:
    if used:
        return "Lamina's `Bf16` used bfloat16 on this processor, and the peak is that of bfloat16."
    return "Lamina's `Bf16` stayed in float32, since this processor gains nothing from bfloat16."


def notes(measurements: list[Measurement]) -> list[str]:
    workloads: dict[str, list[str]] = {}
    for measured in measurements:
        for peer in measured.peers:
            for note in peer.notes:
                workloads.setdefault(note, []).append(measured.workload)
    return [f"For {', '.join(names)}: {note}" for note, names in workloads.items()]


def markdown(measurements: list[Measurement], compiler: str, precision: str = "float32") -> str:
    peaks: dict[int, float] = {}
    for measured in measurements:
        peaks[measured.threads] = max(measured.peak, peaks.get(measured.threads, 0))
    first = measurements[0]
    line = setup(max(peaks), compiler, *(f"{peer.name} {peer.version}" for peer in first.peers))
    ratios = {each.workload: min(each.peers[0].steps.values()) / each.step for each in measurements}
    worst = min(ratios, key=lambda workload: ratios[workload])
    return "\n\n".join(
        [
            f"{line}. Median time of a training step in {precision}:",
            table([main_row(measured, peaks[measured.threads]) for measured in measurements]),
            f"{first.peers[0].name} / Lamina is at least {ratios[worst]:.2f}, for {worst}, and "
            f"{geometric_mean(ratios.values()):.2f} in the geometric mean.",
            *([bfloat16_line(first.bfloat16)] if precision == "bf16" else []),
            modes_table(measurements),
            "A time in parentheses is not a median, but the shortest step of a mode that lost the "
            "trial.",
            *notes(measurements),
        ]
    )
