// The contract between an optimiser and the trainer.
#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <string_view>

#include "lamina/backend/backend.hpp"
#include "lamina/core/access.hpp"
#include "lamina/core/dual.hpp"
#include "lamina/core/settings.hpp"
#include "lamina/core/view.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// A built-in rule says that it takes packets and numbers as they are.
template <class Rule>
concept RuleOnLanes = requires { typename Rule::OnLanes; };

// A GPU may find that earlier batches made no update after the host has numbered this one. It then
// corrects a built-in rule that depends on the number.
template <class Rule>
concept NumberedRule = RuleOnLanes<Rule> && requires(Rule rule) { rule.set_step(rule.step); };

// Lanes as a dual number, which goes back to them at the end of the expression. So a user's rule
// has the functions of an activation, which no lookup would find for a GPU's plain float. Nothing
// reads the slope.
template <Lanes V>
struct AsDual {
  LAMINA_HOST_DEVICE explicit AsDual(V& lanes) : home(&lanes), dual(lanes, V(0)) {}
  LAMINA_HOST_DEVICE ~AsDual() { *home = dual.value(); }
  AsDual(const AsDual&) = delete;
  AsDual& operator=(const AsDual&) = delete;

  LAMINA_HOST_DEVICE Dual<V>& operator*() { return dual; }

  V* home;
  Dual<V> dual;
};

// A factor as the product of two, since the model's scalar may be too narrow for it.
struct GradientScale {
  double first = 1;
  double second = 1;
};

// Divides the summed gradient by the loss's weight on its way into an update rule.
template <class Rule, concepts::Scalar T>
struct WithMeanGradient {
  LAMINA_HOST_DEVICE WithMeanGradient(const Rule& its_rule, GradientScale scale)
      : rule(its_rule), first(static_cast<T>(scale.first)), second(static_cast<T>(scale.second)) {}

  Rule rule;
  T first;
  T second;

  template <Lanes V, std::same_as<V>... State>
  LAMINA_HOST_DEVICE void operator()(V& parameter, V& gradient, State&... state) const {
    gradient = (gradient * V(first)) * V(second);
    if constexpr (RuleOnLanes<Rule>) {
      rule(parameter, V(gradient), state...);
    } else {
      rule(*AsDual<V>(parameter), Dual<V>(gradient, V(0)), *AsDual<V>(state)...);
    }
  }
};

// What an optimiser asked about the earlier updates. Its rule depends on the answers.
struct Questions {
  bool step = false;
  bool starts_state = false;
};

// What an optimiser is given. `Apply` is called with its rule and the arrays of state that it
// chose.
template <concepts::Device D, concepts::Scalar T, class Apply>
class UpdateContext {
 public:
  using Device = D;
  using Scalar = T;

  // `state` holds an array of `size` for each of the optimiser's names. `has_state` is whether an
  // earlier update gave it to a rule; PyTorch has no state for a parameter until then.
  UpdateContext(FlatView<D, T> state, Index size, Index step, bool has_state, Questions& asked,
                Apply apply)
      : state_(state),
        size_(size),
        step_(step),
        has_state_(has_state),
        asked_(&asked),
        apply_(apply) {}

  // The number of this update, from 1.
  Index step() const {
    asked_->step = true;
    return step_;
  }

  // By position in the optimiser's `state`. Each starts as zeros.
  FlatView<D, T> state(Index i) const { return state_.slice(i * size_, (i + 1) * size_); }

  // Calls rule(parameter&, gradient, state&...) for every element, in one pass over the memory. An
  // update calls it once.
  template <class Rule, std::same_as<FlatView<D, T>>... State>
  void apply(const Rule& rule, State... state) const {
    apply_(rule, state.data()...);
  }

 private:
  // These two are for the built-in optimisers. The number is for a NumberedRule.
  friend Index expected_step(const UpdateContext& context) { return context.step_; }
  friend bool starts_state(const UpdateContext& context) {
    context.asked_->starts_state = true;
    return !context.has_state_;
  }

  FlatView<D, T> state_;
  Index size_;
  Index step_;
  bool has_state_;
  Questions* asked_;
  Apply apply_;
};

struct NoUpdate {
  void operator()(const auto&...) const {}
};
using AnyUpdateContext = UpdateContext<Cpu, float, NoUpdate>;

}  // namespace detail

namespace concepts {

/// A value with a rate `lr`, the names of its arrays of `state`, any `validate()`, and
/// `update(context)`, which passes its rule to `context.apply`. The built-in ones have `lr`,
/// `state` and `update` public, so that one of your own can hold one and forward to it.
template <class O>
concept Optimizer =
    std::copyable<O> && requires(const O& optimizer, detail::AnyUpdateContext context) {
      { optimizer.lr } -> std::convertible_to<double>;
      { O::state } -> std::convertible_to<std::span<const std::string_view>>;
      optimizer.update(context);
    };

}  // namespace concepts
}  // namespace lamina::inline LAMINA_ISA
