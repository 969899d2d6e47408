#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <optional>
#include <vector>

#include "lamina/backend/timeline.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The recordings of the last few kinds of step. The first step of a kind runs as it is, which makes
// every allocation, and the second is recorded.
template <Asynchronous D, std::equality_comparable Kind>
class CudaGraphCache {
 public:
  void perform(const std::invocable auto& kind_now, const std::invocable auto& work) {
    const Kind& kind = kind_now();
    const auto piece = std::find_if(pieces_.begin(), pieces_.end(),
                                    [&](const Piece& one) { return one.kind == kind; });
    if (piece == pieces_.end()) {
      work();
      if (pieces_.size() == most) pieces_.erase(pieces_.begin());
      pieces_.push_back({.kind = kind_now()});
      return;
    }
    auto& recording = piece->recording;
    (recording ? *recording : recording.emplace(work)).replay();
  }

  void clear() { pieces_.clear(); }

 private:
  static constexpr std::size_t most = 16;

  struct Piece {
    Kind kind;
    std::optional<typename Timeline<D>::Recording> recording{};
  };

  std::vector<Piece> pieces_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
