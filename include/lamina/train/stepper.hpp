// One training step, and one batch of evaluation.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "lamina/core/platform/denormals.hpp"
#include "lamina/distributed/policy.hpp"
#include "lamina/losses/loss.hpp"
#include "lamina/model/pass.hpp"
#include "lamina/model/signature.hpp"
#include "lamina/optim/optimizer.hpp"

namespace lamina::detail {

// The verdict on X and Y as a batch for the model M and the loss L.
template <concepts::Model M, concepts::Loss L, concepts::Tensors X, concepts::Tensor Y>
constexpr auto batch_verdict() {
  if constexpr (is_refused<M>) {
    return Met{};
  } else {
    constexpr bool nearby = all_on<Y, typename M::Device>;
    return input_verdict<M, X>() &&
           verdict_of<L, typename M::Output, Untyped<SampleOf<Y>, typename M::Scalar>>() &&
           about<Y>(LAMINA_NEEDS(nearby, "Trainer needs targets on the model's device"));
  }
}

template <concepts::Optimizer O>
void validate(const O& optimizer) {
  if constexpr (requires { optimizer.validate(); }) optimizer.validate();
}

// Where some samples are from.
struct Origin {
  Index first_sample = 0;            // in the batch of all ranks
  std::span<const Index> numbers{};  // in their data set
};

template <concepts::Model M, concepts::Loss L, concepts::Distribution<M> P>
class Stepper {
  using D = typename M::Device;
  using T = typename M::Scalar;
  using Output = typename M::Output;

 public:
  Stepper(M& model, L loss, P policy, Index state_arrays)
      : model_(&model),
        loss_(std::move(loss)),
        policy_(std::move(policy)),
        state_(state_arrays * model.parameters().size()),
        shares_(to_size(policy_.size())) {
    policy_.start(model);
  }

  M& model() const { return *model_; }
  const P& policy() const { return policy_; }

  // The place in the whole batch of the first of this rank's `count` samples.
  Index samples_before(Index count) {
    std::fill(shares_.begin(), shares_.end(), 0.0);
    shares_[to_size(policy_.rank())] = static_cast<double>(count);
    policy_.sum(std::span<double>{shares_});
    return static_cast<Index>(
        std::accumulate(shares_.begin(), shares_.begin() + policy_.rank(), 0.0));
  }

  // Returns the loss of all ranks.
  template <concepts::Optimizer O, concepts::Tensors X, concepts::Tensor Y>
  LossSum train(const O& optimizer, const X& x, const Y& y, const Origin& origin) {
    validate(optimizer);
    model_->forward_into(pass_, x, {.first_sample = origin.first_sample});
    try {
      const LossSum total = over_ranks(score(pass_.output(), y, origin));
      if (!std::isfinite(total.sum)) {
        fail("the loss is ", total.sum / total.weight, " at step ", steps_ + 1,
             ", so the model was left as it was");
      }
      model_->zero_grad();
      model_->backward(pass_, gradient(y.extent(0)));
      policy_.combine(*model_);
      if (total.weight != 0) update(optimizer, total.weight);
      return total;
    } catch (...) {
      model_->revert(pass_);
      throw;
    }
  }

  // The loss of this rank's samples. It leaves the gradient of that in gradient().
  template <concepts::Tensor Y>
  LossSum score(View<Batched<Output>, D, const T> prediction, const Y& y, const Origin& origin) {
    if (prediction.extent(0) == 0) return {};
    const FlushDenormals flush;
    return loss_.compute(LossContext<D, T, Output, SampleOf<Y>>{
        prediction, y, gradient(prediction.extent(0)), origin.numbers});
  }

  LossSum over_ranks(const LossSum& mine) {
    std::array<double, 4> all{mine.sum, mine.weight, mine.correct, mine.classified};
    policy_.sum(std::span<double>{all});
    return {.sum = all[0], .weight = all[1], .correct = all[2], .classified = all[3]};
  }

 private:
  View<Batched<Output>, D, T> gradient(Index samples) {
    gradient_.reserve(sizeof(T) * to_size(samples * Output::size));
    return {gradient_.template as<T>(), samples};
  }

  void update(const concepts::Optimizer auto& optimizer, double weight) {
    const FlushDenormals flush;
    optimizer.update(
        UpdateContext<D, T>{model_->parameters(), model_->gradients(), state_, steps_ + 1, weight});
    ++steps_;
  }

  M* model_;
  L loss_;
  P policy_;
  typename M::Pass pass_;
  Storage<D> gradient_;                 // of the model's output
  Tensor<Shape<dynamic>, D, T> state_;  // the optimiser's
  Index steps_ = 0;
  std::vector<double> shares_;  // of a batch, by rank
};

}  // namespace lamina::detail
