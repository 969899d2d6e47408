// Tests GEMM, with every layout and epilogue, against plain loops.
#include "backend/stored_matrix.hpp"

namespace matrices_test {

using namespace harness;
using stored_matrix::Stored;

struct Product {
  Index rows;
  Index depth;
  Index columns;
  bool a_by_columns = false;
  bool b_by_columns = false;
  Index gap = 0;
  bool bias = false;
  bool accumulate = false;
  Activation activation = Activation::none;
  bool prepared = false;
};

Product with_random_options(Dice& dice, Index rows, Index depth, Index columns) {
  return {.rows = rows,
          .depth = depth,
          .columns = columns,
          .a_by_columns = dice.flip(),
          .b_by_columns = dice.flip(),
          .gap = dice.flip() ? 3 : 0,
          .bias = dice.flip(),
          .accumulate = dice.flip(),
          .activation = dice.pick(activations)};
}

template <concepts::Scalar T>
Answers answers_for(const Product& p, const Stored<T>& a, const Stored<T>& b,
                    const Stored<T>& start, const Buffer<T>& bias) {
  Answers answers{start.buffer};
  for (Index row = 0; row < p.rows; ++row) {
    for (Index column = 0; column < p.columns; ++column) {
      Answer sum;
      for (Index k = 0; k < p.depth; ++k) sum += a(row, k) * b(k, column);
      if (p.bias) sum += bias(column);
      if (p.accumulate) sum += start(row, column);
      answers[start.offset(row, column)] = activated(p.activation, sum);
    }
  }
  return answers;
}

template <concepts::Scalar T>
void check_product(Dice& dice, const Product& p) {
  CAPTURE(p.rows, p.depth, p.columns, p.a_by_columns, p.b_by_columns, p.gap, p.bias, p.accumulate,
          p.activation, p.prepared);
  const Stored<T> a{dice, p.rows, p.depth, p.a_by_columns, p.gap};
  const Stored<T> b{dice, p.depth, p.columns, p.b_by_columns, p.gap};
  const Stored<T> start{dice, p.rows, p.columns, false, p.gap};
  const Buffer<T> bias = dice.buffer<T>(p.columns);
  const Answers answers = answers_for(p, a, b, start, bias);

  Buffer<T> prepared(0);
  if (p.prepared && std::same_as<Tested, Cpu>) {
    prepared = Buffer<T>(pack_gemm_rhs<T>(b.matrix(), nullptr));
    pack_gemm_rhs(b.matrix(), prepared.data());
    REQUIRE(prepared.margins_intact());
  }

  Buffer<T> serial(0);
  for (const int threads : thread_counts) {
    CAPTURE(threads);
    Buffer<T> c = p.accumulate ? start.buffer : Buffer<T>(start.buffer.size());
    Scratch scratch{threads, MatrixKernels<Tested, T>::workspace(queue_with(threads))};
    const Matrix<T> result{c.data(), p.rows, p.columns, start.row_stride};
    const Epilogue<T> epilogue{p.bias ? bias.data() : nullptr, p.activation, p.accumulate};
    if constexpr (std::same_as<Tested, Cpu>) {
      MatrixKernels<Cpu, T>::gemm(scratch.queue(), a.matrix(), b.matrix(), result, epilogue,
                                  p.prepared ? prepared.data() : nullptr);
    } else {
      gemm(scratch.queue(), a.matrix(), b.matrix(), result, epilogue);
    }
    require_matches("c", c, answers);
    REQUIRE(scratch.margins_intact());
    if (threads == 1) serial = c;
    REQUIRE(c == serial);
  }
}

TEMPLATE_TEST_CASE("A product is right at awkward sizes", "[backend]", float, double) {
  Dice dice{1};
  for (const Index rows : {0, 1, 2, 3, 5, 6, 7, 8, 9, 19, 37}) {
    for (const Index columns : awkward_sizes<TestType>()) {
      for (const Index depth : {Index{0}, Index{1}, dice.pick(awkward_sizes<TestType>())}) {
        check_product<TestType>(dice, with_random_options(dice, rows, depth, columns));
      }
    }
  }
  check_product<TestType>(dice, {.rows = 3, .depth = 5, .columns = 0});
}

TEMPLATE_TEST_CASE("A product is right with every layout and epilogue", "[backend]", float,
                   double) {
  Dice dice{2};
  // With two panels of depth, the bias and the activation must wait for the second.
  for (const Index depth : {Index{5}, cpu::max_block_k + 1}) {
    for (const Activation activation : activations) {
      for (unsigned options = 0; options < 16; ++options) {
        check_product<TestType>(dice, {.rows = 19,
                                       .depth = depth,
                                       .columns = cpu::panel_width<TestType> + 3,
                                       .a_by_columns = (options & 1U) != 0,
                                       .b_by_columns = (options & 2U) != 0,
                                       .bias = (options & 4U) != 0,
                                       .accumulate = (options & 8U) != 0,
                                       .activation = activation});
      }
    }
  }
}

// With an extent of one, both strides may be 1, or less than the other extent. cuBLAS checks them.
TEMPLATE_TEST_CASE("A product is right with extents of one in every layout", "[backend]", float,
                   double) {
  Dice dice{6};
  for (unsigned options = 0; options < 128; ++options) {
    const auto has = [&](unsigned bit) { return (options >> bit & 1U) != 0; };
    check_product<TestType>(dice, {.rows = has(0) ? 1 : 7,
                                   .depth = has(1) ? 1 : 6,
                                   .columns = has(2) ? 1 : 5,
                                   .a_by_columns = has(3),
                                   .b_by_columns = has(4),
                                   .gap = has(5) ? 2 : 0,
                                   .accumulate = has(6)});
  }
}

// The largest error of a product, as a share of the sum of its terms' magnitudes.
template <concepts::Scalar T>
double error_at(Precision precision) {
  constexpr Index size = 64;
  Dice dice{7};
  const Stored<T> a{dice, size, size, false, 0};
  const Stored<T> b{dice, size, size, true, 0};
  Buffer<T> c(size * size);
  auto queue = Queue<Tested>::current(precision);
  Buffer<std::byte> scratch(static_cast<Index>(MatrixKernels<Tested, T>::workspace(queue)));
  queue.workspace = Workspace{scratch.data()};
  gemm<Tested, T>(queue, a.matrix(), b.matrix(), {c.data(), size, size});

  double worst = 0;
  for (Index i = 0; i < c.size(); ++i) {
    Answer sum;
    for (Index k = 0; k < size; ++k) sum += a(i / size, k) * b(k, i % size);
    worst = maximum(std::abs(c(i) - sum.value) / sum.scale, worst);
    if (std::isnan(worst)) break;
  }
  return worst;
}

TEST_CASE("A product rounds its factors no further than its precision allows", "[backend]") {
  // Each of two factors keeps 10 or 7 bits of its fraction.
  CHECK(error_at<float>(Precision::tf32) <= 2 * 0x1p-10);
  CHECK(error_at<float>(Precision::bf16) <= 2 * 0x1p-7);
  CHECK(error_at<float>(Precision::full) <= tolerance<float>);
  CHECK(error_at<double>(Precision::tf32) <= tolerance<double>);
  CHECK(error_at<double>(Precision::bf16) <= tolerance<double>);
#if defined(LAMINA_CUDA_EMULATED)
  // cuBLAS may keep more bits than it has to. The emulator never does, which shows what was asked.
  CHECK(error_at<float>(Precision::tf32) > 10 * tolerance<float>);
  // A product this small would gain nothing from bfloat16.
  CHECK(error_at<float>(Precision::bf16) == error_at<float>(Precision::tf32));
#endif
}

TEMPLATE_TEST_CASE("A large product is right however threads share it", "[backend]", float,
                   double) {
  constexpr Index panel = cpu::panel_width<TestType>;
  Dice dice{3};
  for (const Index columns : {Index{1}, panel, panel + 1, 2 * panel, 3 * panel, 25 * panel - 1}) {
    for (const Index depth : {Index{31}, cpu::max_block_k, 2 * cpu::max_block_k + 1}) {
      const Index rows = enough_for_all_threads(depth * columns);
      check_product<TestType>(dice, with_random_options(dice, rows, depth, columns));
    }
  }
  // Fewer rows than threads.
  for (const Index rows : {1, 2}) {
    const Index depth = enough_for_all_threads(rows * 5 * panel);
    check_product<TestType>(dice, with_random_options(dice, rows, depth, 5 * panel - 1));
  }
}

TEMPLATE_TEST_CASE("A product of a few tiles' rows reads a wide B in place", "[backend]", float,
                   double) {
  Dice dice{9};
  for (const bool b_by_columns : {false, true}) {
    for (const Index rows : {3, 4, 5, 7, 8, 13, 16, 21, 40, 48}) {
      Index depth = 90 + dice.below(60);
      // These depths are split between threads, and take several blocks of a transposed B.
      if (rows == 7) depth = 1101;
      if (rows == 48 && b_by_columns) depth = 1001;
      Product product = with_random_options(dice, rows, depth, 140 + dice.below(40));
      product.a_by_columns = product.prepared = false;
      product.b_by_columns = b_by_columns;
      check_product<TestType>(dice, product);
    }
  }
}

TEMPLATE_TEST_CASE("A product is right when a transposed A is copied in blocks", "[backend]", float,
                   double) {
  Dice dice{10};
  for (const Index rows : {64, 96, 128}) {
    check_product<TestType>(dice, {.rows = rows,
                                   .depth = 270,
                                   .columns = 9 * cpu::panel_width<TestType> + 1,
                                   .a_by_columns = true,
                                   .accumulate = true});
  }
}

TEMPLATE_TEST_CASE("A skinny or deep product is right in every layout", "[backend]", float,
                   double) {
  constexpr Index panel = cpu::panel_width<TestType>;
  Dice dice{8};
  const std::array<std::array<Index, 3>, 11> shapes{{{1, 301, 7 * panel + 5},
                                                     {3, 301, 7 * panel + 5},
                                                     {11, 35, 3 * panel},
                                                     {203, 301, 1},
                                                     {203, 301, 3},
                                                     {203, 301, 11},
                                                     {4099, 13, 2},
                                                     {35, 5003, 2},
                                                     {19, 2051, 21},
                                                     {1, 1025, panel + 1},
                                                     {53, cpu::max_block_k, 9 * panel + 1}}};
  for (const auto [rows, depth, columns] : shapes) {
    for (unsigned layout = 0; layout < 4; ++layout) {
      Product p = with_random_options(dice, rows, depth, columns);
      p.a_by_columns = (layout & 1U) != 0;
      p.b_by_columns = (layout & 2U) != 0;
      if (layout == 1) {  // as a weight's gradient is
        p.bias = false;
        p.activation = Activation::none;
      }
      check_product<TestType>(dice, p);
    }
  }
  // The columns of A are a power of two apart, so narrow tiles read a copy.
  check_product<TestType>(
      dice, {.rows = 253, .depth = 131, .columns = 8 * panel + 1, .a_by_columns = true, .gap = 3});
}

TEMPLATE_TEST_CASE("A product is right with a prepared factor", "[backend]", float, double) {
  constexpr Index panel = cpu::panel_width<TestType>;
  Dice dice{9};
  for (const Index rows : {1, 9}) {
    for (const Index columns : {Index{3}, panel, 2 * panel - 1, 9 * panel + 1}) {
      for (const Index depth : {Index{5}, 2 * cpu::max_block_k + 1}) {
        Product p = with_random_options(dice, rows, depth, columns);
        p.prepared = true;
        check_product<TestType>(dice, p);
      }
    }
  }
  check_product<TestType>(
      dice, {.rows = 1, .depth = 17 * cpu::max_block_k, .columns = panel + 1, .prepared = true});
}

#if defined(LAMINA_WITH_CUDA)

TEST_CASE("A product in bfloat16 is right however it is divided", "[backend]") {
  if (!detail::cuda::has_tensor_cores()) return;
  Dice dice{9};
  for (int trial = 0; trial < 24; ++trial) {
    const Product p =
        with_random_options(dice, 1 + dice.below(70), 1 + dice.below(70), 1 + dice.below(70));
    CAPTURE(trial, p.rows, p.depth, p.columns);
    // These multiples of 1/16 are exact in bfloat16, so the usual tolerance applies.
    const auto coarse = [&](Index rows, Index columns, bool by_columns) {
      Stored<float> m{dice, rows, columns, by_columns, p.gap};
      for (Index i = 0; i < m.buffer.size(); ++i) m.buffer[i] = std::round(m.buffer[i] * 16) / 16;
      return m;
    };
    const auto a = coarse(p.rows, p.depth, p.a_by_columns);
    const auto b = coarse(p.depth, p.columns, p.b_by_columns);
    const Stored<float> start{dice, p.rows, p.columns, false, p.gap};
    const Buffer<float> bias = dice.buffer<float>(p.columns);
    Buffer<float> c = p.accumulate ? start.buffer : Buffer<float>(start.buffer.size());
    const Index words = trial % 2 == 0 ? 8192 : 400;
    Buffer<float> scratch(words);
    detail::cuda::multiply_in_bf16<float>(
        {.precision = Precision::bf16}, a.matrix(), b.matrix(),
        {c.data(), p.rows, p.columns, start.row_stride},
        {p.bias ? bias.data() : nullptr, p.activation, p.accumulate},
        reinterpret_cast<detail::cuda::Word*>(scratch.data()), words);
    require_matches("c", c, answers_for(p, a, b, start, bias));
    REQUIRE(scratch.margins_intact());
  }
}

#endif

}  // namespace matrices_test
