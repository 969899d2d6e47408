// Defines `ElementWindow`, through which a reduction reads the elements of an `Expression`.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "lamina/backend/cpu/strided/evaluator.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

// Gives the elements of an expression by their positions, evaluating a tile's worth at a time.
template <concepts::Scalar T>
class ElementWindow {
 public:
  ElementWindow(const Expression& expression, std::byte* scratch)
      : expression_(expression), evaluator_(expression, scratch) {
    if (!expression.program->is_load()) return;
    const LoopTile all{expression.loop, 0, count_positions(expression.loop)};
    if (!evaluator_.reads_in_place(all)) return;
    elements_ = evaluator_.evaluate(all, nullptr);
    held_ = {0, all.size};
  }

  // Returns the address of `count` elements from `first` on, which must fit in a tile. The caller
  // will go on to read consecutive elements up to `limit`.
  template <SlotValue V>
  LAMINA_INLINE const V* read(Index first, Index count, Index limit) {
    if (first < held_.begin || first + count > held_.end) fill(first, count, limit, sizeof(V));
    return reinterpret_cast<const V*>(elements_) + (first - held_.begin);
  }

 private:
  LAMINA_ONE_COPY void fill(Index first, Index unit, Index limit, Index width) {
    held_ = {first, (std::min)(limit, first + tile_elements / unit * unit)};
    elements_ = evaluator_.results();
    for (Index position = first; position < held_.end;) {
      const Index most = (std::min)(held_.end - position, evaluator_.capacity());
      const LoopTile tile{expression_.loop, position, most};
      std::byte* to = evaluator_.results() + (position - first) * width;
      const std::byte* results = evaluator_.evaluate(tile, to);
      if (tile.size == held_.size()) {
        elements_ = results;
      } else if (results != to) {
        std::memcpy(to, results, to_size(tile.size * width));
      }
      position += tile.size;
    }
  }

  const Expression& expression_;
  Evaluator<T> evaluator_;
  const std::byte* elements_ = nullptr;
  Range held_{0, 0};
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
