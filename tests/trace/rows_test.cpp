// Tests layers whose rows are not the samples of the batch, and averaging over views.
#include <array>
#include <vector>

#include "support/catch.hpp"
#include "support/models.hpp"

namespace traced_rows_test {

using namespace lamina;
using support::distance;

using Frame = Shape<16, 4, 4>;
using Clip = Shape<24, 16, 4, 4>;
using Stem =
    Sequential<Conv2d<16, 3, Padding<1>>, BatchNorm2d<>, ReLU, Dropout<0.5>, Flatten, Linear<2>>;

struct PerFrame {
  static auto forward(auto x) {
    return unflatten<0, dynamic, 24>(layer<"0", Stem>(flatten<0, 1>(x)));
  }
};

TEST_CASE("Layers on the frames of each sample act as on a batch of frames") {
  support::TestModel<PerFrame, Clip> clips;
  support::TestModel<Sequential<Stem>, Frame> frames;
  const auto x = support::random_batch<Clip>(2);
  const auto rows = support::random_batch<Frame>(48);
  REQUIRE(distance(x, rows) == 0);

  auto clip_pass = clips.forward(x);
  auto frame_pass = frames.forward(rows);
  clips.backward(clip_pass, clip_pass.output());
  frames.backward(frame_pass, frame_pass.output());
  CHECK(distance(clip_pass.output(), frame_pass.output()) == 0);
  CHECK(distance(clips.gradients(), frames.gradients()) == 0);
  CHECK(distance(clips.predict(x), frames.predict(rows)) == 0);

  std::array<float, 48> y{};
  Predictor{clips}(x[1], y);
  CHECK(distance(y, clips.predict(x)[1]) < 1e-5);
  CHECK_THAT(clips.summary(), Contains("24 x [2]") && Contains("24,576\n"));
  CHECK_THROWS_WITH((clips.predict<"0", Shape<2>>(x)), Contains("one row for each sample"));
}

struct Probabilities {
  static auto forward(auto x) {
    auto scores = flatten<1, 3>(x);
    return is_training() ? scores : squeeze<1>(unsqueeze<1>(softmax<1>(scores)));
  }
};

TEST_CASE("Averaging applies no second softmax after a traced one") {
  const support::TestModel<Probabilities, Shape<1, 2, 2>> model;
  const auto x = support::random_batch<Shape<1, 2, 2>>(2);
  CHECK(distance(predict_averaged(model, x, {.horizontal_flip = false}), model.predict(x)) == 0);
}

}  // namespace traced_rows_test
