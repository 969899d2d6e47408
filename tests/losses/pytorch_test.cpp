// The losses other than CrossEntropyLoss, against PyTorch.
#include "losses/pytorch_cases.hpp"

namespace losses_pytorch_test {

using namespace loss_cases;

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
