// An optimiser at work on a model: its settings for each group, its state, and the update.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/core/platform/denormals.hpp"
#include "lamina/model/reference.hpp"
#include "lamina/train/step/gradient_norm.hpp"
#include "lamina/train/step/parameter_groups.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Model M, concepts::Optimizer O>
class OptimizerRunner {
  using D = typename M::Device;
  using T = typename M::Scalar;

 public:
  OptimizerRunner(M& model, O optimizer)
      : model_(model), state_(std::ssize(O::state) * model.parameters().size()) {
    validate_part(optimizer);
    settings_.push_back(std::make_unique<O>(std::move(optimizer)));
  }

  M& model() const { return *model_; }
  const ModelRef<M>& reference() const { return model_; }
  O& settings() const { return *settings_[0]; }

  O& group(std::string_view pattern) {
    const std::size_t group = partition_.group_of(pattern, Access::entries(*model_));
    if (group == settings_.size()) settings_.push_back(std::make_unique<O>(settings()));
    return *settings_[group];
  }

  double max_norm() const { return max_norm_; }
  void clip(double max_norm) {
    if (!(max_norm > 0)) fail("clip_grad_norm needs a positive norm, not ", max_norm);
    max_norm_ = max_norm;
  }

  // Fixes the settings of the next update: each group's own, after `adjust`, which is also told
  // whether the group is the last. Throws if they are invalid.
  void schedule(const std::invocable<O&, bool> auto& adjust) {
    scheduled_.clear();
    for (const auto& own : settings_) {
      adjust(scheduled_.emplace_back(*own), own == settings_.back());
      validate_part(scheduled_.back());
    }
  }
  void schedule() {
    schedule([](O& /*settings*/, bool /*last*/) {});
  }
  double scheduled_rate() const { return scheduled_[0].lr; }

  Index updates() const { return updates_; }
  void take_back(Index updates) { updates_ -= updates; }
  void count_update() {
    ++updates_;
    ++Access::state(*model_).version;
  }

  // What a checkpoint holds.
  const std::vector<std::string>& patterns() const { return partition_.patterns(); }
  T* state(Index array) { return state_.data() + array * model_->parameters().size(); }
  std::vector<ParameterGroups::Counts>& counts() {
    return partition_.counts(Access::shared_program(*model_), updates_);
  }
  void set_counts(Index updates, std::vector<ParameterGroups::Counts> by_entry) {
    updates_ = updates;
    counts() = std::move(by_entry);
  }

  const std::vector<ParameterGroups::UpdateGroup>& update_groups() {
    return partition_.update_groups(Access::shared_program(*model_), updates_);
  }

  // Has the optimiser pass a cohort's rule for the next update, and its state, to `apply`.
  // Returns whether the rule would be another had this update been made already.
  bool consult(const ParameterGroups::UpdateGroup& update_group, const auto& apply) {
    const bool first = !update_group.has_state;
    const auto note_and_apply = [&](const auto& rule, auto*... state) {
      if (sizeof...(state) > 0 && first) partition_.start_state(update_group, updates_ + 1);
      apply(rule, state...);
    };
    return ask(update_group, note_and_apply).starts_state && first;
  }

  // Whether the host needs the next update's true number: for an optimiser that reads it, or to
  // note when some state starts.
  bool needs_true_count() {
    bool needed = false;
    for (const ParameterGroups::UpdateGroup& update_group : update_groups()) {
      bool uses_state = false;
      const Questions asked = ask(update_group, [&](const auto& /*rule*/, auto*... state) {
        uses_state = sizeof...(state) > 0;
      });
      needed = needed || asked.step || (uses_state && !update_group.has_state);
    }
    return needed;
  }

  // The model's gradients are sums over this weight. If it is 0 there is no update.
  void update(double weight) {
    const FlushDenormals flush;
    const GradientNorm norm = norm_of<D, T>(model_->gradients(), max_norm_ != no_clipping);
    check_finite_gradients(norm, updates_ + 1);
    if (weight == 0) return;
    const GradientScale scale = scale_to_mean<T>(weight, norm, max_norm_);
    for (const ParameterGroups::UpdateGroup& update_group : update_groups()) {
      consult(update_group, [&]<class Rule>(const Rule& rule, auto*... state) {
        for (const auto [begin, end] : update_group.ranges) {
          for_each(Queue<D>::current(), end - begin, WithMeanGradient<Rule, T>{rule, scale},
                   model_->parameters().data() + begin, model_->gradients().data() + begin,
                   (state + begin)...);
        }
      });
    }
    count_update();
  }

 private:
  template <class Apply>
  Questions ask(const ParameterGroups::UpdateGroup& update_group, const Apply& apply) {
    Questions asked;
    scheduled_[update_group.group].update(UpdateContext<D, T, Apply>{
        state_, model_->parameters().size(), updates_ + 1 - update_group.missed,
        update_group.has_state, asked, apply});
    return asked;
  }

  ModelRef<M> model_;
  std::vector<std::unique_ptr<O>> settings_;  // by group; users hold references to them
  std::vector<O> scheduled_;
  ParameterGroups partition_;
  Tensor<Shape<dynamic>, D, T> state_;
  Index updates_ = 0;
  double max_norm_ = no_clipping;
};

}  // namespace lamina::inline LAMINA_ISA::detail
