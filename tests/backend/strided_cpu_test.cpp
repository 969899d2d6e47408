// These cases take paths that only large problems take on the CPU.
#include "backend/strided_formulas.hpp"

namespace strided_cpu_test {

using namespace strided_formulas;

TEST_CASE("Long slices whose partial results do not all fit in the workspace are reduced") {
  // There are 32 segments and two strips, each of whose partial results fill the workspace.
  const AxisSlices slices{.length = 65536, .inner = 515};
  const LoopNest loop = loop_of({slices.length, slices.inner});
  const Arrangement row{loop, {1}};
  Dice dice{1};
  Buffer<float> x = whole_numbers<float>(dice, row.size, -9, 9);
  Formula f;
  f.load(0);
  const ElementProgram program{f.steps};
  const std::array inputs{row.of(x)};
  Buffer<float> sums(slices.inner);
  Scratch scratch = scratch_for<float>(2);
  Kernels<float>::reduce(scratch.queue(), {&program, loop, inputs}, ReductionOp::sum, slices,
                         sums.data());
  Answers wanted(sums.size());
  for (Index i = 0; i < sums.size(); ++i) wanted[i] = {65536 * x(i), 0};
  require_matches("sums", sums, wanted);
  REQUIRE(scratch.margins_intact());
}

TEST_CASE("A stack of large GEMMs gives the same bits on any number of threads") {
  constexpr Index n = 170;
  constexpr Index count = 5;
  Dice dice{2};
  const Buffer<float> a = dice.buffer<float>(count * n * n);
  const Buffer<float> b = dice.buffer<float>(n * n);
  Buffer<float> wanted(a.size());
  Scratch serial = scratch_for<float>(1);
  for (Index i = 0; i < a.size(); i += n * n) {
    gemm<Tested, float>(serial.queue(), {a.data() + i, n, n}, {b.data(), n, n},
                        {wanted.data() + i, n, n});
  }
  for (const int threads : thread_counts) {
    Buffer<float> c(a.size());
    Scratch scratch = scratch_for<float>(threads);
    Kernels<float>::gemm(scratch.queue(), {.stack = loop_of({count}),
                                           .a = {a.data(), n, n},
                                           .b = {b.data(), n, n},
                                           .c = {c.data(), n, n},
                                           .a_strides = {n * n},
                                           .c_strides = {n * n}});
    REQUIRE((c == wanted));
    REQUIRE(scratch.margins_intact());
  }
}

}  // namespace strided_cpu_test
