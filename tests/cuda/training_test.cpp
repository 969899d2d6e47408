// Training on a GPU, against the same training on the CPU.
#include <cstddef>
#include <string_view>
#include <vector>

#include "cuda/comparison.hpp"

namespace training_test {

using namespace gpu_comparison;

TEST_CASE("Results keep their values through many later steps, and outlive the trainer") {
  const auto x = random_batch<Shape<4>>(6);
  const auto results_of = [&](auto model) {
    Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.01}};
    std::vector<decltype(trainer.step(x, Labels{}))> results;
    results.reserve(150);
    for (int i = 0; i < 150; ++i) results.push_back(trainer.step(x, cycling_labels(6, 3)));
    return results;
  };
  const auto found = results_of(OnGpu{});
  const auto expected = results_of(Model<Dense, Shape<4>>{});
  for (std::size_t i = 0; i < found.size(); ++i) {
    REQUIRE(loss_of(found[i]) == Approx(loss_of(expected[i])).epsilon(1e-4));
  }
}

TEST_CASE("Recorded steps follow a growing batch, a new rule and a model that is replaced") {
  const auto x = random_batch<Shape<4>>(40);
  const Labels y = cycling_labels(40, 3);
  const auto run = [&]<class M>(M model) {
    Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.05}};
    const auto steps = [&](Index samples) {
      for (int i = 0; i < 3; ++i) trainer.step(x.slice(0, samples), y.slice(0, samples));
    };
    for (const Index samples : {4, 40, 4}) steps(samples);
    model = M{Seed{9}};
    steps(4);
    trainer.optimizer().momentum = 0.5;
    for (Index samples = 4; samples < 24; ++samples) steps(samples);  // more kinds than are kept
    return elements(model.parameters());
  };
  REQUIRE(distance(run(OnGpu{}), run(Model<Dense, Shape<4>>{})) < 1e-4);
}

TEST_CASE("A step on labels does not replay the graph of a step on probabilities") {
  const auto run = [](auto model) {
    Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.1}};
    const Batch<Shape<2>> x{{1, 2}, {-1, 3}};
    const Batch<Shape<2>> probabilities{{0.25F, 0.75F}, {0.5F, 0.5F}};
    Labels labels(2);
    labels(0) = 1;
    for (int i = 0; i < 3; ++i) trainer.step(x, probabilities);
    for (int i = 0; i < 3; ++i) trainer.step(x, labels);
    return elements(model.parameters());
  };
  REQUIRE(distance(run(Model<Linear<2>, Shape<2>, Cuda>{}), run(Model<Linear<2>, Shape<2>>{})) <
          1e-5);
}

// y = x^2, in tensor operations, which allocate and so cannot be recorded.
struct Square {
  static constexpr std::string_view name = "Square";

  template <concepts::StaticShape In>
  struct Bound {
    using Output = In;

    static void forward(const auto& context) {
      copy(context.input() * context.input(), context.output());
    }
    static void backward(const auto& context) {
      if (context.input_gradient().size() == 0) return;
      copy(2 * context.input() * context.output_gradient(), context.input_gradient());
    }
  };
};

TEST_CASE("A user's layer of tensor operations trains on a GPU") {
  REQUIRE(check_gradients<Square, Shape<4>, Cuda>() < 1e-7);
  require_the_same_steps<Sequential<Linear<8>, Square, Linear<3>>, Shape<4>>(6);
}

template <class Option>
double error_with() {
  const auto x = random_batch<Shape<256>>(128);
  return distance(Model<Linear<128>, Shape<256>, Cuda, float, Option>{}.predict(x),
                  Model<Linear<128>, Shape<256>>{}.predict(x));
}

TEST_CASE("Tensor-core products are within the precision of their factors") {
  REQUIRE(error_with<Tf32>() < 0x1p-8);
  REQUIRE(error_with<Bf16>() < 0x1p-5);
}

}  // namespace training_test
