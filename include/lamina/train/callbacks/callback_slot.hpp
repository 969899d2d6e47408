// Lets a program choose a schedule or a callback at run time, by passing `fit` a `std::optional` or
// a `std::variant` of them. Such an argument is called a "choice" here.
#pragma once

#include <cstddef>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

#include "lamina/train/callbacks/callback.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <class E, class O>
concept CallbackOrSchedule = concepts::Callback<E> || concepts::Schedule<E, O>;

// This is the number of schedules and callbacks that the choice E can hold: 1 for an optional, and
// the number of alternatives for a variant. It is 0 if E is not a choice.
template <class E, class O>
inline constexpr std::size_t alternative_count = 0;
template <class E, class O>
  requires CallbackOrSchedule<E, O>
inline constexpr std::size_t alternative_count<std::optional<E>, O> = 1;
template <class... E, class O>
  requires(CallbackOrSchedule<E, O> && ...)
inline constexpr std::size_t alternative_count<std::variant<E...>, O> = sizeof...(E);

// Holds for everything that `fit` accepts after its options, when the optimiser is O.
template <class E, class O>
concept FitExtra = CallbackOrSchedule<E, O> || Validates<E> ||
                   (alternative_count<std::remove_cvref_t<E>, O> > 0) ||
                   std::same_as<std::remove_cvref_t<E>, Checkpoint>;

// Returns a pointer to one alternative of an optional or a variant, or null if the choice does not
// hold that alternative.
template <std::size_t Alternative>
auto* if_chosen(auto& choice) {
  if constexpr (requires { choice.has_value(); }) {
    return choice ? &*choice : nullptr;
  } else {
    return std::get_if<Alternative>(&choice);
  }
}

// Holds the `ActiveCallback` for one argument of `fit` during a run. `visit(visitor)` calls the
// visitor with it, or does nothing if the argument is an empty optional. A choice acts exactly like
// the value that it holds, so a checkpoint cannot tell the two apart.
template <class Extra, concepts::Optimizer O, class Run, Saved What,
          class = std::make_index_sequence<alternative_count<std::remove_const_t<Extra>, O>>>
class CallbackSlot;

// This specialisation is for a plain schedule or callback.
template <class Extra, concepts::Optimizer O, class Run, Saved What>
class CallbackSlot<Extra, O, Run, What, std::index_sequence<>> {
 public:
  explicit CallbackSlot(Extra& extra) : active_(extra) {}

  void visit(const auto& visitor) { visitor(active_); }

 private:
  ActiveCallback<Extra, O, Run, What> active_;
};

// This specialisation is for a choice. It has room for every alternative, and fills at most one.
template <class Choice, concepts::Optimizer O, class Run, Saved What, std::size_t... Alternatives>
class CallbackSlot<Choice, O, Run, What, std::index_sequence<Alternatives...>> {
 public:
  explicit CallbackSlot(Choice& choice) {
    const auto start = [](auto& active, auto* extra) {
      if (extra != nullptr) active.emplace(*extra);
    };
    (start(std::get<Alternatives>(active_), if_chosen<Alternatives>(choice)), ...);
  }

  void visit(const auto& visitor) {
    const auto visit_if_chosen = [&](auto& active) {
      if (active) visitor(*active);
    };
    (visit_if_chosen(std::get<Alternatives>(active_)), ...);
  }

 private:
  template <std::size_t Alternative>
  using Held = std::remove_pointer_t<decltype(if_chosen<Alternative>(std::declval<Choice&>()))>;

  std::tuple<std::optional<ActiveCallback<Held<Alternatives>, O, Run, What>>...> active_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
