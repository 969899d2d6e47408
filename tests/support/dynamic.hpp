// Compares a model that has dynamic extents with a static model of the same network, and with
// PyTorch.
#pragma once

#include <string_view>

#include "support/catch.hpp"
#include "support/models.hpp"
#include "support/recording.hpp"

namespace support {

// Returns a batch's outputs in both modes, and the gradients of the parameters and of the first
// input. The outputs serve as their own gradients. The model is a copy, so its dropout masks are
// those of its first pass.
template <lamina::concepts::Model M>
Elements results_of(M model, const lamina::concepts::Tensors auto& x) {
  lamina::detail::invent_missing_statistics(lamina::detail::Access::core(model));
  auto pass = model.forward(x, {.input_gradient = true});
  model.backward(pass, pass.output());
  Elements all = elements(model.gradients());
  for (const Elements& more :
       {elements(pass.output()), elements(pass.input_gradient()), elements(model.predict(x))}) {
    all.insert(all.end(), more.begin(), more.end());
  }
  return all;
}

// Checks that a new model gives exactly the results of one that is made for the static input `In`.
template <lamina::concepts::Input In, lamina::concepts::Model M>
void check_equals_static(const M& model, const lamina::concepts::Tensors auto& x) {
  const TestModel<typename M::Network, In, typename M::Scalar> fixed{model.seed()};
  CHECK(results_of(model, x) == results_of(fixed, x));
}

// Loads a case's weights into a model that may have run other sizes, and checks its outputs in both
// modes and its gradients. `read(recording)` returns the case's inputs.
template <lamina::concepts::Model M>
void check_pytorch_case(M& model, std::string_view name, const auto& read) {
  using lamina::detail::Access;
  parity::Recording pytorch{name, lamina::detail::dtype_of<typename M::Scalar>};
  pytorch.load(Access::entries(model), Access::state(model));
  const auto x = read(pytorch);
  pytorch.expect("prediction", parity::values_of(model.predict(x)));
  model.zero_grad();
  auto pass = model.forward(x, {.input_gradient = true});
  pytorch.expect("output", parity::values_of(pass.output()));
  model.backward(pass, pytorch.get<lamina::Batch<typename M::Output>>("y"));
  pytorch.expect("input_gradient", parity::values_of(pass.input_gradient()));
  pytorch.expect_gradients(Access::entries(model), Access::state(model));
  pytorch.expect_nothing_else();
}

}  // namespace support
