#pragma once

#include <concepts>

#include "lamina/core/input.hpp"
#include "lamina/core/random.hpp"

namespace lamina::inline LAMINA_ISA::concepts {

/// A `lamina::Model`. The library also reaches one through `detail::Access`, so this is for
/// constraining your own templates, not for writing another kind of model.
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
