// Lets a call of `fit` end early, on all ranks after the same step.
#pragma once

#include <array>
#include <exception>
#include <span>

#include "lamina/distributed/policy.hpp"

namespace lamina::inline LAMINA_ISA::detail {

struct StopFlags {
  // This is set if the run is to end, for whatever reason.
  bool stopping = false;
  // This is set if a callback called `stop()` rather than `suspend()`. A checkpoint saves it, so
  // the run does not go on when it is resumed.
  bool for_good = false;
  // This is set if SIGINT or SIGTERM has arrived, which only a run with a `Checkpoint` notices.
  bool signalled = false;

  void request(bool permanently) {
    stopping = true;
    for_good = for_good || permanently;
  }

  // Sets each flag on all ranks if it is set on any, with one all-reduce. `received` has a 1 for
  // each kind of signal that has arrived on this rank, and is replaced by the sum over all ranks.
  // If any rank passes an error, this throws on all of them.
  template <concepts::Device D>
  void synchronize(Link<D>& link, std::span<double, 2> received, const std::exception_ptr& error) {
    std::array<double, 4> counts{stopping ? 1.0 : 0.0, for_good ? 1.0 : 0.0, received[0],
                                 received[1]};
    link.sum(counts, error);
    received[0] = counts[2];
    received[1] = counts[3];
    signalled = counts[2] + counts[3] > 0;
    for_good = counts[1] > 0;
    stopping = counts[0] > 0 || for_good || signalled;
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
