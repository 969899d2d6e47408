#pragma once

#include <concepts>

#include "lamina/core/input.hpp"
#include "lamina/core/random.hpp"

namespace lamina::concepts {

/// A `lamina::Model`, or anything else that keeps its parameters in one flat array and trains in
/// passes.
template <class M>
concept Model = Input<typename M::Input> && StaticShape<typename M::Output> &&
                Device<typename M::Device> && Scalar<typename M::Scalar> &&
                std::default_initializable<typename M::Pass> && requires(M& model) {
                  { model.parameters() } -> Tensor;
                  { model.gradients() } -> Tensor;
                  { model.seed() } -> std::same_as<Seed>;
                };

}  // namespace lamina::concepts
