// Convolutions, pools and upsampling on images and sequences whose size is dynamic. The names of
// recordings are cases of tests/interop/cases/dynamic_images.py.
#include <algorithm>
#include <random>
#include <string_view>
#include <utility>

#include "support/catch.hpp"
#include "support/models.hpp"
#include "support/recording.hpp"

namespace dynamic_images_test {

using namespace lamina;
using support::Tested;
using support::TestModel;

using AnyImage = Shape<2, dynamic, dynamic>;
using Images = Batch<AnyImage, Tested>;

using EveryLayer = Sequential<
    Conv2d<4, Extent{2, 3}, SamePadding>, Tanh, MaxPool2d<3, Stride<2>, Padding<1>, CeilMode>,
    ConvTranspose2d<2, 3, Stride<2>, Padding<Extent{2, 1}>, OutputPadding<Extent{1, 0}>, Groups<2>>,
    LocalResponseNorm<2, Alpha<0.5>>,
    AvgPool2d<Extent{2, 3}, Stride<2>, Padding<Extent{0, 1}>, CeilMode>,
    Upsample<Extent{2, 3}, BilinearMode, AlignCorners>, AdaptiveAvgPool2d<Extent{3, 1}>>;

struct WithSlope {
  static auto forward(auto x) { return grad(square(layer<"net", EveryLayer>(x)), x); }
};

struct UNet {
  static auto forward(auto x) {
    const auto outer = tanh(layer<"outer", Conv2d<3, 3, Padding<1>>>(x));
    const auto halved = layer<"halve", MaxPool2d<2>>(outer);
    const auto inner = tanh(layer<"inner", Conv2d<3, 3, Padding<1>>>(halved));
    const auto bottom = layer<"quarter", AvgPool2d<2>>(inner);
    const auto joined = cat<1>(inner, layer<"up", ConvTranspose2d<2, 2, Stride<2>>>(bottom));
    const auto enlarged = interpolate_as(joined, outer, {.mode = Interpolation::bilinear});
    return layer<"head", Conv2d<1, 1>>(cat<1>(outer, enlarged));
  }
};

struct Sequence {
  using Tied = Graph<Node<"encode", Conv1d<3, 2, Dilation<2>>>, Node<"code", Tanh>,
                     Node<"decode", Transposed<"encode">>, Node<"pool", MaxPool1d<2>>,
                     Node<"repeat", Upsample<3>>>;

