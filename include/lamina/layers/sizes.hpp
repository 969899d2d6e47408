// Defines what a layer with dynamic extents tells the planner about its sizes. They are symbolic
// (core/sym_int.hpp), and are worked out once, when the layer is added to a model's graph.
//
// Most layers need no code for this, because the defaults are these:
//
// - The first dynamic extent of the output, and of each other input, is the first dynamic extent of
//   the first input. The same goes for the second, and so on.
// - The counts in the layer's `Traits` are for dynamic extents of 1, and are multiplied by the
//   dynamic extents of the first input.
//
// Any other bound layer has `static void sizes(LayerSizes&)`. That function finds the defaults of
// the counts filled in. It must set each dynamic extent of the output that has no default or
// another value, and make its inputs agree. It is not called if all the layer's shapes are static.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "lamina/core/sym_int.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// These are the counts of a layer's `Traits` for one sample, with the same names.
struct LayerCounts {
  SymInt saved_scalars{};
  SymInt saved_bytes{};
  SymInt relu_mask_scalars{};
  SymInt flops{};
};

// Axes count from 0 within a sample here.
struct LayerSizes : LayerCounts {
  std::string_view name{};
  std::vector<std::vector<SymInt>> inputs{};
  std::vector<SymInt> output{};

  const SymInt& input(std::size_t i, int axis) const { return inputs[i][to_size(axis)]; }

  // Returns the number of elements in one sample of an input.
  SymInt input_size(std::size_t i = 0) const {
    SymInt size = 1;
    for (const SymInt& extent : inputs[i]) size = size * extent;
    return size;
  }

  // Makes the model refuse a batch for which two extents differ. Throws if they always do.
  LAMINA_LAZY void require_equal(const SymInt& a, const SymInt& b) const {
    if (agree(a, b, name)) return;
    const Symbols* const table = symbols_of(a, b);
    const auto words = [&](const SymInt& size) {
      return table != nullptr ? table->describe(size) : text(size.constant);
    };
    fail(name, " needs extents that agree, but got ", words(a), " and ", words(b));
  }

  // Does the same for two numbers of elements. These may be products such as height * width, which
  // cannot be solved for one extent. They then remain different sizes, and are only checked.
  LAMINA_LAZY void require_equal_products(const SymInt& a, const SymInt& b) const {
    if (!detail::require_equal(a, b, name)) require_equal(a, b);
  }

  // Makes the model refuse a batch for which a size is too small. `what` is a phrase such as "a
  // padded height". Throws if the size always is.
  LAMINA_LAZY void require_at_least(const SymInt& size, const SymInt& least,
                                    std::string_view what) const {
    if (detail::require_at_least(size, least, name, what)) return;
    fail(name, " needs ", what, " that is ", (least - size).constant, " more");
  }
};

using SizesFunction = void (*)(LayerSizes&);

}  // namespace lamina::inline LAMINA_ISA::detail
