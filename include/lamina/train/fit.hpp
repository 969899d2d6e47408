// One call of Trainer::fit.
#pragma once

#include <algorithm>
#include <array>
#include <limits>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "lamina/data/order.hpp"
#include "lamina/io/weights/named_tensors.hpp"
#include "lamina/train/callbacks/callback_slot.hpp"
#include "lamina/train/checkpoint/checkpointer.hpp"
#include "lamina/train/evaluation.hpp"
#include "lamina/train/preparation.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Adds up an epoch's losses. Each that may have to be waited for is read one step late, so that the
// device has work meanwhile.
template <class Outcome, class Total>
struct EpochLoss {
  void add(Outcome outcome, bool at_once) {
    catch_up();
    unread = std::move(outcome);
    waiting = true;
    if (at_once || !Outcome::may_wait) catch_up();
  }

  void catch_up() {
    if (!waiting) return;
    last = std::exchange(unread, {}).get();
    total += last;
    waiting = false;
  }

  Total total{};
  Total last{};
  Outcome unread{};
  bool waiting = false;
};

// The progress before the first step. Throws if the options allow no run.
inline Progress start_of_fit(Index samples, const FitOptions& options, int rank) {
  check_run("fit", samples, options.batch_size);
  check_micro_batches(options.micro_batches);
  if (options.epochs < 0) fail("fit needs 0 or more epochs, not ", options.epochs);
  const bool short_batch = samples % options.batch_size > 0 && !options.drop_last;
  const Index batches = samples / options.batch_size + (short_batch ? 1 : 0);
  if (batches == 0) {
    fail("with drop_last, ", samples, " samples make no batch of ", options.batch_size);
  }
  const Index most = (std::numeric_limits<Index>::max)() / batches;
  if (options.epochs > most) {
    fail("fit can count the steps of at most ", most, " epochs, not ", options.epochs);
  }
  return {.epochs = options.epochs,
          .steps = options.epochs * batches,
          .batches = batches,
          .rank = rank};
}

template <class Shop, concepts::Dataset Data, class... Extras>
class Fit {
  using O = typename Shop::Optimizer;
  using Total = typename Shop::Total;
  using Outcome = typename Shop::Stepper::Outcome;
  friend Checkpointer;
  friend Settings;
  static_assert(checkpoints_in<Extras...> <= 1 && (0 + ... + int{Validates<Extras>}) <= 1,
                "fit takes one Checkpoint and one Validation at most");

 public:
  Fit(Shop& shop, const Data& data, const FitOptions& options, Extras&... extras)
      : shop_(shop),
        options_(options),
        progress_(start(shop, static_cast<Index>(data.size()), options)),
        order_(to_size(static_cast<Index>(data.size()))),
        cutting_{order_, options.batch_size, options.micro_batches, shop.link.sharing().rank(),
                 shop.link.sharing().size()},
        feed_(data, cutting_, shop.worker),
        keeper_(extras...),
        extras_(extras...) {}

  History run() {
    put_in_order(order_);
    each([&](auto& extra) {
      extra.validate([](const auto& data, const EvaluateOptions& options) {
        check_run("Validation", static_cast<Index>(data.size()), options.batch_size);
      });
    });
    if constexpr (!std::same_as<typename Shop::Link, LocalLink>) {
      shop_.link.require_same(text(Settings::as_lines(*this), keeper_.terms()));
    }
    keeper_.resume(*this);
    const Unprepared<typename Shop::Model> before{model()};
    try {
      prepare();
      return run_epochs();
    } catch (...) {
      if (!stepped_) before.restore(model());
      throw;
    }
  }

  // What FitControl lists.
  void stop(bool for_good) {
    stopped_ = true;
    ended_ = ended_ || for_good;
  }
  LogHistory& past() { return shop_.past; }
  std::vector<NamedTensor> weights() const { return weights_of(model()); }
  std::vector<NamedTensor> gradients() const { return gradients_of(model()); }
  void set_weights(const std::vector<NamedTensor>& tensors) {
    detail::set_weights(model(), tensors);
  }

 private:
  static Progress start(Shop& shop, Index samples, const FitOptions& options) {
    if (shop.link.size() > 1) {
      shop.link.align(text("a data set of ", samples, " samples\nepochs = ", options.epochs,
                           "\nbatch_size = ", options.batch_size,
                           "\nmicro_batches = ", options.micro_batches));
    }
    Progress progress = start_of_fit(samples, options, shop.link.rank());
    progress.total_steps = shop.steps;
    return progress;
  }

  auto& model() const { return shop_.descent.model(); }

  // A validation set whose names do not match fails here, and not after an epoch.
  void prepare() {
    const DataNames& names = take_names(model(), feed_.matched().dataset(), shop_.link);
    FirstError attempt;
    attempt([&] {
      feed_.matched().match(names);
      each([&](auto& extra) {
        extra.validate([&](const auto& data, const EvaluateOptions& /*options*/) {
          check_validation_names(data, names);
        });
      });
    });
    shop_.link.sum({}, attempt.error());
    if constexpr (has_standardize<typename Shop::Model>) {
      measure_statistics(model(), feed_.matched(), shop_.link);
    }
  }

