// Bad values in a layer's input. A layer on a GPU can neither throw nor wait, so it notes the first
// in the device's memory, and the model throws after the pass.
#pragma once

#include <cstdint>
#include <limits>

#include "lamina/backend/reduction.hpp"

namespace lamina::inline LAMINA_ISA::detail {

enum class FaultKind : std::uint8_t { none, token, length, unmeasured };

// All zeros if nothing is wrong.
struct Fault {
  FaultKind kind = FaultKind::none;
  Index row = 0;  // of the batch
  std::int64_t value = 0;
  std::int64_t low = 0;
  std::int64_t high = 0;
};

[[noreturn]] LAMINA_NOINLINE inline void refuse_sample(const Fault& fault, Index sample) {
  if (fault.kind == FaultKind::unmeasured) {
    fail(
        "Standardize has no mean and std yet. fit sets them from its data set; before any other "
        "use, call fit_standardize(model, data), or load weights that have them");
  }
  const bool token = fault.kind == FaultKind::token;
  fail("sample ", sample, token ? " has token " : " has length ", fault.value,
       token ? ", but the embedding takes " : ", but the layer takes ", fault.low, " to ",
       fault.high);
}

// Throws if there is a fault. `number` gives what to call a row of the batch.
void check_fault(const Fault& fault, const std::invocable<Index> auto& number) {
  if (fault.kind != FaultKind::none) refuse_sample(fault, number(fault.row));
}

struct FirstOutOfRange {
  struct State {
    Index position;
    std::int64_t value;
  };
  using Result = Fault;
  static constexpr Index nowhere = (std::numeric_limits<Index>::max)();

  FaultKind kind;
  Index per_sample;
  std::int64_t low;
  std::int64_t high;

  LAMINA_HOST_DEVICE static State start() { return {.position = nowhere, .value = 0}; }
  LAMINA_HOST_DEVICE State take(Index position, std::int64_t value) const {
    return value < low || value > high ? State{.position = position, .value = value} : start();
  }
  LAMINA_HOST_DEVICE static State merge(State a, State b) {
    return a.position < b.position ? a : b;
  }
  LAMINA_HOST_DEVICE Fault finish(State first, Index /*length*/) const {
    if (first.position == nowhere) return {};
    return {.kind = kind,
            .row = first.position / per_sample,
            .value = first.value,
            .low = low,
            .high = high};
  }
};

// A pass has two faults: its first, and the finding of the present check.
struct KeepFirstFault {
  Fault* faults;

  LAMINA_HOST_DEVICE void operator()(Index /*position*/) const {
    if (faults[0].kind == FaultKind::none) faults[0] = faults[1];
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