  static auto forward(auto x) {
    const auto longer = interpolate<ScaleFactor<3, 2>>(x, {.mode = Interpolation::linear});
    const auto filtered = conv1d<Stride<2>>(longer, parameter<"taps", Shape<2, 2, 3>>(Normal{}));
    const auto y =
        layer<"tied", Tied>(interpolate<ScaleFactor<2>>(interpolate<ScaleFactor<5, 2>>(filtered)));
    const auto trend = layer<"trend", AdaptiveAvgPool1d<2>>(y);
    return y + interpolate_as(trend, y, {.mode = Interpolation::linear, .align_corners = true});
  }
};

// Compares the output and all the gradients with those of a recording, whatever its size.
template <class M>
void compare_with_pytorch(M& model, std::string_view name) {
  parity::Recording pytorch{name, detail::DType::f32};
  const auto& entries = detail::Access::entries(model);
  pytorch.load(entries, detail::Access::state(model));
  const auto x = pytorch.get<Batch<typename M::Input, Tested>>("x");
  pytorch.expect("output", parity::values_of(model.predict(x)), "predict");
  model.zero_grad();
  auto pass = model.forward(x, {.input_gradient = true});
  pytorch.expect("output", parity::values_of(pass.output()));
  model.backward(pass, pytorch.get<Batch<typename M::Output, Tested>>("y"));
  pytorch.expect("input_gradient", parity::values_of(pass.input_gradient()));
  pytorch.expect_gradients(entries, detail::Access::state(model));
  pytorch.expect_nothing_else();
}

TEST_CASE("The image layers match PyTorch at any size", "[pytorch]") {
  TestModel<EveryLayer, AnyImage> model;
  compare_with_pytorch(model, "dynamic_images/every_odd");
  compare_with_pytorch(model, "dynamic_images/every_small");
  CHECK(model.predict(Images(0, 0, 0)).size() == 0);
  CHECK_THROWS_WITH(
      model.predict(Images(1, 1, 5)),
      Contains("ConvTranspose2d (layer \"3\") needs a height of at least 2, but got 1"));
}

TEST_CASE("grad differentiates the image layers at any size", "[pytorch]") {
  TestModel<WithSlope, AnyImage> model;
  compare_with_pytorch(model, "dynamic_images/slope_small");
  compare_with_pytorch(model, "dynamic_images/slope_even");
}

TEST_CASE("A U-Net takes the sizes that PyTorch's does, and refuses the others", "[pytorch]") {
  TestModel<UNet, AnyImage> model;
  compare_with_pytorch(model, "dynamic_images/unet_even");
  CHECK_THROWS_WITH(model.predict(Images(1, 10, 8)),
                    Contains("cat needs extents that agree, but got 5 and 4"));
  CHECK_THROWS_WITH(
      model.predict(Images(1, 8, 3)),
      Contains("AvgPool2d (layer \"quarter\") needs a width of at least 2, but got 1"));
  CHECK_THROWS_WITH(
      model.predict(Images(1, 1, 8)),
      Contains("MaxPool2d (layer \"halve\") needs a height of at least 2, but got 1"));
  compare_with_pytorch(model, "dynamic_images/unet_odd");
}

TEST_CASE("Convolution and interpolation match PyTorch at any length", "[pytorch]") {
  TestModel<Sequence, Shape<2, dynamic>> model;
  compare_with_pytorch(model, "dynamic_images/sequence_short");
  compare_with_pytorch(model, "dynamic_images/sequence_long");
  CHECK_THROWS_WITH(model.predict(Batch<Shape<2, dynamic>, Tested>(1, 1)),
                    Contains("conv1d needs a length of at least 3, but got 1"));
}

// Returns the output, the input's gradient and the parameters' gradients, one after the other.
template <class M>
support::Elements results_of(M& model, const concepts::Tensor auto& x) {
  model.zero_grad();
  auto pass = model.forward(x, {.input_gradient = true});
  support::Elements all = support::elements(pass.output());
  model.backward(pass, pass.output());
  for (const double each : support::elements(pass.input_gradient())) all.push_back(each);
  for (const double each : support::elements(model.gradients())) all.push_back(each);
  return all;
}

TEST_CASE("A network of dynamic size gives the results of the static one") {
  using Net = Sequential<Conv2d<3, 3, Stride<2>>, ReLU, MaxPool2d<2, Stride<1>>,
                         Upsample<2, BilinearMode>, LocalResponseNorm<2, Alpha<0.5>, WithinMap>>;
  TestModel<Net, AnyImage> any;
  const auto check = [&]<class Size>(Size /*size*/) {
    TestModel<Net, Size> fixed;
    const auto x = support::random_batch<Size>(3);
    CHECK(support::distance(results_of(any, x), results_of(fixed, x)) < 1e-5);
  };
  check(Shape<2, 5, 6>{});
  check(Shape<2, 12, 9>{});
}

TEST_CASE("A Predictor's weights and memory serve every size up to the largest") {
  // The first layer takes Winograd's algorithm only for the larger of these sizes.
  using Wide = Shape<16, dynamic, dynamic>;
  const Model<Sequential<Conv2d<16, 3, Padding<1>>, ReLU, ConvTranspose2d<3, 3>>, Wide> model;
  Predictor predictor{model, {.max_extent = 24, .threads = 2}};
  for (const auto& [height, width] : {std::pair{1, 1}, {24, 24}, {2, 23}, {17, 3}, {12, 16}}) {
    Batch<Wide> x(1, height, width);
    fill_normal(x, Seed{height});
    CAPTURE(height, width);
    CHECK(support::distance(predictor(x[0]), model.predict(x)) < 1e-5);
  }
}

// Counts the windows of a pool or a convolution by PyTorch's formula.
Index pytorch_windows(const detail::SlidingWindow& window, Index in) {
  if (window.same) return in;
  const Index stride = window.stride.width;
  const Index padding = window.padding.width;
  const Index room = in + 2 * padding - window.dilation.width * (window.kernel.width - 1) - 1;
  const Index count = detail::floor_divide(room + (window.ceil ? stride - 1 : 0), stride) + 1;
  return window.ceil && (count - 1) * stride >= in + padding ? count - 1 : count;
}

TEST_CASE("A dynamic axis has PyTorch's number of windows for any options") {
  std::minstd_rand random{1};
  const auto below = [&](Index count) { return static_cast<Index>(random()) % count; };
  for (int i = 0; i < 2000; ++i) {
    const bool same = i % 3 == 0;
    const bool ceil = i % 3 == 1;
    const Index kernel = 1 + below(6);
    const detail::SlidingWindow window{.kernel = kernel,
                                       .stride = same ? 1 : 1 + below(7),
                                       .padding = same ? 0 : below(ceil ? kernel / 2 + 1 : 5),
                                       .dilation = ceil ? 1 : 1 + below(3),
                                       .groups = 1,
                                       .same = same,
                                       .ceil = ceil};
    const detail::WindowAxis axis = window.geometry_for<Shape<1, dynamic>>().x;
    const Index in = 1 + below(24);
    const Index expected = pytorch_windows(window, in);
    CAPTURE(i, in, expected);
    REQUIRE((in >= axis.least_input()) == (expected > 0));
    if (expected <= 0) continue;
    REQUIRE(axis.at(in).out() == expected);
    REQUIRE(detail::count_windows(axis, in).constant == expected);
  }
}

}  // namespace dynamic_images_test
