// Lets a layer report a bad value in its input, such as a token outside the vocabulary. A layer on
// a GPU can neither throw nor wait for a result, so it records the first such error in device
// memory. The model reads the record after the pass, and throws then. The CPU uses the same
// mechanism.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <string_view>

#include "lamina/backend/reduction.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The errors are an embedding's token out of range, a sequence's length out of range, a
// Standardize layer whose mean and standard deviation have not been set, and an index out of range
// in traced code.
enum class DeviceErrorKind : std::uint8_t { none, token, length, unmeasured, index };

// A FunctionName holds the letters of a name, so that a kernel needs no pointer to the host.
class FunctionName {
 public:
  FunctionName() = default;
  explicit FunctionName(std::string_view name) { name.copy(letters_.data(), letters_.size() - 1); }

  const char* get() const { return letters_.data(); }

 private:
  std::array<char, 24> letters_{};
};

// Records one device-side error: `value` was outside the range from `low` to `high`, in this `row`
// of the batch. The record is all zeros if nothing is wrong.
struct DeviceError {
  DeviceErrorKind kind = DeviceErrorKind::none;
  Index row = 0;
  std::int64_t value = 0;
  std::int64_t low = 0;
  std::int64_t high = 0;
  // For an index, this is the name of the function.
  FunctionName function{};
};

// This stands for the sample in the error of a function that was called on tensors.
inline constexpr Index no_sample = -1;

[[noreturn]] LAMINA_NOINLINE inline void fail_on_sample(const DeviceError& device_error,
                                                        Index sample) {
  if (device_error.kind == DeviceErrorKind::unmeasured) {
    fail(
        "Standardize has no mean and std yet. fit sets them from its data set; before any other "
        "use, call fit_standardize(model, data), or load weights that have them");
  }
  if (device_error.kind == DeviceErrorKind::index && sample == no_sample) {
    fail(device_error.function.get(), " got the index ", device_error.value, ", but takes ",
         device_error.low, " to ", device_error.high);
  }
  if (device_error.kind == DeviceErrorKind::index) {
    fail("sample ", sample, " has index ", device_error.value, ", but ",
         device_error.function.get(), " takes ", device_error.low, " to ", device_error.high);
  }
  const bool token = device_error.kind == DeviceErrorKind::token;
  fail("sample ", sample, token ? " has token " : " has length ", device_error.value,
       token ? ", but the embedding takes " : ", but the layer takes ", device_error.low, " to ",
       device_error.high);
}

// Throws if the record holds an error. `sample_index` maps a row of the batch to the index by which
// the message names that sample.
void check_device_error(const DeviceError& device_error,
                        const std::invocable<Index> auto& sample_index) {
  if (device_error.kind != DeviceErrorKind::none)
    fail_on_sample(device_error, sample_index(device_error.row));
}

// This reducer (backend/reduction.hpp) finds the first of a batch's values that is not from `low`
// to `high`, and returns it as an error record. Each sample has `per_sample` values.
struct FirstOutOfRange {
  struct State {
    Index position;
    std::int64_t value;
  };
  using Result = DeviceError;
  static constexpr Index not_found = (std::numeric_limits<Index>::max)();

  DeviceErrorKind kind;
  Index per_sample;
  std::int64_t low;
  std::int64_t high;
  FunctionName function{};
  // This record on the device is the result instead, if it holds an error.
  const DeviceError* earlier = nullptr;

  // The backend calls `take` on each value, combines the states with `merge` in any order, and then
  // calls `finish`.
  LAMINA_HOST_DEVICE static State start() { return {.position = not_found, .value = 0}; }
  LAMINA_HOST_DEVICE State take(Index position, std::int64_t value) const {
    return value < low || value > high ? State{.position = position, .value = value} : start();
  }
  LAMINA_HOST_DEVICE static State merge(State a, State b) {
    return a.position < b.position ? a : b;
  }
  LAMINA_HOST_DEVICE DeviceError finish(State first, Index /*length*/) const {
    if (earlier->kind != DeviceErrorKind::none || first.position == not_found) return *earlier;
    return {.kind = kind,
            .row = first.position / per_sample,
            .value = first.value,
            .low = low,
            .high = high,
            .function = function};
  }
};

// Checks `count` values on the device, and notes the first that is out of range in the pass's error
// record, unless that holds an earlier error.
template <concepts::Device D>
void report_out_of_range(Queue<D> queue, FirstOutOfRange check, const std::int64_t* values,
                         Index count, DeviceError* record) {
  check.earlier = record;
  Reduction<D>::along(queue, {.length = count}, check, record, values);
}

}  // namespace lamina::inline LAMINA_ISA::detail
