// An optimiser at work on a model: its settings for each group, its state, and the update.
#pragma once

#include <cmath>
#include <cstddef>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/core/platform/denormals.hpp"
#include "lamina/model/concept.hpp"
#include "lamina/optim/optimizer.hpp"
#include "lamina/train/partition.hpp"

namespace lamina::detail {

inline constexpr double no_clipping = std::numeric_limits<double>::infinity();

// Summed over the gradients, this is finite only if they all are. Clipping needs their squares,
// which could overflow for nothing if it is off.
struct GradientProbe {
  bool squares;

  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V x) const {
    return x * (squares ? x : V(0));
  }
};

inline void check_finite_gradients(const Score& probe, Index step) {
  if (!std::isfinite(probe.loss)) {
    fail("a gradient is not finite at step ", step, ", so the model was left as it was");
  }
}

// What turns summed gradients into their mean, clipped as by PyTorch's clip_grad_norm_.
LAMINA_HOST_DEVICE inline double share_of_sum(double weight, double squares, double max_norm) {
  const double shrinkage = max_norm / (std::sqrt(squares) / std::abs(weight) + 1e-6);
  return (shrinkage < 1 ? shrinkage : 1) / weight;
}

template <concepts::Model M, concepts::Optimizer O>
class Descent {
  using D = typename M::Device;
  using T = typename M::Scalar;

 public:
  Descent(M& model, O optimizer)
      : model_(&model), state_(std::ssize(O::state) * model.parameters().size()) {
    validate_part(optimizer);
    settings_.push_back(std::make_unique<O>(std::move(optimizer)));
  }

  M& model() const { return *model_; }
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

  // Fixes the settings of the next update: each group's own, after `adjust`. Throws if invalid.
  void schedule(const std::invocable<O&> auto& adjust) {
    scheduled_.clear();
    for (const auto& own : settings_) {
      adjust(scheduled_.push_back(*own));
      validate_part(scheduled_.back());
    }
  }
  void schedule() {
    schedule([](O& /*settings*/) {});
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
  std::vector<Index>& missed() {
    return partition_.missed(Access::shared_program(*model_), updates_);
  }
  void set_counts(Index updates, std::vector<Index> missed_by_entry) {
    updates_ = updates;
    missed() = std::move(missed_by_entry);
  }

  const Vec<Partition::Cohort>& cohorts() {
    return partition_.cohorts(Access::shared_program(*model_), updates_);
  }

  // Has the optimiser pass a cohort's rule for the next update, and its state, to `apply`.
  template <class Apply>
  void consult(const Partition::Cohort& cohort, Apply apply) {
    scheduled_[cohort.group].update(UpdateContext<D, T, Apply>{
        state_, model_->parameters().size(), updates_ + 1 - cohort.missed, apply});
  }

  void probe_gradients(Score* probe) const {
    const auto gradients = std::as_const(*model_).gradients();
    Summation<D>::sum_of(Queue<D>::current(), gradients.size(),
                         GradientProbe{max_norm_ != no_clipping}, probe, gradients.data());
  }

  // The model's gradients are sums over this weight. If it is 0 there is no update.
  void update(double weight) {
    const FlushDenormals flush;
    const auto probe = Queue<D>::template fetch<Score>([&](Score* sum) { probe_gradients(sum); });
    check_finite_gradients(probe, updates_ + 1);
    if (weight == 0) return;
    const auto share = static_cast<T>(share_of_sum(weight, probe.loss, max_norm_));
    for (const Partition::Cohort& cohort : cohorts()) {
      consult(cohort, [&]<class Rule>(const Rule& rule, auto*... state) {
        for (const auto [begin, end] : cohort.ranges) {
          for_each(Queue<D>::current(), end - begin, WithMeanGradient<Rule, T>{rule, share},
                   model_->parameters().data() + begin, model_->gradients().data() + begin,
                   (state + begin)...);
        }
      });
    }
    count_update();
  }

 private:
  M* model_;
  Vec<std::unique_ptr<O>> settings_;  // by group; users hold references to them
  Vec<O> scheduled_;
  Partition partition_;
  Tensor<Shape<dynamic>, D, T> state_;
  Index updates_ = 0;
  double max_norm_ = no_clipping;
};

}  // namespace lamina::detail
