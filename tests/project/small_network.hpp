// A small network and a problem for it, for the tests of how programs link.
#pragma once

#include <lamina/lamina.hpp>

using SmallInput = lamina::Shape<1, 6, 6>;
using SmallNet = lamina::Sequential<lamina::Conv2d<8, 3>, lamina::BatchNorm2d<>, lamina::ReLU,
                                    lamina::MaxPool2d<2>, lamina::Flatten, lamina::Linear<2>>;
using SmallModel = lamina::Model<SmallNet, SmallInput>;

/// Teaches `model` to tell whether an image's top or bottom half is the brighter, and returns the
/// last loss. Guessing gives 0.69.
inline float train_on_halves(SmallModel& model) {
  constexpr int samples = 16;
  lamina::Batch<SmallInput> images(samples);
  lamina::Labels labels(samples);
  for (int sample = 0; sample < samples; ++sample) {
    labels(sample) = sample % 2;
    for (int pixel = 0; pixel < 36; ++pixel) {
      const float noise = static_cast<float>((sample * 36 + pixel) * 37 % 101) / 101;
      images(sample, 0, pixel / 6, pixel % 6) = pixel / 18 == sample % 2 ? noise + 1 : noise;
    }
  }

  lamina::Trainer trainer{model, lamina::CrossEntropyLoss{}, lamina::SGD{.lr = 0.05}};
  float loss = 0;
  for (int step = 0; step < 20; ++step) loss = trainer.step(images, labels);
  return loss;
}

/// Calls train_on_halves in another source file.
float train_in_place(SmallModel& model);
