// Runs an optimiser on a model, for a `Trainer` or an `Updater`.
#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/core/platform/denormals.hpp"
#include "lamina/model/reference.hpp"
#include "lamina/train/step/gradient_norm.hpp"
#include "lamina/train/step/group_optimizer.hpp"
#include "lamina/train/step/parameter_groups.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Holds what a `torch.optim.Optimizer` would: the settings of each parameter group, the state, such
// as Adam's moments, and the count of updates. Each update is a call of `schedule` and then one of
// `update`. Parameters, gradients and state are flat arrays, so an update is one kernel for each
// run of parameters that have the same settings.
template <concepts::Device D, concepts::Scalar T>
class OptimizerRunner {
 public:
  using UpdateGroup = ParameterGroups::UpdateGroup;

  // `state_names` has a name for each of the optimiser's arrays of state, and must outlive this
  // object. Throws if the optimiser's settings are invalid.
  OptimizerRunner(ModelCore<D, T>& model, std::unique_ptr<GroupOptimizer<D, T>> settings,
                  std::span<const std::string_view> state_names);
  OptimizerRunner(const OptimizerRunner&) = delete;
  OptimizerRunner& operator=(const OptimizerRunner&) = delete;
  ~OptimizerRunner();

  // Throws if the model is gone.
  LAMINA_NOINLINE ModelCore<D, T>& model() const { return *model_; }
  const ModelRef<D, T>& model_ref() const { return model_; }

  // These return the address of a value of the optimiser's type, which stays valid. The first is
  // for the parameters that are in no group. The second makes the group if the pattern is new.
  void* default_settings() const { return default_optimizer_->settings(); }
  void* group_settings(std::string_view pattern);
  const std::vector<std::string>& patterns() const { return groups_.patterns(); }

  double max_norm() const { return max_norm_; }
  void set_max_norm(double max_norm) {
    if (!(max_norm > 0)) fail("clip_grad_norm needs a positive norm, not ", max_norm);
    max_norm_ = max_norm;
  }

  // Fixes the settings of the next update, and returns the learning rate of the default group. It
  // calls adjust(settings, is_last_group) on a copy of each group's settings. Throws if the result
  // is invalid.
  double schedule(const std::invocable<void*, bool> auto& adjust) {
    double default_rate = 0;
    for (std::size_t i = 0; i <= group_optimizers_.size(); ++i) {
      adjust(optimizer(i).reset_scheduled(), i == group_optimizers_.size());
      const double rate = optimizer(i).validate_scheduled();
      if (i == 0) default_rate = rate;
    }
    return default_rate;
  }
  // This overload uses each group's settings as they are.
  double schedule();

  // Makes updates skip the parameters that get no gradient from these plans, as PyTorch does. They
  // must be made from the model's present graph, and be given again after that has changed.
  void follow(const std::shared_ptr<const PlanSet>& plans) { trained_plans_ = plans; }

  // Divides the model's gradients by `divisor`, clips them and updates the parameters. If `divisor`
  // is 0 there is no update. Throws, and changes nothing, if a gradient is not finite.
  void update(double divisor);

  Index updates() const { return updates_; }

  // The functions from here to `discount_updates` are the parts of `update`, for the
  // `CudaGraphStepper`, which launches the kernels itself.
  const std::vector<UpdateGroup>& update_groups() {
    return groups_.update_groups(
        trained_plans_ != nullptr ? trained_plans_ : model_->shared_plans(), updates_);
  }
  const GroupOptimizer<D, T>& optimizer_of(const UpdateGroup& group) const {
    return optimizer(group.settings);
  }
  UpdateOperands<T> operands_of(const UpdateGroup& group) {
    ModelCore<D, T>& core = model();
    return UpdateOperands<T>{.parameters = core.parameters().data(),
                             .gradients = core.gradients().data(),
                             .state = state_.template as<T>(),
                             .state_arrays = std::ssize(state_names_),
                             .size = core.parameters().size(),
                             .ranges = &group.ranges,
                             .step = updates_ + 1 - group.missed,
                             .has_state = group.has_state};
  }
  void note_rule(const UpdateGroup& group, const RuleDependencies& rule) {
    if (rule.uses_state && !group.has_state) groups_.start_state(group, updates_ + 1);
  }
  void count_update() {
    ++updates_;
    ++model_->state.version;
  }
  // A GPU's steps are counted when they are queued, and some turn out to have made no update.
  void discount_updates(Index count) { updates_ -= count; }

  // The remaining functions are for checkpoints.
  std::span<const std::string_view> state_names() const { return state_names_; }
  T* state_array(Index number) {
    return state_.template as<T>() + number * model_->parameters().size();
  }
  ParameterGroups::Counts& counts() { return groups_.counts(model_->shared_plans(), updates_); }
  void set_counts(Index updates, ParameterGroups::Counts saved) {
    updates_ = updates;
    counts() = std::move(saved);
  }

 private:
  GroupOptimizer<D, T>& optimizer(std::size_t group) const {
    return group == 0 ? *default_optimizer_ : *group_optimizers_[group - 1];
  }

  ModelRef<D, T> model_;
  std::unique_ptr<GroupOptimizer<D, T>> default_optimizer_;
  // There is one of these for each of `patterns()`.
  std::vector<std::unique_ptr<GroupOptimizer<D, T>>> group_optimizers_;
  ParameterGroups groups_;
  // If this is null, the gradients are those of the model's own plans.
  std::shared_ptr<const PlanSet> trained_plans_;
  std::span<const std::string_view> state_names_;
  Storage<D> state_;
  Index updates_ = 0;
  double max_norm_ = no_clipping;
};

template <concepts::Device D, concepts::Scalar T>
OptimizerRunner<D, T>::OptimizerRunner(ModelCore<D, T>& model,
                                       std::unique_ptr<GroupOptimizer<D, T>> settings,
                                       std::span<const std::string_view> state_names)
    : model_(model),
      default_optimizer_(std::move(settings)),
      state_names_(state_names),
      state_(Storage<D>::zeros(state_names.size() * model.graph().directory.parameter_bytes)) {
  default_optimizer_->validate_scheduled();
}

template <concepts::Device D, concepts::Scalar T>
OptimizerRunner<D, T>::~OptimizerRunner() = default;

template <concepts::Device D, concepts::Scalar T>
void* OptimizerRunner<D, T>::group_settings(std::string_view pattern) {
  const std::size_t group = groups_.group_of(pattern, model_->entries());
  if (group > group_optimizers_.size()) group_optimizers_.push_back(default_optimizer_->clone());
  return optimizer(group).settings();
}

template <concepts::Device D, concepts::Scalar T>
double OptimizerRunner<D, T>::schedule() {
  return schedule([](void* /*settings*/, bool /*is_last_group*/) {});
}

template <concepts::Device D, concepts::Scalar T>
void OptimizerRunner<D, T>::update(double divisor) {
  const FlushDenormals flush;
  const GradientNorm norm = norm_of<D, T>(model_->gradients(), max_norm_ != no_clipping);
  check_finite_gradients(norm, updates_ + 1);
  if (divisor == 0) return;
  const GradientScale scale = scale_to_mean<T>(divisor, norm, max_norm_);
  for (const UpdateGroup& group : update_groups()) {
    note_rule(group, optimizer_of(group).update(operands_of(group), scale));
  }
  count_update();
}

}  // namespace lamina::inline LAMINA_ISA::detail
