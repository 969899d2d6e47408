// The library's way to the members of a part that only the library calls.
#pragma once

#include <string_view>
#include <type_traits>
#include <utility>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A built-in layer, loss, optimiser, schedule, callback or transform makes such members private and
// says `friend detail::PartAccess;`, which leaves it an aggregate. Users' parts have them public.
//
// Ask through this and never directly: a `requires` takes a private member for a missing one, and
// says nothing. Each function exists only if the member does, by its return type, since compilers
// disagree about who is asking inside a constraint.
struct PartAccess {
  // Only a static member will do. Any other `name` is the user's own business.
  template <class Part>
  static constexpr auto name() -> decltype(std::string_view{*&Part::name}) {
    return std::string_view{Part::name};
  }

  template <class Part, class... Got>
  static constexpr auto requirements() -> decltype(Part::template requirements<Got...>()) {
    return Part::template requirements<Got...>();
  }

  // Both are deduced, since a pack that may still grow cannot be given to an alias template.
  template <class Layer, class... Inputs>
  static auto bound(Layer*, Inputs*...)
      -> std::type_identity<typename Layer::template Bound<Inputs...>>;

  // Whether there is a `Bound` at all, whatever it takes.
  template <template <class...> class>
  struct Template;
  template <class Layer>
  static auto any_bound() -> Template<Layer::template Bound>*;

  // A built-in layer's own type, even when it is reached through a type derived from it.
  template <class Layer>
  static auto spelling() -> typename Layer::Spelling*;

  template <class Part, class Keep>
  static auto fields(Part& part, Keep keep) -> decltype(void(part.fields(std::move(keep)))) {
    part.fields(std::move(keep));
  }

  template <class Part>
  static auto validate(const Part& part) -> decltype(void(part.validate())) {
    part.validate();
  }

  // A transform's settings must suit its input too.
  template <class In, class Part>
  static auto validate_for(const Part& part) -> decltype(void(part.template validate<In>())) {
    part.template validate<In>();
  }

  // Of a schedule or a callback.
  template <class Part>
  static auto state() -> std::type_identity<typename Part::State>;

  template <class Part, class Settings, class Event>
  static auto adjust(Part& part, Settings& settings, const Event& event)
      -> decltype(void(part.adjust(settings, event))) {
    part.adjust(settings, event);
  }
  template <class Part, class Event>
  static auto on_fit_begin(Part& part, const Event& event)
      -> decltype(void(part.on_fit_begin(event))) {
    part.on_fit_begin(event);
  }
  template <class Part, class Event>
  static auto on_step_end(Part& part, const Event& event)
      -> decltype(void(part.on_step_end(event))) {
    part.on_step_end(event);
  }
  template <class Part, class Event>
  static auto on_epoch_end(Part& part, const Event& event)
      -> decltype(void(part.on_epoch_end(event))) {
    part.on_epoch_end(event);
  }
  template <class Part, class Event>
  static auto on_checkpoint(Part& part, const Event& event)
      -> decltype(void(part.on_checkpoint(event))) {
    part.on_checkpoint(event);
  }
  template <class Part, class Event>
  static auto on_fit_end(Part& part, const Event& event) -> decltype(void(part.on_fit_end(event))) {
    part.on_fit_end(event);
  }
};

template <class Part>
constexpr std::string_view name_of(std::string_view otherwise) {
  if constexpr (requires { PartAccess::name<Part>(); }) return PartAccess::name<Part>();
  return otherwise;
}

// Throws if the part has a `validate()` that finds a bad setting.
template <class Part>
void validate_part([[maybe_unused]] const Part& part) {
  if constexpr (requires { PartAccess::validate(part); }) PartAccess::validate(part);
}

}  // namespace lamina::inline LAMINA_ISA::detail
