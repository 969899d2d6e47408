// Erases the type of an optimiser.
//
// An optimiser is a plain value that holds settings. Its `update` builds a rule, which is a functor
// that updates one element of the parameters, and passes that to its context's `apply`. The update
// kernel is instantiated here, so it depends on the rule and the device but not on the network.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "lamina/optim/optimizer.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Describes the next update of one `UpdateGroup`.
template <concepts::Scalar T>
struct UpdateOperands {
  T* parameters = nullptr;
  T* gradients = nullptr;
  // The optimiser's arrays of state follow one another, and each has `size` elements, as
  // `parameters` has.
  T* state = nullptr;
  Index state_arrays = 0;
  Index size = 0;
  // Only these ranges of each array belong to the group.
  const std::vector<Range>* ranges = nullptr;
  // This is the number of the update, from 1, not counting those that the group was frozen for.
  Index step = 0;
  // This is true if an earlier update has used the group's state.
  bool has_state = false;
};

// Says what an optimiser's rule for one update depends on.
struct RuleDependencies {
  OptimizerQueries asked{};
  bool uses_state = false;
};

// The optimiser of one parameter group. It has two copies of the settings: the user's own, and the
// scheduled ones, which are those after the schedules have adjusted them for the next update.
template <concepts::Device D, concepts::Scalar T>
class GroupOptimizer {
 public:
  GroupOptimizer() = default;
  GroupOptimizer(const GroupOptimizer&) = delete;
  GroupOptimizer& operator=(const GroupOptimizer&) = delete;
  virtual ~GroupOptimizer() = default;

  virtual std::unique_ptr<GroupOptimizer> clone() const = 0;

  // Returns the address of the user's settings, which are a value of the optimiser's type.
  virtual void* settings() = 0;

  // Resets the scheduled settings to the user's, and returns their address.
  virtual void* reset_scheduled() = 0;

  // Returns the scheduled learning rate. Throws if the scheduled settings are invalid.
  virtual double validate_scheduled() const = 0;

  // Multiplies the gradients by `scale` in place, and updates the parameters and the state.
  virtual RuleDependencies update(const UpdateOperands<T>& operands, GradientScale scale) const = 0;
};

template <concepts::Optimizer O, concepts::Device D, concepts::Scalar T>
class TypedOptimizer final : public GroupOptimizer<D, T> {
 public:
  explicit TypedOptimizer(const O& settings) : settings_(settings), scheduled_(settings) {}

  static std::unique_ptr<GroupOptimizer<D, T>> make(const O& settings) {
    // std::make_unique would instantiate a second std::unique_ptr for each optimiser.
    return std::unique_ptr<GroupOptimizer<D, T>>{new TypedOptimizer{settings}};
  }

  std::unique_ptr<GroupOptimizer<D, T>> clone() const override { return make(settings_); }
  void* settings() override { return &settings_; }

  void* reset_scheduled() override {
    scheduled_ = settings_;
    return &scheduled_;
  }

  double validate_scheduled() const override {
    validate_part(scheduled_);
    return scheduled_.lr;
  }

  LAMINA_NOINLINE RuleDependencies update(const UpdateOperands<T>& operands,
                                          GradientScale scale) const override {
    return with_rule(operands, [&]<class Rule>(const Rule& rule, auto*... state) {
      for (const Range& range : *operands.ranges) {
        for_each(Queue<D>::current(), range.size(), WithMeanGradient<Rule, T>{rule, scale},
                 operands.parameters + range.begin, operands.gradients + range.begin,
                 (state + range.begin)...);
      }
    });
  }

  // Has the optimiser build its rule from the scheduled settings, and calls apply(rule, state...)
  // with the arrays of state that the rule takes.
  RuleDependencies with_rule(const UpdateOperands<T>& operands, const auto& apply) const {
    RuleDependencies found;
    const auto note_and_apply = [&](const auto& rule, auto*... state) {
      if (sizeof...(state) > 0) found.uses_state = true;
      apply(rule, state...);
    };
    const FlatView<D, T> all_state{operands.state, operands.state_arrays * operands.size};
    scheduled_.update(UpdateContext<D, T, decltype(note_and_apply)>{
        all_state, operands.size, operands.step, operands.has_state, found.asked, note_and_apply});
    return found;
  }

 private:
  O settings_;
  O scheduled_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
