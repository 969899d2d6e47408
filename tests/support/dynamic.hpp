// Compares a model that has dynamic extents with one of the same network that has static ones.
#pragma once

#include <concepts>
#include <cstddef>
#include <tuple>
#include <type_traits>

#include "lamina/model/model.hpp"
#include "lamina/model/standardized.hpp"
#include "lamina/ops/random.hpp"
#include "support/catch.hpp"
#include "support/device.hpp"
#include "support/recording.hpp"

namespace support {

// Appends the elements of a tensor, or of each tensor of a tuple.
inline void append_elements(parity::Elements& all, const lamina::concepts::Tensors auto& tensors) {
  lamina::detail::unpack(tensors, [&](const auto&... each) {
    for (const parity::Elements& more : {parity::values_of(each).elements...}) {
      all.insert(all.end(), more.begin(), more.end());
    }
  });
}

// Returns a batch's outputs in both modes, and the gradients of the parameters and of the first
// input. The outputs serve as their own gradients. The model is a copy, so its dropout masks are
// those of its first pass.
template <lamina::concepts::Model M>
parity::Elements results_of(M model, const lamina::concepts::Tensors auto& x) {
  lamina::detail::invent_missing_statistics(lamina::detail::Access::core(model));
  parity::Elements all;
  auto pass = model.forward(x, {.input_gradient = true});
  model.backward(pass, pass.output());
  append_elements(all, pass.output());
  append_elements(all, pass.input_gradient());
  append_elements(all, model.gradients());
  append_elements(all, model.predict(x));
  return all;
}

// Returns three random samples of this shape.
template <lamina::concepts::StaticShape S>
lamina::Batch<S> random_batch() {
  lamina::Batch<S> x(3);
  lamina::fill_normal(x, lamina::Seed{1});
  return x;
}

// Checks that a new model gives exactly the results of one that is made for the static input `In`.
template <lamina::concepts::Input In, lamina::concepts::Model M>
void check_equals_static(const M& model, const lamina::concepts::Tensors auto& x) {
  const lamina::Model<typename M::Network, In, Tested> fixed{model.seed()};
  CHECK(results_of(model, x) == results_of(fixed, x));
}

template <lamina::concepts::StaticShape In, lamina::concepts::Model M>
void check_equals_static(const M& model) {
  check_equals_static<In>(model, random_batch<In>());
}

}  // namespace support
