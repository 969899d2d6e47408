// Tensors as text, laid out as PyTorch does it.
#pragma once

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

#include "lamina/ops/operands.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::ops {

// Chooses the elements to show, and sets them in nested brackets.
class Page {
 public:
  Page(std::span<const Index> extents, Index size) : extents_(extents), elide_(size > most_shown) {}

  // The row-major positions of the elements that are shown.
  LAMINA_LAZY std::vector<Index> positions() const {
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
  LAMINA_LAZY std::string lay_out(const std::vector<std::string>& cells) {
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

  LAMINA_LAZY void write(std::size_t axis, const std::string*& cell) {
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
  LAMINA_LAZY void separate(std::size_t axis) {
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

LAMINA_LAZY std::vector<std::string> as_cells(const std::vector<std::int64_t>& values) {
  std::vector<std::string> cells;
  cells.reserve(values.size());
  for (const std::int64_t value : values) cells.push_back(text(value));
  return cells;
}

// All in one notation: whole numbers, four decimals, or scientific if those would hide digits.
LAMINA_LAZY std::vector<std::string> as_cells(const std::vector<double>& values) {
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
std::string as_text(const T* data, Index size, std::span<const Index> extents) {
  Page page{extents, size};
  const std::vector<Index> positions = page.positions();
  std::vector<T> shown(positions.size());
  // Each copy from a GPU waits for it, so neighbours travel together.
  for (std::size_t first = 0, end = 1; first < shown.size(); first = end++) {
    while (end < shown.size() && positions[end] == positions[end - 1] + 1) ++end;
    transfer<Cpu, D>(&shown[first], data + positions[first], sizeof(T) * (end - first));
  }
  using Wide = std::conditional_t<ModelScalar<T>, double, std::int64_t>;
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

}  // namespace lamina::inline LAMINA_ISA
