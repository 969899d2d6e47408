// The code of docs/forward.md.
#include <array>
#include <cstdint>
#include <lamina/lamina.hpp>
#include <tuple>
#include <utility>

namespace manual::forward {
using namespace lamina;

template <Index Reduction>
struct SqueezeExcite {
  static auto forward(auto x) {  // x is (batch, channels, height, width).
    constexpr Index channels = x.shape[1];
    auto hidden = relu(layer<"fc1", Linear<channels / Reduction>>(mean<2, 3>(x)));
    auto gate = sigmoid(layer<"fc2", Linear<channels>>(hidden));
    return x * unsqueeze<2, 3>(gate);
  }
};

using Net = Sequential<Conv2d<32, 3>, ReLU, SqueezeExcite<4>, MaxPool2d<2>, Flatten, Linear<10>>;

// A language model whose output layer is its embedding table, transposed.
struct Tied {
  static auto forward(auto tokens) {  // tokens is (batch, length).
    auto table = parameter<"embedding.weight", Shape<1000, 64>>(Normal{.std = 0.02});
    auto x = embedding(tokens, table) + layer<"position", Embedding<32, 64>>(positions<1>(tokens));
    x = layer<"blocks", Repeat<2, TransformerEncoderLayer<4, 128, Causal>>>(x);
    if (is_training()) x += 0.01 * randn_like(x);
    return linear(x, table);
  }
};

struct MaskedMean {
  static auto forward(auto x, auto is_valid) {  // (batch, length, width) and (batch, length)
    auto weight = unsqueeze<2>(cast<float>(is_valid));
    auto logits = layer<"head", Linear<3>>(sum<1>(x * weight) / maximum(sum<1>(weight), 1));
    return std::tuple{logits, argmax<1>(logits)};
  }
};

using Sequences = Inputs<Named<"x", Shape<20, 8>>, Named<"is_valid", Of<std::uint8_t, Shape<20>>>>;

void with_focal_loss(Model<Net, Shape<1, 28, 28>>& model,
                     const TensorDataset<Batch<Shape<1, 28, 28>>, Labels>& train) {
  const double gamma = 2;
  const FunctionLoss focal{[gamma](auto logits, auto label) {
    auto log_p = gather<1>(log_softmax<1>(logits), unsqueeze<1>(label));
    return -pow(1 - exp(log_p), gamma) * log_p;
  }};
  Trainer{model, focal, Adam{}}.fit(train, {.epochs = 2, .batch_size = 128});
}

struct Vae {
  static auto forward(auto pixels) {
    auto moments = layer<"encoder", Sequential<Linear<400>, ReLU, Linear<40>>>(pixels);
    auto [mu, log_variance] = chunk<1, 2>(moments);
    auto code = mu + exp(0.5 * log_variance) * randn_like(mu);
    auto logits = layer<"decoder", Sequential<Linear<400>, ReLU, Linear<784>>>(code);
    auto error = sum<1>(binary_cross_entropy_with_logits(logits, pixels));
    auto divergence = 0.5 * sum<1>(square(mu) + exp(log_variance) - 1 - log_variance);
    return std::tuple{error, divergence};
  }
};

const FunctionLoss elbo{[](auto outputs) { return std::get<0>(outputs) + std::get<1>(outputs); }};

// Returns u, and the residual of the equation u'' = -sin(x).
struct Poisson {
  static auto forward(auto x) {
    auto u = layer<"net", Sequential<Linear<32>, Tanh, Linear<1>>>(x);
    return std::tuple{u, grad(grad(u, x), x) + sin(x)};
  }
};

const FunctionLoss contrastive{[](auto views) {
  auto [a, b] = views;
  auto similarity = matmul(normalize<1>(a), transpose(normalize<1>(b))) / 0.1;  // (batch, batch)
  return cross_entropy(similarity, positions<0>(a));
}};

struct Decoder {
  static auto forward(auto x, auto h0,
                      auto c0) {  // (batch, length, width) and twice (batch, 2, 32)
    auto [y, h, c] = layer_with_state<"lstm", LSTM<32, NumLayers<2>>>(x, h0, c0);
    return std::tuple{layer<"head", Linear<10>>(y), h, c};
  }
};

struct Recurrent {
  static auto forward(auto x) {  // x is (batch, length, width).
    auto inputs = layer<"input", Linear<16>>(x);
    auto state = zeros_like(select<1, 0>(inputs));
    const auto step = [&](auto input) {
      return state = tanh(input + layer<"cell", Linear<16>>(state));
    };
    return [&]<Index... Time>(std::integer_sequence<Index, Time...>) {
      const std::array states{step(select<1, Time>(inputs))...};  // Braces keep the order.
      return stack<1>(states[Time]...);
    }(std::make_integer_sequence<Index, decltype(x)::shape[1]>{});
  }
};

struct Siamese {
  static auto forward(auto a, auto b) {
    return std::tuple{layer<"encoder", Linear<4>>(a), layer<"encoder", Linear<4>>(b)};
  }
};

void use_each() {
  const Model<Net, Shape<1, 28, 28>> model;
  model.predict<"2.fc1", Shape<8>>(Batch<Shape<1, 28, 28>>(1));
  const Model<Tied, Of<std::int64_t, Shape<32>>> tied;
  const Model<MaskedMean, Sequences> masked;
  const Model<Recurrent, Shape<5, 3>> recurrent;
  using State = Shape<2, 32>;
  static_assert(
      concepts::Model<
          Model<Decoder, Inputs<Named<"x", Shape<5, 3>>, Named<"h", State>, Named<"c", State>>>>);
  const Model<Poisson, Shape<1>> solver;
  Model<Vae, Shape<784>> vae;
  Trainer{vae, elbo, Adam{}}.step(Batch<Shape<784>>(2));
  Model<Siamese, Inputs<Named<"a", Shape<3>>, Named<"b", Shape<3>>>> siamese;
  Trainer{siamese, contrastive, Adam{}}.step(std::tuple{Batch<Shape<3>>(2), Batch<Shape<3>>(2)});
}

}  // namespace manual::forward
