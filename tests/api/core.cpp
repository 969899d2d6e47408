// Shapes, tensors, views, inputs, errors, threads and fixed-point numbers.
#include <array>
#include <compare>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <lamina/lamina.hpp>
#include <limits>
#include <ostream>
#include <ranges>
#include <span>
#include <stdexcept>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "expect.hpp"

namespace api::core_names {
using namespace lamina;

// shape.hpp

using Matrix = Shape<2, 3>;
using Rows = Shape<dynamic, 3>;

static_assert(std::same_as<Index, std::ptrdiff_t>);
static_assert(std::same_as<decltype(dynamic), const Index> && dynamic == -1);
static_assert(Matrix::rank == 2 && Matrix::size == 6 && !Matrix::is_dynamic);
static_assert(Matrix::extents == std::array<Index, 2>{2, 3});
static_assert(Rows::is_dynamic && Rows::size == dynamic);
static_assert(Shape<>::rank == 0 && Shape<>::size == 1);
static_assert(concepts::Shape<Rows> && !concepts::Shape<int>);
static_assert(concepts::StaticShape<Matrix> && !concepts::StaticShape<Rows>);

// element.hpp and device.hpp

using Q = Fixed<16, 12>;

static_assert(concepts::Scalar<float> && concepts::Scalar<double> && !concepts::Scalar<Q>);
static_assert(concepts::Element<float> && concepts::Element<double> && concepts::Element<Q>);
static_assert(concepts::Element<std::int64_t> && concepts::Element<std::int32_t> &&
              concepts::Element<std::uint8_t>);
static_assert(concepts::ViewElement<const float> && !concepts::Element<const float>);
static_assert(concepts::Device<Cpu> && !concepts::Device<float>);

// tensor.hpp

static_assert(std::same_as<Tensor<Matrix>, Tensor<Matrix, Cpu, float>>);
static_assert(std::same_as<Tensor<Matrix>::Shape, Matrix>);
static_assert(std::same_as<Tensor<Matrix>::Device, Cpu>);
static_assert(std::same_as<Tensor<Matrix>::Element, float>);
static_assert(std::same_as<Batch<Shape<3>>, Tensor<Rows>>);
static_assert(std::same_as<Batch<Shape<3>, Cpu, double>, Tensor<Rows, Cpu, double>>);
static_assert(std::same_as<Labels, Tensor<Shape<dynamic>, Cpu, std::int64_t>>);
static_assert(std::copyable<Tensor<Matrix>> && std::is_nothrow_move_constructible_v<Labels>);
static_assert(concepts::Tensor<const Labels&> && concepts::Tensor<View<Rows>>);

void make_tensors(View<Matrix, Cpu, const float> view) {
  const Tensor<Matrix> zeros;
  const Tensor<Rows> no_rows;
  const Tensor<Rows> five_rows(5);
  const Tensor<Matrix> listed{{1, 2, 3}, {4, 5, 6}};
  const Tensor<Shape<>> one{1};
  const Tensor<Rows> from_static = listed;
  Tensor deduced = view;
  expect<Tensor<Matrix>&>(deduced);
}

// view.hpp

static_assert(std::same_as<View<Matrix>, View<Matrix, Cpu, float>>);
static_assert(std::same_as<View<Matrix>::Shape, Matrix>);
static_assert(std::same_as<View<Matrix>::Device, Cpu>);
static_assert(std::same_as<View<Matrix, Cpu, const float>::Element, float>);
static_assert(std::copyable<View<Matrix>> && std::ranges::borrowed_range<View<Matrix>>);

void make_views(Tensor<Matrix>& x, std::vector<float>& vector, std::array<float, 6>& array) {
  expect<float*>(View<Matrix>{x.data()}.data());
  expect<float*>(View<Rows>{x.data(), 2}.data());
  expect<float*>(View<Rows>{vector}.data());
  expect<float*>(View<Matrix>{array}.data());
  expect<float*>(View<Matrix>{std::span<float>{vector}}.data());
  const View<Matrix> whole = x;
  View<Rows, Cpu, const float> read_only = whole;
  read_only = std::as_const(x);
  expect<const float*>(read_only.data());
}

// indexing.hpp. X is a tensor or a view of a Matrix, whose elements are of type T.

template <class T, class X>
void look_inside(X& x) {
  expect<Index>(x.size());
  expect<Index>(x.extent(0));
  expect<std::array<Index, 2>>(x.extents());
  expect<T&>(x(0, Index{1}));
  expect<float>(x[0][1].item());
  expect<View<Shape<3>, Cpu, T>>(x[0]);
  expect<View<Rows, Cpu, T>>(x.slice(0, 1));
  expect<View<Shape<6>, Cpu, T>>(x.template reshape<Shape<6>>());
  expect<View<Matrix, Cpu, T>>(x.view());
  expect<Tensor<Matrix>>(x.template to<Cpu>());
  expect<T*>(x.data());
  expect<T*>(x.begin());
  expect<T*>(x.end());
  expect<std::span<T, 6>>(x.span());
  expect<std::span<T>>(x.slice(0, 1).span());
  static_assert(std::convertible_to<X&, std::span<T>>);
}

void look_inside_each(Tensor<Matrix>& x, const View<Matrix> view) {
  look_inside<float>(x);
  look_inside<const float>(std::as_const(x));
  look_inside<float>(view);
}

#if defined(LAMINA_WITH_CUDA)
static_assert(concepts::Device<Cuda>);

void on_a_gpu(const Tensor<Matrix>& host) {
  Tensor<Matrix, Cuda> x = host.to<Cuda>();
  expect<View<Shape<3>, Cuda>>(x[0]);
  expect<float>(x[0][1].item());
  expect<float*>(x.data());
  expect<thrust::device_ptr<float>>(x.begin());
  expect<Tensor<Matrix>>(x.to<Cpu>());
}
#endif

// input.hpp and tuples.hpp

using Tokens = Of<std::int64_t, Shape<8>>;
using Left = Named<"left", Matrix>;

static_assert(std::same_as<Tokens::Element, std::int64_t> && std::same_as<Tokens::Shape, Shape<8>>);
static_assert(Left::name == "left" && std::same_as<Left::Field, Matrix>);
static_assert(concepts::Input<Matrix> && concepts::Input<Tokens> && concepts::Input<Rows>);
static_assert(concepts::Input<Inputs<Left, Named<"right", Tokens>>>);
static_assert(concepts::Tensors<Labels> && concepts::Tensors<std::tuple<Labels, View<Rows>>>);

// random.hpp, error.hpp and threads.hpp

static_assert(Seed{}.value == 0 && Seed{1}.value == 1 && Seed{std::size_t{2}}.value == 2);
static_assert(std::same_as<decltype(Seed::value), std::uint64_t>);
static_assert(std::derived_from<Error, std::runtime_error>);
static_assert(std::constructible_from<Error, const char*> &&
              std::constructible_from<Error, std::string>);

void choose_threads() {
  set_num_threads(2);
  expect<int>(get_num_threads());
}

// requirement.hpp, and the mark of what a GPU runs

template <concepts::StaticShape In>
constexpr auto two_requirements() {
  return LAMINA_NEEDS(In::rank == 2, "needs a matrix") && LAMINA_NEEDS(In::size > 1, "needs more");
}
static_assert(requires { two_requirements<Matrix>(); });

LAMINA_HOST_DEVICE inline float twice(float x) { return 2 * x; }

// fixed.hpp and overflow.hpp

static_assert(Q::word_bits == 16 && Q::fraction_bits == 12 && std::same_as<Q::Raw, std::int16_t>);
static_assert(Q{}.raw() == 0 && Q{1.5}.raw() == 6144 && Q::from_raw(4096) == Q{1});
static_assert(Q{Fixed<8, 4>{0.5}} == 0.5 && static_cast<float>(Q{2}) == 2 &&
              static_cast<double>(Q{2}) == 2);
static_assert(std::numeric_limits<Q>::lowest() == -8 && (std::numeric_limits<Q>::max)() < 8);
static_assert(std::numeric_limits<Q>::epsilon().raw() == 1 &&
              (std::numeric_limits<Q>::min)().raw() == 1);

void in_fixed_point(Q a, std::ostream& out) {
  const OverflowCounter overflows;
  const Q b = 1.5;
  expect<Q>(+a);
  expect<Q>(-a);
  expect<Q>(abs(a));
  expect<Q>(a + b);
  expect<Q>(a - 1);
  expect<Q>(0.5 * b);
  expect<Q>(a / b);
  expect<Q&>(a += b);
  expect<Q&>(a -= b);
  expect<Q&>(a *= 2);
  expect<Q&>(a /= 2);
  expect<bool>(a != b);
  expect<bool>(a == 1);
  expect<std::strong_ordering>(a <=> b);
  expect<std::partial_ordering>(a <=> 0.5);
  expect<std::ostream&>(out << a);
  expect<std::int64_t>(overflows.count());
}

}  // namespace api::core_names
