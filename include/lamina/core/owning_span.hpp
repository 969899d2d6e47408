// Defines what `span()` returns for a temporary tensor, where a plain `std::span` would dangle.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// `OwningSpan` is a `std::span` that shares ownership of its elements. Its copies and subspans
// share it too.
template <class T, std::size_t Length>
class OwningSpan : public std::span<T, Length> {
  using Span = std::span<T, Length>;

 public:
  OwningSpan(std::span<T, Length> elements, std::shared_ptr<const void> owner)
      : Span(elements), owner_(std::move(owner)) {}

  auto first(std::size_t count) const { return with_same_owner(Span::first(count)); }
  auto last(std::size_t count) const { return with_same_owner(Span::last(count)); }
  auto subspan(std::size_t offset, std::size_t count = std::dynamic_extent) const {
    return with_same_owner(Span::subspan(offset, count));
  }

  template <std::size_t Count>
  auto first() const {
    return with_same_owner(Span::template first<Count>());
  }
  template <std::size_t Count>
  auto last() const {
    return with_same_owner(Span::template last<Count>());
  }
  template <std::size_t Offset, std::size_t Count = std::dynamic_extent>
  auto subspan() const {
    return with_same_owner(Span::template subspan<Offset, Count>());
  }

 private:
  template <std::size_t Count>
  OwningSpan<T, Count> with_same_owner(std::span<T, Count> elements) const {
    return OwningSpan<T, Count>(elements, owner_);
  }

  std::shared_ptr<const void> owner_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
