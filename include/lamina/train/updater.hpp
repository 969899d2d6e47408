#pragma once

#include <string_view>
#include <utility>

#include "lamina/network/lowering/fixed_point.hpp"
#include "lamina/train/confusion.hpp"
#include "lamina/train/progress.hpp"
#include "lamina/train/step/optimizer_runner.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// The public functions that Trainer and Updater have in common.
template <concepts::Model M, concepts::Optimizer O>
class OptimizerControls {
 public:
  OptimizerControls(const OptimizerControls&) = delete;
  OptimizerControls& operator=(const OptimizerControls&) = delete;

  /// The settings for the parameters that are in no group. They may be changed between steps.
  O& optimizer() & { return descent_.settings(); }
  const O& optimizer() const& { return descent_.settings(); }
  O optimizer() const&& { return descent_.settings(); }

  /// The settings for the parameters whose names match, as in `group("*.bias").weight_decay = 0`.
  /// They start as a copy of `optimizer()`, and the same pattern finds them again. A parameter is
  /// in the last group that was made for it. Throws if none matches.
  O& group(std::string_view pattern) & { return descent_.group(pattern); }
  O group(std::string_view pattern) && { return descent_.group(pattern); }

  /// From now on, scales the gradients down whenever their joint L2 norm is above `max_norm`.
  /// Infinity turns that off. Throws unless it is positive.
  void clip_grad_norm(double max_norm) { descent_.clip(max_norm); }

 protected:
  OptimizerControls(M& model, O optimizer) : descent_(model, std::move(optimizer)) {}
  ~OptimizerControls() = default;

  OptimizerRunner<M, O> descent_;
};

// Stands in for a Trainer or an Updater of a model that only predicts. It takes any call, so that
// there is only the one error.
template <concepts::Model M>
struct Untrainable {
  Untrainable(M& /*model*/, const auto&... /*rest*/) { check_trainable<typename M::Scalar>(); }

  void update() {}
  float step(const auto& /*x*/, const auto& /*y*/, const StepOptions& /*options*/ = {}) {
    return 0;
  }
  History fit(const auto& /*data*/, const FitOptions& /*options*/ = {}, auto&&... /*extras*/) {
    return {};
  }
  Metrics evaluate(const auto& /*data*/, const EvaluateOptions& /*options*/ = {}) { return {}; }
  ConfusionMatrix confusion_matrix(const auto& /*data*/, const EvaluateOptions& /*options*/ = {}) {
    return {};
  }
};

}  // namespace detail

/// An optimiser and its state, for a loop that runs `forward` and `backward` itself. It follows
/// the model as a `Trainer` does.
template <concepts::Model M, concepts::Optimizer O>
class Updater : public detail::OptimizerControls<M, O> {
 public:
  /// Throws if the optimiser's settings are invalid.
  Updater(M& model, O optimizer) : detail::OptimizerControls<M, O>(model, std::move(optimizer)) {}

  /// One update from the model's gradients as they are. Throws, and changes nothing, if a setting
  /// is invalid or a gradient is not finite.
  void update() {
    detail::Access::state(this->descent_.model()).pending_steps.synchronize();
    this->descent_.schedule();
    this->descent_.update(1);
  }
};

template <concepts::Model M, concepts::Optimizer O>
  requires detail::FixedPoint<typename M::Scalar>
class Updater<M, O> : public detail::Untrainable<M> {
 public:
  using detail::Untrainable<M>::Untrainable;
};

}  // namespace lamina::inline LAMINA_ISA
