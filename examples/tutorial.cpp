// The program of docs/tutorial.md: from a CSV file to weights that PyTorch loads.
// usage: tutorial, in a folder with the throws.csv that the page makes, to train
//        tutorial FILE.csv, after that, to predict
#include <iostream>
#include <lamina/lamina.hpp>

using namespace lamina;

// Computes y = x where x > 0, and y = slope * x elsewhere. Each feature has its own slope.
struct LearnedSlope {
  static auto forward(auto x) {
    auto slope = parameter<"weight", Shape<x.shape[1]>>(Constant{0.25});
    return where(x > 0, x, slope * x);
  }
};

using Throw = Shape<4>;  // The features are speed, angle, height and wind.
using Net = Sequential<Standardize<>, Linear<64>, ReLU, Linear<64>, LearnedSlope, Linear<3>>;

namespace {

void predict_file(const char* path) {
  Model<Net, Throw> model;
  load(model, "throws.safetensors");

  const auto rows = load_csv_inputs(path, model);
  const auto probabilities = softmax<1>(model.predict(rows));
  for (Index n = 0; n < rows.extent(0); ++n) {
    const Index best = argmax(probabilities[n]);
    std::cout << model.classes()[static_cast<std::size_t>(best)] << ' ' << probabilities(n, best)
              << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 1) {
    predict_file(argv[1]);
    return 0;
  }

  const auto table = load_csv<Throw>(
      "throws.csv", {.label = "result", .skip = "id", .classes = {"short", "hit", "long"}});
  const auto [train, validation, test] = random_split(table, {0.8, 0.1, 0.1}, Seed{1});

  Model<Net, Throw> model{Seed{1}};
  std::cout << model.summary();

  std::cout << "gradient error " << check_gradients<LearnedSlope, Shape<5>>() << '\n';

  Trainer trainer{model, CrossEntropyLoss{}, AdamW{.lr = 3e-3}};
  trainer.fit(train, {.epochs = 20, .batch_size = 256}, CosineAnnealingLR{}, Validation{validation},
              ProgressBar{}, Checkpoint{.directory = "run"});
  std::cout << "test accuracy " << trainer.evaluate(test).accuracy << '\n';

  const Batch<Throw> throws{{10, 45, 1.5, 0}, {14, 45, 1.5, 0}, {14, 45, 1.5, 4}};
  const Batch<Shape<3>> logits = model.predict(throws);
  std::cout << logits << '\n';
  for (const Index best : argmax<1>(logits)) {
    std::cout << model.classes()[static_cast<std::size_t>(best)] << '\n';
  }

  save(model, "throws.safetensors");
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
