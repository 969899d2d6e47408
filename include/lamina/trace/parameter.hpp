// Defines what a `forward` asks of the model that it is part of: its parameters and buffers, and
// whether it is being traced for training.
#pragma once

#include <cmath>
#include <string_view>

#include "lamina/ops/initialisers.hpp"
#include "lamina/trace/value.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail::trace {

// Returns whether a name can be part of a tensor's name: one or more words, with dots between them.
constexpr bool is_valid_path(std::string_view name) {
  return !name.empty() && name.front() != '.' && name.back() != '.' &&
         name.find("..") == std::string_view::npos && name.find('*') == std::string_view::npos;
}

// Declares a tensor whose initial values come from `initialiser`, and returns it.
LAMINA_LAZY Handle declare_tensor(Parameter spec, const AnyInitialiser& initialiser) {
  Tracer& tracer = Tracer::current(spec.role == Parameter::Role::trained ? "parameter" : "buffer");
  const std::string name = join_path(tracer.writer.path(), spec.name);
  const AnyInitialiser scaled = scaled_for(spec.shape.values(), initialiser);
  double centre = 0;
  if (scaled.is_normal) {
    sampler_for<float>(scaled.normal, name);
    spec.value = scaled.normal.mean;
    spec.deviation = scaled.normal.std;
  } else if (scaled.uniform.a == scaled.uniform.b) {
    spec.value = scaled.uniform.a;
  } else {
    sampler_for<float>(scaled.uniform, name);
    spec.fan_in = 1;
    spec.gain = (scaled.uniform.b - scaled.uniform.a) / 2;
    centre = scaled.uniform.a + spec.gain;
  }
  return tracer.handle_of(tracer.tensor(spec, centre));
}

template <concepts::StaticShape S>
using TensorValue = Traced<S, ElementType::real, AnyTarget>;

template <Name Path, Initialiser Init, Index... Extents>
TensorValue<Shape<Extents...>> named_tensor(Shape<Extents...> /*shape*/, const Init& initialiser,
                                            Parameter::Role role) {
  constexpr bool valid_name = is_valid_path(Path.letters);
  constexpr bool has_fans = sizeof...(Extents) >= 2 || !(Kaiming<Init> || Xavier<Init>);
  static_assert(valid_name, "a parameter needs a name such as \"gate.weight\", with no *");
  static_assert(sizeof...(Extents) <= 6, "a parameter can have six axes at most");
  static_assert(has_fans, "Kaiming and Xavier need a parameter with two or more axes");
  const Parameter spec{
      .name = Path.letters, .shape = std::initializer_list<Index>{Extents...}, .role = role};
  return Handles::make<TensorValue<Shape<Extents...>>>(
      declare_tensor(spec, erase_initialiser(initialiser)));
}

}  // namespace detail::trace

/// Returns a trained tensor of the present layer, which has no batch axis. Its name in the model is
/// the layer's path and then `Path`. The initialiser is one of those that `initialize` takes, such
/// as `Normal{.std = 0.02}`. A name that is used twice gives the same tensor. The model's
/// constructor throws if its shape or its initialiser differs, or if a setting is out of range.
template <detail::Name Path, concepts::StaticShape S, detail::Initialiser Init>
detail::trace::TensorValue<S> parameter(const Init& initialiser) {
  return detail::trace::named_tensor<Path>(S{}, initialiser, Parameter::Role::trained);
}

/// Returns a tensor as `parameter` does, except that it is saved and loaded but never trained.
template <detail::Name Path, concepts::StaticShape S, detail::Initialiser Init>
detail::trace::TensorValue<S> buffer(const Init& initialiser) {
  return detail::trace::named_tensor<Path>(S{}, initialiser, Parameter::Role::buffer);
}

/// Inside a `forward`, returns whether the model is in training mode. A network that calls it is
/// traced once for each mode. Throws if it is called anywhere else.
LAMINA_LAZY bool is_training() {
  return detail::trace::Tracer::current("is_training").is_training();
}

}  // namespace lamina::inline LAMINA_ISA
