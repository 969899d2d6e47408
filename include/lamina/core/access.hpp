// Lets the library call the members of a "part" that users are not meant to call. A part is a
// layer, loss, optimiser, schedule, callback or transform, whether built in or written by a user.
//
// Whatever the manual shows must stay in later releases, so everything else is private or in
// `lamina::detail`. A built-in part therefore keeps private what only the library calls:
// `requirements`, `Bound`, `fields`, `validate` and a callback's hooks. Members that a user's part
// may forward to stay public: a loss's `compute`, and an optimiser's `lr`, `state` and `update`.
#pragma once

#include <string_view>
#include <type_traits>
#include <utility>

#include "lamina/core/platform/compiler.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Forwards calls to a part's members, even to private ones. A built-in part declares
// `friend detail::PartAccess;`, which does not stop it from being an aggregate. A user's part makes
// the same members public.
//
// Always test for a member through this class, as in `requires { PartAccess::validate(part); }`. A
// direct test would silently treat a private member as a missing one. Each function drops out of
// overload resolution if the part lacks the member. It does so through its return type and not a
// constraint, because compilers disagree about whose access rights apply inside a constraint.
struct PartAccess {
  // Returns the part's name for messages. Only a static `name` counts, since a user's part may have
  // an ordinary member of that name for its own purposes.
  template <class Part>
  static constexpr auto name() -> decltype(std::string_view{*&Part::name}) {
    return std::string_view{Part::name};
  }

  // Returns the result of the part's compile-time checks (see requirement.hpp) on `Got`, such as
  // the shapes of a layer's inputs.
  template <class Part, class... Got>
  static constexpr auto requirements() -> decltype(Part::template requirements<Got...>()) {
    return Part::template requirements<Got...>();
  }

  // Names `Layer::Bound<Inputs...>`, the layer's implementation for those inputs, in the return
  // type. The types are deduced from pointers, because an explicitly given pack could still be
  // extended by deduction, and such a pack cannot be passed to `Bound` if that is an alias
  // template.
  template <class Layer, class... Inputs>
  static auto bound(Layer*, Inputs*...)
      -> std::type_identity<typename Layer::template Bound<Inputs...>>;

  // `any_bound<Layer>()` is well-formed if the layer has a `Bound` template, whatever its
  // arguments.
  template <template <class...> class>
  struct Template;
  template <class Layer>
  static auto any_bound() -> Template<Layer::template Bound>*;

  // Names a built-in layer's own type, even if `Layer` is a user's class that derives from it.
  // Checkpoints store the template arguments of that type.
  template <class Layer>
  static auto spelling() -> typename Layer::Spelling*;

  // Has the part call `keep(name, member)` for each member that a checkpoint stores.
  template <class Part, class Keep>
  static auto fields(Part& part, Keep keep) -> decltype(void(part.fields(std::move(keep)))) {
    part.fields(std::move(keep));
  }

  // Has the part check its settings, and throw if one is invalid.
  template <class Part>
  static auto validate(const Part& part) -> decltype(void(part.validate())) {
    part.validate();
  }

  // Has a transform check its settings against the input type `In`, such as its number of channels.
  template <class In, class Part>
  static auto validate_for(const Part& part) -> decltype(void(part.template validate<In>())) {
    part.template validate<In>();
  }

  // Names the type that holds the running state of a schedule or a callback.
  template <class Part>
  static auto state() -> std::type_identity<typename Part::State>;

  // The remaining functions call the hooks of a schedule or a callback.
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

// Returns the part's static `name`, or `otherwise` if it has none.
template <class Part>
constexpr std::string_view name_of(std::string_view otherwise) {
  if constexpr (requires { PartAccess::name<Part>(); }) return PartAccess::name<Part>();
  return otherwise;
}

// Calls the part's `validate()`, if it has one. That function throws if a setting is invalid.
template <class Part>
void validate_part([[maybe_unused]] const Part& part) {
  if constexpr (requires { PartAccess::validate(part); }) PartAccess::validate(part);
}

}  // namespace lamina::inline LAMINA_ISA::detail
