// Defines `Tensor`, which owns its elements, and the aliases `Batch` and `Labels`. The members that
// it shares with `View` are in indexing.hpp, and the operations on tensors are in ops/.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <type_traits>

#include "lamina/core/fixed.hpp"
#include "lamina/core/storage.hpp"
#include "lamina/core/view.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// `Nested<T, Rank>::Type` is an initializer list of `T`, nested `Rank` levels deep.
template <class T, int Rank>
struct Nested {
  using Type = std::initializer_list<typename Nested<T, Rank - 1>::Type>;
};
template <class T>
struct Nested<T, 0> {
  using Type = T;
};

// Copies nested initializer lists to `out`, and returns the end of what it wrote. Throws if a
// list's length does not match the shape `S`.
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

/// `Tensor` is an array of shape `S` on the device `D`, stored row-major in aligned heap memory.
/// Unlike in PyTorch, copying a tensor copies its elements. The leading extent may be `dynamic`. A
/// tensor that was moved from is empty until something is assigned to it.
template <concepts::Shape S, concepts::Device D = Cpu, concepts::Element T = float>
class Tensor : public detail::Indexing<Tensor<S, D, T>, S, D> {
  static_assert(!detail::FixedPoint<T> || std::same_as<D, Cpu>, "a tensor of Fixed needs the Cpu");

  using Lists = typename detail::Nested<T, (std::max)(S::rank, 1)>::Type;
  static constexpr std::size_t row_bytes = sizeof(T) * detail::to_size(detail::RowOf<S>::size);

 public:
  using Shape = S;
  using Device = D;
  using Element = T;

  /// Constructs a tensor of zeros, which has no rows if the leading extent is dynamic.
  Tensor() : storage_(zeros(S::is_dynamic ? 0 : detail::rows_of<S>)) {}

  /// Constructs a tensor of zeros whose leading extent is `rows`. Throws if `rows` is negative, or
  /// if there is not enough memory.
  explicit Tensor(Index rows)
    requires(S::is_dynamic)
      : storage_(zeros(rows)) {}

  /// Constructs a tensor from nested braces, as in `{{1, 2}, {3, 4}}`. Throws if a list has the
  /// wrong length.
  Tensor(Lists values) : storage_(zeros(S::is_dynamic ? std::ssize(values) : detail::rows_of<S>)) {
    if constexpr (std::same_as<D, Cpu>) {
      detail::copy_nested<S>(values, data());
    } else {
      detail::transfer<D, Cpu>(data(), Tensor<S, Cpu, T>(values).data(), storage_.bytes());
    }
  }

  /// Copies the elements of a view or a tensor. The source may have a static leading extent where
  /// this tensor has a dynamic one.
  template <detail::ViewableAs<S, D, const T> Source>
  Tensor(const Source& source) : storage_(sizeof(T) * detail::to_size(source.size())) {
    detail::Memory<D>::copy(data(), source.data(), storage_.bytes());
  }

  /// Returns the address of the first element, in the device's memory.
  T* data() { return storage_.template as<T>(); }
  const T* data() const { return storage_.template as<T>(); }

 private:
  friend detail::Indexing<Tensor, S, D>;
  Index rows() const { return static_cast<Index>(storage_.bytes() / row_bytes); }

  static detail::Storage<D> zeros(Index rows) {
    constexpr Index max_rows = (std::numeric_limits<Index>::max)() / static_cast<Index>(row_bytes);
    if (rows < 0 || rows > max_rows) detail::fail("a tensor cannot have ", rows, " rows");
    return detail::Storage<D>::zeros(detail::to_size(rows) * row_bytes);
  }

  detail::Storage<D> storage_;
};

template <class S, class D, class T>
Tensor(View<S, D, T>) -> Tensor<S, D, std::remove_const_t<T>>;

/// `Batch` is a tensor that holds any number of samples of shape `S` along a dynamic leading axis.
template <concepts::StaticShape S, concepts::Device D = Cpu, concepts::Element T = float>
using Batch = Tensor<detail::Batched<S>, D, T>;

/// `Labels` is a tensor on the host with one class index for each sample of a batch.
using Labels = Batch<Shape<>, Cpu, std::int64_t>;

}  // namespace lamina::inline LAMINA_ISA
