// Tests the matrix kernels other than GEMM: sums of rows, an activation's gradient, and transposes.
#include "backend/stored_matrix.hpp"

namespace matrix_passes_test {

using namespace harness;
using stored_matrix::Stored;

TEMPLATE_TEST_CASE("undo_activation writes a gradient and adds up its rows", "[backend]", float,
                   double) {
  using T = TestType;
  Dice dice{10};
  for (const Index columns : {1, 20, 37, 517, 8200}) {
    // A GPU splits more than 2048 rows among blocks.
    const Index few_rows = columns == 517 ? 131 : 9;
    const Index rows = columns == 20 ? 2101 : few_rows;
    for (const Activation activation : {Activation::relu, Activation::tanh}) {
      const Buffer<T> y = dice.buffer<T>(rows * columns);
      const Buffer<T> dy = dice.buffer<T>(rows * columns);
      const Buffer<T> start = dice.buffer<T>(columns);
      Answers slopes{y.size()};
      Answers totals{start};
      for (Index i = 0; i < y.size(); ++i) {
        if (activation == Activation::tanh || y(i) > 0) slopes[i] += dy(i);
        if (activation == Activation::tanh) slopes[i] += -dy(i) * y(i) * y(i);
        totals[i % columns].value += slopes[i].value;
        totals[i % columns].scale += slopes[i].scale;
      }
      for (const int threads : thread_counts) {
        CAPTURE(rows, columns, activation, threads);
        Buffer<T> dz(y.size());
        Buffer<T> sums = start;
        const bool summed = threads != 2;
        MatrixKernels<Tested, T>::undo_activation(queue_with(threads), activation, y.data(),
                                                  {dy.data(), rows, columns}, dz.data(),
                                                  summed ? sums.data() : nullptr);
        require_matches("dz", dz, slopes);
        if (summed) require_matches("sums", sums, totals);
        dz.misalign();
        sums = start;
        add_rows(queue_with(threads), Matrix<const T>{dz.data(), rows, columns}, sums.data());
        require_matches("sums of misaligned rows", sums, totals);
      }
    }
  }
}

TEMPLATE_TEST_CASE("add_rows adds every row to the sums", "[backend]", float, double) {
  Dice dice{4};
  for (const Index columns : awkward_sizes<TestType>()) {
    const Index many = enough_for_all_threads(131 * cpu::streaming_cost);
    for (const Index rows : {Index{0}, Index{1}, Index{7}, many}) {
      const Stored<TestType> a{dice, rows, columns, false, dice.below(3)};
      const Buffer<TestType> start = dice.buffer<TestType>(columns);
      Answers answers{start};
      for (Index row = 0; row < rows; ++row) {
        for (Index column = 0; column < columns; ++column) answers[column] += a(row, column);
      }
      for (const int threads : thread_counts) {
        CAPTURE(rows, columns, threads);
        Buffer<TestType> sums = start;
        MatrixKernels<Tested, TestType>::add_rows(queue_with(threads), a.matrix(), sums.data());
        require_matches("sums", sums, answers);
      }
    }
  }
}

#if defined(LAMINA_WITH_CUDA)
// The tiles are wider here, and a thread has so many rows that it adds them up in several runs.
TEST_CASE("add_rows is right for a matrix that does not fit in a GPU's cache", "[backend]") {
  constexpr Index rows = 8300;
  constexpr Index columns = 516;
  Buffer<float> a(rows * columns);
  Answers answers{columns};
  for (Index i = 0; i < a.size(); ++i) {
    const Index value = i % 251;
    a[i] = static_cast<float>(value);
    answers[i % columns].value += static_cast<double>(value);
  }
  Buffer<float> sums(columns);
  for (Index i = 0; i < columns; ++i) sums[i] = 0;
  add_rows(queue_with(), Matrix<const float>{a.data(), rows, columns}, sums.data());
  require_matches("sums", sums, answers);
}
#endif

template <concepts::Scalar T>
void check_transpose(Dice& dice, Index count, Index rows, Index columns) {
  const Index size = rows * columns;
  const Buffer<T> in = dice.buffer<T>(count * size);
  Answers answers{in.size()};
  for (Index i = 0; i < in.size(); ++i) {
    answers[i / size * size + i % columns * rows + i % size / columns].value = in(i);
  }
  for (const int threads : thread_counts) {
    CAPTURE(count, rows, columns, threads);
    Buffer<T> out(in.size());
    MatrixKernels<Tested, T>::transpose(queue_with(threads), in.data(), out.data(), count, rows,
                                        columns);
    require_matches("out", out, answers);
  }
}

TEMPLATE_TEST_CASE("transpose moves every element", "[backend]", float, double) {
  Dice dice{5};
  for (const Index rows : awkward_sizes<TestType>()) {
    for (const Index columns : awkward_sizes<TestType>()) {
      check_transpose<TestType>(dice, 1 + dice.below(2), rows, columns);
    }
  }
  check_transpose<TestType>(dice, 0, 3, 5);
  check_transpose<TestType>(dice, 1, 3, 17'001);
  check_transpose<TestType>(dice, 2, 2'051, 11);
  check_transpose<TestType>(dice, enough_for_all_threads(17 * 19 * cpu::streaming_cost), 17, 19);
}

}  // namespace matrix_passes_test
