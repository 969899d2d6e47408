// Lamina in one header, generated from include/lamina/ by scripts/amalgamate. Do not edit.
#pragma once

// ---- lamina/lamina.hpp ----

// Lamina: deep learning in C++20, where a network is a type. This header includes all of it.

// ---- lamina/data/tensor_dataset.hpp ----

#include <algorithm>
#include <tuple>
#include <utility>

// ---- lamina/data/dataset.hpp ----

// What a data set is, and how its samples become a batch.

#include <concepts>
#include <span>
#include <utility>

// ---- lamina/core/input.hpp ----

// How a model or a data set describes one sample's input.

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <tuple>
#include <type_traits>

// ---- lamina/core/tensor.hpp ----

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <utility>

// ---- lamina/core/storage.hpp ----

#include <cstddef>
#include <utility>

// ---- lamina/core/device.hpp ----

// Devices, and how each one holds memory.

#include <concepts>
#include <cstddef>
#include <cstring>
#include <new>

// ---- lamina/core/error.hpp ----

#include <stdexcept>

// ---- lamina/core/text.hpp ----

// Text for messages and files. No locale affects it.

#include <array>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>

// ---- lamina/core/platform/compiler.hpp ----

// Compiler extensions, each with a portable alternative.

#if defined(__CUDACC__)
#define LAMINA_HOST_DEVICE __host__ __device__
#else
#define LAMINA_HOST_DEVICE
#endif

#if defined(__GNUC__)
// Code that runs once is optimised for size, which also compiles it several times faster.
#define LAMINA_COLD [[gnu::cold]]
#define LAMINA_INLINE [[gnu::always_inline]] inline
#define LAMINA_NOINLINE [[gnu::noinline]]
#else
#define LAMINA_COLD
#define LAMINA_INLINE inline
#define LAMINA_NOINLINE
#endif

// Accumulators stay in registers only if the loops over them are unrolled, at -O2 too.
#if defined(__GNUC__) && !defined(__CUDACC__)
#define LAMINA_UNROLL _Pragma("GCC unroll 32")
#else
#define LAMINA_UNROLL
#endif

// g++ warns about the undefined vectors inside AVX-512 intrinsics, even in system headers, and
// about every vector type that is a template argument. These bracket the code that meets them.
#if defined(__GNUC__) && !defined(__clang__)
#define LAMINA_BEGIN_INTRINSICS                                                        \
  _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic ignored \"-Wuninitialized\"") \
      _Pragma("GCC diagnostic ignored \"-Wmaybe-uninitialized\"")                      \
          _Pragma("GCC diagnostic ignored \"-Wignored-attributes\"")
#define LAMINA_END_INTRINSICS _Pragma("GCC diagnostic pop")
#else
#define LAMINA_BEGIN_INTRINSICS
#define LAMINA_END_INTRINSICS
#endif

// The CPU kernels live in an inline namespace named after the instruction set. Otherwise the linker
// would merge kernels of different packet widths from files built with different -march.
#if defined(EIGEN_DONT_VECTORIZE)
#define LAMINA_ISA scalar
#elif defined(__AVX512F__)
#define LAMINA_ISA avx512
#elif defined(__AVX2__)
#define LAMINA_ISA avx2
#elif defined(__AVX__)
#define LAMINA_ISA avx
#else
#define LAMINA_ISA baseline
#endif

namespace lamina::detail::inline LAMINA_ISA {

#if defined(__AVX512F__) || defined(__aarch64__) || defined(_M_ARM64)
inline constexpr int vector_registers = 32;
#else
inline constexpr int vector_registers = 16;
#endif

}  // namespace lamina::detail::inline LAMINA_ISA

namespace lamina::detail {

// A number written with this many digits after the point.
struct Decimals {
  double value;
  int digits;
};

LAMINA_COLD inline void append(std::string& out, std::string_view part) { out += part; }

template <class Number>
  requires std::integral<Number> || std::floating_point<Number>
LAMINA_COLD void append(std::string& out, Number number) {
  if constexpr (std::same_as<Number, char>) {
    out += number;
  } else {
    std::array<char, 32> digits{};
    out.append(digits.data(), std::to_chars(digits.data(), digits.data() + 32, number).ptr);
  }
}

LAMINA_COLD inline void append(std::string& out, Decimals number) {
  std::array<char, 32> digits{};
  const auto [end, error] = std::to_chars(digits.data(), digits.data() + 32, number.value,
                                          std::chars_format::fixed, number.digits);
  if (error == std::errc{}) {
    out.append(digits.data(), end);
  } else {
    append(out, number.value);
  }
}

// Extents, as in "[3, 32, 32]".
LAMINA_COLD inline void append(std::string& out, std::span<const std::ptrdiff_t> extents) {
  out += '[';
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (axis > 0) out += ", ";
    append(out, extents[axis]);
  }
  out += ']';
}

template <class Part>
concept Printable = requires(std::string out, const Part& part) { detail::append(out, part); };

// The parts, joined.
template <Printable... Parts>
LAMINA_COLD std::string text(const Parts&... parts) {
  std::string out;
  (detail::append(out, parts), ...);
  return out;
}

}  // namespace lamina::detail

namespace lamina {

/// What Lamina throws for every mistake that the compiler cannot see, in release builds too.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

namespace detail {

// Throws an Error whose message is the parts, joined.
template <Printable... Parts>
[[noreturn]] LAMINA_COLD LAMINA_NOINLINE void fail(const Parts&... parts) {
  throw Error(text(parts...));
}

}  // namespace detail
}  // namespace lamina

namespace lamina {
inline namespace LAMINA_ISA {

/// The host's processors. The type differs between instruction sets, so the linker refuses a
/// function that takes a model from a file built with another `-march`.
struct Cpu {};

}  // namespace LAMINA_ISA

namespace detail {

// A cache line, and the widest packet. It is the same in every build.
inline constexpr std::size_t alignment = 64;

constexpr std::size_t aligned(std::size_t bytes) {
  return (bytes + alignment - 1) / alignment * alignment;
}

// Another device's also has upload(to, host, bytes) and download(host, from, bytes).
template <class Device>
struct Memory;

template <>
struct Memory<Cpu> {
  static void* allocate(std::size_t bytes) {
    void* memory = ::operator new(bytes, std::align_val_t{alignment}, std::nothrow);
    if (memory == nullptr) fail("out of memory: cannot allocate ", bytes, " bytes");
    return memory;
  }
  static void release(void* memory) { ::operator delete(memory, std::align_val_t{alignment}); }
  static void zero(void* memory, std::size_t bytes) {
    if (bytes > 0) std::memset(memory, 0, bytes);
  }
  static void copy(void* to, const void* from, std::size_t bytes) {
    if (bytes > 0) std::memmove(to, from, bytes);
  }
  template <class T>
  static T* iterator(T* element) {
    return element;
  }
};

}  // namespace detail

namespace concepts {

/// Where tensors live and work runs.
template <class D>
concept Device = requires(std::size_t bytes) {
  { detail::Memory<D>::allocate(bytes) } -> std::same_as<void*>;
};

}  // namespace concepts

namespace detail {

// Copies between devices, one of which is the host if they differ. The host's side is complete when
// this returns.
template <concepts::Device To, concepts::Device From>
void transfer(void* to, const void* from, std::size_t bytes) {
  if constexpr (std::same_as<To, From>) {
    Memory<To>::copy(to, from, bytes);
  } else if constexpr (std::same_as<From, Cpu>) {
    Memory<To>::upload(to, from, bytes);
  } else {
    Memory<From>::download(to, from, bytes);
  }
}

}  // namespace detail
}  // namespace lamina

namespace lamina::detail {

// Aligned bytes on a device, which copy deeply.
template <concepts::Device D>
class Storage {
 public:
  Storage() = default;
  // The bytes start with no particular value.
  explicit Storage(std::size_t bytes)
      : data_(bytes > 0 ? Memory<D>::allocate(bytes) : nullptr), bytes_(bytes) {}

  Storage(const Storage& other) : Storage(other.bytes_) {
    Memory<D>::copy(data_, other.data_, bytes_);
  }
  Storage(Storage&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), bytes_(std::exchange(other.bytes_, 0)) {}

  // Equal sizes reuse the memory, so views stay valid and nothing is allocated.
  Storage& operator=(const Storage& other) {
    if (this == &other) return *this;
    if (bytes_ != other.bytes_) *this = Storage(other.bytes_);
    Memory<D>::copy(data_, other.data_, bytes_);
    return *this;
  }
  Storage& operator=(Storage&& other) noexcept {
    Storage taken{std::move(other)};
    std::swap(data_, taken.data_);
    std::swap(bytes_, taken.bytes_);
    return *this;
  }

  ~Storage() {
    if (data_ != nullptr) Memory<D>::release(data_);
  }

  static Storage zeros(std::size_t bytes) {
    Storage storage{bytes};
    storage.zero();
    return storage;
  }

  void zero() { Memory<D>::zero(data_, bytes_); }

  // Makes room for `bytes`. If that takes new memory, the contents are lost.
  void reserve(std::size_t bytes) {
    if (bytes <= bytes_) return;
    *this = Storage{};  // so that the old and the new memory never add up
    *this = Storage{bytes};
  }

  std::byte* data() { return static_cast<std::byte*>(data_); }
  const std::byte* data() const { return static_cast<const std::byte*>(data_); }
  std::size_t bytes() const { return bytes_; }

  template <class T>
  T* as() {
    return static_cast<T*>(data_);
  }
  template <class T>
  const T* as() const {
    return static_cast<const T*>(data_);
  }

 private:
  void* data_ = nullptr;
  std::size_t bytes_ = 0;
};

}  // namespace lamina::detail

// ---- lamina/core/view.hpp ----

#include <concepts>
#include <span>
#include <type_traits>

// ---- lamina/core/indexing.hpp ----

// What tensors and views have in common: extents, elements, rows, slices and reshaping.

#include <array>
#include <concepts>
#include <cstddef>
#include <span>
#include <type_traits>

// ---- lamina/core/element.hpp ----

// The types that a tensor can hold.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace lamina {
namespace concepts {

/// A type that arithmetic is done in.
template <class T>
concept Scalar = std::same_as<T, float> || std::same_as<T, double>;

/// A type that a tensor can hold.
template <class T>
concept Element = Scalar<T> || std::same_as<T, std::int64_t> || std::same_as<T, std::int32_t> ||
                  std::same_as<T, std::uint8_t>;

/// An element type, perhaps const, as a view has.
template <class T>
concept ViewElement = Element<std::remove_const_t<T>>;

}  // namespace concepts

namespace detail {

// An element type as a value.
enum class DType : std::uint8_t { f32, f64, i64, i32, u8 };

template <concepts::Element T>
inline constexpr DType dtype_of = [] {
  if (std::same_as<T, float>) return DType::f32;
  if (std::same_as<T, double>) return DType::f64;
  if (std::same_as<T, std::int64_t>) return DType::i64;
  return std::same_as<T, std::int32_t> ? DType::i32 : DType::u8;
}();

constexpr std::size_t size_of(DType type) {
  if (type == DType::u8) return 1;
  return type == DType::f32 || type == DType::i32 ? 4 : 8;
}

}  // namespace detail
}  // namespace lamina

// ---- lamina/core/shape.hpp ----

#include <array>
#include <cstddef>
#include <initializer_list>
#include <type_traits>
#include <utility>

namespace lamina {

/// The type of every size and position. It is signed, and the same as Eigen's.
using Index = std::ptrdiff_t;

/// A leading extent that is known only at run time.
inline constexpr Index dynamic = -1;

namespace detail {

constexpr bool valid_extents(std::initializer_list<Index> extents) {
  bool leading = true;
  for (const Index extent : extents) {
    if (extent <= 0 && !(leading && extent == dynamic)) return false;
    leading = false;
  }
  return true;
}

}  // namespace detail

/// The extents of a tensor, outermost first. `Shape<>` is one element.
template <Index... Extents>
struct Shape {
  static_assert(detail::valid_extents({Extents...}),
                "Shape needs positive extents, and only the first may be dynamic");

  static constexpr int rank = sizeof...(Extents);
  static constexpr std::array<Index, sizeof...(Extents)> extents{Extents...};
  static constexpr bool is_dynamic = ((Extents == dynamic) || ...);
  /// The number of elements, or `dynamic`.
  static constexpr Index size = is_dynamic ? dynamic : (Index{1} * ... * Extents);
};

namespace detail {

template <class T>
inline constexpr bool is_shape = false;
template <Index... Extents>
inline constexpr bool is_shape<Shape<Extents...>> = true;

}  // namespace detail

namespace concepts {

/// A `lamina::Shape`.
template <class S>
concept Shape = detail::is_shape<S>;

/// A shape whose extents are all known at compile time, as a sample's are.
template <class S>
concept StaticShape = Shape<S> && !S::is_dynamic;

}  // namespace concepts

namespace detail {

template <Index First, Index... Rest>
Shape<First, Rest...> prepend(Shape<Rest...>);
template <Index First, Index... Rest>
Shape<Rest...> drop_first(Shape<First, Rest...>);
Shape<> drop_first(Shape<>);

// nvcc writes a type out for the host compiler as it first met it, and cannot write an array that
// is a template argument. So a Shape is named only by plain extents, and never through decltype.
template <Index... Extents>
struct ShapeOfExtents {
  using type = Shape<Extents...>;
};
template <auto Extents, class Axes = std::make_index_sequence<Extents.size()>>
struct ShapeOfArray;
template <auto Extents, std::size_t... Axes>
struct ShapeOfArray<Extents, std::index_sequence<Axes...>>
    : ShapeOfExtents<std::get<Axes>(Extents)...> {};

// S under a leading axis of run-time length.
template <concepts::Shape S>
using Batched = decltype(prepend<dynamic>(S{}));

// One entry of the leading axis of S.
template <concepts::Shape S>
using RowOf = decltype(drop_first(S{}));

// The Shape of an array of extents.
template <std::array Extents>
using ShapeFrom = typename ShapeOfArray<Extents>::type;

// The leading extent, or 1 for a single element.
template <concepts::Shape S>
inline constexpr Index rows_of = S::rank == 0 ? 1 : *S::extents.data();

// Whether every tensor of shape From also has shape To.
template <class From, class To>
concept FitsShape =
    std::is_same_v<From, To> || (From::rank > 0 && std::is_same_v<Batched<RowOf<From>>, To>);

constexpr std::size_t to_size(Index count) { return static_cast<std::size_t>(count); }
constexpr Index divide_up(Index count, Index unit) { return (count + unit - 1) / unit; }
constexpr Index round_up(Index count, Index unit) { return divide_up(count, unit) * unit; }

// Positions [begin, end).
struct Range {
  Index begin = 0;
  Index end = 0;

  constexpr Index size() const { return end - begin; }
};

// One of `parts` consecutive ranges that cover [0, count) and differ in size by one at most.
constexpr Range share_of(Index count, Index part, Index parts) {
  return {.begin = count * part / parts, .end = count * (part + 1) / parts};
}

}  // namespace detail
}  // namespace lamina

namespace lamina {

template <concepts::Shape S, concepts::Device D, concepts::ViewElement T>
class View;
template <concepts::Shape S, concepts::Device D, concepts::Element T>
class Tensor;

namespace detail {

inline void check_index(Index index, Index extent, int axis) {
  if (index < 0 || index >= extent) {
    fail("index ", index, " is out of range for axis ", axis, " of extent ", extent);
  }
}

// The leading extent that gives shape S exactly `size` elements.
template <concepts::Shape S>
Index rows_for(Index size) {
  constexpr Index row = RowOf<S>::size;
  if (S::is_dynamic && size % row != 0) {
    fail(size, " elements are not a whole number of rows of shape ", RowOf<S>::extents);
  }
  if (!S::is_dynamic && size != S::size) {
    fail("shape ", S::extents, " needs ", S::size, " elements, not ", size);
  }
  return size / row;
}

// Whether a tensor of shape From can have as many elements as one of shape To.
template <concepts::Shape From, concepts::Shape To>
constexpr bool may_reshape() {
  if (From::is_dynamic) return To::is_dynamic || To::size % RowOf<From>::size == 0;
  return To::is_dynamic ? From::size % RowOf<To>::size == 0 : From::size == To::size;
}

// `Self` supplies data() and rows(). Its data() decides whether elements are const.
template <class Self, concepts::Shape S, concepts::Device D>
class Indexing {
  static constexpr bool on_host = std::same_as<D, Cpu>;
  static constexpr Index row_size = RowOf<S>::size;

 public:
  /// The number of elements.
  Index size() const { return self().rows() * row_size; }

  /// The length of every axis.
  std::array<Index, S::extents.size()> extents() const {
    auto result = S::extents;
    if constexpr (S::rank > 0) result[0] = self().rows();
    return result;
  }

  /// The length of one axis. Throws if there is no such axis.
  Index extent(int axis) const {
    if (axis < 0 || axis >= S::rank) fail("a tensor of rank ", S::rank, " has no axis ", axis);
    return extents()[to_size(axis)];
  }

  /// The element at one index for each axis, on the host only. Throws if an index is out of range.
  auto& operator()(std::integral auto... indices) { return self().data()[offset(indices...)]; }
  auto& operator()(std::integral auto... indices) const {
    return self().data()[offset(indices...)];
  }

  /// The value of the only element, for which it waits on a GPU. Throws if there is not exactly
  /// one.
  auto item() const {
    static_assert(row_size == 1 && rows_of<S> <= 1, "item needs a tensor of one element");
    if (size() != 1) fail("item needs one element, but the shape is ", extents());
    typename Self::Element value{};
    transfer<Cpu, D>(&value, self().data(), sizeof(value));
    return value;
  }

  /// A view of one entry of the leading axis. Throws if it is out of range.
  auto operator[](Index row) { return row_of(self().data(), row); }
  auto operator[](Index row) const { return row_of(self().data(), row); }

  /// A view of entries [begin, end) of the leading axis. Throws if they are out of range.
  auto slice(Index begin, Index end) { return slice_of(self().data(), begin, end); }
  auto slice(Index begin, Index end) const { return slice_of(self().data(), begin, end); }

  /// A view of the same elements in another shape. Throws if a dynamic size does not fit.
  template <concepts::Shape To>
  auto reshape() {
    return reshaped<To>(self().data());
  }
  template <concepts::Shape To>
  auto reshape() const {
    return reshaped<To>(self().data());
  }

  /// A view of the whole.
  auto view() { return reshape<S>(); }
  auto view() const { return reshape<S>(); }

  /// A copy on another device, or on this one. A copy between devices waits for the GPU.
  template <concepts::Device To>
  auto to() const {
    using T = typename Self::Element;
    Tensor<S, To, T> result = [&] {
      if constexpr (S::is_dynamic) {
        return Tensor<S, To, T>(self().rows());
      } else {
        return Tensor<S, To, T>();
      }
    }();
    if (result.size() != size()) fail("the tensor was moved from");
    transfer<To, D>(result.data(), self().data(), sizeof(T) * to_size(size()));
    return result;
  }

  /// The elements in row-major order. With these, a tensor on the host converts to a `std::span`.
  /// On a GPU they are `thrust::device_ptr`s.
  auto begin() { return Memory<D>::iterator(self().data()); }
  auto begin() const { return Memory<D>::iterator(self().data()); }
  auto end() { return begin() + size(); }
  auto end() const { return begin() + size(); }

  /// The elements as a span, on the host only. Its extent is static if the shape is.
  auto span() { return span_of(self().data()); }
  auto span() const { return span_of(self().data()); }

  // The compiler's own refusal would list every constructor of a span.
  template <class T, std::size_t Length>
    requires(!on_host)
  operator std::span<T, Length>() const {
    check_spannable();
    return std::span<T, Length>{static_cast<T*>(nullptr), std::size_t{0}};
  }

 private:
  friend Self;
  Indexing() = default;

  Self& self() { return static_cast<Self&>(*this); }
  const Self& self() const { return static_cast<const Self&>(*this); }

  Index offset(std::integral auto... indices) const {
    static_assert(on_host, "cannot index a GPU's element; use x[i].item(), or x.to<Cpu>() first");
    static_assert(sizeof...(indices) == S::rank || !on_host,
                  "a tensor needs one index for each axis");
    if constexpr (S::rank == 0) rows_for<S>(size());  // throws after a move
    [[maybe_unused]] const auto limits = extents();
    Index result = 0;
    int axis = 0;
    for (const Index index :
         std::array<Index, sizeof...(indices)>{static_cast<Index>(indices)...}) {
      check_index(index, limits[to_size(axis)], axis);
      result = result * limits[to_size(axis)] + index;
      ++axis;
    }
    return result;
  }

  template <class T>
  auto row_of(T* data, Index row) const {
    static_assert(S::rank > 0, "a tensor of rank 0 has no rows");
    check_index(row, self().rows(), 0);
    return View<RowOf<S>, D, T>{data + row * row_size};
  }

  template <class T>
  auto slice_of(T* data, Index begin, Index end) const {
    static_assert(S::rank > 0, "a tensor of rank 0 has no rows");
    if (begin < 0 || end < begin || end > self().rows()) {
      fail("slice [", begin, ", ", end, ") is out of range for extent ", self().rows());
    }
    return View<Batched<RowOf<S>>, D, T>{data + begin * row_size, end - begin};
  }

  template <concepts::Shape To, class T>
  auto reshaped(T* data) const {
    constexpr bool fits = may_reshape<S, To>();
    static_assert(fits, "reshape needs a shape with the same number of elements");
    return View<To, D, T>{data, rows_for<To>(size())};
  }

  static constexpr void check_spannable() {
    static_assert(on_host, "a span cannot see a GPU's memory; copy the tensor with to<Cpu>()");
  }

  template <class T>
  auto span_of(T* data) const {
    check_spannable();
    if constexpr (!S::is_dynamic) rows_for<S>(size());  // throws after a move
    constexpr std::size_t length = S::is_dynamic ? std::dynamic_extent : to_size(S::size);
    return std::span<T, length>{data, to_size(size())};
  }
};

}  // namespace detail

namespace concepts {

/// A `Tensor` or a `View`, however qualified.
template <class X, class Plain = std::remove_cvref_t<X>>
concept Tensor =
    std::derived_from<Plain,
                      detail::Indexing<Plain, typename Plain::Shape, typename Plain::Device>>;

}  // namespace concepts
}  // namespace lamina

namespace lamina {
namespace detail {

template <class X, class D>
concept OnDevice = std::same_as<typename std::remove_cvref_t<X>::Device, D>;

// Whether the elements of an X can be seen as those of a View<S, D, T>.
template <class X, class S, class D, class T, class Plain = std::remove_cvref_t<X>>
concept ViewableAs = concepts::Tensor<X> && FitsShape<typename Plain::Shape, S> && OnDevice<X, D> &&
                     requires(X&& source) {
                       { source.data() } -> std::convertible_to<T*>;
                     };

}  // namespace detail

/// Contiguous row-major elements that something else owns. Like a `std::span`, it is cheap to copy,
/// assigning to it points it elsewhere, and it is read-only if `T` is const.
template <concepts::Shape S, concepts::Device D = Cpu, concepts::ViewElement T = float>
class View : public detail::Indexing<View<S, D, T>, S, D> {
 public:
  using Shape = S;
  using Device = D;
  using Element = std::remove_const_t<T>;

  /// Sees the `S::size` elements at `data`.
  explicit View(T* data)
    requires(!S::is_dynamic)
      : data_(data), rows_(detail::rows_of<S>) {}

  /// Sees `rows` entries of the leading axis at `data`. Throws if the shape cannot have that many.
  View(T* data, Index rows) : data_(data), rows_(rows) {
    if (S::is_dynamic ? rows < 0 : rows != detail::rows_of<S>) {
      detail::fail("a view of rank ", S::rank, " cannot have a leading extent of ", rows);
    }
  }

  /// Sees a span, an array or a vector. Throws if its size does not fit the shape.
  explicit View(std::span<T> elements)
      : data_(elements.data()), rows_(detail::rows_for<S>(std::ssize(elements))) {
    constexpr bool host_view = std::same_as<D, Cpu>;
    static_assert(host_view,
                  "a span is on the host; view it on the Cpu, and copy that with to<Cuda>()");
  }

  /// Sees a tensor or another view. Throws if a tensor of static shape was moved from.
  template <detail::ViewableAs<S, D, T> Source>
  View(Source&& source)  // NOLINT(bugprone-forwarding-reference-overload): it copies views too
      : View(source.data(), source.size() / detail::RowOf<S>::size) {}

  // Otherwise a tensor of another shape would get in as a span.
  template <concepts::Tensor Source>
    requires(detail::OnDevice<Source, D> && !detail::ViewableAs<Source, S, D, T>)
  explicit View(Source&& source) = delete;

  // A view cannot reach another device's memory.
  template <concepts::Tensor Source>
    requires(!detail::OnDevice<Source, D>)
  explicit View(Source&& /*source*/)  // NOLINT(bugprone-forwarding-reference-overload)
      : data_(nullptr), rows_(0) {
    constexpr bool same_device = detail::OnDevice<Source, D>;
    static_assert(same_device,
                  "a view needs a tensor on its own device; copy it with to<Cuda>() or to<Cpu>()");
  }

  View(const View&) = default;
  View& operator=(const View&) & = default;

  // `x[0] = y` reads like a copy of the elements, but would only point a temporary elsewhere.
  template <concepts::Tensor Source>
  View& operator=(Source&& /*source*/) && {
    static_assert(!concepts::Tensor<Source>,
                  "assigning to a temporary view copies nothing; use copy(from, to)");
    return *this;
  }

  T* data() const { return data_; }

 private:
  friend detail::Indexing<View, S, D>;
  Index rows() const { return S::is_dynamic ? rows_ : detail::rows_of<S>; }

  T* data_;
  Index rows_;
};

namespace detail {

// A run of elements with no structure.
template <concepts::Device D, concepts::ViewElement T>
using FlatView = View<Shape<dynamic>, D, T>;

}  // namespace detail
}  // namespace lamina

template <class S, class D, class T>
inline constexpr bool std::ranges::enable_borrowed_range<lamina::View<S, D, T>> = true;

namespace lamina {
namespace detail {

// Lists in braces, one level for each axis.
template <class T, int Rank>
struct Nested {
  using Type = std::initializer_list<typename Nested<T, Rank - 1>::Type>;
};
template <class T>
struct Nested<T, 0> {
  using Type = T;
};

// Copies nested lists to `out` and returns the end of what it wrote.
template <concepts::Shape S, class Row, class T>
T* copy_nested(std::initializer_list<Row> rows, T* out) {
  if (!S::is_dynamic && std::ssize(rows) != rows_of<S>) {
    fail("a list of ", rows.size(), " entries cannot fill an axis of extent ", rows_of<S>);
  }
  if constexpr (S::rank <= 1) {
    return std::copy(rows.begin(), rows.end(), out);
  } else {
    for (const Row& row : rows) out = copy_nested<RowOf<S>>(row, out);
    return out;
  }
}

}  // namespace detail

/// Row-major elements in aligned heap memory, which a copy duplicates. The leading extent may be
/// `dynamic`. A tensor that was moved from is empty until something is assigned to it.
template <concepts::Shape S, concepts::Device D = Cpu, concepts::Element T = float>
class Tensor : public detail::Indexing<Tensor<S, D, T>, S, D> {
  using Lists = typename detail::Nested<T, (std::max)(S::rank, 1)>::Type;
  static constexpr std::size_t row_bytes = sizeof(T) * detail::to_size(detail::RowOf<S>::size);

 public:
  using Shape = S;
  using Device = D;
  using Element = T;

  /// Zeros, or no rows if the leading extent is dynamic.
  Tensor() : storage_(zeros(S::is_dynamic ? 0 : detail::rows_of<S>)) {}

  /// `rows` rows of zeros. Throws if that is negative, or too much for the memory.
  explicit Tensor(Index rows)
    requires(S::is_dynamic)
      : storage_(zeros(rows)) {}

  /// The values in nested braces, as in `{{1, 2}, {3, 4}}`. Throws if a list has the wrong length.
  Tensor(Lists values) : storage_(zeros(S::is_dynamic ? std::ssize(values) : detail::rows_of<S>)) {
    if constexpr (std::same_as<D, Cpu>) {
      detail::copy_nested<S>(values, data());
    } else {
      detail::transfer<D, Cpu>(data(), Tensor<S, Cpu, T>(values).data(), storage_.bytes());
    }
  }

  /// A copy of the elements of a view, or of a tensor whose leading extent is static.
  template <detail::ViewableAs<S, D, const T> Source>
  Tensor(const Source& source) : storage_(sizeof(T) * detail::to_size(source.size())) {
    detail::Memory<D>::copy(data(), source.data(), storage_.bytes());
  }

  T* data() { return storage_.template as<T>(); }
  const T* data() const { return storage_.template as<T>(); }

 private:
  friend detail::Indexing<Tensor, S, D>;
  Index rows() const { return static_cast<Index>(storage_.bytes() / row_bytes); }

  static detail::Storage<D> zeros(Index rows) {
    constexpr Index most = (std::numeric_limits<Index>::max)() / static_cast<Index>(row_bytes);
    if (rows < 0 || rows > most) detail::fail("a tensor cannot have ", rows, " rows");
    return detail::Storage<D>::zeros(detail::to_size(rows) * row_bytes);
  }

  detail::Storage<D> storage_;
};

template <class S, class D, class T>
Tensor(View<S, D, T>) -> Tensor<S, D, std::remove_const_t<T>>;

/// Any number of samples of shape `S`.
template <concepts::StaticShape S, concepts::Device D = Cpu, concepts::Element T = float>
using Batch = Tensor<detail::Batched<S>, D, T>;

/// One class for each sample of a batch.
using Labels = Batch<Shape<>, Cpu, std::int64_t>;

}  // namespace lamina

namespace lamina {

/// A sample whose elements are not the model's scalar: `Of<std::int64_t, Shape<64>>` is 64 tokens.
template <concepts::Element T, concepts::StaticShape S>
struct Of {
  using Element = T;
  using Shape = S;
};

namespace detail {

template <class T>
inline constexpr bool is_typed = false;
template <class T, class S>
inline constexpr bool is_typed<Of<T, S>> = true;

// One tensor of a sample: a shape, with or without an element type.
template <class T>
concept Field = concepts::StaticShape<T> || is_typed<T>;

// A string as a template argument.
template <std::size_t Size>
struct Name {
  char letters[Size]{};  // NOLINT(modernize-avoid-c-arrays): compilers print this as a string

  constexpr Name(const char (&literal)[Size]) {  // NOLINT(modernize-avoid-c-arrays)
    std::copy_n(literal, Size, letters);
  }
};

}  // namespace detail

/// One of several inputs.
template <detail::Name Label, detail::Field F>
struct Named {
  static constexpr std::string_view name = Label.letters;
  using Field = F;
};

namespace detail {

template <class T>
concept NamedField =
    requires { typename T::Field; } && std::is_same_v<decltype(T::name), const std::string_view>;

template <NamedField... Each>
inline constexpr bool distinct_names = [] {
  const std::array<std::string_view, sizeof...(Each)> names{Each::name...};
  return ((std::count(names.begin(), names.end(), Each::name) == 1) && ...);
}();

}  // namespace detail

/// Several inputs, as in `Inputs<Named<"left", Shape<4>>, Named<"right", Shape<4>>>`. Their batches
/// are passed as a tuple, in this order.
template <detail::NamedField... Each>
struct Inputs {
  static_assert(sizeof...(Each) > 1, "Inputs needs two or more; one input is just its Shape");
  static_assert(detail::distinct_names<Each...>, "Inputs needs a different name for each input");
};

namespace detail {

template <class... T>
struct List {
  static constexpr std::size_t size = sizeof...(T);
};

// A field as an `Of`, where a bare shape holds `Scalar`.
template <Field F, concepts::Element Scalar>
struct Typing {
  using Type = F;
};
template <concepts::StaticShape S, concepts::Element Scalar>
struct Typing<S, Scalar> {
  using Type = Of<Scalar, S>;
};
template <Field F, concepts::Element Scalar = float>
using Typed = typename Typing<F, Scalar>::Type;

template <Field F>
using ShapeOf = typename Typed<F>::Shape;

// The parts of an input: its `Fields` and their `names`.
template <class Input>
struct Parts;
template <Field F>
struct Parts<F> {
  using Fields = List<F>;
  static constexpr std::array<std::string_view, 1> names{"input"};
};
template <class... Each>
struct Parts<Inputs<Each...>> {
  using Fields = List<typename Each::Field...>;
  static constexpr std::array<std::string_view, sizeof...(Each)> names{Each::name...};
};

template <class T>
inline constexpr bool is_tensor_tuple = false;
template <concepts::Tensor... X>
inline constexpr bool is_tensor_tuple<std::tuple<X...>> = true;

}  // namespace detail

namespace concepts {

/// What a model takes: a `Shape`, an `Of`, or `Inputs`.
template <class I>
concept Input = requires { typename detail::Parts<I>::Fields; };

/// A tensor, or a tuple of them for a model with several inputs.
template <class X>
concept Tensors = Tensor<X> || detail::is_tensor_tuple<std::remove_cvref_t<X>>;

}  // namespace concepts

namespace detail {

// Calls function(tensors...), whether `x` is one tensor or a tuple.
template <concepts::Tensors X, class Function>
constexpr decltype(auto) unpack(X& x, const Function& function) {
  if constexpr (concepts::Tensor<X>) {
    return function(x);
  } else {
    return std::apply(function, x);
  }
}

// The reverse: one tensor stays as it is, and several become a tuple.
template <concepts::Tensor X, concepts::Tensor... More>
auto pack(X first, More... more) {
  if constexpr (sizeof...(More) == 0) {
    return first;
  } else {
    return std::tuple<X, More...>{std::move(first), std::move(more)...};
  }
}

// What one entry of a tensor's leading axis is.
template <concepts::Tensor X, class Plain = std::remove_cvref_t<X>>
using SampleOf = Of<typename Plain::Element, RowOf<typename Plain::Shape>>;

// The List of those, for a tensor or a tuple.
template <concepts::Tensor X>
List<SampleOf<X>> samples_of(const X&);
template <concepts::Tensor... X>
List<SampleOf<X>...> samples_of(const std::tuple<X...>&);
template <concepts::Tensors X>
using SamplesOf = decltype(samples_of(std::declval<X>()));

// A List of fields, each as an `Of`.
template <concepts::Scalar Scalar, Field... F>
List<Typed<F, Scalar>...> typed_list(List<F...>);
template <class Fields, concepts::Scalar Scalar>
using TypedList = decltype(typed_list<Scalar>(Fields{}));

// The device of a tensor, or of the first of a tuple.
template <concepts::Tensor X>
typename X::Device device_of(const X&);
template <concepts::Tensor X, concepts::Tensor... More>
typename std::remove_cvref_t<X>::Device device_of(const std::tuple<X, More...>&);
template <concepts::Tensors X>
using HomeOf = decltype(device_of(std::declval<X>()));

template <class X, class D>
inline constexpr bool all_on = std::is_same_v<typename X::Device, D>;
template <class... X, class D>
inline constexpr bool all_on<std::tuple<X...>, D> = (all_on<std::remove_cvref_t<X>, D> && ...);

// Whether a model on the device D can take X, which it uploads if that is on the host.
template <class X, class D>
inline constexpr bool reaches = all_on<X, std::conditional_t<all_on<X, Cpu>, Cpu, D>>;

// The length of the leading axis. Throws if the tensors of a tuple disagree.
template <concepts::Tensors X>
Index count_samples(const X& x) {
  return unpack(x, [](const auto& first, const auto&... rest) {
    const Index count = first.extent(0);
    if (((rest.extent(0) != count) || ...)) {
      fail("the inputs hold different numbers of samples: ", std::array{count, rest.extent(0)...});
    }
    return count;
  });
}

// Views of some of the samples of a tensor or a tuple.
template <concepts::Tensors X>
auto slice_samples(X& x, Range samples) {
  return unpack(x, [&](auto&... each) { return pack(each.slice(samples.begin, samples.end)...); });
}

}  // namespace detail
}  // namespace lamina

namespace lamina {
namespace detail {

// What a data set's `read` is given: which sample is wanted, and views to write it to.
template <concepts::Tensors X, concepts::Tensor Y>
struct Sample {
  Index index;
  X input;
  Y target;
};

inline void check_one_target_each(Index inputs, Index targets) {
  if (inputs != targets) fail("there are ", inputs, " inputs but ", targets, " targets");
}

template <Field F, concepts::Scalar Scalar>
using HostBatch = Batch<ShapeOf<F>, Cpu, typename Typed<F, Scalar>::Element>;

// Room for a batch of a data set's samples. Fields without an element type hold `Scalar`.
template <class Fields, Field Target, concepts::Scalar Scalar>
class Batcher;

template <Field... Fields, Field Target, concepts::Scalar Scalar>
class Batcher<List<Fields...>, Target, Scalar> {
 public:
  using InputViews = decltype(pack(std::declval<const HostBatch<Fields, Scalar>&>().view()...));
  using TargetView = decltype(std::declval<const HostBatch<Target, Scalar>&>().view());

  explicit Batcher(Index capacity)
      : inputs_(pack(HostBatch<Fields, Scalar>(capacity)...)), targets_(capacity) {}

  auto sample(Index row, Index index) {
    auto input = unpack(inputs_, [&](auto&... each) { return pack(each[row]...); });
    return Sample<decltype(input), decltype(targets_[row])>{index, input, targets_[row]};
  }

  void gather(const auto& data, std::span<const Index> indices) {
    // So that `read` need not write the zeros of a sparse sample.
    const auto clear = [](auto&... each) {
      (Memory<Cpu>::zero(each.data(), each.span().size_bytes()), ...);
    };
    unpack(inputs_, clear);
    clear(targets_);
    size_ = 0;
    for (const Index index : indices) data.read(sample(size_++, index));
  }

  InputViews inputs() const { return slice_samples(inputs_, {.begin = 0, .end = size_}); }
  TargetView targets() const { return targets_.slice(0, size_); }

 private:
  decltype(pack(HostBatch<Fields, Scalar>{}...)) inputs_;
  HostBatch<Target, Scalar> targets_;
  Index size_ = 0;
};

template <class Data, concepts::Scalar Scalar>
using BatcherFor =
    Batcher<typename Parts<typename Data::Input>::Fields, typename Data::Target, Scalar>;

}  // namespace detail

namespace concepts {

/// Samples by number. `Input` and `Target` describe one sample, and `read(sample)` writes sample
/// number `sample.index` to the views `sample.input` and `sample.target`, which start as zeros.
template <class D>
concept Dataset = Input<typename D::Input> && detail::Field<typename D::Target> &&
                  requires(const D& data, detail::BatcherFor<D, float>& batch) {
                    { data.size() } -> std::convertible_to<Index>;
                    data.read(batch.sample(0, 0));
                  };

}  // namespace concepts
}  // namespace lamina

namespace lamina {
namespace detail {

// Several inputs that are known only by position.
template <Field... F>
struct Parts<List<F...>> {
  using Fields = List<F...>;
};

template <concepts::Tensor From, concepts::Tensor To>
void copy_sample(const From& from, Index index, const To& to) {
  std::copy_n(from[index].data(), to.size(), to.data());
}

template <concepts::Tensor... From, concepts::Tensor... To>
void copy_sample(const std::tuple<From...>& from, Index index, const std::tuple<To...>& to) {
  [&]<std::size_t... I>(std::index_sequence<I...>) {
    (copy_sample(std::get<I>(from), index, std::get<I>(to)), ...);
  }(std::index_sequence_for<From...>{});
}

}  // namespace detail

/// A data set whose samples are the rows of tensors in host memory. `X` is a tuple for a model with
/// several inputs. It keeps what it is given: a copy of a tensor, unless that is moved in, or a
/// view.
template <concepts::Tensors X, concepts::Tensor Y>
class TensorDataset {
  static_assert(detail::all_on<X, Cpu> && detail::all_on<Y, Cpu>,
                "TensorDataset needs tensors on the CPU; fit uploads each batch");

 public:
  using Input = detail::SamplesOf<X>;
  using Target = detail::SampleOf<Y>;

  /// Throws if the tensors hold different numbers of samples.
  TensorDataset(X inputs, Y targets) : inputs_(std::move(inputs)), targets_(std::move(targets)) {
    detail::check_one_target_each(detail::count_samples(inputs_), size());
  }

  /// The number of samples.
  Index size() const { return targets_.extent(0); }

  /// Copies out one sample, as `concepts::Dataset` describes.
  void read(const auto& sample) const {
    detail::copy_sample(inputs_, sample.index, sample.input);
    detail::copy_sample(targets_, sample.index, sample.target);
  }

 private:
  X inputs_;
  Y targets_;
};

}  // namespace lamina

// ---- lamina/io/io.hpp ----

// Files in and out.

// ---- lamina/io/mnist.hpp ----

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

// ---- lamina/data/byte_dataset.hpp ----

#include <algorithm>
#include <cstdint>
#include <utility>

namespace lamina::detail {

// Labelled images held as bytes, a quarter of their size as floats. A sample is scaled to [0, 1]
// when it is read.
template <concepts::StaticShape S>
class ByteDataset {
 public:
  using Input = S;
  using Target = Of<std::int64_t, Shape<>>;
  using Images = Batch<S, Cpu, std::uint8_t>;

  ByteDataset(Images images, Labels labels)
      : images_(std::move(images)), labels_(std::move(labels)) {
    check_one_target_each(images_.extent(0), labels_.extent(0));
  }

  Index size() const { return labels_.extent(0); }
  const Images& images() const { return images_; }
  const Labels& labels() const { return labels_; }

  void read(const auto& sample) const {
    using T = typename decltype(sample.input)::Element;
    const auto pixels = images_[sample.index];
    std::transform(pixels.begin(), pixels.end(), sample.input.begin(),
                   [](std::uint8_t pixel) { return static_cast<T>(pixel) / T{255}; });
    sample.target() = labels_(sample.index);
  }

 private:
  Images images_;
  Labels labels_;
};

}  // namespace lamina::detail

// ---- lamina/io/idx.hpp ----

// IDX: the bytes 0, 0, type and rank, a 32-bit extent for each axis, then the elements in row-major
// order. Every number is big-endian.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

// ---- lamina/io/bytes.hpp ----

// Numbers in files, which need not be aligned.

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace lamina::detail {

static_assert(std::endian::native == std::endian::little,
              "Lamina reads and writes files only on little-endian processors");

template <class T>
T little_endian(const std::byte* bytes) {
  T value{};
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

inline std::uint32_t big_endian_word(const std::byte* bytes) {
  std::uint32_t value = 0;
  for (int i = 0; i < 4; ++i) value = value << 8U | std::to_integer<std::uint32_t>(bytes[i]);
  return value;
}

}  // namespace lamina::detail

// ---- lamina/io/gzip.hpp ----

// Files that may be gzipped. The content decides, since browsers unpack a file and keep its name.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>

// ---- lamina/io/input_file.hpp ----

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

// ---- lamina/core/platform/file.hpp ----

// What the standard library cannot do with a file: open it by a wide name, create it with another
// file's permissions, and push it to the disk. A function that fails leaves the cause in errno.

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>

#if defined(_WIN32)
#include <fcntl.h>
#include <io.h>
#include <sys/stat.h>
#elif __has_include(<unistd.h>)
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#endif

namespace lamina::detail {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using FileHandle = std::unique_ptr<std::FILE, CloseFile>;

// Null on failure.
LAMINA_COLD inline FileHandle open_for_reading(const std::filesystem::path& path) {
#if defined(_WIN32)
  return FileHandle{_wfopen(path.c_str(), L"rb")};
#else
  return FileHandle{std::fopen(path.c_str(), "rb")};
#endif
}

// Negative on failure. The `long` of std::ftell stops at 2 GB on Windows.
inline std::int64_t position_in(std::FILE* file) {
#if defined(_WIN32)
  return _ftelli64(file);
#else
  return std::ftell(file);
#endif
}

// Creates `path`, which must not exist. If `original` does, the new file gets its owner and
// permissions, as far as this user and the file system allow. Null on failure.
LAMINA_COLD inline FileHandle create_like(const std::filesystem::path& path,
                                          [[maybe_unused]] const std::filesystem::path& original) {
#if defined(_WIN32)
  const int descriptor =
      _wopen(path.c_str(), _O_WRONLY | _O_CREAT | _O_EXCL | _O_BINARY, _S_IREAD | _S_IWRITE);
  if (descriptor < 0) return nullptr;
  FileHandle file{_fdopen(descriptor, "wb")};
  if (!file) _close(descriptor);
  return file;
#elif __has_include(<unistd.h>)
  struct stat old = {};
  const bool replaces = ::stat(original.c_str(), &old) == 0;
  const mode_t mode = replaces ? old.st_mode & 0777U : 0666U;
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (descriptor < 0) return nullptr;
  if (replaces) {
    // Anyone may pass a file to a group of theirs, but only root to another owner.
    [[maybe_unused]] const bool kept =
        ::fchown(descriptor, old.st_uid, old.st_gid) == 0 ||
        ::fchown(descriptor, static_cast<uid_t>(-1), old.st_gid) == 0;
    ::fchmod(descriptor, mode);  // the umask may have cleared some bits
  }
  FileHandle file{::fdopen(descriptor, "wb")};
  if (!file) {
    ::close(descriptor);
    ::unlink(path.c_str());
  }
  return file;
#else
  return FileHandle{std::fopen(path.c_str(), "wbx")};
#endif
}

// Waits until what was written is on the disk. EINVAL is a file system that cannot promise that.
LAMINA_COLD inline bool sync_file(std::FILE* file) {
  if (std::fflush(file) != 0) return false;
#if defined(_WIN32)
  return _commit(_fileno(file)) == 0;
#elif __has_include(<unistd.h>)
  return ::fsync(::fileno(file)) == 0 || errno == EINVAL;
#else
  return true;
#endif
}

// Waits until the folder's list of names is on the disk, where the system offers that.
LAMINA_COLD inline bool sync_folder([[maybe_unused]] const std::filesystem::path& folder) {
#if !defined(_WIN32) && __has_include(<unistd.h>)
  const int descriptor = ::open(folder.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return errno == EACCES;  // a folder may be writable and not readable
  const bool synced = ::fsync(descriptor) == 0 || errno == EINVAL;
  ::close(descriptor);
  return synced;
#else
  return true;
#endif
}

}  // namespace lamina::detail

// ---- lamina/io/messages.hpp ----

// Pieces of error messages about files. What a file holds is shortened, since it can be any size.

#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

namespace lamina::detail {

LAMINA_COLD inline std::string path_text(const std::filesystem::path& path) {
  if (path.empty()) return "(an empty path)";
  const std::u8string bytes = path.u8string();
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Why the last call to the system failed.
LAMINA_COLD inline std::string system_cause() {
  const int cause = errno;
  return std::generic_category().message(cause);
}

// A name in quotes, with no control characters to upset a terminal.
LAMINA_COLD inline std::string in_quotes(std::string_view name) {
  constexpr std::size_t longest = 160;
  std::string out = "\"";
  for (const char character : name) {
    const auto byte = static_cast<unsigned char>(character);
    const bool starts_character = (byte & 0xC0U) != 0x80;
    if (out.size() > longest && starts_character) return out + "...\"";
    out += byte < 0x20 || byte == 0x7F ? '?' : character;
  }
  return out + '"';
}

// The first items of a list, and how many more there are.
LAMINA_COLD inline std::string listed(std::span<const std::string> items,
                                      std::string_view separator = ", ") {
  constexpr std::size_t most = 20;
  std::string out;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i > 0) out += separator;
    if (i == most) return text(out, "and ", items.size() - most, " more");
    out += items[i];
  }
  return out;
}

}  // namespace lamina::detail

namespace lamina::detail {

// A regular file, read from its start. Its size is known, so that readers can check what a header
// claims before they allocate. Every error names the file.
class InputFile {
 public:
  LAMINA_COLD explicit InputFile(const std::filesystem::path& path) : name_(path_text(path)) {
    // Looking first keeps a named pipe from blocking the open.
    std::error_code error;
    const std::filesystem::file_status status = std::filesystem::status(path, error);
    if (error) refuse("cannot open it: " + error.message());
    if (std::filesystem::is_directory(status)) refuse("it is a folder, not a file");
    if (!std::filesystem::is_regular_file(status)) refuse("it is not a regular file");

    file_ = open_for_reading(path);
    if (!file_) refuse("cannot open it: " + system_cause());
    // The size is that of the open file, since a save may have replaced the path by now.
    seek_last(0);
    const std::int64_t end = position_in(file_.get());
    if (end < 0) refuse("cannot read it: " + system_cause());
    size_ = static_cast<std::uint64_t>(end);
    rewind();
  }

  const std::string& name() const { return name_; }
  std::uint64_t size() const { return size_; }

  // Reads `count` bytes, or fewer at the end, and returns how many.
  LAMINA_COLD std::size_t read_up_to(void* bytes, std::size_t count) {
    const std::size_t found = count > 0 ? std::fread(bytes, 1, count, file_.get()) : 0;
    if (std::ferror(file_.get()) != 0) refuse("cannot read it: " + system_cause());
    return found;
  }

  LAMINA_COLD void read(void* bytes, std::size_t count) {
    if (read_up_to(bytes, count) != count) refuse("it is truncated");
  }

  LAMINA_COLD void rewind() { seek(0, SEEK_SET); }
  LAMINA_COLD void seek_last(long count) { seek(-count, SEEK_END); }

  [[noreturn]] LAMINA_COLD void refuse(std::string_view cause) const { fail(name_, ": ", cause); }

 private:
  void seek(long offset, int origin) {
    if (std::fseek(file_.get(), offset, origin) != 0) refuse("cannot read it: " + system_cause());
  }

  std::string name_;
  FileHandle file_;
  std::uint64_t size_ = 0;
};

}  // namespace lamina::detail

#if defined(LAMINA_WITH_ZLIB)
#include <zlib.h>
#endif

namespace lamina::detail {

inline constexpr std::size_t gzip_chunk = 1 << 16;

#if defined(LAMINA_WITH_ZLIB)

// Unpacks a gzip file, which may be several members one after another.
class Inflater {
 public:
  LAMINA_COLD explicit Inflater(const InputFile& file) {
    constexpr int gzip_only = 16;
    const int status = inflateInit2(&stream_, MAX_WBITS + gzip_only);
    if (status != Z_OK) file.refuse(text("zlib cannot start: ", zError(status)));
  }
  ~Inflater() { inflateEnd(&stream_); }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;

  LAMINA_COLD std::size_t read_up_to(InputFile& file, void* bytes, std::size_t count) {
    std::size_t done = 0;
    while (done < count && has_input(file)) {
      if (between_members_) start_member(file);
      const std::size_t room = (std::min)(count - done, std::size_t{1} << 30U);
      stream_.next_out = static_cast<Bytef*>(bytes) + done;
      stream_.avail_out = static_cast<uInt>(room);
      const int status = inflate(&stream_, Z_NO_FLUSH);
      if (status != Z_OK && status != Z_STREAM_END) {
        const char* cause = stream_.msg != nullptr ? stream_.msg : zError(status);
        file.refuse(text("its gzip data is corrupt: ", cause));
      }
      between_members_ = status == Z_STREAM_END;
      done += room - stream_.avail_out;
    }
    if (done < count && !between_members_) file.refuse("its gzip data is truncated");
    return done;
  }

 private:
  bool has_input(InputFile& file) {
    if (stream_.avail_in == 0) {
      stream_.next_in = input_.data();
      stream_.avail_in = static_cast<uInt>(file.read_up_to(input_.data(), input_.size()));
    }
    return stream_.avail_in > 0;
  }

  void start_member(const InputFile& file) {
    if (*stream_.next_in != 0x1F) file.refuse("it has trailing bytes after its gzip data");
    inflateReset(&stream_);
  }

  z_stream stream_{};
  std::array<Bytef, gzip_chunk> input_{};
  bool between_members_ = true;
};

#else

class Inflater {
 public:
  LAMINA_COLD explicit Inflater(const InputFile& file) {
    file.refuse(
        "it is gzipped, and this program was built without zlib. Unpack it with gunzip, or "
        "compile with -DLAMINA_WITH_ZLIB and link with -lz");
  }
  std::size_t read_up_to(InputFile&, void*, std::size_t) { return 0; }
};

#endif

// The content of a file, unpacked if it is gzipped. Every error names the file.
class UnpackedFile {
 public:
  LAMINA_COLD explicit UnpackedFile(const std::filesystem::path& path) : path_(path), file_(path) {
    std::array<unsigned char, 2> magic{};
    file_.read_up_to(magic.data(), magic.size());
    file_.rewind();
    if (magic[0] == 0x1F && magic[1] == 0x8B) inflater_ = std::make_unique<Inflater>(file_);
  }

  const InputFile& file() const { return file_; }

  // Reads `count` bytes, or fewer at the end, and returns how many. The check of gzip data is made
  // by the read that reaches the end.
  LAMINA_COLD std::size_t read_up_to(void* bytes, std::size_t count) {
    return inflater_ ? inflater_->read_up_to(file_, bytes, count) : file_.read_up_to(bytes, count);
  }

  // The size of the content, found in constant memory. It is quick if `expected` is right.
  LAMINA_COLD std::uint64_t size(std::uint64_t expected) const {
    if (!inflater_) return file_.size();
    if (trailer_confirms(expected)) return expected;
    UnpackedFile again{path_};
    const auto chunk = std::make_unique<std::array<std::byte, gzip_chunk>>();
    std::uint64_t total = 0;
    while (const std::size_t count = again.read_up_to(chunk->data(), gzip_chunk)) total += count;
    return total;
  }

 private:
  // A member ends with the low 32 bits of its size, and deflate shrinks 1,032 times at most.
  LAMINA_COLD bool trailer_confirms(std::uint64_t size) const {
    std::uint32_t low_bits = 0;
    if (file_.size() < sizeof(low_bits) || size / 1032 > file_.size()) return false;
    InputFile again{path_};
    again.seek_last(sizeof(low_bits));
    again.read(&low_bits, sizeof(low_bits));
    return low_bits == size;
  }

  std::filesystem::path path_;
  InputFile file_;
  std::unique_ptr<Inflater> inflater_;
};

}  // namespace lamina::detail

namespace lamina::detail {

struct IdxType {
  std::byte code{};
  std::string_view name;
  std::size_t width = 0;
};

inline constexpr std::array idx_types = std::to_array<IdxType>({
    {.code = std::byte{0x08}, .name = "u8", .width = 1},
    {.code = std::byte{0x09}, .name = "i8", .width = 1},
    {.code = std::byte{0x0B}, .name = "i16", .width = 2},
    {.code = std::byte{0x0C}, .name = "i32", .width = 4},
    {.code = std::byte{0x0D}, .name = "f32", .width = 4},
    {.code = std::byte{0x0E}, .name = "f64", .width = 8},
});

// An IDX file, gzipped or not. Opening it checks the header against the size of the content, so
// bytes() is safe to allocate. Every error names the file.
class IdxFile {
 public:
  LAMINA_COLD explicit IdxFile(const std::filesystem::path& path) : content_(path) {
    const std::array<std::byte, 4> magic = read_word();
    for (const IdxType& type : idx_types) {
      if (type.code == magic[2]) type_ = type;
    }
    if (magic[0] != std::byte{} || magic[1] != std::byte{} || type_.width == 0) {
      refuse(text("it is not an IDX file: its magic number is ", big_endian_word(magic.data())));
    }
    for (int axis = 0; axis < std::to_integer<int>(magic[3]); ++axis) {
      shape_.push_back(static_cast<Index>(big_endian_word(read_word().data())));
    }
    bytes_ = claimed_bytes();

    const std::uint64_t header_bytes = 4 * (1 + shape_.size());
    check_size(content_.size(header_bytes + bytes_) - header_bytes);
  }

  const std::string& name() const { return content_.file().name(); }
  const IdxType& type() const { return type_; }
  const std::vector<Index>& shape() const { return shape_; }
  std::size_t bytes() const { return bytes_; }

  // Writes bytes() of elements in the host's byte order. Call it once.
  LAMINA_COLD void read(void* values) {
    check_size(content_.read_up_to(values, bytes_));
    std::byte next{};
    if (content_.read_up_to(&next, 1) > 0) refuse("it has trailing bytes after its data");
    if (type_.width == 1) return;
    auto* elements = static_cast<std::byte*>(values);
    for (std::size_t at = 0; at < bytes_; at += type_.width) {
      std::reverse(elements + at, elements + at + type_.width);
    }
  }

  [[noreturn]] LAMINA_COLD void refuse(std::string_view cause) const {
    content_.file().refuse(cause);
  }

 private:
  LAMINA_COLD std::array<std::byte, 4> read_word() {
    std::array<std::byte, 4> word{};
    if (content_.read_up_to(word.data(), word.size()) != word.size()) {
      refuse("it is truncated inside its header");
    }
    return word;
  }

  LAMINA_COLD std::size_t claimed_bytes() const {
    auto bytes = static_cast<Index>(type_.width);
    for (const Index extent : shape_) {
      if (extent < 0 || (extent > 0 && bytes > (std::numeric_limits<Index>::max)() / extent)) {
        refuse(text("its header claims shape ", shape_, ", which is too large"));
      }
      bytes *= extent;
    }
    return to_size(bytes);
  }

  LAMINA_COLD void check_size(std::uint64_t found) const {
    if (found == bytes_) return;
    refuse(text(found < bytes_ ? "it is truncated" : "it has trailing bytes",
                ": its header claims shape ", shape_, ", which takes ", bytes_, " bytes, but ",
                found, " follow"));
  }

  UnpackedFile content_;
  IdxType type_;
  std::vector<Index> shape_;
  std::size_t bytes_ = 0;
};

}  // namespace lamina::detail

namespace lamina {
namespace detail {

using MnistImage = Shape<1, 28, 28>;

struct Mnist {
  ByteDataset<MnistImage> train;
  ByteDataset<MnistImage> test;
};

// One of the four files, such as "train-images" of rank 3.
struct MnistName {
  std::string stem;
  int rank = 0;

  // Unpacked files come first, because they need no zlib. Unpacking on Windows gives the dot.
  LAMINA_COLD std::array<std::string, 4> spellings() const {
    const std::string ending = text("idx", rank, "-ubyte");
    return {stem + '-' + ending, stem + '.' + ending, stem + '-' + ending + ".gz",
            stem + '.' + ending + ".gz"};
  }

  // Empty if it is not there. Kaggle puts each file in a folder of the same name.
  LAMINA_COLD std::filesystem::path find_in(const std::filesystem::path& folder,
                                            bool descend = true) const {
    std::error_code ignored;
    for (const std::string& name : spellings()) {
      std::filesystem::path path = folder / name;
      if (std::filesystem::is_directory(path, ignored)) {
        path = descend ? find_in(path, false) : std::filesystem::path{};
      }
      if (std::filesystem::exists(path, ignored)) return path;
    }
    return {};
  }

  LAMINA_COLD IdxFile open_in(const std::filesystem::path& folder) const {
    const std::filesystem::path path = find_in(folder);
    if (path.empty()) fail(path_text(folder), ": it has none of ", listed(spellings()));
    IdxFile file{path};
    if (file.type().name != "u8") file.refuse(text("it holds ", file.type().name, ", not u8"));
    if (std::ssize(file.shape()) != rank) {
      file.refuse(text("it has shape ", file.shape(), ", but ", stem, " needs rank ", rank));
    }
    return file;
  }
};

// The folder itself if it has the files, or else the one where torchvision puts them.
LAMINA_COLD inline std::filesystem::path find_mnist(const std::filesystem::path& folder) {
  std::error_code error;
  if (!std::filesystem::is_directory(folder, error)) {
    fail(path_text(folder),
         ": expected a folder with MNIST's four files: ", error ? error.message() : "it is a file");
  }
  const MnistName images{.stem = "train-images", .rank = 3};
  if (!images.find_in(folder).empty()) return folder;

  std::filesystem::path found;
  for (const char* inner : {"raw", "MNIST/raw", "FashionMNIST/raw", "KMNIST/raw"}) {
    if (images.find_in(folder / inner).empty()) continue;
    if (!found.empty()) {
      fail(path_text(folder), ": it holds more than one data set. Name one, such as ",
           path_text(found), " or ", path_text(folder / inner));
    }
    found = folder / inner;
  }
  return found.empty() ? folder : found;
}

// The images and labels of "train" or "t10k", whose headers agree.
class MnistPart {
 public:
  LAMINA_COLD MnistPart(const std::filesystem::path& folder, const std::string& part)
      : images_(MnistName{.stem = part + "-images", .rank = 3}.open_in(folder)),
        labels_(MnistName{.stem = part + "-labels", .rank = 1}.open_in(folder)) {
    const std::vector<Index>& shape = images_.shape();
    if (shape[1] != 28 || shape[2] != 28) {
      images_.refuse(text("its images are ", shape[1], " by ", shape[2], ", not 28 by 28"));
    }
    if (shape[0] != labels_.shape()[0]) {
      images_.refuse(text("it has ", shape[0], " images, but ", labels_.name(), " has ",
                          labels_.shape()[0], " labels"));
    }
  }

  LAMINA_COLD ByteDataset<MnistImage> read() {
    const Index count = images_.shape()[0];
    Batch<MnistImage, Cpu, std::uint8_t> images(count);
    images_.read(images.data());
    Batch<Shape<>, Cpu, std::uint8_t> label_bytes(count);
    labels_.read(label_bytes.data());
    Labels labels(count);
    std::copy(label_bytes.begin(), label_bytes.end(), labels.begin());
    return ByteDataset<MnistImage>{std::move(images), std::move(labels)};
  }

 private:
  IdxFile images_;
  IdxFile labels_;
};

}  // namespace detail

/// The data sets `train` and `test` of MNIST, or of a set in its format such as Fashion-MNIST, from
/// the folder with its four IDX files. Images have `Shape<1, 28, 28>`; they are held as bytes, and
/// batches have pixels in [0, 1]. Throws if a file is missing or damaged, if the numbers of images
/// and labels differ, or if a file is gzipped and `LAMINA_WITH_ZLIB` is not defined.
LAMINA_COLD inline detail::Mnist load_mnist(const std::filesystem::path& folder) {
  const std::filesystem::path found = detail::find_mnist(folder);
  detail::MnistPart train{found, "train"};
  detail::MnistPart test{found, "t10k"};
  return {.train = train.read(), .test = test.read()};
}

}  // namespace lamina

// ---- lamina/io/safetensors_file.hpp ----

#include <concepts>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

// ---- lamina/io/safetensors_reader.hpp ----

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// ---- lamina/io/safetensors_header.hpp ----

// A safetensors file is the length of a JSON header in 8 bytes, that header, and then the data.
// The errors here do not name the file; the caller adds that.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// ---- lamina/io/json.hpp ----

// Strict JSON (RFC 8259), in which no key may repeat.

#include <charconv>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <system_error>

// ---- lamina/io/utf8.hpp ----

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace lamina::detail {

// The first code point that takes one, two, three and four bytes.
inline constexpr std::array<std::uint32_t, 4> utf8_thresholds{0, 0x80, 0x800, 0x10000};

constexpr bool is_surrogate(std::uint32_t point) { return point >= 0xD800 && point <= 0xDFFF; }

// The number of bytes in the first character, or 0 if it is not well formed.
LAMINA_COLD inline std::size_t utf8_length(std::string_view bytes) {
  const auto first = static_cast<unsigned char>(bytes.front());
  std::size_t length = 0;
  while ((first & (0x80U >> length)) != 0) ++length;
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > bytes.size()) return 0;

  std::uint32_t point = first & (0x7FU >> length);
  for (const char next : bytes.substr(1, length - 1)) {
    const auto byte = static_cast<unsigned char>(next);
    if ((byte & 0xC0U) != 0x80) return 0;
    point = point << 6U | (byte & 0x3FU);
  }
  const bool shortest = point >= utf8_thresholds[length - 1];
  return shortest && point <= 0x10FFFF && !is_surrogate(point) ? length : 0;
}

LAMINA_COLD inline void append_utf8(std::string& out, std::uint32_t point) {
  constexpr std::array<std::uint32_t, 4> first_byte{0x00, 0xC0, 0xE0, 0xF0};
  std::size_t following = 3;
  while (point < utf8_thresholds[following]) --following;
  out += static_cast<char>(first_byte[following] | point >> (6 * following));
  while (following-- > 0) out += static_cast<char>(0x80U | ((point >> (6 * following)) & 0x3FU));
}

}  // namespace lamina::detail

namespace lamina::detail {

inline constexpr std::string_view hex_digits = "0123456789abcdef";

LAMINA_COLD inline std::string json_string(std::string_view value) {
  std::string out = "\"";
  for (const char character : value) {
    const auto byte = static_cast<unsigned char>(character);
    if (byte < 0x20) {
      out += text("\\u00", hex_digits[byte / 16], hex_digits[byte % 16]);
      continue;
    }
    if (character == '"' || character == '\\') out += '\\';
    out += character;
  }
  return out + '"';
}

// Reads the values that its caller expects, in one pass, and builds no tree. An error gives the
// cause and the byte.
class JsonReader {
 public:
  explicit JsonReader(std::string_view json) : rest_(json), size_(json.size()) {}

  // Calls `read_value` with each key.
  template <std::invocable<const std::string&> Reader>
  LAMINA_COLD void read_object(Reader read_value) {
    expect("{");
    if (accept("}")) return;
    std::set<std::string> keys;
    do {
      const auto [key, is_new] = keys.insert(read_string());
      if (!is_new) refuse("the key " + in_quotes(*key) + " repeats");
      expect(":");
      read_value(*key);
    } while (accept(","));
    expect("}");
  }

  // Calls `read_value` at each element.
  template <std::invocable Reader>
  LAMINA_COLD void read_array(Reader read_value) {
    expect("[");
    if (accept("]")) return;
    do {
      read_value();
    } while (accept(","));
    expect("]");
  }

  LAMINA_COLD std::string read_string() {
    if (!accept("\"")) refuse("expected a string");
    std::string value;
    while (!take("\"")) {
      if (rest_.empty()) refuse("a string has no end");
      if (take("\\")) {
        append_utf8(value, read_escape());
        continue;
      }
      if (static_cast<unsigned char>(rest_.front()) < 0x20) refuse("a control character is bare");
      const std::size_t length = utf8_length(rest_);
      if (length == 0) refuse("a string is not UTF-8");
      value += rest_.substr(0, length);
      rest_.remove_prefix(length);
    }
    return value;
  }

  // A whole number that is not negative.
  LAMINA_COLD Index read_count() {
    const std::string_view number = read_number();
    if (number.find_first_of("-.eE") != std::string_view::npos) {
      refuse("expected a whole number that is not negative");
    }
    Index count = 0;
    if (std::from_chars(number.data(), number.data() + number.size(), count).ec != std::errc{}) {
      refuse("a number is too large");
    }
    return count;
  }

  bool accept_null() { return accept("null"); }

  // Checks a value of any kind and passes over it.
  LAMINA_COLD void skip_value(int depth = 0) {
    constexpr int deepest = 64;  // each level is a call, and the stack may be small
    if (depth > deepest) refuse("values are nested too deeply");
    skip_space();
    if (rest_.starts_with('{')) {
      read_object([&](const std::string&) { skip_value(depth + 1); });
    } else if (rest_.starts_with('[')) {
      read_array([&] { skip_value(depth + 1); });
    } else if (rest_.starts_with('"')) {
      read_string();
    } else if (!take("true") && !take("false") && !take("null")) {
      read_number();
    }
  }

  LAMINA_COLD void expect_end() {
    skip_space();
    if (!rest_.empty()) refuse("expected the end");
  }

 private:
  // What follows a backslash, as a code point.
  LAMINA_COLD std::uint32_t read_escape() {
    constexpr std::string_view letters = "\"\\/bfnrt";
    constexpr std::string_view meanings = "\"\\/\b\f\n\r\t";
    for (std::size_t i = 0; i < letters.size(); ++i) {
      if (take(letters.substr(i, 1))) return static_cast<unsigned char>(meanings[i]);
    }
    if (!take("u")) refuse("an escape is unknown");
    const std::uint32_t high = read_code_unit();
    if (!is_surrogate(high)) return high;
    const std::uint32_t low = high < 0xDC00 && take("\\u") ? read_code_unit() : 0;
    if (low < 0xDC00 || low > 0xDFFF) refuse("a surrogate lacks its pair");
    return 0x10000 + ((high - 0xD800) << 10U) + (low - 0xDC00);
  }

  LAMINA_COLD std::uint32_t read_code_unit() {
    const std::string_view digits = rest_.substr(0, 4);
    std::uint32_t unit = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), unit, 16).ptr;
    if (end - digits.data() != 4) refuse("\\u needs four hexadecimal digits");
    rest_.remove_prefix(4);
    return unit;
  }

  LAMINA_COLD std::string_view read_number() {
    skip_space();
    const std::string_view start = rest_;
    take("-");
    if (!take("0")) skip_digits();
    if (take(".")) skip_digits();
    if (take("e") || take("E")) {
      if (!take("+")) take("-");
      skip_digits();
    }
    return start.substr(0, start.size() - rest_.size());
  }

  LAMINA_COLD void skip_digits() {
    if (skip_any("0123456789") == 0) refuse("expected a number");
  }

  void skip_space() { skip_any(" \t\n\r"); }

  LAMINA_COLD std::size_t skip_any(std::string_view characters) {
    const std::size_t count = rest_.substr(0, rest_.find_first_not_of(characters)).size();
    rest_.remove_prefix(count);
    return count;
  }

  // Consumes `token` if it is next.
  LAMINA_COLD bool take(std::string_view token) {
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  // The same, after any white space.
  LAMINA_COLD bool accept(std::string_view token) {
    skip_space();
    return take(token);
  }

  LAMINA_COLD void expect(std::string_view token) {
    if (!accept(token)) refuse(text("expected '", token, '\''));
  }

  [[noreturn]] LAMINA_COLD void refuse(std::string_view cause) const {
    fail(cause, " at byte ", size_ - rest_.size(), " of the JSON");
  }

  std::string_view rest_;
  std::size_t size_;
};

}  // namespace lamina::detail

// ---- lamina/io/stored_type.hpp ----

// The element types of safetensors, and their conversion to ours.

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

namespace lamina::detail {

// IEEE's 16-bit format: a sign, 5 bits of exponent and 10 of fraction.
inline double read_f16(const std::byte* bytes) {
  const std::uint32_t bits = little_endian<std::uint16_t>(bytes);
  const std::uint32_t exponent = (bits >> 10U) & 0x1FU;
  const std::uint32_t fraction = bits & 0x3FFU;
  const std::uint32_t wide_exponent = exponent == 0x1F ? 0xFF : exponent + 127 - 15;
  const double magnitude = exponent == 0
                               ? fraction * 0x1p-24
                               : std::bit_cast<float>(wide_exponent << 23U | fraction << 13U);
  return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
}

// The upper half of a float.
inline double read_bf16(const std::byte* bytes) {
  return std::bit_cast<float>(std::uint32_t{little_endian<std::uint16_t>(bytes)} << 16U);
}

template <class Stored, class Wide>
Wide read_as(const std::byte* bytes) {
  return little_endian<Stored>(bytes);
}

struct StoredType {
  std::string_view name;
  std::size_t bits = 0;  // 0 if the name is unknown
  // A type that can be converted has one of these. Both are exact.
  double (*read_real)(const std::byte*) = nullptr;
  std::int64_t (*read_integer)(const std::byte*) = nullptr;

  constexpr bool is_real() const { return read_real != nullptr; }
  constexpr bool is_integer() const { return read_integer != nullptr; }
};

inline constexpr std::array stored_types = std::to_array<StoredType>({
    {.name = "F64", .bits = 64, .read_real = read_as<double, double>},
    {.name = "F32", .bits = 32, .read_real = read_as<float, double>},
    {.name = "F16", .bits = 16, .read_real = read_f16},
    {.name = "BF16", .bits = 16, .read_real = read_bf16},
    {.name = "I64", .bits = 64, .read_integer = read_as<std::int64_t, std::int64_t>},
    {.name = "I32", .bits = 32, .read_integer = read_as<std::int32_t, std::int64_t>},
    {.name = "I16", .bits = 16, .read_integer = read_as<std::int16_t, std::int64_t>},
    {.name = "I8", .bits = 8, .read_integer = read_as<std::int8_t, std::int64_t>},
    {.name = "U32", .bits = 32, .read_integer = read_as<std::uint32_t, std::int64_t>},
    {.name = "U16", .bits = 16, .read_integer = read_as<std::uint16_t, std::int64_t>},
    {.name = "U8", .bits = 8, .read_integer = read_as<std::uint8_t, std::int64_t>},
    {.name = "BOOL", .bits = 8, .read_integer = read_as<std::uint8_t, std::int64_t>},
    {.name = "U64", .bits = 64},
    {.name = "C64", .bits = 64},
    {.name = "F8_E4M3", .bits = 8},
    {.name = "F8_E4M3FNUZ", .bits = 8},
    {.name = "F8_E5M2", .bits = 8},
    {.name = "F8_E5M2FNUZ", .bits = 8},
    {.name = "F8_E8M0", .bits = 8},
    {.name = "F6_E2M3", .bits = 6},
    {.name = "F6_E3M2", .bits = 6},
    {.name = "F4", .bits = 4},
});

LAMINA_COLD inline StoredType stored_type(std::string_view name) {
  for (const StoredType& type : stored_types) {
    if (type.name == name) return type;
  }
  return {.name = "an unknown type"};
}

LAMINA_COLD inline StoredType stored_type(DType type) {
  if (type == DType::f32) return stored_type("F32");
  if (type == DType::f64) return stored_type("F64");
  if (type == DType::i64) return stored_type("I64");
  return stored_type(type == DType::i32 ? "I32" : "U8");
}

// Whether `to` is the same kind of number as `from`, and holds all of its values.
LAMINA_COLD inline bool widens(const StoredType& from, DType to) {
  const StoredType target = stored_type(to);
  if (from.name == target.name || (from.name == "BOOL" && to == DType::u8)) return true;
  const bool same_kind = target.is_real() ? from.is_real() : from.is_integer();
  return same_kind && from.bits < target.bits;
}

inline float rounded_to_float(double value) {
  constexpr double rounds_to_infinity = 0x1.ffffffp127;
  if (std::isfinite(value) && std::abs(value) >= rounds_to_infinity) {
    fail("the value ", value, " is too large for F32");
  }
  return static_cast<float>(value);
}

inline std::int64_t whole_number(double value) {
  if (!(std::abs(value) < 0x1p63 && value == std::trunc(value))) {
    fail("the value ", value, " is not a whole number that I64 can hold");
  }
  return static_cast<std::int64_t>(value);
}

// Converts elements to a type that `from` widens to, or real ones to f32 or i64. Throws if a finite
// value is too large for f32, or if i64 cannot hold a value exactly.
inline void convert_stored(const StoredType& from, std::span<const std::byte> bytes, DType to,
                           void* values) {
  if (bytes.empty()) return;
  if (from.name == stored_type(to).name || to == DType::u8) {
    std::memcpy(values, bytes.data(), bytes.size());
    return;
  }
  const std::size_t width = from.bits / 8;
  for (std::size_t i = 0, count = bytes.size() / width; i < count; ++i) {
    const std::byte* element = &bytes[i * width];
    if (to == DType::f32) {
      static_cast<float*>(values)[i] = rounded_to_float(from.read_real(element));
    } else if (to == DType::f64) {
      static_cast<double*>(values)[i] = from.read_real(element);
    } else if (to == DType::i32) {
      static_cast<std::int32_t*>(values)[i] = static_cast<std::int32_t>(from.read_integer(element));
    } else {
      static_cast<std::int64_t*>(values)[i] =
          from.is_real() ? whole_number(from.read_real(element)) : from.read_integer(element);
    }
  }
}

}  // namespace lamina::detail

namespace lamina::detail {

inline constexpr std::uint64_t longest_header = 100'000'000;

using Metadata = std::map<std::string, std::string>;

struct StoredTensor {
  std::string dtype;
  std::vector<Index> shape;
  Range bytes;  // counted from the start of the data
};

struct SafeTensorsHeader {
  using Tensors = std::map<std::string, StoredTensor, std::less<>>;

  Metadata metadata;
  Tensors tensors;
};

LAMINA_COLD inline std::vector<Index> read_counts(JsonReader& json, std::string_view field) {
  constexpr std::size_t most_axes = 64;  // as in NumPy
  std::vector<Index> counts;
  json.read_array([&] {
    if (counts.size() == most_axes) fail(field, " has more than ", most_axes, " numbers");
    counts.push_back(json.read_count());
  });
  return counts;
}

// A type that is newer than this code has no known size, and may have any number of bytes.
LAMINA_COLD inline void check_byte_count(const StoredTensor& tensor) {
  const std::uint64_t width = stored_type(tensor.dtype).bits;
  if (width == 0) return;
  std::uint64_t bits = width;
  for (const Index length : tensor.shape) {
    const auto extent = static_cast<std::uint64_t>(length);
    if (extent > 0 && bits > (std::numeric_limits<std::uint64_t>::max)() / extent) {
      fail("shape ", tensor.shape, " is too large");
    }
    bits *= extent;
  }
  if (bits % 8 != 0) fail(tensor.dtype, ' ', tensor.shape, " is not a whole number of bytes");
  if (bits / 8 != to_size(tensor.bytes.size())) {
    fail(tensor.dtype, ' ', tensor.shape, " takes ", bits / 8, " bytes, but data_offsets span ",
         tensor.bytes.size());
  }
}

LAMINA_COLD inline StoredTensor read_tensor_entry(JsonReader& json) {
  StoredTensor tensor;
  std::vector<Index> offsets;
  bool has_shape = false;
  json.read_object([&](const std::string& field) {
    if (field == "dtype") {
      tensor.dtype = json.read_string();
    } else if (field == "shape") {
      tensor.shape = read_counts(json, field);
      has_shape = true;
    } else if (field == "data_offsets") {
      offsets = read_counts(json, field);
    } else {
      json.skip_value();  // as the format's own library does
    }
  });
  if (tensor.dtype.empty()) fail("it has no dtype");
  if (!has_shape) fail("it has no shape");
  if (offsets.size() != 2) fail("it needs two data_offsets");
  if (offsets[0] > offsets[1]) fail("data_offsets ", offsets, " run backwards");
  tensor.bytes = {.begin = offsets[0], .end = offsets[1]};
  check_byte_count(tensor);
  return tensor;
}

// The tensors must cover the data exactly.
LAMINA_COLD inline void check_coverage(const SafeTensorsHeader& header, std::uint64_t data_bytes) {
  using Named = const SafeTensorsHeader::Tensors::value_type*;
  std::vector<Named> in_order;
  in_order.reserve(header.tensors.size());
  for (const auto& named : header.tensors) in_order.push_back(&named);
  std::sort(in_order.begin(), in_order.end(), [](Named first, Named second) {
    const Range left = first->second.bytes;
    const Range right = second->second.bytes;
    return left.begin != right.begin ? left.begin < right.begin : left.end < right.end;
  });

  Index end = 0;
  for (const Named named : in_order) {
    const auto& [name, tensor] = *named;
    if (tensor.bytes.begin < end) fail("tensor ", in_quotes(name), " overlaps another");
    if (tensor.bytes.begin > end) fail("the data has a hole before tensor ", in_quotes(name));
    end = tensor.bytes.end;
  }
  if (to_size(end) > data_bytes) {
    fail("it is truncated: the tensors take ", end, " bytes, but ", data_bytes,
         " follow the header");
  }
  if (to_size(end) < data_bytes) {
    fail("it has trailing bytes: ", data_bytes - to_size(end), " after the last tensor");
  }
}

LAMINA_COLD inline SafeTensorsHeader parse_header(std::string_view source,
                                                  std::uint64_t data_bytes) {
  if (source.starts_with("\xEF\xBB\xBF")) fail("its header starts with a byte-order mark");
  SafeTensorsHeader header;
  JsonReader json{source};
  json.read_object([&](const std::string& name) {
    const bool is_tensor = name != "__metadata__";
    try {
      if (is_tensor) {
        header.tensors[name] = read_tensor_entry(json);
      } else if (!json.accept_null()) {
        json.read_object(
            [&](const std::string& key) { header.metadata[key] = json.read_string(); });
      }
    } catch (const Error& error) {
      fail(is_tensor ? "tensor " + in_quotes(name) : name, ": ", error.what());
    }
  });
  json.expect_end();
  check_coverage(header, data_bytes);
  return header;
}

}  // namespace lamina::detail

// ---- lamina/io/seal.hpp ----

// The seal on the safetensors files that Lamina writes: a format version and a checksum, in the
// metadata. Each needs the other, so damage to one key cannot pass for a file with no seal.

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

// ---- lamina/io/crc32c.hpp ----

// Castagnoli's cyclic redundancy check, which notices any one flipped bit in data of any length.

#include <array>
#include <cstddef>
#include <cstdint>

namespace lamina::detail {

// Table k holds the effect of a byte that k more bytes follow, so one round can take eight.
inline constexpr auto crc32c_tables = [] {
  constexpr std::uint32_t reversed_polynomial = 0x82F63B78;
  std::array<std::array<std::uint32_t, 256>, 8> tables{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t remainder = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) {
        remainder = (remainder >> 1U) ^ ((remainder & 1U) * reversed_polynomial);
      }
      table[byte] = remainder;
    }
  }
  return tables;
}();

// The check of `count` bytes that follow data whose check is `before`.
inline std::uint32_t crc32c(const void* data, std::size_t count, std::uint32_t before = 0) {
  const auto* bytes = static_cast<const std::byte*>(data);
  std::uint32_t remainder = ~before;
  for (; count >= 8; count -= 8, bytes += 8) {
    const std::uint64_t word = little_endian<std::uint64_t>(bytes) ^ remainder;
    remainder = 0;
    LAMINA_UNROLL
    for (std::size_t i = 0; i < 8; ++i)
      remainder ^= crc32c_tables[7 - i][(word >> (8 * i)) & 0xFFU];
  }
  for (; count > 0; --count, ++bytes) {
    const std::uint32_t low = (remainder ^ std::to_integer<std::uint32_t>(*bytes)) & 0xFFU;
    remainder = (remainder >> 8U) ^ crc32c_tables[0][low];
  }
  return ~remainder;
}

}  // namespace lamina::detail

namespace lamina::detail {

inline constexpr int format_version = 1;

// The checksum's digits come first in the header. They are the CRC32C of every other byte of the
// file, which their fixed place lets any program find.
inline constexpr std::string_view before_checksum = R"({"__metadata__":{"lamina_checksum":")";
inline constexpr std::size_t checksum_digits = 8;

// The start of a header, which ends inside the metadata and has a blank for the checksum.
LAMINA_COLD inline std::string blank_seal() {
  return text(before_checksum, std::string(checksum_digits, '0'), R"(","lamina_format":")",
              format_version, '"');
}

// The check of the file up to its data, which crc32c() can continue.
LAMINA_COLD inline std::uint32_t check_of_header(std::string_view header) {
  const std::uint64_t length = header.size();
  const std::string_view before = header.substr(0, before_checksum.size());
  header.remove_prefix((std::min)(header.size(), before.size() + checksum_digits));
  std::uint32_t check = crc32c(&length, sizeof(length));
  check = crc32c(before.data(), before.size(), check);
  return crc32c(header.data(), header.size(), check);
}

LAMINA_COLD inline std::string checksum_text(std::uint32_t check) {
  std::string digits(checksum_digits, '0');
  for (std::size_t i = checksum_digits; i-- > 0; check /= 16) digits[i] = hex_digits[check % 16];
  return digits;
}

// Whether the metadata has either part of a seal. Throws if the version is too new to be read.
LAMINA_COLD inline bool has_seal(const Metadata& metadata) {
  const auto found = metadata.find("lamina_format");
  if (found == metadata.end()) return metadata.contains("lamina_checksum");
  const std::string& written = found->second;
  std::int64_t version = 0;
  std::from_chars(written.data(), written.data() + written.size(), version);
  if (version > format_version) {
    fail("its format version is ", version, ", but this Lamina reads only up to version ",
         format_version, ". Open it with a newer Lamina");
  }
  if (version < 1 || written != text(version)) {
    fail("its format version, ", in_quotes(written), ", is not one that Lamina writes");
  }
  return true;
}

// Throws if the file has a seal, and is not as Lamina wrote it.
LAMINA_COLD inline void check_seal(const Metadata& metadata, std::string_view header,
                                   std::span<const std::byte> data) {
  if (!has_seal(metadata)) return;
  const std::string digits =
      checksum_text(crc32c(data.data(), data.size(), check_of_header(header)));
  if (header.starts_with(text(before_checksum, digits, '"'))) return;
  fail(
      "its checksum is wrong or missing, so it was damaged or changed after Lamina wrote it. If "
      "another program saved it with the metadata copied, save it again without the keys "
      "\"lamina_checksum\" and \"lamina_format\"");
}

}  // namespace lamina::detail

namespace lamina::detail {

// A whole file in memory, so what was checked is what is used. Every error names the file.
class SafeTensorsReader {
 public:
  LAMINA_COLD explicit SafeTensorsReader(const std::filesystem::path& path)
      : name_(path_text(path)) {
    InputFile file{path};
    const std::string json = read_json(file);
    const std::uint64_t data_bytes = file.size() - sizeof(std::uint64_t) - json.size();
    try {
      header_ = parse_header(json, data_bytes);
      data_ = Storage<Cpu>{static_cast<std::size_t>(data_bytes)};
    } catch (const Error& error) {
      file.refuse(error.what());
    }
    file.read(data_.data(), data_.bytes());
    try {
      check_seal(header_.metadata, json, {data_.data(), data_.bytes()});
    } catch (const Error& error) {
      file.refuse(error.what());
    }
  }

  const std::string& name() const { return name_; }
  const Metadata& metadata() const { return header_.metadata; }
  const SafeTensorsHeader::Tensors& tensors() const { return header_.tensors; }

  // Null if there is no such tensor.
  LAMINA_COLD const StoredTensor* find(std::string_view tensor) const {
    const auto found = tensors().find(tensor);
    return found != tensors().end() ? &found->second : nullptr;
  }

  LAMINA_COLD const StoredTensor& at(std::string_view tensor) const {
    if (const StoredTensor* found = find(tensor)) return *found;
    std::vector<std::string> others;
    for (const auto& [other, stored] : tensors()) others.push_back(in_quotes(other));
    fail(name_, ": there is no tensor ", in_quotes(tensor), ". The file has ",
         others.empty() ? "none" : listed(others));
  }

  // The tensor, if it has this shape, whose first extent may be dynamic, and widens to this type.
  LAMINA_COLD const StoredTensor& at(std::string_view tensor, std::span<const Index> shape,
                                     DType type) const {
    const StoredTensor& stored = at(tensor);
    const auto fits = [](Index wanted, Index found) {
      return wanted == dynamic || wanted == found;
    };
    if (!std::equal(shape.begin(), shape.end(), stored.shape.begin(), stored.shape.end(), fits)) {
      std::string wanted = text(shape);
      if (!shape.empty() && shape[0] == dynamic) wanted.replace(1, text(dynamic).size(), "dynamic");
      fail(name_, ": tensor ", in_quotes(tensor), " has shape ", stored.shape, ", not ", wanted);
    }
    if (!widens(stored_type(stored.dtype), type)) {
      fail(name_, ": tensor ", in_quotes(tensor), " has type ", in_quotes(stored.dtype),
           ", which does not widen to ", in_quotes(stored_type(type).name));
    }
    return stored;
  }

  // Writes a tensor's elements as `type`, within the limits of convert_stored().
  LAMINA_COLD void read(std::string_view tensor, DType type, void* values) const {
    const StoredTensor& stored = at(tensor);
    const std::span bytes{data_.data() + stored.bytes.begin, to_size(stored.bytes.size())};
    try {
      convert_stored(stored_type(stored.dtype), bytes, type, values);
    } catch (const Error& error) {
      fail(name_, ": tensor ", in_quotes(tensor), ": ", error.what());
    }
  }

 private:
  LAMINA_COLD static std::string read_json(InputFile& file) {
    std::uint64_t length = 0;
    if (file.size() < sizeof(length)) {
      file.refuse(text("it is truncated or not safetensors: it has only ", file.size(), " bytes"));
    }
    file.read(&length, sizeof(length));
    if (length > (std::min)(longest_header, file.size() - sizeof(length))) {
      file.refuse(explain_length(length, file.size()));
    }
    std::string json(static_cast<std::size_t>(length), ' ');
    file.read(json.data(), json.size());
    return json;
  }

  // Why a file's first eight bytes cannot be the length of its header.
  LAMINA_COLD static std::string explain_length(std::uint64_t length, std::uint64_t file_size) {
    const std::string_view start{reinterpret_cast<const char*>(&length), sizeof(length)};
    if (start.starts_with("PK\3\4")) {
      return "it is not safetensors but a zip archive, as torch.save writes. Save the state_dict "
             "with safetensors.torch.save_file";
    }
    if (start == "version ") {
      return "it is not safetensors but a Git LFS pointer. Fetch the file with `git lfs pull`";
    }
    if (length > longest_header) {
      return text("it is not safetensors: it claims a header of ", length,
                  " bytes, and the limit is ", longest_header);
    }
    return text("it is truncated or not safetensors: it claims a header of ", length,
                " bytes, but has only ", file_size, " in all");
  }

  std::string name_;
  SafeTensorsHeader header_;
  Storage<Cpu> data_;
};

}  // namespace lamina::detail

namespace lamina {
namespace detail {

template <class X>
concept OwningTensor =
    std::same_as<X, Tensor<typename X::Shape, typename X::Device, typename X::Element>>;

}  // namespace detail

/// The named tensors of a safetensors file, held in memory.
class SafeTensorsFile {
 public:
  /// Reads the whole file. Throws if it cannot be read, breaks a rule of the format, has a checksum
  /// that is wrong, or is from a newer version of Lamina.
  explicit SafeTensorsFile(const std::filesystem::path& path) : reader_(path) {}

  /// A copy of a tensor, as in `get<Batch<Shape<3>>>("x")`. Narrower reals widen to `float` or
  /// `double`, and narrower integers to wider ones. Throws if there is no such tensor, if it has
  /// another shape, or if its type would need any other conversion.
  template <detail::OwningTensor Result>
  Result get(std::string_view name) const {
    using S = typename Result::Shape;
    using D = typename Result::Device;
    using T = typename Result::Element;
    if constexpr (std::same_as<D, Cpu>) {
      auto result = zeros_like<Result>(reader_.at(name, S::extents, detail::dtype_of<T>));
      reader_.read(name, detail::dtype_of<T>, result.data());
      return result;
    } else {
      return get<Tensor<S, Cpu, T>>(name).template to<D>();
    }
  }

  /// The names of the tensors, sorted by their bytes.
  LAMINA_COLD std::vector<std::string> names() const {
    std::vector<std::string> result;
    for (const auto& [name, stored] : reader_.tensors()) result.push_back(name);
    return result;
  }

  /// Whether there is a tensor of this name.
  bool contains(std::string_view name) const { return reader_.find(name) != nullptr; }

  /// A tensor's extents. Throws if there is no such tensor.
  std::vector<Index> shape(std::string_view name) const { return reader_.at(name).shape; }

  /// A copy of the file's `__metadata__`, which is empty if it has none.
  std::map<std::string, std::string> metadata() const { return reader_.metadata(); }

 private:
  template <detail::OwningTensor Result>
  static Result zeros_like(const detail::StoredTensor& stored) {
    if constexpr (Result::Shape::is_dynamic) {
      return Result(stored.shape.front());
    } else {
      return Result();
    }
  }

  detail::SafeTensorsReader reader_;
};

}  // namespace lamina

// ---- lamina/io/weights.hpp ----

// A model's parameters and buffers as a safetensors file, which is PyTorch's state_dict.

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <set>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

// ---- lamina/io/safetensors_writer.hpp ----

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

// ---- lamina/io/atomic_file.hpp ----

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

namespace lamina::detail {

// A file that appears whole or not at all. The bytes go to a hidden file beside the target, which
// commit() renames over it and which is removed otherwise. Every error names the target.
class AtomicFile {
 public:
  LAMINA_COLD explicit AtomicFile(const std::filesystem::path& path)
      : name_(path_text(path)), target_(path) {
    follow_links();
    check_target();
    create_temporary();
  }

  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  LAMINA_COLD ~AtomicFile() {
    file_.reset();
    std::error_code ignored;
    if (!renamed_) std::filesystem::remove(temporary_, ignored);
  }

  LAMINA_COLD void write(const void* bytes, std::size_t count) {
    if (count > 0 && std::fwrite(bytes, 1, count, file_.get()) != count) refuse(system_cause());
  }

  LAMINA_COLD void commit() {
    if (!sync_file(file_.get()) || std::fclose(file_.release()) != 0) refuse(system_cause());
    std::error_code error;
    std::filesystem::rename(temporary_, target_, error);
    if (error) refuse(error.message());
    renamed_ = true;
    if (!sync_folder(folder())) {
      fail(name_, ": it was written, but may not survive a power failure: ", system_cause());
    }
  }

 private:
  // Renaming over a link would replace the link and leave its file stale.
  LAMINA_COLD void follow_links() {
    constexpr int most_links = 40;
    std::error_code error;
    for (int links = 0; std::filesystem::is_symlink(target_, error); ++links) {
      if (links == most_links) refuse("its symbolic links form a loop");
      const std::filesystem::path next = std::filesystem::read_symlink(target_, error);
      if (error) refuse(error.message());
      target_ = target_.parent_path() / next;
    }
  }

  // A rename asks only the folder's permission, and would replace a device or a read-only file.
  LAMINA_COLD void check_target() const {
    using std::filesystem::perms;
    std::error_code ignored;
    const std::filesystem::file_status status = std::filesystem::status(target_, ignored);
    if (std::filesystem::is_directory(status)) refuse("it is a folder, not a file");
    if (!target_.has_filename()) refuse("the path has no file name");
    if (!std::filesystem::exists(status)) return;
    if (!std::filesystem::is_regular_file(status)) refuse("it is not a regular file");
    const perms writable = perms::owner_write | perms::group_write | perms::others_write;
    if ((status.permissions() & writable) == perms::none) refuse("it is read-only");
  }

  // Creation fails if the name is taken, so saves from several threads or processes never mix.
  LAMINA_COLD void create_temporary() {
    constexpr std::size_t longest_name = 200;  // file systems allow 255 bytes
    std::filesystem::path stem = ".";
    stem += target_.filename();
    if (stem.native().size() > longest_name) stem = ".lamina";
    for (int number = 0;; ++number) {
      temporary_ = folder() / stem;
      temporary_ += text('.', number, ".tmp");
      file_ = create_like(temporary_, target_);
      if (file_) return;
      if (errno == ENOENT) refuse("the folder " + path_text(folder()) + " does not exist");
      if (errno != EEXIST) refuse(system_cause());
    }
  }

  std::filesystem::path folder() const {
    return target_.has_parent_path() ? target_.parent_path() : ".";
  }

  [[noreturn]] LAMINA_COLD void refuse(std::string_view cause) const {
    fail(name_, ": cannot write it: ", cause);
  }

  std::string name_;
  std::filesystem::path target_;
  std::filesystem::path temporary_;
  FileHandle file_;
  bool renamed_ = false;
};

}  // namespace lamina::detail

namespace lamina::detail {

// A tensor on its way to a file.
struct NamedTensor {
  std::string name;
  DType type = DType::f32;
  std::vector<Index> shape;
  Storage<Cpu> values;
};

// After a padded header, this order aligns every tensor.
LAMINA_COLD inline std::vector<const NamedTensor*> widest_first(
    std::span<const NamedTensor> tensors) {
  std::vector<const NamedTensor*> in_order;
  for (std::size_t width = 8; width > 0; width /= 2) {
    for (const NamedTensor& tensor : tensors) {
      if (size_of(tensor.type) == width) in_order.push_back(&tensor);
    }
  }
  return in_order;
}

// The padded header, with a blank for the checksum. Throws if it would not be valid.
LAMINA_COLD inline std::string header_for(std::span<const NamedTensor* const> tensors,
                                          const Metadata& metadata) {
  std::string header = blank_seal() + R"(,"format":"pt")";
  for (const auto& [key, value] : metadata) {
    header += text(',', json_string(key), ':', json_string(value));
  }
  header += '}';

  std::size_t end = 0;
  for (const NamedTensor* tensor : tensors) {
    const std::size_t begin = end;
    end += tensor->values.bytes();
    header += text(',', json_string(tensor->name), R"(:{"dtype":")", stored_type(tensor->type).name,
                   R"(","shape":)", tensor->shape, R"(,"data_offsets":[)", begin, ", ", end, "]}");
  }
  header += '}';
  header.append((8 - header.size() % 8) % 8, ' ');

  // Users' layers choose names, which may repeat or not be UTF-8. No reader would take that file.
  if (header.size() > longest_header) fail("the header would take ", header.size(), " bytes");
  parse_header(header, end);
  return header;
}

// Writes a sealed file, atomically. The same arguments always give the same bytes.
LAMINA_COLD inline void write_safetensors(const std::filesystem::path& path,
                                          std::span<const NamedTensor> tensors,
                                          const Metadata& metadata = {}) {
  const std::vector<const NamedTensor*> in_order = widest_first(tensors);
  std::string header;
  try {
    header = header_for(in_order, metadata);
  } catch (const Error& error) {
    fail(path_text(path), ": cannot write it: ", error.what());
  }
  std::uint32_t check = check_of_header(header);
  for (const NamedTensor* tensor : in_order) {
    check = crc32c(tensor->values.data(), tensor->values.bytes(), check);
  }
  header.replace(before_checksum.size(), checksum_digits, checksum_text(check));

  AtomicFile file{path};
  const std::uint64_t length = header.size();
  file.write(&length, sizeof(length));
  file.write(header.data(), header.size());
  for (const NamedTensor* tensor : in_order) {
    file.write(tensor->values.data(), tensor->values.bytes());
  }
  file.commit();
}

}  // namespace lamina::detail

// ---- lamina/model/concept.hpp ----

#include <concepts>

// ---- lamina/core/random.hpp ----

// Counter-based random numbers: a value depends only on its address, never on what was drawn
// before it, so threads, devices and ranks all see the same ones.

#include <array>
#include <concepts>
#include <cstdint>

namespace lamina {

/// Decides every random number of a run.
struct Seed {
  std::uint64_t value = 0;

  constexpr Seed() = default;
  constexpr explicit Seed(std::integral auto seed) : value(static_cast<std::uint64_t>(seed)) {}
};

namespace detail {

using RandomBlock = std::array<std::uint32_t, 4>;
using RandomKey = std::array<std::uint32_t, 2>;

LAMINA_HOST_DEVICE constexpr std::uint32_t low_word(std::uint64_t value) {
  return static_cast<std::uint32_t>(value);
}
LAMINA_HOST_DEVICE constexpr std::uint32_t high_word(std::uint64_t value) {
  return static_cast<std::uint32_t>(value >> 32U);
}

// Philox4x32-10, from Salmon and others, "Parallel random numbers: as easy as 1, 2, 3" (2011).
LAMINA_INLINE LAMINA_HOST_DEVICE constexpr RandomBlock philox(RandomBlock counter, RandomKey key) {
  LAMINA_UNROLL
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xD2511F53} * counter[0];
    const std::uint64_t second = std::uint64_t{0xCD9E8D57} * counter[2];
    counter = {high_word(second) ^ counter[1] ^ key[0], low_word(second),
               high_word(first) ^ counter[3] ^ key[1], low_word(first)};
    key = {key[0] + 0x9E3779B9U, key[1] + 0xBB67AE85U};
  }
  return counter;
}

// What numbers are drawn for. The values are part of every seeded result, so they never change.
enum class Purpose : std::uint8_t { fill = 0, initialisation = 1, layer = 2, shuffle = 3 };

// The numbers of one use: a layer in one pass, a parameter's start, or an epoch's order.
class RandomStream {
 public:
  LAMINA_HOST_DEVICE constexpr RandomStream(Seed seed, Purpose purpose, std::uint32_t user = 0,
                                            std::uint64_t pass = 0) {
    const RandomBlock mixed =
        philox({low_word(pass), high_word(pass), user, static_cast<std::uint32_t>(purpose)},
               {low_word(seed.value), high_word(seed.value)});
    key_ = {mixed[0], mixed[1]};
  }

  // The bits of elements 4 * index to 4 * index + 3 of a sample.
  LAMINA_INLINE LAMINA_HOST_DEVICE constexpr RandomBlock block(Index index,
                                                               Index sample = 0) const {
    const auto position = static_cast<std::uint64_t>(index);
    const auto owner = static_cast<std::uint64_t>(sample);
    return philox({low_word(position), high_word(position), low_word(owner), high_word(owner)},
                  key_);
  }

 private:
  RandomKey key_{};
};

// A layer's stream in the present pass, whose number is in the device's memory so that a recorded
// step draws new numbers at each replay.
struct RandomSource {
  Seed seed;
  std::uint32_t layer = 0;
  const std::int64_t* pass = nullptr;
  Index first_sample = 0;  // the place of the pass's first sample in the whole batch

  LAMINA_HOST_DEVICE RandomStream stream() const {
    return {seed, Purpose::layer, layer, static_cast<std::uint64_t>(*pass)};
  }
};

// Bits as a number strictly between 0 and 1.
LAMINA_HOST_DEVICE constexpr double unit_interval(std::uint32_t bits) {
  return (bits + 0.5) * 0x1p-32;
}

}  // namespace detail
}  // namespace lamina

namespace lamina::concepts {

/// A `lamina::Model`. The library also reaches one through `detail::Access`, so this is for
/// constraining your own templates, not for writing another kind of model.
template <class M>
concept Model = Input<typename M::Input> && StaticShape<typename M::Output> &&
                Device<typename M::Device> && Scalar<typename M::Scalar> &&
                std::default_initializable<typename M::Pass> && requires(M& model) {
                  { model.parameters() } -> Tensor;
                  { model.gradients() } -> Tensor;
                  model.zero_grad();
                  { model.seed() } -> std::same_as<Seed>;
                };

}  // namespace lamina::concepts

// ---- lamina/model/state.hpp ----

// A model's parameters, gradients and buffers: three flat arrays, and a list of what is where.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <utility>
#include <vector>

// ---- lamina/layers/parameter.hpp ----

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>

namespace lamina {
namespace detail {

// One number for each axis of a tensor, as a value.
class Axes {
 public:
  constexpr Axes() = default;
  constexpr Axes(std::initializer_list<Index> values) : rank_(values.size()) {
    if (rank_ > values_.size()) fail("a parameter can have ", values_.size(), " axes at most");
    std::copy(values.begin(), values.end(), values_.begin());
  }

  constexpr std::span<const Index> values() const { return {values_.data(), rank_}; }

  // Whether these are the numbers from 0 to rank - 1, in some order.
  constexpr bool permutes(std::size_t rank) const {
    for (std::size_t axis = 0; axis < rank; ++axis) {
      if (std::count(values_.begin(), values_.begin() + rank, static_cast<Index>(axis)) != 1)
        return false;
    }
    return rank == rank_;
  }

  constexpr Index product() const {
    Index result = 1;
    for (const Index value : values()) result *= value;
    return result;
  }

 private:
  std::array<Index, 6> values_{};
  std::size_t rank_ = 0;
};

}  // namespace detail

/// A tensor that the model keeps for a layer.
struct Parameter {
  enum class Role : std::uint8_t {
    trained,  ///< The optimiser updates it.
    buffer,   ///< The layer updates it, as batch norm does its running mean.
    counter,  ///< A buffer of `std::int64_t`.
    absent,   ///< An option switched it off.
  };

  /// The last part of its name in files.
  std::string_view name;
  /// Its extents in files, in PyTorch's order.
  detail::Axes shape{};
  /// If positive, it starts uniform within 1 / sqrt(fan_in) of zero, as PyTorch's weights do.
  Index fan_in = 0;
  /// Otherwise every element starts as this.
  double value = 0;
  /// The axes of `shape` from outermost to innermost in memory, if the layer wants them reordered.
  detail::Axes order{};
  Role role = Role::trained;
};

}  // namespace lamina

// ---- lamina/model/backlog.hpp ----

// A model's training steps that are queued on a device, and may turn out to have failed.

#include <memory>
#include <utility>

namespace lamina::detail {

class Unsettled {
 public:
  Unsettled() = default;
  Unsettled(const Unsettled&) = delete;
  Unsettled& operator=(const Unsettled&) = delete;
  virtual ~Unsettled() = default;

  // Waits for the steps, and throws if one failed. Any thread may call it.
  virtual void settle() = 0;
};

// Whatever uses a model, other than the trainer that queued the steps, settles them first. A failed
// step changed nothing, so a copy of the model is sound and leaves the error with the original.
class Backlog {
 public:
  Backlog() = default;
  Backlog(const Backlog& /*other*/) {}
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): it assigns nothing
  Backlog& operator=(const Backlog& /*other*/) { return *this; }
  Backlog(Backlog&&) noexcept = default;
  Backlog& operator=(Backlog&&) noexcept = default;
  ~Backlog() = default;

  void settle() const {
    if (steps_ != nullptr) steps_->settle();
  }

  // Called before each step, by the trainer that queues it.
  void hand_to(std::shared_ptr<Unsettled> steps) {
    if (steps == steps_) return;
    settle();
    steps_ = std::move(steps);
  }

 private:
  std::shared_ptr<Unsettled> steps_;
};

}  // namespace lamina::detail

namespace lamina::detail {

// One named tensor.
struct Entry {
  std::string name;  // PyTorch's, as in "3.body.0.weight"
  Parameter spec;
  DType type = DType::f32;
  std::size_t offset = 0;  // in bytes, into the parameters and gradients or into the buffers

  std::span<const Index> shape() const { return spec.shape.values(); }
  Index size() const { return spec.shape.product(); }
  std::size_t bytes() const { return to_size(size()) * size_of(type); }
  bool trained() const { return spec.role == Parameter::Role::trained; }
};

// Where each tensor is. Each starts on a cache line, and the gaps hold zeros.
struct Catalogue {
  std::vector<Entry> entries;
  std::size_t parameter_bytes = 0;
  std::size_t buffer_bytes = alignment;  // they start with the number of training passes

  LAMINA_COLD const Entry& add(std::string name, const Parameter& spec, DType scalar) {
    const std::span<const Index> shape = spec.shape.values();
    if (std::any_of(shape.begin(), shape.end(), [](Index extent) { return extent <= 0; })) {
      fail("the parameter ", name, " needs positive extents, not ", shape);
    }
    if (!spec.order.values().empty() && !spec.order.permutes(shape.size())) {
      fail("the parameter ", name, " needs each axis once in its order, not ", spec.order.values());
    }
    for (const Entry& other : entries) {
      if (other.name == name) fail("two parameters have the name ", name);
    }
    const DType type = spec.role == Parameter::Role::counter ? DType::i64 : scalar;
    Entry& entry = entries.emplace_back(Entry{std::move(name), spec, type});
    std::size_t& end = entry.trained() ? parameter_bytes : buffer_bytes;
    entry.offset = end;
    end += aligned(entry.bytes());
    return entry;
  }
};

enum class Direction : std::uint8_t { to_memory, to_file };

// Copies a tensor between PyTorch's order of axes and the order that its layer stores it in.
inline void reorder(const Entry& entry, const std::byte* from, std::byte* to, Direction direction) {
  const std::span<const Index> shape = entry.shape();
  const std::span<const Index> order = entry.spec.order.values();
  if (order.empty()) {
    std::memcpy(to, from, entry.bytes());
    return;
  }
  const std::size_t width = size_of(entry.type);
  std::vector<std::size_t> strides(shape.size());
  std::size_t stride = width;
  for (std::size_t place = order.size(); place-- > 0;) {
    strides[to_size(order[place])] = stride;
    stride *= to_size(shape[to_size(order[place])]);
  }

  std::vector<Index> position(shape.size());
  std::size_t memory = 0;
  for (std::size_t file = 0, end = entry.bytes(); file < end; file += width) {
    const bool storing = direction == Direction::to_memory;
    std::memcpy(to + (storing ? memory : file), from + (storing ? file : memory), width);
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      memory += strides[axis];
      if (++position[axis] < shape[axis]) break;
      memory -= strides[axis] * to_size(shape[axis]);
      position[axis] = 0;
    }
  }
}

// The tensor's first values, in PyTorch's order. `number` is its place in the catalogue.
template <concepts::Scalar T>
std::vector<T> initial_values(const Entry& entry, Seed seed, std::uint32_t number) {
  std::vector<T> values(to_size(entry.size()), static_cast<T>(entry.spec.value));
  if (entry.spec.fan_in <= 0) return values;
  const RandomStream stream{seed, Purpose::initialisation, number};
  const double bound = 1 / std::sqrt(static_cast<double>(entry.spec.fan_in));
  RandomBlock bits{};
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (i % 4 == 0) bits = stream.block(static_cast<Index>(i / 4));
    values[i] = static_cast<T>(bound * (2 * unit_interval(bits[i % 4]) - 1));
  }
  return values;
}

// `read` and `write` move entry.bytes() on the host, in PyTorch's order.
template <concepts::Device D>
struct State {
  Storage<D> parameters;
  Storage<D> gradients;
  Storage<D> buffers;
  std::uint64_t version = 0;  // counts the changes that make a pass out of date
  Backlog backlog{};

  template <concepts::Scalar T>
  LAMINA_COLD static State initial(const Catalogue& catalogue, Seed seed) {
    State state{.parameters = Storage<D>::zeros(catalogue.parameter_bytes),
                .gradients = Storage<D>::zeros(catalogue.parameter_bytes),
                .buffers = Storage<D>::zeros(catalogue.buffer_bytes)};
    std::uint32_t number = 0;
    for (const Entry& entry : catalogue.entries) {
      if (entry.type == dtype_of<T>)
        state.write(entry, initial_values<T>(entry, seed, number).data());
      ++number;
    }
    return state;
  }

  LAMINA_COLD void read(const Entry& entry, void* values) const {
    read_from(entry.trained() ? parameters : buffers, entry, values);
  }

  LAMINA_COLD void read_gradient(const Entry& entry, void* values) const {
    read_from(gradients, entry, values);
  }

  LAMINA_COLD void write(const Entry& entry, const void* values) {
    backlog.settle();
    Storage<Cpu> stored{entry.bytes()};
    reorder(entry, static_cast<const std::byte*>(values), stored.data(), Direction::to_memory);
    Storage<D>& home = entry.trained() ? parameters : buffers;
    transfer<D, Cpu>(home.data() + entry.offset, stored.data(), entry.bytes());
    ++version;
  }

 private:
  void read_from(const Storage<D>& home, const Entry& entry, void* values) const {
    backlog.settle();
    Storage<Cpu> stored{entry.bytes()};
    transfer<Cpu, D>(stored.data(), home.data() + entry.offset, entry.bytes());
    reorder(entry, stored.data(), static_cast<std::byte*>(values), Direction::to_file);
  }
};

// The library's way into a model.
struct Access {
  static const auto& program(const auto& model) { return model.program(); }
  static const std::vector<Entry>& entries(const auto& model) {
    return model.program().table.catalogue.entries;
  }
  static auto& state(auto& model) { return model.state_; }
  // The network's steps for the CPU, whichever device the model is on.
  static auto host_table(const auto& model) {
    model.program();  // throws if it was moved from
    model.state_.backlog.settle();
    return model.template tabulate<Cpu>();
  }

  // As `forward`, but reuses the pass's memory and borrows x, which is on the model's device.
  // `first_sample` is the place of its first sample in the batch of all ranks.
  static void forward_into(auto& model, auto& pass, const auto& x, Index first_sample = 0) {
    model.forward_into(pass, x, first_sample);
  }
  // Takes back what a pass did to the buffers, and so to the random numbers.
  static void revert(auto& model, const auto& pass) { model.state_.buffers = pass.buffers_before_; }
  static const auto& buffers_before(const auto& pass) { return pass.buffers_before_; }
  static const void* arena(const auto& pass) { return pass.frame_.memory(); }
};

}  // namespace lamina::detail

namespace lamina {
namespace detail {

// A tensor for each entry, with room for its values.
LAMINA_COLD inline std::vector<NamedTensor> tensors_for(std::span<const Entry> entries) {
  std::vector<NamedTensor> tensors;
  tensors.reserve(entries.size());
  for (const Entry& entry : entries) {
    tensors.push_back({.name = entry.name,
                       .type = entry.type,
                       .shape = {entry.shape().begin(), entry.shape().end()},
                       .values = Storage<Cpu>{entry.bytes()}});
  }
  return tensors;
}

// Why a stored tensor cannot be an entry's values, or nothing if it can. A counter may be real,
// because people convert a whole state_dict to 16 bits.
LAMINA_COLD inline std::string misfit(const StoredTensor& stored, const Entry& entry) {
  const auto differ = [&](const std::string& in_file, const std::string& in_model) {
    return text(in_quotes(entry.name), " has ", in_file, " in the file, but ", in_model,
                " in the model");
  };
  const std::span<const Index> shape = entry.shape();
  if (!std::equal(shape.begin(), shape.end(), stored.shape.begin(), stored.shape.end())) {
    return differ(text("shape ", stored.shape), text(shape));
  }
  const StoredType type = stored_type(stored.dtype);
  if (type.is_real() || widens(type, entry.type)) return {};
  return differ("type " + in_quotes(stored.dtype), in_quotes(stored_type(entry.type).name));
}

// Throws one error with every difference in names, shapes and types.
LAMINA_COLD inline void check_weights(const SafeTensorsReader& file,
                                      std::span<const Entry> entries) {
  std::set<std::string> expected;
  std::vector<std::string> missing;
  std::vector<std::string> misfits;
  for (const Entry& entry : entries) {
    expected.insert(entry.name);
    const StoredTensor* stored = file.find(entry.name);
    if (stored == nullptr) {
      missing.push_back(in_quotes(entry.name));
    } else if (const std::string cause = misfit(*stored, entry); !cause.empty()) {
      misfits.push_back(cause);
    }
  }
  std::vector<std::string> unexpected;
  for (const auto& [name, stored] : file.tensors()) {
    if (!expected.contains(name)) unexpected.push_back(in_quotes(name));
  }

  std::string report;
  if (!missing.empty()) report += "\n  missing from the file: " + listed(missing);
  if (!unexpected.empty()) report += "\n  not in the model: " + listed(unexpected);
  if (!misfits.empty()) report += "\n  " + listed(misfits, "\n  ");
  if (!report.empty()) fail(file.name(), ": it does not fit the model:", report);
}

// The values of each entry, in its type. Everything that can be wrong with a file is found here.
LAMINA_COLD inline std::vector<NamedTensor> read_weights(const std::filesystem::path& path,
                                                         std::span<const Entry> entries) {
  const SafeTensorsReader file{path};
  check_weights(file, entries);
  std::vector<NamedTensor> tensors = tensors_for(entries);
  for (NamedTensor& tensor : tensors) file.read(tensor.name, tensor.type, tensor.values.data());
  return tensors;
}

}  // namespace detail

/// Writes the model's parameters and buffers as safetensors, with PyTorch's names and a checksum.
/// Whatever happens, `path` holds its old content or the whole new one. Throws if the file cannot
/// be written.
template <concepts::Model M>
LAMINA_COLD void save(const M& model, const std::filesystem::path& path) {
  const std::vector<detail::Entry>& entries = detail::Access::entries(model);
  std::vector<detail::NamedTensor> tensors = detail::tensors_for(entries);
  for (std::size_t i = 0; i < entries.size(); ++i) {
    detail::Access::state(model).read(entries[i], tensors[i].values.data());
  }
  detail::write_safetensors(path, tensors);
}

/// Replaces the model's parameters and buffers with those of a safetensors file from Lamina or
/// PyTorch, converting F16, BF16, F32 and F64 to the model's scalar. Throws, and leaves the model
/// as it was, if the file is damaged, if a name, shape or type differs, or if a value overflows.
template <concepts::Model M>
LAMINA_COLD void load(M& model, const std::filesystem::path& path) {
  static_assert(!std::is_const_v<M>, "load needs a model that is not const");
  if constexpr (!std::is_const_v<M>) {
    const std::vector<detail::Entry>& entries = detail::Access::entries(model);
    const std::vector<detail::NamedTensor> tensors = detail::read_weights(path, entries);
    for (std::size_t i = 0; i < entries.size(); ++i) {
      detail::Access::state(model).write(entries[i], tensors[i].values.data());
    }
  }
}

}  // namespace lamina

// ---- lamina/layers/layers.hpp ----

// Every layer.

// ---- lamina/layers/activations.hpp ----

// The activations that the planner can fuse. Their formulas are in backend/activation.hpp.

// ---- lamina/layers/layer.hpp ----

// The contract between a layer and the rest of the library. docs/architecture.md describes it.

#include <concepts>
#include <cstdint>
#include <string_view>
#include <utility>

// ---- lamina/backend/backend.hpp ----

// The operations, with every back end that this build has.

// ---- lamina/backend/cpu/batch_norm.hpp ----

// Batch normalisation over rows of channels: one pass to sum, and one to write.

#include <algorithm>
#include <cmath>

// ---- lamina/backend/cpu/packing.hpp ----

// Copies of matrices into the order that a tile reads.

#include <algorithm>
#include <array>

// ---- lamina/backend/cpu/packet.hpp ----

// One SIMD register. This is the only file that uses Eigen's packet layer, so the kernels serve
// every instruction set that Eigen does.

#include <algorithm>
#include <array>
#include <bit>
#include <concepts>
#include <limits>
#include <numbers>

// ---- lamina/core/math.hpp ----

// The vocabulary of elementwise functors, for plain numbers. A back end's packet type has the same
// functions, so one generic functor serves a SIMD register and a GPU thread.

#include <cmath>

namespace lamina::detail {

// A number, or a packet of numbers. A tensor has the operators too, and is ruled out so that
// argument-dependent lookup does not offer it the functions below.
template <class V>
concept Lanes = !requires { typename V::Shape; } && requires(V value) { V(0) + value* value; };

template <concepts::Element T>
LAMINA_HOST_DEVICE T where(bool condition, T yes, T no) {
  return condition ? yes : no;
}

// A NaN in the first argument comes out.
template <concepts::Element T>
LAMINA_HOST_DEVICE T maximum(T a, T b) {
  return a < b ? b : a;
}
template <concepts::Element T>
LAMINA_HOST_DEVICE T minimum(T a, T b) {
  return b < a ? b : a;
}

template <concepts::Scalar T>
LAMINA_HOST_DEVICE T abs(T x) {
  return std::abs(x);
}
template <concepts::Scalar T>
LAMINA_HOST_DEVICE T sqrt(T x) {
  return std::sqrt(x);
}
template <concepts::Scalar T>
LAMINA_HOST_DEVICE T exp(T x) {
  return std::exp(x);
}
template <concepts::Scalar T>
LAMINA_HOST_DEVICE T log(T x) {
  return std::log(x);
}
template <concepts::Scalar T>
LAMINA_HOST_DEVICE T tanh(T x) {
  return std::tanh(x);
}

template <Lanes V>
LAMINA_INLINE LAMINA_HOST_DEVICE V sigmoid(V x) {
  return V(1) / (V(1) + exp(-x));
}

}  // namespace lamina::detail

// ---- lamina/core/platform/eigen.hpp ----

// The one place that includes Eigen.

// Eigen turns its host SIMD off under nvcc unless it is told to ignore CUDA.
#if defined(__CUDACC__) && !defined(EIGEN_NO_CUDA)
#define EIGEN_NO_CUDA
#endif

LAMINA_BEGIN_INTRINSICS
#include <Eigen/Core>
LAMINA_END_INTRINSICS

namespace lamina::detail::cpu::inline LAMINA_ISA {

namespace simd = Eigen::internal;

// In place of a count of lanes: all of them.
struct Whole {};

#if defined(__CUDA_ARCH__)

// nvcc also instantiates the host's code when it compiles for the GPU. None of that is kept, but it
// refuses vector types and host functions in the functors that both devices share.
template <concepts::Scalar T>
struct Packet {
  static constexpr Index size = 1;

  Packet() = default;
  LAMINA_HOST_DEVICE Packet(T /*value*/) {}

  static Packet load(const T*, auto...) { return {}; }
  void store(T*, auto...) const {}
  T sum(auto...) const { return 0; }
  static void transpose(std::array<Packet, 1>&) {}

  LAMINA_HOST_DEVICE Packet& operator+=(Packet) { return *this; }
  LAMINA_HOST_DEVICE friend Packet operator+(Packet, Packet) { return {}; }
  LAMINA_HOST_DEVICE friend Packet operator-(Packet, Packet) { return {}; }
  LAMINA_HOST_DEVICE friend Packet operator*(Packet, Packet) { return {}; }
  LAMINA_HOST_DEVICE friend Packet operator/(Packet, Packet) { return {}; }
  LAMINA_HOST_DEVICE friend Packet operator-(Packet) { return {}; }
  LAMINA_HOST_DEVICE friend Packet multiply_add(Packet, Packet, Packet) { return {}; }
  LAMINA_HOST_DEVICE friend bool operator<(Packet, Packet) { return {}; }
  LAMINA_HOST_DEVICE friend bool operator<=(Packet, Packet) { return {}; }
  LAMINA_HOST_DEVICE friend bool equal(Packet, Packet) { return {}; }
  LAMINA_HOST_DEVICE friend bool is_nan(Packet) { return {}; }
  LAMINA_HOST_DEVICE friend Packet where(bool, Packet, Packet) { return {}; }
  LAMINA_HOST_DEVICE friend Packet maximum(Packet, Packet) { return {}; }
  LAMINA_HOST_DEVICE friend Packet minimum(Packet, Packet) { return {}; }
  LAMINA_HOST_DEVICE friend Packet abs(Packet) { return {}; }
  LAMINA_HOST_DEVICE friend Packet sqrt(Packet) { return {}; }
  LAMINA_HOST_DEVICE friend Packet exp(Packet) { return {}; }
  LAMINA_HOST_DEVICE friend Packet log(Packet) { return {}; }
  LAMINA_HOST_DEVICE friend Packet tanh(Packet) { return {}; }
};

#else

LAMINA_BEGIN_INTRINSICS

template <concepts::Scalar T>
class Packet {
  using Traits = simd::packet_traits<T>;
  using Native = typename Traits::type;
  using Unpacked = simd::unpacket_traits<Native>;

 public:
  static constexpr Index size = Unpacked::size;

  // The lanes in which a comparison holds.
  struct Condition {
    Native bits;

    LAMINA_INLINE Condition operator||(Condition other) const {
      return {simd::por(bits, other.bits)};
    }
  };

  Packet() = default;
  LAMINA_INLINE Packet(T value) : lanes_(simd::pset1<Native>(value)) {}

  LAMINA_INLINE static Packet load(const T* from, Whole /*count*/ = {}) {
    return wrap(simd::ploadu<Native>(from));
  }
  LAMINA_INLINE void store(T* to, Whole /*count*/ = {}) const { simd::pstoreu(to, lanes_); }

  // These touch only the first `count` elements in memory. The other lanes load as zero.
  LAMINA_INLINE static Packet load(const T* from, Index count) {
    if constexpr (Unpacked::masked_load_available) {
      return wrap(simd::ploadu<Native>(from, first<typename Unpacked::mask_t>(count)));
    } else if constexpr (masks_as_floats) {
      const auto* halves = reinterpret_cast<const float*>(from);
      return wrap(std::bit_cast<Native>(Packet<float>::load(halves, 2 * count)));
    } else {
      Array values{};
      copy_few(from, count, values.data());
      return load(values.data());
    }
  }
  LAMINA_INLINE void store(T* to, Index count) const {
    if constexpr (Unpacked::masked_store_available) {
      simd::pstoreu(to, lanes_, first<typename Unpacked::mask_t>(count));
    } else if constexpr (masks_as_floats) {
      std::bit_cast<Packet<float>>(lanes_).store(reinterpret_cast<float*>(to), 2 * count);
    } else {
      copy_few(values().data(), count, to);
    }
  }

  // The sum of the lanes.
  T sum(Whole /*count*/ = {}) const { return simd::predux(lanes_); }
  T sum(Index count) const { return load(values().data(), count).sum(); }

  LAMINA_INLINE friend Packet operator+(Packet a, Packet b) {
    return wrap(simd::padd(a.lanes_, b.lanes_));
  }
  LAMINA_INLINE friend Packet operator-(Packet a, Packet b) {
    return wrap(simd::psub(a.lanes_, b.lanes_));
  }
  LAMINA_INLINE friend Packet operator*(Packet a, Packet b) {
    return wrap(simd::pmul(a.lanes_, b.lanes_));
  }
  LAMINA_INLINE friend Packet operator/(Packet a, Packet b) {
    return wrap(simd::pdiv(a.lanes_, b.lanes_));
  }
  LAMINA_INLINE friend Packet operator-(Packet a) { return a * T(-1); }
  LAMINA_INLINE Packet& operator+=(Packet other) { return *this = *this + other; }

  // a * b + c, in one instruction where there is one.
  LAMINA_INLINE friend Packet multiply_add(Packet a, Packet b, Packet c) {
    return wrap(simd::pmadd(a.lanes_, b.lanes_, c.lanes_));
  }

  LAMINA_INLINE friend Condition operator<(Packet a, Packet b) {
    return {simd::pcmp_lt(a.lanes_, b.lanes_)};
  }
  LAMINA_INLINE friend Condition operator<=(Packet a, Packet b) {
    return {simd::pcmp_le(a.lanes_, b.lanes_)};
  }
  LAMINA_INLINE friend Condition equal(Packet a, Packet b) {
    return {simd::pcmp_eq(a.lanes_, b.lanes_)};
  }
  LAMINA_INLINE friend Condition is_nan(Packet x) {
    return {simd::pandnot(simd::ptrue(x.lanes_), simd::pcmp_eq(x.lanes_, x.lanes_))};
  }
  LAMINA_INLINE friend Packet where(Condition condition, Packet yes, Packet no) {
    return wrap(simd::pselect(condition.bits, yes.lanes_, no.lanes_));
  }

  // A NaN in the first argument comes out.
  LAMINA_INLINE friend Packet maximum(Packet a, Packet b) {
    return wrap(simd::pmax(a.lanes_, b.lanes_));
  }
  LAMINA_INLINE friend Packet minimum(Packet a, Packet b) {
    return wrap(simd::pmin(a.lanes_, b.lanes_));
  }
  LAMINA_INLINE friend Packet abs(Packet x) { return wrap(simd::pabs(x.lanes_)); }

  friend Packet sqrt(Packet x) {
    // Eigen's fast root of infinity is NaN.
    return where(equal(x, Limits::infinity()), x, wrap(simd::psqrt(x.lanes_)));
  }
  friend Packet exp(Packet x) {
    if constexpr (Traits::HasExp) {
      // Eigen clamps its argument, so it never reaches zero. It also overflows a little early, so
      // the largest results are e exp(x - 1).
      constexpr T smallest = T(Limits::min_exponent - 1) * std::numbers::ln2_v<T>;
      const Condition large = -smallest < x;
      const Packet power = wrap(simd::pexp(where(large, x - T(1), x).lanes_));
      return where(x < smallest, T(0), where(large, power * std::numbers::e_v<T>, power));
    } else {
      return x.each(detail::exp<T>);
    }
  }
  friend Packet log(Packet x) { return x.each(detail::log<T>); }
  friend Packet tanh(Packet x) {
    if constexpr (Traits::HasTanh) {
      return wrap(simd::ptanh(x.lanes_));
    } else {
      return x.each(detail::tanh<T>);
    }
  }

  // Transposes a square of packets.
  LAMINA_INLINE static void transpose(std::array<Packet, to_size(size)>& rows) {
    simd::PacketBlock<Native, static_cast<int>(size)> block;
    LAMINA_UNROLL
    for (std::size_t row = 0; row < rows.size(); ++row) block.packet[row] = rows[row].lanes_;
    simd::ptranspose(block);
    LAMINA_UNROLL
    for (std::size_t row = 0; row < rows.size(); ++row) rows[row].lanes_ = block.packet[row];
  }

 private:
  using Limits = std::numeric_limits<T>;
  using Array = std::array<T, to_size(size)>;

  // Eigen has masked moves of floats on more instruction sets than of doubles. They move bits, so a
  // double can go as two floats.
  using Floats = simd::unpacket_traits<simd::packet_traits<float>::type>;
  static constexpr bool masks_as_floats = Floats::masked_load_available != 0 &&
                                          Floats::masked_store_available != 0 &&
                                          Floats::size == 2 * size;

  LAMINA_INLINE static Packet wrap(Native lanes) {
    Packet packet;
    packet.lanes_ = lanes;
    return packet;
  }

  template <std::unsigned_integral Bits>
  static Bits first(Index count) {
    return static_cast<Bits>((1U << count) - 1U);
  }

  // A loop of fixed length, which unlike memcpy needs no call.
  static void copy_few(const T* from, Index count, T* to) {
    for (Index lane = 0; lane < size; ++lane) {
      if (lane < count) to[lane] = from[lane];
    }
  }

  Array values() const {
    Array result;
    store(result.data());
    return result;
  }

  Packet each(T (*function)(T)) const {
    Array result = values();
    for (T& value : result) value = function(value);
    return load(result.data());
  }

  Native lanes_;
};

LAMINA_END_INTRINSICS

#endif

// Calls body(position, lanes) for the packets that cover `count` elements. `lanes` is Whole for all
// but a short last one.
template <concepts::Scalar T, std::invocable<Index, Whole> Body>
LAMINA_INLINE void for_each_packet(Index count, const Body& body) {
  Index position = 0;
  for (; position + Packet<T>::size <= count; position += Packet<T>::size) body(position, Whole{});
  if (position < count) body(position, count - position);
}

}  // namespace lamina::detail::cpu::inline LAMINA_ISA

// ---- lamina/backend/operations.hpp ----

// The device seam: every operation that a back end specialises, and the operands that it takes.
//
// Each function takes a Queue first. An operation that needs scratch memory says how many bytes in
// `workspace`. Outputs and input gradients are overwritten, parameter gradients are added to, and
// a null pointer means that there is no such operand or that nobody wants the result. The caller
// holds a FlushDenormals if it wants one, and other threads then follow it.

#include <cstdint>

// ---- lamina/backend/activation.hpp ----

// The closed list of activations that kernels can fuse.

#include <cstdint>

namespace lamina::detail {

// Each one's derivative follows from its output, so its input need not be kept.
enum class Activation : std::uint8_t { none, relu, tanh, sigmoid };

// Out of line, so that the loops which fuse an activation stay small.
template <Lanes V>
LAMINA_NOINLINE LAMINA_HOST_DEVICE V saturate(Activation kind, V x) {
  return kind == Activation::tanh ? tanh(x) : sigmoid(x);
}

template <Lanes V>
LAMINA_INLINE LAMINA_HOST_DEVICE V activate(Activation kind, V x) {
  if (kind == Activation::none) return x;
  if (kind == Activation::relu) return maximum(x, V(0));
  return saturate(kind, x);
}

// The gradient of the activation's input, from its output y and that output's gradient dy.
template <Lanes V>
LAMINA_INLINE LAMINA_HOST_DEVICE V activation_gradient(Activation kind, V y, V dy) {
  if (kind == Activation::none) return dy;
  if (kind == Activation::relu) return where(y <= V(0), V(0), dy);
  return kind == Activation::tanh ? dy * (V(1) - y * y) : dy * y * (V(1) - y);
}

struct Activate {
  Activation kind;

  template <Lanes V>
  LAMINA_HOST_DEVICE void operator()(V& y, V x) const {
    y = activate(kind, x);
  }
};

struct ActivationGradient {
  Activation kind;

  template <Lanes V>
  LAMINA_HOST_DEVICE void operator()(V& dx, V y, V dy) const {
    dx = activation_gradient(kind, y, dy);
  }
};

}  // namespace lamina::detail

// ---- lamina/backend/geometry.hpp ----

// How windows slide over an image.

namespace lamina::detail {

// A window's path along one axis.
struct Slide {
  Index in = 1;
  Index kernel = 1;
  Index stride = 1;
  Index padding = 0;
  // If positive, the number of windows, which then take whatever sizes cover the input.
  Index adaptive = 0;

  LAMINA_HOST_DEVICE constexpr Index padded() const { return in + 2 * padding; }

  LAMINA_HOST_DEVICE constexpr Index out() const {
    return adaptive > 0 ? adaptive : (padded() - kernel) / stride + 1;
  }

  // The inputs under one window, leaving out the padding.
  LAMINA_HOST_DEVICE constexpr Range window(Index position) const {
    if (adaptive > 0) {
      return {.begin = position * in / adaptive,
              .end = ((position + 1) * in + adaptive - 1) / adaptive};
    }
    const Index begin = position * stride - padding;
    return {.begin = begin < 0 ? 0 : begin, .end = begin + kernel > in ? in : begin + kernel};
  }

  // The windows that one input is under.
  LAMINA_HOST_DEVICE constexpr Range windows_over(Index input) const {
    if (adaptive > 0) {
      return {.begin = input * adaptive / in, .end = ((input + 1) * adaptive + in - 1) / in};
    }
    const Index before = input + padding - kernel;
    const Index end = (input + padding) / stride + 1;
    return {.begin = before < 0 ? 0 : before / stride + 1, .end = end < out() ? end : out()};
  }
};

// One sample of a convolution or a pool. Images are channels-last.
struct Geometry {
  Slide y;
  Slide x;
  Index in_channels = 1;
  Index out_channels = 1;

  LAMINA_HOST_DEVICE constexpr Index in_size() const { return y.in * x.in * in_channels; }
  LAMINA_HOST_DEVICE constexpr Index out_size() const { return y.out() * x.out() * out_channels; }
  // The inputs of one filter.
  LAMINA_HOST_DEVICE constexpr Index depth() const { return y.kernel * x.kernel * in_channels; }
};

}  // namespace lamina::detail

// ---- lamina/backend/queue.hpp ----

#include <cstddef>
#include <cstdint>

namespace lamina::detail {

// Hands out pieces of a device's scratch memory. One with no memory only counts, so the code that
// carves a workspace is also the code that measures it.
class Workspace {
 public:
  Workspace() = default;
  explicit Workspace(std::byte* memory) : memory_(memory) {}

  template <class T>
  T* take(Index count) {
    void* piece = memory_ == nullptr ? nullptr : memory_ + used_;
    used_ += aligned(sizeof(T) * to_size(count));
    return static_cast<T*>(piece);
  }

  std::size_t used() const { return used_; }

 private:
  std::byte* memory_ = nullptr;
  std::size_t used_ = 0;
};

// How far a device may round the factors of a product of floats.
enum class Precision : std::uint8_t { full, tf32, bf16 };

// Where a device's work runs, with a `workspace`. It is passed by value, so what a callee takes
// from the workspace is free again when it returns. Each device supplies:
//   current(precision)      the queue that the user's settings ask for
//   samples_at_once(bytes)  how many samples of this size to predict together
//   fetch<R>(work)          calls work(R*) with room on the device, and returns what it left there
template <concepts::Device D>
struct Queue;

}  // namespace lamina::detail

namespace lamina::detail {

// apply(queue, count, functor, arrays...) calls the functor with element i of each array, for every
// i. What it assigns to the element of a non-const array is stored. Arrays may be the same one.
template <concepts::Device D>
struct Elementwise;

// A matrix somewhere in memory, whose rows or columns are contiguous.
template <concepts::ViewElement T>
struct Matrix {
  T* data;
  Index rows;
  Index columns;
  Index row_stride = columns;
  Index column_stride = 1;

  Matrix transposed() const { return {data, columns, rows, column_stride, row_stride}; }
};

// What happens to a product on its way out: c = activation(product + bias + c if accumulating).
template <concepts::Scalar T>
struct Epilogue {
  const T* bias = nullptr;
  Activation activation = Activation::none;
  bool accumulate = false;
};

// multiply(queue, a, b, c, epilogue) computes c = a b, or nothing if c has no rows. The rows of c
// are contiguous.
// add_rows(queue, a, sums) adds every row of a to sums. Those rows are contiguous.
// transpose(queue, in, out, count, rows, columns) transposes `count` consecutive matrices.
template <concepts::Device D, concepts::Scalar T>
struct Matrices;

// Weights are [kernel height][kernel width][input channel][output channel].
template <concepts::Scalar T>
struct ConvolutionOperands {
  Index batch = 0;
  Activation activation = Activation::none;
  const T* x = nullptr;
  const T* weight = nullptr;
  const T* bias = nullptr;
  T* y = nullptr;
  const T* dy = nullptr;
  T* dx = nullptr;
  T* dweight = nullptr;
  T* dbias = nullptr;
};

// forward(queue, operands) and backward(queue, operands).
template <concepts::Device D, concepts::Scalar T, Geometry G>
struct Convolution;

template <concepts::Scalar T>
struct PoolingOperands {
  Geometry geometry;
  Index batch = 0;
  const T* x = nullptr;
  T* y = nullptr;
  T* winners = nullptr;  // for each maximum, its position in the window
  const T* dy = nullptr;
  T* dx = nullptr;
};

// max_forward, max_backward, average_forward and average_backward, each of (queue, operands).
template <concepts::Device D, concepts::Scalar T>
struct Pooling;

// y = activation((x - mean) / deviation * weight + bias + residual), over rows of channels.
// The weight, the bias and the running statistics are never null.
template <concepts::Scalar T>
struct BatchNormOperands {
  Index rows = 0;
  Index channels = 0;
  bool use_batch = false;  // whether to use and record the statistics of 2 or more rows
  double eps = 0;
  double momentum = 0;
  Activation activation = Activation::none;
  const T* x = nullptr;
  const T* residual = nullptr;
  const T* weight = nullptr;
  const T* bias = nullptr;
  T* running_mean = nullptr;
  T* running_var = nullptr;
  std::int64_t* batches = nullptr;
  T* statistics = nullptr;  // the means that forward used, then the reciprocal deviations
  T* y = nullptr;
  const T* dy = nullptr;
  T* dx = nullptr;
  T* dresidual = nullptr;
  T* dweight = nullptr;
  T* dbias = nullptr;
};

// forward(queue, operands) and backward(queue, operands).
template <concepts::Device D, concepts::Scalar T>
struct BatchNormalisation;

// An element is dropped if its random bits are below `threshold`, and the rest are scaled.
template <concepts::Scalar T>
struct Mask {
  Index batch = 0;
  Index size = 0;  // of a sample
  std::uint64_t threshold = 0;
  T scale = 1;
  std::uint8_t* kept = nullptr;
};

// draw(queue, mask, source) fills mask.kept.
// apply(queue, mask, in, out) multiplies by the mask.
template <concepts::Device D, concepts::Scalar T>
struct Masking;

// A tensor as [outer][length][inner], for work along the middle axis.
struct Lines {
  Index outer = 1;
  Index length = 1;
  Index inner = 1;
};

// The lines of a static shape along one axis.
template <concepts::StaticShape S>
constexpr Lines lines_along(int axis) {
  Lines lines;
  for (int other = 0; other < S::rank; ++other) {
    const Index extent = S::extents[to_size(other)];
    if (other < axis) lines.outer *= extent;
    if (other == axis) lines.length = extent;
    if (other > axis) lines.inner *= extent;
  }
  return lines;
}

// What a built-in loss leaves in the device's memory.
struct Score {
  double loss = 0;  // summed
  double weight = 0;
  Index correct = 0;
  Index classes = 0;      // if it is a classifier's
  Index bad_sample = -1;  // the first whose label is no class; then the sums mean nothing
  std::int64_t bad_label = 0;
};

// forward(queue, lines, x, y) and backward(queue, lines, y, dy, dx).
// cross_entropy(queue, logits, labels, gradient, score) writes the score and the summed loss's
// gradient. The rows of the logits are contiguous.
template <concepts::Device D, concepts::Scalar T>
struct Softmaxes;

// sum_of(queue, count, functor, score, arrays...) is like Elementwise::apply. The score's loss is
// the sum of the functor's results, and its weight is the count.
template <concepts::Device D>
struct Summation;

template <concepts::Device D, class Functor, concepts::ViewElement... T>
void for_each(Queue<D> queue, Index count, const Functor& functor, T*... arrays) {
  Elementwise<D>::apply(queue, count, functor, arrays...);
}

template <concepts::Device D, concepts::Scalar T>
void multiply(Queue<D> queue, const Matrix<const T>& a, const Matrix<const T>& b,
              const Matrix<T>& c, const Epilogue<T>& epilogue = {}) {
  Matrices<D, T>::multiply(queue, a, b, c, epilogue);
}

template <concepts::Device D, concepts::Scalar T>
void add_rows(Queue<D> queue, const Matrix<const T>& a, T* sums) {
  Matrices<D, T>::add_rows(queue, a, sums);
}

}  // namespace lamina::detail

namespace lamina::detail::cpu::inline LAMINA_ISA {

// to[column][row] = from[row][column], where the rows of `from` are contiguous.
template <concepts::Scalar T>
LAMINA_NOINLINE void transpose_into(const Matrix<const T> from, T* to, Index to_stride) {
  using P = Packet<T>;
  for (Index row = 0; row < from.rows; row += P::size) {
    const Index rows = (std::min)(P::size, from.rows - row);
    for (Index column = 0; column < from.columns; column += P::size) {
      const Index columns = (std::min)(P::size, from.columns - column);
      const T* source = from.data + row * from.row_stride + column;
      T* target = to + column * to_stride + row;
      const bool whole = rows == P::size && columns == P::size;

      std::array<P, to_size(P::size)> block;
      if (whole) {
        for (Index i = 0; i < P::size; ++i)
          block[to_size(i)] = P::load(source + i * from.row_stride);
      } else {
        block.fill(T(0));
        for (Index i = 0; i < rows; ++i) {
          block[to_size(i)] = P::load(source + i * from.row_stride, columns);
        }
      }
      P::transpose(block);
      if (whole) {
        for (Index i = 0; i < P::size; ++i) block[to_size(i)].store(target + i * to_stride);
      } else {
        for (Index i = 0; i < columns; ++i) block[to_size(i)].store(target + i * to_stride, rows);
      }
    }
  }
}

// Copies a matrix of at most `width` columns into a panel whose rows are `width` apart, and zeroes
// the columns beyond it.
template <concepts::Scalar T>
LAMINA_NOINLINE void pack_panel(const Matrix<const T> from, T* panel, Index width) {
  using P = Packet<T>;
  if (from.columns < width) std::fill_n(panel, from.rows * width, T(0));
  if (from.column_stride != 1) {
    transpose_into(from.transposed(), panel, width);
    return;
  }
  for (Index row = 0; row < from.rows; ++row) {
    for_each_packet<T>(from.columns, [&](Index column, auto lanes) {
      P::load(from.data + row * from.row_stride + column, lanes)
          .store(panel + row * width + column);
    });
  }
}

// The part of a matrix in the given rows and columns.
template <concepts::ViewElement T>
Matrix<T> block_of(const Matrix<T>& matrix, Range rows, Range columns) {
  return {matrix.data + rows.begin * matrix.row_stride + columns.begin * matrix.column_stride,
          rows.size(), columns.size(), matrix.row_stride, matrix.column_stride};
}

// The range that holds piece `index` when [0, count) is cut into pieces of `size`.
constexpr Range piece_of(Index count, Index index, Index size) {
  return {.begin = index * size, .end = (std::min)(count, (index + 1) * size)};
}

}  // namespace lamina::detail::cpu::inline LAMINA_ISA

// ---- lamina/backend/cpu/parallel.hpp ----

// The CPU's queue, and the one parallel loop that every kernel uses.

#include <algorithm>
#include <concepts>

// ---- lamina/core/platform/denormals.hpp ----

#include <cstdint>

#if defined(__SSE2__) || defined(_M_X64)
#include <xmmintrin.h>
#endif

namespace lamina::detail {

// Treats denormal numbers as zero on this thread until the scope ends. Weights and Adam's moments
// decay into that range, where some processors are a hundred times slower.
class FlushDenormals {
 public:
  explicit FlushDenormals(bool wanted = true) : before_(mode()), changed_(wanted && !active()) {
    if (changed_) set_mode(before_ | flush);
  }
  ~FlushDenormals() {
    if (changed_) set_mode(before_);
  }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

  static bool active() { return (mode() & flush) == flush; }

 private:
#if defined(__SSE2__) || defined(_M_X64)
  using Mode = unsigned;
  static constexpr Mode flush = 0x8040;  // flush-to-zero and denormals-are-zero in MXCSR
  static Mode mode() { return _mm_getcsr(); }
  static void set_mode(Mode value) { _mm_setcsr(value); }
#elif defined(__aarch64__) && defined(__GNUC__)
  using Mode = std::uint64_t;
  static constexpr Mode flush = Mode{1} << 24;  // FZ in FPCR
  static Mode mode() {
    Mode value = 0;
    asm volatile("mrs %0, fpcr" : "=r"(value));
    return value;
  }
  static void set_mode(Mode value) { asm volatile("msr fpcr, %0" : : "r"(value) : "memory"); }
#else
  using Mode = unsigned;
  static constexpr Mode flush = 0;
  static Mode mode() { return 0; }
  static void set_mode(Mode /*value*/) {}
#endif

  Mode before_;
  bool changed_;
};

}  // namespace lamina::detail

// ---- lamina/core/threads.hpp ----

// How many threads the CPU back end uses.

#include <algorithm>
#include <atomic>
#include <cstdlib>

// ---- lamina/core/platform/cpu_quota.hpp ----

// A container's share of the processors. OpenMP sees the affinity mask, but not this.

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <limits>
#include <string>
#include <string_view>

namespace lamina::detail {

inline constexpr int no_quota = (std::numeric_limits<int>::max)();

// The start of a small system file; empty where there is none, as on every system but Linux.
LAMINA_COLD inline std::string read_system_file(const std::string& path) {
  std::FILE* file = std::fopen(path.c_str(), "rb");
  if (file == nullptr) return {};
  std::array<char, 4096> bytes{};
  const std::size_t size = std::fread(bytes.data(), 1, bytes.size(), file);
  std::fclose(file);
  return {bytes.data(), size};
}

// Whole cores in "QUOTA PERIOD", and at least one. A quota of "max" or -1 is no limit.
LAMINA_COLD inline int cores_in_quota(std::string_view limit) {
  const char* end = limit.data() + limit.size();
  long long quota = 0;
  long long period = 0;
  const char* rest = std::from_chars(limit.data(), end, quota).ptr;
  if (quota <= 0 || rest == end) return no_quota;
  std::from_chars(rest + 1, end, period);
  if (period <= 0) return no_quota;
  return static_cast<int>(std::clamp<long long>(quota / period, 1, no_quota));
}

// The tightest limit on a control group and its ancestors, in either version of the interface.
LAMINA_COLD inline int cores_in_group(const std::string& mount, std::string_view group) {
  int cores = no_quota;
  while (true) {
    const std::string folder = mount + std::string{group};
    const std::string version_1 = read_system_file(folder + "/cpu.cfs_quota_us") +
                                  read_system_file(folder + "/cpu.cfs_period_us");
    cores = (std::min)(cores, cores_in_quota(version_1));
    cores = (std::min)(cores, cores_in_quota(read_system_file(folder + "/cpu.max")));
    const std::size_t slash = group.rfind('/');
    if (slash == std::string_view::npos) return cores;
    group = group.substr(0, slash);
  }
}

// How many cores this process may keep busy. `root` is where /proc and /sys are found.
LAMINA_COLD inline int cpu_quota(const std::string& root = {}) {
  const std::string groups = read_system_file(root + "/proc/self/cgroup");
  int cores = no_quota;
  for (std::string_view rest = groups; !rest.empty();) {
    // A line is "ID:CONTROLLERS:GROUP", and version 2 names no controllers.
    const std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix((std::min)(line.size() + 1, rest.size()));
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string_view::npos) continue;
    const std::string controllers{line.substr(first + 1, second - first - 1)};
    const bool has_cpu = ("," + controllers + ",").find(",cpu,") != std::string::npos;
    if (!has_cpu && !controllers.empty()) continue;
    const std::string mount = root + (has_cpu ? "/sys/fs/cgroup/cpu" : "/sys/fs/cgroup");
    cores = (std::min)(cores, cores_in_group(mount, line.substr(second + 1)));
  }
  return cores;
}

}  // namespace lamina::detail

#if defined(_OPENMP)
#include <omp.h>
#endif

namespace lamina {
namespace detail {

inline std::atomic<int> chosen_threads{0};

}  // namespace detail

/// Sets how many threads CPU work may use, in the whole process; 0 restores the default. Throws if
/// `count` is negative.
inline void set_num_threads(int count) {
  if (count < 0) detail::fail("set_num_threads needs a count of 0 or more, not ", count);
  detail::chosen_threads.store(count, std::memory_order_relaxed);
}

/// How many threads CPU work may use: the count given to `set_num_threads` or to OpenMP, or else
/// the cores that the affinity mask and the container's quota allow. Without OpenMP it is 1.
inline int get_num_threads() {
#if defined(_OPENMP)
  const int chosen = detail::chosen_threads.load(std::memory_order_relaxed);
  if (chosen > 0) return chosen;
  static const int cores = omp_get_num_procs();
  static const int allowed =
      std::getenv("OMP_NUM_THREADS") != nullptr ? cores : (std::min)(cores, detail::cpu_quota());
  const int wanted = omp_get_max_threads();
  return wanted == cores ? allowed : wanted;
#else
  return 1;
#endif
}

}  // namespace lamina

namespace lamina::detail {

template <>
struct Queue<Cpu> {
  int threads = 1;
  Workspace workspace{};

  static Queue current(Precision /*allowed*/ = {}) { return {.threads = get_num_threads()}; }
  // It never locks.
  static Queue serial() { return {}; }

  // Enough for every thread, and otherwise few enough to stay in the cache.
  static Index samples_at_once(std::size_t bytes) {
    constexpr std::size_t budget = std::size_t{8} << 20U;
    return (std::max)(static_cast<Index>(budget / (bytes + 1)), Index{4} * get_num_threads());
  }

  template <class Result>
  static Result fetch(const std::invocable<Result*> auto& work) {
    Result result{};
    work(&result);
    return result;
  }
};

namespace cpu::inline LAMINA_ISA {

// Work is counted in multiply-adds of a tiled product. Passing an element through the cache takes
// about this many.
inline constexpr Index streaming_cost = 16;

// How many threads are worth waking for `count` items of `cost` each.
inline Index parts_for(const Queue<Cpu>& queue, Index count, Index cost) {
  constexpr Index least_for_a_thread = Index{1} << 18;
  const Index most = (std::min)(Index{queue.threads}, count);
  return (std::max)(Index{1}, (std::min)(most, count * cost / least_for_a_thread));
}

using Task = void (*)(const void* body, Range items, Index part);

// The team always has the same size, because OpenMP allocates when that changes. Parts, not
// threads, decide how sums are grouped, so a smaller team than asked for gives the same result.
LAMINA_NOINLINE inline void run_parts([[maybe_unused]] int threads, Index count, Index parts,
                                      Task task, const void* body) {
  if (parts == 1) {
    task(body, {.begin = 0, .end = count}, 0);
    return;
  }
  const bool flushing = FlushDenormals::active();
#if defined(_OPENMP)
#pragma omp parallel for num_threads(threads) schedule(static, 1)
#endif
  for (Index part = 0; part < parts; ++part) {
    const FlushDenormals flush{flushing};
    task(body, share_of(count, part, parts), part);
  }
}

// Splits `count` items into consecutive ranges and calls body(range, part) for each, at once.
// Returns the number of parts, which is at most queue.threads. The body must not throw.
template <std::invocable<Range, Index> Body>
Index parallel_for(const Queue<Cpu>& queue, Index count, Index cost, const Body& body) {
  const Index parts = parts_for(queue, count, cost);
  const Task task = [](const void* erased, Range items, Index part) {
    (*static_cast<const Body*>(erased))(items, part);
  };
  run_parts(queue.threads, count, parts, task, &body);
  return parts;
}

// A piece of workspace for each part of a parallel loop. No two share a cache line.
template <class T>
class PerPart {
 public:
  PerPart(Workspace& workspace, Index parts, Index count)
      : stride_(round_up(count, alignment / sizeof(T))),
        data_(workspace.take<T>(parts * stride_)) {}

  T* operator[](Index part) const { return data_ + part * stride_; }

 private:
  Index stride_;
  T* data_;
};

}  // namespace cpu::inline LAMINA_ISA
}  // namespace lamina::detail

namespace lamina::detail {

template <concepts::Scalar T>
struct BatchNormalisation<Cpu, T> {
  using Operands = BatchNormOperands<T>;

  static std::size_t workspace(Queue<Cpu> queue, Index channels) {
    const Scratch scratch{queue, channels};
    return queue.workspace.used();
  }

  LAMINA_NOINLINE static void forward(Queue<Cpu> queue, const Operands& op) {
    const Scratch scratch{queue, op.channels};
    T* mean = op.statistics;
    T* reciprocal = op.statistics + op.channels;
    const double* moments = measures(op) ? measure(queue, op, scratch) : nullptr;
    const auto rows = static_cast<double>(op.rows);
    for (Index c = 0; c < op.channels; ++c) {
      auto variance = static_cast<double>(op.running_var[c]);
      mean[c] = op.running_mean[c];
      if (measures(op)) {
        const double squares = moments[op.channels + c];
        variance = squares / rows;
        mean[c] = static_cast<T>(moments[c]);
        blend(op.running_mean[c], moments[c], op.momentum);
        blend(op.running_var[c], squares / (rows - 1), op.momentum);
      }
      reciprocal[c] = static_cast<T>(1 / std::sqrt(variance + op.eps));
    }
    if (measures(op)) ++*op.batches;
    parallel_for_rows(queue, op, [&](Range mine, Index /*part*/) { normalise(op, mine); });
  }

  // With g the gradient before the activation and z the normalised input,
  // dx = weight / deviation * (g - mean(g) - z mean(g z)).
  LAMINA_NOINLINE static void backward(Queue<Cpu> queue, const Operands& op) {
    const Scratch scratch{queue, op.channels};
    const Index parts = parallel_for_rows(queue, op, [&](Range mine, Index part) {
      sum_gradients(op, mine, scratch.block[part], scratch.totals[part]);
    });

    T* means = scratch.block[0];
    for (Index c = 0; c < op.channels; ++c) {
      const auto reciprocal = static_cast<double>(op.statistics[op.channels + c]);
      double sum_g = 0;
      double sum_gz = 0;
      for (Index part = 0; part < parts; ++part) {
        sum_g += scratch.totals[part][c];
        sum_gz += scratch.totals[part][op.channels + c] * reciprocal;
      }
      if (op.dbias != nullptr) op.dbias[c] += static_cast<T>(sum_g);
      if (op.dweight != nullptr) op.dweight[c] += static_cast<T>(sum_gz);
      // Running statistics do not depend on the input, so they add no terms.
      const double share = measures(op) ? 1 / static_cast<double>(op.rows) : 0;
      means[c] = static_cast<T>(sum_g * share);
      means[op.channels + c] = static_cast<T>(sum_gz * share * reciprocal);
    }
    if (op.dx == nullptr) return;
    parallel_for_rows(queue, op, [&](Range mine, Index) { input_gradient(op, mine, means); });
  }

 private:
  using P = cpu::Packet<T>;

  // Sums over this many rows stay in T. Totals over blocks are doubles, so that a long batch loses
  // no accuracy.
  static constexpr Index block_rows = 64;

  // Two numbers for each channel.
  struct Scratch {
    Scratch(Queue<Cpu>& queue, Index channels)
        : block(queue.workspace, queue.threads, 2 * channels),
          totals(queue.workspace, queue.threads, 2 * channels) {}

    cpu::PerPart<T> block;
    cpu::PerPart<double> totals;
  };

  // Fewer than two rows have no variance, so they use the running statistics and leave them alone.
  static bool measures(const Operands& op) { return op.use_batch && op.rows > 1; }

  static Index parallel_for_rows(Queue<Cpu> queue, const Operands& op, const auto& body) {
    return cpu::parallel_for(queue, op.rows, op.channels * cpu::streaming_cost, body);
  }

  static void blend(T& running, double batch, double momentum) {
    running = static_cast<T>((1 - momentum) * static_cast<double>(running) + momentum * batch);
  }

  // Chan's rule: adds a group to the mean and the sum of squared deviations of `before` rows.
  static void merge(double& mean, double& squares, Index before, double group_mean,
                    double group_squares, Index added) {
    const double share = static_cast<double>(added) / static_cast<double>(before + added);
    const double gap = group_mean - mean;
    mean += gap * share;
    squares += group_squares + gap * (gap * (share * static_cast<double>(before)));
  }

  // The channels' means, then their sums of squared deviations.
  static const double* measure(Queue<Cpu> queue, const Operands& op, const Scratch& scratch) {
    const Index parts = parallel_for_rows(queue, op, [&](Range mine, Index part) {
      measure_rows(op, mine, scratch.block[part], scratch.totals[part]);
    });
    double* all = scratch.totals[0];
    for (Index part = 1; part < parts; ++part) {
      const Range rows = share_of(op.rows, part, parts);
      const double* more = scratch.totals[part];
      for (Index c = 0, n = op.channels; c < n; ++c) {
        merge(all[c], all[n + c], rows.begin, more[c], more[n + c], rows.size());
      }
    }
    return all;
  }

  // A block is summed relative to its first row, so that a large mean cannot swamp the variance.
  // Its squares are summed about its own mean, so that an outlier in that row cannot either.
  static void measure_rows(const Operands& op, Range rows, T* block, double* totals) {
    const Index n = op.channels;
    std::fill_n(totals, 2 * n, 0.0);
    for (Index row = rows.begin; row < rows.end; row += block_rows) {
      const Index count = (std::min)(block_rows, rows.end - row);
      const T* x = op.x + row * n;
      cpu::for_each_packet<T>(n, [=](Index c, auto lanes) {
        const P origin = P::load(x + c, lanes);
        P sum = T(0);
        for (Index i = 1; i < count; ++i) sum += P::load(x + i * n + c, lanes) - origin;
        const P shift = sum / static_cast<T>(count);
        P squares = T(0);
        for (Index i = 0; i < count; ++i) {
          const P deviation = P::load(x + i * n + c, lanes) - origin - shift;
          squares = multiply_add(deviation, deviation, squares);
        }
        shift.store(block + c, lanes);
        squares.store(block + n + c, lanes);
      });
      for (Index c = 0; c < n; ++c) {
        const double mean = static_cast<double>(x[c]) + static_cast<double>(block[c]);
        merge(totals[c], totals[n + c], row - rows.begin, mean, block[n + c], count);
      }
    }
  }

  // Calls body(channel, lanes, offsets of that channel) in blocks that stay in the cache, so that
  // what belongs to the channel is loaded once a block.
  LAMINA_INLINE static void for_each_column(Index channels, Range rows, const auto& body) {
    constexpr Index short_block = 16;
    for (Index row = rows.begin; row < rows.end; row += short_block) {
      const Index end = (std::min)(row + short_block, rows.end);
      cpu::for_each_packet<T>(channels, [&](Index c, auto lanes) {
        body(c, lanes, Range{.begin = row * channels + c, .end = end * channels});
      });
    }
  }

  static void normalise(const Operands op, Range rows) {
    for_each_column(op.channels, rows, [&](Index c, auto lanes, Range column) {
      const P mean = P::load(op.statistics + c, lanes);
      const P scale =
          P::load(op.statistics + op.channels + c, lanes) * P::load(op.weight + c, lanes);
      const P bias = P::load(op.bias + c, lanes);
      for (Index at = column.begin; at < column.end; at += op.channels) {
        P value = multiply_add(P::load(op.x + at, lanes) - mean, scale, bias);
        if (op.residual != nullptr) value += P::load(op.residual + at, lanes);
        activate(op.activation, value).store(op.y + at, lanes);
      }
    });
  }

  // Where the first pass leaves g for the second: it is the residual's gradient as it stands.
  static T* home_of_g(const Operands& op) { return op.dresidual != nullptr ? op.dresidual : op.dx; }

  // The sums of g, then of g (x - mean).
  static void sum_gradients(const Operands op, Range rows, T* block, double* totals) {
    const Index n = op.channels;
    T* home = home_of_g(op);
    // Without an activation the output is not kept, and not needed.
    const T* y = op.activation == Activation::none ? op.dy : op.y;
    std::fill_n(totals, 2 * n, 0.0);
    for (Index row = rows.begin; row < rows.end; row += block_rows) {
      std::fill_n(block, 2 * n, T(0));
      const Range some{.begin = row, .end = (std::min)(row + block_rows, rows.end)};
      for_each_column(n, some, [&](Index c, auto lanes, Range column) {
        const P mean = P::load(op.statistics + c, lanes);
        P sum = P::load(block + c, lanes);
        P product = P::load(block + n + c, lanes);
        for (Index at = column.begin; at < column.end; at += n) {
          const P g = activation_gradient(op.activation, P::load(y + at, lanes),
                                          P::load(op.dy + at, lanes));
          if (home != nullptr) g.store(home + at, lanes);
          sum += g;
          product = multiply_add(g, P::load(op.x + at, lanes) - mean, product);
        }
        sum.store(block + c, lanes);
        product.store(block + n + c, lanes);
      });
      for (Index i = 0; i < 2 * n; ++i) totals[i] += static_cast<double>(block[i]);
    }
  }

  static void input_gradient(const Operands op, Range rows, const T* means) {
    const T* home = home_of_g(op);
    for_each_column(op.channels, rows, [&](Index c, auto lanes, Range column) {
      const P mean = P::load(op.statistics + c, lanes);
      const P scale =
          P::load(op.statistics + op.channels + c, lanes) * P::load(op.weight + c, lanes);
      const P offset = P::load(means + c, lanes);
      const P slope = P::load(means + op.channels + c, lanes);
      for (Index at = column.begin; at < column.end; at += op.channels) {
        const P trend = multiply_add(P::load(op.x + at, lanes) - mean, slope, offset);
        ((P::load(home + at, lanes) - trend) * scale).store(op.dx + at, lanes);
      }
    });
  }
};

}  // namespace lamina::detail

// ---- lamina/backend/cpu/convolution.hpp ----

// Chooses a convolution's three tiles from its shape.

#include <algorithm>

// ---- lamina/backend/cpu/convolution_backward.hpp ----

// The gradients of a direct convolution. A thread takes a few samples at a time, and computes every
// gradient from them while they are in its cache. `dz` is the gradient before the fused activation.

#include <algorithm>

// ---- lamina/backend/cpu/convolution_forward.hpp ----

// Direct convolution. With channels last, a row of the kernel is one contiguous run of the image,
// so a tile of output pixels by filters reads the image where it lies, with no unfolded copy.

#include <algorithm>

// ---- lamina/backend/cpu/grid.hpp ----

// Covers a grid of positions with tiles, and finishes each one on its way to memory.

#include <algorithm>
#include <array>
#include <concepts>
#include <type_traits>

// ---- lamina/backend/cpu/tile.hpp ----

// The register tile, which does the arithmetic of every matrix product and convolution.
//
// A tile is `rows` x `run` positions by `packets` packets of columns. For each step of a walk it
// loads those packets of B, broadcasts one element of A for each position, and accumulates. Along a
// run the elements of A are a compile-time distance apart, so a broadcast needs no address
// register.

#include <algorithm>
#include <array>

namespace lamina::detail::cpu::inline LAMINA_ISA {

// One of the nested loops that a tile sums over, and how far each step moves in A and in B.
struct Loop {
  Index count = 1;
  Index a_step = 0;
  Index b_step = 0;
};

struct Walk {
  Loop outer{};
  Loop middle{};
  Loop inner{};
};

struct TileShape {
  Index rows = 1;
  Index run = 1;
  Index packets = 1;
};

// Writes sums[row][position][column] = the sum over the walk of
// a[row * a_row + position * Step] * b[column].
template <concepts::Scalar T, TileShape Shape, Index Step>
void multiply_tile(const T* a, Index a_row, const T* b, const Walk& walk, T* sums) {
  using P = Packet<T>;
  constexpr Index positions = Shape.rows * Shape.run;
  // NOLINTBEGIN(modernize-avoid-c-arrays): these are registers, at every level of optimisation
  P totals[to_size(positions * Shape.packets)];
  P columns[to_size(Shape.packets)];
  // NOLINTEND(modernize-avoid-c-arrays)
  LAMINA_UNROLL
  for (P& total : totals) total = T(0);

  const Loop inner = walk.inner;
  for (Index i = 0; i < walk.outer.count; ++i) {
    for (Index j = 0; j < walk.middle.count; ++j) {
      const T* x = a + (i * walk.outer.a_step + j * walk.middle.a_step);
      const T* y = b + (i * walk.outer.b_step + j * walk.middle.b_step);
      for (Index k = 0; k < inner.count; ++k, x += inner.a_step, y += inner.b_step) {
        LAMINA_UNROLL
        for (Index p = 0; p < Shape.packets; ++p) columns[p] = P::load(y + p * P::size);
        LAMINA_UNROLL
        for (Index m = 0; m < positions; ++m) {
          const P factor = x[m / Shape.run * a_row + m % Shape.run * Step];
          LAMINA_UNROLL
          for (Index p = 0; p < Shape.packets; ++p) {
            P& total = totals[m * Shape.packets + p];
            total = multiply_add(factor, columns[p], total);
          }
        }
      }
    }
  }

  LAMINA_UNROLL
  for (Index n = 0; n < positions * Shape.packets; ++n) totals[n].store(sums + n * P::size);
}

// A compiled tile as a value. Only tiles are instantiated for a layer's shape; the loops around
// them are compiled once.
template <concepts::Scalar T>
struct Tile {
  Index rows;
  Index run;
  Index columns;
  Index step;
  void (*multiply)(const T* a, Index a_row, const T* b, const Walk& walk, T* sums);
};

template <concepts::Scalar T, TileShape Shape, Index Step = 0>
inline constexpr Tile<T> tile_of{.rows = Shape.rows,
                                 .run = Shape.run,
                                 .columns = Shape.packets * Packet<T>::size,
                                 .step = Step,
                                 .multiply = multiply_tile<T, Shape, (Shape.run > 1 ? Step : 0)>};

inline constexpr Index most_tile_packets = 4;
inline constexpr Index most_tile_rows = 8;  // each takes an address register

// The most positions that fit beside the packets of B and one broadcast.
constexpr Index most_tile_positions(Index packets) {
  return (vector_registers - packets - 2) / packets;
}

// The tile that covers a grid of positions by `columns` in the fewest cycles.
template <concepts::Scalar T>
constexpr TileShape best_tile(Index height, Index width, Index columns) {
  // Two multiply-adds start in a cycle and each takes four, so fewer than eight leave the unit
  // idle.
  constexpr Index in_flight = 8;
  const Index all_packets = divide_up(columns, Packet<T>::size);
  TileShape best;
  Index least = -1;
  for (Index packets = 1; packets <= (std::min)(most_tile_packets, all_packets); ++packets) {
    const Index room = most_tile_positions(packets);
    for (Index rows = 1; rows <= (std::min)({most_tile_rows, height, room}); ++rows) {
      for (Index run = 1; run <= (std::min)(width, room / rows); ++run) {
        const Index loads = rows * run + 2 * packets;  // B comes from further away
        const Index step = 8 * (std::max)({rows * run * packets, loads, in_flight}) + loads + rows;
        const Index tiles =
            divide_up(height, rows) * divide_up(width, run) * divide_up(all_packets, packets);
        if (least < 0 || tiles * step < least) {
          least = tiles * step;
          best = {.rows = rows, .run = run, .packets = packets};
        }
      }
    }
  }
  return best;
}

}  // namespace lamina::detail::cpu::inline LAMINA_ISA

namespace lamina::detail::cpu::inline LAMINA_ISA {

// c[row][position][column] = epilogue(the sum over the walk of a[row][position] * b[column]).
// The grid is at least as large as the tile, and B can be read in whole panels of tile.columns.
template <concepts::Scalar T>
struct Grid {
  Index height;
  Index width;
  Index columns;
  const T* a;
  Index a_row;
  const T* b;
  Index b_panel;  // from one panel of columns to the next
  Walk walk;
  T* c;
  Index c_row;
  Index c_step;
  Epilogue<T> epilogue{};
};

// The part of a tile's sums that is new, and where it goes.
template <concepts::Scalar T>
struct Patch {
  Index rows;
  Index run;
  Index columns;
  const T* sums;
  const T* bias;
  T* c;
};

// An activation that the compiler knows, so that the loop around it has no branch for it.
template <Activation Kind>
inline constexpr std::integral_constant<Activation, Kind> known{};

template <concepts::Scalar T, std::convertible_to<Activation> Kind>
LAMINA_INLINE void store_patch(const Tile<T>& tile, const Grid<T>& grid, const Patch<T> patch,
                               Kind kind) {
  using P = Packet<T>;
  // A packet store may alias anything, so whatever the loops read is copied first.
  const Index sums_row = tile.run * tile.columns;
  const Index sums_step = tile.columns;
  const Index c_row = grid.c_row;
  const Index c_step = grid.c_step;
  const bool accumulate = grid.epilogue.accumulate;

  for_each_packet<T>(patch.columns, [&](Index column, auto lanes) {
    const P bias = patch.bias != nullptr ? P::load(patch.bias + column, lanes) : P(0);
    for (Index row = 0; row < patch.rows; ++row) {
      const T* from = patch.sums + row * sums_row + column;
      T* to = patch.c + row * c_row + column;
      for (Index i = 0; i < patch.run; ++i, from += sums_step, to += c_step) {
        P value = P::load(from) + bias;
        if (accumulate) value += P::load(to, lanes);
        activate(kind, value).store(to, lanes);
      }
    }
  });
}

template <concepts::Scalar T>
LAMINA_NOINLINE void multiply_grid(const Tile<T>& tile, const Grid<T>& grid) {
  alignas(alignment) std::array<T, to_size(vector_registers * Packet<T>::size)> sums;
  const Epilogue<T>& epilogue = grid.epilogue;
  const T* b = grid.b;
  for (Index column = 0; column < grid.columns; column += tile.columns, b += grid.b_panel) {
    for (Index row = 0; row < grid.height; row += tile.rows) {
      for (Index position = 0; position < grid.width; position += tile.run) {
        // A tile that would overhang the grid steps back and drops the part that is already done,
        // so no edge needs a kernel of its own.
        const Index top = (std::min)(row, grid.height - tile.rows);
        const Index left = (std::min)(position, grid.width - tile.run);
        tile.multiply(grid.a + top * grid.a_row + left * tile.step, grid.a_row, b, grid.walk,
                      sums.data());
        const Patch<T> patch{
            .rows = top + tile.rows - row,
            .run = left + tile.run - position,
            .columns = (std::min)(tile.columns, grid.columns - column),
            .sums = sums.data() + ((row - top) * tile.run + position - left) * tile.columns,
            .bias = epilogue.bias != nullptr ? epilogue.bias + column : nullptr,
            .c = grid.c + row * grid.c_row + position * grid.c_step + column};
        if (epilogue.activation == Activation::none) {
          store_patch(tile, grid, patch, known<Activation::none>);
        } else if (epilogue.activation == Activation::relu) {
          store_patch(tile, grid, patch, known<Activation::relu>);
        } else {
          store_patch(tile, grid, patch, epilogue.activation);
        }
      }
    }
  }
}

}  // namespace lamina::detail::cpu::inline LAMINA_ISA

namespace lamina::detail::cpu::inline LAMINA_ISA {

// One input image inside a border of zeros.
struct PaddedImage {
  Geometry g;

  constexpr bool needed() const { return g.y.padding > 0 || g.x.padding > 0; }
  constexpr Index row() const { return g.x.padded() * g.in_channels; }
  constexpr Index size() const { return g.y.padded() * row(); }

  // Writes the inside only, so the border is zeroed once for many images.
  template <concepts::Scalar T>
  void fill(const T* image, T* padded) const {
    const Index length = g.x.in * g.in_channels;
    padded += g.y.padding * row() + g.x.padding * g.in_channels;
    for (Index y = 0; y < g.y.in; ++y, image += length, padded += row()) {
      for_each_packet<T>(length, [=](Index i, auto lanes) {
        Packet<T>::load(image + i, lanes).store(padded + i, lanes);
      });
    }
  }
};

template <concepts::Scalar T>
class ConvolutionForward {
 public:
  // Takes its scratch memory from the queue.
  ConvolutionForward(Queue<Cpu>& queue, const Geometry& geometry, const Tile<T>& tile, Index batch)
      : g_(geometry),
        tile_(tile),
        padded_{geometry},
        panels_(divide_up(g_.out_channels, tile.columns)),
        // One image does not repay packing, unless the last panel would overhang the weights.
        packs_(g_.out_channels % tile.columns != 0 || (panels_ > 1 && batch > 1)),
        packed_(queue.workspace.take<T>(packs_ ? panels_ * panel_size() : 0)),
        images_(queue.workspace, parts_for(queue, batch, cost()),
                padded_.needed() ? padded_.size() : 0) {}

  LAMINA_NOINLINE void run(Queue<Cpu> queue, const ConvolutionOperands<T>& op) const {
    if (packs_) pack(queue, op.weight);
    parallel_for(queue, op.batch, cost(), [&](Range samples, Index part) {
      if (padded_.needed()) std::fill_n(images_[part], padded_.size(), T(0));
      for (Index sample = samples.begin; sample < samples.end; ++sample) {
        const T* image = op.x + sample * g_.in_size();
        if (padded_.needed()) {
          padded_.fill(image, images_[part]);
          image = images_[part];
        }
        convolve(op, image, op.y + sample * g_.out_size());
      }
    });
  }

 private:
  Index cost() const { return g_.out_size() * (g_.depth() + streaming_cost); }
  Index panel_size() const { return g_.depth() * tile_.columns; }

  void pack(Queue<Cpu> queue, const T* weight) const {
    const Matrix<const T> weights{weight, g_.depth(), g_.out_channels};
    parallel_for(queue, panels_, panel_size() * streaming_cost, [&](Range mine, Index /*part*/) {
      for (Index panel = mine.begin; panel < mine.end; ++panel) {
        const Range filters = piece_of(g_.out_channels, panel, tile_.columns);
        pack_panel(block_of(weights, {0, weights.rows}, filters), packed_ + panel * panel_size(),
                   tile_.columns);
      }
    });
  }

  void convolve(const ConvolutionOperands<T>& op, const T* image, T* y) const {
    const Index run = g_.x.kernel * g_.in_channels;
    const Index weight_row = packs_ ? tile_.columns : g_.out_channels;
    multiply_grid(tile_, {.height = g_.y.out(),
                          .width = g_.x.out(),
                          .columns = g_.out_channels,
                          .a = image,
                          .a_row = g_.y.stride * padded_.row(),
                          .b = packs_ ? packed_ : op.weight,
                          .b_panel = packs_ ? panel_size() : tile_.columns,
                          .walk = {.middle = {g_.y.kernel, padded_.row(), run * weight_row},
                                   .inner = {run, 1, weight_row}},
                          .c = y,
                          .c_row = g_.x.out() * g_.out_channels,
                          .c_step = g_.out_channels,
                          .epilogue = {.bias = op.bias, .activation = op.activation}});
  }

  Geometry g_;
  Tile<T> tile_;
  PaddedImage padded_;
  Index panels_;
  bool packs_;
  T* packed_;
  PerPart<T> images_;
};

}  // namespace lamina::detail::cpu::inline LAMINA_ISA

// ---- lamina/backend/cpu/elementwise.hpp ----

#include <algorithm>
#include <tuple>
#include <type_traits>

namespace lamina::detail {
namespace cpu::inline LAMINA_ISA {

// A packet of an array, which goes back there at the end of the expression if the array is not
// const. The compiler drops the load when the functor only assigns.
template <concepts::ViewElement T, class Count>
struct Operand {
  using Value = Packet<std::remove_const_t<T>>;

  LAMINA_INLINE Operand(T* array, Count lanes)
      : home(array), count(lanes), value(Value::load(array, lanes)) {}
  LAMINA_INLINE ~Operand() {
    if constexpr (!std::is_const_v<T>) value.store(home, count);
  }
  Operand(const Operand&) = delete;
  Operand& operator=(const Operand&) = delete;

  LAMINA_INLINE Value& operator*() { return value; }

  T* home;
  Count count;
  Value value;
};

template <class... T>
using FirstElement = std::remove_const_t<std::tuple_element_t<0, std::tuple<T...>>>;

// Whether all the arrays hold the same floating-point type, and so have packets of one size.
template <class... T>
concept Vectorisable = concepts::Scalar<FirstElement<T...>> &&
                       (std::same_as<const T, const FirstElement<T...>> && ...);

// Arguments are by value here, so that the compiler knows that no store changes them.
template <class Functor, concepts::ViewElement... T>
void apply_serially(Index count, Functor functor, T*... arrays) {
  if constexpr (Vectorisable<T...>) {
    for_each_packet<FirstElement<T...>>(
        count, [&](Index i, auto lanes) { functor(*Operand{arrays + i, lanes}...); });
  } else {
    for (Index i = 0; i < count; ++i) functor(arrays[i]...);
  }
}

struct AddTo {
  template <Lanes V>
  void operator()(V& sum, V term) const {
    sum += term;
  }
};

}  // namespace cpu::inline LAMINA_ISA

template <>
struct Elementwise<Cpu> {
  template <class Functor, concepts::ViewElement... T>
  static void apply(Queue<Cpu> queue, Index count, const Functor& functor, T*... arrays) {
    constexpr Index block = 64;  // whole cache lines, so that no two threads write to one
    constexpr Index cost = block * cpu::streaming_cost;
    cpu::parallel_for(queue, divide_up(count, block), cost, [&](Range blocks, Index /*part*/) {
      const Index begin = blocks.begin * block;
      const Index end = (std::min)(blocks.end * block, count);
      cpu::apply_serially(end - begin, functor, (arrays + begin)...);
    });
  }
};

template <>
struct Summation<Cpu> {
  template <class Functor, concepts::ViewElement... T>
    requires cpu::Vectorisable<T...>
  static void sum_of(Queue<Cpu> /*queue*/, Index count, Functor functor, Score* score,
                     T*... arrays) {
    using Scalar = cpu::FirstElement<T...>;
    using P = cpu::Packet<Scalar>;
    // Short blocks are summed in packets, and the blocks in a double.
    constexpr Index block = 8 * P::size;
    double total = 0;
    for (Index first = 0; first < count; first += block) {
      P sum = Scalar(0);
      cpu::for_each_packet<Scalar>((std::min)(block, count - first), [&](Index i, auto lanes) {
        const P term = functor(*cpu::Operand{arrays + first + i, lanes}...);
        if constexpr (std::same_as<decltype(lanes), cpu::Whole>) {
          sum += term;
        } else {
          total += static_cast<double>(term.sum(lanes));
        }
      });
      total += static_cast<double>(sum.sum());
    }
    *score = {.loss = total, .weight = static_cast<double>(count)};
  }
};

}  // namespace lamina::detail

namespace lamina::detail::cpu::inline LAMINA_ISA {

// The inputs along one axis that are a whole number of strides from `first`. They all meet the same
// taps of the kernel, so their gradient is a convolution of stride 1 over dz.
struct Phase {
  Index count;
  Index first_tap;
  Index taps;
  Index first_output;  // that the first input reaches through the first tap

  constexpr Phase(const Slide& slide, Index first)
      : count(divide_up(slide.in - first, slide.stride)),
        first_tap((first + slide.padding) % slide.stride),
        taps(first_tap < slide.kernel ? divide_up(slide.kernel - first_tap, slide.stride) : 0),
        first_output((first + slide.padding) / slide.stride) {}
};

// The zeros around dz that stand for windows beyond the edge.
constexpr Index border_before(const Slide& slide) {
  return (std::max)(Index{0}, (slide.kernel - 1 - slide.padding) / slide.stride);
}
constexpr Index with_border(const Slide& slide) {
  const Index reach = (slide.in - 1 + slide.padding) / slide.stride + 1;
  return border_before(slide) + (std::max)(slide.out(), reach);
}

// The distance between pixels of dz: whole panels, and no multiple of a kilobyte, at which they
// would crowd into a few sets of the cache.
template <concepts::Scalar T>
constexpr Index dz_pixel(Index channels, Index panel) {
  const Index padded = round_up(channels, panel);
  return to_size(padded) * sizeof(T) % 1024 == 0 ? padded + Packet<T>::size : padded;
}

template <concepts::Scalar T>
class ConvolutionBackward {
 public:
  // Takes its scratch memory from the queue. The input tile's step is the dz_pixel.
  ConvolutionBackward(Queue<Cpu>& queue, const Geometry& geometry, const Tile<T>& weight_tile,
                      const Tile<T>& input_tile, Index batch)
      : g_(geometry),
        weight_tile_(weight_tile),
        input_tile_(input_tile),
        padded_{geometry},
        dz_row_(with_border(g_.x) * input_tile.step),
        dz_size_(with_border(g_.y) * dz_row_),
        dz_origin_(border_before(g_.y) * dz_row_ + border_before(g_.x) * input_tile.step),
        group_((std::min)(divide_up(fewest_pixels, g_.y.out() * g_.x.out()), largest_group)),
        parts_(parts_for(queue, batch, cost())),
        flipped_(queue.workspace.take<T>(input_panels() * taps() * tap_size())),
        images_(queue.workspace, parts_, padded_.needed() ? group_ * padded_.size() : 0),
        dz_(queue.workspace, parts_, group_ * dz_size_),
        partials_(queue.workspace, parts_ - 1, weight_size() + g_.out_channels) {}

  LAMINA_NOINLINE void run(Queue<Cpu> queue, const ConvolutionOperands<T>& op) const {
    if (op.dx != nullptr) pack(queue, op.weight);
    parallel_for(queue, op.batch, cost(),
                 [&](Range samples, Index part) { run_part(op, samples, part); });
    for (Index part = 1; part < parts_; ++part) {
      const T* partial = partials_[part - 1];
      if (op.dweight != nullptr) for_each(queue, weight_size(), AddTo{}, op.dweight, partial);
      if (op.dbias != nullptr) {
        for_each(queue, g_.out_channels, AddTo{}, op.dbias, partial + weight_size());
      }
    }
  }

 private:
  // A tile of the weight gradient sums over enough pixels to repay storing it, and over few enough
  // that the next tile finds them in the cache.
  static constexpr Index fewest_pixels = 256;
  static constexpr Index most_pixels = 1024;
  static constexpr Index largest_group = 16;

  Index cost() const { return 2 * g_.out_size() * (g_.depth() + streaming_cost); }
  Index weight_size() const { return g_.depth() * g_.out_channels; }
  Index taps() const { return g_.y.kernel * g_.x.kernel; }
  Index tap_size() const { return g_.out_channels * input_tile_.columns; }
  Index input_panels() const { return divide_up(g_.in_channels, input_tile_.columns); }

  // The weights as [panel of input channels][tap][output channel][input channel].
  void pack(Queue<Cpu> queue, const T* weight) const {
    const Index cost = tap_size() * streaming_cost;
    parallel_for(queue, input_panels() * taps(), cost, [&](Range mine, Index /*part*/) {
      for (Index i = mine.begin; i < mine.end; ++i) {
        const Matrix<const T> tap{weight + i % taps() * g_.in_channels * g_.out_channels,
                                  g_.in_channels, g_.out_channels};
        const Range channels = piece_of(g_.in_channels, i / taps(), input_tile_.columns);
        pack_panel(block_of(tap, channels, {0, tap.columns}).transposed(),
                   flipped_ + i * tap_size(), input_tile_.columns);
      }
    });
  }

  void run_part(const ConvolutionOperands<T>& op, Range samples, Index part) const {
    // The first part adds straight to the gradients, and each of the others to sums of its own.
    T* dweight = op.dweight;
    T* dbias = op.dbias;
    if (part > 0) {
      dweight = partials_[part - 1];
      dbias = dweight + weight_size();
      std::fill_n(dweight, weight_size() + g_.out_channels, T(0));
    }
    std::fill_n(dz_[part], group_ * dz_size_, T(0));
    if (padded_.needed()) std::fill_n(images_[part], group_ * padded_.size(), T(0));

    T* dz = dz_[part] + dz_origin_;
    for (Index first = samples.begin; first < samples.end; first += group_) {
      const Index count = (std::min)(group_, samples.end - first);
      const T* x = op.x + first * g_.in_size();
      for (Index i = 0; i < count; ++i) {
        undo_activation(op, first + i, dz + i * dz_size_, dbias);
        if (op.dx != nullptr) input_gradient(dz + i * dz_size_, op.dx + (first + i) * g_.in_size());
        if (padded_.needed())
          padded_.fill(x + i * g_.in_size(), images_[part] + i * padded_.size());
      }
      if (op.dweight == nullptr) continue;
      weight_gradient(padded_.needed() ? images_[part] : x, dz, count, dweight);
    }
  }

  // Writes one sample's dz inside its border, and adds its pixels to the bias's gradient.
  void undo_activation(const ConvolutionOperands<T>& op, Index sample, T* dz, T* dbias) const {
    using P = Packet<T>;
    const Activation kind = op.activation;
    const Index width = g_.x.out();
    const Index channels = g_.out_channels;
    const Index pixel = input_tile_.step;
    const T* dy = op.dy + sample * g_.out_size();
    // Without an activation the output is not kept, and not needed.
    const T* y = kind == Activation::none ? dy : op.y + sample * g_.out_size();
    for (Index rows = g_.y.out(); rows > 0; --rows) {
      for_each_packet<T>(channels, [=](Index channel, auto lanes) {
        P sum = T(0);
        for (Index i = 0; i < width; ++i) {
          const Index at = i * channels + channel;
          const P value =
              activation_gradient(kind, P::load(y + at, lanes), P::load(dy + at, lanes));
          value.store(dz + i * pixel + channel);
          sum += value;
        }
        if (dbias != nullptr) (P::load(dbias + channel, lanes) + sum).store(dbias + channel, lanes);
      });
      y += width * channels;
      dy += width * channels;
      dz += dz_row_;
    }
  }

  // dx[pixel] = the sum over taps of dz[the window that meets the pixel there] weight[tap]^T.
  void input_gradient(const T* dz, T* dx) const {
    const Index pixel = input_tile_.step;
    const Index dx_row = g_.x.in * g_.in_channels;
    for (Index top = 0; top < (std::min)(g_.y.stride, g_.y.in); ++top) {
      for (Index left = 0; left < (std::min)(g_.x.stride, g_.x.in); ++left) {
        const Phase y{g_.y, top};
        const Phase x{g_.x, left};
        const Index tap = y.taps * x.taps > 0 ? y.first_tap * g_.x.kernel + x.first_tap : 0;
        const Walk walk{.outer = {y.taps, -dz_row_, g_.y.stride * g_.x.kernel * tap_size()},
                        .middle = {x.taps, -pixel, g_.x.stride * tap_size()},
                        .inner = {g_.out_channels, 1, input_tile_.columns}};
        multiply_grid(input_tile_, {.height = y.count,
                                    .width = x.count,
                                    .columns = g_.in_channels,
                                    .a = dz + y.first_output * dz_row_ + x.first_output * pixel,
                                    .a_row = dz_row_,
                                    .b = flipped_ + tap * tap_size(),
                                    .b_panel = taps() * tap_size(),
                                    .walk = walk,
                                    .c = dx + top * dx_row + left * g_.in_channels,
                                    .c_row = g_.y.stride * dx_row,
                                    .c_step = g_.x.stride * g_.in_channels});
      }
    }
  }

  // dweight[tap] += the sum over windows of x[the window's pixel at that tap]^T dz[window].
  // Here the grid is the kernel, and the walk goes over the samples and their pixels.
  void weight_gradient(const T* x, const T* dz, Index count, T* dweight) const {
    const Index run = g_.x.kernel * g_.in_channels;
    const Index x_row = g_.y.stride * padded_.row();
    const Index bands = (std::min)(g_.y.out(), divide_up(g_.y.out() * g_.x.out(), most_pixels));
    for (Index band = 0; band < bands; ++band) {
      const Range rows = share_of(g_.y.out(), band, bands);
      const Walk walk{.outer = {count, padded_.size(), dz_size_},
                      .middle = {rows.size(), x_row, dz_row_},
                      .inner = {g_.x.out(), g_.x.stride * g_.in_channels, input_tile_.step}};
      multiply_grid(weight_tile_, {.height = g_.y.kernel,
                                   .width = run,
                                   .columns = g_.out_channels,
                                   .a = x + rows.begin * x_row,
                                   .a_row = padded_.row(),
                                   .b = dz + rows.begin * dz_row_,
                                   .b_panel = weight_tile_.columns,
                                   .walk = walk,
                                   .c = dweight,
                                   .c_row = run * g_.out_channels,
                                   .c_step = g_.out_channels,
                                   .epilogue = {.accumulate = true}});
    }
  }

  Geometry g_;
  Tile<T> weight_tile_;
  Tile<T> input_tile_;
  PaddedImage padded_;
  Index dz_row_;
  Index dz_size_;
  Index dz_origin_;
  Index group_;
  Index parts_;
  T* flipped_;
  PerPart<T> images_;
  PerPart<T> dz_;
  PerPart<T> partials_;
};

}  // namespace lamina::detail::cpu::inline LAMINA_ISA

namespace lamina::detail {

template <concepts::Scalar T, Geometry G>
struct Convolution<Cpu, T, G> {
  static std::size_t workspace(Queue<Cpu> queue, Index batch, bool training) {
    Queue<Cpu> other = queue;
    prepare_forward(queue, batch);
    if (training) prepare_backward(other, batch);
    return (std::max)(queue.workspace.used(), other.workspace.used());
  }

  static void forward(Queue<Cpu> queue, const ConvolutionOperands<T>& operands) {
    const auto pass = prepare_forward(queue, operands.batch);
    pass.run(queue, operands);
  }

  static void backward(Queue<Cpu> queue, const ConvolutionOperands<T>& operands) {
    const auto pass = prepare_backward(queue, operands.batch);
    pass.run(queue, operands);
  }

 private:
  static cpu::ConvolutionForward<T> prepare_forward(Queue<Cpu>& queue, Index batch) {
    constexpr auto shape = cpu::best_tile<T>(G.y.out(), G.x.out(), G.out_channels);
    return {queue, G, cpu::tile_of<T, shape, G.x.stride * G.in_channels>, batch};
  }

  static cpu::ConvolutionBackward<T> prepare_backward(Queue<Cpu>& queue, Index batch) {
    constexpr auto weight =
        cpu::best_tile<T>(G.y.kernel, G.x.kernel * G.in_channels, G.out_channels);
    constexpr Index pixel = cpu::dz_pixel<T>(G.out_channels, weight.packets * cpu::Packet<T>::size);
    // The input's tile has to fit the smallest phase.
    constexpr auto input =
        cpu::best_tile<T>((std::max)(Index{1}, G.y.in / G.y.stride),
                          (std::max)(Index{1}, G.x.in / G.x.stride), G.in_channels);
    return {queue, G, cpu::tile_of<T, weight, 1>, cpu::tile_of<T, input, pixel>, batch};
  }
};

}  // namespace lamina::detail

// ---- lamina/backend/cpu/masking.hpp ----

// Dropout's masks.

#include <algorithm>
#include <array>
#include <cstdint>

namespace lamina::detail {

template <concepts::Scalar T>
struct Masking<Cpu, T> {
  LAMINA_NOINLINE static void draw(Queue<Cpu> queue, const Mask<T>& mask,
                                   const RandomSource& source) {
    const RandomStream stream = source.stream();
    const Index cost = mask.size * 2 * cpu::streaming_cost;
    cpu::parallel_for(queue, mask.batch, cost, [&](Range samples, Index /*part*/) {
      for (Index sample = samples.begin; sample < samples.end; ++sample) {
        draw_sample(mask, stream, source.first_sample + sample, mask.kept + sample * mask.size);
      }
    });
  }

  LAMINA_NOINLINE static void apply(Queue<Cpu> queue, const Mask<T>& mask, const T* in, T* out) {
    cpu::parallel_for(queue, mask.batch * mask.size, cpu::streaming_cost, [&](Range mine, Index) {
      scale(mine.size(), mask.scale, mask.kept + mine.begin, in + mine.begin, out + mine.begin);
    });
  }

 private:
  // Loops of this fixed length over local arrays become SIMD code, at -O2 too.
  static constexpr Index chunk = 64;

  static void draw_sample(const Mask<T> mask, RandomStream stream, Index sample,
                          std::uint8_t* kept) {
    if (mask.threshold > UINT32_MAX) {
      std::fill_n(kept, mask.size, std::uint8_t{0});
      return;
    }
    const auto threshold = static_cast<std::uint32_t>(mask.threshold);
    for (Index first = 0; first < mask.size; first += chunk) {
      std::array<std::uint8_t, chunk> flags;
      for (std::size_t i = 0; i < chunk / 4; ++i) {
        const RandomBlock bits = stream.block(first / 4 + static_cast<Index>(i), sample);
        LAMINA_UNROLL
        for (std::size_t word = 0; word < 4; ++word) {
          flags[4 * i + word] = bits[word] >= threshold ? 1 : 0;
        }
      }
      std::copy_n(flags.data(), (std::min)(chunk, mask.size - first), kept + first);
    }
  }

  static void scale(Index count, T factor, const std::uint8_t* kept, const T* in, T* out) {
    Index i = 0;
    for (; i + chunk <= count; i += chunk) {
      std::array<T, chunk> values;
      for (Index j = 0; j < chunk; ++j) {
        values[to_size(j)] = in[i + j] * (factor * static_cast<T>(kept[i + j]));
      }
      std::copy_n(values.data(), chunk, out + i);
    }
    for (; i < count; ++i) out[i] = in[i] * (factor * static_cast<T>(kept[i]));
  }
};

}  // namespace lamina::detail

// ---- lamina/backend/cpu/matrices.hpp ----

// Matrix products, row sums and transposition on the CPU.

#include <algorithm>
#include <array>
#include <numeric>

namespace lamina::detail {
namespace cpu::inline LAMINA_ISA {

// The number of rows is known only at run time, so each width of panel has a tall tile for most of
// them and two short ones for the rest.
template <concepts::Scalar T, Index Packets>
inline constexpr std::array<Tile<T>, 3> product_tiles{
    tile_of<T, TileShape{(std::min)(most_tile_rows, most_tile_positions(Packets)), 1, Packets}>,
    tile_of<T, TileShape{2, 1, Packets}>, tile_of<T, TileShape{1, 1, Packets}>};

// A product goes through B in panels of this size, each of which stays in the second-level cache.
inline constexpr Index panel_packets = vector_registers / 8;
inline constexpr Index panel_depth = 384;
template <concepts::Scalar T>
inline constexpr Index panel_width = panel_packets * Packet<T>::size;

template <concepts::Scalar T>
const std::array<Tile<T>, 3>& tiles_for(Index columns) {
  const Index packets = divide_up(columns, Packet<T>::size);
  if constexpr (panel_packets == 4) {
    if (packets == 4) return product_tiles<T, 4>;
    if (packets == 3) return product_tiles<T, 3>;
  }
  return packets == 2 ? product_tiles<T, 2> : product_tiles<T, 1>;
}

// c = epilogue(a b), where b is at most one panel.
template <concepts::Scalar T>
void multiply_panel(const Matrix<const T>& a, Matrix<const T> b, const Matrix<T>& c,
                    const Epilogue<T>& epilogue, T* scratch) {
  const auto& tiles = tiles_for<T>(b.columns);
  const Index width = tiles[0].columns;
  const bool readable = b.column_stride == 1 && b.columns == width;
  const bool worth_packing = b.row_stride != width && a.rows > 2 * tiles[0].rows;
  if (!readable || worth_packing) {
    pack_panel(b, scratch, width);
    b = {scratch, b.rows, b.columns, width};
  }

  Index row = 0;
  for (const Tile<T>& tile : tiles) {
    const Index height = (a.rows - row) / tile.rows * tile.rows;
    if (height == 0) continue;
    multiply_grid(tile, {.height = height,
                         .width = 1,
                         .columns = c.columns,
                         .a = a.data + row * a.row_stride,
                         .a_row = a.row_stride,
                         .b = b.data,
                         .b_panel = 0,
                         .walk = {.inner = {b.rows, a.column_stride, b.row_stride}},
                         .c = c.data + row * c.row_stride,
                         .c_row = c.row_stride,
                         .c_step = 0,
                         .epilogue = epilogue});
    row += height;
  }
}

// The same, where b is one panel wide and of any depth.
template <concepts::Scalar T>
void multiply_strip(const Matrix<const T>& a, const Matrix<const T>& b, const Matrix<T>& c,
                    const Epilogue<T>& epilogue, T* scratch) {
  const Index panels = (std::max)(Index{1}, divide_up(b.rows, panel_depth));
  for (Index panel = 0; panel < panels; ++panel) {
    const Range depth = share_of(b.rows, panel, panels);
    Epilogue<T> partial = panel == panels - 1 ? epilogue : Epilogue<T>{};
    partial.accumulate = panel > 0 || epilogue.accumulate;
    multiply_panel(block_of(a, {0, a.rows}, depth), block_of(b, depth, {0, b.columns}), c, partial,
                   scratch);
  }
}

}  // namespace cpu::inline LAMINA_ISA

template <concepts::Scalar T>
struct Matrices<Cpu, T> {
  // For any product.
  static std::size_t workspace(Queue<Cpu> queue) {
    take_panels(queue);
    return queue.workspace.used();
  }

  // No sum is split between threads, so the result does not depend on their number.
  LAMINA_NOINLINE static void multiply(Queue<Cpu> queue, Matrix<const T> a, Matrix<const T> b,
                                       const Matrix<T>& c, const Epilogue<T>& epilogue) {
    if (c.rows == 0 || c.columns == 0) return;
    // Operands of no depth may be null, and a null pointer takes no offset.
    if (a.columns == 0) a.row_stride = b.column_stride = 0;
    const cpu::PerPart<T> panels = take_panels(queue);
    // Every band of rows packs the same panels again, so rows are cut only as much as it takes to
    // give the threads equal work.
    const Index strips = divide_up(c.columns, cpu::panel_width<T>);
    const Index cost = c.rows * a.columns * round_up(c.columns, cpu::Packet<T>::size);
    const Index parts = cpu::parts_for(queue, strips * c.rows, cost / (strips * c.rows));
    const bool even = c.columns % cpu::panel_width<T> == 0;
    const Index bands = strips >= 8 * parts ? 1 : parts / (even ? std::gcd(strips, parts) : 1);

    const Index tasks = bands * strips;
    cpu::parallel_for(queue, tasks, divide_up(cost, tasks), [&](Range mine, Index part) {
      for (Index task = mine.begin; task < mine.end; ++task) {
        const Range rows = share_of(c.rows, task / strips, bands);
        const Range columns = cpu::piece_of(c.columns, task % strips, cpu::panel_width<T>);
        Epilogue<T> shifted = epilogue;
        if (shifted.bias != nullptr) shifted.bias += columns.begin;
        cpu::multiply_strip(cpu::block_of(a, rows, {0, a.columns}),
                            cpu::block_of(b, {0, b.rows}, columns), cpu::block_of(c, rows, columns),
                            shifted, panels[part]);
      }
    });
  }

  // The rows of a are contiguous.
  LAMINA_NOINLINE static void add_rows(Queue<Cpu> queue, const Matrix<const T>& a, T* sums) {
    using P = cpu::Packet<T>;
    const Index cost = a.rows * P::size * cpu::streaming_cost;
    cpu::parallel_for(queue, divide_up(a.columns, P::size), cost, [&](Range mine, Index /*part*/) {
      for (Index packet = mine.begin; packet < mine.end; ++packet) {
        const Range columns = cpu::piece_of(a.columns, packet, P::size);
        P total = T(0);
        for (Index row = 0; row < a.rows; ++row) {
          total += P::load(a.data + row * a.row_stride + columns.begin, columns.size());
        }
        total += P::load(sums + columns.begin, columns.size());
        total.store(sums + columns.begin, columns.size());
      }
    });
  }

  LAMINA_NOINLINE static void transpose(Queue<Cpu> queue, const T* in, T* out, Index count,
                                        Index rows, Index columns) {
    const Index size = rows * columns;
    cpu::parallel_for(queue, count, size * cpu::streaming_cost, [&](Range mine, Index /*part*/) {
      for (Index i = mine.begin; i < mine.end; ++i) {
        cpu::transpose_into<T>({in + i * size, rows, columns}, out + i * size, rows);
      }
    });
  }

 private:
  static cpu::PerPart<T> take_panels(Queue<Cpu>& queue) {
    return {queue.workspace, queue.threads, cpu::panel_depth * cpu::panel_width<T>};
  }
};

}  // namespace lamina::detail

// ---- lamina/backend/cpu/pooling.hpp ----

// Pooling with channels last, so each lane of a packet is one channel.

#include <algorithm>
#include <limits>

namespace lamina::detail {
namespace cpu::inline LAMINA_ISA {

// The inputs under one output pixel.
struct Window {
  Index first;  // offsets in the whole batch
  Index output;
  Index height;
  Index width;
  Index row_stride;
  Index pixel_stride;

  // Calls visit(offset) for each pixel, row by row.
  LAMINA_INLINE void for_each_pixel(const std::invocable<Index> auto& visit) const {
    for (Index y = 0; y < height; ++y) {
      for (Index x = 0; x < width; ++x) visit(first + y * row_stride + x * pixel_stride);
    }
  }
};

// Calls body(window, lanes) for each packet of channels of each window. If there are `sums`,
// each sample's are zeroed just before its windows add to them.
template <concepts::Scalar T, std::invocable<Window, Whole> Body>
void for_each_window(Queue<Cpu> queue, const PoolingOperands<T>& op, const Body& body,
                     T* sums = nullptr) {
  const Index cost = op.geometry.in_size() * streaming_cost;
  parallel_for(queue, op.batch, cost, [&](Range samples, Index /*part*/) {
    // A packet store may alias anything, so whatever the loops read is copied first.
    const Body local = body;
    const Geometry g = op.geometry;
    const Index channels = g.in_channels;
    const Index row_stride = g.x.in * channels;
    const Index height = g.y.out();
    const Index width = g.x.out();
    Index output = samples.begin * height * width * channels;
    for (Index sample = samples.begin; sample < samples.end; ++sample) {
      if (sums != nullptr) std::fill_n(sums + sample * g.in_size(), g.in_size(), T(0));
      for (Index y = 0; y < height; ++y) {
        const Range rows = g.y.window(y);
        for (Index x = 0; x < width; ++x, output += channels) {
          const Range columns = g.x.window(x);
          const Index first =
              (sample * g.y.in + rows.begin) * row_stride + columns.begin * channels;
          for_each_packet<T>(channels, [&](Index channel, auto lanes) {
            local(Window{first + channel, output + channel, rows.size(), columns.size(), row_stride,
                         channels},
                  lanes);
          });
        }
      }
    }
  });
}

}  // namespace cpu::inline LAMINA_ISA

template <concepts::Scalar T>
struct Pooling<Cpu, T> {
  // As in PyTorch, the first of equal maxima wins, and a NaN beats everything before it.
  static void max_forward(Queue<Cpu> queue, const PoolingOperands<T>& op) {
    const auto pool = [x = op.x, y = op.y, winners = op.winners](const cpu::Window& window,
                                                                 auto lanes) {
      P best = -std::numeric_limits<T>::infinity();
      P winner = T(0);
      P position = T(0);
      window.for_each_pixel([&](Index at) {
        const P value = P::load(x + at, lanes);
        const auto wins = best < value || is_nan(value);
        best = where(wins, value, best);
        winner = where(wins, position, winner);
        position += T(1);
      });
      best.store(y + window.output, lanes);
      if (winners != nullptr) winner.store(winners + window.output, lanes);
    };
    cpu::for_each_window(queue, op, pool);
  }

  static void max_backward(Queue<Cpu> queue, const PoolingOperands<T>& op) {
    if (op.dx == nullptr) return;
    const auto route = [dx = op.dx, dy = op.dy, winners = op.winners](const cpu::Window& window,
                                                                      auto lanes) {
      const P gradient = P::load(dy + window.output, lanes);
      const P winner = P::load(winners + window.output, lanes);
      P position = T(0);
      window.for_each_pixel([&](Index at) {
        const P share = where(equal(position, winner), gradient, T(0));
        (P::load(dx + at, lanes) + share).store(dx + at, lanes);
        position += T(1);
      });
    };
    cpu::for_each_window(queue, op, route, op.dx);
  }

  static void average_forward(Queue<Cpu> queue, const PoolingOperands<T>& op) {
    cpu::for_each_window(queue, op, [op](const cpu::Window& window, auto lanes) {
      P sum = T(0);
      window.for_each_pixel([&](Index at) { sum += P::load(op.x + at, lanes); });
      (sum / divisor(op.geometry, window)).store(op.y + window.output, lanes);
    });
  }

  static void average_backward(Queue<Cpu> queue, const PoolingOperands<T>& op) {
    if (op.dx == nullptr) return;
    const auto spread = [op](const cpu::Window& window, auto lanes) {
      const P share = P::load(op.dy + window.output, lanes) / divisor(op.geometry, window);
      window.for_each_pixel(
          [&](Index at) { (P::load(op.dx + at, lanes) + share).store(op.dx + at, lanes); });
    };
    cpu::for_each_window(queue, op, spread, op.dx);
  }

 private:
  using P = cpu::Packet<T>;

  // Padding counts, as it does in PyTorch by default.
  static T divisor(const Geometry& g, const cpu::Window& window) {
    const Index height = g.y.adaptive > 0 ? window.height : g.y.kernel;
    const Index width = g.x.adaptive > 0 ? window.width : g.x.kernel;
    return static_cast<T>(height * width);
  }
};

}  // namespace lamina::detail

// ---- lamina/backend/cpu/reduction.hpp ----

// Reductions on the CPU. No line is split between threads, so results do not depend on how many
// there are.

#include <algorithm>
#include <array>

// ---- lamina/backend/reduction.hpp ----

// The part of the device seam that knows where an element is: reductions, and loops over positions.

#include <concepts>

namespace lamina::detail {

// What a reduction computes. `take` makes a state of the elements at one position of a line, and
// `start` is the state of no elements. A back end merges states in whatever order suits it, and
// `finish` turns the last one into the result for a line of the given length.
template <class R, class... T>
concept Reducer = requires(const R& reducer, typename R::State state, Index index, T... elements) {
  { reducer.start() } -> std::same_as<typename R::State>;
  { reducer.take(index, elements...) } -> std::same_as<typename R::State>;
  { reducer.merge(state, state) } -> std::same_as<typename R::State>;
  { reducer.finish(state, index) } -> std::same_as<typename R::Result>;
};

// whole(queue, count, reducer, arrays...) reduces one line, and returns the result to the host.
// along(queue, lines, reducer, results, arrays...) reduces every line into [outer][inner] results.
// Both merge in a tree, so that rounding errors grow with the logarithm of the length.
template <concepts::Device D>
struct Reduction;

// apply(queue, count, functor) calls functor(i) for every i, in any order. The functor holds its
// own pointers, and sees no packets.
template <concepts::Device D>
struct Positionwise;

template <concepts::Device D, std::invocable<Index> Functor>
void for_each_position(Queue<D> queue, Index count, const Functor& functor) {
  Positionwise<D>::apply(queue, count, functor);
}

}  // namespace lamina::detail

namespace lamina::detail {
namespace cpu::inline LAMINA_ISA {

// A line is halved until no state takes more than this many elements, one after another.
inline constexpr Index reduction_depth = 64;
// This many states advance side by side, which the compiler can do in packets.
inline constexpr Index reduction_width = 16;

template <class R>
using ReductionStates = std::array<typename R::State, to_size(reduction_width)>;

// The state of some positions of one contiguous line.
template <class R, concepts::Element... T>
typename R::State reduce_run(const R& reducer, Range run, const T*... lines) {
  if (run.size() > reduction_depth * reduction_width) {
    const Index middle = run.begin + round_up(run.size() / 2, reduction_width);
    return reducer.merge(reduce_run(reducer, {run.begin, middle}, lines...),
                         reduce_run(reducer, {middle, run.end}, lines...));
  }
  auto total = reducer.start();
  Index i = run.begin;
  if (run.size() > reduction_depth) {
    ReductionStates<R> states;
    states.fill(total);
    for (; i + reduction_width <= run.end; i += reduction_width) {
      for (Index lane = 0; lane < reduction_width; ++lane) {
        auto& state = states[to_size(lane)];
        state = reducer.merge(state, reducer.take(i + lane, lines[i + lane]...));
      }
    }
    for (const auto& state : states) total = reducer.merge(total, state);
  }
  for (; i < run.end; ++i) total = reducer.merge(total, reducer.take(i, lines[i]...));
  return total;
}

// The states of some positions of `count` neighbouring lines, whose elements are `stride` apart.
template <class R, concepts::Element... T>
ReductionStates<R> reduce_columns(const R& reducer, Range rows, Index count, Index stride,
                                  const T*... lines) {
  if (rows.size() > reduction_depth) {
    const Index middle = rows.begin + rows.size() / 2;
    auto states = reduce_columns(reducer, {rows.begin, middle}, count, stride, lines...);
    const auto rest = reduce_columns(reducer, {middle, rows.end}, count, stride, lines...);
    for (std::size_t i = 0; i < states.size(); ++i) states[i] = reducer.merge(states[i], rest[i]);
    return states;
  }
  ReductionStates<R> states;
  states.fill(reducer.start());
  for (Index row = rows.begin; row < rows.end; ++row) {
    for (Index line = 0; line < count; ++line) {
      auto& state = states[to_size(line)];
      state = reducer.merge(state, reducer.take(row, lines[row * stride + line]...));
    }
  }
  return states;
}

}  // namespace cpu::inline LAMINA_ISA

template <>
struct Reduction<Cpu> {
  template <concepts::Element... T, Reducer<T...> R>
  static typename R::Result whole(Queue<Cpu> /*queue*/, Index count, const R& reducer,
                                  const T*... arrays) {
    return reducer.finish(cpu::reduce_run(reducer, {0, count}, arrays...), count);
  }

  template <concepts::Element... T, Reducer<T...> R>
  static void along(Queue<Cpu> queue, Lines lines, const R& reducer, typename R::Result* results,
                    const T*... arrays) {
    const Index width = (std::min)(lines.inner, cpu::reduction_width);
    const Index strips = divide_up(lines.inner, width);
    const Index cost = lines.length * width * cpu::streaming_cost;
    cpu::parallel_for(queue, lines.outer * strips, cost, [&](Range mine, Index /*part*/) {
      for (Index task = mine.begin; task < mine.end; ++task) {
        const Index outer = task / strips;
        const Index first = task % strips * width;
        // With no elements the arrays may be null, and must not be advanced.
        const Index offset = lines.length == 0 ? 0 : outer * lines.length * lines.inner + first;
        reduce_strip(queue, lines, (std::min)(width, lines.inner - first), reducer,
                     results + outer * lines.inner + first, (arrays + offset)...);
      }
    });
  }

 private:
  template <class R, concepts::Element... T>
  static void reduce_strip(Queue<Cpu> queue, Lines lines, Index count, const R& reducer,
                           typename R::Result* results, const T*... arrays) {
    if (lines.inner == 1) {
      *results = whole(queue, lines.length, reducer, arrays...);
      return;
    }
    const auto states =
        cpu::reduce_columns(reducer, {0, lines.length}, count, lines.inner, arrays...);
    for (Index line = 0; line < count; ++line) {
      results[line] = reducer.finish(states[to_size(line)], lines.length);
    }
  }
};

template <>
struct Positionwise<Cpu> {
  template <std::invocable<Index> Functor>
  static void apply(Queue<Cpu> queue, Index count, const Functor& functor) {
    constexpr Index cost = 4 * cpu::streaming_cost;
    cpu::parallel_for(queue, count, cost, [&](Range mine, Index /*part*/) {
      for (Index i = mine.begin; i < mine.end; ++i) functor(i);
    });
  }
};

}  // namespace lamina::detail

// ---- lamina/backend/cpu/softmax.hpp ----

// Softmax, alone and fused with cross-entropy. The largest logit is subtracted first, so no
// exponential overflows.

#include <cmath>
#include <cstdint>

namespace lamina::detail {

template <concepts::Scalar T>
struct Softmaxes<Cpu, T> {
  static void forward(Queue<Cpu> queue, Lines lines, const T* x, T* y) {
    const Index size = lines.length * lines.inner;
    cpu::parallel_for(queue, lines.outer, size * cost, [&](Range mine, Index /*part*/) {
      for (Index at = mine.begin * size; at < mine.end * size; at += size) {
        if (lines.inner == 1) {
          softmax_of_row(x + at, size, x[at + largest(x + at, size)], y + at);
        } else {
          softmax_of_columns(x + at, lines, y + at);
        }
      }
    });
  }

  // dx = y (dy - sum(y dy))
  static void backward(Queue<Cpu> queue, Lines lines, const T* y, const T* dy, T* dx) {
    const Index size = lines.length * lines.inner;
    cpu::parallel_for(queue, lines.outer, size * cost, [&](Range mine, Index /*part*/) {
      for (Index at = mine.begin * size; at < mine.end * size; at += size) {
        if (lines.inner == 1) {
          gradient_of_row(y + at, dy + at, size, dx + at);
        } else {
          gradient_of_columns(y + at, dy + at, lines, dx + at);
        }
      }
    });
  }

  // The gradient is softmax(logits) less one at the label. The rows of logits are contiguous.
  LAMINA_NOINLINE static void cross_entropy(Queue<Cpu> /*queue*/, const Matrix<const T>& logits,
                                            const std::int64_t* labels, T* gradient,
                                            Score* result) {
    const Index classes = logits.columns;
    Score score{.weight = static_cast<double>(logits.rows), .classes = classes};
    for (Index sample = 0; sample < logits.rows; ++sample) {
      const std::int64_t label = labels[sample];
      if (label < 0 || label >= classes) {
        score.bad_sample = sample;
        score.bad_label = label;
        break;
      }
      const T* row = logits.data + sample * logits.row_stride;
      const Index best = largest(row, classes);
      // This comes first, since the gradient may overwrite the logits.
      const double margin = static_cast<double>(row[best]) - static_cast<double>(row[label]);
      T* shares = gradient != nullptr ? gradient + sample * classes : nullptr;
      const double total = softmax_of_row(row, classes, row[best], shares);
      if (shares != nullptr) shares[label] -= 1;
      score.loss += std::log(total) + margin;
      score.correct += best == label && !std::isnan(total) ? 1 : 0;
    }
    *result = score;
  }

 private:
  using P = cpu::Packet<T>;
  static constexpr Index cost = 4 * cpu::streaming_cost;

  static Index largest(const T* x, Index count) {
    Index best = 0;
    T value = x[0];
    for (Index i = 1; i < count; ++i) {
      best = x[i] > value ? i : best;
      value = maximum(value, x[i]);
    }
    return best;
  }

  // Returns the sum of the exponentials, which is all that it computes if y is null.
  static double softmax_of_row(const T* x, Index count, T highest, T* y) {
    double total = 0;  // a float would lose accuracy over a whole vocabulary
    cpu::for_each_packet<T>(count, [&](Index i, auto lanes) {
      const P power = exp(P::load(x + i, lanes) - highest);
      if (y != nullptr) power.store(y + i, lanes);
      total += static_cast<double>(power.sum(lanes));
    });
    if (y == nullptr) return total;
    const P divisor = static_cast<T>(total);
    cpu::for_each_packet<T>(
        count, [&](Index i, auto lanes) { (P::load(y + i, lanes) / divisor).store(y + i, lanes); });
    return total;
  }

  static void softmax_of_columns(const T* x, Lines lines, T* y) {
    const Index end = lines.length * lines.inner;
    cpu::for_each_packet<T>(lines.inner, [&](Index first, auto lanes) {
      P highest = P::load(x + first, lanes);
      for (Index i = first; i < end; i += lines.inner) {
        highest = maximum(highest, P::load(x + i, lanes));
      }
      P total = T(0);
      for (Index i = first; i < end; i += lines.inner) {
        const P power = exp(P::load(x + i, lanes) - highest);
        power.store(y + i, lanes);
        total += power;
      }
      for (Index i = first; i < end; i += lines.inner) {
        (P::load(y + i, lanes) / total).store(y + i, lanes);
      }
    });
  }

  static void gradient_of_row(const T* y, const T* dy, Index count, T* dx) {
    P products = T(0);
    cpu::for_each_packet<T>(count, [&](Index i, auto lanes) {
      products = multiply_add(P::load(y + i, lanes), P::load(dy + i, lanes), products);
    });
    const T total = products.sum();
    cpu::for_each_packet<T>(count, [&](Index i, auto lanes) {
      (P::load(y + i, lanes) * (P::load(dy + i, lanes) - total)).store(dx + i, lanes);
    });
  }

  static void gradient_of_columns(const T* y, const T* dy, Lines lines, T* dx) {
    const Index end = lines.length * lines.inner;
    cpu::for_each_packet<T>(lines.inner, [&](Index first, auto lanes) {
      P total = T(0);
      for (Index i = first; i < end; i += lines.inner) {
        total = multiply_add(P::load(y + i, lanes), P::load(dy + i, lanes), total);
      }
      for (Index i = first; i < end; i += lines.inner) {
        (P::load(y + i, lanes) * (P::load(dy + i, lanes) - total)).store(dx + i, lanes);
      }
    });
  }
};

}  // namespace lamina::detail

// ---- lamina/backend/timeline.hpp ----

// The part of the device seam for a device that runs behind the host.

namespace lamina::detail {

// The order of a device's work. None of this waits unless it says so.
//   Lock                        keeps other threads' work out while it lives
//   Host                        a "device" for host memory that is copied in the background
//   send(to, host, bytes)       copies from that memory, in order with the work
//   receive(host, from, bytes)  copies to it
//   send_ahead(to, host, bytes, free, sent)
//                               copies beside the work once the event `free` has happened,
//                               then records `sent`; later work waits for it
//   Event                       record() marks a point in the work, and wait() waits for it
//   Recording{work}             notes what `work` queues, for replay() to queue as one piece
template <concepts::Device D>
struct Timeline {};

template <class D>
concept Asynchronous = requires { typename Timeline<D>::Event; };

}  // namespace lamina::detail

#if defined(LAMINA_WITH_CUDA)

// ---- lamina/backend/cuda/batch_norm.hpp ----
#ifndef LAMINA_BACKEND_CUDA_BATCH_NORM_HPP
#define LAMINA_BACKEND_CUDA_BATCH_NORM_HPP

// Batch normalisation over rows of channels: one reduction in doubles, then one pass to write.

#include <cmath>

// ---- lamina/backend/cuda/reduce_lines.hpp ----
#ifndef LAMINA_BACKEND_CUDA_REDUCE_LINES_HPP
#define LAMINA_BACKEND_CUDA_REDUCE_LINES_HPP

// The one block-level kernel, which reduces every line of a tensor. It uses no atomics, so a result
// depends only on the shape.

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstddef>

// ---- lamina/backend/cuda/launch.hpp ----
#ifndef LAMINA_BACKEND_CUDA_LAUNCH_HPP
#define LAMINA_BACKEND_CUDA_LAUNCH_HPP

// The two ways that kernels start. The tests' emulator has its own, and nothing else differs there.

#include <cstddef>

// ---- lamina/backend/cuda/memory.hpp ----
#ifndef LAMINA_BACKEND_CUDA_MEMORY_HPP
#define LAMINA_BACKEND_CUDA_MEMORY_HPP

// The Cuda device: its memory and its queue.

#include <thrust/device_ptr.h>

#include <algorithm>
#include <cstddef>

// ---- lamina/backend/cuda/runtime.hpp ----
#ifndef LAMINA_BACKEND_CUDA_RUNTIME_HPP
#define LAMINA_BACKEND_CUDA_RUNTIME_HPP

// The process's one GPU, with the one stream that all work runs on.

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <concepts>
#include <cstddef>
#include <cstdlib>
#include <mutex>
#include <string_view>

namespace lamina {
namespace detail::cuda {

inline void check(cudaError_t status, std::string_view call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the next launch is not blamed
  fail(call, " failed: ", cudaGetErrorString(status), " (", cudaGetErrorName(status), ")");
}

inline void check(cublasStatus_t status, std::string_view call) {
  if (status != CUBLAS_STATUS_SUCCESS) fail(call, " failed: ", cublasGetStatusString(status));
}

inline void* allocate(std::size_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    fail("out of GPU memory: cannot allocate ", bytes, " bytes, with ", free, " of ", total,
         " free");
  }
  check(status, "cudaMalloc");
  return memory;
}

// Throws unless there is a GPU of this number.
LAMINA_COLD inline void check_device(int device) {
  int count = 0;  // with no driver it is not written
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess) cudaGetLastError();
  if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary) {
    fail("there is no NVIDIA driver, or it is too old for CUDA ", CUDART_VERSION / 1000);
  }
  if (status == cudaErrorNoDevice || (status == cudaSuccess && count == 0)) {
    fail("there is no CUDA device, or CUDA_VISIBLE_DEVICES hides them all");
  }
  check(status, "cudaGetDeviceCount");
  if (device < 0 || device >= count) {
    fail("there is no CUDA device ", device, ": the visible ones are 0 to ", count - 1);
  }
}

// What NVIDIA recommends for Hopper, the most of any architecture.
inline constexpr std::size_t blas_workspace_bytes = std::size_t{32} << 20U;
inline constexpr std::size_t scratch_bytes = std::size_t{1} << 20U;
inline constexpr std::size_t result_bytes = 256;

struct Runtime {
  std::recursive_mutex mutex;
  int device = 0;
  bool started = false;
  bool exiting = false;  // then CUDA may be gone, and to call it is undefined
  // It blocks against the default stream, which keeps users' own kernels in order with ours.
  cudaStream_t main = nullptr;
  cudaStream_t side = nullptr;    // for uploads and for recording
  cudaStream_t stream = nullptr;  // where work goes: the main stream, unless it is being recorded
  cublasHandle_t blas = nullptr;
  bool blas_follows = false;  // whether it is on `stream`, which a failed call can leave untrue
  std::byte* memory = nullptr;

  // The stream runs one thing at a time, so whoever holds the lock may use these.
  std::byte* blas_workspace() const { return memory; }
  std::byte* partial_sums() const { return memory + blas_workspace_bytes; }
  std::byte* scratch() const { return partial_sums() + scratch_bytes; }
  std::byte* result() const { return scratch() + scratch_bytes; }

  // It is never destroyed, so a model at namespace scope can outlive main().
  static Runtime& instance() {
    static auto* const runtime = new Runtime;
    return *runtime;
  }

  // After a failure, another call goes on from where this one stopped.
  LAMINA_COLD void start() {
    check_device(device);
    check(cudaSetDevice(device), "cudaSetDevice");
    if (main == nullptr)
      check(cudaStreamCreateWithFlags(&main, cudaStreamDefault), "cudaStreamCreate");
    if (side == nullptr)
      check(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking), "cudaStreamCreate");
    if (blas == nullptr) check(cublasCreate(&blas), "cublasCreate");
    if (memory == nullptr) {
      memory = static_cast<std::byte*>(
          allocate(blas_workspace_bytes + 2 * scratch_bytes + result_bytes));
    }
    direct_to(main);
    // CUDA has registered its own handlers by now, so this one runs before them.
    if (std::atexit(note_exit) != 0) fail("cannot register an exit handler");
    started = true;
  }

  static void note_exit() {
    const std::lock_guard lock{instance().mutex};
    instance().exiting = true;
  }

  void direct_to(cudaStream_t target) {
    stream = target;
    blas_follows = false;
    // In this order, because a new stream resets the workspace.
    check(cublasSetStream(blas, target), "cublasSetStream");
    check(cublasSetWorkspace(blas, blas_workspace(), blas_workspace_bytes), "cublasSetWorkspace");
    blas_follows = true;
  }

  void wait() const { check(cudaStreamSynchronize(stream), "waiting for the GPU"); }
};

// This thread's turn with the GPU. Turns may nest.
class Turn {
 public:
  Turn() : runtime_(&Runtime::instance()), lock_(runtime_->mutex) {
    if (!runtime_->started) runtime_->start();
    // The current device belongs to the thread.
    check(cudaSetDevice(runtime_->device), "cudaSetDevice");
    if (!runtime_->blas_follows) runtime_->direct_to(runtime_->stream);
  }

  Runtime* operator->() const { return runtime_; }

 private:
  Runtime* runtime_;
  std::lock_guard<std::recursive_mutex> lock_;
};

// For destructors. It ignores errors, which show in the next call.
void release_unless_exiting(const std::invocable auto& release) {
  Runtime& runtime = Runtime::instance();
  const std::lock_guard lock{runtime.mutex};
  // A thread that has not chosen a device would make a context on the first.
  if (!runtime.exiting && cudaSetDevice(runtime.device) == cudaSuccess) release();
}

// The same once no queued work can be using what `release` frees.
void release_when_idle(const std::invocable auto& release) {
  release_unless_exiting([&] {
    const Runtime& runtime = Runtime::instance();
    if (cudaStreamSynchronize(runtime.main) != cudaSuccess) return;
    if (cudaStreamSynchronize(runtime.side) == cudaSuccess) release();
  });
}

}  // namespace detail::cuda

/// The number of GPUs that `CUDA_VISIBLE_DEVICES` leaves, which is 0 if there is no driver.
inline int cuda_device_count() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

/// Chooses which of those GPUs the whole process uses; the default is 0. Throws if there is no such
/// GPU, or if another is in use already.
inline void set_cuda_device(int device) {
  detail::cuda::Runtime& runtime = detail::cuda::Runtime::instance();
  const std::lock_guard lock{runtime.mutex};
  detail::cuda::check_device(device);
  if (runtime.main != nullptr && device != runtime.device) {
    detail::fail("set_cuda_device must come before the first tensor or model on a GPU, but device ",
                 runtime.device, " is in use");
  }
  runtime.device = device;
}

}  // namespace lamina

#endif  // LAMINA_BACKEND_CUDA_RUNTIME_HPP

namespace lamina {

/// An NVIDIA GPU. Work on it is queued. Copying to or from the host and freeing memory wait. The
/// first use throws if there is no driver or no device.
struct Cuda {};

namespace detail {
namespace cuda {

// Page-locked host memory, which the GPU can copy from and to in the background.
struct Pinned {};

inline void copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
  if (bytes == 0) return;
  const Turn turn;
  check(cudaMemcpyAsync(to, from, bytes, kind, turn->stream), "cudaMemcpyAsync");
}

}  // namespace cuda

template <>
struct Memory<Cuda> {
  static void* allocate(std::size_t bytes) {
    const cuda::Turn turn;
    return cuda::allocate(bytes);
  }
  static void release(void* memory) {
    cuda::release_when_idle([=] { cudaFree(memory); });
  }
  static void zero(void* memory, std::size_t bytes) {
    if (bytes == 0) return;
    const cuda::Turn turn;
    cuda::check(cudaMemsetAsync(memory, 0, bytes, turn->stream), "cudaMemsetAsync");
  }
  static void copy(void* to, const void* from, std::size_t bytes) {
    cuda::copy(to, from, bytes, cudaMemcpyDeviceToDevice);
  }

  // It waits, since the caller may change the host's memory next, and that may be page-locked.
  static void upload(void* to, const void* host, std::size_t bytes) {
    const cuda::Turn turn;
    cuda::copy(to, host, bytes, cudaMemcpyHostToDevice);
    turn->wait();
  }

  static void download(void* host, const void* from, std::size_t bytes) {
    const cuda::Turn turn;
    cuda::copy(host, from, bytes, cudaMemcpyDeviceToHost);
    turn->wait();
  }

  template <class T>
  static thrust::device_ptr<T> iterator(T* element) {
    return thrust::device_ptr<T>(element);
  }
};

template <>
struct Memory<cuda::Pinned> {
  static void* allocate(std::size_t bytes) {
    const cuda::Turn turn;
    void* memory = nullptr;
    cuda::check(cudaMallocHost(&memory, bytes),
                text("page-locking ", bytes, " bytes of host memory"));
    return memory;
  }
  static void release(void* memory) {
    cuda::release_when_idle([=] { cudaFreeHost(memory); });
  }
};

template <>
struct Queue<Cuda> {
  Precision precision = Precision::full;
  Workspace workspace{};

  static Queue current(Precision allowed = {}) { return {.precision = allowed}; }

  static Index samples_at_once(std::size_t bytes) {
    constexpr std::size_t budget = std::size_t{512} << 20U;
    return (std::max)(static_cast<Index>(budget / (bytes + 1)), Index{1});
  }

  template <class Result>
  static Result fetch(const std::invocable<Result*> auto& work) {
    static_assert(sizeof(Result) <= cuda::result_bytes);
    const cuda::Turn turn;
    work(reinterpret_cast<Result*>(turn->result()));
    Result result{};
    Memory<Cuda>::download(&result, turn->result(), sizeof(Result));
    return result;
  }
};

}  // namespace detail
}  // namespace lamina

#endif  // LAMINA_BACKEND_CUDA_MEMORY_HPP

#if defined(__CUDACC__)
#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/system/cuda/execution_policy.h>
#include <thrust/system_error.h>

#define LAMINA_DEVICE __device__
#elif defined(LAMINA_CUDA_EMULATED)
#define LAMINA_DEVICE
#else
#error "LAMINA_WITH_CUDA needs nvcc: compile this file as CUDA, with a .cu name or -x cu"
#endif

namespace lamina::detail::cuda {

#if defined(__CUDACC__)

template <class Functor>
void launch_each(cudaStream_t stream, Index count, const Functor& functor) {
  try {
    thrust::for_each_n(thrust::cuda::par_nosync.on(stream), thrust::counting_iterator<Index>(0),
                       count, functor);
  } catch (const thrust::system_error& error) {
    cudaGetLastError();
    fail("starting a kernel failed: ", error.what());
  }
}

template <class Kernel>
__global__ void run_block(Kernel kernel) {
  extern __shared__ double shared[];
  kernel(Index{blockIdx.x}, static_cast<int>(threadIdx.x), shared);
}

template <class Kernel>
void launch_blocks(cudaStream_t stream, Index blocks, int threads, std::size_t shared_bytes,
                   const Kernel& kernel) {
  run_block<<<static_cast<unsigned>(blocks), static_cast<unsigned>(threads), shared_bytes,
              stream>>>(kernel);
}

#endif

// Calls functor(i) for each i, in a thread of its own.
template <class Functor>
void for_each_index(Index count, const Functor& functor) {
  if (count == 0) return;
  const Turn turn;
  launch_each(turn->stream, count, functor);
  check(cudaGetLastError(), "starting a kernel");
}

inline constexpr int block_threads = 256;

// Calls kernel(block, thread, shared memory) in each thread of each block.
template <class Kernel>
void for_each_block(Index blocks, std::size_t shared_bytes, const Kernel& kernel) {
  constexpr Index most_blocks = (Index{1} << 31) - 1;
  if (blocks == 0) return;
  if (blocks > most_blocks) fail("a kernel cannot have ", blocks, " blocks");
  const Turn turn;
  launch_blocks(turn->stream, blocks, block_threads, shared_bytes, kernel);
  check(cudaGetLastError(), "starting a kernel");
}

}  // namespace lamina::detail::cuda

#endif  // LAMINA_BACKEND_CUDA_LAUNCH_HPP

namespace lamina::detail::cuda {

// One element of a reduction.
struct Place {
  Index line;
  Index position;  // along the line
  Index at;        // in the array
};

// What to reduce: the State of no elements, the state of one, how to merge two, and what to do with
// a line's.
template <class J>
concept Job = requires(const J& job, typename J::State state, Place place) {
  { job.start() } -> std::same_as<typename J::State>;
  { job.take(place) } -> std::same_as<typename J::State>;
  { job.merge(state, state) } -> std::same_as<typename J::State>;
  job.finish(place.line, state);
};

// A job that then visits each element again, with its line's state.
template <class J>
concept Spreading =
    requires(const J& job, typename J::State state, Place place) { job.spread(place, state); };

// A block has `depth` threads for each of its lines. A line is cut into `splits`, whose states go
// to `partials`, when there are too few lines to fill the GPU.
template <Job J>
struct ReduceLines {
  using State = typename J::State;

  J job;
  Lines lines;
  int depth;
  Index splits;
  State* partials;

  LAMINA_DEVICE void operator()(Index block, int thread, void* shared) const {
    // Neighbouring threads read neighbouring memory.
    const int width = block_threads / depth;
    const bool across = lines.inner > 1;
    const int rank = across ? thread / width : thread % depth;
    const Index line = block / splits * width + (across ? thread % width : thread / depth);
    const Index first = line / lines.inner * lines.length * lines.inner + line % lines.inner;
    // A thread beyond the last line has no elements, but must still reach the barriers.
    const bool busy = line < lines.outer * lines.inner;
    const Range mine = share_of(busy ? lines.length : 0, block % splits, splits);

    State state = job.start();
    for (Index i = mine.begin + rank; i < mine.end; i += depth) {
      state = job.merge(state, job.take({line, i, first + i * lines.inner}));
    }
    if (depth > 1)
      state = gather(state, static_cast<State*>(shared) + thread, rank, across ? width : 1);

    if (busy && rank == 0) {
      if (splits > 1) {
        partials[line * splits + block % splits] = state;
      } else {
        job.finish(line, state);
      }
    }
    if constexpr (Spreading<J>) {
      for (Index i = mine.begin + rank; i < mine.end; i += depth) {
        job.spread({line, i, first + i * lines.inner}, state);
      }
    }
  }

  // Merges the states of a line's threads, which are `step` apart, in a tree. Each gets the result.
  LAMINA_DEVICE State gather(State state, State* slot, int rank, int step) const {
    *slot = state;
    for (int half = depth / 2; half > 0; half /= 2) {
      __syncthreads();
      if (rank < half) *slot = job.merge(*slot, slot[half * step]);
    }
    __syncthreads();
    return slot[-rank * step];
  }
};

// The second stage of a job whose lines were split.
template <Job J>
struct MergePartials {
  using State = typename J::State;

  J job;
  const State* partials;

  LAMINA_DEVICE State start() const { return job.start(); }
  LAMINA_DEVICE State take(Place place) const { return partials[place.at]; }
  LAMINA_DEVICE State merge(State a, State b) const { return job.merge(a, b); }
  LAMINA_DEVICE void finish(Index line, State state) const { job.finish(line, state); }
};

// Fewer elements for a thread would not repay the barriers.
inline constexpr Index least_for_a_thread = 8;

inline int depth_for(Lines lines) {
  constexpr Index warp = 32;
  const auto width = std::bit_ceil(to_size((std::min)(lines.inner, warp)));
  const auto useful = std::bit_ceil(to_size(divide_up(lines.length, least_for_a_thread)));
  return static_cast<int>((std::min)(useful, block_threads / width));
}

inline Index blocks_for(Lines lines) {
  return divide_up(lines.outer * lines.inner, block_threads / depth_for(lines));
}

template <Job J>
void reduce_in(Lines lines, const J& job, Index splits, typename J::State* partials) {
  for_each_block(blocks_for(lines) * splits, block_threads * sizeof(typename J::State),
                 ReduceLines<J>{job, lines, depth_for(lines), splits, partials});
}

template <Job J>
void reduce_lines(Lines lines, const J& job) {
  using State = typename J::State;
  static_assert(alignof(State) <= alignof(double));
  const Index count = lines.outer * lines.inner;
  if (count == 0) return;
  if constexpr (Spreading<J>) {
    reduce_in(lines, job, 1, nullptr);
  } else {
    constexpr Index enough_blocks = 512;
    const Index splits = (std::max)(
        Index{1}, (std::min)({enough_blocks / blocks_for(lines),
                              lines.length / (depth_for(lines) * least_for_a_thread),
                              static_cast<Index>(scratch_bytes / sizeof(State)) / count}));
    const Turn turn;
    auto* partials = reinterpret_cast<State*>(turn->partial_sums());
    reduce_in(lines, job, splits, partials);
    if (splits > 1) {
      reduce_in({.outer = count, .length = splits}, MergePartials<J>{job, partials}, 1, nullptr);
    }
  }
}

// The start and the merge of a job whose state is a sum.
template <class S>
struct Summing {
  using State = S;

  LAMINA_DEVICE State start() const { return {}; }
  LAMINA_DEVICE State merge(State a, State b) const { return a + b; }
};

}  // namespace lamina::detail::cuda

#endif  // LAMINA_BACKEND_CUDA_REDUCE_LINES_HPP

namespace lamina::detail {
namespace cuda {

struct TwoSums {
  double first = 0;
  double second = 0;

  LAMINA_DEVICE TwoSums operator+(TwoSums other) const {
    return {first + other.first, second + other.second};
  }
};

template <concepts::Scalar T>
LAMINA_DEVICE void set_statistics(const BatchNormOperands<T>& op, Index c, double mean,
                                  double variance) {
  op.statistics[c] = static_cast<T>(mean);
  op.statistics[op.channels + c] = static_cast<T>(1 / std::sqrt(variance + op.eps));
}

template <concepts::Scalar T>
struct UseRunningStatistics {
  BatchNormOperands<T> op;

  LAMINA_DEVICE void operator()(Index c) const {
    set_statistics(op, c, op.running_mean[c], op.running_var[c]);
  }
};

// Sums relative to the first row, so that a large mean cannot swamp the variance.
template <concepts::Scalar T>
struct MeasureBatch : Summing<TwoSums> {
  BatchNormOperands<T> op;

  LAMINA_DEVICE TwoSums take(Place place) const {
    const double offset = double{op.x[place.at]} - double{op.x[place.line]};
    return {offset, offset * offset};
  }

  LAMINA_DEVICE void finish(Index c, TwoSums sums) const {
    const auto rows = static_cast<double>(op.rows);
    const double mean = double{op.x[c]} + sums.first / rows;
    const double squares = maximum(sums.second - sums.first * (sums.first / rows), 0.0);
    set_statistics(op, c, mean, squares / rows);
    blend(op.running_mean[c], mean);
    blend(op.running_var[c], squares / (rows - 1));
    if (c == 0) ++*op.batches;
  }

  LAMINA_DEVICE void blend(T& running, double batch) const {
    running = static_cast<T>((1 - op.momentum) * double{running} + op.momentum * batch);
  }
};

template <concepts::Scalar T>
struct Normalise {
  BatchNormOperands<T> op;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index c = i % op.channels;
    const T scale = op.statistics[op.channels + c] * op.weight[c];
    T value = (op.x[i] - op.statistics[c]) * scale + op.bias[c];
    if (op.residual != nullptr) value += op.residual[i];
    op.y[i] = activate(op.activation, value);
  }
};

// The gradient before the activation. Without one the output is not kept, and not needed.
template <concepts::Scalar T>
LAMINA_DEVICE T inner_gradient(const BatchNormOperands<T>& op, Index i) {
  if (op.activation == Activation::none) return op.dy[i];
  return activation_gradient(op.activation, op.y[i], op.dy[i]);
}

// With g that gradient and z the normalised input, `means` gets mean(g), then mean(g z) /
// deviation.
template <concepts::Scalar T>
struct SumGradients : Summing<TwoSums> {
  BatchNormOperands<T> op;
  double share;
  T* means;

  LAMINA_DEVICE TwoSums take(Place place) const {
    const double g = inner_gradient(op, place.at);
    return {g, g * double{op.x[place.at] - op.statistics[place.line]}};
  }

  LAMINA_DEVICE void finish(Index c, TwoSums sums) const {
    const double reciprocal = op.statistics[op.channels + c];
    if (op.dbias != nullptr) op.dbias[c] += static_cast<T>(sums.first);
    if (op.dweight != nullptr) op.dweight[c] += static_cast<T>(sums.second * reciprocal);
    means[c] = static_cast<T>(sums.first * share);
    means[op.channels + c] = static_cast<T>(sums.second * reciprocal * share * reciprocal);
  }
};

// dx = weight / deviation * (g - mean(g) - z mean(g z))
template <concepts::Scalar T>
struct PassGradients {
  BatchNormOperands<T> op;
  const T* means;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index c = i % op.channels;
    const T g = inner_gradient(op, i);
    if (op.dresidual != nullptr) op.dresidual[i] = g;
    if (op.dx == nullptr) return;
    const T trend = (op.x[i] - op.statistics[c]) * means[op.channels + c] + means[c];
    op.dx[i] = (g - trend) * (op.statistics[op.channels + c] * op.weight[c]);
  }
};

}  // namespace cuda

template <concepts::Scalar T>
struct BatchNormalisation<Cuda, T> {
  using Operands = BatchNormOperands<T>;

  static std::size_t workspace(Queue<Cuda> queue, Index channels) {
    queue.workspace.take<T>(2 * channels);
    return queue.workspace.used();
  }

  static void forward(Queue<Cuda> /*queue*/, const Operands& op) {
    if (measures(op)) {
      cuda::reduce_lines(columns(op), cuda::MeasureBatch<T>{{}, op});
    } else {
      cuda::for_each_index(op.channels, cuda::UseRunningStatistics<T>{op});
    }
    cuda::for_each_index(op.rows * op.channels, cuda::Normalise<T>{op});
  }

  static void backward(Queue<Cuda> queue, const Operands& op) {
    T* means = queue.workspace.take<T>(2 * op.channels);
    // Running statistics do not depend on the input, so they add no terms.
    const double share = measures(op) ? 1 / static_cast<double>(op.rows) : 0;
    cuda::reduce_lines(columns(op), cuda::SumGradients<T>{{}, op, share, means});
    if (op.dx == nullptr && op.dresidual == nullptr) return;
    cuda::for_each_index(op.rows * op.channels, cuda::PassGradients<T>{op, means});
  }

 private:
  static bool measures(const Operands& op) { return op.use_batch && op.rows > 1; }
  static Lines columns(const Operands& op) { return {.length = op.rows, .inner = op.channels}; }
};

}  // namespace lamina::detail

#endif  // LAMINA_BACKEND_CUDA_BATCH_NORM_HPP

// ---- lamina/backend/cuda/convolution.hpp ----
#ifndef LAMINA_BACKEND_CUDA_CONVOLUTION_HPP
#define LAMINA_BACKEND_CUDA_CONVOLUTION_HPP

// Chooses how the GPU convolves.

// ---- lamina/backend/cuda/unfolded_convolution.hpp ----
#ifndef LAMINA_BACKEND_CUDA_UNFOLDED_CONVOLUTION_HPP
#define LAMINA_BACKEND_CUDA_UNFOLDED_CONVOLUTION_HPP

// Convolution as im2col and a matrix product. Each output pixel's window becomes a row of a matrix,
// some pixels at a time, so that the workspace is bounded whatever the batch and the image are.

#include <algorithm>
#include <cstddef>

// ---- lamina/backend/cuda/matrices.hpp ----
#ifndef LAMINA_BACKEND_CUDA_MATRICES_HPP
#define LAMINA_BACKEND_CUDA_MATRICES_HPP

// Matrix products through cuBLAS, with row sums and transposition.

#include <algorithm>
#include <concepts>
#include <limits>

// ---- lamina/backend/cuda/reduction.hpp ----
#ifndef LAMINA_BACKEND_CUDA_REDUCTION_HPP
#define LAMINA_BACKEND_CUDA_REDUCTION_HPP

// The seam's reductions and sums, as jobs for reduce_lines.

// ---- lamina/backend/cuda/elementwise.hpp ----
#ifndef LAMINA_BACKEND_CUDA_ELEMENTWISE_HPP
#define LAMINA_BACKEND_CUDA_ELEMENTWISE_HPP

// Runs the same functors as the CPU does, with one element in each thread.

#include <cstddef>
#include <type_traits>
#include <utility>

namespace lamina::detail {
namespace cuda {

// An element in a register, which goes back at the end of the expression if its array is not const.
template <concepts::ViewElement T>
struct Operand {
  LAMINA_DEVICE explicit Operand(T* element) : home(element), value(*element) {}
  LAMINA_DEVICE ~Operand() {
    if constexpr (!std::is_const_v<T>) *home = value;
  }
  Operand(const Operand&) = delete;
  Operand& operator=(const Operand&) = delete;

  LAMINA_DEVICE std::remove_const_t<T>& operator*() { return value; }

  T* home;
  std::remove_const_t<T> value;
};

template <std::size_t I, concepts::ViewElement T>
struct Array {
  T* data;
};

// Several arrays as plain data, which a kernel's argument has to be and a std::tuple is not.
template <class Numbers, concepts::ViewElement... T>
struct NumberedArrays;
template <std::size_t... I, concepts::ViewElement... T>
struct NumberedArrays<std::index_sequence<I...>, T...> : Array<I, T>... {
  explicit NumberedArrays(T*... arrays) : Array<I, T>{arrays}... {}

  // functor(element `at` of each array)
  template <class Functor>
  LAMINA_DEVICE auto call(const Functor& functor, Index at) const {
    return functor(*Operand<T>{Array<I, T>::data + at}...);
  }

  template <class R>
  LAMINA_DEVICE auto take(const R& reducer, Index position, Index at) const {
    return reducer.take(position, Array<I, T>::data[at]...);
  }
};
template <concepts::ViewElement... T>
using Arrays = NumberedArrays<std::index_sequence_for<T...>, T...>;

template <class Functor, class Operands>
struct EachElement {
  Functor functor;
  Operands arrays;

  LAMINA_DEVICE void operator()(Index i) const { arrays.call(functor, i); }
};

}  // namespace cuda

template <>
struct Elementwise<Cuda> {
  template <class Functor, concepts::ViewElement... T>
  static void apply(Queue<Cuda> /*queue*/, Index count, const Functor& functor, T*... arrays) {
    using Operands = cuda::Arrays<T...>;
    cuda::for_each_index(count, cuda::EachElement<Functor, Operands>{functor, Operands{arrays...}});
  }
};

template <>
struct Positionwise<Cuda> {
  template <std::invocable<Index> Functor>
  static void apply(Queue<Cuda> /*queue*/, Index count, const Functor& functor) {
    cuda::for_each_index(count, functor);
  }
};

}  // namespace lamina::detail

#endif  // LAMINA_BACKEND_CUDA_ELEMENTWISE_HPP

namespace lamina::detail {
namespace cuda {

template <class R, class Operands>
struct RunReducer {
  using State = typename R::State;

  R reducer;
  Operands arrays;
  Index length;
  typename R::Result* results;

  LAMINA_DEVICE State start() const { return reducer.start(); }
  LAMINA_DEVICE State take(Place place) const {
    return arrays.take(reducer, place.position, place.at);
  }
  LAMINA_DEVICE State merge(State a, State b) const { return reducer.merge(a, b); }
  LAMINA_DEVICE void finish(Index line, State state) const {
    results[line] = reducer.finish(state, length);
  }
};

template <class Functor, class Operands>
struct SumResults : Summing<double> {
  Functor functor;
  Operands arrays;
  Index count;
  Score* score;

  LAMINA_DEVICE double take(Place place) const { return arrays.call(functor, place.at); }
  LAMINA_DEVICE void finish(Index /*line*/, double sum) const {
    *score = {.loss = sum, .weight = static_cast<double>(count)};
  }
};

}  // namespace cuda

template <>
struct Reduction<Cuda> {
  template <class R, concepts::Element... T>
    requires Reducer<R, T...>
  static void along(Queue<Cuda> /*queue*/, Lines lines, const R& reducer,
                    typename R::Result* results, const T*... arrays) {
    using Operands = cuda::Arrays<const T...>;
    cuda::reduce_lines(
        lines, cuda::RunReducer<R, Operands>{reducer, Operands{arrays...}, lines.length, results});
  }

  template <class R, concepts::Element... T>
    requires Reducer<R, T...>
  static typename R::Result whole(Queue<Cuda> queue, Index count, const R& reducer,
                                  const T*... arrays) {
    using Result = typename R::Result;
    return Queue<Cuda>::fetch<Result>(
        [&](Result* result) { along(queue, {.length = count}, reducer, result, arrays...); });
  }
};

template <>
struct Summation<Cuda> {
  template <class Functor, concepts::ViewElement... T>
  static void sum_of(Queue<Cuda> /*queue*/, Index count, const Functor& functor, Score* score,
                     T*... arrays) {
    using Operands = cuda::Arrays<T...>;
    cuda::reduce_lines({.length = count}, cuda::SumResults<Functor, Operands>{
                                              {}, functor, Operands{arrays...}, count, score});
  }
};

}  // namespace lamina::detail

#endif  // LAMINA_BACKEND_CUDA_REDUCTION_HPP

namespace lamina::detail {
namespace cuda {

inline int blas_size(Index size) {
  if (size > (std::numeric_limits<int>::max)()) fail("cuBLAS cannot take an extent of ", size);
  return static_cast<int>(size);
}

// cuBLAS is column-major, so it sees a row-major matrix as its transpose.
struct Transposed {
  cublasOperation_t operation;
  int leading;

  template <concepts::ViewElement T>
  static Transposed of(const Matrix<T>& m) {
    // The stride of an axis of one element is arbitrary, and cuBLAS still checks it.
    const bool by_rows = m.column_stride == 1 && (m.rows == 1 || m.row_stride >= m.columns);
    if (by_rows) return {CUBLAS_OP_N, blas_size((std::max)(m.row_stride, m.columns))};
    return {CUBLAS_OP_T, blas_size((std::max)(m.column_stride, m.rows))};
  }
};

template <concepts::Scalar T>
cublasComputeType_t compute_type(Precision precision) {
  if (std::same_as<T, double>) return CUBLAS_COMPUTE_64F;
  if (precision == Precision::full) return CUBLAS_COMPUTE_32F;
  return precision == Precision::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F_FAST_16BF;
}

// c = a b, as c^T = b^T a^T.
template <concepts::Scalar T>
void gemm(Precision precision, const Matrix<const T>& a, const Matrix<const T>& b,
          const Matrix<T>& c, bool accumulate) {
  constexpr cudaDataType type = std::same_as<T, double> ? CUDA_R_64F : CUDA_R_32F;
  const Transposed left = Transposed::of(b);
  const Transposed right = Transposed::of(a);
  const T alpha = 1;
  const T beta = accumulate ? 1 : 0;
  const Turn turn;
  check(cublasGemmEx(turn->blas, left.operation, right.operation, blas_size(c.columns),
                     blas_size(c.rows), blas_size(a.columns), &alpha, b.data, type, left.leading,
                     a.data, type, right.leading, &beta, c.data, type,
                     blas_size((std::max)(c.row_stride, c.columns)), compute_type<T>(precision),
                     CUBLAS_GEMM_DEFAULT),
        "cublasGemmEx");
}

// c = activation(c + bias), where c counts as zero unless it is `written`.
template <concepts::Scalar T>
struct Finish {
  Matrix<T> c;
  Epilogue<T> epilogue;
  bool written;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index column = i % c.columns;
    T& element = c.data[i / c.columns * c.row_stride + column];
    const T bias = epilogue.bias != nullptr ? epilogue.bias[column] : T(0);
    element = activate(epilogue.activation, (written ? element : T(0)) + bias);
  }
};

template <concepts::Scalar T>
struct AddRows : Summing<double> {
  Matrix<const T> a;
  T* sums;

  LAMINA_DEVICE double take(Place place) const {
    return a.data[place.position * a.row_stride + place.line];
  }
  LAMINA_DEVICE void finish(Index column, double sum) const { sums[column] += static_cast<T>(sum); }
};

template <concepts::Scalar T>
struct Transpose {
  const T* in;
  T* out;
  Index rows;
  Index columns;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index within = i % (rows * columns);
    out[i] = in[i - within + within % rows * columns + within / rows];
  }
};

}  // namespace cuda

template <concepts::Scalar T>
struct Matrices<Cuda, T> {
  static std::size_t workspace(Queue<Cuda> queue) { return queue.workspace.used(); }

  static void multiply(Queue<Cuda> queue, const Matrix<const T>& a, const Matrix<const T>& b,
                       const Matrix<T>& c, const Epilogue<T>& epilogue) {
    if (c.rows == 0 || c.columns == 0) return;
    const bool empty = a.columns == 0;
    if (!empty) cuda::gemm(queue.precision, a, b, c, epilogue.accumulate);
    if (empty || epilogue.bias != nullptr || epilogue.activation != Activation::none) {
      cuda::for_each_index(c.rows * c.columns,
                           cuda::Finish<T>{c, epilogue, !empty || epilogue.accumulate});
    }
  }

  static void add_rows(Queue<Cuda> /*queue*/, const Matrix<const T>& a, T* sums) {
    cuda::reduce_lines({.length = a.rows, .inner = a.columns}, cuda::AddRows<T>{{}, a, sums});
  }

  static void transpose(Queue<Cuda> /*queue*/, const T* in, T* out, Index count, Index rows,
                        Index columns) {
    cuda::for_each_index(count * rows * columns, cuda::Transpose<T>{in, out, rows, columns});
  }
};

}  // namespace lamina::detail

#endif  // LAMINA_BACKEND_CUDA_MATRICES_HPP

namespace lamina::detail::cuda {

// The geometry is a template argument, so that the divisions are by constants.
template <concepts::Scalar T, Geometry G>
struct Unfold {
  const T* x;
  T* windows;
  Index first_pixel;

  LAMINA_DEVICE void operator()(Index i) const {
    constexpr Geometry g = G;
    constexpr Index run = g.x.kernel * g.in_channels;
    const Index pixel = first_pixel + i / g.depth();
    const Index tap = i % g.depth();
    const Index sample = pixel / (g.y.out() * g.x.out());
    const Index row = pixel / g.x.out() % g.y.out() * g.y.stride - g.y.padding + tap / run;
    const Index along = (pixel % g.x.out() * g.x.stride - g.x.padding) * g.in_channels + tap % run;
    const bool inside = row >= 0 && row < g.y.in && along >= 0 && along < g.x.in * g.in_channels;
    windows[i] = inside ? x[(sample * g.y.in + row) * g.x.in * g.in_channels + along] : T(0);
  }
};

// The reverse. Each input adds up the windows that it is in, so no two threads write to one place.
template <concepts::Scalar T, Geometry G>
struct FoldBack {
  const T* windows;
  T* dx;
  Range pixels;
  Index first_input;

  LAMINA_DEVICE void operator()(Index offset) const {
    constexpr Geometry g = G;
    const Index i = first_input + offset;
    const Index sample = i / g.in_size();
    const Index row = i / (g.x.in * g.in_channels) % g.y.in;
    const Index column = i / g.in_channels % g.x.in;
    const Range rows = g.y.windows_over(row);
    const Range columns = g.x.windows_over(column);
    T sum = 0;
    for (Index y = rows.begin; y < rows.end; ++y) {
      for (Index x = columns.begin; x < columns.end; ++x) {
        const Index pixel = (sample * g.y.out() + y) * g.x.out() + x;
        if (pixel < pixels.begin || pixel >= pixels.end) continue;
        const Index tap = (row + g.y.padding - y * g.y.stride) * g.x.kernel +
                          (column + g.x.padding - x * g.x.stride);
        sum +=
            windows[(pixel - pixels.begin) * g.depth() + tap * g.in_channels + i % g.in_channels];
      }
    }
    dx[i] += sum;
  }
};

template <concepts::Scalar T, Geometry G, std::size_t Budget = std::size_t{128} << 20U>
class UnfoldedConvolution {
 public:
  static std::size_t workspace(Queue<Cuda> queue, Index batch, bool training) {
    const Scratch scratch{queue, batch, training};
    return queue.workspace.used();
  }

  static void forward(Queue<Cuda> queue, const ConvolutionOperands<T>& op) {
    const Scratch scratch{queue, op.batch, false};
    for_each_chunk(op.batch, [&](Range pixels) {
      multiply<Cuda, T>(queue, unfold(op.x, pixels, scratch.windows), weights(op.weight),
                        outputs(op.y, pixels), {.bias = op.bias, .activation = op.activation});
    });
  }

  // With dz the gradient before the activation: dweight += windows^T dz, and dwindows = dz
  // weight^T.
  static void backward(Queue<Cuda> queue, const ConvolutionOperands<T>& op) {
    const Scratch scratch{queue, op.batch, true};
    if (op.dx != nullptr && !pointwise) {
      Memory<Cuda>::zero(op.dx, sizeof(T) * to_size(op.batch * G.in_size()));
    }
    for_each_chunk(op.batch, [&](Range pixels) {
      Matrix<const T> dz = outputs(op.dy, pixels);
      if (op.activation != Activation::none) {
        const T* y = outputs(op.y, pixels).data;
        for_each(queue, dz.rows * dz.columns, ActivationGradient{op.activation}, scratch.dz, y,
                 dz.data);
        dz.data = scratch.dz;
      }
      if (op.dbias != nullptr) add_rows(queue, dz, op.dbias);
      if (op.dweight != nullptr) {
        multiply<Cuda, T>(queue, unfold(op.x, pixels, scratch.windows).transposed(), dz,
                          weights(op.dweight), {.accumulate = true});
      }
      if (op.dx == nullptr) return;
      T* dwindows = pointwise ? op.dx + pixels.begin * G.depth() : scratch.windows;
      multiply<Cuda, T>(queue, dz, weights(op.weight).transposed(),
                        {dwindows, pixels.size(), G.depth()});
      if constexpr (!pointwise) fold_back(dwindows, pixels, op.dx);
    });
  }

 private:
  static constexpr Index sample_pixels = G.y.out() * G.x.out();
  // Then the input is its own matrix of windows.
  static constexpr bool pointwise =
      G.depth() == G.in_channels && G.y.stride * G.x.stride == 1 && G.y.padding + G.x.padding == 0;
  static constexpr Index chunk =
      (std::max)(Index{1}, static_cast<Index>(Budget / sizeof(T)) / (G.depth() + G.out_channels));

  struct Scratch {
    Scratch(Queue<Cuda>& queue, Index batch, bool training) {
      const Index pixels = (std::min)(Index{chunk}, batch * sample_pixels);
      windows = queue.workspace.take<T>(pointwise ? 0 : pixels * G.depth());
      dz = queue.workspace.take<T>(training ? pixels * G.out_channels : 0);
    }

    T* windows = nullptr;
    T* dz = nullptr;
  };

  static void for_each_chunk(Index batch, const std::invocable<Range> auto& body) {
    const Index pixels = batch * sample_pixels;
    const Index chunks = divide_up(pixels, chunk);
    for (Index i = 0; i < chunks; ++i) body(share_of(pixels, i, chunks));
  }

  template <concepts::ViewElement E>
  static Matrix<E> weights(E* data) {
    return {data, G.depth(), G.out_channels};
  }
  template <concepts::ViewElement E>
  static Matrix<E> outputs(E* data, Range pixels) {
    return {data + pixels.begin * G.out_channels, pixels.size(), G.out_channels};
  }

  static Matrix<const T> unfold(const T* x, Range pixels, T* windows) {
    if constexpr (pointwise) {
      return {x + pixels.begin * G.depth(), pixels.size(), G.depth()};
    } else {
      for_each_index(pixels.size() * G.depth(), Unfold<T, G>{x, windows, pixels.begin});
      return {windows, pixels.size(), G.depth()};
    }
  }

  // Visits only the rows of the input that these pixels' windows reach.
  static void fold_back(const T* dwindows, Range pixels, T* dx) {
    const auto input_under = [](Index pixel, Index tap) {
      const Index row = pixel / G.x.out() % G.y.out() * G.y.stride - G.y.padding + tap;
      const Index rows_before = pixel / sample_pixels * G.y.in + std::clamp(row, Index{0}, G.y.in);
      return rows_before * G.x.in * G.in_channels;
    };
    const Index first = input_under(pixels.begin, 0);
    const Index end = input_under(pixels.end - 1, G.y.kernel);
    for_each_index(end - first, FoldBack<T, G>{dwindows, dx, pixels, first});
  }
};

}  // namespace lamina::detail::cuda

#endif  // LAMINA_BACKEND_CUDA_UNFOLDED_CONVOLUTION_HPP

#if defined(LAMINA_WITH_CUDNN)

// ---- lamina/backend/cuda/cudnn_convolution.hpp ----
#ifndef LAMINA_BACKEND_CUDA_CUDNN_CONVOLUTION_HPP
#define LAMINA_BACKEND_CUDA_CUDNN_CONVOLUTION_HPP

// Convolution through cuDNN, some samples at a time. Whatever pass cuDNN declines is unfolded.

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <limits>

// ---- lamina/backend/cuda/cudnn.hpp ----
#ifndef LAMINA_BACKEND_CUDA_CUDNN_HPP
#define LAMINA_BACKEND_CUDA_CUDNN_HPP

// cuDNN's three passes of a convolution: how each is described, chosen and started.

#include <cudnn.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>

static_assert(CUDNN_MAJOR >= 9, "LAMINA_WITH_CUDNN needs cuDNN 9 or later");

namespace lamina::detail::cuda::dnn {

inline void check(cudnnStatus_t status, std::string_view call) {
  if (status != CUDNN_STATUS_SUCCESS) fail(call, " failed: ", cudnnGetErrorString(status));
}

// False if cuDNN declines the work. Any other failure throws.
inline bool accepted(cudnnStatus_t status, std::string_view call) {
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) return false;
  check(status, call);
  return true;
}

// A convolution of some samples, whose extents all fit in an int.
struct Problem {
  Geometry g;
  Index samples;
  cudnnDataType_t type;
  cudnnMathType_t math;
  std::size_t most_bytes;  // of workspace

  using Key = std::array<Index, 14>;
  Key key() const {
    return {samples,        g.y.in,
            g.y.kernel,     g.y.stride,
            g.y.padding,    g.x.in,
            g.x.kernel,     g.x.stride,
            g.x.padding,    g.in_channels,
            g.out_channels, type,
            math,           static_cast<Index>(most_bytes)};
  }
};

// The one handle, and descriptors that each call fills in anew. It is used only during a Turn.
struct Context {
  cudnnHandle_t handle = nullptr;
  cudnnTensorDescriptor_t x = nullptr;
  cudnnTensorDescriptor_t y = nullptr;
  cudnnFilterDescriptor_t filter = nullptr;
  cudnnConvolutionDescriptor_t convolution = nullptr;

  // Like the Runtime, it is never destroyed.
  static const Context& describing(const Turn& turn, const Problem& problem) {
    static Context context;
    if (context.convolution == nullptr) context.start();
    check(cudnnSetStream(context.handle, turn->stream), "cudnnSetStream");
    context.describe(problem);
    return context;
  }

 private:
  // After a failure, another call goes on from where this one stopped.
  LAMINA_COLD void start() {
    create(cudnnCreate, handle, "cudnnCreate");
    create(cudnnCreateTensorDescriptor, x, "cudnnCreateTensorDescriptor");
    create(cudnnCreateTensorDescriptor, y, "cudnnCreateTensorDescriptor");
    create(cudnnCreateFilterDescriptor, filter, "cudnnCreateFilterDescriptor");
    create(cudnnCreateConvolutionDescriptor, convolution, "cudnnCreateConvolutionDescriptor");
  }

  template <class Object>
  static void create(cudnnStatus_t (*make)(Object**), Object*& object, std::string_view call) {
    if (object != nullptr) return;
    Object* made = nullptr;
    check(make(&made), call);
    object = made;
  }

  void describe(const Problem& p) const {
    const auto n = [](Index extent) { return static_cast<int>(extent); };
    const Geometry& g = p.g;
    check(cudnnSetTensor4dDescriptor(x, CUDNN_TENSOR_NHWC, p.type, n(p.samples), n(g.in_channels),
                                     n(g.y.in), n(g.x.in)),
          "cudnnSetTensor4dDescriptor");
    check(cudnnSetTensor4dDescriptor(y, CUDNN_TENSOR_NHWC, p.type, n(p.samples), n(g.out_channels),
                                     n(g.y.out()), n(g.x.out())),
          "cudnnSetTensor4dDescriptor");
    check(cudnnSetFilter4dDescriptor(filter, p.type, CUDNN_TENSOR_NHWC, n(g.out_channels),
                                     n(g.in_channels), n(g.y.kernel), n(g.x.kernel)),
          "cudnnSetFilter4dDescriptor");
    check(
        cudnnSetConvolution2dDescriptor(convolution, n(g.y.padding), n(g.x.padding), n(g.y.stride),
                                        n(g.x.stride), 1, 1, CUDNN_CROSS_CORRELATION, p.type),
        "cudnnSetConvolution2dDescriptor");
    check(cudnnSetConvolutionMathType(convolution, p.math), "cudnnSetConvolutionMathType");
  }
};

// Each pass has two inputs and an output, whose descriptors are its `operands`. An algorithm is
// `plain` if it adds up the products themselves, in a fixed order. Those that go through Winograd's
// or Fourier's transform round more, and spread a NaN to outputs that do not depend on it.
struct Forward {
  using Ranked = cudnnConvolutionFwdAlgoPerf_t;
  static constexpr std::string_view name = "cudnnConvolutionForward";
  static constexpr auto rank = cudnnGetConvolutionForwardAlgorithm_v7;
  static constexpr auto measure = cudnnGetConvolutionForwardWorkspaceSize;
  static constexpr auto run = cudnnConvolutionForward;

  static auto operands(const Context& c) { return std::tuple{c.x, c.filter, c.y}; }
  static bool plain(cudnnConvolutionFwdAlgo_t id) { return id <= CUDNN_CONVOLUTION_FWD_ALGO_GEMM; }
};

struct BackwardData {
  using Ranked = cudnnConvolutionBwdDataAlgoPerf_t;
  static constexpr std::string_view name = "cudnnConvolutionBackwardData";
  static constexpr auto rank = cudnnGetConvolutionBackwardDataAlgorithm_v7;
  static constexpr auto measure = cudnnGetConvolutionBackwardDataWorkspaceSize;
  static constexpr auto run = cudnnConvolutionBackwardData;

  static auto operands(const Context& c) { return std::tuple{c.filter, c.y, c.x}; }
  static bool plain(cudnnConvolutionBwdDataAlgo_t id) {
    return id == CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
  }
};

struct BackwardFilter {
  using Ranked = cudnnConvolutionBwdFilterAlgoPerf_t;
  static constexpr std::string_view name = "cudnnConvolutionBackwardFilter";
  static constexpr auto rank = cudnnGetConvolutionBackwardFilterAlgorithm_v7;
  static constexpr auto measure = cudnnGetConvolutionBackwardFilterWorkspaceSize;
  static constexpr auto run = cudnnConvolutionBackwardFilter;

  static auto operands(const Context& c) { return std::tuple{c.x, c.y, c.filter}; }
  static bool plain(cudnnConvolutionBwdFilterAlgo_t id) {
    return id == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1;
  }
};

template <class Pass>
struct Algorithm {
  decltype(Pass::Ranked::algo) id;
  std::size_t bytes;
};

// The heuristics' favourite among the plain algorithms that fit. Nothing is timed, so every run
// chooses the same one.
template <class Pass>
LAMINA_COLD std::optional<Algorithm<Pass>> choose(const Context& c, std::size_t most_bytes) {
  const auto [a, b, out] = Pass::operands(c);
  const std::string call = text("choosing an algorithm for ", Pass::name);
  constexpr int most = 16;  // each algorithm may be listed with and without tensor cores
  std::array<typename Pass::Ranked, most> ranking{};
  int count = 0;
  if (!accepted(Pass::rank(c.handle, a, b, c.convolution, out, most, &count, ranking.data()), call))
    return std::nullopt;

  for (const auto& entry : std::span{ranking}.first(to_size(count))) {
    const bool usable =
        entry.status == CUDNN_STATUS_SUCCESS && entry.determinism == CUDNN_DETERMINISTIC;
    if (!usable || !Pass::plain(entry.algo)) continue;
    // The entry's own size may be for another math type, which would round more than we allow.
    std::size_t bytes = 0;
    const auto status = Pass::measure(c.handle, a, b, c.convolution, out, entry.algo, &bytes);
    if (accepted(status, call) && bytes <= most_bytes) return Algorithm<Pass>{entry.algo, bytes};
  }
  return std::nullopt;
}

// Asks cuDNN only the first time.
template <class Pass>
std::optional<Algorithm<Pass>> algorithm_for(const Problem& problem) {
  const Turn turn;
  static auto* const choices = new std::map<Problem::Key, std::optional<Algorithm<Pass>>>;
  if (const auto known = choices->find(problem.key()); known != choices->end())
    return known->second;
  const auto chosen = choose<Pass>(Context::describing(turn, problem), problem.most_bytes);
  choices->emplace(problem.key(), chosen);
  return chosen;
}

// What cuDNN's vectorised kernels need, and a view of some samples may lack.
inline constexpr std::size_t operand_alignment = 16;

// Overwrites `out`, or returns false if cuDNN cannot. An algorithm that fits in the workspace of
// cuBLAS borrows it, and a larger one uses `room`.
template <class Pass, concepts::Scalar T>
bool run(const Problem& problem, const T* a, const T* b, T* out, std::byte* room) {
  for (const T* operand : std::array<const T*, 3>{a, b, out}) {
    if (reinterpret_cast<std::uintptr_t>(operand) % operand_alignment != 0) return false;
  }
  const Turn turn;
  const auto algorithm = algorithm_for<Pass>(problem);
  if (!algorithm) return false;
  if (algorithm->bytes <= blas_workspace_bytes) room = turn->blas_workspace();

  const Context& c = Context::describing(turn, problem);
  const auto [a_shape, b_shape, out_shape] = Pass::operands(c);
  const T one = 1;
  const T zero = 0;
  return accepted(Pass::run(c.handle, &one, a_shape, a, b_shape, b, c.convolution, algorithm->id,
                            room, algorithm->bytes, &zero, out_shape, out),
                  Pass::name);
}

}  // namespace lamina::detail::cuda::dnn

#endif  // LAMINA_BACKEND_CUDA_CUDNN_HPP

namespace lamina::detail::cuda {

// Whether cuDNN can describe even one sample. It counts a tensor's elements in an int.
constexpr bool fits_cudnn(const Geometry& g) {
  return (std::max)({g.y.padded() * g.x.padded() * g.in_channels, g.out_size(),
                     g.depth() * g.out_channels, g.y.stride, g.x.stride}) <=
         (std::numeric_limits<int>::max)();
}

// Our weights are a matrix of [tap][filter], and cuDNN's are its transpose.
template <concepts::Scalar T, Geometry G>
struct AddFilters {
  const T* filters;
  T* weights;

  LAMINA_DEVICE void operator()(Index i) const {
    constexpr Geometry g = G;
    weights[i] += filters[i % g.out_channels * g.depth() + i / g.out_channels];
  }
};

// A piece of the batch has at most `Elements` inputs or outputs, unless one sample has more.
template <concepts::Scalar T, Geometry G, Index Elements = Index{1} << 24>
class CudnnConvolution {
  using Operands = ConvolutionOperands<T>;
  using Unfolded = UnfoldedConvolution<T, G>;

 public:
  // It chooses the algorithms too, so that the passes need not. The size does not depend on them,
  // and so serves any smaller batch.
  static std::size_t workspace(Queue<Cuda> queue, Index batch, bool training) {
    for_each_piece(batch, [&](Range samples) {
      const dnn::Problem problem = problem_of(queue, samples.size());
      dnn::algorithm_for<dnn::Forward>(problem);
      if (!training) return;
      dnn::algorithm_for<dnn::BackwardData>(problem);
      dnn::algorithm_for<dnn::BackwardFilter>(problem);
    });
    const Index samples = (std::min)(batch, Index{piece});
    if (training) take_dz(queue, samples);
    const std::size_t unfolded = Unfolded::workspace(queue, samples, training);
    const Scratch scratch{queue, samples};
    return (std::max)(queue.workspace.used(), unfolded);
  }

  static void forward(Queue<Cuda> queue, const Operands& op) {
    for_each_piece(op.batch, [&](Range samples) {
      const Operands part = part_of(op, samples);
      if (!try_forward(queue, part)) Unfolded::forward(queue, part);
    });
  }

  static void backward(Queue<Cuda> queue, const Operands& op) {
    T* dz = take_dz(queue, (std::min)(op.batch, Index{piece}));
    for_each_piece(op.batch, [&](Range samples) {
      Operands rest = part_of(op, samples);
      if (op.activation != Activation::none) {
        for_each(queue, rest.batch * G.out_size(), ActivationGradient{op.activation}, dz,
                 static_cast<const T*>(rest.y), rest.dy);
        rest.dy = dz;
        rest.activation = Activation::none;
      }
      if (rest.dx != nullptr && try_input_gradient(queue, rest)) rest.dx = nullptr;
      if (rest.dweight != nullptr && try_weight_gradient(queue, rest)) rest.dweight = nullptr;
      Unfolded::backward(queue, rest);  // at least the bias
    });
  }

 private:
  static constexpr Index weights = G.depth() * G.out_channels;
  static constexpr Index fitting = Elements / (std::max)(G.in_size(), G.out_size());
  // With a multiple of this many samples, each piece is as well aligned as the first.
  static constexpr Index group = dnn::operand_alignment / sizeof(T);
  static constexpr Index piece =
      fitting >= group ? fitting / group * group : (std::max)(fitting, Index{1});

  // Enough for cuDNN to keep its operands in another layout, and partial sums of them.
  static std::size_t most_bytes(Index samples) {
    constexpr std::size_t budget = std::size_t{256} << 20U;
    const Index operands = samples * (G.in_size() + G.out_size()) + weights;
    return std::clamp(4 * sizeof(T) * to_size(operands), blas_workspace_bytes, budget);
  }

  // By default cuDNN may round floats to TF32. These calls have no way to round them to bfloat16,
  // so that precision gets TF32, which is finer.
  static dnn::Problem problem_of(Queue<Cuda> queue, Index samples) {
    constexpr bool single = std::same_as<T, float>;
    return {
        .g = G,
        .samples = samples,
        .type = single ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE,
        .math = single && queue.precision == Precision::full ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH,
        .most_bytes = most_bytes(samples)};
  }

  struct Scratch {
    Scratch(Queue<Cuda>& queue, Index samples) : filters(queue.workspace.take<T>(weights)) {
      const std::size_t bytes = most_bytes(samples);
      if (bytes <= blas_workspace_bytes) return;
      room = queue.workspace.take<std::byte>(static_cast<Index>(bytes));
    }

    T* filters;
    std::byte* room = nullptr;
  };

  // For the gradient before the activation.
  static T* take_dz(Queue<Cuda>& queue, Index samples) {
    return queue.workspace.take<T>(samples * G.out_size());
  }

  static void for_each_piece(Index batch, const std::invocable<Range> auto& body) {
    for (Index first = 0; first < batch; first += piece) {
      body(Range{.begin = first, .end = (std::min)(first + piece, batch)});
    }
  }

  static Operands part_of(Operands op, Range samples) {
    const auto skip = [&](auto*& data, Index size) {
      if (data != nullptr) data += samples.begin * size;
    };
    op.batch = samples.size();
    skip(op.x, G.in_size());
    skip(op.dx, G.in_size());
    skip(op.y, G.out_size());
    skip(op.dy, G.out_size());
    return op;
  }

  static const T* to_filters(Queue<Cuda> queue, const T* weight, T* filters) {
    Matrices<Cuda, T>::transpose(queue, weight, filters, 1, G.depth(), G.out_channels);
    return filters;
  }

  static bool try_forward(Queue<Cuda> queue, const Operands& op) {
    const Scratch scratch{queue, op.batch};
    if (!dnn::run<dnn::Forward>(problem_of(queue, op.batch), op.x,
                                to_filters(queue, op.weight, scratch.filters), op.y,
                                scratch.room)) {
      return false;
    }
    if (op.bias != nullptr || op.activation != Activation::none) {
      const Matrix<T> y{op.y, op.batch * G.y.out() * G.x.out(), G.out_channels};
      for_each_index(y.rows * y.columns,
                     Finish<T>{y, {.bias = op.bias, .activation = op.activation}, true});
    }
    return true;
  }

  static bool try_input_gradient(Queue<Cuda> queue, const Operands& op) {
    const Scratch scratch{queue, op.batch};
    return dnn::run<dnn::BackwardData>(problem_of(queue, op.batch),
                                       to_filters(queue, op.weight, scratch.filters), op.dy, op.dx,
                                       scratch.room);
  }

  static bool try_weight_gradient(Queue<Cuda> queue, const Operands& op) {
    const Scratch scratch{queue, op.batch};
    const bool done = dnn::run<dnn::BackwardFilter>(problem_of(queue, op.batch), op.x, op.dy,
                                                    scratch.filters, scratch.room);
    if (done) for_each_index(weights, AddFilters<T, G>{scratch.filters, op.dweight});
    return done;
  }
};

}  // namespace lamina::detail::cuda

#endif  // LAMINA_BACKEND_CUDA_CUDNN_CONVOLUTION_HPP

#endif

namespace lamina::detail {

template <concepts::Scalar T, Geometry G>
struct Convolution<Cuda, T, G> : cuda::UnfoldedConvolution<T, G> {};

#if defined(LAMINA_WITH_CUDNN)
template <concepts::Scalar T, Geometry G>
  requires(cuda::fits_cudnn(G))
struct Convolution<Cuda, T, G> : cuda::CudnnConvolution<T, G> {};
#endif

}  // namespace lamina::detail

#endif  // LAMINA_BACKEND_CUDA_CONVOLUTION_HPP

// ---- lamina/backend/cuda/masking.hpp ----
#ifndef LAMINA_BACKEND_CUDA_MASKING_HPP
#define LAMINA_BACKEND_CUDA_MASKING_HPP

// Dropout's masks, from the same random bits as the CPU's.

#include <cstdint>

namespace lamina::detail {
namespace cuda {

// A thread draws one block of four elements.
template <concepts::Scalar T>
struct DrawMask {
  Mask<T> mask;
  RandomSource source;

  LAMINA_DEVICE void operator()(Index i) const {
    const Index blocks = divide_up(mask.size, 4);
    const Index sample = i / blocks;
    const Index first = i % blocks * 4;
    const RandomBlock bits = source.stream().block(i % blocks, source.first_sample + sample);
    for (Index word = 0; word < 4; ++word) {
      if (first + word >= mask.size) break;
      mask.kept[sample * mask.size + first + word] = bits[to_size(word)] >= mask.threshold ? 1 : 0;
    }
  }
};

template <concepts::Scalar T>
struct ApplyMask {
  T scale;

  LAMINA_DEVICE void operator()(T& out, T in, std::uint8_t kept) const {
    out = in * (scale * static_cast<T>(kept));
  }
};

}  // namespace cuda

template <concepts::Scalar T>
struct Masking<Cuda, T> {
  static void draw(Queue<Cuda> /*queue*/, const Mask<T>& mask, const RandomSource& source) {
    cuda::for_each_index(mask.batch * divide_up(mask.size, 4), cuda::DrawMask<T>{mask, source});
  }

  static void apply(Queue<Cuda> queue, const Mask<T>& mask, const T* in, T* out) {
    const std::uint8_t* kept = mask.kept;
    for_each(queue, mask.batch * mask.size, cuda::ApplyMask<T>{mask.scale}, out, in, kept);
  }
};

}  // namespace lamina::detail

#endif  // LAMINA_BACKEND_CUDA_MASKING_HPP

// ---- lamina/backend/cuda/pooling.hpp ----
#ifndef LAMINA_BACKEND_CUDA_POOLING_HPP
#define LAMINA_BACKEND_CUDA_POOLING_HPP

// Pooling with a thread for each output. Its gradient has one for each input, which adds up the
// windows that it is in.

#include <cmath>
#include <limits>

namespace lamina::detail {
namespace cuda {

// An element of a batch of channels-last images.
struct Pixel {
  Index sample;
  Index y;
  Index x;
  Index channel;

  LAMINA_DEVICE static Pixel at(Index i, Index height, Index width, Index channels) {
    const Index pixel = i / channels;
    return {pixel / width / height, pixel / width % height, pixel % width, i % channels};
  }
};

// Padding counts, as it does in PyTorch by default.
LAMINA_DEVICE inline Index window_area(const Geometry& g, Range rows, Range columns) {
  return (g.y.adaptive > 0 ? rows.size() : g.y.kernel) *
         (g.x.adaptive > 0 ? columns.size() : g.x.kernel);
}

template <concepts::Scalar T, bool Max>
struct PoolForward {
  PoolingOperands<T> op;

  // As in PyTorch, the first of equal maxima wins, and a NaN beats everything before it.
  LAMINA_DEVICE void operator()(Index i) const {
    const Geometry& g = op.geometry;
    const Pixel out = Pixel::at(i, g.y.out(), g.x.out(), g.in_channels);
    const Range rows = g.y.window(out.y);
    const Range columns = g.x.window(out.x);
    T result = Max ? -std::numeric_limits<T>::infinity() : T(0);
    Index winner = 0;
    Index position = 0;
    for (Index y = rows.begin; y < rows.end; ++y) {
      for (Index x = columns.begin; x < columns.end; ++x, ++position) {
        const T value =
            op.x[((out.sample * g.y.in + y) * g.x.in + x) * g.in_channels + out.channel];
        if constexpr (!Max) {
          result += value;
        } else if (value > result || std::isnan(value)) {
          result = value;
          winner = position;
        }
      }
    }
    op.y[i] = Max ? result : result / static_cast<T>(window_area(g, rows, columns));
    if (Max && op.winners != nullptr) op.winners[i] = static_cast<T>(winner);
  }
};

template <concepts::Scalar T, bool Max>
struct PoolBackward {
  PoolingOperands<T> op;

  LAMINA_DEVICE void operator()(Index i) const {
    const Geometry& g = op.geometry;
    const Pixel in = Pixel::at(i, g.y.in, g.x.in, g.in_channels);
    const Range above = g.y.windows_over(in.y);
    const Range beside = g.x.windows_over(in.x);
    const Index height = g.y.out();
    const Index width = g.x.out();
    T sum = 0;
    for (Index y = above.begin; y < above.end; ++y) {
      for (Index x = beside.begin; x < beside.end; ++x) {
        const Range rows = g.y.window(y);
        const Range columns = g.x.window(x);
        const Index out = ((in.sample * height + y) * width + x) * g.in_channels + in.channel;
        if constexpr (Max) {
          const Index position = (in.y - rows.begin) * columns.size() + in.x - columns.begin;
          if (op.winners[out] == static_cast<T>(position)) sum += op.dy[out];
        } else {
          sum += op.dy[out] / static_cast<T>(window_area(g, rows, columns));
        }
      }
    }
    op.dx[i] = sum;
  }
};

}  // namespace cuda

template <concepts::Scalar T>
struct Pooling<Cuda, T> {
  using Operands = PoolingOperands<T>;

  static void max_forward(Queue<Cuda> /*queue*/, const Operands& op) { forward<true>(op); }
  static void max_backward(Queue<Cuda> /*queue*/, const Operands& op) { backward<true>(op); }
  static void average_forward(Queue<Cuda> /*queue*/, const Operands& op) { forward<false>(op); }
  static void average_backward(Queue<Cuda> /*queue*/, const Operands& op) { backward<false>(op); }

 private:
  template <bool Max>
  static void forward(const Operands& op) {
    cuda::for_each_index(op.batch * op.geometry.out_size(), cuda::PoolForward<T, Max>{op});
  }
  template <bool Max>
  static void backward(const Operands& op) {
    if (op.dx == nullptr) return;
    cuda::for_each_index(op.batch * op.geometry.in_size(), cuda::PoolBackward<T, Max>{op});
  }
};

}  // namespace lamina::detail

#endif  // LAMINA_BACKEND_CUDA_POOLING_HPP

// ---- lamina/backend/cuda/softmax.hpp ----
#ifndef LAMINA_BACKEND_CUDA_SOFTMAX_HPP
#define LAMINA_BACKEND_CUDA_SOFTMAX_HPP

// Softmax, alone and fused with cross-entropy. One reduction finds a line's largest logit and the
// sum of its exponentials together, and the same kernel then writes the line.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

namespace lamina::detail {
namespace cuda {

template <concepts::Scalar T>
struct Exponentials {
  struct State {
    double sum;  // of exp(x - highest)
    Index best;  // the first position of the highest
    T highest;
  };

  LAMINA_DEVICE State start() const {
    return {0, (std::numeric_limits<Index>::max)(), -std::numeric_limits<T>::infinity()};
  }

  LAMINA_DEVICE State of(T x, Index position) const {
    const bool usable = x < std::numeric_limits<T>::infinity();
    return {usable ? 1 : std::numeric_limits<double>::quiet_NaN(), position, x};
  }

  LAMINA_DEVICE State merge(State a, State b) const {
    const bool swap = b.highest > a.highest || (b.highest == a.highest && b.best < a.best);
    State high = swap ? b : a;
    const State low = swap ? a : b;
    if (low.highest == high.highest) {
      high.sum += low.sum;
    } else if (low.sum <= 1) {
      high.sum += low.sum * double{exp(low.highest - high.highest)};
    } else {
      // A running sum is rescaled at each new maximum, so a float's errors would pile up in it.
      high.sum += low.sum * exp(double{low.highest} - double{high.highest});
    }
    return high;
  }

  LAMINA_DEVICE T share(T x, State state) const {
    return exp(x - state.highest) / static_cast<T>(state.sum);
  }
};

template <concepts::Scalar T>
struct SoftmaxForward : Exponentials<T> {
  using typename Exponentials<T>::State;
  const T* x;
  T* y;

  LAMINA_DEVICE State take(Place place) const { return this->of(x[place.at], place.position); }
  LAMINA_DEVICE void finish(Index /*line*/, State /*state*/) const {}
  LAMINA_DEVICE void spread(Place place, State state) const {
    y[place.at] = this->share(x[place.at], state);
  }
};

// dx = y (dy - sum(y dy))
template <concepts::Scalar T>
struct SoftmaxBackward : Summing<double> {
  const T* y;
  const T* dy;
  T* dx;

  LAMINA_DEVICE double take(Place place) const { return double{y[place.at]} * dy[place.at]; }
  LAMINA_DEVICE void finish(Index /*line*/, double /*sum*/) const {}
  LAMINA_DEVICE void spread(Place place, double sum) const {
    dx[place.at] = y[place.at] * (dy[place.at] - static_cast<T>(sum));
  }
};

struct SampleScore {
  double loss;
  bool correct;
};

// The gradient is softmax(logits) less one at the label.
template <concepts::Scalar T>
struct ScoreSamples : Exponentials<T> {
  struct State : Exponentials<T>::State {
    T at_label;  // carried along, since the gradient may overwrite the logits
  };

  Matrix<const T> logits;
  const std::int64_t* labels;
  T* gradient;
  SampleScore* scores;

  LAMINA_DEVICE T logit(Place place) const {
    return logits.data[place.line * logits.row_stride + place.position];
  }

  LAMINA_DEVICE State start() const { return {Exponentials<T>::start(), 0}; }
  LAMINA_DEVICE State take(Place place) const {
    const T x = logit(place);
    return {this->of(x, place.position), place.position == labels[place.line] ? x : T(0)};
  }
  LAMINA_DEVICE State merge(State a, State b) const {
    return {Exponentials<T>::merge(a, b), a.at_label + b.at_label};
  }
  LAMINA_DEVICE void finish(Index sample, State state) const {
    const bool predicts = std::isfinite(state.highest) && !std::isnan(state.sum);
    scores[sample] = {.loss = std::log(state.sum) + (double{state.highest} - state.at_label),
                      .correct = predicts && state.best == labels[sample]};
  }
  LAMINA_DEVICE void spread(Place place, State state) const {
    if (gradient == nullptr) return;
    const T target = place.position == labels[place.line] ? 1 : 0;
    gradient[place.at] = this->share(logit(place), state) - target;
  }
};

// Adds the scores of samples from `first` on to those of the samples before them.
struct AddScores {
  using State = Score;

  const SampleScore* scores;
  const std::int64_t* labels;
  Index first;
  Index classes;
  Score* total;

  LAMINA_DEVICE Score start() const { return {.classes = classes}; }
  LAMINA_DEVICE Score take(Place place) const {
    const std::int64_t label = labels[place.at];
    return {.loss = scores[place.at].loss,
            .weight = 1,
            .correct = scores[place.at].correct ? 1 : 0,
            .classes = classes,
            .bad_sample = label < 0 || label >= classes ? first + place.at : -1,
            .bad_label = label};
  }
  LAMINA_DEVICE Score merge(Score a, Score b) const {
    if (b.bad_sample >= 0 && (a.bad_sample < 0 || b.bad_sample < a.bad_sample)) {
      a.bad_sample = b.bad_sample;
      a.bad_label = b.bad_label;
    }
    a.loss += b.loss;
    a.weight += b.weight;
    a.correct += b.correct;
    return a;
  }
  LAMINA_DEVICE void finish(Index /*line*/, Score sum) const {
    *total = first == 0 ? sum : merge(*total, sum);
  }
};

}  // namespace cuda

template <concepts::Scalar T>
struct Softmaxes<Cuda, T> {
  static void forward(Queue<Cuda> /*queue*/, Lines lines, const T* x, T* y) {
    cuda::reduce_lines(lines, cuda::SoftmaxForward<T>{{}, x, y});
  }

  static void backward(Queue<Cuda> /*queue*/, Lines lines, const T* y, const T* dy, T* dx) {
    cuda::reduce_lines(lines, cuda::SoftmaxBackward<T>{{}, y, dy, dx});
  }

  // It takes as many samples at a time as the runtime's scratch memory has room for.
  static void cross_entropy(Queue<Cuda> /*queue*/, const Matrix<const T>& logits,
                            const std::int64_t* labels, T* gradient, Score* score) {
    constexpr auto room = static_cast<Index>(cuda::scratch_bytes / sizeof(cuda::SampleScore));
    const cuda::Turn turn;
    auto* scores = reinterpret_cast<cuda::SampleScore*>(turn->scratch());
    const Index classes = logits.columns;
    const Index parts = (std::max)(Index{1}, divide_up(logits.rows, room));
    for (Index part = 0; part < parts; ++part) {
      const auto [first, end] = share_of(logits.rows, part, parts);
      const Matrix<const T> some{logits.data + first * logits.row_stride, end - first, classes,
                                 logits.row_stride};
      T* shares = gradient != nullptr ? gradient + first * classes : nullptr;
      cuda::reduce_lines({.outer = some.rows, .length = classes},
                         cuda::ScoreSamples<T>{{}, some, labels + first, shares, scores});
      cuda::reduce_lines({.length = some.rows},
                         cuda::AddScores{scores, labels + first, first, classes, score});
    }
  }
};

}  // namespace lamina::detail

#endif  // LAMINA_BACKEND_CUDA_SOFTMAX_HPP

// ---- lamina/backend/cuda/timeline.hpp ----
#ifndef LAMINA_BACKEND_CUDA_TIMELINE_HPP
#define LAMINA_BACKEND_CUDA_TIMELINE_HPP

// Events, background copies and CUDA graphs.

#include <cstddef>
#include <memory>
#include <type_traits>

namespace lamina::detail {
namespace cuda {

class Event {
 public:
  Event() {
    const Turn turn;
    check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "cudaEventCreate");
  }
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() {
    release_unless_exiting([this] { cudaEventDestroy(event_); });
  }

  void record() const {
    const Turn turn;
    record_on(turn->stream);
  }
  // Returns at once if it was never recorded.
  void wait() const {
    const Turn turn;
    check(cudaEventSynchronize(event_), "waiting for the GPU");
  }

  void record_on(cudaStream_t stream) const {
    check(cudaEventRecord(event_, stream), "cudaEventRecord");
  }
  void hold_back(cudaStream_t stream) const {
    check(cudaStreamWaitEvent(stream, event_, cudaEventWaitDefault), "cudaStreamWaitEvent");
  }

 private:
  cudaEvent_t event_ = nullptr;
};

class Graph {
 public:
  // The side stream records. While the main one did, other threads could not use the default
  // stream.
  explicit Graph(const std::invocable auto& work) {
    const Turn turn;
    cudaGraph_t graph = nullptr;
    try {
      turn->direct_to(turn->side);
      graph = capture(turn->side, work);
      cudaGraphExec_t executable = nullptr;
      check(cudaGraphInstantiate(&executable, graph, 0), "cudaGraphInstantiate");
      executable_.reset(executable);
    } catch (...) {
      if (graph != nullptr) cudaGraphDestroy(graph);
      turn->direct_to(turn->main);
      throw;
    }
    turn->direct_to(turn->main);
    check(cudaGraphDestroy(graph), "cudaGraphDestroy");
  }

  void replay() const {
    const Turn turn;
    check(cudaGraphLaunch(executable_.get(), turn->stream), "cudaGraphLaunch");
  }

 private:
  static cudaGraph_t capture(cudaStream_t stream, const std::invocable auto& work) {
    cudaGraph_t graph = nullptr;
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal),
          "cudaStreamBeginCapture");
    try {
      work();
    } catch (...) {
      if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
      cudaGetLastError();
      throw;
    }
    check(cudaStreamEndCapture(stream, &graph), "cudaStreamEndCapture");
    return graph;
  }

  struct Destroy {
    void operator()(cudaGraphExec_t executable) const {
      release_when_idle([=] { cudaGraphExecDestroy(executable); });
    }
  };

  std::unique_ptr<std::remove_pointer_t<cudaGraphExec_t>, Destroy> executable_;
};

}  // namespace cuda

template <>
struct Timeline<Cuda> {
  using Lock = cuda::Turn;
  using Host = cuda::Pinned;
  using Event = cuda::Event;
  using Recording = cuda::Graph;

  static void send(void* to, const void* host, std::size_t bytes) {
    cuda::copy(to, host, bytes, cudaMemcpyHostToDevice);
  }
  static void receive(void* host, const void* from, std::size_t bytes) {
    cuda::copy(host, from, bytes, cudaMemcpyDeviceToHost);
  }

  static void send_ahead(void* to, const void* host, std::size_t bytes, const Event& free,
                         const Event& sent) {
    const Lock turn;
    free.hold_back(turn->side);
    cuda::check(cudaMemcpyAsync(to, host, bytes, cudaMemcpyHostToDevice, turn->side),
                "cudaMemcpyAsync");
    sent.record_on(turn->side);
    sent.hold_back(turn->main);
  }
};

}  // namespace lamina::detail

#endif  // LAMINA_BACKEND_CUDA_TIMELINE_HPP

#endif

// ---- lamina/core/requirement.hpp ----

// Compile-time requirements that can be tested quietly and reported later. A static_assert deep in
// a network would print every level of nesting, and the errors that follow from it.

#include <concepts>
#include <type_traits>

/// One requirement of a layer or a loss, written like a `static_assert`. Join several with `&&`;
/// the first that does not hold is the compile error.
#define LAMINA_NEEDS(condition, message) \
  ::lamina::detail::need<(condition)>(   \
      []<class... Got>() { static_assert(::lamina::detail::never<Got...>, message); })

namespace lamina::detail {

template <class...>
inline constexpr bool never = false;

// A verdict is Met, or an Unmet. Calling its Complaint is the compile error, which shows `Got`.
struct Met {};
template <class Complaint, class... Got>
struct Unmet {};

template <class T>
inline constexpr bool is_unmet = false;
template <class Complaint, class... Got>
inline constexpr bool is_unmet<Unmet<Complaint, Got...>> = true;

template <bool Holds, std::default_initializable Complaint>
constexpr auto need(Complaint /*complaint*/) {
  return std::conditional_t<Holds, Met, Unmet<Complaint>>{};
}

template <class Next>
constexpr Next operator&&(Met /*first*/, Next next) {
  return next;
}
template <class Next, class... Parts>
constexpr Unmet<Parts...> operator&&(Unmet<Parts...> first, Next /*next*/) {
  return first;
}

// The same verdict, with the types that its error should show.
template <class... Got>
constexpr Met about(Met verdict) {
  return verdict;
}
template <class... Got, class Complaint>
constexpr Unmet<Complaint, Got...> about(Unmet<Complaint> /*verdict*/) {
  return {};
}

// The verdict of a layer or a loss on what it got. It need not have any requirements.
template <class Part, class... Got>
constexpr auto verdict_of() {
  if constexpr (requires { Part::template requirements<Got...>(); }) {
    return about<Part, Got...>(Part::template requirements<Got...>());
  } else {
    return Met{};
  }
}

// Reports a verdict. Code that depends on it goes under `if constexpr`, so nothing cascades.
constexpr bool holds(Met /*verdict*/) { return true; }
template <class Complaint, class... Got>
constexpr auto holds(Unmet<Complaint, Got...> /*verdict*/) {
  using Reported [[maybe_unused]] = decltype(Complaint{}.template operator()<Got...>());
  return false;
}

}  // namespace lamina::detail

namespace lamina {
namespace concepts {

/// A stateless description with a `name`, any `requirements<Inputs...>()`, and a member template
/// `Bound<Inputs...>`, which gives an `Output`, any `parameters`, and static `forward` and
/// `backward` functions. `Sequential` and the other compositions are layers too.
template <class L>
concept Layer = std::is_empty_v<L> && requires {
  { L::name } -> std::convertible_to<std::string_view>;
};

}  // namespace concepts

namespace detail {

// The order of a sample's elements in memory.
enum class Layout : std::uint8_t {
  plain,          // PyTorch's
  channels_last,  // the first axis moved to the end
  any,            // whichever the input has: the layer works element by element
};

// What the planner may do with a step, besides running it.
enum class Kind : std::uint8_t {
  opaque,
  identity,       // drop it
  training_only,  // drop it for inference
  view,           // drop it, and give its input's memory a new shape
  activation,     // fuse it into a product, a batch norm or an add
  add,            // fuse it into a batch norm, and pass its gradient on without a copy
  product,        // weights with the output channel innermost, then a bias; fuses an activation
  batch_norm,     // fuses a residual and an activation; folds into a product
};

// What a built-in layer tells the planner. The defaults are safe for any layer.
struct Traits {
  Kind kind = Kind::opaque;
  Layout layout = Layout::plain;
  Activation activation = Activation::none;  // that the layer is
  bool keeps_input = true;                   // for the backward pass
  bool keeps_output = true;
  Index saved_scalars = 0;  // for each sample, from forward to backward; only in training
  Index saved_bytes = 0;    // the same, for a layer that saves bytes instead
  Index statistics = 0;     // scalars for the whole batch, from forward to backward
  double eps = 0;           // of a batch norm
  Index flops = 0;          // of one sample's forward pass
};

// One extent of a shape, or 1 if it has no such axis. A layer's requirements are all evaluated,
// even for an input of the wrong rank.
template <concepts::Shape S>
constexpr Index extent_of(int axis) {
  return axis >= 0 && axis < S::rank ? S::extents[to_size(axis)] : 1;
}

template <concepts::StaticShape S, Index Last, std::size_t... Axes>
constexpr auto ending_in(std::index_sequence<Axes...> /*leading*/) {
  return Shape<extent_of<S>(Axes)..., Last>{};
}

template <concepts::StaticShape S, Index Last>
using WithLastExtent = decltype(ending_in<S, Last>(std::make_index_sequence<S::rank - 1>{}));

// A view's elements as rows of this many columns.
template <concepts::Shape S, concepts::Device D, concepts::ViewElement T>
Matrix<T> as_matrix(View<S, D, T> view, Index columns) {
  return {view.data(), view.size() / columns, columns};
}

// The role of a parameter that an option can switch off.
constexpr Parameter::Role trained_if(bool wanted) {
  return wanted ? Parameter::Role::trained : Parameter::Role::absent;
}

}  // namespace detail
}  // namespace lamina

namespace lamina {
namespace detail {

// The gradient of the input of the activation that made the context's output.
template <class Context>
void undo_activation(const Context& context, Activation kind) {
  const typename Context::Scalar* y = context.output().data();
  for_each(context.queue(), context.output().size(), ActivationGradient{kind},
           context.input_gradient().data(), y, context.output_gradient().data());
}

template <Activation Which, concepts::StaticShape In>
struct BoundActivation {
  using Output = In;

  static constexpr Traits traits{.kind = Kind::activation,
                                 .layout = Layout::any,
                                 .activation = Which,
                                 .keeps_input = false,
                                 .flops = In::size};

  static void forward(const auto& context) {
    for_each(context.queue(), context.output().size(), Activate{Which}, context.output().data(),
             context.input().data());
  }

  static void backward(const auto& context) { undo_activation(context, Which); }
};

}  // namespace detail

/// y = max(x, 0). A NaN passes through.
struct ReLU {
  static constexpr std::string_view name = "ReLU";

  template <concepts::StaticShape In>
  using Bound = detail::BoundActivation<detail::Activation::relu, In>;
};

/// y = tanh(x)
struct Tanh {
  static constexpr std::string_view name = "Tanh";

  template <concepts::StaticShape In>
  using Bound = detail::BoundActivation<detail::Activation::tanh, In>;
};

/// y = 1 / (1 + exp(-x))
struct Sigmoid {
  static constexpr std::string_view name = "Sigmoid";

  template <concepts::StaticShape In>
  using Bound = detail::BoundActivation<detail::Activation::sigmoid, In>;
};

}  // namespace lamina

// ---- lamina/layers/batch_norm.hpp ----

#include <array>

// ---- lamina/layers/options.hpp ----

// The named options of layers. They go in any order after a layer's own arguments.

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <type_traits>

namespace lamina {

/// A kernel, stride or padding: one number for both axes, or a height and a width.
struct Extent {
  Index height;
  Index width;

  constexpr Extent(Index both) : height(both), width(both) {}
  constexpr Extent(Index vertical, Index horizontal) : height(vertical), width(horizontal) {}
};

namespace detail {

constexpr bool at_least(Extent extent, Index least) {
  return extent.height >= least && extent.width >= least;
}

// A real number as a template argument, which not every compiler allows a bare double to be.
struct Real {
  double value;

  constexpr Real(double number) : value(number) {}
};

enum class OptionKind : std::uint8_t { stride, padding, no_bias, eps, momentum, dim };

template <OptionKind Kind, auto Value>
struct Option {
  static constexpr OptionKind kind = Kind;
  static constexpr auto value = Value;
};

template <class T>
concept IsOption = std::same_as<decltype(T::kind), const OptionKind>;

template <class T>
constexpr bool is_kind(OptionKind kind) {
  if constexpr (IsOption<T>) {
    return T::kind == kind;
  } else {
    return false;
  }
}

// The options that a layer was given.
template <class... Given>
struct OptionList {
  static constexpr bool has([[maybe_unused]] OptionKind kind) {
    return (is_kind<Given>(kind) || ...);
  }

  // Whether each is of one of these kinds, and no kind comes twice.
  static constexpr bool only(std::initializer_list<OptionKind> known) {
    std::size_t found = 0;
    for (const OptionKind kind : known) found += has(kind) ? 1U : 0U;
    return found == sizeof...(Given);
  }

  // The value of the option of this kind, or else `value`.
  template <OptionKind Kind, class Value>
  static constexpr Value get(Value value) {
    [[maybe_unused]] const auto take = [&]<class One>(std::type_identity<One>) {
      if constexpr (is_kind<One>(Kind)) value = One::value;
    };
    (take(std::type_identity<Given>{}), ...);
    return value;
  }
};

}  // namespace detail

/// How far a window moves between outputs.
template <Extent Step>
struct Stride : detail::Option<detail::OptionKind::stride, Step> {};

/// How much is added on each side of the input: zeros, or for a max pool, minus infinity.
template <Extent Border>
struct Padding : detail::Option<detail::OptionKind::padding, Border> {};

/// Leaves out the bias.
struct NoBias : detail::Option<detail::OptionKind::no_bias, true> {};

/// What a normalisation adds to the variance.
template <detail::Real Value>
struct Eps : detail::Option<detail::OptionKind::eps, Value> {};

/// The weight of each new batch in running statistics.
template <detail::Real Value>
struct Momentum : detail::Option<detail::OptionKind::momentum, Value> {};

/// An axis, counted as in PyTorch: 0 is the batch, 1 is a sample's first axis and -1 is its last.
template <int Axis>
struct Dim : detail::Option<detail::OptionKind::dim, Axis> {};

}  // namespace lamina

namespace lamina {
namespace detail {

template <class... Options>
struct BatchNormSettings {
  using Given = OptionList<Options...>;
  static constexpr double eps = Given::template get<OptionKind::eps>(Real{1e-5}).value;
  static constexpr double momentum = Given::template get<OptionKind::momentum>(Real{0.1}).value;
  static constexpr bool known = Given::only({OptionKind::eps, OptionKind::momentum});
  static constexpr bool valid = eps > 0 && momentum >= 0 && momentum <= 1;
};

template <concepts::StaticShape In, class Settings>
struct BoundBatchNorm {
  static constexpr Index channels = In::extents[0];

  using Output = In;
  using enum Parameter::Role;

  static constexpr std::array parameters{
      Parameter{.name = "weight", .shape = {channels}, .value = 1},
      Parameter{.name = "bias", .shape = {channels}},
      Parameter{.name = "running_mean", .shape = {channels}, .role = buffer},
      Parameter{.name = "running_var", .shape = {channels}, .value = 1, .role = buffer},
      Parameter{.name = "num_batches_tracked", .role = counter}};

  static constexpr Traits traits{.kind = Kind::batch_norm,
                                 .layout = Layout::channels_last,
                                 .keeps_output = false,
                                 .statistics = 2 * channels,
                                 .eps = Settings::eps,
                                 .flops = 2 * In::size};

  template <class Context>
  using Kernel = BatchNormalisation<typename Context::Device, typename Context::Scalar>;

  template <class Context>
  static void forward(const Context& context) {
    Kernel<Context>::forward(context.queue(), operands(context));
  }

  template <class Context>
  static void backward(const Context& context) {
    Kernel<Context>::backward(context.queue(), operands(context));
  }

  template <class Context>
  static std::size_t workspace(const Context& context) {
    return Kernel<Context>::workspace(context.queue(), channels);
  }

  template <class Context>
  static BatchNormOperands<typename Context::Scalar> operands(const Context& context) {
    const Index rows = context.input().size() / channels;
    return {.rows = rows,
            .channels = channels,
            .use_batch = context.training() && rows > 1,  // one value has no variance
            .eps = Settings::eps,
            .momentum = Settings::momentum,
            .activation = context.activation(),
            .x = context.input().data(),
            .residual = context.residual(),
            .weight = context.parameter(0).data(),
            .bias = context.parameter(1).data(),
            .running_mean = context.buffer(2).data(),
            .running_var = context.buffer(3).data(),
            .batches = context.counter(4).data(),
            .statistics = context.statistics(),
            .y = context.output().data(),
            .dy = context.output_gradient().data(),
            .dx = context.input_gradient().data(),
            .dresidual = context.residual_gradient(),
            .dweight = context.gradient(0).data(),
            .dbias = context.gradient(1).data()};
  }
};

}  // namespace detail

/// y = (x - mean) / sqrt(variance + eps) * weight + bias, for each channel of a (channels) or a
/// (channels, length) input. Training uses the batch's statistics, and prediction their running
/// averages. So does a training batch with one value a channel, which leaves them as they are.
/// Options: `Eps` (1e-5) and `Momentum` (0.1).
template <class... Options>
class BatchNorm1d {
  using Settings = detail::BatchNormSettings<Options...>;

 public:
  static constexpr std::string_view name = "BatchNorm1d";

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Settings::known,
                        "BatchNorm1d takes no options but Eps and Momentum, once each") &&
           LAMINA_NEEDS(Settings::valid,
                        "BatchNorm1d needs a positive Eps and a Momentum from 0 to 1") &&
           LAMINA_NEEDS(In::rank == 1 || In::rank == 2,
                        "BatchNorm1d needs an input of (channels) or (channels, length)");
  }

  template <concepts::StaticShape In>
  using Bound = detail::BoundBatchNorm<In, Settings>;
};

/// As `BatchNorm1d`, for a (channels, height, width) input.
template <class... Options>
class BatchNorm2d {
  using Settings = detail::BatchNormSettings<Options...>;

 public:
  static constexpr std::string_view name = "BatchNorm2d";

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Settings::known,
                        "BatchNorm2d takes no options but Eps and Momentum, once each") &&
           LAMINA_NEEDS(Settings::valid,
                        "BatchNorm2d needs a positive Eps and a Momentum from 0 to 1") &&
           LAMINA_NEEDS(In::rank == 3, "BatchNorm2d needs an input of (channels, height, width)");
  }

  template <concepts::StaticShape In>
  using Bound = detail::BoundBatchNorm<In, Settings>;
};

}  // namespace lamina

// ---- lamina/layers/convolution.hpp ----

#include <array>

// ---- lamina/layers/window.hpp ----

// What convolutions and pools share: a window that slides over a (channels, height, width) input.

namespace lamina::detail {

struct SlidingWindow {
  Extent kernel;
  Extent stride;
  Extent padding;

  constexpr bool valid() const {
    return at_least(kernel, 1) && at_least(stride, 1) && at_least(padding, 0);
  }

  template <concepts::StaticShape In>
  constexpr Geometry over(Index out_channels = extent_of<In>(0)) const {
    return {.y = {extent_of<In>(1), kernel.height, stride.height, padding.height},
            .x = {extent_of<In>(2), kernel.width, stride.width, padding.width},
            .in_channels = extent_of<In>(0),
            .out_channels = out_channels};
  }

  template <concepts::StaticShape In>
  constexpr bool fits() const {
    const Geometry g = over<In>();
    return g.y.kernel <= g.y.padded() && g.x.kernel <= g.x.padded();
  }

  // Otherwise a pool could have a window with nothing but padding under it.
  constexpr bool padded_by_half_at_most() const {
    return 2 * padding.height <= kernel.height && 2 * padding.width <= kernel.width;
  }
};

template <class... Options>
constexpr SlidingWindow window_of(Extent kernel, Extent default_stride) {
  using Given = OptionList<Options...>;
  return {.kernel = kernel,
          .stride = Given::template get<OptionKind::stride>(default_stride),
          .padding = Given::template get<OptionKind::padding>(Extent{0})};
}

template <Geometry G>
using ImageAfter = Shape<G.out_channels, G.y.out(), G.x.out()>;

}  // namespace lamina::detail

namespace lamina {
namespace detail {

template <Geometry G, bool Biased>
struct BoundConvolution {
  using Output = ImageAfter<G>;

  static constexpr std::array parameters{
      Parameter{.name = "weight",
                .shape = {G.out_channels, G.in_channels, G.y.kernel, G.x.kernel},
                .fan_in = G.depth(),
                .order = {2, 3, 1, 0}},
      Parameter{.name = "bias",
                .shape = {G.out_channels},
                .fan_in = G.depth(),
                .role = trained_if(Biased)}};

  static constexpr Traits traits{.kind = Kind::product,
                                 .layout = Layout::channels_last,
                                 .keeps_output = false,
                                 .flops = 2 * G.out_size() * G.depth()};

  template <class Context>
  using Kernel = Convolution<typename Context::Device, typename Context::Scalar, G>;

  template <class Context>
  static void forward(const Context& context) {
    Kernel<Context>::forward(context.queue(), {.batch = context.batch_size(),
                                               .activation = context.activation(),
                                               .x = context.input().data(),
                                               .weight = context.parameter(0).data(),
                                               .bias = context.parameter(1).data(),
                                               .y = context.output().data()});
  }

  template <class Context>
  static void backward(const Context& context) {
    Kernel<Context>::backward(context.queue(), {.batch = context.batch_size(),
                                                .activation = context.activation(),
                                                .x = context.input().data(),
                                                .weight = context.parameter(0).data(),
                                                .y = context.output().data(),
                                                .dy = context.output_gradient().data(),
                                                .dx = context.input_gradient().data(),
                                                .dweight = context.gradient(0).data(),
                                                .dbias = context.gradient(1).data()});
  }

  template <class Context>
  static std::size_t workspace(const Context& context) {
    return Kernel<Context>::workspace(context.queue(), context.batch_size(), context.training());
  }
};

}  // namespace detail

/// Cross-correlates a (channels, height, width) input with `Channels` filters, and adds a bias.
/// Options: `Stride` (1), `Padding` (0) and `NoBias`.
template <Index Channels, Extent Kernel, class... Options>
class Conv2d {
  using enum detail::OptionKind;
  using Given = detail::OptionList<Options...>;
  static constexpr detail::SlidingWindow window = detail::window_of<Options...>(Kernel, 1);

 public:
  static constexpr std::string_view name = "Conv2d";

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Given::only({stride, padding, no_bias}),
                        "Conv2d takes no options but Stride, Padding and NoBias, once each") &&
           LAMINA_NEEDS(Channels > 0, "Conv2d needs one or more output channels") &&
           LAMINA_NEEDS(window.valid(),
                        "Conv2d needs a positive kernel and stride, and no negative padding") &&
           LAMINA_NEEDS(In::rank == 3, "Conv2d needs an input of (channels, height, width)") &&
           LAMINA_NEEDS(window.fits<In>(), "Conv2d needs a kernel no larger than its padded input");
  }

  template <concepts::StaticShape In>
  using Bound = detail::BoundConvolution<window.over<In>(Channels), !Given::has(no_bias)>;
};

}  // namespace lamina

// ---- lamina/layers/dropout.hpp ----

#include <cstdint>

namespace lamina {
namespace detail {

template <concepts::StaticShape In, Real Rate>
struct BoundDropout {
  using Output = In;

  // The mask numbers elements as they lie in memory. A layout of its own keeps it the same
  // whatever the neighbours are.
  static constexpr Traits traits{.kind = Rate.value > 0 ? Kind::training_only : Kind::identity,
                                 .layout = Layout::channels_last,
                                 .keeps_input = false,
                                 .keeps_output = false,
                                 .saved_bytes = In::size};

  template <class Context>
  using Kernel = Masking<typename Context::Device, typename Context::Scalar>;

  template <class Context>
  static void forward(const Context& context) {
    Kernel<Context>::draw(context.queue(), mask(context), context.random());
    Kernel<Context>::apply(context.queue(), mask(context), context.input().data(),
                           context.output().data());
  }

  template <class Context>
  static void backward(const Context& context) {
    Kernel<Context>::apply(context.queue(), mask(context), context.output_gradient().data(),
                           context.input_gradient().data());
  }

  template <class Context, concepts::Scalar T = typename Context::Scalar>
  static Mask<T> mask(const Context& context) {
    return {.batch = context.batch_size(),
            .size = In::size,
            .threshold = static_cast<std::uint64_t>(Rate.value * 0x1p32),
            .scale = static_cast<T>(Rate.value < 1 ? 1 / (1 - Rate.value) : 0),
            .kept = context.saved_bytes()};
  }
};

}  // namespace detail

/// In training, zeroes each element with probability `Rate` and divides the rest by 1 - `Rate`.
template <detail::Real Rate = detail::Real{0.5}>
struct Dropout {
  static constexpr std::string_view name = "Dropout";

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Rate.value >= 0 && Rate.value <= 1, "Dropout needs a rate from 0 to 1");
  }

  template <concepts::StaticShape In>
  using Bound = detail::BoundDropout<In, Rate>;
};

}  // namespace lamina

// ---- lamina/layers/linear.hpp ----

#include <array>

namespace lamina {
namespace detail {

template <concepts::StaticShape In, Index Features, bool Biased>
struct BoundLinear {
  static constexpr Index fan_in = In::extents.back();

  using Output = WithLastExtent<In, Features>;

  // The weight is stored transposed, so that a packet holds several outputs.
  static constexpr std::array parameters{
      Parameter{.name = "weight", .shape = {Features, fan_in}, .fan_in = fan_in, .order = {1, 0}},
      Parameter{.name = "bias", .shape = {Features}, .fan_in = fan_in, .role = trained_if(Biased)}};

  static constexpr Traits traits{
      .kind = Kind::product, .keeps_output = false, .flops = 2 * In::size * Features};

  // y = activation(x w + bias)
  static void forward(const auto& context) {
    const auto x = as_matrix(context.input(), fan_in);
    const auto w = as_matrix(context.parameter(0), Features);
    const auto y = as_matrix(context.output(), Features);
    multiply(context.queue(), x, w, y,
             {.bias = context.parameter(1).data(), .activation = context.activation()});
  }

  // With dz the gradient before the activation: dx = dz w^T, dw += x^T dz, dbias += dz's rows.
  template <class Context>
  static void backward(const Context& context) {
    using T = typename Context::Scalar;
    auto queue = context.queue();
    const auto x = as_matrix(context.input(), fan_in);
    const auto w = as_matrix(context.parameter(0), Features);
    auto dz = as_matrix(context.output_gradient(), Features);
    if (context.activation() != Activation::none) {
      const Index size = dz.rows * Features;
      const T* y = context.output().data();
      T* scratch = queue.workspace.template take<T>(size);
      for_each(queue, size, ActivationGradient{context.activation()}, scratch, y, dz.data);
      dz.data = scratch;
    }

    multiply(queue, dz, w.transposed(), as_matrix(context.input_gradient(), fan_in));
    multiply(queue, x.transposed(), dz, as_matrix(context.gradient(0), Features),
             {.accumulate = true});
    if constexpr (Biased) add_rows(queue, dz, context.gradient(1).data());
  }

  template <class Context>
  static std::size_t workspace(const Context& context) {
    using T = typename Context::Scalar;
    auto queue = context.queue();
    if (context.training()) queue.workspace.template take<T>(context.batch_size() * Output::size);
    return Matrices<typename Context::Device, T>::workspace(queue);
  }
};

}  // namespace detail

/// y = x weight^T + bias, over the last axis. Option: `NoBias`.
template <Index Features, class... Options>
class Linear {
  using enum detail::OptionKind;
  using Given = detail::OptionList<Options...>;

 public:
  static constexpr std::string_view name = "Linear";

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Given::only({no_bias}), "Linear takes no option but NoBias, once") &&
           LAMINA_NEEDS(Features > 0, "Linear needs one or more output features") &&
           LAMINA_NEEDS(In::rank > 0, "Linear needs an input with at least one axis");
  }

  template <concepts::StaticShape In>
  using Bound = detail::BoundLinear<In, Features, !Given::has(no_bias)>;
};

}  // namespace lamina

// ---- lamina/layers/pooling.hpp ----

namespace lamina {
namespace detail {

enum class Pool : std::uint8_t { max, average };

template <Pool Which, Geometry G>
struct BoundPool {
  using Output = ImageAfter<G>;

  static constexpr Traits traits{
      .layout = Layout::channels_last,
      .keeps_input = false,
      .keeps_output = false,
      .saved_scalars = Which == Pool::max ? G.out_size() : 0,
      .flops = G.y.adaptive > 0 ? G.in_size() : G.out_size() * G.y.kernel* G.x.kernel};

  template <class Context>
  using Kernel = Pooling<typename Context::Device, typename Context::Scalar>;

  template <class Context>
  static void forward(const Context& context) {
    constexpr auto run =
        Which == Pool::max ? Kernel<Context>::max_forward : Kernel<Context>::average_forward;
    run(context.queue(), {.geometry = G,
                          .batch = context.batch_size(),
                          .x = context.input().data(),
                          .y = context.output().data(),
                          .winners = context.saved_scalars()});
  }

  template <class Context>
  static void backward(const Context& context) {
    constexpr auto run =
        Which == Pool::max ? Kernel<Context>::max_backward : Kernel<Context>::average_backward;
    run(context.queue(), {.geometry = G,
                          .batch = context.batch_size(),
                          .winners = context.saved_scalars(),
                          .dy = context.output_gradient().data(),
                          .dx = context.input_gradient().data()});
  }
};

}  // namespace detail

/// The largest value under each window, or NaN if there is one. Options: `Stride` (the kernel) and
/// `Padding` (0).
template <Extent Kernel, class... Options>
class MaxPool2d {
  using enum detail::OptionKind;
  static constexpr detail::SlidingWindow window = detail::window_of<Options...>(Kernel, Kernel);

 public:
  static constexpr std::string_view name = "MaxPool2d";

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(detail::OptionList<Options...>::only({stride, padding}),
                        "MaxPool2d takes no options but Stride and Padding, once each") &&
           LAMINA_NEEDS(window.valid(),
                        "MaxPool2d needs a positive kernel and stride, and no negative padding") &&
           LAMINA_NEEDS(window.padded_by_half_at_most(),
                        "MaxPool2d needs padding of at most half its kernel") &&
           LAMINA_NEEDS(In::rank == 3, "MaxPool2d needs an input of (channels, height, width)") &&
           LAMINA_NEEDS(window.fits<In>(),
                        "MaxPool2d needs a kernel no larger than its padded input");
  }

  template <concepts::StaticShape In>
  using Bound = detail::BoundPool<detail::Pool::max, window.over<In>()>;
};

/// The mean under each window, in which padding counts as zeros. Options: `Stride` (the kernel) and
/// `Padding` (0).
template <Extent Kernel, class... Options>
class AvgPool2d {
  using enum detail::OptionKind;
  static constexpr detail::SlidingWindow window = detail::window_of<Options...>(Kernel, Kernel);

 public:
  static constexpr std::string_view name = "AvgPool2d";

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(detail::OptionList<Options...>::only({stride, padding}),
                        "AvgPool2d takes no options but Stride and Padding, once each") &&
           LAMINA_NEEDS(window.valid(),
                        "AvgPool2d needs a positive kernel and stride, and no negative padding") &&
           LAMINA_NEEDS(window.padded_by_half_at_most(),
                        "AvgPool2d needs padding of at most half its kernel") &&
           LAMINA_NEEDS(In::rank == 3, "AvgPool2d needs an input of (channels, height, width)") &&
           LAMINA_NEEDS(window.fits<In>(),
                        "AvgPool2d needs a kernel no larger than its padded input");
  }

  template <concepts::StaticShape In>
  using Bound = detail::BoundPool<detail::Pool::average, window.over<In>()>;
};

/// The means of windows that are sized to give an output of this height and width.
template <Extent Size>
class AdaptiveAvgPool2d {
  template <concepts::StaticShape In>
  static constexpr detail::Geometry geometry{.y = {.in = In::extents[1], .adaptive = Size.height},
                                             .x = {.in = In::extents[2], .adaptive = Size.width},
                                             .in_channels = In::extents[0],
                                             .out_channels = In::extents[0]};

 public:
  static constexpr std::string_view name = "AdaptiveAvgPool2d";

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(detail::at_least(Size, 1), "AdaptiveAvgPool2d needs a positive size") &&
           LAMINA_NEEDS(In::rank == 3,
                        "AdaptiveAvgPool2d needs an input of (channels, height, width)");
  }

  template <concepts::StaticShape In>
  using Bound = detail::BoundPool<detail::Pool::average, geometry<In>>;
};

}  // namespace lamina

// ---- lamina/layers/reshaping.hpp ----

// Layers that compute nothing. The planner drops them, so they need no functions.

namespace lamina {

/// Passes its input on.
struct Identity {
  static constexpr std::string_view name = "Identity";

  template <detail::Field In>
  struct Bound {
    using Output = In;
    static constexpr detail::Traits traits{.kind = detail::Kind::identity};
  };
};

/// Makes each sample one row of its elements, in row-major order.
struct Flatten {
  static constexpr std::string_view name = "Flatten";

  template <concepts::StaticShape In>
  struct Bound {
    using Output = Shape<In::size>;
    static constexpr detail::Traits traits{.kind = detail::Kind::view};
  };
};

}  // namespace lamina

// ---- lamina/layers/softmax.hpp ----

namespace lamina {
namespace detail {

template <concepts::StaticShape In, int Axis>
struct BoundSoftmax {
  using Output = In;

  static constexpr Traits traits{.keeps_input = false, .flops = 3 * In::size};

  template <class Context>
  using Kernel = Softmaxes<typename Context::Device, typename Context::Scalar>;

  template <class Context>
  static void forward(const Context& context) {
    Kernel<Context>::forward(context.queue(), lines(context.batch_size()), context.input().data(),
                             context.output().data());
  }

  template <class Context>
  static void backward(const Context& context) {
    Kernel<Context>::backward(context.queue(), lines(context.batch_size()), context.output().data(),
                              context.output_gradient().data(), context.input_gradient().data());
  }

  static Lines lines(Index batch) {
    Lines all = lines_along<In>(Axis);
    all.outer *= batch;
    return all;
  }
};

}  // namespace detail

/// y = exp(x) / sum(exp(x)) along one axis. Option: `Dim`, which is by default the channels of a
/// (channels, height, width) input, and the last axis of any other.
template <class... Options>
class Softmax {
  using enum detail::OptionKind;
  using Given = detail::OptionList<Options...>;

  // Counted in a sample, without the batch.
  static constexpr int axis(int rank) {
    const int chosen = Given::template get<dim>(rank == 3 ? 1 : -1);
    return chosen < 0 ? rank + chosen : chosen - 1;
  }

 public:
  static constexpr std::string_view name = "Softmax";

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(Given::only({dim}), "Softmax takes no option but Dim, once") &&
           LAMINA_NEEDS(axis(In::rank) >= 0 && axis(In::rank) < In::rank,
                        "Softmax needs a Dim that its input has, other than the batch's Dim<0>");
  }

  template <concepts::StaticShape In>
  using Bound = detail::BoundSoftmax<In, axis(In::rank)>;
};

}  // namespace lamina

// ---- lamina/losses/cross_entropy.hpp ----

#include <concepts>
#include <cstdint>

// ---- lamina/losses/loss.hpp ----

// The contract between a loss and the trainer.

#include <concepts>
#include <span>

namespace lamina {

/// What a loss found in some samples. The trainer adds these up over batches and ranks, and
/// divides once.
struct LossSum {
  double sum = 0;
  /// What the sum is divided by to give the mean: the number of samples, or of elements.
  double weight = 0;
  /// For a classifier, how many predictions were right, and out of how many.
  double correct = 0;
  double classified = 0;

  LossSum& operator+=(const LossSum& other) {
    sum += other.sum;
    weight += other.weight;
    correct += other.correct;
    classified += other.classified;
    return *this;
  }
};

namespace detail {

// The place of a batch's row in its data set, if `numbers` says.
inline Index number_of(Index row, std::span<const Index> numbers) {
  return numbers.empty() ? row : numbers[to_size(row)];
}

// What a loss is given.
template <concepts::Device D, concepts::Scalar T, concepts::StaticShape Output, Field Target>
class LossContext {
 public:
  using Device = D;
  using Scalar = T;
  using Predictions = View<Batched<Output>, D, const T>;
  using Targets = View<Batched<ShapeOf<Target>>, D, const typename Typed<Target, T>::Element>;
  using Gradients = View<Batched<Output>, D, T>;

  LossContext(Predictions prediction, Targets target, Gradients gradient,
              std::span<const Index> numbers)
      : prediction_(prediction), target_(target), gradient_(gradient), numbers_(numbers) {}

  Predictions prediction() const { return prediction_; }
  Targets target() const { return target_; }
  // Where the loss writes the gradient of its sum.
  Gradients gradient() const { return gradient_; }
  // What to call a row of the batch in an error.
  Index sample_number(Index row) const { return number_of(row, numbers_); }

 private:
  Predictions prediction_;
  Targets target_;
  Gradients gradient_;
  std::span<const Index> numbers_;
};

using AnyLossContext = LossContext<Cpu, float, Shape<1>, Shape<1>>;

// A built-in loss specialises this with score(queue, context, Score*), which waits for nothing.
template <class L>
struct Scoring {
  using Missing = void;
};

template <class L>
concept ScoredOnDevice = !requires { typename Scoring<L>::Missing; };

// Throws if there was a bad label. `number` gives what to call a row of the batch.
LossSum conclude(const Score& score, const std::invocable<Index> auto& number) {
  if (score.bad_sample >= 0) {
    fail("sample ", number(score.bad_sample), " has label ", score.bad_label,
         ", but the model's classes are 0 to ", score.classes - 1);
  }
  return {.sum = score.loss,
          .weight = score.weight,
          .correct = static_cast<double>(score.correct),
          .classified = score.classes > 0 ? score.weight : 0};
}

template <class L, class Context>
LossSum score_now(const Context& context) {
  using Work = Queue<typename Context::Device>;
  const auto score = Work::template fetch<Score>(
      [&](Score* result) { Scoring<L>::score(Work::current(), context, result); });
  return conclude(score, [&](Index row) { return context.sample_number(row); });
}

}  // namespace detail

namespace concepts {

/// A value with any `requirements<Prediction, Target>()`, and `LossSum compute(context)`. That
/// reads `context.prediction()` and `context.target()`, and writes `context.gradient()`.
template <class L>
concept Loss = std::copyable<L> && requires(const L& loss, const detail::AnyLossContext& context) {
  { loss.compute(context) } -> std::same_as<LossSum>;
};

}  // namespace concepts
}  // namespace lamina

namespace lamina {

/// The mean of -log(softmax(logits)[label]). Throws if a label is not one of the classes.
struct CrossEntropyLoss {
  template <concepts::StaticShape Prediction, detail::Field Target>
  static constexpr auto requirements() {
    constexpr bool labelled = std::same_as<Target, Of<std::int64_t, Shape<>>>;
    return LAMINA_NEEDS(Prediction::rank == 1,
                        "CrossEntropyLoss needs a prediction with one axis, of a logit a class") &&
           LAMINA_NEEDS(labelled, "CrossEntropyLoss needs Labels: one std::int64_t a sample");
  }

  LossSum compute(const auto& context) const {
    return detail::score_now<CrossEntropyLoss>(context);
  }
};

template <>
struct detail::Scoring<CrossEntropyLoss> {
  template <concepts::Device D, class Context>
  static void score(Queue<D> queue, const Context& context, Score* result) {
    const auto logits = context.prediction();
    Softmaxes<D, typename Context::Scalar>::cross_entropy(
        queue, {logits.data(), logits.extent(0), logits.extent(1)}, context.target().data(),
        context.gradient().data(), result);
  }
};

}  // namespace lamina

// ---- lamina/losses/mse.hpp ----

#include <concepts>

namespace lamina {
namespace detail {

struct SquaredError {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V& gradient, V prediction, V target) const {
    const V error = prediction - target;
    gradient = error + error;
    return error * error;
  }
};

}  // namespace detail

/// The mean of (prediction - target)^2 over every element.
struct MSELoss {
  template <concepts::StaticShape Prediction, detail::Field Target>
  static constexpr auto requirements() {
    constexpr bool alike = std::same_as<Prediction, Target>;
    return LAMINA_NEEDS(alike, "MSELoss needs a target with the prediction's shape and scalar");
  }

  LossSum compute(const auto& context) const { return detail::score_now<MSELoss>(context); }
};

template <>
struct detail::Scoring<MSELoss> {
  template <concepts::Device D>
  static void score(Queue<D> queue, const auto& context, Score* result) {
    Summation<D>::sum_of(queue, context.prediction().size(), SquaredError{}, result,
                         context.gradient().data(), context.prediction().data(),
                         context.target().data());
  }
};

}  // namespace lamina

// ---- lamina/model/check_gradients.hpp ----

// Compares backward passes with finite differences.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

// ---- lamina/model/model.hpp ----

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

// ---- lamina/model/pass.hpp ----

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <tuple>

// ---- lamina/model/frame.hpp ----

// The memory that a plan runs in.

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

// ---- lamina/model/planner.hpp ----

// Turns a Table into the operations of a forward and a backward pass, with their buffers. Nothing
// here is a template, so it is compiled once for all the networks of a program.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

// ---- lamina/model/arena.hpp ----

// The planner's last stage: gives each buffer a place, which buffers that are never alive together
// may share.

#include <algorithm>
#include <cstddef>
#include <limits>
#include <vector>

namespace lamina::detail {

struct Buffer {
  static constexpr std::size_t forever = (std::numeric_limits<std::size_t>::max)();

  std::size_t bytes = 0;  // 0 if the memory is not the arena's
  bool per_sample = true;
  std::size_t first = 0;  // the operations that it must last through
  std::size_t last = 0;
  std::size_t offset = 0;
};

// The arena holds the fixed buffers and then the others, whose offsets and sizes are multiplied by
// the batch size. So one plan serves every batch.
struct ArenaSize {
  std::size_t fixed = 0;
  std::size_t per_sample = 0;

  std::size_t bytes(std::size_t batch) const { return fixed + per_sample * batch; }

  std::size_t offset_of(const Buffer& buffer, std::size_t batch) const {
    return buffer.per_sample ? fixed + buffer.offset * batch : buffer.offset;
  }
};

// Each buffer, in the order that they are first written, takes the lowest gap that holds it.
LAMINA_COLD inline ArenaSize place(std::vector<Buffer>& buffers) {
  ArenaSize size;
  std::vector<const Buffer*> alive;  // by offset
  for (Buffer& buffer : buffers) {
    const std::size_t bytes = aligned(buffer.bytes);
    if (bytes == 0) continue;
    if (!buffer.per_sample) {
      buffer.offset = size.fixed;
      size.fixed += bytes;
      continue;
    }
    std::erase_if(alive, [&](const Buffer* other) { return other->last < buffer.first; });
    auto next = alive.begin();
    for (; next != alive.end() && (*next)->offset < buffer.offset + bytes; ++next) {
      buffer.offset = (*next)->offset + aligned((*next)->bytes);
    }
    alive.insert(next, &buffer);
    size.per_sample = (std::max)(size.per_sample, buffer.offset + bytes);
  }
  return size;
}

}  // namespace lamina::detail

// ---- lamina/model/fusion.hpp ----

// The planner's first stage: drops the steps that do nothing, and merges neighbours.

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

// ---- lamina/model/table.hpp ----

// A network with its types erased: one flat list of steps, which is all that the planner sees.

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// ---- lamina/layers/context.hpp ----

// What a layer's functions are given: its tensors for one pass, found through the plan's wiring.

#include <cstddef>
#include <cstdint>
#include <tuple>
#include <vector>

namespace lamina::detail {

// The number of a buffer in a plan. Buffer 0 does not exist, and its address is null.
using Slot = std::size_t;
inline constexpr Slot no_slot = 0;

// Where one of a layer's parameters or buffers is. An absent one has no elements.
struct Segment {
  std::size_t offset = 0;
  Index size = 0;
  Parameter::Role role = Parameter::Role::absent;
};

// What the planner decided for one operation.
struct Wiring {
  std::vector<Slot> inputs{};
  std::vector<Slot> input_gradients{};
  Slot output = no_slot;
  Slot output_gradient = no_slot;
  Slot saved = no_slot;
  Slot statistics = no_slot;
  std::vector<Segment> segments{};
  Activation activation = Activation::none;  // fused after the layer
  std::uint32_t layer = 0;                   // its place before fusion, which keys random numbers
  Index rows = 0;                            // of one sample, in the planner's own operations
  Index columns = 0;

  const Segment& segment(std::size_t i, Parameter::Role role) const {
    if (i >= segments.size() || (segments[i].size > 0 && segments[i].role != role)) {
      fail("a layer asked for parameter ", i, ", which it lacks or gave another role");
    }
    return segments[i];
  }
};

// What all the operations of one pass share.
struct PassState {
  Index batch = 0;
  bool training = false;
  RandomSource random{};  // but for the layer
  void* const* addresses = nullptr;
  const std::byte* parameters = nullptr;
  std::byte* gradients = nullptr;
  std::byte* buffers = nullptr;
  const void* queue = nullptr;
};

// A layer's context with its types erased, which is how the plan's operations are called.
struct Call {
  const PassState& pass;
  const Wiring& wiring;
};

template <concepts::Device D, concepts::Scalar T, Field Out, Field... In>
class Context {
  using Role = Parameter::Role;
  template <Field F>
  using Writable = View<Batched<ShapeOf<F>>, D, typename Typed<F, T>::Element>;
  template <Field F>
  using Readable = View<Batched<ShapeOf<F>>, D, const typename Typed<F, T>::Element>;
  template <std::size_t I>
  using Source = std::tuple_element_t<I, std::tuple<In...>>;

 public:
  using Device = D;
  using Scalar = T;

  explicit Context(const Call& call) : pass_(call.pass), wiring_(call.wiring) {}

  Index batch_size() const { return pass_.batch; }
  bool training() const { return pass_.training; }

  // Batches. Backward overwrites an input's gradient, which has no rows if nothing needs it.
  template <std::size_t I = 0>
  Readable<Source<I>> input() const {
    return batch_in<Source<I>>(wiring_.inputs[I]);
  }
  template <std::size_t I = 0>
  Writable<Source<I>> input_gradient() const {
    return batch_in<Source<I>>(wiring_.input_gradients[I]);
  }
  Writable<Out> output() const { return batch_in<Out>(wiring_.output); }
  Readable<Out> output_gradient() const { return batch_in<Out>(wiring_.output_gradient); }

  // By position in the layer's `parameters`. Backward adds to a parameter's gradient. These throw
  // if what is at that position has another role.
  FlatView<D, const T> parameter(std::size_t i) const {
    return at<const T>(pass_.parameters, i, Role::trained);
  }
  FlatView<D, T> gradient(std::size_t i) const { return at<T>(pass_.gradients, i, Role::trained); }
  FlatView<D, T> buffer(std::size_t i) const { return at<T>(pass_.buffers, i, Role::buffer); }
  FlatView<D, std::int64_t> counter(std::size_t i) const {
    return at<std::int64_t>(pass_.buffers, i, Role::counter);
  }

  // The rest serves the built-in layers, and may change.
  Queue<D> queue() const { return *static_cast<const Queue<D>*>(pass_.queue); }
  Activation activation() const { return wiring_.activation; }
  const T* residual() const { return second(wiring_.inputs); }
  T* residual_gradient() const { return second(wiring_.input_gradients); }
  T* saved_scalars() const { return address<T>(wiring_.saved); }
  std::uint8_t* saved_bytes() const { return address<std::uint8_t>(wiring_.saved); }
  T* statistics() const { return address<T>(wiring_.statistics); }
  RandomSource random() const {
    RandomSource source = pass_.random;
    source.layer = wiring_.layer;
    return source;
  }

 private:
  template <concepts::Element E>
  E* address(Slot slot) const {
    return static_cast<E*>(pass_.addresses[slot]);
  }

  T* second(const std::vector<Slot>& slots) const {
    return slots.size() > 1 ? address<T>(slots[1]) : nullptr;
  }

  template <Field F>
  Writable<F> batch_in(Slot slot) const {
    return {address<typename Typed<F, T>::Element>(slot), slot == no_slot ? 0 : pass_.batch};
  }

  template <concepts::ViewElement E>
  FlatView<D, E> at(auto* base, std::size_t i, Role role) const {
    const Segment segment = wiring_.segment(i, role);
    if (base == nullptr || segment.size == 0) return {nullptr, 0};
    return {reinterpret_cast<E*>(base + segment.offset), segment.size};
  }

  const PassState& pass_;
  const Wiring& wiring_;
};

}  // namespace lamina::detail

namespace lamina::detail {

// One sample of a tensor that flows through the network.
struct ValueType {
  std::span<const Index> shape;
  Index size = 1;
  DType type = DType::f32;

  std::size_t bytes() const { return to_size(size) * size_of(type); }
};

using Function = void (*)(const Call&);
using WorkspaceFunction = std::size_t (*)(const Call&);

// A layer bound to its inputs, a device and a scalar.
struct Description {
  std::string_view name;
  ValueType output;
  std::span<const Parameter> parameters;
  Traits traits;
  bool built_in = false;  // so its functions only queue work, which a device may record
  Function forward = nullptr;
  Function backward = nullptr;
  WorkspaceFunction workspace = nullptr;
};

struct Step {
  const Description* layer;
  std::string path;                  // as in "3.body.0"
  std::vector<std::size_t> sources;  // numbers of values
  std::vector<Segment> segments;     // one for each of the layer's parameters
};

// The values are the model's inputs, and then the output of each step.
struct Table {
  DType scalar = DType::f32;
  Function transpose = nullptr;  // the operations that the planner inserts
  Function add = nullptr;
  std::vector<ValueType> inputs{};
  std::vector<Step> steps{};
  std::size_t output = 0;
  Catalogue catalogue{};

  std::size_t value_count() const { return inputs.size() + steps.size(); }

  const ValueType& type_of(std::size_t value) const {
    return value < inputs.size() ? inputs[value] : steps[value - inputs.size()].layer->output;
  }

  // Returns the number of the step's output.
  LAMINA_COLD std::size_t append(const Description& layer, const std::string& path,
                                 std::span<const std::size_t> sources) {
    Step& step = steps.emplace_back(Step{&layer, path, {sources.begin(), sources.end()}, {}});
    for (const Parameter& parameter : layer.parameters) {
      Segment& segment = step.segments.emplace_back();
      if (parameter.role == Parameter::Role::absent) continue;
      const Entry& entry =
          catalogue.add(text(path, path.empty() ? "" : ".", parameter.name), parameter, scalar);
      segment = {.offset = entry.offset, .size = entry.size(), .role = parameter.role};
    }
    return value_count() - 1;
  }
};

}  // namespace lamina::detail

namespace lamina::detail {

// What a plan is for.
enum class Use : std::uint8_t {
  frozen,  // inference with a copy of the weights, which may be rewritten
  inference,
  training,
  input_gradients,  // training that also finds the gradients of the inputs
};

constexpr bool trains(Use use) { return use >= Use::training; }

// A step, with whatever was merged into it. One with no step was dropped.
struct Fused {
  const Step* step = nullptr;
  std::vector<std::size_t> sources{};  // the step's own, then any residual
  std::vector<Segment> segments{};
  Activation activation = Activation::none;

  Kind kind() const { return step == nullptr ? Kind::opaque : step->layer->traits.kind; }
};

// A batch norm whose work goes into the weights of the product before it. The product then uses
// the batch norm's bias in place of its own, since it may have none.
struct Fold {
  const Step* product;
  const Step* norm;
};

class Fusion {
 public:
  LAMINA_COLD Fusion(const Table& table, Use use)
      : table_(table),
        nodes_(table.value_count()),
        same_(table.value_count()),
        readers_(table.value_count()) {
    std::iota(same_.begin(), same_.end(), std::size_t{0});
    drop_identities(use);
    for (std::size_t value = 0; value < nodes_.size(); ++value) {
      Fused& node = nodes_[value];
      for (std::size_t& source : node.sources) source = same_[source];
      if (node.kind() == Kind::activation) fuse_activation(value);
      if (node.kind() == Kind::batch_norm && use == Use::frozen) fold(value);
      if (node.kind() == Kind::add) fuse_residual(value);
    }
  }

  // What computes each value.
  const std::vector<Fused>& nodes() const { return nodes_; }
  std::size_t output() const { return same_[same_[table_.output]]; }
  const std::vector<Fold>& folds() const { return folds_; }

 private:
  LAMINA_COLD void drop_identities(Use use) {
    std::size_t value = table_.inputs.size();
    for (const Step& step : table_.steps) {
      const Kind kind = step.layer->traits.kind;
      if (kind == Kind::identity || (kind == Kind::training_only && !trains(use))) {
        same_[value] = same_[step.sources[0]];
      } else {
        nodes_[value] = {.step = &step, .sources = step.sources, .segments = step.segments};
        for (std::size_t& source : nodes_[value].sources) ++readers_[source = same_[source]];
      }
      ++value;
    }
    ++readers_[same_[table_.output]];
  }

  // Whether a value's node is of this kind, has nothing fused after it, and has only one reader.
  bool open(std::size_t value, Kind kind) const {
    const Fused& node = nodes_[value];
    return node.kind() == kind && node.activation == Activation::none && readers_[value] == 1;
  }

  // The node of `source` now computes `value` too.
  LAMINA_COLD void absorb(std::size_t source, std::size_t value) {
    same_[value] = source;
    readers_[source] = readers_[value];
    nodes_[value] = {};
  }

  LAMINA_COLD void fuse_activation(std::size_t value) {
    const std::size_t source = nodes_[value].sources[0];
    if (open(source, Kind::product) || open(source, Kind::batch_norm) || open(source, Kind::add)) {
      nodes_[source].activation = nodes_[value].step->layer->traits.activation;
      absorb(source, value);
    }
  }

  // The batch norm moves to the place of the sum, where the other term is ready.
  LAMINA_COLD void fuse_residual(std::size_t value) {
    for (std::size_t side = 0; side < 2; ++side) {
      const std::size_t norm = nodes_[value].sources[side];
      if (!open(norm, Kind::batch_norm) || nodes_[norm].sources.size() > 1) continue;
      nodes_[norm].sources.push_back(nodes_[value].sources[1 - side]);
      nodes_[value] = std::exchange(nodes_[norm], {});
      return;
    }
  }

  LAMINA_COLD void fold(std::size_t value) {
    const std::size_t source = nodes_[value].sources[0];
    if (!open(source, Kind::product)) return;
    Fused& product = nodes_[source];
    const Description& layer = *product.step->layer;
    // A Linear over several rows has its outputs on another axis than the batch norm's channels.
    if (layer.traits.layout != Layout::channels_last && layer.output.shape.size() > 1) return;
    if (product.segments[1].offset != product.step->segments[1].offset) return;  // has one already
    folds_.push_back({.product = product.step, .norm = nodes_[value].step});
    product.segments[1] = nodes_[value].segments[1];
    absorb(source, value);
  }

  const Table& table_;
  std::vector<Fused> nodes_;
  std::vector<std::size_t> same_;  // for a value that is no longer computed, the one to read
  std::vector<std::size_t> readers_;
  std::vector<Fold> folds_;
};

}  // namespace lamina::detail

namespace lamina::detail {

struct Operation {
  Function run = nullptr;
  WorkspaceFunction workspace = nullptr;  // for both passes
  Wiring wiring{};
};

struct Plan {
  bool training = false;
  std::vector<Operation> forward{};
  std::vector<Operation> backward{};
  std::vector<Buffer> buffers{};  // by slot
  ArenaSize arena{};
  std::vector<Slot> inputs{};  // which are the caller's memory
  std::vector<Slot> input_gradients{};
  Slot output = no_slot;
  Slot output_gradient = no_slot;
  std::vector<Fold> folds{};
};

class Planner {
 public:
  LAMINA_COLD static Plan plan(const Table& table, Use use) {
    Planner planner{table, use};
    const Fusion fusion{table, use};
    planner.plan_forward(fusion);
    if (trains(use)) planner.plan_backward();
    planner.plan_.arena = place(planner.plan_.buffers);
    planner.plan_.folds = fusion.folds();
    return std::move(planner.plan_);
  }

 private:
  // Where a value is in each layout, as far as anything has asked for it.
  struct Placement {
    Slot plain = no_slot;
    Slot channels_last = no_slot;
  };

  struct Gradient {
    bool wanted = false;
    Slot slot = no_slot;  // the sum of the contributions so far
  };

  LAMINA_COLD Planner(const Table& table, Use use)
      : table_(table), use_(use), placements_(table.value_count()) {
    plan_.training = trains(use);
    allocate(0);  // no_slot
  }

  std::size_t now() const { return plan_.forward.size() + plan_.backward.size(); }

  // A buffer that the next operation writes.
  LAMINA_COLD Slot allocate(std::size_t bytes, bool wants_gradient = false) {
    plan_.buffers.push_back({.bytes = bytes, .first = now(), .last = now()});
    gradients_.push_back({.wanted = wants_gradient});
    return plan_.buffers.size() - 1;
  }

  void keep(Slot slot, std::size_t until = Buffer::forever) {
    plan_.buffers[slot].last = (std::max)(plan_.buffers[slot].last, until);
  }

  LAMINA_COLD void emit(std::vector<Operation>& pass, Operation operation) {
    for (const Slot input : operation.wiring.inputs) keep(input, now());
    pass.push_back(std::move(operation));
  }

  // Transposes each sample of `from` into a new buffer.
  LAMINA_COLD Slot transpose(std::vector<Operation>& pass, Slot from, Index rows, Index columns) {
    const Slot to =
        allocate(to_size(rows * columns) * size_of(table_.scalar), gradients_[from].wanted);
    emit(pass, {.run = table_.transpose,
                .wiring = {.inputs = {from}, .output = to, .rows = rows, .columns = columns}});
    return to;
  }

  // A value in the given layout, converted if need be.
  LAMINA_COLD Slot fetch(std::size_t value, Layout layout) {
    const bool plain = layout == Layout::plain;
    Slot& wanted = plain ? placements_[value].plain : placements_[value].channels_last;
    if (wanted != no_slot) return wanted;
    const Slot other = plain ? placements_[value].channels_last : placements_[value].plain;
    const ValueType& type = table_.type_of(value);
    const Index channels = type.shape.empty() ? 1 : type.shape[0];
    const Index pixels = type.size / channels;
    if (channels == 1 || pixels == 1) return other;  // both layouts are the same
    origins_.push_back(nullptr);
    wanted = transpose(plan_.forward, other, plain ? pixels : channels, plain ? channels : pixels);
    return wanted;
  }

  Layout layout_for(const Fused& node) const {
    const Layout layout = node.step->layer->traits.layout;
    if (layout != Layout::any) return layout;
    const bool plain = placements_[node.sources[0]].channels_last == no_slot;
    return plain ? Layout::plain : Layout::channels_last;
  }

  LAMINA_COLD void plan_forward(const Fusion& fusion) {
    for (std::size_t i = 0; i < table_.inputs.size(); ++i) {
      const bool real = table_.inputs[i].type == table_.scalar;
      placements_[i].plain = allocate(0, real && use_ == Use::input_gradients);
      plan_.inputs.push_back(placements_[i].plain);
    }
    for (std::size_t value = 0; value < fusion.nodes().size(); ++value) {
      const Fused& node = fusion.nodes()[value];
      if (node.kind() == Kind::view) {
        placements_[value].plain = fetch(node.sources[0], Layout::plain);
      } else if (node.step != nullptr) {
        plan_node(node, value);
      }
    }
    plan_.output = fetch(fusion.output(), Layout::plain);
    keep(plan_.output);
  }

  LAMINA_COLD void plan_node(const Fused& node, std::size_t value) {
    const Description& layer = *node.step->layer;
    const Layout layout = layout_for(node);
    Wiring wiring{.segments = node.segments,
                  .activation = node.activation,
                  .layer = static_cast<std::uint32_t>(node.step - table_.steps.data())};
    bool learns = std::any_of(node.segments.begin(), node.segments.end(), [](const Segment& one) {
      return one.role == Parameter::Role::trained;
    });
    for (const std::size_t source : node.sources) {
      wiring.inputs.push_back(fetch(source, layout));
      learns = learns || gradients_[wiring.inputs.back()].wanted;
    }
    wiring.input_gradients.resize(wiring.inputs.size(), no_slot);
    learns = learns && plan_.training && layer.output.type == table_.scalar;

    wiring.output = allocate(layer.output.bytes(), learns);
    Placement& placement = placements_[value];
    (layout == Layout::plain ? placement.plain : placement.channels_last) = wiring.output;
    allocate_extras(layer.traits, wiring);
    if (learns) keep_for_backward(*node.step, wiring);
    origins_.push_back(&layer);
    emit(plan_.forward, {.run = layer.forward, .workspace = layer.workspace, .wiring = wiring});
  }

  LAMINA_COLD void allocate_extras(const Traits& traits, Wiring& wiring) {
    const std::size_t width = size_of(table_.scalar);
    const std::size_t saved = to_size(traits.saved_scalars) * width + to_size(traits.saved_bytes);
    if (plan_.training && saved > 0) wiring.saved = allocate(saved);
    if (traits.statistics > 0) {
      wiring.statistics = allocate(to_size(traits.statistics) * width);
      plan_.buffers.back().per_sample = false;
    }
  }

  // What backward reads lasts as long as the pass does, so that backward can run twice.
  LAMINA_COLD void keep_for_backward(const Step& step, const Wiring& wiring) {
    const Traits& traits = step.layer->traits;
    if (traits.keeps_input) {
      for (std::size_t i = 0; i < step.sources.size(); ++i) keep(wiring.inputs[i]);
    }
    if (traits.keeps_output || wiring.activation != Activation::none) keep(wiring.output);
    keep(wiring.saved);
  }

  LAMINA_COLD void plan_backward() {
    plan_.output_gradient = allocate(table_.type_of(table_.output).bytes());
    contribute(plan_.output, plan_.output_gradient);
    for (std::size_t i = plan_.forward.size(); i-- > 0;) {
      const Wiring& wiring = plan_.forward[i].wiring;
      const Slot gradient = gradients_[wiring.output].slot;
      if (gradient == no_slot) continue;
      if (origins_[i] == nullptr) {
        contribute(wiring.inputs[0],
                   transpose(plan_.backward, gradient, wiring.columns, wiring.rows));
      } else if (origins_[i]->traits.kind == Kind::add) {
        reverse_sum(*origins_[i], wiring, gradient);
      } else {
        reverse(*origins_[i], wiring, gradient);
      }
    }
    for (const Slot input : plan_.inputs) {
      plan_.input_gradients.push_back(gradients_[input].slot);
      keep(gradients_[input].slot);
    }
  }

  // The bytes of one sample of a buffer, whether or not the arena holds it.
  std::size_t bytes_of(Slot slot) const {
    const bool input = slot <= plan_.inputs.size();
    return input ? table_.inputs[slot - 1].bytes() : plan_.buffers[slot].bytes;
  }

  LAMINA_COLD void emit_backward(const Description& layer, Wiring wiring, Slot gradient) {
    wiring.output_gradient = gradient;
    keep(gradient, now());
    plan_.backward.push_back({.run = layer.backward, .wiring = std::move(wiring)});
  }

  LAMINA_COLD void reverse(const Description& layer, Wiring wiring, Slot gradient) {
    for (std::size_t i = 0; i < wiring.inputs.size(); ++i) {
      const Slot input = wiring.inputs[i];
      if (gradients_[input].wanted) wiring.input_gradients[i] = allocate(bytes_of(input));
    }
    emit_backward(layer, wiring, gradient);
    for (std::size_t i = 0; i < wiring.inputs.size(); ++i) {
      contribute(wiring.inputs[i], wiring.input_gradients[i], /*shared=*/false);
    }
  }

  // Both terms of a sum have the same gradient, which needs no work unless an activation follows.
  LAMINA_COLD void reverse_sum(const Description& layer, Wiring wiring, Slot gradient) {
    if (wiring.activation != Activation::none) {
      wiring.input_gradients[0] = allocate(layer.output.bytes());
      emit_backward(layer, wiring, gradient);
      gradient = wiring.input_gradients[0];
    }
    for (const Slot input : wiring.inputs) contribute(input, gradient);
  }

  // Adds one reader's `term` to the gradient of `slot`, in place if nothing else reads the term.
  LAMINA_COLD void contribute(Slot slot, Slot term, bool shared = true) {
    if (!gradients_[slot].wanted) return;
    const Slot before = gradients_[slot].slot;
    const Slot sum = before != no_slot && shared ? allocate(bytes_of(slot)) : term;
    gradients_[slot].slot = sum;
    if (before == no_slot) return;
    const auto size = static_cast<Index>(bytes_of(slot) / size_of(table_.scalar));
    emit(plan_.backward,
         {.run = table_.add, .wiring = {.inputs = {before, term}, .output = sum, .columns = size}});
  }

  const Table& table_;
  Use use_;
  Plan plan_;
  std::vector<Placement> placements_;        // by value
  std::vector<Gradient> gradients_;          // by slot
  std::vector<const Description*> origins_;  // by forward operation; null for a transposition
};

// Everything about a model that its type decides. Copies of the model share it.
struct Program {
  LAMINA_COLD explicit Program(Table steps)
      : table(std::move(steps)),
        inference(Planner::plan(table, Use::inference)),
        training(Planner::plan(table, Use::training)),
        input_gradients(Planner::plan(table, Use::input_gradients)) {}

  Table table;
  Plan inference;
  Plan training;
  Plan input_gradients;
};

}  // namespace lamina::detail

namespace lamina::detail {

template <concepts::Device D>
class Frame {
 public:
  Frame() = default;
  Frame(Frame&&) noexcept = default;
  Frame& operator=(Frame&&) noexcept = default;
  Frame(const Frame&) = delete;  // its addresses would be the original's
  Frame& operator=(const Frame&) = delete;
  ~Frame() = default;

  // Makes room for a batch. The memory only grows, so a batch that fitted once allocates nothing.
  LAMINA_NOINLINE void prepare(const Plan& plan, Index batch, Queue<D> queue) {
    addresses_.assign(plan.buffers.size(), nullptr);
    queue_ = queue;
    batch_ = batch;
    const PassState pass = completed(plan, {});
    std::size_t scratch = 0;
    for (const Operation& operation : plan.forward) {
      if (operation.workspace == nullptr) continue;
      scratch = (std::max)(scratch, operation.workspace({pass, operation.wiring}));
    }

    const std::size_t arena = plan.arena.bytes(to_size(batch));
    memory_.reserve(arena + scratch);
    queue_.workspace = Workspace{memory_.data() + arena};
    for (Slot slot = 0; slot < addresses_.size(); ++slot) {
      const Buffer& buffer = plan.buffers[slot];
      if (buffer.bytes == 0) continue;
      addresses_[slot] = memory_.data() + plan.arena.offset_of(buffer, to_size(batch));
    }
  }

  // Lends the frame the memory of the inputs, which no operation writes.
  void bind(const Plan& plan, std::span<const void* const> inputs) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      addresses_[plan.inputs[i]] = const_cast<void*>(inputs[i]);
    }
  }

  void forward(const Plan& plan, const PassState& pass) const {
    run(plan.forward, completed(plan, pass));
  }
  void backward(const Plan& plan, const PassState& pass) const {
    run(plan.backward, completed(plan, pass));
  }

  const void* memory() const { return memory_.data(); }

  template <concepts::StaticShape S, concepts::ViewElement T>
  View<Batched<S>, D, T> batch_in(Slot slot) const {
    return {static_cast<T*>(addresses_[slot]), batch_};
  }

 private:
  PassState completed(const Plan& plan, PassState pass) const {
    pass.batch = batch_;
    pass.training = plan.training;
    pass.addresses = addresses_.data();
    pass.queue = &queue_;
    return pass;
  }

  LAMINA_NOINLINE static void run(const std::vector<Operation>& operations, const PassState& pass) {
    if (pass.batch == 0) return;
    const FlushDenormals flush;
    for (const Operation& operation : operations) operation.run({pass, operation.wiring});
  }

  Storage<D> memory_;  // the arena, then the workspace
  std::vector<void*> addresses_;
  Queue<D> queue_{};
  Index batch_ = 0;
};

// What inference needs of a model's state. It only reads the buffers.
template <concepts::Device D>
PassState reading(const State<D>& state) {
  return {.parameters = state.parameters.data(),
          .buffers = const_cast<std::byte*>(state.buffers.data())};
}

}  // namespace lamina::detail

// ---- lamina/model/precision.hpp ----

// The options of a Model, which trade the precision of its products for speed.

#include <concepts>

namespace lamina {

/// Lets a GPU round the factors of products to TF32 (11 significant bits) and use its tensor cores.
/// Sums and parameters stay `float`. The CPU ignores it.
struct Tf32 {};

/// The same with bfloat16 (8 significant bits).
struct Bf16 {};

namespace detail {

template <class T>
concept PrecisionOption = std::same_as<T, Tf32> || std::same_as<T, Bf16>;

template <PrecisionOption... Options>
constexpr Precision precision_of() {
  if ((std::same_as<Options, Bf16> || ...)) return Precision::bf16;
  return sizeof...(Options) > 0 ? Precision::tf32 : Precision::full;
}

}  // namespace detail
}  // namespace lamina

namespace lamina {

/// The settings of a training pass.
struct ForwardOptions {
  /// Whether `backward` also finds the gradients of the inputs.
  bool input_gradient = false;
};

template <concepts::Layer Net, concepts::Input In, concepts::Device D, concepts::Scalar T,
          detail::PrecisionOption... Options>
class Model;

namespace detail {

// Model::Pass.
template <concepts::Device D, concepts::Scalar T, concepts::StaticShape Output, class Inputs>
class Pass;

template <concepts::Device D, concepts::Scalar T, concepts::StaticShape Output, Field... In>
class Pass<D, T, Output, List<In...>> {
 public:
  /// The network's outputs. Throws if the pass is empty.
  View<Batched<Output>, D, const T> output() const {
    return frame_.template batch_in<Output, const T>(plan().output);
  }

  /// The gradient of input number `I`, from the last `backward`. Throws if there was none, or if
  /// `forward` was not asked for it.
  template <std::size_t I = 0>
  auto input_gradient() const {
    using Source = std::tuple_element_t<I, std::tuple<In...>>;
    static_assert(concepts::StaticShape<Source>,
                  "only an input of the model's scalar has a gradient");
    const Slot slot = plan().input_gradients[I];
    if (slot == no_slot) fail("input_gradient needs forward(x, {.input_gradient = true})");
    if (!has_gradients_) fail("input_gradient needs a call of backward first");
    return frame_.template batch_in<ShapeOf<Source>, const T>(slot);
  }

 private:
  template <concepts::Layer, concepts::Input, concepts::Device, concepts::Scalar,
            PrecisionOption...>
  friend class lamina::Model;
  friend Access;

  const Plan& plan() const {
    if (program_ == nullptr)
      fail("the pass is empty: it was moved from, or forward did not fill it");
    return *plan_;
  }

  std::shared_ptr<const Program> program_;
  const Plan* plan_ = nullptr;
  Frame<D> frame_;
  std::array<Storage<D>, sizeof...(In)> inputs_;  // unless they are borrowed
  Storage<D> buffers_before_;
  const void* owner_ = nullptr;  // the model's buffers, which move with it
  std::uint64_t version_ = 0;
  Index first_sample_ = 0;
  bool has_gradients_ = false;
};

}  // namespace detail
}  // namespace lamina

// ---- lamina/model/signature.hpp ----

// What a model takes and gives, and the compile errors when something does not fit.

#include <concepts>
#include <type_traits>

// ---- lamina/model/lowering.hpp ----

// Walks a network's type in order, inferring shapes and telling a builder about each layer.
//
// A builder has add<Layer, Inputs...>(sources), which returns the number of the layer's output, and
// enter(name) and leave(), which bracket the children of a composition.

#include <array>
#include <cstddef>
#include <span>
#include <utility>

namespace lamina::detail {

// What flows into a layer: the type of each tensor, and the number that the builder gave it.
// After a mistake an Unmet flows instead, which later layers pass along for the Model to report.
template <Field... F>
struct Values {
  std::array<std::size_t, sizeof...(F)> numbers{};
};

template <class Flow>
inline constexpr bool is_one_shape = false;
template <concepts::StaticShape S>
inline constexpr bool is_one_shape<Values<S>> = true;

template <class L, class... In>
concept Binds = requires { typename L::template Bound<In...>; };

template <concepts::Layer L, Field... In>
using BoundLayer = typename L::template Bound<In...>;

// How one kind of layer is walked. Each composition specialises it.
template <concepts::Layer L>
struct Lowering {
  template <Field... In>
  static constexpr auto walk(auto& builder, Values<In...> input) {
    if constexpr (is_unmet<decltype(verdict_of<L, In...>())>) {
      return verdict_of<L, In...>();
    } else if constexpr (!Binds<L, In...>) {
      return about<L, In...>(LAMINA_NEEDS(
          false, "this layer needs another number of inputs, or another element type"));
    } else {
      using Output = typename BoundLayer<L, In...>::Output;
      return Values<Output>{builder.template add<L, In...>(input.numbers)};
    }
  }
};

// A type that derives from a composition, to give it a short name.
template <concepts::Layer L>
  requires(!std::same_as<L, typename L::Composition>)
struct Lowering<L> : Lowering<typename L::Composition> {};

// Walks L as the child of this name, and returns its output or an Unmet.
template <concepts::Layer L, class Flow>
constexpr auto lower(auto& builder, Printable auto name, Flow input) {
  if constexpr (is_unmet<Flow>) {
    return input;
  } else {
    builder.enter(name);
    const auto output = Lowering<L>::walk(builder, input);
    builder.leave();
    return output;
  }
}

// Walks a whole network. Its inputs are the first values.
template <concepts::Layer Net, Field... In>
constexpr auto lower_network(auto& builder, List<In...> /*inputs*/) {
  Values<In...> input;
  for (std::size_t i = 0; i < sizeof...(In); ++i) input.numbers[i] = i;
  auto output = Lowering<Net>::walk(builder, input);
  if constexpr (is_unmet<decltype(output)> || is_one_shape<decltype(output)>) {
    return output;
  } else {
    return about<decltype(output)>(
        LAMINA_NEEDS(false, "Model needs a network with one output, of the model's scalar"));
  }
}

template <class Bound>
constexpr std::span<const Parameter> parameters_of() {
  if constexpr (requires { Bound::parameters; }) {
    return Bound::parameters;
  } else {
    return {};
  }
}

constexpr Index count_trained(std::span<const Parameter> parameters) {
  Index count = 0;
  for (const Parameter& parameter : parameters) {
    if (parameter.role == Parameter::Role::trained) count += parameter.shape.product();
  }
  return count;
}

// The builder that runs at compile time.
struct ParameterCounter {
  Index total = 0;

  template <concepts::Layer L, Field... In>
  constexpr std::size_t add(std::span<const std::size_t> /*sources*/) {
    total += count_trained(parameters_of<BoundLayer<L, In...>>());
    return 0;
  }
  constexpr void enter(Printable auto /*name*/) {}
  constexpr void leave() {}
};

template <concepts::Layer Net, class Inputs>
constexpr Index count_parameters() {
  ParameterCounter counter;
  lower_network<Net>(counter, Inputs{});
  return counter.total;
}

// The Values or the Unmet that comes out of a network.
template <concepts::Layer Net, class Inputs>
using Outcome = decltype(lower_network<Net>(std::declval<ParameterCounter&>(), Inputs{}));

}  // namespace lamina::detail

namespace lamina::detail {

// A field as layers see it: one that holds the model's scalar is a bare shape.
template <Field F, concepts::Scalar T>
using Untyped = std::conditional_t<std::same_as<typename Typed<F, T>::Element, T>, ShapeOf<F>, F>;

template <concepts::Scalar T, Field... F>
List<Untyped<F, T>...> untyped_list(List<F...>);

template <concepts::Input In, concepts::Scalar T>
using FieldsOf = decltype(untyped_list<T>(typename Parts<In>::Fields{}));

// What a network with a mistake predicts. It is a tensor that converts to whatever the user
// expected, so that the mistake stays the only error.
template <concepts::Device D, concepts::Scalar T>
struct AnyBatch : Indexing<AnyBatch<D, T>, Shape<dynamic, 1>, D> {
  using Shape = lamina::Shape<dynamic, 1>;
  using Device = D;
  using Element = T;

  explicit AnyBatch(Index rows);
  T* data() const;
  Index rows() const;
  template <concepts::Shape S>
  operator Tensor<S, D, T>() const;
};

// What comes out of a network. This is where a mistake in it becomes the compile error.
template <class Flow>
struct Conclusion;
template <class Complaint, class... Got>
struct Conclusion<Unmet<Complaint, Got...>> {
  using Reported = decltype(Complaint{}.template operator()<Got...>());
  static constexpr bool valid = false;
  using Output = Shape<1>;
  template <concepts::Device D, concepts::Scalar T>
  using Outputs = AnyBatch<D, T>;
};
template <concepts::StaticShape S>
struct Conclusion<Values<S>> {
  static constexpr bool valid = true;
  using Output = S;
  template <concepts::Device D, concepts::Scalar T>
  using Outputs = Batch<S, D, T>;
};

// Whether a model's network has a mistake, which has been reported.
template <class M>
inline constexpr bool is_refused = false;

// The verdict on X as a batch for the model M.
template <class M, concepts::Tensors X>
constexpr auto input_verdict() {
  using T = typename M::Scalar;
  using Wanted = FieldsOf<typename M::Input, T>;
  using Given = decltype(untyped_list<T>(SamplesOf<X>{}));
  constexpr bool alike = is_refused<M> || std::same_as<Wanted, Given>;
  constexpr bool nearby = reaches<X, typename M::Device>;
  return about<Wanted, Given>(
      LAMINA_NEEDS(alike,
                   "Model needs a batch of samples with its Input's shape and element type") &&
      LAMINA_NEEDS(nearby, "Model needs a batch that is all on its own device or on the CPU"));
}

}  // namespace lamina::detail

// ---- lamina/model/summary.hpp ----

// A table of a model's layers, for people to read.

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <vector>

namespace lamina::detail {

// 1234567 as "1,234,567".
LAMINA_COLD inline std::string grouped(Index number) {
  std::string digits = text(number);
  for (std::size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

LAMINA_COLD inline std::string summarise(const Table& table) {
  using Row = std::array<std::string, 5>;
  constexpr std::size_t first_number = 3;

  std::vector<Row> rows;
  rows.push_back({"Name", "Layer", "Output", "Parameters", "FLOPs"});
  for (const ValueType& input : table.inputs) rows.push_back({"", "Input", text(input.shape)});
  Index parameters = 0;
  Index flops = 0;
  for (const Step& step : table.steps) {
    const Description& layer = *step.layer;
    const Index own = count_trained(layer.parameters);
    rows.push_back({step.path, text(layer.name), text(layer.output.shape), grouped(own),
                    grouped(layer.traits.flops)});
    parameters += own;
    flops += layer.traits.flops;
  }
  rows.push_back({"Total", "", "", grouped(parameters), grouped(flops)});

  std::array<std::size_t, 5> widths{};
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = (std::max)(widths[i], row[i].size());
  }
  std::string out;
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string gap(widths[i] - row[i].size(), ' ');
      out += i < first_number ? text(row[i], gap, "  ") : text(gap, row[i], "  ");
    }
    out.resize(out.find_last_not_of(' ') + 1);
    out += '\n';
  }
  return out;
}

}  // namespace lamina::detail

// ---- lamina/model/tabulate.hpp ----

// Turns a network's type into its Table. This is where the layers' functions are instantiated.

#include <cstddef>
#include <span>
#include <string>
#include <vector>

// ---- lamina/layers/sum.hpp ----

namespace lamina::detail {

struct AddAndActivate {
  Activation kind = Activation::none;

  template <Lanes V>
  LAMINA_HOST_DEVICE void operator()(V& y, V a, V b) const {
    y = activate(kind, a + b);
  }
};

// y = activation(a + b), which joins the branches of a Residual.
struct Sum {
  static constexpr std::string_view name = "Add";

  template <concepts::StaticShape A, std::same_as<A> B>
  struct Bound {
    using Output = A;

    static constexpr Traits traits{.kind = Kind::add,
                                   .layout = Layout::any,
                                   .keeps_input = false,
                                   .keeps_output = false,
                                   .flops = A::size};

    static void forward(const auto& context) {
      for_each(context.queue(), context.output().size(), AddAndActivate{context.activation()},
               context.output().data(), context.input().data(), context.template input<1>().data());
    }

    // The planner gives both inputs the one gradient, and calls this only to undo an activation.
    static void backward(const auto& context) { undo_activation(context, context.activation()); }
  };
};

}  // namespace lamina::detail

namespace lamina::detail {

template <Field F, concepts::Scalar T>
inline constexpr ValueType value_type{.shape = ShapeOf<F>::extents,
                                      .size = ShapeOf<F>::size,
                                      .type = dtype_of<typename Typed<F, T>::Element>};

// A bound layer's functions, as the plan calls them.
template <class Bound, class LayerContext>
struct Erased {
  static void forward(const Call& call) { Bound::forward(LayerContext{call}); }
  static void backward(const Call& call) { Bound::backward(LayerContext{call}); }
  static std::size_t workspace(const Call& call) { return Bound::workspace(LayerContext{call}); }
};

template <class Bound>
constexpr Traits traits_of() {
  if constexpr (requires { Bound::traits; }) {
    return Bound::traits;
  } else {
    return {};
  }
}

template <concepts::Device D, concepts::Scalar T, concepts::Layer L, Field... In>
constexpr Description describe() {
  using Bound = BoundLayer<L, In...>;
  using LayerContext = Context<D, T, typename Bound::Output, In...>;
  using Functions = Erased<Bound, LayerContext>;
  constexpr Traits traits = traits_of<Bound>();

  Description layer{.name = L::name,
                    .output = value_type<typename Bound::Output, T>,
                    .parameters = parameters_of<Bound>(),
                    .traits = traits,
                    .built_in = requires {Bound::traits;
}
};  // namespace lamina::detail
if constexpr (traits.kind != Kind::identity && traits.kind != Kind::view) {
  layer.forward = Functions::forward;
  layer.backward = Functions::backward;
}
if constexpr (requires(LayerContext context) { Bound::workspace(context); }) {
  layer.workspace = Functions::workspace;
}
return layer;
}

// The operations that the planner inserts. They work on any shape, which the wiring gives.
template <concepts::Device D, concepts::Scalar T>
struct Glue {
  using Flat = Context<D, T, Shape<>, Shape<>, Shape<>>;

  static void transpose(const Call& call) {
    const Flat context{call};
    Matrices<D, T>::transpose(context.queue(), context.input().data(), context.output().data(),
                              context.batch_size(), call.wiring.rows, call.wiring.columns);
  }

  static void add(const Call& call) {
    const Flat context{call};
    for_each(context.queue(), context.batch_size() * call.wiring.columns, AddAndActivate{},
             context.output().data(), context.input().data(), context.template input<1>().data());
  }
};

// The builder that runs when a model is made.
template <concepts::Device D, concepts::Scalar T>
class Tabulator {
 public:
  template <concepts::Layer Net, Field... In>
  LAMINA_COLD static Table tabulate(List<In...> inputs) {
    Tabulator builder;
    builder.table_.inputs = {value_type<In, T>...};
    builder.table_.output = lower_network<Net>(builder, inputs).numbers[0];
    return std::move(builder.table_);
  }

  template <concepts::Layer L, Field... In>
  LAMINA_COLD std::size_t add(std::span<const std::size_t> sources) {
    static constexpr Description layer = describe<D, T, L, In...>();
    return table_.append(layer, path_, sources);
  }

  LAMINA_COLD LAMINA_NOINLINE void enter(Printable auto name) {
    lengths_.push_back(path_.size());
    path_ += text(path_.empty() ? "" : ".", name);
  }

  LAMINA_COLD LAMINA_NOINLINE void leave() {
    path_.resize(lengths_.back());
    lengths_.pop_back();
  }

 private:
  Table table_{.scalar = dtype_of<T>, .transpose = Glue<D, T>::transpose, .add = Glue<D, T>::add};
  std::string path_;
  std::vector<std::size_t> lengths_;  // of the paths of the enclosing compositions
};

}  // namespace lamina::detail

namespace lamina {
namespace detail {

struct Increment {
  LAMINA_HOST_DEVICE void operator()(std::int64_t& count) const { ++count; }
};

}  // namespace detail

/// A network with its parameters, for samples of `In`. The option is `Tf32` or `Bf16`. A model on a
/// GPU also takes batches that are on the CPU. A copy is independent of the original, and a model
/// that was moved from throws until another is assigned to it.
template <concepts::Layer Net, concepts::Input In, concepts::Device D = Cpu,
          concepts::Scalar T = float, detail::PrecisionOption... Options>
class Model {
  static_assert(sizeof...(Options) <= (std::same_as<T, float> ? 1 : 0),
                "Model takes one of Tf32 and Bf16 at most, and only with float");

  using Fields = detail::FieldsOf<In, T>;
  using Addresses = std::array<const void*, Fields::size>;
  using Copies = std::array<detail::Storage<D>, Fields::size>;
  using Conclusion = detail::Conclusion<detail::Outcome<Net, Fields>>;
  template <concepts::Tensors X>
  using OutputsFor = typename Conclusion::template Outputs<detail::HomeOf<X>, T>;

 public:
  using Input = In;
  using Output = typename Conclusion::Output;
  using Device = D;
  using Scalar = T;
  /// The activations of one training pass: `output()` and `input_gradient()`. It is move-only.
  using Pass = detail::Pass<D, T, Output, Fields>;

  /// The number of trained elements. Buffers do not count.
  static constexpr Index parameter_count = detail::count_parameters<Net, Fields>();

  /// Initialises the parameters as PyTorch does. The seed also decides dropout and shuffling.
  LAMINA_COLD explicit Model(Seed seed = {})
      : program_(std::make_shared<const detail::Program>(tabulate<D>())),
        state_(detail::State<D>::template initial<T>(program_->table.catalogue, seed)),
        seed_(seed) {}

  /// The `Batch<Output>` for a batch of inputs, on the device that they are on, in evaluation mode.
  /// Any number of threads may call this at once.
  template <concepts::Tensors X>
  OutputsFor<X> predict(const X& x) const {
    OutputsFor<X> y(detail::count_samples(x));
    if constexpr (detail::holds(detail::input_verdict<Model, X>())) {
      using Home = detail::HomeOf<X>;
      state_.backlog.settle();
      const detail::Plan& plan = program().inference;
      // Working through a long batch in parts bounds the memory.
      const Index chunk = detail::Queue<D>::samples_at_once(plan.arena.per_sample);
      detail::Frame<D> frame;
      Copies uploads;
      for (Index first = 0; first < y.extent(0); first += chunk) {
        const auto rows = y.slice(first, (std::min)(first + chunk, y.extent(0)));
        Addresses inputs = addresses_of(x, first);
        if (!std::same_as<Home, D>) inputs = copy_inputs<Home>(inputs, rows.extent(0), uploads);
        frame.prepare(plan, rows.extent(0), queue());
        frame.bind(plan, inputs);
        frame.forward(plan, detail::reading(state_));
        copy(frame.template batch_in<Output, const T>(plan.output), rows);
      }
    }
    return y;
  }

  /// Runs a batch in training mode, which draws dropout's masks and updates batch norm's
  /// statistics.
  template <concepts::Tensors X>
  Pass forward(const X& x, const ForwardOptions& options = {}) {
    Pass pass;
    if constexpr (detail::holds(detail::input_verdict<Model, X>())) {
      state_.backlog.settle();
      const Index batch = detail::count_samples(x);
      run_forward(pass, options.input_gradient ? program().input_gradients : program().training,
                  batch, copy_inputs<detail::HomeOf<X>>(addresses_of(x), batch, pass.inputs_));
    }
    return pass;
  }

  /// Adds to the parameters' gradients, given the gradient of the pass's output. Throws if the pass
  /// is empty, another model's, or older than an update or a load, or if `gradient` has another
  /// number of samples.
  template <concepts::Tensor G>
  void backward(Pass& pass, const G& gradient) {
    constexpr bool fits =
        detail::reaches<G, D> &&
        detail::ViewableAs<const G&, detail::Batched<Output>, typename G::Device, const T>;
    static_assert(fits || !Conclusion::valid,
                  "backward needs a gradient that is a batch of the model's Output");
    if constexpr (fits) {
      const detail::Plan& plan = pass.plan();
      if (pass.program_.get() != &program() || pass.owner_ != state_.buffers.data()) {
        detail::fail("the pass is from another model");
      }
      if (pass.version_ != state_.version) detail::fail("the parameters changed after the pass");
      const auto home = pass.frame_.template batch_in<Output, T>(plan.output_gradient);
      if (gradient.size() != home.size()) {
        detail::fail("backward needs a gradient of shape ", home.extents(), ", not ",
                     gradient.extents());
      }
      copy(gradient, home);
      pass.frame_.backward(plan, training(pass));
      pass.has_gradients_ = true;
    }
  }

  void zero_grad() { state_.gradients.zero(); }

  /// Every parameter in one array, in a private order and with zeros between the tensors.
  View<Shape<dynamic>, D, T> parameters() { return flat<T>(state_.parameters); }
  View<Shape<dynamic>, D, const T> parameters() const { return flat<const T>(state_.parameters); }

  /// The gradients, in the order of `parameters`.
  View<Shape<dynamic>, D, T> gradients() { return flat<T>(state_.gradients); }
  View<Shape<dynamic>, D, const T> gradients() const { return flat<const T>(state_.gradients); }

  Seed seed() const { return seed_; }

  /// A table of the layers, with their names, output shapes, parameters, and the floating-point
  /// operations of one sample's forward pass.
  std::string summary() const { return detail::summarise(program().table); }

 private:
  friend detail::Access;

  template <concepts::Device On>
  LAMINA_COLD static detail::Table tabulate() {
    if constexpr (Conclusion::valid) {
      return detail::Tabulator<On, T>::template tabulate<Net>(Fields{});
    } else {
      return {};
    }
  }

  static detail::Queue<D> queue() {
    return detail::Queue<D>::current(detail::precision_of<Options...>());
  }

  const detail::Program& program() const {
    if (program_ == nullptr) detail::fail("the model was moved from");
    return *program_;
  }

  // Where each input's sample number `first` is.
  static Addresses addresses_of(const concepts::Tensors auto& x, Index first = 0) {
    return detail::unpack(
        x, [&](const auto&... each) { return Addresses{each.slice(first, first).data()...}; });
  }

  template <concepts::Device From>
  Addresses copy_inputs(Addresses inputs, Index batch, Copies& copies) const {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const std::size_t bytes = program().table.inputs[i].bytes() * detail::to_size(batch);
      copies[i].reserve(bytes);
      detail::transfer<D, From>(copies[i].data(), inputs[i], bytes);
      inputs[i] = copies[i].data();
    }
    return inputs;
  }

  void forward_into(Pass& pass, const concepts::Tensors auto& x, Index first_sample) {
    pass.first_sample_ = first_sample;
    run_forward(pass, program().training, detail::count_samples(x), addresses_of(x));
  }

  void run_forward(Pass& pass, const detail::Plan& plan, Index batch, const Addresses& inputs) {
    pass.program_ = nullptr;  // so that it is empty if anything throws
    pass.frame_.prepare(plan, batch, queue());
    pass.frame_.bind(plan, inputs);
    pass.plan_ = &plan;
    pass.owner_ = state_.buffers.data();
    pass.version_ = state_.version;
    pass.has_gradients_ = false;
    pass.buffers_before_ = state_.buffers;
    try {
      detail::for_each(queue(), 1, detail::Increment{}, state_.buffers.template as<std::int64_t>());
      pass.frame_.forward(plan, training(pass));
    } catch (...) {
      detail::Access::revert(*this, pass);
      throw;
    }
    pass.program_ = program_;
  }

  detail::PassState training(const Pass& pass) {
    return {.random = {.seed = seed_,
                       .pass = pass.buffers_before_.template as<std::int64_t>(),
                       .first_sample = pass.first_sample_},
            .parameters = state_.parameters.data(),
            .gradients = state_.gradients.data(),
            .buffers = state_.buffers.data()};
  }

  template <concepts::Tensor From, concepts::Tensor To>
  static void copy(const From& from, const To& to) {
    detail::transfer<typename To::Device, typename From::Device>(
        to.data(), from.data(), sizeof(T) * detail::to_size(from.size()));
  }

  template <concepts::ViewElement E>
  static View<Shape<dynamic>, D, E> flat(auto& storage) {
    return {storage.template as<T>(), static_cast<Index>(storage.bytes() / sizeof(T))};
  }

  std::shared_ptr<const detail::Program> program_;
  detail::State<D> state_;
  Seed seed_;
};

template <class Net, class In, class D, class T, class... Options>
inline constexpr bool detail::is_refused<Model<Net, In, D, T, Options...>> =
    detail::is_unmet<detail::Outcome<Net, detail::FieldsOf<In, T>>>;

}  // namespace lamina

// ---- lamina/ops/arithmetic.hpp ----

// Arithmetic on each element. The operands are two tensors of one shape, element type and device,
// or a tensor and a number.

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

// ---- lamina/ops/apply.hpp ----

// Runs a function of one or two elements over whole operands.

#include <concepts>
#include <functional>

// ---- lamina/ops/operands.hpp ----

// What the tensor operations accept, and the types that they return.
//
// A `check_` function holds the static assertions of an operation, and returns whether they hold.
// The operation is compiled only if they do, so that a mistake is one error.

#include <concepts>
#include <type_traits>
#include <utility>

namespace lamina::detail::ops {

template <class N>
concept Number = std::is_arithmetic_v<N>;

// What may stand beside a tensor.
template <class X>
concept Operand = concepts::Tensor<X> || Number<X>;

// Two tensors, or a tensor and a number in either order.
template <class A, class B>
concept Operands = (concepts::Tensor<A> && Operand<B>) || (Number<A> && concepts::Tensor<B>);

template <concepts::Tensor X>
using ElementOf = typename std::remove_cvref_t<X>::Element;
template <concepts::Tensor X>
using DeviceOf = typename std::remove_cvref_t<X>::Device;

// A tensor like X, but for what is named.
template <concepts::Tensor X, concepts::Shape S = typename X::Shape,
          concepts::Element T = typename X::Element>
using Like = Tensor<S, typename X::Device, T>;

// The tensor that two operands give. If either has a static shape, so has the result.
template <Operand A, Operand B>
struct Combining {
  using Type = Like<A, typename std::conditional_t<A::Shape::is_dynamic, B, A>::Shape>;
};
template <concepts::Tensor A, Number B>
struct Combining<A, B> {
  using Type = Like<A>;
};
template <Number A, concepts::Tensor B>
struct Combining<A, B> {
  using Type = Like<B>;
};
template <Operand A, Operand B>
using Combined = typename Combining<A, B>::Type;

// Whether two extents can turn out to be equal.
constexpr bool may_match(Index a, Index b) { return a == b || a == dynamic || b == dynamic; }

// An axis counted from the front, where a negative one counts from the back.
constexpr int from_front(int axis, int rank) { return axis < 0 ? axis + rank : axis; }
constexpr bool has_axis(int axis, int rank) { return -rank <= axis && axis < rank; }

template <concepts::Tensor A, concepts::Tensor B>
constexpr bool check_same_kind() {
  constexpr bool same_device = std::same_as<DeviceOf<A>, DeviceOf<B>>;
  constexpr bool same_element = std::same_as<ElementOf<A>, ElementOf<B>>;
  static_assert(same_device,
                "the tensors need the same device; copy one with to<Cuda>() or to<Cpu>()");
  static_assert(same_element || !same_device,
                "the tensors need the same element type; convert one with cast<T>");
  return same_device && same_element;
}

template <concepts::Tensor A, concepts::Tensor B>
constexpr bool check_alike() {
  constexpr bool same_shape = FitsShape<typename A::Shape, typename B::Shape> ||
                              FitsShape<typename B::Shape, typename A::Shape>;
  static_assert(same_shape, "the tensors need equal shapes; nothing broadcasts");
  if constexpr (same_shape) {
    return check_same_kind<A, B>();
  } else {
    return false;
  }
}

template <concepts::Element T>
constexpr bool check_real() {
  constexpr bool real = concepts::Scalar<T>;
  static_assert(real, "this operation needs float or double elements; convert with cast<float>");
  return real;
}

template <concepts::Tensor X>
constexpr bool check_writable() {
  constexpr bool writable = std::same_as<decltype(std::declval<X&>().data()), ElementOf<X>*>;
  static_assert(writable, "this operation writes to a tensor that is const");
  return writable;
}

// Throws if the tensor lost the elements of its static shape in a move.
template <concepts::Tensor X>
void require_elements(const X& x) {
  if (!X::Shape::is_dynamic && x.size() == 0) {
    fail("a tensor of shape ", X::Shape::extents, " was used after it was moved from");
  }
}

template <concepts::Tensor X>
Index count_elements(const X& x) {
  require_elements(x);
  return x.size();
}

// The number of elements in each of two tensors. Throws if they differ.
template <concepts::Tensor A, concepts::Tensor B>
Index count_elements(const char* operation, const A& a, const B& b) {
  if (count_elements(a) != count_elements(b)) {
    fail(operation, " needs equal shapes, but got ", a.extents(), " and ", b.extents());
  }
  return a.size();
}

// A new tensor of `count` elements.
template <concepts::Tensor Result>
Result allocate([[maybe_unused]] Index count) {
  if constexpr (Result::Shape::is_dynamic) {
    return Result(count / RowOf<typename Result::Shape>::size);
  } else {
    return Result();
  }
}

// A number as an element. Throws if that is an integer which cannot hold it.
template <concepts::Element T, Number N>
T as_element(const char* operation, N number) {
  constexpr bool keeps_fraction = concepts::Scalar<T> || std::integral<N>;
  static_assert(keeps_fraction,
                "a tensor of integers needs a whole number; convert it with cast<float>");
  if constexpr (std::integral<T> && std::integral<N>) {
    if (!std::in_range<T>(+number)) {
      fail(operation, " got ", +number, ", which the tensor's element type cannot hold");
    }
  }
  return static_cast<T>(number);
}

}  // namespace lamina::detail::ops

namespace lamina::detail::ops {

// A function that is defined for floats and doubles only.
struct RealOnly {};
// One that has no form on packets, or no exact one.
struct OneAtATime : RealOnly {};

template <class Function>
struct Store {
  Function function;

  template <Lanes V, std::same_as<V>... X>
  LAMINA_HOST_DEVICE void operator()(V& y, X... x) const {
    y = function(x...);
  }
};

template <class Function, concepts::Element T>
struct StoreAt {
  Function function;
  T* y;
  const T* x;

  LAMINA_HOST_DEVICE void operator()(Index i) const { y[i] = function(x[i]); }
};

// A function of two arguments, one of which is a given number.
template <class Function, concepts::Element T, bool NumberFirst>
struct WithNumber {
  T number;

  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V x) const {
    return NumberFirst ? Function{}(V(number), x) : Function{}(x, V(number));
  }
};

template <class Function, concepts::Element T>
constexpr bool check_defined() {
  if constexpr (std::derived_from<Function, RealOnly>) {
    return check_real<T>();
  } else {
    return true;
  }
}

template <class Function, concepts::Tensor X>
constexpr bool check_updatable() {
  if constexpr (check_writable<X>()) {
    return check_defined<Function, ElementOf<X>>();
  } else {
    return false;
  }
}

// y = function(x...) for each of `count` elements.
template <concepts::Device D, class Function, concepts::Element T, std::same_as<T>... X>
void store(Index count, const Function& function, T* y, const X*... x) {
  if constexpr (std::derived_from<Function, OneAtATime>) {
    for_each_position(Queue<D>::current(), count, StoreAt<Function, T>{function, y, x...});
  } else {
    detail::for_each(Queue<D>::current(), count, Store<Function>{function}, y, x...);
  }
}

template <class Function, concepts::Tensor X>
Like<X> map(const Function& function, const X& x) {
  auto y = allocate<Like<X>>(count_elements(x));
  if constexpr (check_defined<Function, ElementOf<X>>()) {
    store<DeviceOf<X>>(y.size(), function, y.data(), x.data());
  }
  return y;
}

template <class Function, class A, class B>
  requires Operands<A, B>
Combined<A, B> combine(const A& a, const B& b) {
  using Result = Combined<A, B>;
  using T = ElementOf<Result>;
  if constexpr (!check_defined<Function, T>()) {
    return {};
  } else if constexpr (Number<A>) {
    return ops::map(WithNumber<Function, T, true>{as_element<T>(Function::name, a)}, b);
  } else if constexpr (Number<B>) {
    return ops::map(WithNumber<Function, T, false>{as_element<T>(Function::name, b)}, a);
  } else {
    auto y = allocate<Result>(count_elements(Function::name, a, b));
    if constexpr (check_alike<A, B>()) {
      store<DeviceOf<A>>(y.size(), Function{}, y.data(), a.data(), b.data());
    }
    return y;
  }
}

// Whether two runs of `count` elements share some but not all of them. Then writing one changes
// elements of the other that are still to be read.
template <concepts::Element T>
bool partly_overlap(const T* a, const T* b, Index count) {
  return a != b && std::less{}(a, b + count) && std::less{}(b, a + count);
}

// x = function(x, other).
template <class Function, concepts::Tensor X, Operand B>
void update(X& x, const B& other) {
  using T = ElementOf<X>;
  using D = DeviceOf<X>;
  if constexpr (!check_updatable<Function, X>()) {
    return;
  } else if constexpr (Number<B>) {
    const WithNumber<Function, T, false> function{as_element<T>(Function::name, other)};
    store<D>(count_elements(x), function, x.data(), x.data());
  } else if constexpr (check_alike<X, B>()) {
    const Index count = count_elements(Function::name, x, other);
    if (partly_overlap(x.data(), other.data(), count)) {
      store<D>(count, Function{}, x.data(), x.data(), Like<B>(other).data());
    } else {
      store<D>(count, Function{}, x.data(), x.data(), other.data());
    }
  }
}

}  // namespace lamina::detail::ops

namespace lamina {
namespace detail::ops {

// Integers wrap around as PyTorch's do, which C++ allows only to unsigned ones.
template <Lanes V>
LAMINA_INLINE LAMINA_HOST_DEVICE auto wrapping(V x) {
  return static_cast<std::conditional_t<std::integral<V>, std::uint64_t, V>>(x);
}

struct Plus {
  static constexpr const char* name = "operator+";

  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V a, V b) const {
    return static_cast<V>(wrapping(a) + wrapping(b));
  }
};

struct Minus {
  static constexpr const char* name = "operator-";

  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V a, V b) const {
    return static_cast<V>(wrapping(a) - wrapping(b));
  }
};

struct Times {
  static constexpr const char* name = "operator*";

  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V a, V b) const {
    return static_cast<V>(wrapping(a) * wrapping(b));
  }
};

struct Over : RealOnly {
  static constexpr const char* name = "operator/";

  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V a, V b) const {
    return a / b;
  }
};

struct Negate {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V x) const {
    return static_cast<V>(-wrapping(x));
  }
};

}  // namespace detail::ops

/// The negative of each element.
template <concepts::Tensor X>
detail::ops::Like<X> operator-(const X& x) {
  return detail::ops::map(detail::ops::Negate{}, x);
}

/// The sum of each pair of elements. Throws if the shapes differ.
template <class A, class B>
  requires detail::ops::Operands<A, B>
detail::ops::Combined<A, B> operator+(const A& a, const B& b) {
  return detail::ops::combine<detail::ops::Plus>(a, b);
}

/// The difference of each pair of elements. Throws if the shapes differ.
template <class A, class B>
  requires detail::ops::Operands<A, B>
detail::ops::Combined<A, B> operator-(const A& a, const B& b) {
  return detail::ops::combine<detail::ops::Minus>(a, b);
}

/// The product of each pair of elements; see `matmul` for matrices. Throws if the shapes differ.
template <class A, class B>
  requires detail::ops::Operands<A, B>
detail::ops::Combined<A, B> operator*(const A& a, const B& b) {
  return detail::ops::combine<detail::ops::Times>(a, b);
}

/// The quotient of each pair of floats or doubles. Throws if the shapes differ.
template <class A, class B>
  requires detail::ops::Operands<A, B>
detail::ops::Combined<A, B> operator/(const A& a, const B& b) {
  return detail::ops::combine<detail::ops::Over>(a, b);
}

/// Adds to `x` in place. The operands may overlap. Throws if the shapes differ.
template <concepts::Tensor X, detail::ops::Operand B>
X&& operator+=(X&& x, const B& other) {
  detail::ops::update<detail::ops::Plus>(x, other);
  return std::forward<X>(x);
}

/// Subtracts from `x` in place. The operands may overlap. Throws if the shapes differ.
template <concepts::Tensor X, detail::ops::Operand B>
X&& operator-=(X&& x, const B& other) {
  detail::ops::update<detail::ops::Minus>(x, other);
  return std::forward<X>(x);
}

/// Multiplies `x` in place. The operands may overlap. Throws if the shapes differ.
template <concepts::Tensor X, detail::ops::Operand B>
X&& operator*=(X&& x, const B& other) {
  detail::ops::update<detail::ops::Times>(x, other);
  return std::forward<X>(x);
}

/// Divides `x` in place. The operands may overlap. Throws if the shapes differ.
template <concepts::Tensor X, detail::ops::Operand B>
X&& operator/=(X&& x, const B& other) {
  detail::ops::update<detail::ops::Over>(x, other);
  return std::forward<X>(x);
}

}  // namespace lamina

// ---- lamina/ops/random.hpp ----

// Seeded fills. An element depends only on the seed and its position.
//
// The last bit of std::log and std::sin differs between libraries, and that of a * b + c between
// compilers. So this file has its own series, and says where a multiplication and an addition fuse.

#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace lamina {
namespace detail::ops {

// One random block gives two elements.
using TwoNumbers = std::array<double, 2>;

// 53 bits as a number in [0, 1).
LAMINA_HOST_DEVICE inline double fraction(std::uint32_t high, std::uint32_t low) {
  return static_cast<double>((std::uint64_t{high} << 21U) | (low >> 11U)) * 0x1p-53;
}

// The logarithm of a positive number, from the series of 2 atanh((x - 1) / (x + 1)).
LAMINA_HOST_DEVICE inline double portable_log(double x) {
  int exponent = 0;
  double mantissa = std::frexp(x, &exponent);
  if (mantissa < std::numbers::sqrt2 / 2) {
    mantissa *= 2;
    --exponent;
  }
  const double ratio = (mantissa - 1) / (mantissa + 1);
  double series = 0;
  LAMINA_UNROLL
  for (int power = 21; power > 0; power -= 2) series = std::fma(series, ratio * ratio, 2.0 / power);
  return std::fma(static_cast<double>(exponent), std::numbers::ln2, ratio * series);
}

// The cosine and sine of a fraction of a turn, from Taylor's series about the nearest quarter.
LAMINA_HOST_DEVICE inline TwoNumbers point_on_circle(double turns) {
  const double quarters = std::round(4 * turns);
  const double angle = (4 * turns - quarters) * (std::numbers::pi / 2);
  double series = 1;
  LAMINA_UNROLL
  for (int power = 17; power > 1; power -= 2) {
    series = std::fma(series, angle * angle * (-1.0 / (power * (power - 1))), 1.0);
  }
  const double sine = angle * series;
  const double cosine = std::sqrt(std::fma(-sine, sine, 1.0));
  if (quarters == 1) return {-sine, cosine};
  if (quarters == 2) return {-cosine, -sine};
  if (quarters == 3) return {sine, -cosine};
  return {cosine, sine};
}

struct UniformNumbers {
  double low;
  double width;
  double top;  // the last element below `high`, which rounding would otherwise reach

  LAMINA_HOST_DEVICE TwoNumbers operator()(double u, double v) const {
    return {minimum(std::fma(u, width, low), top), minimum(std::fma(v, width, low), top)};
  }
};

// The transform of Box and Muller.
struct NormalNumbers {
  double mean;
  double deviation;

  LAMINA_HOST_DEVICE TwoNumbers operator()(double u, double v) const {
    const double radius = std::sqrt(-2 * portable_log(1 - u));
    const TwoNumbers point = point_on_circle(v);
    return {std::fma(radius * point[0], deviation, mean),
            std::fma(radius * point[1], deviation, mean)};
  }
};

template <class Distribution, concepts::Scalar T>
struct DrawPair {
  Distribution distribution;
  RandomStream stream;
  T* x;
  Index count;

  LAMINA_HOST_DEVICE void operator()(Index pair) const {
    const RandomBlock bits = stream.block(pair);
    const TwoNumbers drawn = distribution(fraction(bits[0], bits[1]), fraction(bits[2], bits[3]));
    x[2 * pair] = static_cast<T>(drawn[0]);
    if (2 * pair + 1 < count) x[2 * pair + 1] = static_cast<T>(drawn[1]);
  }
};

template <concepts::Tensor X>
constexpr bool check_drawable() {
  if constexpr (check_writable<X>()) {
    return check_real<ElementOf<X>>();
  } else {
    return false;
  }
}

template <class Distribution, concepts::Tensor X>
void draw(X& x, Seed seed, Distribution distribution) {
  const DrawPair<Distribution, ElementOf<X>> functor{
      distribution, RandomStream{seed, Purpose::fill}, x.data(), count_elements(x)};
  for_each_position(Queue<DeviceOf<X>>::current(), divide_up(functor.count, 2), functor);
}

}  // namespace detail::ops

/// Fills `x` with numbers drawn evenly from [low, high). Throws unless the bounds, rounded to the
/// element type, are in that order and a finite distance apart.
template <concepts::Tensor X>
void fill_uniform(X&& x, Seed seed, double low = 0, double high = 1) {
  if constexpr (detail::ops::check_drawable<X>()) {
    using T = detail::ops::ElementOf<X>;
    const auto from = static_cast<T>(low);
    const auto to = static_cast<T>(high);
    const double width = double{to} - double{from};
    if (!(width > 0 && std::isfinite(width))) {
      detail::fail("fill_uniform needs finite bounds with low < high, but got ", from, " and ", to);
    }
    detail::ops::draw(x, seed, detail::ops::UniformNumbers{from, width, std::nextafter(to, from)});
  }
}

/// Fills `x` with normally distributed numbers. Throws if the standard deviation is negative, or if
/// it or the mean is not finite in the element type.
template <concepts::Tensor X>
void fill_normal(X&& x, Seed seed, double mean = 0, double deviation = 1) {
  if constexpr (detail::ops::check_drawable<X>()) {
    using T = detail::ops::ElementOf<X>;
    const bool finite =
        std::isfinite(static_cast<T>(mean)) && std::isfinite(static_cast<T>(deviation));
    if (!finite || deviation < 0) {
      detail::fail("fill_normal needs a finite mean and a finite deviation of 0 or more, but got ",
                   mean, " and ", deviation);
    }
    detail::ops::draw(x, seed, detail::ops::NormalNumbers{mean, deviation});
  }
}

}  // namespace lamina

namespace lamina {

/// A derivative passes if it is within `atol + rtol * |estimate|` of the central difference over
/// `eps` to each side.
struct GradientCheckOptions {
  double eps = 1e-6;
  double atol = 1e-6;
  double rtol = 1e-5;
  /// Of a larger tensor, this many elements are checked, chosen at random.
  Index max_elements = 256;
  Seed seed{};
};

namespace detail {

class GradientChecker {
 public:
  explicit GradientChecker(const GradientCheckOptions& options) : options_(options) {
    if (!(options.eps > 0 && options.atol >= 0 && options.rtol >= 0 && options.max_elements > 0)) {
      fail("check_gradients needs a positive eps and max_elements, and no negative tolerance");
    }
  }

  // `measure` returns the objective for the present `values`.
  void check(std::string_view name, std::span<double> values, std::span<const double> gradient,
             const std::invocable auto& measure) {
    const Index size = std::ssize(values);
    const Index count = (std::min)(size, options_.max_elements);
    const RandomStream stream{options_.seed, Purpose::shuffle};
    for (Index part = 0; part < count; ++part) {
      const Range range = share_of(size, part, count);
      const std::size_t i = to_size(range.begin + stream.block(part)[0] % range.size());
      const double original = values[i];
      values[i] = original + options_.eps;
      const double above = measure();
      values[i] = original - options_.eps;
      const double below = measure();
      values[i] = original;
      compare(name, i, gradient[i], (above - below) / (2 * options_.eps));
    }
  }

  double largest_error() const { return largest_error_; }

 private:
  void compare(std::string_view name, std::size_t element, double found, double estimate) {
    const double error = std::abs(found - estimate);
    if (!(error <= options_.atol + options_.rtol * std::abs(estimate))) {
      fail("the gradient of \"", name, "\" is wrong at element ", element, ": backward gives ",
           found, ", but finite differences give ", estimate);
    }
    largest_error_ = (std::max)(largest_error_, error);
  }

  GradientCheckOptions options_;
  double largest_error_ = 0;
};

// `model` and `inputs` are copies, which this moves about. The inputs are on the host.
template <concepts::Model M, concepts::Tensor... X>
LAMINA_COLD double check_copy(M model, std::tuple<X...> inputs,
                              const GradientCheckOptions& options) {
  GradientChecker checker{options};
  const auto x = std::apply([](auto&... each) { return pack(each.view()...); }, inputs);
  // Each pass is taken back, so all of them see the same masks and statistics.
  const auto forward = [&](bool input_gradient) {
    auto pass = model.forward(x, {.input_gradient = input_gradient});
    Access::revert(model, pass);
    return pass;
  };

  // The objective is a random combination of the outputs.
  Batch<typename M::Output, Cpu, double> weights(count_samples(x));
  fill_normal(weights, Seed{~options.seed.value});
  const auto objective = [&] {
    const auto y = forward(false).output().template to<Cpu>();
    return std::inner_product(weights.begin(), weights.end(), y.begin(), 0.0);
  };

  // Three backward passes show a layer that overwrites what it should add to, adds to what it
  // should overwrite, or writes an input's gradient that nothing asked for.
  constexpr double passes = 3;
  model.zero_grad();
  auto plain = forward(false);
  auto full = forward(true);
  for (auto* pass : {&plain, &full, &full}) model.backward(*pass, weights);

  auto& state = Access::state(model);
  for (const Entry& entry : Access::entries(model)) {
    if (!entry.trained()) continue;
    std::vector<double> gradient(to_size(entry.size()));
    state.read_gradient(entry, gradient.data());
    for (double& element : gradient) element /= passes;
    std::vector<double> values(gradient.size());
    state.read(entry, values.data());
    checker.check(entry.name, values, gradient, [&] {
      state.write(entry, values.data());
      return objective();
    });
    state.write(entry, values.data());
  }

  const auto check_input = [&]<std::size_t I>(std::integral_constant<std::size_t, I>) {
    auto& input = std::get<I>(inputs);
    if constexpr (std::same_as<decltype(input.data()), double*>) {
      checker.check(Parts<typename M::Input>::names[I], input.span(),
                    full.template input_gradient<I>().template to<Cpu>().span(), objective);
    }
  };
  [&]<std::size_t... I>(std::index_sequence<I...>) {
    (check_input(std::integral_constant<std::size_t, I>{}), ...);
  }(std::index_sequence_for<X...>{});
  return checker.largest_error();
}

}  // namespace detail

/// Checks the gradients of a model's parameters and of its inputs `x` against finite differences,
/// in training mode, and returns the largest difference. Throws at the first that is wrong, with
/// the tensor's name and the element. The model's scalar must be `double`.
template <concepts::Model M, concepts::Tensors X>
double check_gradients(const M& model, const X& x, const GradientCheckOptions& options = {}) {
  constexpr bool precise = std::same_as<typename M::Scalar, double>;
  static_assert(precise,
                "check_gradients needs a model of doubles: Model<Net, Input, Cpu, double>");
  if constexpr (precise) {
    if constexpr (detail::holds(detail::input_verdict<M, X>())) {
      if (detail::count_samples(x) == 0) detail::fail("check_gradients needs a sample or more");
      return detail::unpack(x, [&](const auto&... each) {
        return detail::check_copy(model, std::tuple{each.template to<Cpu>()...}, options);
      });
    }
  }
  return 0;
}

/// The same for a layer or a network alone, with random parameters and three random samples.
template <concepts::Layer Net, concepts::StaticShape In, concepts::Device D = Cpu>
double check_gradients(const GradientCheckOptions& options = {}) {
  Model<Net, In, D, double> model{options.seed};
  // A parameter that starts at 0 or 1 would hide a missing term or factor.
  Tensor<Shape<dynamic>, D, double> noise(model.parameters().size());
  fill_normal(noise, Seed{options.seed.value + 1}, 0, 0.1);
  model.parameters() += noise;
  Batch<In, Cpu, double> x(3);
  fill_normal(x, options.seed);
  return check_gradients(model, x, options);
}

}  // namespace lamina

// ---- lamina/model/composition.hpp ----

// Layers made of other layers.

#include <concepts>
#include <string_view>

namespace lamina {

/// Each layer in turn. Their parameters are named by position: `0.weight`, `2.bias`.
template <concepts::Layer... Layers>
struct Sequential {
  static constexpr std::string_view name = "Sequential";
  using Composition = Sequential;
};

/// `Count` layers of one type in turn, each with parameters of its own, named by position.
template <Index Count, concepts::Layer L>
struct Repeat {
  static constexpr std::string_view name = "Repeat";
  using Composition = Repeat;
};

/// y = body(x) + shortcut(x). Their parameters are named `body.` and `shortcut.`.
template <concepts::Layer Body, concepts::Layer Shortcut = Identity>
struct Residual {
  static constexpr std::string_view name = "Residual";
  using Composition = Residual;
};

namespace detail {

// A Sequential part of the way through. It is folded, so a long one needs no deep recursion.
template <class Builder, class Flow>
struct Chain {
  Builder* builder;
  Flow flow;
  Index position;

  template <concepts::Layer L>
  constexpr auto operator>>(L /*layer*/) const {
    auto next = lower<L>(*builder, position, flow);
    return Chain<Builder, decltype(next)>{builder, next, position + 1};
  }
};

template <concepts::Layer... Layers>
struct Lowering<Sequential<Layers...>> {
  template <class Builder, class Flow>
  static constexpr auto walk(Builder& builder, Flow input) {
    return (Chain<Builder, Flow>{&builder, input, 0} >> ... >> Layers{}).flow;
  }
};

template <Index Count, concepts::Layer L>
struct Lowering<Repeat<Count, L>> {
  // Recurses only while the shape keeps changing.
  template <Index Done = 0, class Flow>
  static constexpr auto walk(auto& builder, Flow flow) {
    if constexpr (Count < 0) {
      return about<Repeat<Count, L>>(LAMINA_NEEDS(false, "Repeat needs a count of 0 or more"));
    } else if constexpr (Done == Count) {
      return flow;
    } else if constexpr (std::same_as<decltype(lower<L>(builder, Done, flow)), Flow>) {
      for (Index i = Done; i < Count; ++i) flow = lower<L>(builder, i, flow);
      return flow;
    } else {
      return walk<Done + 1>(builder, lower<L>(builder, Done, flow));
    }
  }
};

template <concepts::Layer Body, concepts::Layer Shortcut>
struct Lowering<Residual<Body, Shortcut>> {
  static constexpr auto walk(auto& builder, auto input) {
    auto body = lower<Body>(builder, "body", input);
    auto shortcut = lower<Shortcut>(builder, "shortcut", input);
    if constexpr (is_unmet<decltype(body)>) {
      return body;
    } else if constexpr (is_unmet<decltype(shortcut)>) {
      return shortcut;
    } else {
      return join(builder, body, shortcut);
    }
  }

  template <Field... A, Field... B>
  static constexpr auto join(auto& builder, Values<A...> body, Values<B...> shortcut) {
    if constexpr (sizeof...(A) == 1 && Binds<Sum, A..., B...>) {
      return Lowering<Sum>::walk(builder, Values<A..., B...>{body.numbers[0], shortcut.numbers[0]});
    } else {
      return about<A..., B...>(
          LAMINA_NEEDS(false, "Residual needs a body and a shortcut with outputs of one shape"));
    }
  }
};

}  // namespace detail
}  // namespace lamina

// ---- lamina/model/predictor.hpp ----

#include <array>
#include <cmath>
#include <cstddef>
#include <span>
#include <type_traits>
#include <utility>

namespace lamina {
namespace detail {

// The number of elements that a range's type gives it, if any.
template <class Range>
constexpr Index length_of() {
  if constexpr (concepts::Tensor<Range>) {
    return std::remove_cvref_t<Range>::Shape::size;
  } else {
    constexpr std::size_t extent = decltype(std::span{std::declval<Range&>()})::extent;
    return extent == std::dynamic_extent ? dynamic : static_cast<Index>(extent);
  }
}

// Exactly `Size` elements of a span, an array, a vector or a tensor. The size is dynamic only after
// a mistake in the network.
template <concepts::ViewElement T, Index Size>
struct Exactly {
  template <class Range>
    requires std::constructible_from<std::span<T>, Range&>
  Exactly(Range&& elements)  // NOLINT(bugprone-forwarding-reference-overload): it is no range
      : data(first_of(elements)) {
    static_assert(length_of<Range>() == dynamic || length_of<Range>() == Size || Size == dynamic,
                  "Predictor needs as many elements as one sample of the model's input or output");
    if (std::ssize(elements) != Size) {
      fail("Predictor needs ", Size, " elements here, not ", std::ssize(elements));
    }
  }

  static T* first_of(std::span<T> elements) { return elements.data(); }

  T* data;
};

// With s = weight / sqrt(running_var + eps), the product's weights become w s, and its bias
// (b - running_mean) s + bias.
template <concepts::Scalar T>
LAMINA_COLD void apply_fold(const Fold& fold, State<Cpu>& state) {
  const auto in = [](Storage<Cpu>& home, const Segment& segment) {
    return std::span<T>{home.as<T>() + segment.offset / sizeof(T), to_size(segment.size)};
  };
  const std::span<T> w = in(state.parameters, fold.product->segments[0]);
  const std::span<T> b = in(state.parameters, fold.product->segments[1]);
  const std::span<T> weight = in(state.parameters, fold.norm->segments[0]);
  const std::span<T> bias = in(state.parameters, fold.norm->segments[1]);
  const std::span<T> mean = in(state.buffers, fold.norm->segments[2]);
  const std::span<T> variance = in(state.buffers, fold.norm->segments[3]);
  const auto eps = static_cast<T>(fold.norm->layer->traits.eps);

  for (std::size_t c = 0; c < weight.size(); ++c) {
    const T scale = weight[c] / std::sqrt(variance[c] + eps);
    for (std::size_t i = c; i < w.size(); i += weight.size()) w[i] *= scale;
    bias[c] += ((b.empty() ? T(0) : b[c]) - mean[c]) * scale;
  }
}

template <concepts::Device D>
Storage<Cpu> on_host(const Storage<D>& storage) {
  Storage<Cpu> copy{storage.bytes()};
  transfer<Cpu, D>(copy.data(), storage.data(), storage.bytes());
  return copy;
}

template <concepts::Scalar T, Index Outputs, class Inputs>
class FrozenModel;

template <concepts::Scalar T, Index Outputs, Field... In>
class FrozenModel<T, Outputs, List<In...>> {
 public:
  LAMINA_COLD FrozenModel(const Table& table, const auto& state)
      : plan_(Planner::plan(table, Use::frozen)),
        state_{.parameters = on_host(state.parameters),
               .gradients = {},
               .buffers = on_host(state.buffers)} {
    for (const Fold& fold : plan_.folds) apply_fold<T>(fold, state_);
    plan_.folds.clear();  // they point into the table
    frame_.prepare(plan_, 1, Queue<Cpu>::serial());
  }

  LAMINA_COLD FrozenModel(const FrozenModel& other) : plan_(other.plan_), state_(other.state_) {
    frame_.prepare(plan_, 1, Queue<Cpu>::serial());
  }
  FrozenModel& operator=(const FrozenModel& other) {
    if (this != &other) *this = FrozenModel{other};
    return *this;
  }
  FrozenModel(FrozenModel&&) noexcept = default;
  FrozenModel& operator=(FrozenModel&&) noexcept = default;
  ~FrozenModel() = default;

  /// Reads one sample from each input, and writes its output. Each may be a span, an array, a
  /// vector or a tensor. Throws if one has the wrong size.
  void operator()(Exactly<const typename Typed<In, T>::Element, ShapeOf<In>::size>... inputs,
                  Exactly<T, Outputs> output) {
    if (plan_.inputs.empty()) fail("the predictor was moved from");
    frame_.bind(plan_, std::array<const void*, sizeof...(In)>{inputs.data...});
    frame_.forward(plan_, reading(state_));
    Memory<Cpu>::copy(output.data, frame_.batch_in<Shape<>, const T>(plan_.output).data(),
                      sizeof(T) * to_size(Outputs));
  }

 private:
  Plan plan_;
  State<Cpu> state_;
  Frame<Cpu> frame_;
};

template <concepts::Model M>
using FrozenModelOf = FrozenModel<typename M::Scalar, is_refused<M> ? dynamic : M::Output::size,
                                  FieldsOf<typename M::Input, typename M::Scalar>>;

}  // namespace detail

/// A frozen copy of a model that predicts one sample at a time, as `predictor(input, output)`. A
/// call runs on the CPU, on the calling thread, and never allocates or locks. Give each thread its
/// own copy.
template <concepts::Model M>
class Predictor : public detail::FrozenModelOf<M> {
 public:
  explicit Predictor(const M& model)
      : detail::FrozenModelOf<M>(detail::Access::host_table(model), detail::Access::state(model)) {}
};

}  // namespace lamina

// ---- lamina/ops/ops.hpp ----

// The operations on tensors and views.

// ---- lamina/ops/assign.hpp ----

// Filling, copying and converting elements.

#include <concepts>
#include <limits>
#include <type_traits>

namespace lamina {
namespace detail::ops {

template <concepts::Element T>
struct Fill {
  T value;

  template <Lanes V>
  LAMINA_HOST_DEVICE void operator()(V& y) const {
    y = V(value);
  }
};

struct Convert {
  template <Lanes To, Lanes From>
  LAMINA_HOST_DEVICE void operator()(To& y, From x) const {
    if constexpr (std::integral<To> && std::floating_point<From>) {
      // A plain conversion is undefined out of range, and differs between devices.
      constexpr To least = std::numeric_limits<To>::lowest();
      constexpr To most = (std::numeric_limits<To>::max)();
      if (x >= static_cast<From>(most)) {
        y = most;
      } else if (x > static_cast<From>(least)) {
        y = static_cast<To>(x);
      } else {
        y = x < 0 ? least : To{0};
      }
    } else {
      y = static_cast<To>(x);
    }
  }
};

}  // namespace detail::ops

/// Sets every element. Throws if the elements are integers that cannot hold the value.
template <concepts::Tensor X, detail::ops::Number N>
void fill(X&& x, N value) {
  using T = detail::ops::ElementOf<X>;
  if constexpr (detail::ops::check_writable<X>()) {
    const detail::ops::Fill<T> function{detail::ops::as_element<T>("fill", value)};
    detail::for_each(detail::Queue<detail::ops::DeviceOf<X>>::current(),
                     detail::ops::count_elements(x), function, x.data());
  }
}

/// Copies the elements of `from` over those of `to`. They may overlap. Throws if the shapes differ.
template <concepts::Tensor From, concepts::Tensor To>
void copy(const From& from, To&& to) {
  if constexpr (!detail::ops::check_writable<To>()) {
    return;
  } else if constexpr (detail::ops::check_alike<From, std::remove_cvref_t<To>>()) {
    using Memory = detail::Memory<typename From::Device>;
    const Index count = detail::ops::count_elements("copy", from, to);
    const std::size_t bytes = sizeof(typename From::Element) * detail::to_size(count);
    if (detail::ops::partly_overlap(from.data(), to.data(), count)) {
      Memory::copy(to.data(), detail::ops::Like<From>(from).data(), bytes);
    } else if (from.data() != to.data()) {
      Memory::copy(to.data(), from.data(), bytes);
    }
  }
}

/// A copy with elements of type `T`. Between integers, values wrap around. A real number becomes
/// an integer by dropping its fraction; one out of range becomes the nearest limit, and NaN is 0.
template <concepts::Element T, concepts::Tensor X>
detail::ops::Like<X, typename X::Shape, T> cast(const X& x) {
  using Result = detail::ops::Like<X, typename X::Shape, T>;
  auto y = detail::ops::allocate<Result>(detail::ops::count_elements(x));
  detail::for_each(detail::Queue<typename X::Device>::current(), y.size(), detail::ops::Convert{},
                   y.data(), x.data());
  return y;
}

}  // namespace lamina

// ---- lamina/ops/compare.hpp ----

// Comparisons of whole tensors.

#include <cmath>

namespace lamina {
namespace detail::ops {

// Whether a test holds for every pair of elements.
template <class Test>
struct All {
  using State = int;  // compilers do not vectorise bools
  using Result = bool;

  Test test;

  LAMINA_HOST_DEVICE State start() const { return 1; }
  template <concepts::Element T>
  LAMINA_HOST_DEVICE State take(Index /*position*/, T a, T b) const {
    return test(a, b) ? 1 : 0;
  }
  LAMINA_HOST_DEVICE State merge(State a, State b) const { return a & b; }
  LAMINA_HOST_DEVICE Result finish(State all, Index /*length*/) const { return all != 0; }
};

struct Equal {
  template <concepts::Element T>
  LAMINA_HOST_DEVICE bool operator()(T a, T b) const {
    return a == b;
  }
};

struct Close {
  double rtol;
  double atol;

  template <concepts::Element T>
  LAMINA_HOST_DEVICE bool operator()(T a, T b) const {
    const double distance = abs(static_cast<double>(a) - static_cast<double>(b));
    const double allowed = atol + rtol * abs(static_cast<double>(b));
    return a == b || (std::isfinite(distance) && distance <= allowed);
  }
};

template <class Test, concepts::Tensor A, concepts::Tensor B>
bool all_pairs(const char* operation, Test test, const A& a, const B& b) {
  if constexpr (check_alike<A, B>()) {
    using D = DeviceOf<A>;
    return Reduction<D>::whole(Queue<D>::current(), count_elements(operation, a, b),
                               All<Test>{test}, a.data(), b.data());
  } else {
    return false;
  }
}

}  // namespace detail::ops

/// Whether every pair of elements is equal, which NaNs never are. Throws if the shapes differ.
template <concepts::Tensor A, concepts::Tensor B>
bool operator==(const A& a, const B& b) {
  return detail::ops::all_pairs("operator==", detail::ops::Equal{}, a, b);
}

/// Whether |a - b| <= atol + rtol |b| for every pair of elements. An infinity is close only to
/// itself, and NaN to nothing. Throws if the shapes differ, or a tolerance is negative or NaN.
template <concepts::Tensor A, concepts::Tensor B>
bool allclose(const A& a, const B& b, double rtol = 1e-5, double atol = 1e-8) {
  if (!(rtol >= 0 && atol >= 0)) {
    detail::fail("allclose needs tolerances of 0 or more, but got ", rtol, " and ", atol);
  }
  return detail::ops::all_pairs("allclose", detail::ops::Close{rtol, atol}, a, b);
}

}  // namespace lamina

// ---- lamina/ops/eigen.hpp ----

// Tensors as Eigen matrices and the reverse, sharing their memory.

#include <array>
#include <concepts>
#include <type_traits>

namespace lamina {
namespace detail::ops {

// Eigen keeps results of static size on the stack, and does not compile large ones. An extent
// stays static if a square of it is allowed there, so that any product of two maps compiles.
constexpr int eigen_extent(Index extent) {
  constexpr Index most = EIGEN_STACK_ALLOCATION_LIMIT / sizeof(double);
  const bool small = extent == 1 || (extent != dynamic && extent <= most / extent);
  return small ? static_cast<int>(extent) : Eigen::Dynamic;
}

// Eigen calls a single column column-major, which is the same order.
template <class T, int Rows, int Columns>
using RowMajorMatrix =
    Eigen::Matrix<T, Rows, Columns, Columns == 1 && Rows != 1 ? Eigen::ColMajor : Eigen::RowMajor>;

template <concepts::Shape S, concepts::ViewElement T>
auto map_to_eigen(T* data, Index size) {
  constexpr Index columns = RowOf<S>::size;
  using Plain =
      RowMajorMatrix<std::remove_const_t<T>, eigen_extent(rows_of<S>), eigen_extent(columns)>;
  using Map = Eigen::Map<std::conditional_t<std::is_const_v<T>, const Plain, Plain>>;
  return Map(data, size / columns, columns);
}

template <class Derived>
void take_dense(const Eigen::DenseBase<Derived>&);
template <class Derived>
void take_owner(const Eigen::PlainObjectBase<Derived>&);
// A read-only Ref holds a copy of whatever it cannot point to.
template <class Plain, int Options, class Strides>
void take_owner(const Eigen::Ref<const Plain, Options, Strides>&);

template <class M>
concept EigenDense = requires(M& matrix) { ops::take_dense(matrix); };
template <class M>
concept EigenOwner = requires(M& matrix) { ops::take_owner(matrix); };

constexpr Index from_eigen(int extent) { return extent == Eigen::Dynamic ? dynamic : extent; }

// Whether the type of a vector or a row-major matrix shows gaps between its elements.
template <EigenDense M>
constexpr bool has_gaps() {
  const bool in_rows = !may_match(from_eigen(M::InnerStrideAtCompileTime), 1);
  const bool between_rows =
      !may_match(from_eigen(M::OuterStrideAtCompileTime), from_eigen(M::ColsAtCompileTime));
  return M::SizeAtCompileTime != 1 && (in_rows || (between_rows && M::IsVectorAtCompileTime == 0));
}

// Source is a forwarded argument.
template <class Source, EigenDense M = std::remove_cvref_t<Source>>
constexpr bool check_viewable() {
  constexpr bool stored = (M::Flags & Eigen::DirectAccessBit) != 0;
  constexpr bool lasts = std::is_lvalue_reference_v<Source> || !EigenOwner<M>;
  constexpr bool row_major = M::IsVectorAtCompileTime != 0 || M::IsRowMajor != 0;
  constexpr bool contiguous = !has_gaps<M>();
  constexpr bool element = concepts::Element<typename M::Scalar>;
  if constexpr (!stored) {
    static_assert(stored, "as_view needs elements in memory; assign the expression to a matrix");
  } else if constexpr (!lasts) {
    static_assert(lasts, "as_view of a temporary would dangle; give the matrix a name");
  } else if constexpr (!row_major) {
    static_assert(row_major, "as_view needs a row-major matrix; declare it with Eigen::RowMajor");
  } else if constexpr (!contiguous) {
    static_assert(contiguous, "as_view needs contiguous elements, but these are strided");
  } else {
    static_assert(element, "as_view needs an element type that a tensor can hold");
  }
  return stored && lasts && row_major && contiguous && element;
}

// Whether a matrix can have shape S. Either a row or a column is a vector.
template <concepts::Shape S>
constexpr bool may_have_shape(Index rows, Index columns) {
  if (S::rank == 1 && may_match(rows, 1) && may_match(columns, rows_of<S>)) return true;
  const bool rank_fits = S::rank == 1 || S::rank == 2;
  return rank_fits && may_match(rows, rows_of<S>) && may_match(columns, RowOf<S>::size);
}

template <concepts::Shape S, EigenDense M>
auto view_of_eigen(M& matrix) {
  constexpr bool shape_fits =
      may_have_shape<S>(from_eigen(M::RowsAtCompileTime), from_eigen(M::ColsAtCompileTime));
  static_assert(shape_fits, "as_view needs the matrix's own shape, of rank 1 or 2");
  const Index rows = matrix.rows();
  const Index columns = matrix.cols();
  if (!may_have_shape<S>(rows, columns)) {
    fail("as_view cannot see a matrix of shape ", std::array{rows, columns}, " as shape ",
         S::extents);
  }
  const std::array<Index, 2> strides{matrix.rowStride(), matrix.colStride()};
  const bool strided = (rows > 1 && strides[0] != columns) || (columns > 1 && strides[1] != 1);
  if (strided && matrix.size() > 0) {
    fail("as_view needs contiguous elements, but a matrix of shape ", std::array{rows, columns},
         " has strides ", strides);
  }
  using T = std::remove_pointer_t<decltype(matrix.data())>;
  return View<S, Cpu, T>{matrix.data(), matrix.size() / RowOf<S>::size};
}

}  // namespace detail::ops

/// An `Eigen::Map` of the elements: a column vector for rank 1, and a row-major matrix for rank 2.
/// It is read-only if `x` is, and static extents up to 128 stay static.
template <concepts::Tensor X>
auto as_eigen(X&& x) {
  using Plain = std::remove_cvref_t<X>;
  using S = typename Plain::Shape;
  constexpr bool on_host = std::same_as<typename Plain::Device, Cpu>;
  constexpr bool rank_fits = S::rank == 1 || S::rank == 2;
  constexpr bool lasts =
      std::is_lvalue_reference_v<X> || !std::same_as<Plain, detail::ops::Like<Plain>>;
  if constexpr (!on_host) {
    static_assert(on_host, "Eigen cannot see a GPU's memory; copy the tensor with to<Cpu>()");
  } else if constexpr (!rank_fits) {
    static_assert(rank_fits, "as_eigen needs a tensor of rank 1 or 2; reshape it first");
  } else {
    static_assert(lasts, "as_eigen of a temporary would dangle; give the tensor a name");
  }
  return detail::ops::map_to_eigen<S>(x.data(), detail::ops::count_elements(x));
}

/// A view of an Eigen vector, or of a row-major matrix, array, map or block, whose shape is `S`.
/// Throws if it has another shape, or its elements are not contiguous.
template <concepts::Shape S, detail::ops::EigenDense M>
auto as_view(M&& matrix) {
  if constexpr (detail::ops::check_viewable<M>()) {
    return detail::ops::view_of_eigen<S>(matrix);
  } else {
    return View<S>{nullptr, 0};
  }
}

/// The same with the shape that the type gives: rank 1 for a vector, and otherwise rank 2, which
/// needs a static number of columns.
template <detail::ops::EigenDense M>
auto as_view(M&& matrix) {
  using Plain = std::remove_cvref_t<M>;
  constexpr Index size = detail::ops::from_eigen(Plain::SizeAtCompileTime);
  constexpr Index rows = detail::ops::from_eigen(Plain::RowsAtCompileTime);
  constexpr Index columns = detail::ops::from_eigen(Plain::ColsAtCompileTime);
  if constexpr (!detail::ops::check_viewable<M>()) {
    return View<Shape<dynamic>>{nullptr, 0};
  } else if constexpr (Plain::IsVectorAtCompileTime != 0) {
    return detail::ops::view_of_eigen<Shape<size>>(matrix);
  } else {
    static_assert(columns != dynamic, "as_view needs the number of columns: as_view<Shape>(m)");
    return detail::ops::view_of_eigen<Shape<rows, columns == dynamic ? 1 : columns>>(matrix);
  }
}

}  // namespace lamina

// ---- lamina/ops/math.hpp ----

// Functions of each element. A NaN goes through all of them, as in PyTorch.

#include <cmath>
#include <concepts>
#include <type_traits>

namespace lamina {
namespace detail::ops {

struct Abs {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V x) const {
    if constexpr (std::unsigned_integral<V>) {
      return x;
    } else if constexpr (std::integral<V>) {
      return x < 0 ? Negate{}(x) : x;
    } else {
      return abs(x);
    }
  }
};

// The root of a packet is an approximation, which misses even that of 4.
struct Sqrt : OneAtATime {
  template <concepts::Scalar T>
  LAMINA_HOST_DEVICE T operator()(T x) const {
    return sqrt(x);
  }
};

// The exponential of a packet overflows and underflows early, so near the ends of the range this
// squares that of x / 2.
struct Exp : RealOnly {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V x) const {
    if constexpr (concepts::Scalar<V>) {
      return exp(x);
    } else {
      const auto extreme = V(80) < abs(x);
      const V root = exp(where(extreme, x / V(2), x));
      return root * where(extreme, root, V(1));
    }
  }
};

struct Log : RealOnly {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V x) const {
    return log(x);
  }
};

// On packets of doubles, Eigen 5's tanh misses the accuracy of the other functions.
template <concepts::Element T>
struct Tanh : std::conditional_t<std::same_as<T, double>, OneAtATime, RealOnly> {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V x) const {
    return tanh(x);
  }
};

struct Sigmoid : RealOnly {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V x) const {
    return sigmoid(x);
  }
};

struct Power : OneAtATime {
  double exponent;

  template <concepts::Scalar T>
  LAMINA_HOST_DEVICE T operator()(T x) const {
    if (exponent == 2) return x * x;
    // As in PyTorch these are roots, which differ from powers at -0 and at minus infinity.
    if (exponent == 0.5) return sqrt(x);
    if (exponent == -0.5) return 1 / sqrt(x);
    return std::pow(x, static_cast<T>(exponent));
  }
};

// x if that is NaN, and otherwise `usual`.
template <Lanes V>
LAMINA_INLINE LAMINA_HOST_DEVICE V unless_nan(V x, V usual) {
  return where(x <= x, usual, x);  // NOLINT(misc-redundant-expression)
}

struct Larger {
  static constexpr const char* name = "maximum";

  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V a, V b) const {
    return unless_nan(b, maximum(a, b));
  }
};

struct Smaller {
  static constexpr const char* name = "minimum";

  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V a, V b) const {
    return unless_nan(b, minimum(a, b));
  }
};

template <concepts::Element T>
struct Clamp {
  T low;
  T high;

  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V x) const {
    return Smaller{}(Larger{}(x, V(low)), V(high));
  }
};

}  // namespace detail::ops

/// The magnitude of each element.
template <concepts::Tensor X>
detail::ops::Like<X> abs(const X& x) {
  return detail::ops::map(detail::ops::Abs{}, x);
}

/// The square root of each element.
template <concepts::Tensor X>
detail::ops::Like<X> sqrt(const X& x) {
  return detail::ops::map(detail::ops::Sqrt{}, x);
}

/// e to the power of each element.
template <concepts::Tensor X>
detail::ops::Like<X> exp(const X& x) {
  return detail::ops::map(detail::ops::Exp{}, x);
}

/// The natural logarithm of each element.
template <concepts::Tensor X>
detail::ops::Like<X> log(const X& x) {
  return detail::ops::map(detail::ops::Log{}, x);
}

/// The hyperbolic tangent of each element.
template <concepts::Tensor X>
detail::ops::Like<X> tanh(const X& x) {
  return detail::ops::map(detail::ops::Tanh<typename X::Element>{}, x);
}

/// 1 / (1 + exp(-x)) for each element.
template <concepts::Tensor X>
detail::ops::Like<X> sigmoid(const X& x) {
  return detail::ops::map(detail::ops::Sigmoid{}, x);
}

/// Each element, or zero in place of a negative one.
template <concepts::Tensor X>
detail::ops::Like<X> relu(const X& x) {
  return detail::ops::combine<detail::ops::Larger>(x, 0);
}

/// Each element to the power of a number.
template <concepts::Tensor X, detail::ops::Number N>
detail::ops::Like<X> pow(const X& x, N exponent) {
  return detail::ops::map(detail::ops::Power{{}, static_cast<double>(exponent)}, x);
}

/// The larger of each pair of elements. One operand may be a number. Throws if the shapes differ.
template <class A, class B>
  requires detail::ops::Operands<A, B>
detail::ops::Combined<A, B> maximum(const A& a, const B& b) {
  return detail::ops::combine<detail::ops::Larger>(a, b);
}

/// The smaller of each pair of elements. One operand may be a number. Throws if the shapes differ.
template <class A, class B>
  requires detail::ops::Operands<A, B>
detail::ops::Combined<A, B> minimum(const A& a, const B& b) {
  return detail::ops::combine<detail::ops::Smaller>(a, b);
}

/// `minimum(maximum(x, low), high)`. Throws if the elements are integers that cannot hold a bound.
template <concepts::Tensor X, detail::ops::Number Low, detail::ops::Number High>
detail::ops::Like<X> clamp(const X& x, Low low, High high) {
  using T = typename X::Element;
  const detail::ops::Clamp<T> function{detail::ops::as_element<T>("clamp", low),
                                       detail::ops::as_element<T>("clamp", high)};
  return detail::ops::map(function, x);
}

}  // namespace lamina

// ---- lamina/ops/matmul.hpp ----

// ---- lamina/ops/reducers.hpp ----

// The maths of the reductions, as a Reducer for each.

#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace lamina::detail::ops {

// The sum of one array's elements, or of the products of several arrays' elements.
template <concepts::Element T>
struct Sum {
  // Unsigned, so that a sum of integers may wrap around.
  using State = std::conditional_t<concepts::Scalar<T>, double, std::uint64_t>;
  using Result = std::conditional_t<concepts::Scalar<T>, T, std::int64_t>;

  LAMINA_HOST_DEVICE State start() const { return 0; }
  template <std::same_as<T>... Factors>
  LAMINA_HOST_DEVICE State take(Index /*position*/, Factors... factors) const {
    return (static_cast<State>(factors) * ...);
  }
  LAMINA_HOST_DEVICE State merge(State a, State b) const { return a + b; }
  LAMINA_HOST_DEVICE Result finish(State total, Index /*length*/) const {
    return static_cast<Result>(total);
  }
};

template <concepts::Element T>
struct Mean : Sum<T> {
  using typename Sum<T>::State;
  using typename Sum<T>::Result;

  LAMINA_HOST_DEVICE Result finish(State total, Index length) const {
    return static_cast<Result>(total / static_cast<State>(length));
  }
};

enum class End : std::uint8_t { least, greatest };

// The least or the greatest element. NaN goes beyond every number, at either end.
template <concepts::Element T, End Which>
struct Extreme {
  using State = T;
  using Result = T;

  static constexpr const char* name = Which == End::greatest ? "amax" : "amin";

  LAMINA_HOST_DEVICE static bool beats(T a, T b) {
    if constexpr (concepts::Scalar<T>) {
      if (std::isnan(a)) return !std::isnan(b);
    }
    return Which == End::greatest ? a > b : a < b;
  }

  LAMINA_HOST_DEVICE State start() const {
    using Limits = std::numeric_limits<T>;
    if constexpr (concepts::Scalar<T>) {
      return Which == End::greatest ? -Limits::infinity() : Limits::infinity();
    } else {
      return Which == End::greatest ? Limits::lowest() : (Limits::max)();
    }
  }
  LAMINA_HOST_DEVICE State take(Index /*position*/, T x) const { return x; }
  LAMINA_HOST_DEVICE State merge(State a, State b) const { return beats(b, a) ? b : a; }
  LAMINA_HOST_DEVICE Result finish(State best, Index /*length*/) const { return best; }
};

// The first position of that element.
template <concepts::Element T, End Which>
struct WhereExtreme {
  struct State {
    T value;
    Index position;
  };
  using Result = std::int64_t;

  static constexpr const char* name = Which == End::greatest ? "argmax" : "argmin";

  LAMINA_HOST_DEVICE State start() const {
    return {Extreme<T, Which>{}.start(), (std::numeric_limits<Index>::max)()};
  }
  LAMINA_HOST_DEVICE State take(Index position, T x) const { return {x, position}; }
  LAMINA_HOST_DEVICE State merge(State a, State b) const {
    if (Extreme<T, Which>::beats(a.value, b.value)) return a;
    if (Extreme<T, Which>::beats(b.value, a.value)) return b;
    return a.position < b.position ? a : b;
  }
  LAMINA_HOST_DEVICE Result finish(State best, Index /*length*/) const { return best.position; }
};

template <concepts::Element T>
using Greatest = Extreme<T, End::greatest>;
template <concepts::Element T>
using Least = Extreme<T, End::least>;
template <concepts::Element T>
using WhereGreatest = WhereExtreme<T, End::greatest>;
template <concepts::Element T>
using WhereLeast = WhereExtreme<T, End::least>;

// A reducer that picks an element. It has a name for the error when there is none to pick.
template <class R>
concept Picking = requires { R::name; };

}  // namespace lamina::detail::ops

namespace lamina {
namespace detail::ops {

// The shape of each kind of product.
template <Index K, Index L>
Shape<> product_shape(Shape<K>, Shape<L>);
template <Index M, Index K, Index L>
Shape<M> product_shape(Shape<M, K>, Shape<L>);
template <Index K, Index L, Index N>
Shape<N> product_shape(Shape<K>, Shape<L, N>);
template <Index M, Index K, Index L, Index N>
Shape<M, N> product_shape(Shape<M, K>, Shape<L, N>);
template <Index B, Index M, Index K, Index C, Index L, Index N>
Shape<B == dynamic ? C : B, M, N> product_shape(Shape<B, M, K>, Shape<C, L, N>);

// An operand as `count` matrices. A vector is a row on the left, and a column on the right.
struct Stack {
  Index count;
  Index rows;
  Index columns;
};

template <std::size_t Rank>
constexpr Stack as_stack(const std::array<Index, Rank>& extents, bool left) {
  if constexpr (Rank == 1) {
    return left ? Stack{1, 1, extents[0]} : Stack{1, extents[0], 1};
  } else {
    return {Rank == 3 ? extents[0] : 1, extents[Rank - 2], extents[Rank - 1]};
  }
}

template <concepts::Tensor A, concepts::Tensor B>
constexpr bool check_product() {
  constexpr bool ranks_fit = requires { product_shape(typename A::Shape{}, typename B::Shape{}); };
  static_assert(ranks_fit, "matmul needs vectors or matrices, or two tensors of rank 3");
  if constexpr (ranks_fit) {
    constexpr Stack a = as_stack(A::Shape::extents, true);
    constexpr Stack b = as_stack(B::Shape::extents, false);
    constexpr bool inner_fit = may_match(a.columns, b.rows);
    constexpr bool counts_fit = may_match(a.count, b.count);
    static_assert(inner_fit, "matmul needs as many columns on the left as rows on the right");
    static_assert(counts_fit || !inner_fit, "matmul needs equal numbers of matrices");
    if constexpr (inner_fit && counts_fit) {
      if constexpr (check_same_kind<A, B>()) return check_real<ElementOf<A>>();
    }
  }
  return false;
}

template <concepts::Device D, concepts::Scalar T>
void multiply_stacks(const T* a, Stack left, const T* b, Stack right, T* c) {
  const Index rows = left.rows;
  const Index depth = left.columns;
  const Index columns = right.columns;
  if (depth == 0) return;  // c is zero already
  auto queue = Queue<D>::current();
  if (rows == 1 && columns == 1) {
    // A tile of the matrix product would use one of its lanes.
    Reduction<D>::along(queue, {.outer = left.count, .length = depth}, Sum<T>{}, c, a, b);
    return;
  }
  Storage<D> scratch{Matrices<D, T>::workspace(queue)};
  queue.workspace = Workspace{scratch.data()};
  for (Index i = 0; i < left.count; ++i) {
    multiply<D, T>(queue, {a + i * rows * depth, rows, depth},
                   {b + i * depth * columns, depth, columns},
                   {c + i * rows * columns, rows, columns});
  }
}

}  // namespace detail::ops

/// The matrix product: [m, k] by [k, n] is [m, n], [m, k] by [k] is [m], [k] by [k, n] is [n], [k]
/// by [k] is [], and [b, m, k] by [b, k, n] is [b, m, n]. Throws if a dynamic extent does not fit.
template <concepts::Tensor A, concepts::Tensor B>
auto matmul(const A& a, const B& b) {
  namespace ops = detail::ops;
  if constexpr (ops::check_product<A, B>()) {
    using S = decltype(ops::product_shape(typename A::Shape{}, typename B::Shape{}));
    ops::require_elements(a);
    ops::require_elements(b);
    const ops::Stack left = ops::as_stack(a.extents(), true);
    const ops::Stack right = ops::as_stack(b.extents(), false);
    if (left.columns != right.rows || left.count != right.count) {
      detail::fail("matmul cannot multiply shapes ", a.extents(), " and ", b.extents());
    }
    auto c = ops::allocate<ops::Like<A, S>>(left.count * left.rows * right.columns);
    ops::multiply_stacks<typename A::Device>(a.data(), left, b.data(), right, c.data());
    return c;
  } else {
    return ops::Like<A>{};
  }
}

}  // namespace lamina

// ---- lamina/ops/print.hpp ----

// Tensors as text, laid out as PyTorch does it.

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <ostream>
#include <span>
#include <string>
#include <vector>

namespace lamina {
namespace detail::ops {

// Chooses the elements to show, and sets them in nested brackets.
class Page {
 public:
  Page(std::span<const Index> extents, Index size) : extents_(extents), elide_(size > most_shown) {}

  // The row-major positions of the elements that are shown.
  LAMINA_COLD std::vector<Index> positions() const {
    std::vector<Index> positions{0};
    for (const Index extent : extents_) {
      std::vector<Index> deeper;
      for (const Index outer : positions) {
        for (Index i = 0; i < extent; i = after(i, extent)) deeper.push_back(outer * extent + i);
      }
      positions.swap(deeper);
    }
    return positions;
  }

  // `cells` has the text of each of those.
  LAMINA_COLD std::string lay_out(const std::vector<std::string>& cells) {
    for (const std::string& cell : cells) width_ = (std::max)(width_, cell.size());
    const std::string* next = cells.data();
    write(0, next);
    return text_;
  }

 private:
  static constexpr Index most_shown = 1000;
  static constexpr Index edge = 3;  // entries at each end of an elided axis
  static constexpr std::size_t line_length = 80;

  Index after(Index i, Index extent) const {
    return elide_ && extent > 2 * edge && i + 1 == edge ? extent - edge : i + 1;
  }

  LAMINA_COLD void write(std::size_t axis, const std::string*& cell) {
    if (axis == extents_.size()) {
      text_.append(width_ - cell->size(), ' ').append(*cell);
      ++cell;
      return;
    }
    const Index extent = extents_[axis];
    text_ += '[';
    for (Index i = 0; i < extent; i = after(i, extent)) {
      if (i > 0) separate(axis);
      write(axis + 1, cell);
      if (after(i, extent) > i + 1) {
        separate(axis);
        text_ += "...";
      }
    }
    text_ += ']';
  }

  // Elements share a line while they fit. Each axis further out adds a line break.
  LAMINA_COLD void separate(std::size_t axis) {
    text_ += ',';
    const std::size_t breaks = extents_.size() - 1 - axis;
    const std::size_t used = text_.size() - (text_.rfind('\n') + 1);
    if (breaks == 0 && used + 1 + width_ + extents_.size() + 1 <= line_length) {
      text_ += ' ';
    } else {
      text_.append((std::max)(breaks, std::size_t{1}), '\n').append(axis + 1, ' ');
    }
  }

  std::span<const Index> extents_;
  bool elide_;
  std::size_t width_ = 0;
  std::string text_;
};

LAMINA_COLD inline std::vector<std::string> as_cells(const std::vector<std::int64_t>& values) {
  std::vector<std::string> cells;
  cells.reserve(values.size());
  for (const std::int64_t value : values) cells.push_back(text(value));
  return cells;
}

// All in one notation: whole numbers, four decimals, or scientific if those would hide digits.
LAMINA_COLD inline std::vector<std::string> as_cells(const std::vector<double>& values) {
  double least = std::numeric_limits<double>::infinity();
  double most = 0;
  bool whole = true;
  for (const double value : values) {
    if (!std::isfinite(value) || value == 0) continue;
    least = (std::min)(least, std::abs(value));
    most = (std::max)(most, std::abs(value));
    whole = whole && value == std::trunc(value);
  }
  const bool scientific = most > 1e8 || least < 1e-4 || most / least > 1000;
  const auto format = scientific ? std::chars_format::scientific : std::chars_format::fixed;
  const bool bare = whole && !scientific;

  std::vector<std::string> cells;
  cells.reserve(values.size());
  for (const double value : values) {
    std::array<char, 32> digits{};
    char* end = std::to_chars(digits.data(), digits.data() + 32, value, format, bare ? 0 : 4).ptr;
    std::string& cell = cells.emplace_back(digits.data(), end);
    if (std::isnan(value)) cell = "nan";  // whatever its sign
    if (bare && std::isfinite(value)) cell += '.';
  }
  return cells;
}

template <concepts::Device D, concepts::Element T>
LAMINA_COLD std::string as_text(const T* data, Index size, std::span<const Index> extents) {
  Page page{extents, size};
  const std::vector<Index> positions = page.positions();
  std::vector<T> shown(positions.size());
  // Each copy from a GPU waits for it, so neighbours travel together.
  for (std::size_t first = 0, end = 1; first < shown.size(); first = end++) {
    while (end < shown.size() && positions[end] == positions[end - 1] + 1) ++end;
    transfer<Cpu, D>(&shown[first], data + positions[first], sizeof(T) * (end - first));
  }
  using Wide = std::conditional_t<concepts::Scalar<T>, double, std::int64_t>;
  return page.lay_out(as_cells(std::vector<Wide>(shown.begin(), shown.end())));
}

}  // namespace detail::ops

/// Writes the elements in nested brackets, in aligned columns. With over 1000 elements, only the
/// ends of each axis are shown. The stream's locale and number format have no effect.
template <concepts::Tensor X>
std::ostream& operator<<(std::ostream& out, const X& x) {
  const Index size = detail::ops::count_elements(x);
  return out << detail::ops::as_text<typename X::Device>(x.data(), size, x.extents());
}

}  // namespace lamina

// ---- lamina/ops/reductions.hpp ----

// Reductions. Over everything, one gives a plain number. Over an axis, as in `sum<1>(x)`, it gives
// a tensor without that axis; a negative axis counts from the back.

#include <utility>

namespace lamina {
namespace detail::ops {

template <concepts::Shape S, int Axis, int... Kept>
constexpr auto shape_without(std::integer_sequence<int, Kept...> /*axes*/) {
  return Shape<S::extents[to_size(Kept < Axis ? Kept : Kept + 1)]...>{};
}

template <concepts::Tensor X>
Lines lines_of(const X& x, int axis) {
  Lines lines{.length = x.extent(axis)};
  for (int other = 0; other < axis; ++other) lines.outer *= x.extent(other);
  for (int other = axis + 1; other < X::Shape::rank; ++other) lines.inner *= x.extent(other);
  return lines;
}

template <class R, concepts::Tensor X>
typename R::Result reduce(const X& x) {
  using D = DeviceOf<X>;
  const Index count = count_elements(x);
  if constexpr (Picking<R>) {
    if (count == 0) fail(R::name, " needs at least one element, but the shape is ", x.extents());
  }
  return Reduction<D>::whole(Queue<D>::current(), count, R{}, x.data());
}

template <class R, int Axis, concepts::Tensor X>
auto reduce_along(const X& x) {
  using S = typename X::Shape;
  using D = DeviceOf<X>;
  constexpr bool axis_exists = has_axis(Axis, S::rank);
  static_assert(axis_exists, "a reduction needs an axis that the tensor has");
  if constexpr (axis_exists) {
    constexpr int axis = from_front(Axis, S::rank);
    using Rest = decltype(shape_without<S, axis>(std::make_integer_sequence<int, S::rank - 1>{}));
    using Result = Like<X, Rest, typename R::Result>;
    require_elements(x);
    const Lines lines = lines_of(x, axis);
    if constexpr (Picking<R>) {
      if (lines.length == 0) {
        fail(R::name, " needs at least one element along axis ", axis, ", but the shape is ",
             x.extents());
      }
    }
    auto y = allocate<Result>(lines.outer * lines.inner);
    Reduction<D>::along(Queue<D>::current(), lines, R{}, y.data(), x.data());
    return y;
  } else {
    return Like<X, S, typename R::Result>{};
  }
}

}  // namespace detail::ops

/// The sum of all elements, added as doubles. That of integers is a `std::int64_t`.
template <concepts::Tensor X>
auto sum(const X& x) {
  return detail::ops::reduce<detail::ops::Sum<typename X::Element>>(x);
}

/// The sums along an axis.
template <int Axis, concepts::Tensor X>
auto sum(const X& x) {
  return detail::ops::reduce_along<detail::ops::Sum<typename X::Element>, Axis>(x);
}

/// The mean of all elements, which are floats or doubles. That of none is NaN.
template <concepts::Tensor X>
auto mean(const X& x) {
  detail::ops::check_real<typename X::Element>();
  return detail::ops::reduce<detail::ops::Mean<typename X::Element>>(x);
}

/// The means along an axis.
template <int Axis, concepts::Tensor X>
auto mean(const X& x) {
  detail::ops::check_real<typename X::Element>();
  return detail::ops::reduce_along<detail::ops::Mean<typename X::Element>, Axis>(x);
}

/// The greatest element, or NaN if there is one. Throws if there are no elements.
template <concepts::Tensor X>
auto amax(const X& x) {
  return detail::ops::reduce<detail::ops::Greatest<typename X::Element>>(x);
}

/// The greatest elements along an axis. Throws if its extent is 0.
template <int Axis, concepts::Tensor X>
auto amax(const X& x) {
  return detail::ops::reduce_along<detail::ops::Greatest<typename X::Element>, Axis>(x);
}

/// The least element, or NaN if there is one. Throws if there are no elements.
template <concepts::Tensor X>
auto amin(const X& x) {
  return detail::ops::reduce<detail::ops::Least<typename X::Element>>(x);
}

/// The least elements along an axis. Throws if its extent is 0.
template <int Axis, concepts::Tensor X>
auto amin(const X& x) {
  return detail::ops::reduce_along<detail::ops::Least<typename X::Element>, Axis>(x);
}

/// The row-major position of the first greatest element or NaN. Throws if there are no elements.
template <concepts::Tensor X>
auto argmax(const X& x) {
  return detail::ops::reduce<detail::ops::WhereGreatest<typename X::Element>>(x);
}

/// The positions of the first greatest elements or NaNs along an axis. Throws if its extent is 0.
template <int Axis, concepts::Tensor X>
auto argmax(const X& x) {
  return detail::ops::reduce_along<detail::ops::WhereGreatest<typename X::Element>, Axis>(x);
}

/// The row-major position of the first least element or NaN. Throws if there are no elements.
template <concepts::Tensor X>
auto argmin(const X& x) {
  return detail::ops::reduce<detail::ops::WhereLeast<typename X::Element>>(x);
}

/// The positions of the first least elements or NaNs along an axis. Throws if its extent is 0.
template <int Axis, concepts::Tensor X>
auto argmin(const X& x) {
  return detail::ops::reduce_along<detail::ops::WhereLeast<typename X::Element>, Axis>(x);
}

}  // namespace lamina

// ---- lamina/ops/transpose.hpp ----

#include <algorithm>
#include <utility>

namespace lamina {
namespace detail::ops {

// The product of the extents of axes [begin, end).
template <concepts::Shape S>
constexpr Index size_of_axes(int begin, int end) {
  Index size = 1;
  for (int axis = begin; axis < end; ++axis) size *= S::extents[to_size(axis)];
  return size;
}

// No array is a template argument here, since nvcc garbles one when it spells out the result's
// type.
template <concepts::Shape S, int First, int Second, int... Axes>
constexpr auto shape_swapped(std::integer_sequence<int, Axes...> /*axes*/) {
  return Shape<
      S::extents[to_size(Axes == First || Axes == Second ? First + Second - Axes : Axes)]...>{};
}

// y[outer][column][middle][row][inner] = x[outer][row][middle][column][inner].
template <concepts::Element T, Index Rows, Index Middle, Index Columns, Index Inner>
struct SwapAxes {
  T* y;
  const T* x;

  LAMINA_HOST_DEVICE void operator()(Index i) const {
    const Index inner = i % Inner;
    const Index row = i / Inner % Rows;
    const Index middle = i / (Inner * Rows) % Middle;
    const Index column = i / (Inner * Rows * Middle) % Columns;
    const Index outer = i / (Inner * Rows * Middle * Columns);
    y[i] = x[(((outer * Rows + row) * Middle + middle) * Columns + column) * Inner + inner];
  }
};

template <int First, int Second, concepts::Tensor X>
  requires(First < Second)
auto swap_axes(const X& x) {
  using S = typename X::Shape;
  using D = DeviceOf<X>;
  using T = ElementOf<X>;
  constexpr Index rows = S::extents[First];
  constexpr Index middle = size_of_axes<S>(First + 1, Second);
  constexpr Index columns = S::extents[Second];
  constexpr Index inner = size_of_axes<S>(Second + 1, S::rank);

  using Swapped =
      decltype(shape_swapped<S, First, Second>(std::make_integer_sequence<int, S::rank>{}));
  auto y = allocate<Like<X, Swapped>>(count_elements(x));
  if constexpr (concepts::Scalar<T> && middle == 1 && inner == 1) {
    Matrices<D, T>::transpose(Queue<D>::current(), x.data(), y.data(), y.size() / (rows * columns),
                              rows, columns);
  } else {
    for_each_position(Queue<D>::current(), y.size(),
                      SwapAxes<T, rows, middle, columns, inner>{y.data(), x.data()});
  }
  return y;
}

}  // namespace detail::ops

/// A copy with axes `A` and `B` exchanged. A negative axis counts from the back, and a dynamic one
/// cannot move.
template <int A, int B, concepts::Tensor X>
auto transpose(const X& x) {
  namespace ops = detail::ops;
  constexpr int rank = X::Shape::rank;
  constexpr int first = (std::min)(ops::from_front(A, rank), ops::from_front(B, rank));
  constexpr int second = (std::max)(ops::from_front(A, rank), ops::from_front(B, rank));
  constexpr bool axes_exist = ops::has_axis(A, rank) && ops::has_axis(B, rank);
  constexpr bool moves_dynamic = axes_exist && X::Shape::is_dynamic && first == 0 && second > 0;
  static_assert(axes_exist, "transpose needs axes that the tensor has");
  static_assert(!moves_dynamic, "transpose cannot move a dynamic axis; reshape to a static one");
  if constexpr (axes_exist && !moves_dynamic && first < second) {
    return ops::swap_axes<first, second>(x);
  } else {
    ops::require_elements(x);
    return ops::Like<X>(x);
  }
}

/// A copy of a matrix with its rows as columns.
template <concepts::Tensor X>
auto transpose(const X& x) {
  constexpr bool is_matrix = X::Shape::rank == 2;
  static_assert(is_matrix, "transpose needs a matrix, or the axes as in transpose<1, 2>");
  if constexpr (is_matrix) {
    return transpose<0, 1>(x);
  } else {
    return detail::ops::Like<X>{};
  }
}

}  // namespace lamina

// ---- lamina/optim/adam.hpp ----

#include <array>
#include <cmath>
#include <string_view>

// ---- lamina/optim/optimizer.hpp ----

// The contract between an optimiser and the trainer.

#include <cmath>
#include <concepts>
#include <cstddef>
#include <span>
#include <string_view>

namespace lamina {
namespace detail {

// Divides the summed gradient by the loss's weight on its way into an update rule.
template <class Rule, concepts::Scalar T>
struct WithMeanGradient {
  Rule rule;
  T share;

  template <Lanes V, std::same_as<V>... State>
  LAMINA_HOST_DEVICE void operator()(V& parameter, V& gradient, State&... state) const {
    gradient = gradient * V(share);
    rule(parameter, V(gradient), state...);
  }
};

// What an optimiser is given. `Apply` is called with its rule and the arrays of state that it
// chose.
template <concepts::Device D, concepts::Scalar T, class Apply>
class UpdateContext {
 public:
  using Scalar = T;

  // `state` holds an array of `size` for each of the optimiser's names.
  UpdateContext(FlatView<D, T> state, Index size, Index step, Apply apply)
      : state_(state), size_(size), step_(step), apply_(apply) {}

  // The number of this update, from 1.
  Index step() const { return step_; }

  // By position in the optimiser's `state`. Each starts as zeros.
  FlatView<D, T> state(Index i) const { return state_.slice(i * size_, (i + 1) * size_); }

  // Calls rule(parameter&, gradient, state&...) for every element, in one pass over the memory. An
  // update calls it once.
  template <class Rule, std::same_as<FlatView<D, T>>... State>
  void apply(const Rule& rule, State... state) const {
    apply_(rule, state.data()...);
  }

 private:
  FlatView<D, T> state_;
  Index size_;
  Index step_;
  Apply apply_;
};

struct NoUpdate {
  void operator()(const auto&...) const {}
};
using AnyUpdateContext = UpdateContext<Cpu, float, NoUpdate>;

inline void check_not_negative(std::string_view owner, std::string_view setting, double value) {
  if (!(value >= 0 && std::isfinite(value))) {
    fail(owner, " needs a finite ", setting, " of 0 or more, not ", value);
  }
}

}  // namespace detail

namespace concepts {

/// A value with a rate `lr`, the names of its arrays of `state`, any `validate()`, and
/// `update(context)`, which passes its rule to `context.apply`.
template <class O>
concept Optimizer =
    std::copyable<O> && requires(const O& optimizer, detail::AnyUpdateContext context) {
      { optimizer.lr } -> std::convertible_to<double>;
      { O::state } -> std::convertible_to<std::span<const std::string_view>>;
      optimizer.update(context);
    };

}  // namespace concepts
}  // namespace lamina

namespace lamina {
namespace detail {

template <concepts::Scalar T>
struct AdamRule {
  T step_size;   // the rate, corrected for the mean's start at zero
  T correction;  // the same correction for the root of the squares
  T mean_intake;
  T square_intake;
  T eps;
  T penalty;    // Adam's weight decay, which joins the gradient
  T shrinkage;  // AdamW's, which does not

  template <Lanes V>
  LAMINA_HOST_DEVICE void operator()(V& parameter, V gradient, V& mean, V& square) const {
    gradient += V(penalty) * parameter;
    mean += V(mean_intake) * (gradient - mean);
    square = V(1 - square_intake) * square + V(square_intake) * gradient * gradient;
    parameter =
        parameter * V(shrinkage) - V(step_size) * mean / (sqrt(square) * V(correction) + V(eps));
  }
};

inline constexpr std::array<std::string_view, 2> adam_state{"exp_avg", "exp_avg_sq"};

void validate_adam(std::string_view name, const auto& adam) {
  check_not_negative(name, "lr", adam.lr);
  check_not_negative(name, "eps", adam.eps);
  check_not_negative(name, "weight_decay", adam.weight_decay);
  for (const double beta : adam.betas) {
    if (!(beta >= 0 && beta < 1)) fail(name, " needs betas of 0 or more and below 1, not ", beta);
  }
}

template <class Context, concepts::Scalar T = typename Context::Scalar>
void update_adam(const Context& context, const auto& adam, bool decoupled) {
  const auto step = static_cast<double>(context.step());
  const auto [beta1, beta2] = adam.betas;
  const AdamRule<T> rule{
      .step_size = static_cast<T>(adam.lr / (1 - std::pow(beta1, step))),
      .correction = static_cast<T>(1 / std::sqrt(1 - std::pow(beta2, step))),
      .mean_intake = static_cast<T>(1 - beta1),
      .square_intake = static_cast<T>(1 - beta2),
      .eps = static_cast<T>(adam.eps),
      .penalty = static_cast<T>(decoupled ? 0 : adam.weight_decay),
      .shrinkage = static_cast<T>(decoupled ? 1 - adam.lr * adam.weight_decay : 1)};
  context.apply(rule, context.state(0), context.state(1));
}

}  // namespace detail

/// Adam, as `torch.optim.Adam`. Weight decay is added to the gradient.
struct Adam {
  double lr = 1e-3;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;

  static constexpr auto state = detail::adam_state;

  /// Throws if a setting is negative, or if a beta is 1 or more.
  void validate() const { detail::validate_adam("Adam", *this); }
  void update(const auto& context) const { detail::update_adam(context, *this, false); }
};

/// Adam with decoupled weight decay, as `torch.optim.AdamW`.
struct AdamW {
  double lr = 1e-3;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;

  static constexpr auto state = detail::adam_state;

  /// Throws if a setting is negative, or if a beta is 1 or more.
  void validate() const { detail::validate_adam("AdamW", *this); }
  void update(const auto& context) const { detail::update_adam(context, *this, true); }
};

}  // namespace lamina

// ---- lamina/optim/sgd.hpp ----

#include <array>
#include <string_view>

namespace lamina {
namespace detail {

template <concepts::Scalar T>
struct SgdRule {
  T lr;
  T weight_decay;
  T momentum;
  T intake;  // the share of the gradient that joins the velocity
  bool nesterov;

  template <Lanes V>
  LAMINA_HOST_DEVICE void operator()(V& parameter, V gradient) const {
    parameter = parameter - V(lr) * (gradient + V(weight_decay) * parameter);
  }

  template <Lanes V>
  LAMINA_HOST_DEVICE void operator()(V& parameter, V gradient, V& velocity) const {
    gradient += V(weight_decay) * parameter;
    velocity = V(momentum) * velocity + V(intake) * gradient;
    parameter = parameter - V(lr) * (nesterov ? gradient + V(momentum) * velocity : velocity);
  }
};

}  // namespace detail

/// Stochastic gradient descent, as `torch.optim.SGD`.
struct SGD {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;

  static constexpr std::array<std::string_view, 1> state{"momentum_buffer"};

  /// Throws if a setting is negative, or if `nesterov` lacks momentum or has dampening.
  void validate() const {
    detail::check_not_negative("SGD", "lr", lr);
    detail::check_not_negative("SGD", "momentum", momentum);
    detail::check_not_negative("SGD", "dampening", dampening);
    detail::check_not_negative("SGD", "weight_decay", weight_decay);
    if (nesterov && (momentum == 0 || dampening != 0)) {
      detail::fail("SGD with nesterov needs a positive momentum and no dampening");
    }
  }

  template <class Context, concepts::Scalar T = typename Context::Scalar>
  void update(const Context& context) const {
    const detail::SgdRule<T> rule{.lr = static_cast<T>(lr),
                                  .weight_decay = static_cast<T>(weight_decay),
                                  .momentum = static_cast<T>(momentum),
                                  .intake = static_cast<T>(context.step() == 1 ? 1 : 1 - dampening),
                                  .nesterov = nesterov};
    if (momentum == 0) {
      context.apply(rule);
    } else {
      context.apply(rule, context.state(0));
    }
  }
};

}  // namespace lamina

// ---- lamina/train/progress_bar.hpp ----

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <iostream>
#include <string>

// ---- lamina/core/platform/terminal.hpp ----

#include <cstdio>
#include <cstdlib>
#include <string_view>

#if defined(_WIN32)
#include <io.h>
#elif __has_include(<sys/ioctl.h>)
#include <sys/ioctl.h>
#include <unistd.h>
#endif

namespace lamina::detail {

// The width of the terminal on standard error, or 0 if a line cannot be redrawn there.
inline int terminal_columns() {
  [[maybe_unused]] constexpr int usual = 80;
  const char* kind = std::getenv("TERM");
  if (kind != nullptr && std::string_view{kind} == "dumb") return 0;
#if defined(_WIN32)
  return _isatty(_fileno(stderr)) != 0 ? usual : 0;
#elif __has_include(<sys/ioctl.h>)
  if (isatty(STDERR_FILENO) == 0) return 0;
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : usual;
#else
  return 0;
#endif
}

}  // namespace lamina::detail

// ---- lamina/train/callback.hpp ----

// The contracts of what `fit` takes after its options: schedules and callbacks.

#include <type_traits>

// ---- lamina/train/progress.hpp ----

// What training is asked to do, and what it reports.

#include <limits>
#include <vector>

namespace lamina {

struct FitOptions {
  Index epochs = 1;
  /// Counts the samples of all ranks together.
  Index batch_size = 32;
  /// Whether each epoch has a new order, which the model's seed decides.
  bool shuffle = true;
  /// Whether to skip an epoch's last batch if it is short.
  bool drop_last = false;
};

struct EvaluateOptions {
  /// Affects only speed and memory.
  Index batch_size = 256;
};

/// Means over samples. One that nothing was counted for is NaN, as a regression's accuracy is.
struct Metrics {
  double loss = std::numeric_limits<double>::quiet_NaN();
  /// The share of samples whose largest logit is their label's, from 0 to 1.
  double accuracy = std::numeric_limits<double>::quiet_NaN();
};

/// What `fit` returns.
struct History {
  /// For each epoch, the metrics of its batches as they were trained on.
  std::vector<Metrics> train;
};

/// How far a call of `fit` has come.
struct Progress {
  Index epoch = 0;  ///< The present one, from 0.
  Index epochs = 0;
  Index step = 0;  ///< Batches done, in all epochs.
  Index steps = 0;
  Index batch = 0;  ///< Batches done in this epoch.
  Index batches = 0;
  Index samples = 0;  ///< Samples done, in all epochs.
  Metrics metrics{};  ///< Of this epoch so far.
  double lr = 0;      ///< Of the last step.
  int rank = 0;
};

namespace detail {

inline Metrics means_of(const LossSum& total) {
  Metrics metrics;
  if (total.weight != 0) metrics.loss = total.sum / total.weight;
  if (total.classified != 0) metrics.accuracy = total.correct / total.classified;
  return metrics;
}

}  // namespace detail
}  // namespace lamina

namespace lamina {
namespace detail {

struct NoState {};

template <class C>
struct StateOf {
  using Type = NoState;
};
template <class C>
  requires requires { typename C::State; }
struct StateOf<C> {
  using Type = typename C::State;
};

// What a callback's functions are given.
template <class State>
struct Event : Progress {
  State& state;
};

template <class C>
using EventFor = const Event<typename StateOf<std::remove_cvref_t<C>>::Type>;

template <class C>
concept WatchesStart = requires(C& callback, EventFor<C>& event) { callback.on_fit_begin(event); };
template <class C>
concept WatchesSteps = requires(C& callback, EventFor<C>& event) { callback.on_step_end(event); };
template <class C>
concept WatchesEpochs = requires(C& callback, EventFor<C>& event) { callback.on_epoch_end(event); };

}  // namespace detail

namespace concepts {

/// A value with `adjust(optimizer, event)`, which changes a copy of the optimiser's settings for
/// the next step. Several schedules act on the same copy, in their order.
template <class S, class O>
concept Schedule = Optimizer<O> && requires(S& schedule, O& optimizer, detail::EventFor<S>& event) {
  schedule.adjust(optimizer, event);
};

/// A value with any of `on_fit_begin(event)`, `on_step_end(event)` and `on_epoch_end(event)`. The
/// event is a `Progress`. If a callback or a schedule names a type `State`, the trainer keeps one
/// for the run, as `event.state`.
template <class C>
concept Callback = detail::WatchesStart<C> || detail::WatchesSteps<C> || detail::WatchesEpochs<C>;

}  // namespace concepts

namespace detail {

template <class E, class O>
concept FitExtra = concepts::Callback<E> || concepts::Schedule<E, O>;

struct HookNames {
  int adjust;
  int on_fit_begin;
  int on_step_end;
  int on_epoch_end;
};

// A name is ambiguous here exactly if C has a member of that name, whatever its signature.
template <class C>
struct HookProbe : std::conditional_t<std::is_final_v<C>, NoState, C>, HookNames {};

// Whether E can be called by every hook's name that it has. Otherwise one would be skipped
// silently.
template <class E, class O, class Probe = HookProbe<std::remove_const_t<E>>>
inline constexpr bool hooks_fit = (concepts::Schedule<E, O> || requires { &Probe::adjust; }) &&
                                  (WatchesStart<E> || requires { &Probe::on_fit_begin; }) &&
                                  (WatchesSteps<E> || requires { &Probe::on_step_end; }) &&
                                  (WatchesEpochs<E> || requires { &Probe::on_epoch_end; });

// A schedule or a callback during one run. It does nothing for the functions that it lacks.
template <class Extra, concepts::Optimizer O>
class Running {
  static_assert(hooks_fit<Extra, O>,
                "fit cannot call a function of this schedule or callback: write the last parameter "
                "as `const auto&`, and make the function const if the object is");

 public:
  explicit Running(Extra& extra) : extra_(extra) {}

  void adjust(O& optimizer, const Progress& progress) {
    if constexpr (concepts::Schedule<Extra, O>) extra_.adjust(optimizer, event(progress));
  }
  void begin_fit(const Progress& progress) {
    if constexpr (WatchesStart<Extra>) extra_.on_fit_begin(event(progress));
  }
  void end_step(const Progress& progress) {
    if constexpr (WatchesSteps<Extra>) extra_.on_step_end(event(progress));
  }
  void end_epoch(const Progress& progress) {
    if constexpr (WatchesEpochs<Extra>) extra_.on_epoch_end(event(progress));
  }

 private:
  EventFor<Extra> event(const Progress& progress) { return {progress, state_}; }

  Extra& extra_;
  typename StateOf<std::remove_const_t<Extra>>::Type state_{};
};

}  // namespace detail
}  // namespace lamina

namespace lamina {
namespace detail {

// Seconds as "4:05" or "1:04:05".
LAMINA_COLD inline std::string clock_time(double seconds) {
  const auto whole = static_cast<Index>(std::llround(seconds));
  const auto two_digits = [](Index part) { return text(part < 10 ? ":0" : ":", part); };
  if (whole < 3600) return text(whole / 60, two_digits(whole % 60));
  return text(whole / 3600, two_digits(whole / 60 % 60), two_digits(whole % 60));
}

// A run that has taken `seconds` so far, in at most `columns`. With no limit there is no bar.
LAMINA_COLD inline std::string progress_line(const Progress& now, double seconds, int columns) {
  const Metrics& metrics = now.metrics;
  const double speed = seconds > 0 ? static_cast<double>(now.samples) / seconds : 0;
  const double left =
      seconds * static_cast<double>(now.steps - now.step) / static_cast<double>(now.step);

  const std::string head = text("epoch ", now.epoch + 1, '/', now.epochs, ' ');
  std::string tail = text(" loss ", Decimals{metrics.loss, 4});
  if (!std::isnan(metrics.accuracy)) {
    tail += text("  accuracy ", Decimals{100 * metrics.accuracy, 1}, '%');
  }
  tail += text("  ", Decimals{speed, speed < 100 ? 1 : 0}, " samples/s  ");
  tail +=
      now.step < now.steps ? text(clock_time(left), " left") : text(clock_time(seconds), " in all");
  if (columns == 0) return text(head, " batch ", now.batch, '/', now.batches, ' ', tail);

  // The last column stays empty, because some terminals wrap as soon as it is written.
  constexpr Index widest = 30;
  const Index room = columns - 1;
  const Index width = (std::min)(widest, room - std::ssize(head) - std::ssize(tail) - 2);
  if (width < 4) return (head + tail).substr(0, to_size(room));
  const Index filled = width * now.batch / now.batches;
  return text(head, '[', std::string(to_size(filled), '#'),
              std::string(to_size(width - filled), '.'), ']', tail);
}

class ProgressDisplay {
 public:
  ProgressDisplay() = default;
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  // If the run throws, its message starts on a line of its own.
  ~ProgressDisplay() {
    if (drawn_ > 0) std::cerr.put('\n');
  }

  void show(const Progress& progress) {
    if (progress.rank != 0) return;
    const double seconds = std::chrono::duration<double>(Clock::now() - start_).count();
    const double interval = on_terminal_ ? 0.1 : 30;
    if (progress.batch == progress.batches || seconds - shown_ >= interval) draw(progress, seconds);
  }

 private:
  using Clock = std::chrono::steady_clock;

  LAMINA_COLD void draw(const Progress& progress, double seconds) {
    shown_ = seconds;
    std::string line = progress_line(progress, seconds, terminal_columns());
    const std::size_t length = line.size();
    if (on_terminal_)
      line = text('\r', line, std::string(drawn_ - (std::min)(drawn_, length), ' '));
    const bool redrawn = on_terminal_ && progress.batch < progress.batches;
    if (!redrawn) line += '\n';
    drawn_ = redrawn ? length : 0;
    std::cerr.write(line.data(), std::ssize(line));
  }

  Clock::time_point start_ = Clock::now();
  bool on_terminal_ = terminal_columns() > 0;
  double shown_ = 0;
  std::size_t drawn_ = 0;  // the length of a line that is still to be redrawn
};

}  // namespace detail

/// Shows the loss, accuracy, speed and time left on standard error. If that is not a terminal, it
/// prints a plain line after each epoch, and every 30 seconds within one. Only rank 0 prints.
struct ProgressBar {
  using State = detail::ProgressDisplay;

  static void on_step_end(const auto& event) { event.state.show(event); }
};

}  // namespace lamina

// ---- lamina/train/schedules.hpp ----

#include <cmath>
#include <numbers>

namespace lamina {

/// Lowers the rate to `eta_min` along half a cosine wave, a little before each batch. Throws if a
/// setting is negative.
struct CosineAnnealingLR {
  /// The batches that the descent takes, or 0 for all those of the run. After them the rate rises
  /// again, as PyTorch's does.
  Index T_max = 0;
  double eta_min = 0;

  void adjust(concepts::Optimizer auto& optimizer, const Progress& progress) const {
    detail::check_not_negative("CosineAnnealingLR", "T_max", static_cast<double>(T_max));
    detail::check_not_negative("CosineAnnealingLR", "eta_min", eta_min);
    const auto period = static_cast<double>(T_max > 0 ? T_max : progress.steps);
    const double angle = std::numbers::pi * static_cast<double>(progress.step) / period;
    optimizer.lr = eta_min + (optimizer.lr - eta_min) * (1 + std::cos(angle)) / 2;
  }
};

}  // namespace lamina

// ---- lamina/train/trainer.hpp ----

#include <algorithm>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

// ---- lamina/data/courier.hpp ----

// Brings batches to a model's device.

#include <array>
#include <cstddef>
#include <utility>

namespace lamina::detail {

template <concepts::Tensor X, concepts::Device D>
using ViewOn = View<Batched<RowOf<typename X::Shape>>, D, const typename X::Element>;

// deliver(x, y) gives views of a batch on the device. They last until the next call.
template <concepts::Device D>
class Courier {
 public:
  template <concepts::Tensors X, concepts::Tensor Y>
  auto deliver(const X& x, const Y& y) const {
    const auto see = []<class... Each>(const Each&... each) {
      return pack(ViewOn<Each, D>{each.data(), each.extent(0)}...);
    };
    return std::pair{unpack(x, see), see(y)};
  }
};

// There are two bays, so one batch is uploaded while the device works on the one before.
template <concepts::Device D>
  requires Asynchronous<D>
class Courier<D> {
  using Time = Timeline<D>;

  struct Bay {
    Storage<typename Time::Host> host;
    Storage<D> device;
    typename Time::Event sent;
    typename Time::Event free;
    std::size_t used = 0;
  };

 public:
  template <concepts::Tensors X, concepts::Tensor Y>
  auto deliver(const X& x, const Y& y) {
    const auto measure = [](const auto&... each) { return (bytes_to_upload(each) + ...); };
    const std::size_t bytes = unpack(x, measure) + measure(y);
    Bay& bay = bytes > 0 ? open(bytes) : bays_[turn_];
    const auto load = [&](const auto&... each) { return pack(stow(each, bay)...); };
    std::pair views{unpack(x, load), load(y)};
    if (bytes > 0) Time::send_ahead(bay.device.data(), bay.host.data(), bytes, bay.free, bay.sent);
    return views;
  }

 private:
  template <concepts::Tensor X>
  static std::size_t bytes_to_upload(const X& x) {
    return all_on<X, D> ? 0 : aligned(sizeof(typename X::Element) * to_size(x.size()));
  }

  Bay& open(std::size_t bytes) {
    bays_[turn_].free.record();  // all the work on the last batch has been queued by now
    turn_ = 1 - turn_;
    Bay& bay = bays_[turn_];
    bay.sent.wait();
    bay.host.reserve(bytes);
    bay.device.reserve(bytes);
    bay.used = 0;
    return bay;
  }

  template <concepts::Tensor X, concepts::Element E = typename X::Element>
  static ViewOn<X, D> stow(const X& x, Bay& bay) {
    if (all_on<X, D> || x.size() == 0) return {x.data(), x.extent(0)};
    const std::size_t offset = std::exchange(bay.used, bay.used + bytes_to_upload(x));
    Memory<Cpu>::copy(bay.host.data() + offset, x.data(), sizeof(E) * to_size(x.size()));
    return {bay.device.template as<E>() + offset / sizeof(E), x.extent(0)};
  }

  std::array<Bay, 2> bays_;
  std::size_t turn_ = 0;
};

}  // namespace lamina::detail

// ---- lamina/data/order.hpp ----

#include <cstdint>
#include <numeric>
#include <span>
#include <utility>

namespace lamina::detail {

inline void put_in_order(std::span<Index> order) {
  std::iota(order.begin(), order.end(), Index{0});
}

// A Fisher-Yates shuffle that depends only on the seed and the epoch, as std::shuffle's does not.
inline void shuffle(std::span<Index> order, Seed seed, Index epoch) {
  put_in_order(order);
  const RandomStream stream{seed, Purpose::shuffle, 0, static_cast<std::uint64_t>(epoch)};
  for (std::size_t count = order.size(); count > 1; --count) {
    const RandomBlock bits = stream.block(static_cast<Index>(count));
    const std::uint64_t draw = std::uint64_t{bits[0]} << 32U | bits[1];
    std::swap(order[count - 1], order[draw % count]);
  }
}

}  // namespace lamina::detail

// ---- lamina/train/replay.hpp ----

// A training step as one recording, which a GPU replays with no allocation and no wait.
//
// A recording freezes every argument. So whatever changes from step to step lives at a fixed place
// on the device: the batch, the optimiser's rule with its rate, and the number of the pass.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

// ---- lamina/train/ledger.hpp ----

// The steps that a device has been given, and what came of them.
//
// A step that fails sets a flag on the device, which blocks its update and those of all the steps
// behind it. When the host comes to read that step, it clears the flag and throws.

#include <array>
#include <cstddef>
#include <exception>
#include <memory>
#include <span>
#include <utility>
#include <vector>

// ---- lamina/train/stepper.hpp ----

// One training step, and one batch of evaluation.

#include <algorithm>
#include <array>
#include <cmath>
#include <exception>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

// ---- lamina/distributed/policy.hpp ----

// How a trainer shares its work with other processes.

#include <concepts>
#include <span>

namespace lamina {
namespace detail {

// This process is number `rank()` of `size()`, all of which make the same calls in the same order.
// `start(model)` makes their models equal, `sum(numbers)` adds theirs up in place, and after each
// backward pass `combine(model)` adds up their gradients and makes their buffers agree.
template <class P, class M>
concept Distribution =
    concepts::Model<M> && requires(P& policy, M& model, std::span<double> numbers) {
      { policy.rank() } -> std::convertible_to<int>;
      { policy.size() } -> std::convertible_to<int>;
      policy.start(model);
      policy.sum(numbers);
      policy.combine(model);
    };

}  // namespace detail

/// The default policy, which shares nothing.
struct SingleProcess {
  static constexpr int rank() { return 0; }
  static constexpr int size() { return 1; }
  static void start(concepts::Model auto& /*model*/) {}
  static void sum(std::span<double> /*numbers*/) {}
  static void combine(concepts::Model auto& /*model*/) {}
};

}  // namespace lamina

namespace lamina::detail {

// The verdict on X and Y as a batch for the model M and the loss L.
template <concepts::Model M, concepts::Loss L, concepts::Tensors X, concepts::Tensor Y>
constexpr auto batch_verdict() {
  if constexpr (is_refused<M>) {
    return Met{};
  } else {
    constexpr bool nearby = reaches<Y, typename M::Device>;
    return input_verdict<M, X>() &&
           verdict_of<L, typename M::Output, Untyped<SampleOf<Y>, typename M::Scalar>>() &&
           about<Y>(
               LAMINA_NEEDS(nearby, "Trainer needs targets on the model's device or on the CPU"));
  }
}

template <concepts::Optimizer O>
void validate(const O& optimizer) {
  if constexpr (requires { optimizer.validate(); }) optimizer.validate();
}

// Where some samples are from.
struct Origin {
  Index first_sample = 0;            // in the batch of all ranks
  std::span<const Index> numbers{};  // in their data set
};

// Summed over an array, this is 0 if every element is finite and NaN otherwise.
struct TimesZero {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V x) const {
    return x * V(0);
  }
};

inline void check_finite_loss(const LossSum& total, Index step) {
  if (!std::isfinite(total.sum)) {
    fail("the loss is ", std::isnan(total.sum) ? "nan" : "infinite", " at step ", step,
         ", so the model was left as it was");
  }
}

inline void check_finite_gradients(const Score& times_zero, Index step) {
  if (times_zero.loss != 0) {
    fail("a gradient is not finite at step ", step, ", so the model was left as it was");
  }
}

// The outcome of a step that has finished.
struct Finished {
  static constexpr bool may_wait = false;
  LossSum total{};

  LossSum get() const { return total; }
};

// Takes each step from start to end before it returns.
template <concepts::Model M, concepts::Loss L, Distribution<M> P>
class Stepper {
 public:
  using Outcome = Finished;
  using D = typename M::Device;
  using T = typename M::Scalar;
  using Predictions = View<Batched<typename M::Output>, D, const T>;

  Stepper(M& model, L loss, P policy, Index state_arrays)
      : model_(&model),
        state_(state_arrays * model.parameters().size()),
        loss_(std::move(loss)),
        policy_(std::move(policy)),
        shares_(to_size(policy_.size())) {
    policy_.start(model);
  }

  M& model() const { return *model_; }
  const P& policy() const { return policy_; }

  // The place in the whole batch of the first of this rank's `count` samples.
  Index samples_before(Index count) {
    std::fill(shares_.begin(), shares_.end(), 0.0);
    shares_[to_size(policy_.rank())] = static_cast<double>(count);
    policy_.sum(std::span<double>{shares_});
    const auto mine = shares_.begin() + policy_.rank();
    return static_cast<Index>(std::accumulate(shares_.begin(), mine, 0.0));
  }

  // The batch is on the model's device. The outcome is the loss of all ranks.
  template <concepts::Optimizer O, concepts::Tensors X, concepts::Tensor Y>
  Finished train(const O& optimizer, const X& x, const Y& y, const Origin& origin) {
    validate(optimizer);
    Access::state(*model_).backlog.settle();
    bool passed = false;
    try {
      const LossSum total = over_ranks([&] {
        check_one_target_each(count_samples(x), y.extent(0));
        Access::forward_into(*model_, pass_, x, origin.first_sample);
        passed = true;
        return score(pass_.output(), y, origin);
      });
      check_finite_loss(total, steps_ + 1);
      backward();
      policy_.combine(*model_);
      check_finite_gradients(
          Queue<D>::template fetch<Score>([&](Score* sum) { test_gradients(sum); }), steps_ + 1);
      if (total.weight != 0) update(optimizer, total.weight);
      return {total};
    } catch (...) {
      if (passed) Access::revert(*model_, pass_);
      throw;
    }
  }

  // The loss of this rank's samples.
  LossSum score(Predictions prediction, const concepts::Tensor auto& y, const Origin& origin) {
    if (prediction.extent(0) == 0) return {};
    const FlushDenormals flush;
    return loss_.compute(loss_context(prediction, y, origin));
  }

  // The sum of what `work` returns on each rank. If it throws on one, this throws on all, so none
  // is left waiting.
  LossSum over_ranks(const std::invocable auto& work) {
    LossSum mine;
    std::exception_ptr error;
    try {
      mine = work();
    } catch (...) {
      error = std::current_exception();
    }
    std::array all{mine.sum, mine.weight, mine.correct, mine.classified, error ? 1.0 : 0.0};
    policy_.sum(std::span<double>{all});
    if (error) std::rethrow_exception(error);
    if (all[4] > 0) fail("another rank met an error in this batch");
    return {.sum = all[0], .weight = all[1], .correct = all[2], .classified = all[3]};
  }

 protected:
  template <concepts::Tensor Y>
  auto loss_context(Predictions prediction, const Y& y, const Origin& origin) {
    gradient_.reserve(sizeof(T) * to_size(prediction.size()));
    return LossContext<D, T, typename M::Output, SampleOf<Y>>{
        prediction, y, {gradient_.template as<T>(), prediction.extent(0)}, origin.numbers};
  }

  // From the gradient that the loss left.
  void backward() {
    model_->zero_grad();
    model_->backward(pass_, Predictions{gradient_.template as<T>(), pass_.output().extent(0)});
  }

  void test_gradients(Score* times_zero) const {
    const auto gradients = std::as_const(*model_).gradients();
    Summation<D>::sum_of(Queue<D>::current(), gradients.size(), TimesZero{}, times_zero,
                         gradients.data());
  }

  // Has the optimiser pass its rule for the next update to `apply`.
  template <class Apply>
  void consult(const concepts::Optimizer auto& optimizer, Apply apply) {
    optimizer.update(
        UpdateContext<D, T, Apply>{state_, model_->parameters().size(), steps_ + 1, apply});
  }

  void count_update() {
    ++steps_;
    ++Access::state(*model_).version;
  }

  M* model_;
  typename M::Pass pass_;
  Storage<D> gradient_;                 // of the model's output
  Tensor<Shape<dynamic>, D, T> state_;  // the optimiser's
  Index steps_ = 0;

 private:
  void update(const concepts::Optimizer auto& optimizer, double weight) {
    const FlushDenormals flush;
    const auto parameters = model_->parameters();
    consult(optimizer, [&]<class Rule>(const Rule& rule, auto*... state) {
      for_each(Queue<D>::current(), parameters.size(),
               WithMeanGradient<Rule, T>{rule, static_cast<T>(1 / weight)}, parameters.data(),
               model_->gradients().data(), state...);
    });
    count_update();
  }

  L loss_;
  P policy_;
  std::vector<double> shares_;  // of a batch, by rank
};

}  // namespace lamina::detail

namespace lamina::detail {

// What a step reads and leaves on the device, apart from the tensors.
struct StepData {
  alignas(16) std::array<std::byte, 256> rule{};  // the optimiser's, with this step's settings
  Score score{};
  Score times_zero{};  // of the gradients
  bool blocked = false;
};

struct Report {
  bool known = false;
  LossSum total{};
  std::exception_ptr error{};
};

// But for `settle`, the caller holds the device's lock.
template <Asynchronous D>
class Ledger : public Unsettled {
  using Time = Timeline<D>;

 public:
  StepData* on_device() { return device_.template as<StepData>(); }

  // The host's copy for the next step. This waits if the host is a whole ring ahead.
  StepData& open() {
    if (next_ - oldest_ == ring) settle_oldest();
    return on_host(next_);
  }

  // Follows the work of the step that was opened.
  std::shared_ptr<const Report> close(Index step, std::span<const Index> numbers) {
    Line& line = lines_[next_ % ring];
    Time::receive(&on_host(next_), on_device(), sizeof(StepData));
    line.done.record();
    line.step = step;
    line.numbers.assign(numbers.begin(), numbers.end());
    if (line.report.use_count() > 1) line.report = std::make_shared<Report>();  // it is being kept
    *line.report = {};
    ++next_;
    return line.report;
  }

  void settle() override {
    const typename Time::Lock lock;
    while (oldest_ < next_) settle_oldest();
  }

  void settle_until(const Report& report) {
    while (!report.known) settle_oldest();
  }

  // How many steps have turned out to be blocked since the last call.
  Index take_blocked() { return std::exchange(blocked_, 0); }

 private:
  static constexpr std::size_t ring = 64;

  struct Line {
    typename Time::Event done;
    Index step = 0;
    std::vector<Index> numbers;  // of its samples in their data set
    std::shared_ptr<Report> report = std::make_shared<Report>();
  };

  StepData& on_host(std::size_t number) { return host_.template as<StepData>()[number % ring]; }

  void settle_oldest() {
    Line& line = lines_[oldest_ % ring];
    line.done.wait();
    const StepData& data = on_host(oldest_);
    try {
      const LossSum total =
          conclude(data.score, [&](Index row) { return number_of(row, line.numbers); });
      check_finite_loss(total, line.step);
      check_finite_gradients(data.times_zero, line.step);
      if (data.blocked) fail("step ", line.step, " was blocked by an earlier one that failed");
      *line.report = Report{.known = true, .total = total};
      ++oldest_;
    } catch (const Error&) {
      abandon_the_rest();
      throw;
    }
  }

  void abandon_the_rest() {
    lines_[(next_ - 1) % ring].done.wait();
    for (; oldest_ < next_; ++oldest_, ++blocked_) {
      *lines_[oldest_ % ring].report = Report{.known = true, .error = std::current_exception()};
    }
    device_.zero();
  }

  std::array<Line, ring> lines_;
  Storage<typename Time::Host> host_{ring * sizeof(StepData)};
  Storage<D> device_ = Storage<D>::zeros(sizeof(StepData));
  std::size_t oldest_ = 0;  // the first step that has not been read
  std::size_t next_ = 0;
  Index blocked_ = 0;
};

// The outcome of a step that may still be running. It stays valid after later steps.
template <Asynchronous D>
class Pending {
 public:
  static constexpr bool may_wait = true;

  Pending(Finished finished = {}) : finished_(finished) {}
  Pending(std::shared_ptr<Ledger<D>> ledger, std::shared_ptr<const Report> report)
      : ledger_(std::move(ledger)), report_(std::move(report)) {}

  LossSum get() const {
    if (report_ == nullptr) return finished_.get();
    const typename Timeline<D>::Lock lock;
    ledger_->settle_until(*report_);
    if (report_->error) std::rethrow_exception(report_->error);
    return report_->total;
  }

 private:
  Finished finished_;
  std::shared_ptr<Ledger<D>> ledger_;
  std::shared_ptr<const Report> report_;
};

}  // namespace lamina::detail

namespace lamina::detail {

struct BlockIfFailed {
  StepData* step;

  LAMINA_HOST_DEVICE void operator()(Index /*position*/) const {
    const bool finite = std::isfinite(step->score.loss) && step->times_zero.loss == 0;
    if (!finite || step->score.bad_sample >= 0) step->blocked = true;
  }
};

struct RevertIfBlocked {
  const StepData* step;

  LAMINA_HOST_DEVICE void operator()(std::int64_t& buffer, std::int64_t before) const {
    if (step->blocked) buffer = before;
  }
};

template <class Rule, concepts::Scalar T>
struct UpdateUnlessBlocked {
  const StepData* step;

  template <std::same_as<T>... State>
  LAMINA_HOST_DEVICE void operator()(T& parameter, T& gradient, State&... state) const {
    if (step->blocked || step->score.weight == 0) return;
    const Rule& rule = *reinterpret_cast<const Rule*>(step->rule.data());
    const T share = 1 / static_cast<T>(step->score.weight);
    WithMeanGradient<Rule, T>{rule, share}(parameter, gradient, state...);
  }
};

// An optimiser's kernel and the arrays that it works on.
template <concepts::Device D, concepts::Scalar T>
struct Update {
  void (*launch)(const Update&, const StepData*) = nullptr;
  Index size = 0;
  std::array<T*, 8> arrays{};  // the parameters, the gradients, then the state

  bool operator==(const Update&) const = default;

  template <class Rule, std::size_t... I>
  static void run(const Update& update, const StepData* step) {
    for_each(Queue<D>::current(), update.size, UpdateUnlessBlocked<Rule, T>{step},
             update.arrays[I]...);
  }
  template <class Rule, std::size_t... I>
  static auto launcher(std::index_sequence<I...> /*arrays*/) {
    return run<Rule, I...>;
  }
};

// The recordings of the last few kinds of step. The first step of a kind runs as it is, which makes
// every allocation, and the second is recorded.
template <Asynchronous D, std::equality_comparable Kind>
class Repertoire {
 public:
  void perform(const std::invocable auto& kind_now, const std::invocable auto& work) {
    const Kind kind = kind_now();
    const auto piece = std::find_if(pieces_.begin(), pieces_.end(),
                                    [&](const Piece& one) { return one.kind == kind; });
    if (piece == pieces_.end()) {
      work();
      if (pieces_.size() == most) pieces_.erase(pieces_.begin());
      pieces_.push_back({.kind = kind_now()});
      return;
    }
    if (!piece->recording) piece->recording.emplace(work);
    piece->recording->replay();
  }

  void clear() { pieces_.clear(); }

 private:
  static constexpr std::size_t most = 16;

  struct Piece {
    Kind kind;
    std::optional<typename Timeline<D>::Recording> recording{};
  };

  std::vector<Piece> pieces_;
};

template <concepts::Model M, concepts::Loss L>
class ReplayingStepper : public Stepper<M, L, SingleProcess> {
  using Base = Stepper<M, L, SingleProcess>;
  using D = typename M::Device;
  using T = typename M::Scalar;
  using Time = Timeline<D>;

 public:
  using Outcome = Pending<D>;
  using Base::Base;

  template <concepts::Optimizer O, concepts::Tensors X, concepts::Tensor Y>
  Outcome train(const O& optimizer, const X& x, const Y& y, const Origin& origin) {
    const typename Time::Lock lock;
    if (y.extent(0) == 0 || !recordable_) {
      ledger_->settle();
      this->steps_ -= ledger_->take_blocked();
      return Base::train(optimizer, x, y, origin);
    }
    validate(optimizer);
    check_one_target_each(count_samples(x), y.extent(0));
    Access::state(this->model()).backlog.hand_to(ledger_);
    StepData& data = ledger_->open();
    this->steps_ -= ledger_->take_blocked();

    const Update<D, T> update = send_rule(optimizer, data);
    try {
      const auto batch = fix(x, y);
      repertoire_.perform([&] { return kind_of(y.extent(0), update); },
                          [&] { enqueue(batch.first, batch.second, update); });
    } catch (...) {
      // A buffer that failed to grow is gone, and could come back smaller at the same address.
      repertoire_.clear();
      throw;
    }
    this->count_update();
    return {ledger_, ledger_->close(this->steps_, origin.numbers)};
  }

 private:
  // All that a recording depends on.
  struct Kind {
    Index samples;
    std::uint64_t seed;
    Update<D, T> update;
    std::array<const void*, 5> memory;

    bool operator==(const Kind&) const = default;
  };

  Kind kind_of(Index samples, const Update<D, T>& update) const {
    return {.samples = samples,
            .seed = this->model().seed().value,
            .update = update,
            .memory = {batch_.data(), this->gradient_.data(), Access::arena(this->pass_),
                       Access::buffers_before(this->pass_).data(),
                       Access::state(this->model()).buffers.data()}};
  }

  Update<D, T> send_rule(const concepts::Optimizer auto& optimizer, StepData& data) {
    Update<D, T> update;
    M& model = this->model();
    this->consult(optimizer, [&]<class Rule>(const Rule& rule, auto*... state) {
      static_assert(std::is_trivially_copyable_v<Rule> && sizeof(Rule) <= sizeof(StepData::rule),
                    "on a GPU, an optimiser's rule must be plain data of at most 256 bytes");
      static_assert(sizeof...(state) <= 6, "on a GPU, a rule takes at most 6 arrays of state");
      if (update.launch != nullptr) fail("an optimiser's update may call apply only once");
      std::memcpy(data.rule.data(), &rule, sizeof(Rule));
      update = {.launch = Update<D, T>::template launcher<Rule>(
                    std::make_index_sequence<2 + sizeof...(state)>{}),
                .size = model.parameters().size(),
                .arrays = {model.parameters().data(), model.gradients().data(), state...}};
    });
    Time::send(ledger_->on_device(), &data, sizeof(StepData::rule));
    return update;
  }

  // Copies a batch to where the recordings read it.
  template <concepts::Tensors X, concepts::Tensor Y>
  auto fix(const X& x, const Y& y) {
    const auto place = [&](Workspace& room, bool copying) {
      const auto one = [&]<class Each>(const Each& each) {
        using E = typename Each::Element;
        E* home = room.take<E>(each.size());
        if (copying) Memory<D>::copy(home, each.data(), sizeof(E) * to_size(each.size()));
        return ViewOn<Each, D>{home, each.extent(0)};
      };
      return std::pair{unpack(x, [&](const auto&... each) { return pack(one(each)...); }), one(y)};
    };
    Workspace counting;
    place(counting, false);
    batch_.reserve(counting.used());
    Workspace room{batch_.data()};
    return place(room, true);
  }

  void enqueue(const concepts::Tensors auto& x, const concepts::Tensor auto& y,
               const Update<D, T>& update) {
    const auto queue = Queue<D>::current();
    StepData* step = ledger_->on_device();
    Storage<D>& buffers = Access::state(this->model()).buffers;
    Access::forward_into(this->model(), this->pass_, x);
    try {
      Scoring<L>::score(queue, this->loss_context(this->pass_.output(), y, {}), &step->score);
      this->backward();
      this->test_gradients(&step->times_zero);
      for_each_position(queue, 1, BlockIfFailed{step});
      for_each(queue, static_cast<Index>(buffers.bytes() / sizeof(std::int64_t)),
               RevertIfBlocked{step}, buffers.template as<std::int64_t>(),
               Access::buffers_before(this->pass_).template as<std::int64_t>());
      if (update.launch != nullptr) update.launch(update, step);
    } catch (...) {
      Access::revert(this->model(), this->pass_);
      throw;
    }
  }

  // A user's layer may allocate or wait, which a recording cannot.
  static bool all_built_in(const std::vector<Step>& steps) {
    return std::all_of(steps.begin(), steps.end(),
                       [](const Step& step) { return step.layer->built_in; });
  }

  bool recordable_ = all_built_in(Access::program(this->model()).table.steps);
  std::shared_ptr<Ledger<D>> ledger_ = std::make_shared<Ledger<D>>();
  Storage<D> batch_;
  Repertoire<D, Kind> repertoire_;
};

template <concepts::Model M, concepts::Loss L, Distribution<M> P>
struct BestStepper {
  using Type = Stepper<M, L, P>;
};
template <concepts::Model M, concepts::Loss L>
  requires Asynchronous<typename M::Device> && ScoredOnDevice<L>
struct BestStepper<M, L, SingleProcess> {
  using Type = ReplayingStepper<M, L>;
};

// A user's loss returns its sum to the host, and a policy needs the host in the middle of a step.
template <concepts::Model M, concepts::Loss L, Distribution<M> P>
using StepperFor = typename BestStepper<M, L, P>::Type;

}  // namespace lamina::detail

namespace lamina {
namespace detail {

// What Trainer::step returns. On a GPU, reading it waits for the step.
template <concepts::Scalar T, class Outcome>
class StepResult {
 public:
  explicit StepResult(Outcome outcome) : outcome_(std::move(outcome)) {}

  operator T() const { return static_cast<T>(means_of(outcome_.get()).loss); }

 private:
  Outcome outcome_;
};

// Adds up an epoch's losses. Each that may have to be waited for is read one step late, so that the
// device has work meanwhile.
template <class Outcome>
class Tally {
 public:
  const LossSum& add(Outcome outcome, bool at_once) {
    total_ += std::exchange(unread_, std::move(outcome)).get();
    if (at_once || !Outcome::may_wait) total_ += std::exchange(unread_, {}).get();
    return total_;
  }

 private:
  LossSum total_;
  Outcome unread_;
};

inline void check_run(std::string_view function, Index samples, Index batch_size) {
  if (samples <= 0) fail(function, " needs a data set with at least one sample");
  if (batch_size <= 0) fail(function, " needs a batch_size of 1 or more, not ", batch_size);
}

// The progress before the first step. Throws if the options allow no run.
inline Progress start_of_fit(Index samples, const FitOptions& options, int rank) {
  check_run("fit", samples, options.batch_size);
  if (options.epochs < 0) fail("fit needs 0 or more epochs, not ", options.epochs);
  const bool short_batch = samples % options.batch_size > 0 && !options.drop_last;
  const Index batches = samples / options.batch_size + (short_batch ? 1 : 0);
  if (batches == 0) {
    fail("with drop_last, ", samples, " samples make no batch of ", options.batch_size);
  }
  return {.epochs = options.epochs,
          .steps = options.epochs * batches,
          .batches = batches,
          .rank = rank};
}

}  // namespace detail

/// Trains a model, which must outlive it. It owns the optimiser's state. A step that throws leaves
/// that state and the model's parameters, statistics and random counter as they were.
template <concepts::Model M, concepts::Loss L, concepts::Optimizer O,
          detail::Distribution<M> P = SingleProcess>
class Trainer {
  using T = typename M::Scalar;
  using Stepper = detail::StepperFor<M, L, P>;
  using Outcome = typename Stepper::Outcome;
  template <concepts::Dataset Data>
  using Batcher = detail::BatcherFor<Data, T>;
  template <concepts::Dataset Data>
  using Verdict = decltype(detail::batch_verdict<M, L, typename Batcher<Data>::InputViews,
                                                 typename Batcher<Data>::TargetView>());

 public:
  /// Throws if the optimiser's settings are invalid.
  Trainer(M& model, L loss, O optimizer, P policy = {})
      : optimizer_(std::move(optimizer)),
        stepper_(model, std::move(loss), std::move(policy), std::ssize(O::state)) {
    detail::validate(optimizer_);
  }
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;

  /// The optimiser's settings, which may be changed between steps.
  O& optimizer() { return optimizer_; }
  const O& optimizer() const { return optimizer_; }

  /// One update from one batch, or from this rank's share of it. The result converts to the mean
  /// loss before the update, and the model keeps the mean gradients. An empty batch updates nothing
  /// and gives NaN. Throws if `x` and `y` differ in length, a target is bad, or the loss or a
  /// gradient is not finite. A GPU finds these later: reading the result or using the model throws.
  template <concepts::Tensors X, concepts::Tensor Y>
  detail::StepResult<T, Outcome> step(const X& x, const Y& y) {
    Outcome outcome;
    if constexpr (detail::holds(detail::batch_verdict<M, L, X, Y>())) {
      const auto [inputs, targets] = courier_.deliver(x, y);
      outcome = stepper_.train(optimizer_, inputs, targets,
                               {.first_sample = stepper_.samples_before(y.extent(0))});
    }
    return detail::StepResult<T, Outcome>{std::move(outcome)};
  }

  /// Trains on a whole data set, with any schedules and callbacks. Schedules last for this call
  /// only. Throws as `step` does, and if the data set is empty or an option is out of range.
  template <concepts::Dataset Data, detail::FitExtra<O>... Extras>
  History fit(const Data& data, const FitOptions& options = {}, Extras&&... extras) {
    if constexpr (detail::holds(Verdict<Data>{})) {
      return run(data, options, detail::Running<std::remove_reference_t<Extras>, O>{extras}...);
    } else {
      return {};
    }
  }

  /// The loss and accuracy over a whole data set, in evaluation mode. Throws if the data set is
  /// empty or a target is bad.
  template <concepts::Dataset Data>
  Metrics evaluate(const Data& data, const EvaluateOptions& options = {}) {
    LossSum total;
    if constexpr (detail::holds(Verdict<Data>{})) {
      const auto samples = static_cast<Index>(data.size());
      detail::check_run("evaluate", samples, options.batch_size);
      total = stepper_.over_ranks([&] { return score_my_share(data, options.batch_size); });
    }
    return detail::means_of(total);
  }

 private:
  // Removes the next batch from the front of `left`.
  static std::span<const Index> take(std::span<const Index>& left, Index batch_size) {
    const auto batch = left.first((std::min)(left.size(), detail::to_size(batch_size)));
    left = left.subspan(batch.size());
    return batch;
  }

  detail::Origin my_share(std::span<const Index> batch) const {
    const P& policy = stepper_.policy();
    const detail::Range mine = detail::share_of(std::ssize(batch), policy.rank(), policy.size());
    return {.first_sample = mine.begin,
            .numbers = batch.subspan(detail::to_size(mine.begin), detail::to_size(mine.size()))};
  }

  template <concepts::Dataset Data>
  LossSum score_my_share(const Data& data, Index batch_size) {
    std::vector<Index> order(detail::to_size(static_cast<Index>(data.size())));
    detail::put_in_order(order);
    Batcher<Data> batch{(std::min)(std::ssize(order), batch_size)};
    LossSum total;
    for (std::span<const Index> left = order; !left.empty();) {
      const detail::Origin origin = my_share(take(left, batch_size));
      batch.gather(data, origin.numbers);
      const auto [inputs, targets] = courier_.deliver(batch.inputs(), batch.targets());
      total += stepper_.score(stepper_.model().predict(inputs), targets, origin);
    }
    return total;
  }

  template <concepts::Dataset Data>
  History run(const Data& data, const FitOptions& options, auto&&... extras) {
    const auto samples = static_cast<Index>(data.size());
    Progress progress = detail::start_of_fit(samples, options, stepper_.policy().rank());
    std::vector<Index> order(detail::to_size(samples));
    detail::put_in_order(order);
    Batcher<Data> batch{(std::min)(samples, options.batch_size)};
    History history;

    (extras.begin_fit(progress), ...);
    for (; progress.epoch < progress.epochs; ++progress.epoch) {
      if (options.shuffle) detail::shuffle(order, stepper_.model().seed(), epochs_);
      std::span<const Index> left = order;
      detail::Tally<Outcome> tally;
      for (progress.batch = 0; progress.batch < progress.batches;) {
        const std::span<const Index> numbers = take(left, options.batch_size);
        const detail::Origin origin = my_share(numbers);
        batch.gather(data, origin.numbers);
        O scheduled = optimizer_;
        (extras.adjust(scheduled, progress), ...);
        const auto [inputs, targets] = courier_.deliver(batch.inputs(), batch.targets());
        Outcome outcome = stepper_.train(scheduled, inputs, targets, origin);

        ++progress.step;
        ++progress.batch;
        const bool at_an_end = progress.batch == 1 || progress.batch == progress.batches;
        progress.samples += std::ssize(numbers);
        progress.metrics = detail::means_of(tally.add(std::move(outcome), at_an_end));
        progress.lr = scheduled.lr;
        (extras.end_step(progress), ...);
      }
      ++epochs_;
      history.train.push_back(progress.metrics);
      (extras.end_epoch(progress), ...);
    }
    return history;
  }

  O optimizer_;
  Stepper stepper_;
  detail::Courier<typename M::Device> courier_;
  Index epochs_ = 0;  // over all calls of fit, so that each has an order of its own
};

}  // namespace lamina
