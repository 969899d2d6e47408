// Defines `Tensor`, which owns its elements, and the aliases `Batch` and `Labels`. The members that
// it shares with `View` are in indexing.hpp, and the operations on tensors are in ops/.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <initializer_list>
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

// Sets each dynamic one of the `extents` to the length of the first list at that depth.
template <class Row>
void measure_nested(std::initializer_list<Row> rows, Index* extents) {
  if (*extents == dynamic) *extents = std::ssize(rows);
  if constexpr (requires { rows.begin()->size(); }) {
    measure_nested(rows.size() > 0 ? *rows.begin() : Row{}, extents + 1);
  }
}

// Copies nested initializer lists to `out`, and returns the end of what it wrote. Throws if a
// list's length does not match the `extents`.
template <class Row, class T>
T* copy_nested(std::initializer_list<Row> rows, const Index* extents, T* out) {
  if (std::ssize(rows) != *extents) {
    fail("a list of ", rows.size(), " entries cannot fill an axis of extent ", *extents);
  }
  if constexpr (std::same_as<Row, T>) {
    return std::copy(rows.begin(), rows.end(), out);
  } else {
    for (const Row& row : rows) out = copy_nested(row, extents + 1, out);
    return out;
  }
}

}  // namespace detail

/// `Tensor` is an array of shape `S` on the device `D`, stored row-major in aligned heap memory.
/// Unlike in PyTorch, copying a tensor copies its elements. Any extent may be `dynamic`. A
/// tensor that was moved from is empty until something is assigned to it.
template <concepts::Shape S, concepts::Device D = Cpu, concepts::Element T = float>
class Tensor : public detail::Indexing<Tensor<S, D, T>, S, D> {
  static_assert(!detail::FixedPoint<T> || std::same_as<D, Cpu>, "a tensor of Fixed needs the Cpu");

  using Lists = typename detail::Nested<T, (std::max)(S::rank, 1)>::Type;
  using Extents = detail::ExtentsOf<S>;

 public:
  using Shape = S;
  using Device = D;
  using Element = T;

  /// Constructs a tensor of zeros, whose dynamic extents are 0.
  Tensor() : Tensor(detail::filled_extents<S>({})) {}

  /// Constructs a tensor of zeros, given its only dynamic extent. Throws if that is negative, or if
  /// there is not enough memory.
  explicit Tensor(Index extent)
    requires(detail::dynamic_axes<S> == 1)
      : Tensor(detail::filled_extents<S>({extent})) {}

  /// Constructs a tensor of zeros, given each of several dynamic extents, as in `(rows, length)`.
  template <class... Given>
    requires(sizeof...(Given) > 1 && detail::OneForEachDynamicAxis<S, Given...>)
  explicit Tensor(Given... given)
      : Tensor(detail::filled_extents<S>({static_cast<Index>(given)...})) {}

  /// Constructs a tensor of zeros, given the extents of all the axes, as `extents()` returns them.
  /// Throws if the shape `S` does not allow those.
  template <std::same_as<Extents> All>
  explicit Tensor(const All& all)
      : storage_(detail::Storage<D>::zeros(
            sizeof(T) * detail::to_size(detail::checked_size(S::extents, all, sizeof(T))))),
        extents_(all) {}

  /// Constructs a tensor from nested braces, as in `{{1, 2}, {3, 4}}`. Throws if a list has the
  /// wrong length.
  Tensor(Lists values) : Tensor(extents_of(values)) {
    if constexpr (std::same_as<D, Cpu>) {
      constexpr Index one = 1;
      detail::copy_nested(values, S::rank == 0 ? &one : this->extents().data(), data());
    } else {
      detail::transfer<D, Cpu>(data(), Tensor<S, Cpu, T>(values).data(), storage_.bytes());
    }
  }

  /// Copies the elements of a view or a tensor. The source may have a static extent where this
  /// tensor has a dynamic one.
  template <detail::ViewableAs<S, D, const T> Source>
  Tensor(const Source& source)
      : storage_(sizeof(T) * detail::to_size(source.size())), extents_(source.extents()) {
    detail::Memory<D>::copy(data(), source.data(), storage_.bytes());
  }

  /// Copies booleans as the bytes 0 and 1.
  template <detail::ViewableAs<S, D, const bool> Source>
    requires std::same_as<T, std::uint8_t>
  Tensor(const Source& source) : Tensor(Extents{source.extents()}) {
    detail::Memory<D>::copy(data(), source.data(), storage_.bytes());
  }

  /// Returns the address of the first element, in the device's memory.
  T* data() { return storage_.template as<T>(); }
  const T* data() const { return storage_.template as<T>(); }

 private:
  friend detail::Indexing<Tensor, S, D>;

  // A tensor that was moved from has no memory, and so no rows.
  Index rows() const {
    const Index row_bytes = Index{sizeof(T)} * this->row_size();
    if constexpr (detail::HasDynamicRows<S>) {
      if (row_bytes == 0) return extents_[0];
    }
    return static_cast<Index>(storage_.bytes()) / row_bytes;
  }

  static Extents extents_of([[maybe_unused]] Lists values) {
    Extents all = S::extents;
    if constexpr (S::is_dynamic) detail::measure_nested(values, all.data());
    return all;
  }

  detail::Storage<D> storage_;
  [[no_unique_address]] detail::StoredExtents<S> extents_;
};

template <class S, class D, class T>
Tensor(View<S, D, T>) -> Tensor<S, D, std::remove_const_t<T>>;

/// `Batch` is a tensor that holds any number of samples of shape `S` along a dynamic leading axis.
template <concepts::Shape S, concepts::Device D = Cpu, concepts::Element T = float>
using Batch = Tensor<detail::Batched<S>, D, T>;

/// `Labels` is a tensor on the host with one class index for each sample of a batch.
using Labels = Batch<Shape<>, Cpu, std::int64_t>;

}  // namespace lamina::inline LAMINA_ISA
