// The program of docs/tutorial.md: from a CSV file to weights that PyTorch loads.
// usage: tutorial, in a folder with the throws.csv that the page makes, to train
//        tutorial FILE.csv, after that, to predict
#include <iostream>
#include <lamina/lamina.hpp>

using namespace lamina;

// A custom layer that computes y = x where x > 0, and y = slope * x elsewhere. It learns one slope
// for each feature.
struct LearnedSlope {
  static constexpr std::string_view name = "LearnedSlope";

  template <concepts::StaticShape In>
  static constexpr auto requirements() {
    return LAMINA_NEEDS(In::rank == 1, "LearnedSlope needs an input with one axis");
  }

  template <concepts::StaticShape In>
  struct Bound {
    using Output = In;
    static constexpr std::array parameters{
        Parameter{.name = "weight", .shape = {In::size}, .value = 0.25}};

    static void forward(const auto& context) {
      const auto x = context.input();
      const auto y = context.output();
      const auto slope = context.parameter(0);
      for (Index n = 0; n < context.batch_size(); ++n) {
        for (Index i = 0; i < In::size; ++i) y(n, i) = x(n, i) * (x(n, i) > 0 ? 1 : slope(i));
      }
    }

    static void backward(const auto& context) {
      const auto x = context.input();
      const auto dy = context.output_gradient();
      const auto dx = context.input_gradient();  // This is empty if no layer needs it.
      const auto slope = context.parameter(0);
      context.gradient(0) += sum<0>(dy * minimum(x, 0));
      for (Index n = 0; n < dx.extent(0); ++n) {
        for (Index i = 0; i < In::size; ++i) dx(n, i) = dy(n, i) * (x(n, i) > 0 ? 1 : slope(i));
      }
    }
  };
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
