// Defines what an optimiser is, and how the trainer calls one.
//
// An optimiser is a plain struct of settings, and the trainer owns its state, such as the momentum.
// At each step the trainer calls `update(context)`. That builds an "update rule", a small functor
// that updates one element, and passes it to `context.apply`. Parameters, gradients and each array
// of state are flat, so one kernel runs the rule over many tensors.
//
// A built-in optimiser also has these private members, which the library reaches through
// `PartAccess`:
//
// - `name` and `fields(keep)` list the optimiser and its settings for a checkpoint.
// - `validate()` throws if a setting is out of range.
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

// A built-in rule declares the type `OnLanes`, to say that it takes plain numbers and SIMD vectors.
// Any other rule is given dual numbers (see AsDual).
template <class Rule>
concept RuleOnLanes = requires { typename Rule::OnLanes; };

// Holds for a built-in rule that depends on the step count, as those of Adam and Adagrad do. A
// batch whose labels are all ignored makes no update, but with a GPU the host learns that only
// after it has queued later steps. The device therefore counts such batches, and corrects the
// rule's count by calling `set_step`.
template <class Rule>
concept RuleWithStepCount = RuleOnLanes<Rule> && requires(Rule rule) { rule.set_step(rule.step); };

// Presents a number or SIMD vector to a user's rule as a dual number, and writes the value back at
// the end of the expression. Nothing reads the derivative. The point is that argument-dependent
// lookup finds functions such as `where` and `sigmoid` for a dual number, but would not for the
// plain float that a GPU thread has.
template <Lanes V>
struct AsDual {
  LAMINA_HOST_DEVICE explicit AsDual(V& lanes) : original(&lanes), dual(lanes, V(0)) {}
  LAMINA_HOST_DEVICE ~AsDual() { *original = dual.value(); }
  AsDual(const AsDual&) = delete;
  AsDual& operator=(const AsDual&) = delete;

  LAMINA_HOST_DEVICE Dual<V>& operator*() { return dual; }

  V* original;
  Dual<V> dual;
};

// Holds the factor that turns summed gradients into their mean, including any clipping. It is split
// into two factors, since the whole may overflow or underflow in the model's scalar type.
struct GradientScale {
  double first = 1;
  double second = 1;
};

// This is the update kernel. It scales the summed gradient to the mean in place, and then runs the
// rule.
template <class Rule, concepts::Scalar T>
struct WithMeanGradient {
  LAMINA_HOST_DEVICE WithMeanGradient(const Rule& update_rule, GradientScale scale)
      : rule(update_rule),
        first(static_cast<T>(scale.first)),
        second(static_cast<T>(scale.second)) {}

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

// Records whether an optimiser asked for the step count, and whether it asked if its state is new.
// Its rule depends on the answers, so the trainer may have to wait for a GPU's earlier steps before
// it can give them.
struct OptimizerQueries {
  bool step = false;
  bool starts_state = false;
};

// An optimiser's `update` is given this context. The trainer supplies `Apply`, which is called with
// the rule and with pointers to the arrays of state that the optimiser chose.
template <concepts::Device D, concepts::Scalar T, class Apply>
class UpdateContext {
 public:
  using Device = D;
  using Scalar = T;

  // `state` holds an array of `size` elements for each name in the optimiser's `state`. `has_state`
  // says whether an earlier update has passed that state to a rule. It mirrors PyTorch, which has
  // no state for a parameter until then.
  UpdateContext(FlatView<D, T> state, Index size, Index step, bool has_state,
                OptimizerQueries& asked, Apply apply)
      : state_(state),
        size_(size),
        step_(step),
        has_state_(has_state),
        asked_(&asked),
        apply_(apply) {}

  // Returns the number of this update, counted from 1.
  Index step() const {
    asked_->step = true;
    return step_;
  }

  // Returns the array for entry i of the optimiser's `state`. Each array starts as zeros.
  FlatView<D, T> state(Index i) const { return state_.slice(i * size_, (i + 1) * size_); }

  // Calls rule(parameter&, gradient, state&...) for every element, in one pass over the memory. An
  // optimiser's `update` must call this once.
  template <class Rule, std::same_as<FlatView<D, T>>... State>
  void apply(const Rule& rule, State... state) const {
    apply_(rule, state.data()...);
  }

 private:
  // Returns the step count for a built-in rule with `set_step`. Unlike `step()`, it never makes the
  // host wait for a GPU, since the device corrects the count.
  friend Index expected_step(const UpdateContext& context) { return context.step_; }
  // Tells a built-in optimiser whether this is the first update that uses its state.
  friend bool starts_state(const UpdateContext& context) {
    context.asked_->starts_state = true;
    return !context.has_state_;
  }

  FlatView<D, T> state_;
  Index size_;
  Index step_;
  bool has_state_;
  OptimizerQueries* asked_;
  Apply apply_;
};

struct NoUpdate {
  void operator()(const auto&...) const {}
};
// The `Optimizer` concept tries `update` on this arbitrary context.
using AnyUpdateContext = UpdateContext<Cpu, float, NoUpdate>;

}  // namespace detail

namespace concepts {

/// An optimiser is a copyable value with a learning rate `lr`, a static list `state` that names its
/// arrays of state, and a function `update(context)`, which passes its update rule to
/// `context.apply`. It may also have `validate()`. The built-in optimisers make `lr`, `state` and
/// `update` public, so that your own can hold one and forward to it.
template <class O>
concept Optimizer =
    std::copyable<O> && requires(const O& optimizer, detail::AnyUpdateContext context) {
      { optimizer.lr } -> std::convertible_to<double>;
      { O::state } -> std::convertible_to<std::span<const std::string_view>>;
      optimizer.update(context);
    };

}  // namespace concepts
}  // namespace lamina::inline LAMINA_ISA
