// Trains a variational autoencoder, whose layer and loss are ordinary functions. It then draws new
// images, by running the decoder alone on random codes.
#include <tuple>

#include "common.hpp"

using namespace lamina;
using namespace example;

constexpr Index code_size = 20;
using Encoder = Sequential<Flatten, Linear<400>, ReLU, Linear<2 * code_size>>;
// The decoder gives the logit of each pixel.
using Decoder = Sequential<Linear<400>, ReLU, Linear<784>, Reshape<1, 28, 28>>;

// Returns the two terms of the negative evidence lower bound (ELBO), in nats for each image.
struct Vae {
  static auto forward(auto image) {
    auto [mu, log_variance] = chunk<1, 2>(layer<"encoder", Encoder>(image));
    auto code = mu + exp(0.5 * log_variance) * randn_like(mu);
    auto logits = layer<"decoder", Decoder>(code);
    auto error = sum<1, 2, 3>(binary_cross_entropy_with_logits(logits, image));
    auto divergence = 0.5 * sum<1>(square(mu) + exp(log_variance) - 1 - log_variance);
    return std::tuple{error, divergence};
  }
};

// The decoder has the same name here as in `Vae`, so it finds its weights in that model's file.
struct Sampler {
  static auto forward(auto code) { return sigmoid(layer<"decoder", Decoder>(code)); }
};

namespace {

void draw_samples(const Settings& settings) {
  Model<Sampler, Shape<code_size>, Device> sampler;
  load(sampler, settings.output("vae.safetensors"), {.skip = {"encoder"}});
  Batch<Shape<code_size>> codes(48);
  fill_normal(codes, Seed{settings.seed});
  save_image_grid(sampler.predict(codes), settings.output("samples.png"), {.columns = 12});
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings{.epochs = 20, .batch_size = 128, .lr = 2e-3, .out = "runs/vae"};
  settings.flags("Trains a variational autoencoder, and draws samples from it.").parse(argc, argv);
  const auto data = load_images(settings);

  // A loss of one argument takes no target, so `fit` ignores the labels.
  const FunctionLoss elbo{[](auto terms) { return std::get<0>(terms) + std::get<1>(terms); }};
  Model<Vae, Image, Device> model{Seed{settings.seed}};
  Trainer trainer{model, elbo, Adam{.lr = settings.lr}};
  trainer.fit(data.train, settings.fit(), CosineAnnealingLR{}, Validation{data.validation},
              ProgressBar{});
  save(model, settings.output("vae.safetensors"));
  draw_samples(settings);

  std::cout << std::fixed << std::setprecision(1) << "test: negative ELBO "
            << trainer.evaluate(data.test).loss << '\n';
} catch (const std::exception& error) {
  return failure(error);
}
