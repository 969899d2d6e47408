// Defines `Updater`, which is an optimiser for a training loop that the user writes, and the
// functions that it shares with `Trainer`.
#pragma once

#include <string_view>

#include "lamina/model/concept.hpp"
#include "lamina/network/lowering/fixed_point.hpp"
#include "lamina/train/confusion.hpp"
#include "lamina/train/progress.hpp"
#include "lamina/train/step/optimizer_runner.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// The base of `Trainer` and `Updater`. It gives typed access to an `OptimizerRunner`.
template <concepts::Optimizer O, concepts::Device D, concepts::Scalar T>
class OptimizerControls {
 public:
  OptimizerControls(const OptimizerControls&) = delete;
  OptimizerControls& operator=(const OptimizerControls&) = delete;

  /// Returns the settings of the parameters that are in no group. They may be changed between
  /// steps.
  O& optimizer() & { return *static_cast<O*>(runner_.default_settings()); }
  const O& optimizer() const& { return *static_cast<const O*>(runner_.default_settings()); }
  O optimizer() const&& { return optimizer(); }

  /// Returns the settings of the parameters whose names match, as in
  /// `group("*.bias").weight_decay = 0`. They start as a copy of `optimizer()`, and the same
  /// pattern finds them again. A parameter that matches several patterns is in the group that was
  /// made last. Throws if no parameter matches.
  O& group(std::string_view pattern) & { return *static_cast<O*>(runner_.group_settings(pattern)); }
  O group(std::string_view pattern) && { return group(pattern); }

  /// Makes each later update scale the gradients down if their joint L2 norm is above `max_norm`.
  /// Infinity turns that off. Throws unless `max_norm` is positive.
  void clip_grad_norm(double max_norm) { runner_.set_max_norm(max_norm); }

 protected:
  OptimizerControls(ModelCore<D, T>& model, const O& settings)
      : runner_(model, TypedOptimizer<O, D, T>::make(settings), O::state) {}
  ~OptimizerControls() = default;

  OptimizerRunner<D, T> runner_;
};

// Stands in for the `Trainer` or `Updater` of a fixed-point model, which only predicts. Its
// constructor is the compile error. It accepts every call, so that there is no further error.
template <concepts::Model M>
struct Untrainable {
  Untrainable(M& /*model*/, const auto&... /*rest*/) { check_trainable<typename M::Scalar>(); }

  void update() {}
  float step(const auto& /*x*/, const auto& /*y*/, const StepOptions& /*options*/ = {}) {
    return 0;
  }
  float step(const auto& /*x*/, const StepOptions& /*options*/ = {}) { return 0; }
  History fit(const auto& /*data*/, const FitOptions& /*options*/ = {}, auto&&... /*extras*/) {
    return {};
  }
  Metrics evaluate(const auto& /*data*/, const EvaluateOptions& /*options*/ = {}) { return {}; }
  ConfusionMatrix confusion_matrix(const auto& /*data*/, const EvaluateOptions& /*options*/ = {}) {
    return {};
  }
};

}  // namespace detail

/// An optimiser with its state, for a loop that calls `forward` and `backward` itself. Like a
/// `Trainer`, it follows its model when that is moved.
template <concepts::Model M, concepts::Optimizer O>
class Updater : public detail::OptimizerControls<O, typename M::Device, typename M::Scalar> {
  using Controls = detail::OptimizerControls<O, typename M::Device, typename M::Scalar>;

 public:
  /// Throws if the optimiser's settings are invalid.
  Updater(M& model, O optimizer) : Controls(detail::Access::core(model), optimizer) {}

  /// Makes one update from the model's gradients as they are. Throws, and changes nothing, if a
  /// setting is invalid or a gradient is not finite.
  void update() {
    this->runner_.model().state.pending_steps.synchronize();
    this->runner_.schedule();
    this->runner_.update(1);
  }
};

template <concepts::Model M, concepts::Optimizer O>
  requires detail::FixedPoint<typename M::Scalar>
class Updater<M, O> : public detail::Untrainable<M> {
 public:
  using detail::Untrainable<M>::Untrainable;
};

}  // namespace lamina::inline LAMINA_ISA
