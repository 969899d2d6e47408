// Keeps track of the training steps that are queued on a GPU, and reads back their results.
//
// The host does not wait for a step, so it learns late that one failed. A failed step sets a flag
// on the device, which blocks its own update and those of all the steps queued behind it. When the
// host comes to read that step, it clears the flag and throws. The model points to this queue, so
// the next call that uses that model is the one that throws.
//
// A step is called empty if its loss has no weight, as when all its labels are ignored. It makes no
// update, but the host counts it as one until it has read that step. So the device counts the empty
// steps too, and corrects the step numbers that the host sends.
#pragma once

#include <array>
#include <cstddef>
#include <exception>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "lamina/plan/inference.hpp"
#include "lamina/train/step/gradient_norm.hpp"
#include "lamina/train/step/totals.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// What a step's kernels leave on the device for each other and for the host.
struct StepStatus {
  Score score{};
  GradientNorm norm{};
  DeviceError device_error{};
  // The update multiplies the gradients by this.
  GradientScale scale{};
  // This many steps have been empty since `blocked` was last cleared.
  Index empty_steps = 0;
  // The host still counted this many earlier empty steps as updates when it queued this step.
  Index miscounted = 0;
  bool blocked = false;
  // This is true unless the step is blocked or empty.
  bool updates = false;
};

// What the host sends to the device for each step.
struct StepRules {
  static constexpr std::size_t most_groups = 16;
  static constexpr std::size_t most_rule_bytes = 256;

  double max_norm = 0;
  // The host knows of this many empty steps, and does not count them as updates.
  Index empty_steps = 0;
  // The device copies the step's status to this place in pinned memory.
  StepStatus* report = nullptr;
  // Each `UpdateGroup` has the bytes of the optimiser's rule here, with this step's settings.
  alignas(32) std::byte rules[most_groups * most_rule_bytes] = {};
};

// A ring of the last 64 steps, whose results wait in pinned memory until they are read. The caller
// must hold the device's lock, except for `synchronize` and `wait_for`.
template <Asynchronous D>
class StepQueue final : public StepReporter {
  using Time = Timeline<D>;

 public:
  StepStatus* device_status() { return device_status_.template as<StepStatus>(); }
  StepRules* device_rules() { return device_rules_.template as<StepRules>(); }

  // Begins a step, and returns the host's copy of its rules for the caller to fill in and send.
  // This waits if the host is a whole ring ahead of the device.
  StepRules& open() {
    if (next_ - oldest_ == capacity) read_oldest();
    host_rules_.empty_steps = empty_steps_ - skipped_updates_;
    host_rules_.report = &host_status(next_);
    return host_rules_;
  }

  // Ends the step whose work has just been queued. An error message names the step by `step`, and
  // its samples by `indices`.
  std::shared_ptr<const StepReport> close(Index step, std::span<const Index> indices) {
    Entry& entry = entries_[next_ % capacity];
    entry.done.record();
    entry.step = step;
    entry.indices.assign(indices.begin(), indices.end());
    // A report is reused unless a future still refers to it.
    if (entry.report.use_count() > 1) entry.report = std::make_shared<StepReport>();
    *entry.report = {};
    ++next_;
    return entry.report;
  }

  void synchronize() override {
    const typename Time::Lock lock;
    while (oldest_ < next_) read_oldest();
  }

  LossSum wait_for(const StepReport& report) override {
    const typename Time::Lock lock;
    while (!report.known) read_oldest();
    if (report.error) std::rethrow_exception(report.error);
    return report.total;
  }

  // Returns how many steps have turned out to make no update since the last call.
  Index take_skipped_updates() { return std::exchange(skipped_updates_, 0); }

 private:
  static constexpr std::size_t capacity = 64;

  struct Entry {
    typename Time::Event done;
    Index step = 0;
    std::vector<Index> indices;
    std::shared_ptr<StepReport> report = std::make_shared<StepReport>();
  };

  StepStatus& host_status(std::size_t number) {
    return host_status_.template as<StepStatus>()[number % capacity];
  }

  // Waits for the oldest unread step and fills in its report. Throws if it failed.
  void read_oldest() {
    Entry& entry = entries_[oldest_ % capacity];
    entry.done.wait();
    const StepStatus& status = host_status(oldest_);
    try {
      const SampleIds ids{entry.indices};
      check_device_error(status.device_error, ids);
      const LossSum total = to_loss_sum(status.score, ids);
      const Index step = entry.step - status.miscounted;
      check_finite_loss(total, step);
      check_finite_gradients(status.norm, step);
      if (status.blocked) fail("step ", step, " was blocked by an earlier one that failed");
      *entry.report = StepReport{.known = true, .total = total};
      if (total.weight == 0) ++skipped_updates_;
      empty_steps_ = status.empty_steps;
      ++oldest_;
    } catch (const Error&) {
      fail_unread_steps();
      throw;
    }
  }

  // Gives the current exception to every unread step, and clears the device's flag.
  void fail_unread_steps() {
    entries_[(next_ - 1) % capacity].done.wait();
    for (; oldest_ < next_; ++oldest_, ++skipped_updates_) {
      *entries_[oldest_ % capacity].report =
          StepReport{.known = true, .error = std::current_exception()};
    }
    device_status_.zero();
    empty_steps_ = 0;
  }

  std::array<Entry, capacity> entries_;
  Storage<typename Time::Host> host_status_{capacity * sizeof(StepStatus)};
  StepRules host_rules_;
  Storage<D> device_rules_{sizeof(StepRules)};
  Storage<D> device_status_ = Storage<D>::zeros(sizeof(StepStatus));
  // The steps from `oldest_` up to `next_` have been queued but not read.
  std::size_t oldest_ = 0;
  std::size_t next_ = 0;
  Index skipped_updates_ = 0;
  // This counts the empty steps among those that have been read.
  Index empty_steps_ = 0;
};

}  // namespace lamina::inline LAMINA_ISA::detail
