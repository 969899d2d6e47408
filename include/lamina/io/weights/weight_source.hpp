// Declares `WeightSource`, from which a model's tensors can be read a few rows at a time. That lets
// a reader convert them to another layout without ever holding a second copy of them all.
#pragma once

#include <algorithm>
#include <cstddef>

#include "lamina/core/storage.hpp"
#include "lamina/plan/state.hpp"

namespace lamina::inline LAMINA_ISA::detail {

class WeightSource {
 public:
  WeightSource() = default;
  WeightSource(const WeightSource&) = delete;
  WeightSource& operator=(const WeightSource&) = delete;
  virtual ~WeightSource() = default;

  // Writes some rows of a tensor to `values`, in PyTorch's order and with the entry's type. A row
  // is one position along the first axis. Several threads may call this at once.
  virtual void read(const TensorInfo& entry, Range rows, void* values) const = 0;
};

// Reads a whole tensor into host memory, in the order that its layer stores it in.
LAMINA_LAZY void read_in_layer_order(const WeightSource& source, const TensorInfo& entry,
                                     std::byte* to) {
  const bool in_order = entry.spec.order.values().empty();
  // The rows of one step fill a cache line of the result, and are few enough to stay in the cache.
  constexpr std::size_t step_bytes = std::size_t{1} << 18U;
  const Index step = round_up(static_cast<Index>(step_bytes / entry.row_bytes()) + 1, 16);
  Storage<Cpu> piece{in_order ? 0 : to_size((std::min)(step, entry.rows())) * entry.row_bytes()};
  for (Index first = 0; first < entry.rows(); first += step) {
    const Range rows{first, (std::min)(first + step, entry.rows())};
    source.read(entry, rows, in_order ? to + to_size(first) * entry.row_bytes() : piece.data());
    if (!in_order) reorder_rows(entry, rows, piece.data(), to, Direction::to_memory);
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
