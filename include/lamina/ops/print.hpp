// Prints tensors in the layout that PyTorch uses.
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

// Chooses which elements of a tensor to show, and lays their text out in nested brackets. In a
// large tensor, the middle of each long axis is replaced by "...".
class TensorFormatter {
 public:
  TensorFormatter(std::span<const Index> extents, Index size)
      : extents_(extents), elide_(size > max_unabridged) {}

  // Returns the row-major positions of the elements to show.
  LAMINA_LAZY std::vector<Index> positions() const {
    std::vector<Index> positions{0};
    for (const Index extent : extents_) {
      std::vector<Index> deeper;
      for (const Index outer : positions) {
        for (Index i = 0; i < extent; i = next_shown(i, extent)) {
          deeper.push_back(outer * extent + i);
        }
      }
      positions.swap(deeper);
    }
    return positions;
  }

  // Returns the whole text. `cells` holds the text of the element at each of `positions()`.
  LAMINA_LAZY std::string lay_out(const std::vector<std::string>& cells) {
    for (const std::string& cell : cells) width_ = (std::max)(width_, cell.size());
    const std::string* next = cells.data();
    write(0, next);
    return text_;
  }

 private:
  static constexpr Index max_unabridged = 1000;
  // An abbreviated axis shows this many entries at each end.
  static constexpr Index edge_items = 3;
  static constexpr std::size_t line_length = 80;

  // Returns the index that is shown after `i` along an axis of this extent.
  Index next_shown(Index i, Index extent) const {
    return elide_ && extent > 2 * edge_items && i + 1 == edge_items ? extent - edge_items : i + 1;
  }

  // Writes a bracketed list of the entries of `axis`, recursing into the axes inside it, and
  // advances `cell` past the elements that it wrote.
  LAMINA_LAZY void write(std::size_t axis, const std::string*& cell) {
    if (axis == extents_.size()) {
      text_.append(width_ - cell->size(), ' ').append(*cell);
      ++cell;
      return;
    }
    const Index extent = extents_[axis];
    text_ += '[';
    for (Index i = 0; i < extent; i = next_shown(i, extent)) {
      if (i > 0) write_separator(axis);
      write(axis + 1, cell);
      if (next_shown(i, extent) > i + 1) {
        write_separator(axis);
        text_ += "...";
      }
    }
    text_ += ']';
  }

  // Writes the separator between two entries of `axis`. Entries of the last axis share a line for
  // as long as they fit. Each axis further out adds one line break.
  void write_separator(std::size_t axis) {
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

// Formats all the values in one notation: as whole numbers, with four decimals, or in scientific
// notation if their magnitudes are too large, too small or too far apart for that.
LAMINA_LAZY std::vector<std::string> as_cells(const std::vector<double>& values) {
  double smallest = std::numeric_limits<double>::infinity();
  double largest = 0;
  bool whole = true;
  for (const double value : values) {
    if (!std::isfinite(value) || value == 0) continue;
    smallest = (std::min)(smallest, std::abs(value));
    largest = (std::max)(largest, std::abs(value));
    whole = whole && value == std::trunc(value);
  }
  const bool scientific = largest > 1e8 || smallest < 1e-4 || largest / smallest > 1000;
  const auto format = scientific ? std::chars_format::scientific : std::chars_format::fixed;
  const bool no_decimals = whole && !scientific;

  std::vector<std::string> cells;
  cells.reserve(values.size());
  for (const double value : values) {
    std::array<char, 32> digits{};
    char* end =
        std::to_chars(digits.data(), digits.data() + 32, value, format, no_decimals ? 0 : 4).ptr;
    std::string& cell = cells.emplace_back(digits.data(), end);
    // std::to_chars writes "-nan" if the sign bit is set.
    if (std::isnan(value)) cell = "nan";
    if (no_decimals && std::isfinite(value)) cell += '.';
  }
  return cells;
}

template <concepts::Device D, concepts::Element T>
std::string as_text(const T* data, Index size, std::span<const Index> extents) {
  TensorFormatter formatter{extents, size};
  const std::vector<Index> positions = formatter.positions();
  // A `std::vector<bool>` has no array to copy into.
  std::vector<std::conditional_t<std::same_as<T, bool>, std::uint8_t, T>> shown(positions.size());
  // Each copy from a GPU synchronises with it, so adjacent elements are copied together.
  for (std::size_t first = 0, end = 1; first < shown.size(); first = end++) {
    while (end < shown.size() && positions[end] == positions[end - 1] + 1) ++end;
    transfer<Cpu, D>(&shown[first], data + positions[first], sizeof(T) * (end - first));
  }
  using Wide = std::conditional_t<ModelScalar<T>, double, std::int64_t>;
  std::vector<std::string> cells = as_cells(std::vector<Wide>(shown.begin(), shown.end()));
  if constexpr (std::same_as<T, bool>) {
    for (std::string& cell : cells) cell = cell == "0" ? "False" : "True";
  }
  return formatter.lay_out(cells);
}

}  // namespace detail::ops

/// Writes the elements in nested brackets and aligned columns. If there are more than 1000, only
/// the ends of each axis are shown. The stream's locale and number format have no effect.
template <concepts::Tensor X>
std::ostream& operator<<(std::ostream& out, const X& x) {
  const Index size = detail::ops::count_elements(x);
  return out << detail::ops::as_text<typename X::Device>(x.data(), size, x.extents());
}

}  // namespace lamina::inline LAMINA_ISA
