// Defines `Indexing`, the base class that gives `Tensor` and `View` their common members: extents,
// element access, rows, slices and reshaping. A "row" is one entry of the leading axis, such as one
// sample of a batch.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>

#include "lamina/core/device.hpp"
#include "lamina/core/element.hpp"
#include "lamina/core/error.hpp"
#include "lamina/core/extents.hpp"
#include "lamina/core/owning_span.hpp"

namespace lamina::inline LAMINA_ISA {

template <concepts::Shape S, concepts::Device D, concepts::ViewElement T>
class View;
template <concepts::Shape S, concepts::Device D, concepts::Element T>
class Tensor;

namespace detail {

// These functions throw the errors of the range checks. The checks are inlined everywhere, so
// building their messages is kept out of line.
[[noreturn]] LAMINA_NOINLINE inline void throw_bad_index(Index index, Index extent, int axis) {
  fail("index ", index, " is out of range for axis ", axis, " of extent ", extent);
}
[[noreturn]] LAMINA_NOINLINE inline void throw_bad_slice(Index begin, Index end, Index extent) {
  fail("slice [", begin, ", ", end, ") is out of range for extent ", extent);
}
[[noreturn]] LAMINA_NOINLINE inline void throw_bad_rows(int rank, Index rows) {
  fail("a view of rank ", rank, " cannot have a leading extent of ", rows);
}

inline void check_index(Index index, Index extent, int axis) {
  if (index < 0 || index >= extent) throw_bad_index(index, extent, axis);
}

// Returns whether a tensor of shape `From` can have as many elements as one of shape `To`.
template <concepts::Shape From, concepts::Shape To>
constexpr bool may_reshape() {
  if (From::is_dynamic) return To::is_dynamic || To::size % static_size<From> == 0;
  return To::is_dynamic ? From::size % static_size<To> == 0 : From::size == To::size;
}

// `owns_elements` is true for a `Tensor` and false for a `View`.
template <class X>
inline constexpr bool owns_elements = false;
template <class S, class D, class T>
inline constexpr bool owns_elements<Tensor<S, D, T>> = true;

// `Indexing` is the CRTP base of `Tensor` and `View`. `Self` supplies `data()`, `rows()` and its
// StoredExtents `extents_`. The type that `data()` returns decides whether the elements are const.
//
// A view of a temporary tensor would dangle. So each member that returns a view or a reference has
// a `const&&` overload, which returns a copy instead.
template <class Self, concepts::Shape S, concepts::Device D>
class Indexing {
  static constexpr bool on_host = std::same_as<D, Cpu>;

 public:
  /// Returns the number of elements.
  Index size() const { return self().rows() * row_size(); }

  /// Returns the length of every axis.
  std::array<Index, S::extents.size()> extents() const {
    auto result = S::extents;
    if constexpr (HasDynamicRows<S>) result = self().extents_;
    if constexpr (S::rank > 0) result[0] = self().rows();
    return result;
  }

  /// Returns the length of one axis. Throws if there is no such axis.
  Index extent(int axis) const {
    if (axis < 0 || std::cmp_greater_equal(axis, S::rank))
      fail("a tensor of rank ", S::rank, " has no axis ", axis);
    return extents()[to_size(axis)];
  }

  /// Returns a reference to an element, given one index for each axis, or its value if the tensor
  /// is a temporary. The tensor must be on the host. Throws if an index is out of range.
  auto& operator()(std::integral auto... indices) & { return self().data()[offset(indices...)]; }
  auto& operator()(std::integral auto... indices) const& {
    return self().data()[offset(indices...)];
  }
  auto operator()(std::integral auto... indices) const&&
    requires owns_elements<Self>
  {
    return self().data()[offset(indices...)];
  }

  /// Returns the value of the only element. On a GPU it waits for the queued work. Throws unless
  /// there is exactly one element.
  auto item() const {
    static_assert(static_size<S> == 1, "item needs a tensor of one element");
    if (size() != 1) fail("item needs one element, but the shape is ", extents());
    typename Self::Element value{};
    transfer<Cpu, D>(&value, self().data(), sizeof(value));
    return value;
  }

  /// Returns a view of one entry of the leading axis, or a copy if the tensor is a temporary.
  /// Throws if `row` is out of range.
  auto operator[](Index row) & { return row_of(self().data(), row); }
  auto operator[](Index row) const& { return row_of(self().data(), row); }
  auto operator[](Index row) const&&
    requires owns_elements<Self>
  {
    return (*this)[row].template to<D>();
  }

  /// Returns a view of entries [begin, end) of the leading axis, or a copy if the tensor is a
  /// temporary. Throws if they are out of range.
  auto slice(Index begin, Index end) & { return slice_of(self().data(), begin, end); }
  auto slice(Index begin, Index end) const& { return slice_of(self().data(), begin, end); }
  auto slice(Index begin, Index end) const&&
    requires owns_elements<Self>
  {
    return slice(begin, end).template to<D>();
  }

  /// Returns a view of the same elements with shape `To`, or a copy if the tensor is a temporary.
  /// The arguments are the dynamic extents of `To`, which may be left out if there is only one.
  /// Throws if a shape is dynamic and the number of elements does not fit.
  template <concepts::Shape To>
  auto reshape(std::integral auto... given) & {
    return reshaped<To>(self().data(), given...);
  }
  template <concepts::Shape To>
  auto reshape(std::integral auto... given) const& {
    return reshaped<To>(self().data(), given...);
  }
  template <concepts::Shape To>
    requires owns_elements<Self>
  auto reshape(std::integral auto... given) const&& {
    return reshaped<To>(self().data(), given...).template to<D>();
  }

