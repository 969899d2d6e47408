#include "backend/harness.hpp"
#include "lamina/backend/rowwise_kernels.hpp"

namespace rowwise_test {

using namespace harness;

// Adds, so that a cell which is visited twice shows.
template <concepts::Scalar T>
struct AddShifted {
  T* y;
  const T* x;
  Index shift;
  Index width;

  LAMINA_HOST_DEVICE void operator()(Index row, auto columns) const {
    T* sums = y + row * width;
    columns.store(sums, columns.load(sums) + columns.load_beside(x + row * width, shift, width));
  }
};

template <concepts::Scalar T>
void check_shift(int threads, const RowGrid& grid, Index shift) {
  CAPTURE(threads, grid.rows, grid.columns, shift);
  Dice dice{1};
  const Buffer<T> x = dice.buffer<T>(grid.rows * grid.columns);
  Buffer<T> y = dice.buffer<T>(x.size());
  Answers wanted{y};
  for (Index i = 0; i < x.size(); ++i) {
    const Index column = i % grid.columns + shift;
    if (column >= 0 && column < grid.columns) wanted[i] += x(i + shift);
  }
  for_each_cell<T>(queue_with(threads), grid,
                   AddShifted<T>{y.data(), x.data(), shift, grid.columns});
  require_matches("y", y, wanted);
}

TEMPLATE_TEST_CASE("A loop over rows visits each cell once, and reads zeros beside a row", "",
                   float, double) {
  constexpr Index packet = cpu::Packet<TestType>::size;
  for (const Index columns : awkward_sizes<TestType>()) {
    for (const Index shift : {Index{0}, Index{2}, packet, packet + 1, columns}) {
      check_shift<TestType>(1, {.rows = 3, .columns = columns}, shift);
      check_shift<TestType>(1, {.rows = 3, .columns = columns}, -shift);
    }
    for (const int threads : thread_counts) {
      check_shift<TestType>(threads, {.rows = 7, .columns = columns, .reads = 1 << 16}, -1);
    }
  }
  check_shift<TestType>(1, {.rows = 0, .columns = 3}, 0);
}

}  // namespace rowwise_test
