#include "backend/strided_formulas.hpp"

namespace strided_arrays_test {

using namespace strided_formulas;

// If `rows` is set, each index names a whole contiguous row, as in an embedding.
template <concepts::Scalar T, concepts::Element V>
void check_indexing(Dice& dice, const LoopNest& loop, int axis, bool rows, int threads) {
  CAPTURE(loop.extents, axis, rows, threads);
  constexpr Index length = 7;
  LoopNest table_loop = loop;
  table_loop.extents[to_size(axis)] = length;
  Arrangement table_layout =
      rows ? Arrangement{table_loop} : random_layout(dice, table_loop, false);
  if (axis > 0 && dice.flip()) table_layout.strides[0] = 0;
  const Arrangement list_layout = rows ? Arrangement{loop} : random_layout(dice, loop, false);
  Arrangement index_layout = random_layout(dice, loop, true);
  if (rows) index_layout.strides[to_size(loop.rank - 1)] = 0;
  auto indices = whole_numbers<std::int64_t>(dice, index_layout.size, -1, length);
  Buffer<V> table = whole_numbers<V>(dice, table_layout.size, 0, 99);
  Buffer<V> listed(list_layout.size);

  Buffer<V> gathered(listed.size());
  Buffer<V> sums(table.size());
  for (Index i = 0; i < table.size(); ++i) sums[i] = table.at(i);
  Arrangement beside = table_layout;
  beside.strides[to_size(axis)] = 0;
  for (Index i = 0; i < count_positions(loop); ++i) {
    const Index index = indices.at(index_layout.at(loop, i));
    const Index at = beside.at(loop, i) + index * table_layout.strides[to_size(axis)];
    const bool valid = index >= 0 && index < length;
    gathered[list_layout.at(loop, i)] = valid ? table.at(at) : V{0};
    if (valid) sums[at] = static_cast<V>(sums.at(at) + table.at(at));
  }
  const auto operands = [&] {
    return IndexedOperands{loop,
                           axis,
                           length,
                           table_layout.of(table),
                           index_layout.of(indices),
                           list_layout.of(listed)};
  };
  Kernels<T>::gather(queue_with(threads), operands());
  REQUIRE((listed == gathered));
  Kernels<T>::scatter_add(queue_with(threads), operands());
  REQUIRE((table == sums));
}

TEMPLATE_TEST_CASE("Gathering and scattering match plain loops, and skip bad indices", "", float,
                   double) {
  using T = TestType;
  const std::vector<std::vector<Index>> shapes{{9},     {0, 3},    {3, 0},
                                               {5, 19}, {3, 4, 5}, {5, 61, 67}};
  for (const int threads : thread_counts) {
    Dice dice{threads};
    for (const std::vector<Index>& shape : shapes) {
      const LoopNest loop = loop_of(shape);
      for (int axis = 0; axis < loop.rank; ++axis) {
        check_indexing<T, T>(dice, loop, axis, false, threads);
        check_indexing<T, T>(dice, loop, axis, true, threads);
        if (count_positions(loop) > 100) continue;
        check_indexing<T, std::int64_t>(dice, loop, axis, dice.flip(), threads);
        check_indexing<T, std::int32_t>(dice, loop, axis, dice.flip(), threads);
        check_indexing<T, std::uint8_t>(dice, loop, axis, dice.flip(), threads);
      }
    }
  }
}

// A stack of matrices, whose last two axes are the rows and the columns.
template <concepts::Scalar T>
struct Stack {
  Stack(Dice& dice, std::vector<Index> extents, Index rows, Index columns, bool is_input)
      : rank(extents.size()),
        loop(loop_of((extents.insert(extents.end(), {rows, columns}), extents))),
        layout(loop, order(dice, static_cast<int>(rank), is_input), dice.below(2)),
        elements(dice.buffer<T>(layout.size)) {
    const bool repeats_a_row = is_input && layout.strides[rank + 1] == 1 && dice.below(8) == 0;
    if (repeats_a_row) layout.strides[rank] = 0;
    if (rows == 1) layout.strides[rank] = dice.below(7) - 3;
    if (columns == 1) layout.strides[rank + 1] = dice.below(7) - 3;
  }

  static std::vector<int> order(Dice& dice, int stacked, bool is_input) {
    std::vector<int> axes;
    for (int axis = 0; axis < stacked; ++axis) {
      if (!is_input || dice.below(4) > 0) axes.push_back(axis);
    }
    const int flipped = is_input && dice.flip() ? 1 : 0;
    axes.insert(axes.end(), {stacked + flipped, stacked + 1 - flipped});
    // The matrices of a stack may be interleaved, as the heads of attention are.
    if (axes.size() > 2 && dice.flip()) std::swap(axes[axes.size() - 3], axes[axes.size() - 2]);
    return axes;
  }

