"""Compares random chains of reshapes, slices and reductions with ONNX Runtime.

usage: python importer/tests/random_graphs.py FOLDER COUNT

These reach what the standard's cases do not: views that combine, and each way to find the batch.
"""

import math
import random
import sys

from graphs import make_model
from running import job_against_runtime, run_jobs

# These primes stand for the dynamic extents while a graph is drawn.
SYMBOLS = {"N": 1009, "L": 1013}
FIRST_AXES = (1, 1, 2, "N", "N", "N")


class Chain:
    def __init__(self, rng, shape):
        self.rng, self.lines, self.name = rng, [], "x"
        self.shape = [SYMBOLS.get(extent, extent) for extent in shape]

    def add(self, text, shape=None):
        """Appends a node, in whose text `$` is the latest value."""
        result = f"v{len(self.lines)}"
        self.lines.append(f"{result} = {text.replace('$', self.name)}")
        self.name, self.shape = result, list(self.shape if shape is None else shape)

    def axis(self):
        # Axis 0 is rarer, so that the batch often survives.
        return self.rng.choice([0, *list(range(1, len(self.shape))) * 4])

    def changed(self, axis, *extents):
        return [*self.shape[:axis], *extents, *self.shape[axis + 1 :]]

    def regroup(self, axis, count, extents):
        n = len(self.lines)
        self.lines += [
            f"a{n} = Shape<end={axis}>({self.name})",
            f"b{n} = Shape<start={axis + count}>({self.name})",
            f"c{n} = Concat<axis=0>(a{n}, #[{','.join(map(str, extents))}], b{n})",
        ]
        whole, known = math.prod(self.shape[axis : axis + count]), abs(math.prod(extents))
        middle = [whole // known if extent == -1 else extent for extent in extents]
        self.add(f"Reshape($, c{n})", [*self.shape[:axis], *middle, *self.shape[axis + count :]])

    def merge(self):
        if len(self.shape) > 1:
            self.regroup(self.rng.randrange(len(self.shape) - 1), 2, [-1])

    def divide(self):
        axis = self.axis()
        factor = self.rng.choice([n for n in (1, 2, 3) if self.shape[axis] % n == 0])
        if len(self.shape) < 5:
            self.regroup(axis, 1, self.rng.sample([factor, -1], 2))

    def transpose(self):
        order = self.rng.sample(range(len(self.shape)), len(self.shape))
        if self.rng.random() < 0.6:
            order.sort(key=bool)
        self.add(f"Transpose<perm={order}>($)", [self.shape[axis] for axis in order])

    def slice(self):
        axis, step = self.axis(), self.rng.choice([1, 2, -1])
        if 1 < self.shape[axis] < 1000:
            begin = self.rng.randrange(self.shape[axis])
            count = len(range(self.shape[axis])[begin::step])
            text = f"Slice($, #[{begin}], #[{9999 * step}], #[{axis}], #[{step}])"
            self.add(text, self.changed(axis, count))

    def pick(self):
        if len(self.shape) > 1:
            axis = self.axis()
            self.add(f"Gather<axis={axis}>($, #{self.rng.choice([0, -1])})", self.changed(axis))

    def reduce(self):
        axis = self.axis()
        self.add(f"ReduceMean($, #[{axis}])", self.changed(axis, 1))

    def softmax(self):
        self.add(f"Softmax<axis={self.axis()}>($)")

    def join(self):
        axis, first = self.axis(), self.name
        self.add("Sin($)")
        self.add(f"Concat<axis={axis}>({first}, $)", self.changed(axis, 2 * self.shape[axis]))

    def shift(self):
        tail = self.shape[self.rng.randrange(len(self.shape)) :]
        extents = ",".join(str(n if n < 1000 and self.rng.random() < 0.7 else 1) for n in tail)
        self.add(f"Add($, p{len(self.lines)}[{extents}])")

    def linear(self):
        if self.shape[-1] < 1000:
            self.add(f"MatMul($, w{len(self.lines)}[{self.shape[-1]},6])", [*self.shape[:-1], 6])

    def norm(self):
        if 2 < self.shape[-1] < 1000:
            self.add(f"LayerNormalization<epsilon=0.1>($, g{len(self.lines)}[{self.shape[-1]}])")


STEPS = [Chain.merge, Chain.divide, Chain.transpose] * 3
STEPS += [Chain.slice, Chain.pick, Chain.reduce, Chain.softmax, Chain.join, Chain.shift]
STEPS += [Chain.linear, Chain.linear, Chain.norm]


def random_graph(seed):
    rng = random.Random(seed)
    shape = [rng.choice(FIRST_AXES), *rng.sample(["L", 1, 4, 6, 12], rng.randint(1, 3))]
    chain = Chain(rng, shape)
    for step in rng.choices(STEPS, k=10):
        step(chain)
    chain.add("Identity($)")
    result = f"float[{','.join('?' * len(chain.shape))}] {chain.name}"
    return f"(float[{','.join(map(str, shape))}] x) => ({result}) {{ {' '.join(chain.lines)} }}"


def random_jobs(seeds):
    return [job_against_runtime(make_model(random_graph(seed)), f"graph{seed}") for seed in seeds]


if __name__ == "__main__":
    count = int(sys.argv[2])
    faults = run_jobs(random_jobs(range(count)), sys.argv[1])
    for label, fault in faults.items():
        print(f"WRONG {label}: {fault}")
    print(f"{count - len(faults)} of {count} random graphs agree with ONNX Runtime")
    sys.exit(bool(faults))
