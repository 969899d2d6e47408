// Predicts with the network that docs/onnx.md imports, quantises it, and fine-tunes it.
#include <iostream>

#include "digits/digits.hpp"

using namespace lamina;

int main() {
  Model<digits::Network, digits::Input> model;
  load(model, "digits/digits.safetensors");

  Batch<digits::Input> images(2);
  fill(images, 1);
  std::cout << model.predict(images) << '\n';

  const Predictor quantised{model, {.quantization = Quantization::int8}};
  std::cout << quantised.predict(images) << '\n';

  model.freeze("patches");
  Trainer trainer{model, CrossEntropyLoss{}, Adam{}};
  const Labels labels(2);
  for (int step = 0; step < 3; ++step) std::cout << double{trainer.step(images, labels)} << '\n';
  save(model, "tuned.safetensors");
}
