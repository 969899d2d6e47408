// Each name is a case of tests/interop/cases/optim.py, which holds the same settings in PyTorch.
#include "lamina/layers/activations.hpp"
#include "lamina/layers/linear.hpp"
#include "lamina/network/composition.hpp"
#include "lamina/optim/adadelta.hpp"
#include "lamina/optim/adagrad.hpp"
#include "lamina/optim/adam.hpp"
#include "lamina/optim/rmsprop.hpp"
#include "lamina/optim/sgd.hpp"
#include "lamina/train/schedules/schedules.hpp"
#include "support/catch.hpp"
#include "support/parity.hpp"

namespace optim_pytorch_test {

using namespace lamina;
using parity::steps;

// The defaults are tested in double, because float cannot tell an eps of 1e-8 from a wrong one.
using Perceptron = Sequential<Linear<5>, Tanh, Linear<3>>;
using Float = Model<Perceptron, Shape<4>, parity::Tested>;
using Double = Model<Perceptron, Shape<4>, parity::Tested, double>;

TEST_CASE("SGD matches PyTorch", "[pytorch]") {
  steps<Float>("optim/sgd", SGD{.lr = 0.1});
  steps<Double>("optim/sgd_defaults", SGD{});
  steps<Float>("optim/sgd_weight_decay", SGD{.lr = 0.1, .weight_decay = 0.2});
  steps<Float>("optim/sgd_momentum", SGD{.lr = 0.1, .momentum = 0.9});
  steps<Float>("optim/sgd_dampening",
               SGD{.lr = 0.1, .momentum = 0.9, .dampening = 0.3, .weight_decay = 0.2});
  steps<Float>("optim/sgd_idle_dampening", SGD{.lr = 0.1, .dampening = 0.3});
  steps<Float>("optim/sgd_nesterov",
               SGD{.lr = 0.1, .momentum = 0.9, .weight_decay = 0.2, .nesterov = true});
}

TEST_CASE("Adam matches PyTorch", "[pytorch]") {
  steps<Float>("optim/adam", Adam{.lr = 0.05});
  steps<Double>("optim/adam_defaults", Adam{});
  steps<Float>("optim/adam_betas", Adam{.lr = 0.05, .betas = {0.5, 0.8}});
  steps<Float>("optim/adam_zero_betas", Adam{.lr = 0.05, .betas = {0, 0}});
  steps<Float>("optim/adam_eps", Adam{.lr = 0.05, .eps = 0.1});
  steps<Float>("optim/adam_weight_decay", Adam{.lr = 0.05, .weight_decay = 0.2});
}

TEST_CASE("AdamW matches PyTorch", "[pytorch]") {
  steps<Float>("optim/adamw",
               AdamW{.lr = 0.05, .betas = {0.5, 0.8}, .eps = 0.1, .weight_decay = 0.2});
  steps<Double>("optim/adamw_defaults", AdamW{});
}

TEST_CASE("RMSprop matches PyTorch", "[pytorch]") {
  steps<Double>("optim/rmsprop_defaults", RMSprop{});
  steps<Float>("optim/rmsprop", RMSprop{.lr = 0.05, .alpha = 0.7, .eps = 0.1, .weight_decay = 0.2});
  steps<Float>("optim/rmsprop_momentum", RMSprop{.alpha = 0.7, .momentum = 0.9});
  steps<Float>("optim/rmsprop_centered",
               RMSprop{.alpha = 0.7, .weight_decay = 0.2, .centered = true});
  steps<Float>("optim/rmsprop_both",
               RMSprop{.alpha = 0.7, .eps = 0.1, .momentum = 0.9, .centered = true});
}

TEST_CASE("Adagrad matches PyTorch", "[pytorch]") {
  steps<Double>("optim/adagrad_defaults", Adagrad{});
  steps<Float>("optim/adagrad", Adagrad{.lr = 0.1,
                                        .lr_decay = 0.3,
                                        .weight_decay = 0.2,
                                        .initial_accumulator_value = 0.05,
                                        .eps = 0.1});
}

TEST_CASE("Adadelta matches PyTorch", "[pytorch]") {
  steps<Double>("optim/adadelta_defaults", Adadelta{});
  steps<Float>("optim/adadelta", Adadelta{.lr = 0.5, .rho = 0.7, .eps = 0.01, .weight_decay = 0.2});
}

// AdamW's decay follows the rate too. The second run goes past T_max, where the rate rises again.
TEST_CASE("CosineAnnealingLR matches PyTorch", "[pytorch]") {
  const AdamW optimizer{.lr = 0.05};
  parity::fit<Double>("optim/cosine", optimizer, CosineAnnealingLR{});
  parity::fit<Double>("optim/cosine_short", optimizer,
                      CosineAnnealingLR{.T_max = 3, .eta_min = 0.01});
}

}  // namespace optim_pytorch_test
