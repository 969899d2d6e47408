// Schedules and callbacks that are chosen at run time, as a std::optional or a std::variant.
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
concept Hooked = concepts::Callback<E> || concepts::Schedule<E, O>;

// How many schedules and callbacks E is a choice of. It is 0 for anything else.
template <class E, class O>
inline constexpr std::size_t choices_in = 0;
template <class E, class O>
  requires Hooked<E, O>
inline constexpr std::size_t choices_in<std::optional<E>, O> = 1;
template <class... E, class O>
  requires(Hooked<E, O> && ...)
inline constexpr std::size_t choices_in<std::variant<E...>, O> = sizeof...(E);

template <class E, class O>
concept FitExtra = Hooked<E, O> || Validates<E> || (choices_in<std::remove_cvref_t<E>, O> > 0) ||
                   std::same_as<std::remove_cvref_t<E>, Checkpoint>;

// Null unless that alternative is the chosen one.
template <std::size_t Alternative>
auto* if_chosen(auto& choice) {
  if constexpr (requires { choice.has_value(); }) {
    return choice ? &*choice : nullptr;
  } else {
    return std::get_if<Alternative>(&choice);
  }
}

// An argument of `fit` during one run. A choice acts exactly as what it holds, so a checkpoint
// cannot tell them apart.
template <class Extra, concepts::Optimizer O, class Run, Saved What,
          class = std::make_index_sequence<choices_in<std::remove_const_t<Extra>, O>>>
class CallbackSlot;

template <class Extra, concepts::Optimizer O, class Run, Saved What>
class CallbackSlot<Extra, O, Run, What, std::index_sequence<>> {
 public:
  explicit CallbackSlot(Extra& extra) : active_(extra) {}

  void visit(const auto& visitor) { visitor(active_); }

 private:
  ActiveCallback<Extra, O, Run, What> active_;
};

template <class Choice, concepts::Optimizer O, class Run, Saved What, std::size_t... Each>
class CallbackSlot<Choice, O, Run, What, std::index_sequence<Each...>> {
 public:
  explicit CallbackSlot(Choice& choice) {
    const auto start = [](auto& active, auto* extra) {
      if (extra != nullptr) active.emplace(*extra);
    };
    (start(std::get<Each>(active_), if_chosen<Each>(choice)), ...);
  }

  void visit(const auto& visitor) {
    const auto one = [&](auto& active) {
      if (active) visitor(*active);
    };
    (one(std::get<Each>(active_)), ...);
  }

 private:
  template <std::size_t Alternative>
  using Held = std::remove_pointer_t<decltype(if_chosen<Alternative>(std::declval<Choice&>()))>;

  std::tuple<std::optional<ActiveCallback<Held<Each>, O, Run, What>>...> active_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