  History run_epochs() {
    tell([&](auto& extra) { extra.begin_fit(progress_, *this); });
    agree();
    while (!stopped_ && progress_.epoch < progress_.epochs) {
      if (options_.shuffle) shuffle(order_, model().seed(), shop_.epochs);
      while (!stopped_ && progress_.batch < progress_.batches) {
        advance();
        agree();
        if (progress_.batch < progress_.batches) keeper_.after_step(*this);
      }
      // After a signal there may be no time for a validation.
      if (progress_.batch == progress_.batches && !signalled_) end_epoch();
    }
    tally_.catch_up();
    keeper_.finish(*this);
    if (progress_.batch > 0) ++shop_.epochs;  // so that the next run has a new order
    history_.stopped = progress_.epoch < progress_.epochs;
    tell([&](auto& extra) { extra.end_fit(progress_, *this); });
    shop_.link.sum({}, hooks_.error());
    return std::move(history_);
  }

  void each(const auto& visit) {
    std::apply([&](auto&... slot) { (slot.visit(visit), ...); }, extras_);
  }

  // The same for callbacks. What one throws waits until the other ranks can be told.
  void tell(const auto& visit) {
    hooks_([&] { each(visit); });
  }

  // A stop, a signal or a callback's error on any rank ends the run on all, after the same step.
  LAMINA_NOINLINE void agree() {
    std::array<double, 4> votes{stopped_ ? 1.0 : 0.0, ended_ ? 1.0 : 0.0};
    keeper_.vote(std::span{votes}.template last<2>());
    shop_.link.sum(votes, hooks_.error());
    keeper_.count(std::span{votes}.template last<2>());
    signalled_ = votes[2] + votes[3] > 0;
    ended_ = votes[1] > 0;
    stopped_ = votes[0] > 0 || ended_ || signalled_;
  }

  auto train_on(Index number, bool more, const auto& train) {
    const ReadContext read_context{.training = true, .seed = model().seed(), .epoch = shop_.epochs};
    const auto& [batch, portion] = feed_.take(number, read_context, more);
    const auto [inputs, targets] = shop_.uploader.deliver(batch.inputs(), batch.targets());
    return train(inputs, targets, portion);
  }

  void schedule() {
    shop_.descent.schedule([&](O& group, bool last) {
      each([&](auto& extra) { extra.adjust(group, progress_, *this, last); });
    });
    progress_.lr = shop_.descent.scheduled_rate();
  }

  void account(Index number, Outcome outcome) {
    ++progress_.step;
    ++progress_.batch;
    progress_.total_steps = ++shop_.steps;
    progress_.samples += std::ssize(cutting_.batch(number));
    const bool first = std::exchange(fresh_, false);
    tally_.add(std::move(outcome), first || progress_.batch == progress_.batches);
    stepped_ = true;
    show_tally();
    tell([&](auto& extra) { extra.end_step(progress_, *this); });
  }

  LAMINA_NOINLINE void show_tally() {
    progress_.metrics = means_of(tally_.total);
    progress_.loss = means_of(tally_.last).loss;
  }

  void advance() {
    if constexpr (Serves<typename Shop::Link>) {
      if (shop_.link.size() > 1) return serve();
    }
    const Index number = progress_.batch;
    const auto train = [&](const auto& x, const auto& y, const BatchShard& portion) {
      FirstError attempt;
      attempt([&] { schedule(); });
      return attempt.error() ? shop_.stepper.train(x, y, portion.with_error(attempt.error()))
                             : shop_.stepper.train(x, y, portion);
    };
    account(number, train_on(number, number + 1 < progress_.batches, train));
  }

  // Goes on until the epoch ends or rank 0 wants a pause, and then tells the workers how far it
  // got.
  void serve() {
    const auto work = [&](Index number) {
      return train_on(number, false,
                      [&](const auto&... batch) { return shop_.stepper.find_gradients(batch...); });
    };
    const auto update = [&](const Total& total) {
      schedule();
      shop_.stepper.update(total);
    };
    const auto goes_on = [&](Index number, const Total& total) {
      account(number, Outcome{total});
      return !stopped_ && !keeper_.wants_pause(progress_);
    };
    shop_.link.template run_batches<Total>({.begin = progress_.batch, .end = progress_.batches},
                                           work, update, goes_on, hooks_);
    shop_.link.announce(progress_.step, progress_.batch, progress_.samples, progress_.lr,
                        shop_.steps, tally_.total, tally_.last);
    progress_.total_steps = shop_.steps;
    stepped_ = true;
    show_tally();
  }

  LAMINA_NOINLINE void end_epoch() {
    history_.train.push_back(progress_.metrics);
    each([&](auto& extra) {
      extra.validate([&](const auto& data, const EvaluateOptions& options) {
        progress_.validation = history_.validation.emplace_back(evaluate(shop_, data, options));
      });
    });
    tell([&](auto& extra) { extra.end_epoch(progress_, *this); });
    ++shop_.epochs;
    ++progress_.epoch;
    progress_.batch = 0;
    tally_ = {};
    fresh_ = true;
    agree();
    keeper_.after_epoch(*this);
  }

  Shop& shop_;
  FitOptions options_;
  Progress progress_;
  History history_;
  std::vector<Index> order_;
  BatchSplit cutting_;
  BatchLoader<Data, typename Shop::Model::Scalar> feed_;
  CheckpointerFor<Extras...>
      keeper_;  // it outlives the callbacks' state, since it may end the process
  std::tuple<CallbackSlot<Extras, O>...> extras_;
  EpochLoss<Outcome, Total> tally_;
  bool fresh_ = true;     // no loss of this epoch has been read by this process
  bool stepped_ = false;  // whether this call has updated the model
  bool stopped_ = false;
  bool ended_ = false;  // for good
  bool signalled_ = false;
  FirstError hooks_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
