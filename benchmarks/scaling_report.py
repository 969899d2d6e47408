"""The scaling benchmark's measurements as Markdown, and the estimate that is made from them."""

import math
from dataclasses import dataclass

from report import duration, figure, processor, table

BUCKET_BYTES = 2**20  # MpiAverage's default
ESTIMATED_RANKS = (8, 32, 128, 512)


@dataclass(frozen=True)
class Scaling:
    """Times are in seconds."""

    workload: str
    batch: int  # of one rank
    gradient_bytes: int
    steps: dict[str, float]  # the median step of each contestant
    allreduce: float  # through shared memory
    tcp_allreduce: float
    pytorch: str  # its version
    ddp_mode: str  # the fastest


@dataclass(frozen=True)
class Network:
    gigabits: int  # a second, each way, for each rank
    latency: float  # of a message, in seconds


NETWORKS = (Network(10, 25e-6), Network(100, 2e-6))

SCALING_NOTES = """\
Efficiency is the samples/s of 2 ranks over twice those of 1, which is a plain process with no \
MpiAverage or DDP. The control is the same ratio for two independent processes at once, so it is \
what the machine allows. Lamina's ranks share memory, and DDP uses Gloo on loopback."""

TCP_NOTES = """\
With overlap, buckets of 1 MiB are sent during the backward pass, so a smaller gradient is one \
bucket either way. On loopback the ranks' own cores move the bytes, which leaves overlap less to \
hide than a network card would."""

FORMULA = """\
An estimate, not a measurement: the efficiency on p ranks is t / (t + c), where t is the step on 1 \
rank and c is the time of an allreduce by recursive halving and doubling:

    c = 2 (b + 1) L log2(p) + 2 (p - 1) / p * n / B

The gradient has n bytes in b buckets of 1 MiB, and the 1 stands for a step's two small sums. Each \
rank has a link of its own, with the assumed bandwidth B and latency L. The formula counts no \
overlap, no time for adding, no congestion and no slow ranks."""


def estimated_efficiency(step: float, gradient_bytes: int, ranks: int, network: Network) -> float:
    buckets = math.ceil(gradient_bytes / BUCKET_BYTES)
    waiting = 2 * (buckets + 1) * network.latency * math.log2(ranks)
    sending = 2 * (ranks - 1) / ranks * gradient_bytes / (network.gigabits * 1e9 / 8)
    return step / (step + waiting + sending)


def scaling_rows(each: Scaling) -> list[dict[str, str]]:
    def row(library: str, prefix: str) -> dict[str, str]:
        one, two = each.steps[f"{prefix}1 rank"], each.steps[f"{prefix}2 ranks"]
        return {
            "Workload": each.workload,
            "Batch per rank": str(each.batch),
            "Library": library,
            "Samples/s, 1 rank": figure(each.batch / one),
            "Samples/s, 2 ranks": figure(2 * each.batch / two),
            "Efficiency": f"{one / two:.0%}",
            "Control": f"{one / each.steps[f'{prefix}independent']:.0%}",
            "Speed-up over DDP, 2 ranks": f"{each.steps['PyTorch, 2 ranks'] / two:.2f}",
        }

    return [row("Lamina", ""), row(f"PyTorch DDP, {each.ddp_mode}", "PyTorch, ")]


def tcp_row(each: Scaling) -> dict[str, str]:
    overlapped, whole = each.steps["TCP"], each.steps["TCP, one bucket"]
    return {
        "Workload": each.workload,
        "No overlap (one bucket)": duration(whole),
        "With overlap": duration(overlapped),
        "Time saved by overlap": f"{1 - overlapped / whole:.1%}",
        "With overlap and `compress`": duration(each.steps["TCP, compressed"]),
        "Speed-up over DDP, with overlap": f"{each.steps['PyTorch, 2 ranks'] / overlapped:.2f}",
    }


def cost_row(each: Scaling) -> dict[str, str]:
    return {
        "Workload": each.workload,
        "Gradient size": f"{figure(each.gradient_bytes / 1e6)} MB",
        "Step on 1 rank": duration(each.steps["1 rank"]),
        "All-reduce, shared memory": duration(each.allreduce),
        "All-reduce, TCP": duration(each.tcp_allreduce),
    }


def estimate_row(each: Scaling, network: Network) -> dict[str, str]:
    row = {
        "Workload": each.workload,
        "Network": f"{network.gigabits} Gb/s, {network.latency * 1e6:g} µs",
    }
    for ranks in ESTIMATED_RANKS:
        share = estimated_efficiency(each.steps["1 rank"], each.gradient_bytes, ranks, network)
        row[f"{ranks} ranks, estimated"] = f"{share:.0%}"
    return row


def markdown(scalings: list[Scaling], compiler: str, mpi: str) -> str:
    setup = ", ".join([processor(), compiler, mpi, f"PyTorch {scalings[0].pytorch}"])
    return "\n\n".join(
        [
            f"{setup}. From 1 to 2 ranks of one thread each:",
            table([row for each in scalings for row in scaling_rows(each)]),
            SCALING_NOTES,
            "Lamina's step on 2 ranks over TCP on loopback:",
            table([tcp_row(each) for each in scalings]),
            TCP_NOTES,
            "The gradient, and a bare MPI_Allreduce of its size on 2 ranks:",
            table([cost_row(each) for each in scalings]),
            FORMULA,
            table([estimate_row(each, network) for each in scalings for network in NETWORKS]),
        ]
    )
