// The workloads that are written as forward functions. pytorch_workloads.py defines them too. All
// but the first are the networks and the losses of examples/forward.cpp.
#pragma once

#include <lamina/lamina.hpp>
#include <numbers>
#include <string_view>
#include <tuple>

#include "workloads.hpp"

namespace benchmarks {

// This is resnet20 with the same names for its parameters, so both read the same file. The sums,
// the ReLUs and the average are functions. The convolutions and batch norms are still layers.
struct TracedResNet20 : ResNet20 {
  template <int Channels, int Step = 1>
  struct Block {
    static auto forward(auto x) {
      auto y = relu(layer<"0.body.0", Normed<Channels, 3, Step>>(x));
      y = layer<"0.body.2", Normed<Channels, 3, 1>>(y);
      if constexpr (Step == 1) {
        return relu(y + x);
      } else {
        return relu(y + layer<"0.shortcut", Normed<Channels, 1, Step>>(x));
      }
    }
  };

  template <int Channels>
  struct Stage {
    static auto forward(auto x) {
      return layer<"1", Repeat<2, Block<Channels>>>(layer<"0", Block<Channels, 2>>(x));
    }
  };

  struct Net {
    static auto forward(auto image) {
      auto first = layer<"2", Repeat<3, Block<16>>>(relu(layer<"0", Normed<16, 3, 1>>(image)));
      auto last = layer<"4", Stage<64>>(layer<"3", Stage<32>>(first));
      return layer<"7", Linear<10>>(mean<2, 3>(last));
    }
  };

  static constexpr bool on_ranks = false;
};

struct WithFunctionLoss : Defaults {
  static constexpr Index batch_size = 128;
  static constexpr Adam optimizer{.lr = 1e-3};
  static constexpr bool on_ranks = false;
};

struct SqueezeExcite : WithFunctionLoss {
  struct Gate {
    static auto forward(auto x) {
      auto hidden = relu(layer<"fc1", Linear<8>>(mean<2, 3>(x)));
      return x * unsqueeze<2, 3>(sigmoid(layer<"fc2", Linear<32>>(hidden)));
    }
  };

  using Input = Shape<1, 28, 28>;
  using Net = Sequential<Conv2d<32, 3>, ReLU, Gate, MaxPool2d<2>, Flatten, Linear<10>>;

  static auto loss() {
    return FunctionLoss{[](auto logits, auto label) {
      auto log_p = gather<1>(log_softmax<1>(logits), unsqueeze<1>(label));
      return -square(1 - exp(log_p)) * log_p;
    }};
  }

  static constexpr std::string_view name = "se";
  static constexpr Index flops = training_flops(26 * 26 * 32 * 9, 2 * 32 * 8 + 13 * 13 * 32 * 10);
};

struct Vae : WithFunctionLoss {
  struct Net {
    static auto forward(auto image) {
      auto pixels = flatten<1, 3>(image);
      auto [mu, log_variance] =
          chunk<1, 2>(layer<"encoder", Sequential<Linear<400>, ReLU, Linear<40>>>(pixels));
      auto code = mu + exp(0.5 * log_variance) * randn_like(mu);
      auto logits = layer<"decoder", Sequential<Linear<400>, ReLU, Linear<784>>>(code);
      return std::tuple{sum<1>(softplus(logits) - pixels * logits),
                        0.5 * sum<1>(square(mu) + exp(log_variance) - 1 - log_variance)};
    }
  };

  using Input = Shape<1, 28, 28>;

  static auto loss() {
    return FunctionLoss{[](auto terms) { return std::get<0>(terms) + std::get<1>(terms); }};
  }

  static constexpr std::string_view name = "vae";
  static constexpr Index flops = training_flops(784 * 400, 400 * 40 + 20 * 400 + 400 * 784);
  static constexpr bool classifies = false;
};

struct Poisson : WithFunctionLoss {
  struct Net {
    static auto forward(auto x) {
      using Hidden = Sequential<Linear<32>, Tanh, Linear<32>, Tanh, Linear<1>>;
      constexpr double pi = std::numbers::pi;
      auto u = x * (1 - x) * layer<"net", Hidden>(x);
      return std::tuple{u, grad(grad(u, x), x) + pi * pi * sin(pi * x)};
    }
  };

  using Input = Shape<1>;

  static auto loss() {
    return FunctionLoss{[](auto outputs) { return square(std::get<1>(outputs)); }};
  }

  static constexpr std::string_view name = "poisson";
  // With both derivatives and the backward pass, a step of PyTorch's multiplies by the middle
  // layer's weight 12 times, and by the other two layers' 18 times in all.
  static constexpr Index flops = Index{2} * (12 * 32 * 32 + 18 * 32);
  static constexpr Adam optimizer{.lr = 3e-3};
  static constexpr bool classifies = false;
};

}  // namespace benchmarks
