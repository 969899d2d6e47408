#include "backend/strided_formulas.hpp"

namespace strided_reduce_test {

using namespace strided_formulas;

constexpr std::array ops{ReductionOp::sum, ReductionOp::max, ReductionOp::min, ReductionOp::argmax};

// Reduces one slice of `values` with a plain loop.
double reduce_plainly(ReductionOp op, const std::vector<double>& values, const AxisSlices& slices,
                      Index slice) {
  const Index first = slice / slices.inner * slices.length * slices.inner + slice % slices.inner;
  double result = op == ReductionOp::sum ? 0 : values[to_size(first)];
  Index position = 0;
  for (Index i = 0; i < slices.length; ++i) {
    const double x = values[to_size(first + i * slices.inner)];
    if (op == ReductionOp::sum) {
      result += x;
    } else if (!std::isnan(result) && !(op == ReductionOp::min ? x >= result : x <= result)) {
      result = x;
      position = i;
    }
  }
  return op == ReductionOp::argmax ? static_cast<double>(position) : result;
}

template <concepts::Scalar T, concepts::Element V>
void check_reduction(Dice& dice, const AxisSlices& slices, Scratch& scratch) {
  CAPTURE(slices.outer, slices.length, slices.inner);
  // The axes of the loop need not be those of the slices.
  const auto [outer, length, inner] = slices;
  const LoopNest loop =
      dice.flip() ? loop_of({outer, length, inner}) : loop_of({inner * outer, length});
  const Arrangement x_layout = dice.flip() ? Arrangement{loop} : random_layout(dice, loop, false);
  const Arrangement y_layout = random_layout(dice, loop, true);
  Buffer<V> x = whole_numbers<V>(dice, x_layout.size, -30, 30);
  Buffer<V> y = whole_numbers<V>(dice, y_layout.size, -3, 3);
  if constexpr (concepts::Scalar<V>) {
    for (int i = 0; i < 2 && x.size() > 0 && dice.flip(); ++i) {
      x[dice.below(x.size())] = not_a_number<V>;
    }
  }
  const Type type = concepts::Scalar<V> ? Type::real : Type::i64;
  const bool product = dice.flip();
  Formula f;
  f.load(0, type);
  if (product) f.add(Op::multiply, type, 0, f.load(1, type));
  const ElementProgram program{f.steps};
  std::vector<double> values(to_size(count_positions(loop)));
  for (Index i = 0; i < count_positions(loop); ++i) {
    values[to_size(i)] = x(x_layout.at(loop, i)) * (product ? y(y_layout.at(loop, i)) : 1);
  }
  for (const ReductionOp op : ops) {
    if (length == 0 && op != ReductionOp::sum) continue;
    CAPTURE(op, product);
    Buffer<V> results(outer * inner);
    Buffer<std::int64_t> positions(outer * inner);
    const bool locates = op == ReductionOp::argmax;
    const std::array inputs{x_layout.of(x), y_layout.of(y)};
    Kernels<T>::reduce(scratch.queue(), {&program, loop, inputs}, op, slices,
                       locates ? static_cast<void*>(positions.data()) : results.data());
    Index wrong = 0;
    for (Index i = 0; i < results.size(); ++i) {
      const double wanted = reduce_plainly(op, values, slices, i);
      if (!matches<T>(locates ? positions(i) : results(i), {wanted, 0})) ++wrong;
    }
    REQUIRE(wrong == 0);
    REQUIRE((results.margins_intact() && positions.margins_intact()));
  }
}

TEMPLATE_TEST_CASE("Reductions of an expression match plain loops", "", float, double) {
  const std::vector<AxisSlices> cases{{0, 3, 2},    {2, 0, 3},     {2, 3, 0},     {1, 1, 1},
                                      {301, 3, 1},  {9, 37, 1},    {5, 784, 1},   {2, 2051, 1},
                                      {40, 4, 3},   {3, 70, 32},   {2, 33, 75},   {2, 35, 530},
                                      {1, 2, 1100}, {1, 4200, 3},  {1, 33000, 1}, {3, 172, 32},
                                      {21, 784, 1}, {1, 1400, 12}, {1030, 4, 4}};
  for (const int threads : thread_counts) {
    Dice dice{threads};
    Scratch scratch = scratch_for<TestType>(threads);
    for (const AxisSlices& slices : cases) {
      check_reduction<TestType, TestType>(dice, slices, scratch);
      if (threads == 1) check_reduction<TestType, std::int64_t>(dice, slices, scratch);
    }
    REQUIRE(scratch.margins_intact());
  }
}

Buffer<float> sums_of(Buffer<float>& x, const AxisSlices& slices, int threads) {
  Formula f;
  f.real(Op::abs, f.load(0));
  const ElementProgram program{f.steps};
  const LoopNest loop = loop_of({slices.outer * slices.length * slices.inner});
  const std::array inputs{Arrangement{loop}.of(x)};
  Buffer<float> sums(slices.outer * slices.inner);
  Scratch scratch = scratch_for<float>(threads);
  Kernels<float>::reduce(scratch.queue(), {&program, loop, inputs}, ReductionOp::sum, slices,
                         sums.data());
  // The scratch memory must outlive the kernel, which reading the result waits for.
  REQUIRE(sums.margins_intact());
  return sums;
}

TEST_CASE("A long sum is accurate, and depends neither on the threads nor on the other slices") {
  Dice dice{1};
  Buffer<float> x = dice.buffer<float>(3 * 70002, 0.1, 0.11);
  for (const Index inner : {1, 6}) {
    const AxisSlices slices{3, x.size() / 3 / inner, inner};
    Answers wanted(3 * inner);
    for (Index i = 0; i < x.size(); ++i) wanted[i / (x.size() / 3) * inner + i % inner] += x(i);
    const Buffer<float> sums = sums_of(x, slices, 1);
    require_matches("sums", sums, wanted);
    for (const int threads : thread_counts) REQUIRE((sums_of(x, slices, threads) == sums));
    REQUIRE(sums_of(x, {1, slices.length, inner}, 2).at(0) == sums.at(0));
  }
}

template <concepts::Scalar T, concepts::Element V>
void check_cumsum(const AxisSlices& slices, int threads) {
  CAPTURE(slices.outer, slices.length, slices.inner, threads);
  Dice dice{1};
  const Buffer<V> x = whole_numbers<V>(dice, slices.outer * slices.length * slices.inner, -9, 9);
  Buffer<V> wanted(x.size());
  for (Index i = 0; i < x.size(); ++i) {
    wanted[i] = x.at(i) + (i / slices.inner % slices.length > 0 ? wanted.at(i - slices.inner) : 0);
  }
  Buffer<V> out(x.size());
  Kernels<T>::cumsum(queue_with(threads), slices, dtype_of<V>, x.data(), out.data());
  REQUIRE((out == wanted));
}

TEMPLATE_TEST_CASE("Cumulative sums match plain loops", "", float, double) {
  for (const int threads : thread_counts) {
    for (const AxisSlices& slices : std::vector<AxisSlices>{
             {0, 2, 2}, {2, 0, 2}, {2, 2, 0}, {1, 1, 1}, {5, 2100, 1}, {3, 41, 75}, {2, 700, 3}}) {
      check_cumsum<TestType, TestType>(slices, threads);
      check_cumsum<TestType, std::int64_t>(slices, threads);
    }
  }
}

}  // namespace strided_reduce_test
