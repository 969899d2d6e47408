// The steps that a device has been given, and what came of them.
//
// A step that fails sets a flag on the device, which blocks its update and those of all the steps
// behind it. When the host comes to read that step, it clears the flag and throws.
//
// A step is empty if its loss has no weight, as when all its labels are ignored. It makes no
// update, but the host counts it as one until it reads that step, so the device counts the empty
// steps too.
#pragma once

#include <array>
#include <cstddef>
#include <exception>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "lamina/train/step/stepper.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// What a step reads and leaves on the device, apart from the tensors.
struct StepData {
  Score score{};
  GradientNorm norm{};
  Fault fault{};
  GradientScale scale{};  // what the gradients are multiplied by
  Index empty_steps = 0;  // since the flag was last cleared
  Index miscounted = 0;   // how many of those before this step the host still counted as updates
  bool blocked = false;
};

// The optimiser's rule for each cohort, with this step's settings.
struct StepRules {
  struct alignas(16) Rule {
    std::array<std::byte, 256> bytes;
  };

  alignas(16) double max_norm = 0;
  Index empty_steps = 0;  // those that the host does not count as updates
  std::array<Rule, 16> rules;
};

struct Report {
  bool known = false;
  LossSum total{};
  std::exception_ptr error{};
};

// But for `settle`, the caller holds the device's lock.
template <Asynchronous D>
class StepQueue : public StepQueueBase {
  using Time = Timeline<D>;

 public:
  StepData* on_device() { return device_.template as<StepData>(); }

  StepRules* rules_on_device() { return rules_.template as<StepRules>(); }

  // The host's copy of the next step's rules. This waits if the host is a whole ring ahead.
  StepRules& open() {
    if (next_ - oldest_ == ring) settle_oldest();
    StepRules& rules = outbox_.template as<StepRules>()[next_ % ring];
    rules.empty_steps = empty_steps_ - blocked_;
    return rules;
  }

  // Follows the work of the step that was opened.
  std::shared_ptr<const Report> close(Index step, std::span<const Index> numbers) {
    Line& line = lines_[next_ % ring];
    Time::receive(&on_host(next_), on_device(), sizeof(StepData));
    line.done.record();
    line.step = step;
    line.numbers.assign(numbers.begin(), numbers.end());
    if (line.report.use_count() > 1) line.report = std::make_shared<Report>();  // it is being kept
    *line.report = {};
    ++next_;
    return line.report;
  }

  void synchronize() override {
    const typename Time::Lock lock;
    while (oldest_ < next_) settle_oldest();
  }

  void settle_until(const Report& report) {
    while (!report.known) settle_oldest();
  }

  // How many steps have turned out to make no update since the last call.
  Index take_blocked() { return std::exchange(blocked_, 0); }

 private:
  static constexpr std::size_t ring = 64;

  struct Line {
    typename Time::Event done;
    Index step = 0;
    std::vector<Index> numbers;  // of its samples in their data set
    std::shared_ptr<Report> report = std::make_shared<Report>();
  };

  StepData& on_host(std::size_t number) { return host_.template as<StepData>()[number % ring]; }

  void settle_oldest() {
    Line& line = lines_[oldest_ % ring];
    line.done.wait();
    const StepData& data = on_host(oldest_);
    try {
      const SampleIds numbers{.numbers = line.numbers};
      check_fault(data.fault, numbers);
      const LossSum total = conclude(data.score, numbers);
      const Index step = line.step - data.miscounted;
      check_finite_loss(total, step);
      check_finite_gradients(data.norm, step);
      if (data.blocked) fail("step ", step, " was blocked by an earlier one that failed");
      *line.report = Report{.known = true, .total = total};
      if (total.weight == 0) ++blocked_;
      empty_steps_ = data.empty_steps;
      ++oldest_;
    } catch (const Error&) {
      abandon_the_rest();
      throw;
    }
  }

  void abandon_the_rest() {
    lines_[(next_ - 1) % ring].done.wait();
    for (; oldest_ < next_; ++oldest_, ++blocked_) {
      *lines_[oldest_ % ring].report = Report{.known = true, .error = std::current_exception()};
    }
    device_.zero();
    empty_steps_ = 0;
  }

  std::array<Line, ring> lines_;
  Storage<typename Time::Host> host_{ring * sizeof(StepData)};
  Storage<typename Time::Host> outbox_{ring * sizeof(StepRules)};
  Storage<D> rules_{sizeof(StepRules)};
  Storage<D> device_ = Storage<D>::zeros(sizeof(StepData));
  std::size_t oldest_ = 0;  // the first step that has not been read
  std::size_t next_ = 0;
  Index blocked_ = 0;
  Index empty_steps_ = 0;  // among those that have been read
};

// The outcome of a step that may still be running. It stays valid after later steps.
template <Asynchronous D>
class StepFuture {
 public:
  static constexpr bool may_wait = true;

  StepFuture(ReadyStep<LossSum> finished = {}) : finished_(finished) {}
  StepFuture(std::shared_ptr<StepQueue<D>> ledger, std::shared_ptr<const Report> report)
      : ledger_(std::move(ledger)), report_(std::move(report)) {}

  LossSum get() const {
    if (report_ == nullptr) return finished_.get();
    const typename Timeline<D>::Lock lock;
    ledger_->settle_until(*report_);
    if (report_->error) std::rethrow_exception(report_->error);
    return report_->total;
  }

 private:
  ReadyStep<LossSum> finished_;
  std::shared_ptr<StepQueue<D>> ledger_;
  std::shared_ptr<const Report> report_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
