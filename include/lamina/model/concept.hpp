// `concepts::Model` constrains the functions that take a model. It has a file of its own so that
// they need not include the definition of `Model`.
#pragma once

#include <concepts>

#include "lamina/core/input.hpp"
#include "lamina/core/random.hpp"

namespace lamina::inline LAMINA_ISA::concepts {

/// Any `lamina::Model` satisfies this concept. Use it to constrain your own templates. It does not
/// let you write another kind of model, because the library also uses a model's private members.
template <class M>
concept Model = Input<typename M::Input> && detail::FieldOrTuple<typename M::Output> &&
                Device<typename M::Device> && detail::ModelScalar<typename M::Scalar> &&
                std::default_initializable<typename M::Pass> && requires(M& model) {
                  { model.parameters() } -> Tensor;
                  { model.gradients() } -> Tensor;
                  model.zero_grad();
                  { model.seed() } -> std::same_as<Seed>;
                };

}  // namespace lamina::inline LAMINA_ISA::concepts
