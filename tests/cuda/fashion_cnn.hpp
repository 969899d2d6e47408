// Trains a CNN with batch norm and dropout on the first images of Fashion-MNIST.
#pragma once

#include <cstddef>
#include <vector>

#include "support/catch.hpp"
#include "support/fashion_mnist.hpp"
#include "support/models.hpp"

namespace fashion_cnn {

using namespace lamina;
using namespace support;

using Picture = Shape<1, 28, 28>;
template <int Channels>
using Block =
    Sequential<Conv2d<Channels, 3, Padding<1>, NoBias>, BatchNorm2d<>, ReLU, MaxPool2d<2>>;
using Cnn = Sequential<Block<4>, Block<8>, Flatten, Dropout<0.25>, Linear<10>>;

template <concepts::Scalar T>
auto first_samples(const auto& data, Index count) {
  return TensorDataset{cast<T>(data.images().slice(0, count)) / 255,
                       Labels{data.labels().slice(0, count)}};
}

struct Trained {
  std::vector<Metrics> metrics;  // of three epochs, and then of the test set
  Elements parameters;
};

template <concepts::Device D, concepts::Scalar T>
Trained trained_on(Index samples) {
  const auto data = load_mnist(fashion_mnist());
  Model<Cnn, Picture, D, T> model{Seed{1}};
  Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.02, .momentum = 0.9}};
  History history = trainer.fit(first_samples<T>(data.train, samples),
                                {.epochs = 3, .batch_size = 32}, CosineAnnealingLR{});
  history.train.push_back(trainer.evaluate(first_samples<T>(data.test, 512)));
  return {.metrics = history.train, .parameters = elements(model.parameters())};
}

inline void require_close(const Trained& found, const Trained& expected, double tolerance) {
  REQUIRE(found.metrics.size() == expected.metrics.size());
  for (std::size_t i = 0; i < found.metrics.size(); ++i) {
    REQUIRE(found.metrics[i].loss == Approx(expected.metrics[i].loss).epsilon(tolerance));
  }
  REQUIRE(distance(found.parameters, expected.parameters) < tolerance);
}

}  // namespace fashion_cnn