  /// Returns a view of all the elements, or a copy if the tensor is a temporary.
  auto view() & { return reshape<S>(); }
  auto view() const& { return reshape<S>(); }
  auto view() const&&
    requires owns_elements<Self>
  {
    return view().template to<D>();
  }

  /// Returns a copy on the device `To`, which may be this tensor's own. A copy between devices
  /// waits for the GPU. Throws if a tensor of static shape was moved from.
  template <concepts::Device To>
  auto to() const {
    using T = typename Self::Element;
    Tensor<S, To, T> result = [&] {
      if constexpr (S::is_dynamic) {
        return Tensor<S, To, T>(extents());
      } else {
        return Tensor<S, To, T>();
      }
    }();
    if (result.size() != size()) fail("the tensor was moved from");
    transfer<To, D>(result.data(), self().data(), sizeof(T) * to_size(size()));
    return result;
  }

  /// These iterate over the elements in row-major order, and let a tensor on the host convert to a
  /// `std::span`. On a GPU the iterators are `thrust::device_ptr`s.
  auto begin() { return Memory<D>::iterator(self().data()); }
  auto begin() const { return Memory<D>::iterator(self().data()); }
  auto end() { return begin() + size(); }
  auto end() const { return begin() + size(); }

  /// Returns the elements of a tensor on the host as a `std::span`, whose extent is static if the
  /// shape is. For a temporary tensor, the result derives from `std::span` and owns a copy.
  auto span() & { return span_of(self().data()); }
  auto span() const& { return span_of(self().data()); }
  auto span() const&&
    requires owns_elements<Self>
  {
    const auto copy = std::make_shared<Self>(self());
    return OwningSpan(span_of(copy->data()), copy);
  }

  // Converting a GPU's tensor to a span is an error. This operator gives it a short message, where
  // the compiler's own would list every constructor of `std::span`.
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

  Index row_size() const {
    if constexpr (HasDynamicRows<S>) {
      Index size = 1;
      for (int axis = 1; axis < S::rank; ++axis) size *= self().extents_[to_size(axis)];
      return size;
    } else {
      return RowOf<S>::size;
    }
  }

  // Returns the row-major position of an element. Throws if an index is out of range.
  Index offset(std::integral auto... indices) const {
    static_assert(on_host, "cannot index a GPU's element; use x[i].item(), or x.to<Cpu>() first");
    static_assert(sizeof...(indices) == S::rank || !on_host,
                  "a tensor needs one index for each axis");
    // A tensor of rank 0 has no index to check, so this call throws if it was moved from.
    if constexpr (S::rank == 0) rows_for<S>(size());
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
    if constexpr (HasDynamicRows<S>) {
      ExtentsOf<RowOf<S>> inner{};
      for (std::size_t axis = 0; axis < inner.size(); ++axis) inner[axis] = extents()[axis + 1];
      return View<RowOf<S>, D, T>{data + row * row_size(), inner};
    } else {
      return View<RowOf<S>, D, T>{data + row * row_size()};
    }
  }

  template <class T>
  auto slice_of(T* data, Index begin, Index end) const {
    static_assert(S::rank > 0, "a tensor of rank 0 has no rows");
    if (begin < 0 || end < begin || end > self().rows()) throw_bad_slice(begin, end, self().rows());
    if constexpr (HasDynamicRows<S>) {
      auto part = extents();
      part[0] = end - begin;
      return View<Batched<RowOf<S>>, D, T>{data + begin * row_size(), part};
    } else {
      return View<Batched<RowOf<S>>, D, T>{data + begin * row_size(), end - begin};
    }
  }

  template <concepts::Shape To, class T>
  auto reshaped(T* data, std::integral auto... given) const {
    constexpr bool fits = may_reshape<S, To>();
    static_assert(fits, "reshape needs a shape with the same number of elements");
    if constexpr (sizeof...(given) > 0) {
      const View<To, D, T> result{data, given...};
      if (result.size() != size()) fail(size(), " elements do not fill ", result.extents());
      return result;
    } else if constexpr (std::same_as<To, S> && HasDynamicRows<S>) {
      return View<To, D, T>{data, extents()};
    } else {
      return View<To, D, T>{data, rows_for<To>(size())};
    }
  }

  static constexpr void check_spannable() {
    static_assert(on_host, "a span cannot see a GPU's memory; copy the tensor with to<Cpu>()");
  }

  template <class T>
  auto span_of(T* data) const {
    check_spannable();
    // This call throws if the tensor was moved from, and so lacks the elements of its static shape.
    if constexpr (!S::is_dynamic) rows_for<S>(size());
    constexpr std::size_t length = S::is_dynamic ? std::dynamic_extent : to_size(S::size);
    return std::span<T, length>{data, to_size(size())};
  }
};

}  // namespace detail

namespace concepts {

/// This concept accepts a `Tensor` or a `View`, possibly const or a reference.
template <class X, class Plain = std::remove_cvref_t<X>>
concept Tensor =
    std::derived_from<Plain,
                      detail::Indexing<Plain, typename Plain::Shape, typename Plain::Device>>;

}  // namespace concepts
}  // namespace lamina::inline LAMINA_ISA
