// Defines `View`, a tensor that does not own its elements. The members that it shares with `Tensor`
// are in indexing.hpp.
#pragma once

#include <concepts>
#include <span>
#include <type_traits>

#include "lamina/core/indexing.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

template <class X, class D>
concept OnDevice = std::same_as<typename std::remove_cvref_t<X>::Device, D>;

// Holds if a `View<S, D, T>` can refer to the elements of the tensor or view `X`.
template <class X, class S, class D, class T, class Plain = std::remove_cvref_t<X>>
concept ViewableAs = concepts::Tensor<X> && FitsShape<typename Plain::Shape, S> && OnDevice<X, D> &&
                     requires(X&& source) {
                       { source.data() } -> std::convertible_to<T*>;
                     };

}  // namespace detail

/// Refers to contiguous row-major elements that something else owns. Like a `std::span`, a view is
/// cheap to copy, assigning to it makes it refer to other elements, and it is read-only if `T` is
/// const.
template <concepts::Shape S, concepts::Device D = Cpu, concepts::ViewElement T = float>
class View : public detail::Indexing<View<S, D, T>, S, D> {
 public:
  using Shape = S;
  using Device = D;
  /// `Element` is `T` without `const`.
  using Element = std::remove_const_t<T>;

  /// Views the `S::size` elements that start at `data`.
  explicit View(T* data)
    requires(!S::is_dynamic)
      : data_(data), rows_(detail::rows_of<S>) {}

  /// Views the elements that start at `data`, with `rows` as the leading extent. Throws if the
  /// shape `S` does not allow that extent.
  View(T* data, Index rows)
    requires(!detail::HasDynamicRows<S>)
      : data_(data), rows_(rows) {
    if (S::is_dynamic ? rows < 0 : rows != detail::rows_of<S>) {
      detail::throw_bad_rows(S::rank, rows);
    }
  }

  /// Views the elements that start at `data`, given each dynamic extent of a shape that has one
  /// after its leading axis. Throws if one is negative.
  template <class... Given>
    requires(detail::HasDynamicRows<S> && detail::OneForEachDynamicAxis<S, Given...>)
  View(T* data, Given... given)
      : View(data, detail::filled_extents<S>({static_cast<Index>(given)...})) {}

  /// Views the elements that start at `data`, given the extents of all the axes, as `extents()`
  /// returns them. Throws if the shape `S` does not allow those.
  template <std::same_as<detail::ExtentsOf<S>> Extents>
  View(T* data, const Extents& all)
      : data_(data), rows_(S::rank == 0 ? 1 : *all.data()), extents_(all) {
    detail::checked_size(S::extents, all, sizeof(T));
  }

  /// Views a span, an array or a vector. The shape may have one dynamic extent. Throws if the size
  /// does not fit the shape.
  LAMINA_LAZY explicit View(std::span<T> elements)
      : View(elements.data(), detail::rows_for<S>(std::ssize(elements))) {
    constexpr bool host_view = std::same_as<D, Cpu>;
    static_assert(host_view,
                  "a span is on the host; view it on the Cpu, and copy that with to<Cuda>()");
  }

  /// Views a tensor or another view. Throws if a tensor of static shape was moved from.
  template <detail::ViewableAs<S, D, T> Source>
  View(Source&& source)  // NOLINT(bugprone-forwarding-reference-overload): it copies views too
      : View(source.data(), extents_for(source)) {}

  // Without this overload, a tensor of another shape would be accepted by converting to a span.
  template <concepts::Tensor Source>
    requires(detail::OnDevice<Source, D> && !detail::ViewableAs<Source, S, D, T>)
  explicit View(Source&& source) = delete;

  // This overload gives a short compile error for a tensor that is on another device.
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

  // `x[0] = y` looks as if it copies elements, but would only make a temporary view refer to `y`.
  // This overload makes it a compile error.
  template <concepts::Tensor Source>
  View& operator=(Source&& /*source*/) && {
    static_assert(!concepts::Tensor<Source>,
                  "assigning to a temporary view copies nothing; use copy(from, to)");
    return *this;
  }

  /// Returns the address of the first element, in the device's memory.
  T* data() const { return data_; }

 private:
  friend detail::Indexing<View, S, D>;
  Index rows() const { return S::is_dynamic ? rows_ : detail::rows_of<S>; }

  static auto extents_for(const auto& source) {
    if constexpr (detail::HasDynamicRows<S>) {
      return source.extents();
    } else {
      return source.size() / detail::RowOf<S>::size;
    }
  }

  T* data_;
  Index rows_;
  [[no_unique_address]] detail::StoredExtents<S> extents_{};
};

namespace detail {

// `FlatView` views elements as a one-dimensional array, whatever shape they have elsewhere.
template <concepts::Device D, concepts::ViewElement T>
using FlatView = View<Shape<dynamic>, D, T>;

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA

template <class S, class D, class T>
inline constexpr bool std::ranges::enable_borrowed_range<lamina::View<S, D, T>> = true;
