#include "backend/strided_formulas.hpp"

namespace strided_map_test {

using namespace strided_formulas;

// Evaluates a formula for contiguous inputs of one type.
template <concepts::Scalar T, concepts::Element Out, concepts::Element In>
Buffer<Out> evaluate(const Formula& formula, Buffer<In>& a, Buffer<In>& b) {
  const LoopNest loop = loop_of({a.size()});
  const Arrangement layout{loop};
  const ElementProgram program{formula.steps};
  const std::array inputs{layout.of(a), layout.of(b)};
  Buffer<Out> out(a.size());
  Scratch scratch = scratch_for<T>(1);
  Kernels<T>::map(scratch.queue(), {&program, loop, inputs}, layout.of(out));
  REQUIRE(out.margins_intact());
  return out;
}

template <concepts::Scalar T>
void check_layouts(Dice& dice, const LoopNest& loop, int threads, Scratch& scratch) {
  CAPTURE(threads, loop.rank, loop.extents);
  const Arrangement x_layout = random_layout(dice, loop, true);
  const Arrangement y_layout = random_layout(dice, loop, true);
  const Arrangement mask_layout = random_layout(dice, loop, true);
  const Arrangement positions = random_layout(dice, loop, true);
  const Arrangement out_layout = random_layout(dice, loop, false);
  Buffer<T> x = dice.buffer<T>(x_layout.size);
  Buffer<T> y = dice.buffer<T>(y_layout.size);
  auto mask = whole_numbers<std::uint8_t>(dice, mask_layout.size, 0, 2);

  const bool copies = dice.below(4) == 0;
  Formula f;
  const auto a = f.load(0);
  if (!copies) {
    const auto product = f.real(Op::multiply, a, f.load(1));
    const auto other = f.real(Op::subtract, f.load(3), f.constant(0.5));
    f.real(Op::where, f.load(2, Type::boolean), product, other);
  }
  const ElementProgram program{f.steps};
  const std::array inputs{x_layout.of(x), y_layout.of(y), mask_layout.of(mask),
                          StridedArray{nullptr, DType::i64, positions.offset, positions.strides}};
  Buffer<T> out(out_layout.size);
  Kernels<T>::map(scratch.queue(), {&program, loop, inputs}, out_layout.of(out));

  Buffer<T> wanted(out.size());
  for (Index i = 0; i < count_positions(loop); ++i) {
    T value = x.at(x_layout.at(loop, i));
    if (!copies) {
      value = mask.at(mask_layout.at(loop, i)) != 0
                  ? value * y.at(y_layout.at(loop, i))
                  : static_cast<T>(positions.at(loop, i)) - T(0.5);
    }
    wanted[out_layout.at(loop, i)] = value;
  }
  REQUIRE((out == wanted));
}

TEMPLATE_TEST_CASE("A map reads and writes arrays of any strides", "", float, double) {
  const std::vector<std::vector<Index>> shapes{
      {},          {0},         {1},         {67},          {2051},
      {3, 0, 2},   {128, 32},   {37, 3},     {70, 131},     {3, 1100},
      {3, 70, 32}, {19, 3, 40}, {300, 3, 2}, {5, 1, 17, 9}, {2, 2, 3, 2, 2, 3, 2, 4}};
  for (const int threads : thread_counts) {
    Dice dice{threads};
    Scratch scratch = scratch_for<TestType>(threads);
    for (const std::vector<Index>& shape : shapes) {
      for (int trial = 0; trial < (threads == 1 ? 12 : 3); ++trial) {
        check_layouts<TestType>(dice, loop_of(shape), threads, scratch);
      }
    }
    for (int trial = 0; trial < 3; ++trial) {
      check_layouts<TestType>(dice, loop_of({3, 83, 101}), threads, scratch);
      check_layouts<TestType>(dice, loop_of({5, 103, 32}), threads, scratch);
    }
    REQUIRE(scratch.margins_intact());
  }
}

// These are the definitions of the steps on real numbers, computed in double.
double reference(Op op, double a, double b, double c) {
  const bool has_nan = std::isnan(a) || std::isnan(b);
  const std::array<double, 30> results{a != 0 ? 1.0 : 0.0,
                                       -a,
                                       std::abs(a),
                                       a > 0 || a < 0 ? std::copysign(1.0, a) : 0.0,
                                       a < 0 ? 0 : a,
                                       std::floor(a),
                                       std::ceil(a),
                                       std::nearbyint(a),
                                       std::sqrt(a),
                                       std::exp(a),
                                       std::expm1(a),
                                       std::log(a),
                                       std::log1p(a),
                                       std::sin(a),
                                       std::cos(a),
                                       std::tanh(a),
                                       1 / (1 + std::exp(-a)),
                                       std::erf(a),
                                       std::erfc(a),
                                       a + b,
                                       a - b,
                                       a * b,
                                       a / b,
                                       std::pow(a, b),
                                       has_nan ? a + b : (std::max)(a, b),
                                       has_nan ? a + b : (std::min)(a, b),
                                       a < b ? 1.0 : 0.0,
                                       a <= b ? 1.0 : 0.0,
                                       a == b ? 1.0 : 0.0,
                                       a != b ? 1.0 : 0.0};
  if (op == Op::where) return a != 0 ? b : c;
  return results[static_cast<std::size_t>(op) - static_cast<std::size_t>(Op::cast)];
}

Type type_of(Op op) {
  return op == Op::cast || (op >= Op::less && op < Op::where) ? Type::boolean : Type::real;
}

TEMPLATE_TEST_CASE("Each step is accurate, also for NaN, infinities and signed zeros", "", float,
                   double) {
  using T = TestType;
  using Limits = std::numeric_limits<T>;
  std::vector<double> values{not_a_number<double>};
  for (const double size :
       {0.0,        1e-30,      1e-5, 0.3,  0.5,  1.0,        1.5,   2.0, 2.5,  3.0,
        1.57079637, 3.14159274, 9.0,  85.0, 88.7, 252.898209, 709.0, 1e6, 1e30, infinity<double>}) {
    values.insert(values.end(), {size, -size});
  }
  const Index count = std::ssize(values);
  Dice dice{1};
  Buffer<T> a = dice.buffer<T>(count * count + 1000, -6, 6);
  Buffer<T> b = dice.buffer<T>(a.size(), -6, 6);
  for (Index i = 0; i < count * count; ++i) {
    a[i] = static_cast<T>(values[to_size(i / count)]);
    b[i] = static_cast<T>(values[to_size(i % count)]);
  }
  for (auto code = static_cast<int>(Op::cast); code < static_cast<int>(Op::where); ++code) {
    const auto op = static_cast<Op>(code);
    Formula f;
    const auto x = f.load(0);
    f.real(Op::cast, f.add(op, type_of(op), x, f.load(1)));
    const Buffer<T> out = evaluate<T, T>(f, a, b);
    for (Index i = 0; i < a.size(); ++i) {
      const double wanted{static_cast<T>(reference(op, a(i), b(i), 0))};
      if (identical(out(i), wanted)) continue;
      // The error of erfc grows with the rounding error of the square of its argument.
      const double ulps = op == Op::erfc ? 4 + a(i) * a(i) : 4;
      const double bound = ulps * Limits::epsilon() * std::abs(wanted) + (Limits::min)();
      const bool rounded = op >= Op::exp && (op <= Op::erfc || op == Op::pow);
      if (rounded && out(i) != wanted && std::abs(out(i) - wanted) <= bound) continue;
      FAIL("step " << code << " of " << a(i) << " and " << b(i) << " is " << out(i) << ", not "
                   << wanted << ": off by " << out(i) - wanted);
    }
  }
}

// Makes a formula of exactly rounded steps, in which most steps read recent ones.
Formula random_formula(Dice& dice, std::size_t length) {
  constexpr std::array ops{Op::cast,     Op::negate, Op::abs,        Op::sign,     Op::relu,
                           Op::floor,    Op::add,    Op::subtract,   Op::multiply, Op::divide,
                           Op::subtract, Op::less,   Op::less_equal, Op::equal,    Op::not_equal,
                           Op::where,    Op::load,   Op::load,       Op::constant};
  Formula f;
  std::vector<Formula::Step> reals{f.load(0), f.load(1)};
  auto condition = f.constant(1, Type::boolean);
  const auto pick = [&] { return dice.flip() ? reals.back() : dice.pick(reals); };
  while (f.steps.size() + 1 < length) {
    const Op op = dice.pick(ops);
    if (op == Op::load) {
      reals.push_back(f.load(dice.flip() ? 0 : 1));
    } else if (op == Op::constant) {
      reals.push_back(f.constant(static_cast<double>(dice.below(5))));
    } else if (op == Op::where) {
      reals.push_back(f.real(op, condition, pick(), pick()));
    } else if (type_of(op) == Type::boolean) {
      condition = f.add(op, Type::boolean, pick(), pick());
    } else {
      reals.push_back(f.real(op, pick(), pick()));
    }
  }
  f.real(Op::where, condition, reals.back(), pick());
  return f;
}

TEMPLATE_TEST_CASE("A long formula gives the results of its steps taken one by one", "", float,
                   double) {
  using T = TestType;
  Dice dice{2};
  Buffer<T> a = whole_numbers<T>(dice, 70, -3, 3);
  Buffer<T> b = dice.buffer<T>(70, -3, 3);
  for (std::size_t trial = 0; trial < 120; ++trial) {
    CAPTURE(trial);
    const Formula f = random_formula(dice, 5 + trial % (max_formula_steps - 4));
    const Buffer<T> out = evaluate<T, T>(f, a, b);
    bool same = true;
    for (Index i = 0; i < a.size(); ++i) {
      std::array<double, max_formula_steps> values{};
      for (std::size_t n = 0; n < f.steps.size(); ++n) {
        const auto [op, type, from, real, integer] = f.steps[n];
        if (op == Op::load) values[n] = from[0] == 0 ? a(i) : b(i);
        if (op == Op::constant) values[n] = real;
        if (count_operands(op) == 0) continue;
        values[n] =
            static_cast<T>(reference(op, values[from[0]], values[from[1]], values[from[2]]));
      }
      same = same && identical(out(i), values[f.steps.size() - 1]);
    }
    REQUIRE(same);
  }
}

// A GPU gives each thread several elements only if there are many.
TEMPLATE_TEST_CASE("A step's result does not depend on the length of the array", "", float,
                   double) {
  using T = TestType;
  Dice dice{5};
  Buffer<T> a = dice.buffer<T>(7, -3, 3);
  Buffer<T> b = dice.buffer<T>(7, -3, 3);
  Buffer<T> long_a(16387);
  Buffer<T> long_b(long_a.size());
  for (Index i = 0; i < long_a.size(); ++i) {
    long_a[i] = a.at(i % 7);
    long_b[i] = b.at(i % 7);
  }
  for (auto code = static_cast<int>(Op::cast); code <= static_cast<int>(Op::where); ++code) {
    CAPTURE(code);
    const auto op = static_cast<Op>(code);
    Formula f;
    if (op == Op::where) {
      f = random_formula(dice, max_formula_steps);
    } else {
      const auto x = f.load(0);
      f.real(Op::cast, f.add(op, type_of(op), x, f.load(1)));
    }
    const Buffer<T> few = evaluate<T, T>(f, a, b);
    const Buffer<T> many = evaluate<T, T>(f, long_a, long_b);
    bool same = true;
    for (Index i = 0; i < many.size(); ++i) same = same && identical(many(i), few(i % 7));
    REQUIRE(same);
  }
}

TEST_CASE("Positions may be too far apart for 32 bits") {
  const LoopNest loop = loop_of({3, 5, 7});
  Formula f;
  f.load(0, Type::i64);
  const ElementProgram program{f.steps};
  const std::array inputs{StridedArray{nullptr, DType::i64, 1, {Index{1} << 33, -(1 << 30), 1}}};
  Buffer<std::int64_t> out(count_positions(loop));
  Scratch scratch = scratch_for<float>(1);
  Kernels<float>::map(scratch.queue(), {&program, loop, inputs}, Arrangement{loop}.of(out));
  for (Index i = 0; i < out.size(); ++i) {
    REQUIRE(out.at(i) == 1 + offset_at(loop, i, inputs[0].strides));
  }
}

TEST_CASE("A formula may load many times, be a constant, or overwrite its input") {
  const LoopNest loop = loop_of({50, 30});
  const Arrangement layout{loop};
  const Arrangement transposed{loop, {1, 0}};
  Dice dice{3};
  Buffer<float> x = whole_numbers<float>(dice, layout.size, -9, 9);
  Buffer<float> y = whole_numbers<float>(dice, layout.size, -9, 9);
  Answers wanted(x.size());
  for (Index i = 0; i < x.size(); ++i) wanted[i] = {x(i) + 31 * y(transposed.at(loop, i)), 0};
  Formula f;
  for (auto sum = f.load(0); f.steps.size() < 63;) sum = f.real(Op::add, sum, f.load(1));
  const ElementProgram program{f.steps};
  const std::array inputs{layout.of(x), transposed.of(y)};
  Scratch scratch = scratch_for<float>(1);
  Kernels<float>::map(scratch.queue(), {&program, loop, inputs}, inputs[0]);
  require_matches("x", x, wanted);

  Formula real;
  real.constant(2.5);
  REQUIRE(evaluate<float, float>(real, x, y).at(1499) == 2.5F);
  Formula integer;
  integer.constant(-7, Type::i32);
  REQUIRE(evaluate<float, std::int32_t>(integer, x, y).at(1499) == -7);
}

TEST_CASE("A formula that is empty, too long or out of order is refused") {
  Formula f;
  REQUIRE_THROWS_AS(ElementProgram{f.steps}, Error);
  f.real(Op::exp, 0);
  REQUIRE_THROWS_AS(ElementProgram{f.steps}, Error);
  f.steps.assign(max_formula_steps + 1, FormulaStep{});
  REQUIRE_THROWS_AS(ElementProgram{f.steps}, Error);
}

template <concepts::Element V>
void check_integers(Type type) {
  using Limits = std::numeric_limits<V>;
  Buffer<V> a{0, 1, 5, static_cast<V>(-3), (Limits::max)(), Limits::lowest(), 100};
  Buffer<V> b{0, 2, 5, 7, (Limits::max)(), 1, 3};
  const auto check = [&](Op op, const auto& function) {
    CAPTURE(type, op);
    Formula f;
    const auto x = f.load(0, type);
    const auto y = f.load(1, type);
    if (op == Op::where) {
      f.add(op, type, f.add(Op::less, Type::boolean, x, y), y, f.constant(9, type));
    } else {
      f.add(Op::cast, Type::i64, f.add(op, op >= Op::less ? Type::boolean : type, x, y));
    }
    if (op == Op::where) f.add(Op::cast, Type::i64, 4);
    const auto out = evaluate<float, std::int64_t>(f, a, b);
    for (Index i = 0; i < a.size(); ++i) {
      REQUIRE(out.at(i) == static_cast<V>(function(a.at(i), b.at(i))));
    }
  };
  const auto bits = [](V x) { return static_cast<std::uint64_t>(x); };
  check(Op::negate, [&](V x, V) { return 0 - bits(x); });
  check(Op::abs, [&](V x, V) { return x > 0 ? bits(x) : 0 - bits(x); });
  check(Op::sign, [](V x, V) { return std::clamp<std::int64_t>(x, -1, 1); });
  check(Op::relu, [](V x, V) { return x > 0 ? x : 0; });
  check(Op::add, [&](V x, V y) { return bits(x) + bits(y); });
  check(Op::subtract, [&](V x, V y) { return bits(x) - bits(y); });
  check(Op::multiply, [&](V x, V y) { return bits(x) * bits(y); });
  check(Op::maximum, [](V x, V y) { return (std::max)(x, y); });
  check(Op::minimum, [](V x, V y) { return (std::min)(x, y); });
  check(Op::less, [](V x, V y) { return x < y; });
  check(Op::less_equal, [](V x, V y) { return x <= y; });
  check(Op::equal, [](V x, V y) { return x == y; });
  check(Op::not_equal, [](V x, V y) { return x != y; });
  check(Op::where, [](V x, V y) { return x < y ? y : 9; });

  // A load and a cast convert in the same way.
  Buffer<double> reals{not_a_number<double>, -1e30, 1e30, 2.9, -0.9};
  const Buffer<V> truncated{0, Limits::lowest(), (Limits::max)(), 2, 0};
  Formula loaded;
  loaded.load(0, type);
  REQUIRE((evaluate<float, V>(loaded, reals, reals) == truncated));
  Formula cast;
  cast.add(Op::cast, type, cast.load(0));
  REQUIRE((evaluate<float, V>(cast, reals, reals) == truncated));
  Formula back;
  back.real(Op::subtract, back.load(0), back.real(Op::cast, back.load(1, type)));
  REQUIRE(evaluate<float, float>(back, a, b).at(6) == 97);
}

TEST_CASE("Integers wrap around at their own width, and real numbers saturate") {
  check_integers<std::uint8_t>(Type::u8);
  check_integers<std::int32_t>(Type::i32);
  check_integers<std::int64_t>(Type::i64);
}

TEST_CASE("Booleans are stored as bytes that are 0 or 1") {
  Dice dice{4};
  auto a = whole_numbers<std::int64_t>(dice, 77, -1, 1);
  auto b = whole_numbers<std::int64_t>(dice, 77, 0, 1);
  for (const Op op : {Op::multiply, Op::maximum, Op::minimum}) {
    Formula f;
    const auto x = f.add(Op::cast, Type::boolean, f.load(0, Type::i64));
    f.add(op, Type::boolean, x, f.load(1, Type::boolean));
    Buffer<std::uint8_t> wanted(a.size());
    for (Index i = 0; i < a.size(); ++i) {
      const bool p = a.at(i) != 0;
      const bool q = b.at(i) != 0;
      wanted[i] = static_cast<std::uint8_t>(op == Op::maximum ? p || q : p && q);
    }
    REQUIRE((evaluate<float, std::uint8_t>(f, a, b) == wanted));
  }
}

}  // namespace strided_map_test
