// CrossEntropyLoss, against PyTorch.
#include <cstdint>

#include "losses/pytorch_cases.hpp"

namespace pytorch_cross_entropy_test {

using namespace loss_cases;

template <Index... Extents>
using LabelsIn = Of<std::int64_t, Shape<Extents...>>;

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

}  // namespace pytorch_cross_entropy_test
