// Tests the activations that only inference fuses into a convolution. Training does not fuse them,
// so its forward pass is the reference.
#include <algorithm>
#include <cstdint>

#include "lamina/generate/predictor.hpp"
#include "lamina/layers/layers.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/layer_call.hpp"
#include "lamina/trace/functions/functions.hpp"
#include "lamina/trace/grad.hpp"
#include "support/catch.hpp"
#include "support/models.hpp"
#include "support/threads.hpp"

namespace fused_activations_test {
using namespace lamina;

enum class Case : std::uint8_t {
  silu,
  silu_layer,
  hardswish,
  relu6,
  other_clamp,
  read_twice,
  grad
};

// The case is chosen at run time, so that all of them compile one type of model.
inline Case chosen = Case::silu;

template <class X>
X activated(X x) {
  if (chosen == Case::silu) return silu(x);
  if (chosen == Case::silu_layer) return layer<"silu", SiLU>(x);
  if (chosen == Case::hardswish) return hardswish(x);
  if (chosen == Case::relu6) return clamp(x, 0, 6);
  if (chosen == Case::other_clamp) return clamp(x, 0, 1);
  const auto y = silu(x);
  return chosen == Case::read_twice ? y + x : y + grad(y, x);
}

// The convolutions use the direct, depthwise, grouped, Winograd and GEMM algorithms, and threads
// divide the filters of the fifth.
struct Network {
  static auto forward(auto x) {
    const auto a = activated(layer<"a", Conv2d<36, 1>>(x * 8));
    const auto b = activated(layer<"b", Conv2d<36, 3, Padding<1>, Groups<36>>>(a));
    const auto c = activated(layer<"c", Conv2d<32, 1, Groups<2>>>(b));
    const auto d = activated(layer<"d", Conv2d<32, 3, Padding<1>>>(c));
    const auto e = activated(layer<"e", Conv2d<203, 4, Stride<4>>>(d));
    const auto f = activated(layer<"f", Conv2d<21, 3>>(e * 16));
    return cat<1>(flatten<1>(a), flatten<1>(e), flatten<1>(f));
  }
};

using Picture = Shape<3, 12, 12>;

TEST_CASE("Inference fuses SiLU, hardswish and ReLU6 into every kind of convolution") {
  using enum Case;
  const support::ScopedThreads threads{2};
  const auto x = support::random_batch<Picture>(2);
  for (const Case each : {silu, silu_layer, hardswish, relu6, other_clamp, read_twice, grad}) {
    INFO("case " << static_cast<int>(each));
    chosen = each;
    Model<Network, Picture> model;
    const auto is_fused = [](const detail::Operation& operation) {
      return operation.bindings.activation != detail::Activation::none;
    };
    const auto& operations = detail::Access::plans(model).inference.forward;
    CHECK(std::ranges::count_if(operations, is_fused) == (each <= relu6 ? 6 : 0));
    const auto pass = model.forward(x);
    CHECK(support::distance(model.predict(x), pass.output()) < 1e-4);
    Predictor predictor{model, {.threads = 2}};
    CHECK(support::distance(predictor(x[1]), pass.output()[1]) < 1e-4);
  }
}

}  // namespace fused_activations_test
