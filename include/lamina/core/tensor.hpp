#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <utility>

#include "lamina/core/fixed.hpp"
#include "lamina/core/storage.hpp"
#include "lamina/core/view.hpp"

namespace lamina::inline LAMINA_ISA {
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
  static_assert(!detail::FixedPoint<T> || std::same_as<D, Cpu>, "a tensor of Fixed needs the Cpu");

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

  /// The first element, in the device's memory.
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

}  // namespace lamina::inline LAMINA_ISA