  template <class V>
  Matrix<V> first() {
    return {elements.data(), loop.extents[rank], loop.extents[rank + 1], layout.strides[rank],
            layout.strides[rank + 1]};
  }
  Index at(Index matrix, Index row, Index column) const {
    return layout.at(loop, (matrix * loop.extents[rank] + row) * loop.extents[rank + 1] + column);
  }

  std::size_t rank;
  LoopNest loop;
  Arrangement layout;
  Buffer<T> elements;
};

template <concepts::Scalar T>
void check_gemm(Dice& dice, const std::vector<Index>& extents, std::array<Index, 3> sizes,
                Scratch& scratch) {
  const auto [m, k, n] = sizes;
  Stack<T> a{dice, extents, m, k, true};
  Stack<T> b{dice, extents, k, n, true};
  Stack<T> c{dice, extents, m, n, false};
  const bool accumulate = dice.flip();
  CAPTURE(extents, sizes, a.layout.strides, b.layout.strides, c.layout.strides, accumulate);
  const LoopNest stack = loop_of(extents);
  Answers wanted{c.elements};
  for (Index i = 0; i < count_positions(stack) * m * n; ++i) {
    const Index matrix = i / n / m;
    Answer& sum = wanted[c.at(matrix, i / n % m, i % n)];
    if (!accumulate) sum = {};
    for (Index j = 0; j < k; ++j) {
      sum += a.elements(a.at(matrix, i / n % m, j)) * b.elements(b.at(matrix, j, i % n));
    }
  }
  Kernels<T>::gemm(
      scratch.queue(),
      {stack, a.template first<const T>(), b.template first<const T>(), c.template first<T>(),
       a.layout.strides, b.layout.strides, c.layout.strides, accumulate});
  require_matches("c", c.elements, wanted);
}

TEMPLATE_TEST_CASE("Stacked GEMMs match plain loops, also with extents of 0 and 1", "", float,
                   double) {
  const std::vector<std::vector<Index>> stacks{{}, {}, {3}, {0}, {2, 3}};
  for (const int threads : thread_counts) {
    Dice dice{threads};
    Scratch scratch = scratch_for<TestType>(threads);
    for (const Index m : {0, 1, 3, 37}) {
      for (const Index k : {0, 1, 3, 35}) {
        for (const Index n : {0, 1, 3, 41}) {
          for (int trial = 0; trial < (m == 1 || k == 1 || n == 1 ? 3 : 1); ++trial) {
            check_gemm<TestType>(dice, dice.pick(stacks), {m, k, n}, scratch);
          }
        }
      }
    }
    check_gemm<TestType>(dice, {7, 9}, {9, 17, 11}, scratch);
    REQUIRE(scratch.margins_intact());
  }
}

TEMPLATE_TEST_CASE("A random number depends only on the stream, the sample and the column", "",
                   float, double) {
  using T = TestType;
  const Buffer<std::int64_t> pass{5};
  const RandomStream stream{Seed{1}, Purpose::layer, 2, 5};
  const RandomSource source{Seed{1}, 2, pass.data(), 11};
  for (const int threads : thread_counts) {
    for (const Index size : {0, 1, 2, 3, 20, 1501}) {
      constexpr Index samples = 5;
      Answers uniform(samples * size);
      Answers normal(samples * size);
      for (Index i = 0; i < samples * size; ++i) {
        const RandomBlock bits = stream.block(i % size / 4, 11 + i / size);
        const auto fraction = [&](Index word) {
          const std::uint32_t dropped = std::same_as<T, float> ? 0xFF : 0;
          return (bits[to_size(word)] & ~dropped) * 0x1p-32;
        };
        const Index word = i % size % 4;
        uniform[i] = {fraction(word), 0};
        const double radius = std::sqrt(-2 * std::log(1 - fraction(word / 2 * 2)));
        const double angle = 2 * std::numbers::pi * fraction(word / 2 * 2 + 1);
        normal[i] = {radius * (word % 2 == 0 ? std::cos(angle) : std::sin(angle)), radius};
      }
      Buffer<T> out(samples * size);
      Kernels<T>::draw(queue_with(threads), RandomLaw::uniform, source, samples, size, out.data());
      require_matches("uniform", out, uniform);
      Kernels<T>::draw(queue_with(threads), RandomLaw::normal, source, samples, size, out.data());
      require_matches("normal", out, normal);
    }
  }
}

}  // namespace strided_arrays_test
