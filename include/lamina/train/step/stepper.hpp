// One training step.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "lamina/data/dataset.hpp"
#include "lamina/distributed/policy.hpp"
#include "lamina/plan/inference.hpp"
#include "lamina/train/step/batch_shard.hpp"
#include "lamina/train/step/loss_evaluator.hpp"
#include "lamina/train/step/optimizer_runner.hpp"
#include "lamina/train/step/whole_batch.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The outcome of a step that has finished.
template <class Total>
struct ReadyStep {
  static constexpr bool may_wait = false;
  Total total{};

  Total get() const { return total; }
};

// The sum of what `work` returns on each rank. If it throws on one, this throws on all, so none is
// left waiting.
template <class Total>
Total over_ranks(auto& ranks, Total total, const std::invocable auto& work) {
  FirstError attempt;
  attempt([&] { total = work(); });
  as_numbers(total, [&](std::span<double> numbers) { ranks.sum(numbers, attempt.error()); });
  return total;
}

// Takes each step from start to end before it returns. Batches are on the model's device, and the
// descent has been scheduled.
template <concepts::Model M, Objective L, concepts::Optimizer O, class Sharing>
class Stepper {
  using D = typename M::Device;

 public:
  using Total = typename LossEvaluatorFor<M, L>::Total;
  using Outcome = ReadyStep<Total>;

  Stepper(OptimizerRunner<M, O>& descent, const L& loss, Sharing& sharing)
      : descent_(descent), judge_(loss), sharing_(sharing) {}

  M& model() const { return descent_.model(); }
  LossEvaluatorFor<M, L>& judge() { return judge_; }

  // Waits for the steps so far, and throws if one failed.
  void synchronize() { Access::state(model()).pending_steps.synchronize(); }

  // The outcome is the loss of all ranks.
  Outcome train(const concepts::Tensors auto& x, const concepts::Tensors auto& y,
                const BatchShard& portion) {
    Total total;
    unless_it_throws([&] {
      total = run_passes(x, y, portion);
      update(total);
    });
    return {total};
  }

  // The two halves of that, for a policy that runs them on different ranks.
  Total find_gradients(const concepts::Tensors auto& x, const concepts::Tensors auto& y,
                       const BatchShard& portion) {
    Total total;
    unless_it_throws([&] { total = run_passes(x, y, portion); });
    return total;
  }
  void update(const Total& total) {
    check_finite_loss(total, descent_.updates() + 1);
    descent_.update(divisor_of(total));
  }

 protected:
  OptimizerRunner<M, O>& descent_;
  LossEvaluatorFor<M, L> judge_;
  typename M::Pass pass_;

 private:
  Storage<D>& buffers() const { return Access::state(model()).buffers; }

  void unless_it_throws(const std::invocable auto& work) {
    synchronize();
    buffers_before_ = buffers();
    try {
      work();
    } catch (...) {
      buffers() = buffers_before_;
      throw;
    }
  }

  Total run_passes(const auto& x, const auto& y, const BatchShard& portion) {
    FirstError attempt;
    attempt([&] {
      portion.check();
      check_one_target_each(count_samples(x), count_samples(y));
      model().zero_grad();
    });
    Total total;
    if constexpr (is_per_sample<L>) {
      total = score_each_piece(x, y, portion, attempt);
    } else {
      total = is_split(portion) ? score_whole_batch(x, y, portion, attempt)
                                : score_each_piece(x, y, portion, attempt);
    }
    as_numbers(total, [&](std::span<double> numbers) {
      sharing_.close_step(portion.pieces.back().rows.end, buffers_before_, numbers,
                          attempt.error());
    });
    return total;
  }

  bool is_split(const BatchShard& portion) const {
    return portion.pieces.size() > 1 || sharing_.size() > 1;
  }

  // Both of these leave this rank's gradients in the model, and return its part of the loss.
  Total score_each_piece(const auto& x, const auto& y, const BatchShard& portion,
                         FirstError& attempt) {
    std::optional<Total> weights;  // of the whole batch, if one pass does not see it all
    if constexpr (is_several<L>) {
      if (is_split(portion)) {
        weights = over_ranks(sharing_, judge_.nothing(), [&] {
          portion.check();
          return judge_.weigh(y, portion.numbers);
        });
      }
    }
    Total total = judge_.nothing();
    for (const BatchShard::MicroBatch& piece : portion.pieces) {
      run_forward(x, portion, piece, &piece == &portion.pieces.back(), attempt);
      attempt([&] {
        const Total part =
            judge_.score(pass_.output(), slice_samples(y, piece.rows), portion.numbers_of(piece));
        judge_.divide_gradients(piece.rows.size(), weights.value_or(part));
        model().backward(pass_, judge_.gradient(piece.rows.size()));
        total += part;
      });
      sharing_.close_pass(piece.rows.size(), /*backward=*/true);
    }
    return total;
  }

  // Every rank computes the loss of all the outputs, and takes its own rows of the gradient. Only
  // one pass's activations are kept, so micro-batches run forward again, from the same buffers.
  template <concepts::Tensors Y>
  Total score_whole_batch(const auto& x, const Y& y, const BatchShard& portion,
                          FirstError& attempt) {
    const bool runs_twice = portion.pieces.size() > 1;
    WholeBatch<D, decltype(pass_.output()), Y> whole{whole_batch_, portion.whole_size};
    attempt([&] { whole.clear(); });
    for (const BatchShard::MicroBatch& piece : portion.pieces) {
      run_forward(x, portion, piece, !runs_twice, attempt);
      attempt(
          [&] { whole.store(piece.first_sample, pass_.output(), slice_samples(y, piece.rows)); });
      if (runs_twice) sharing_.close_pass(piece.rows.size(), /*backward=*/false);
    }

    Total total = judge_.nothing();
    attempt.share_among(sharing_);
    attempt([&] {
      sharing_.merge(whole_batch_, whole.bytes());
      const auto all = whole.views();
      total = judge_.score(all.first, all.second, portion.whole_numbers);
      judge_.divide_gradients(portion.whole_size, total);
      if (runs_twice) buffers() = buffers_before_;
    });

    for (const BatchShard::MicroBatch& piece : portion.pieces) {
      if (runs_twice) run_forward(x, portion, piece, &piece == &portion.pieces.back(), attempt);
      attempt([&] {
        const auto gradient = judge_.gradient(portion.whole_size);
        const Range rows{piece.first_sample, piece.first_sample + piece.rows.size()};
        model().backward(pass_, slice_samples(gradient, rows));
      });
      sharing_.close_pass(piece.rows.size(), /*backward=*/true);
    }
    return sharing_.rank() == 0 ? total : judge_.nothing();
  }

  // The backward pass that follows the `last` one completes the gradients.
  void run_forward(const auto& x, const BatchShard& portion, const BatchShard::MicroBatch& piece,
                   bool last, FirstError& attempt) {
    ShardContext shard = sharing_.open_pass(last);
    shard.first_sample = piece.first_sample;
    attempt([&] {
      // Micro-batches have one pass's number, so that they do not change what is random.
      if (&piece != portion.pieces.data()) {
        Memory<D>::copy(buffers().data(), buffers_before_.data(), sizeof(std::int64_t));
      }
      Access::forward_into(model(), pass_, slice_samples(x, piece.rows), shard);
      Access::executor(pass_).check(SampleIds{.numbers = portion.numbers_of(piece)});
    });
    sharing_.close_forward();
  }

  Sharing& sharing_;
  Storage<D> buffers_before_;
  Storage<D> whole_batch_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
