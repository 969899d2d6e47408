// The code blocks of docs/extending.md. own_parts_test.cpp runs them.
#pragma once

#include <algorithm>
#include <array>
#include <iostream>
#include <string_view>

#include "lamina/lamina.hpp"

namespace manual {

using namespace lamina;

struct Mish {
  static constexpr std::string_view name = "Mish";  // optional; summaries and errors show it

  LAMINA_HOST_DEVICE auto operator()(auto x) const {
    return x * tanh(where(x > 20, x, log1p(exp(x))));
  }
};

using Regressor = Sequential<Linear<8>, ElementwiseLayer<Mish>, Linear<1>>;

struct Pinball {
  double quantile = 0.5;

  LAMINA_HOST_DEVICE auto operator()(auto prediction, auto target) const {
    const auto error = target - prediction;
    return maximum(quantile * error, (quantile - 1) * error);
  }
};

inline const ElementwiseLoss upper_decile{Pinball{.quantile = 0.9}};  // for a Trainer

// y = gain x, with a gain for each feature.
struct Gain {
  static constexpr std::string_view name = "Gain";

  template <concepts::StaticShape In>
  static constexpr auto requirements() {  // optional; join several with &&
    return LAMINA_NEEDS(In::rank == 1, "Gain needs an input with one axis");
  }

  template <concepts::StaticShape In>
  struct Bound {
    using Output = In;
    static constexpr std::array parameters{
        Parameter{.name = "gain", .shape = {In::size}, .value = 1}};

    static void forward(const auto& context) {
      for (Index n = 0; n < context.batch_size(); ++n) {
        copy(context.parameter(0) * context.input()[n], context.output()[n]);
      }
    }

    static void backward(const auto& context) {
      const auto dy = context.output_gradient();
      context.gradient(0) += sum<0>(dy * context.input());
      for (Index n = 0; n < context.input_gradient().extent(0); ++n) {
        copy(context.parameter(0) * dy[n], context.input_gradient()[n]);
      }
    }
  };
};

// y = x weight^T, as a Linear with no bias computes.
template <Index Features>
struct Projection {
  static constexpr std::string_view name = "Projection";

  template <concepts::StaticShape In>
  struct Bound {
    using Output = Shape<Features>;
    static constexpr std::array parameters{
        Parameter{.name = "weight", .shape = {Features, In::size}, .fan_in = In::size}};

    static auto matrix(auto flat) {
      return as_eigen(flat.template reshape<Shape<Features, In::size>>());
    }

    static void forward(const auto& context) {
      const auto weight = matrix(context.parameter(0));
      as_eigen(context.output()) = as_eigen(context.input()) * weight.transpose();
    }

    static void backward(const auto& context) {
      const auto dy = as_eigen(context.output_gradient());
      matrix(context.gradient(0)) += dy.transpose() * as_eigen(context.input());
      if (context.input_gradient().size() == 0) return;
      as_eigen(context.input_gradient()) = dy * matrix(context.parameter(0));
    }
  };
};

using Scaled = Sequential<Projection<3>, Tanh, Gain>;

// The mean over samples of the sum of the outputs.
struct Total {
  static constexpr bool per_sample = true;  // optional: no sample's loss depends on another

  LossSum compute(const auto& context) const {  // context.target() is the batch of targets
    const auto y = context.prediction();
    fill(context.gradient(), 1);
    return {.sum = sum(y), .weight = static_cast<double>(y.extent(0))};
  }
};

struct HeavyBallRule {
  float rate;
  float momentum;

  LAMINA_HOST_DEVICE void operator()(auto& parameter, auto gradient, auto& velocity) const {
    velocity = velocity * momentum + gradient;
    parameter = parameter - velocity * rate;
  }
};

struct HeavyBall {
  double lr = 0.1;
  double momentum = 0.9;
  static constexpr std::array<std::string_view, 1> state{"velocity"};  // arrays that start at zero

  void update(const auto& context) const {
    const HeavyBallRule rule{static_cast<float>(lr), static_cast<float>(momentum)};
    context.apply(rule, context.state(0));
  }
};

struct WarmUp {
  void adjust(auto& optimizer, const auto& event) const {
    optimizer.lr *= std::min(1.0, static_cast<double>(event.step + 1) / 100);
  }
};

struct Improvement {
  using State = double;  // optional: for a schedule too; the trainer keeps one for the run
  std::ostream* log = &std::cout;

  void on_epoch_end(const auto& event) const {
    *log << event.state - event.metrics.loss << '\n';
    event.state = event.metrics.loss;
  }
};

struct Squares {
  using Input = Shape<1>;
  using Target = Shape<1>;  // a label is Of<std::int64_t, Shape<>>

  Index size() const { return 100; }
  void read(const auto& sample) const {  // the views start as zeros
    sample.input(0) = static_cast<float>(sample.index) / 100;
    sample.target(0) = sample.input(0) * sample.input(0);
  }
};

}  // namespace manual
