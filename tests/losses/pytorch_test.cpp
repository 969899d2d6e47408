// Each name is a case of tests/interop/cases/losses.py, which holds the same loss in PyTorch.
#include <cstdint>
#include <vector>

#include "lamina/layers/linear.hpp"
#include "lamina/losses/losses.hpp"
#include "support/catch.hpp"
#include "support/parity.hpp"

namespace losses_pytorch_test {

using namespace lamina;

using Row = Shape<19>;
template <Index... Extents>
using LabelsIn = Of<std::int64_t, Shape<Extents...>>;

// 0.25, 0.375, 0.5 and so on.
std::vector<double> rising(int count) {
  std::vector<double> weights(detail::to_size(count));
  for (int i = 0; i < count; ++i) weights[detail::to_size(i)] = (2 + i) / 8.0;
  return weights;
}

TEST_CASE("CrossEntropyLoss matches PyTorch", "[pytorch]") {
  parity::loss<CrossEntropyLoss, Linear<19>, Row>("losses/cross_entropy");
  parity::loss<CrossEntropyLoss, Linear<19>, Row>("losses/cross_entropy_confident");
  parity::loss<CrossEntropyLoss, Linear<3>, Row, double>("losses/cross_entropy_double");
}

TEST_CASE("CrossEntropyLoss's options match PyTorch", "[pytorch]") {
  const auto check = parity::loss<CrossEntropyLoss, Linear<19>, Row>;
  check("losses/cross_entropy_weight", {.weight = rising(19)});
  check("losses/cross_entropy_smoothing", {.label_smoothing = 0.125});
  check("losses/cross_entropy_options",
        {.weight = rising(19), .ignore_index = 3, .label_smoothing = 0.25});
  parity::loss<CrossEntropyLoss, Linear<19>, Row, float, Row>(
      "losses/cross_entropy_soft", {.weight = rising(19), .label_smoothing = 0.25});
}

// Here the extents are equal, so only the rule can say which axis holds the classes.
TEST_CASE("CrossEntropyLoss matches PyTorch with a label for each position", "[pytorch]") {
  const auto sequence = parity::loss<CrossEntropyLoss, Linear<5>, Shape<5, 4>, float, LabelsIn<5>>;
  sequence("losses/cross_entropy_sequence", {.weight = rising(5), .label_smoothing = 0.25});
  sequence("losses/cross_entropy_channels", {.dim = 1});
  parity::loss<CrossEntropyLoss, Linear<3>, Shape<3, 3, 4>, float, LabelsIn<3, 3>>(
      "losses/cross_entropy_image", {.weight = rising(3), .label_smoothing = 0.25});
}

TEST_CASE("BCEWithLogitsLoss matches PyTorch", "[pytorch]") {
  const auto check = parity::loss<BCEWithLogitsLoss, Linear<5>, Shape<5, 4>>;
  check("losses/bce", {});
  check("losses/bce_one_weight", {.pos_weight = {3}});
  check("losses/bce_weights", {.pos_weight = rising(5)});
  check("losses/bce_channel_weights", {.pos_weight = rising(5), .dim = 1});
}

TEST_CASE("MultiMarginLoss matches PyTorch", "[pytorch]") {
  const auto check = parity::loss<MultiMarginLoss, Linear<19>, Row, float, parity::Label>;
  check("losses/margin", {});
  check("losses/margin_options", {.p = 2, .margin = 0.5, .weight = rising(19)});
}

TEST_CASE("L1Loss and HuberLoss match PyTorch", "[pytorch]") {
  parity::loss<L1Loss, Linear<19>, Row>("losses/l1");
  parity::loss<HuberLoss, Linear<19>, Row>("losses/huber");
  parity::loss<HuberLoss, Linear<19>, Row>("losses/huber_delta", {.delta = 0.25});
}

TEST_CASE("MSELoss matches PyTorch", "[pytorch]") {
  parity::loss<MSELoss, Linear<19>, Row>("losses/mse");
  parity::loss<MSELoss, Linear<5>, Shape<5, 4>>("losses/mse_rows");
  parity::loss<MSELoss, Linear<3>, Row, double>("losses/mse_double");
}

}  // namespace losses_pytorch_test
