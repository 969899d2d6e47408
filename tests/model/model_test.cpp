#include <pthread.h>

#include <array>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/models.hpp"

namespace model_test {

using namespace lamina;
using namespace support;

using Picture = Shape<4, 6, 6>;
using Conv = Conv2d<4, 3, Padding<1>, NoBias>;
using Net =
    Sequential<Conv, BatchNorm2d<>, BatchNorm2d<>, ReLU, Residual<Sequential<Conv, BatchNorm2d<>>>,
               ReLU, MaxPool2d<2>, Flatten, Dropout<>, Linear<4>, BatchNorm1d<>>;
using Small = TestModel<Net, Picture>;
using Scores = Shape<4>;

void train(Small& model) {
  Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.1}};
  for (int i = 0; i < 3; ++i) trainer.step(random_batch<Picture>(8), cycling_labels(8, 4));
}

Small trained() {
  Small model{Seed{1}};
  train(model);
  return model;
}

TEST_CASE("predict gives a row a sample, the same twice, and changes nothing") {
  const Small model = trained();
  const auto x = random_batch<Picture>(5);
  REQUIRE(model.predict(x).extent(0) == 5);
  REQUIRE(model.predict(Batch<Picture>{}).extent(0) == 0);
  REQUIRE(elements(model.predict(x)) == elements(model.predict(x)));
  REQUIRE(same_state(model, trained()));
}

TEST_CASE("A sample's prediction does not depend on its batch, however long") {
  const Small model = trained();
  const auto x = random_batch<Picture>(10'007);  // more than the CPU takes at once
  const auto y = model.predict(x);
  for (const Index i : {0, 5000, 10'006}) {
    // cuBLAS sums in an order that depends on the sizes.
    REQUIRE(distance(y[i], model.predict(x.slice(i, i + 1))) <= (on_cpu ? 0 : 1e-5));
  }
}

TEST_CASE("Four threads predict on one const model") {
  const Small model = trained();
  std::array<Batch<Scores>, 4> results;
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (int i = 0; Batch<Scores> & result : results) {
    threads.emplace_back([&model, &result, x = random_batch<Picture>(300, ++i)] {
      for (int time = 0; time < 5; ++time) result = model.predict(x);
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (int i = 0; const Batch<Scores>& result : results) {
    REQUIRE(elements(result) == elements(model.predict(random_batch<Picture>(300, ++i))));
  }
}

TEST_CASE("The seed decides the parameters") {
  REQUIRE(same_state(Small{Seed{1}}, Small{Seed{1}}));
  REQUIRE_FALSE(same_state(Small{Seed{1}}, Small{Seed{2}}));
  REQUIRE(values_of(Small{}, "0.weight") != values_of(Small{}, "4.body.0.weight"));
}

TEST_CASE("A copied or moved model trains on its own after the original is gone") {
  auto original = std::make_unique<Small>(Seed{1});
  Small copy = *original;
  Small assigned{Seed{2}};
  assigned = *original;
  train(copy);
  REQUIRE(same_state(*original, Small{Seed{1}}));

  Small moved = std::move(*original);
  REQUIRE_THROWS_WITH(original->predict(Batch<Picture>(1)), Contains("moved from"));
  original.reset();
  train(moved);
  train(assigned);
  for (const Small* model : {&copy, &moved, &assigned}) REQUIRE(same_state(*model, trained()));
}

TEST_CASE("A large model runs as a local variable on a small stack") {
  const auto body = [](void* loss) -> void* {
    TestModel<Sequential<Linear<2000>, ReLU, Linear<4>>, Shape<2000>> model;  // 16 MB of weights
    Trainer trainer{model, CrossEntropyLoss{}, SGD{}};
    *static_cast<float*>(loss) = trainer.step(random_batch<Shape<2000>>(2), cycling_labels(2, 4));
    return nullptr;
  };
  float loss = 0;
  pthread_attr_t attributes;
  pthread_t thread{};
  REQUIRE(pthread_attr_init(&attributes) == 0);
  REQUIRE(pthread_attr_setstacksize(&attributes, std::size_t{128} << 10U) == 0);
  REQUIRE(pthread_create(&thread, &attributes, body, &loss) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  REQUIRE(loss == Approx(1.39).margin(0.5));
}

TEST_CASE("Two passes live side by side, and their gradients add up until zeroed") {
  const auto gradient = random_batch<Scores>(6, 9);
  Small in_turn{Seed{1}};
  for (const int seed : {1, 2}) {
    auto pass = in_turn.forward(random_batch<Picture>(6, seed));
    in_turn.backward(pass, gradient);
  }

  Small together{Seed{1}};
  auto first = together.forward(random_batch<Picture>(6, 1));
  auto second = together.forward(random_batch<Picture>(6, 2));
  together.backward(first, gradient);
  const auto once = elements(together.gradients());
  together.backward(second, gradient);
  REQUIRE(elements(together.gradients()) == elements(in_turn.gradients()));
  REQUIRE(elements(together.gradients()) != once);

  together.zero_grad();
  together.backward(first, gradient);
  REQUIRE(elements(together.gradients()) == once);
}

TEST_CASE("revert takes back a pass's statistics and random numbers") {
  Small model{Seed{1}};
  const auto x = random_batch<Picture>(6);
  const auto pass = model.forward(x);
  REQUIRE_FALSE(same_state(model, Small{Seed{1}}));
  detail::Access::core(model).revert(detail::Access::core(pass));
  REQUIRE(same_state(model, Small{Seed{1}}));
  REQUIRE(elements(model.forward(x).output()) == elements(pass.output()));
}

TEST_CASE("A misused pass throws") {
  STATIC_REQUIRE(!std::copyable<Small::Pass>);
  Small model;
  Small::Pass empty;
  REQUIRE_THROWS_WITH(empty.output(), Contains("the pass is empty"));
  REQUIRE_THROWS_WITH(model.backward(empty, Batch<Scores>(2)), Contains("the pass is empty"));

  auto pass = model.forward(Batch<Picture>(2));
  REQUIRE_THROWS_WITH(model.backward(pass, Batch<Scores>(3)), Contains("[2, 4], not [3, 4]"));
  REQUIRE_THROWS_WITH(Small{}.backward(pass, Batch<Scores>(2)), Contains("another model"));
  REQUIRE_THROWS_WITH(pass.input_gradient(), Contains(".input_gradient = true"));
  REQUIRE_THROWS_WITH(model.forward(Batch<Picture>(2), {.input_gradient = true}).input_gradient(),
                      Contains("backward first"));

  Small copy = model;
  REQUIRE_THROWS_WITH(copy.backward(pass, Batch<Scores>(2)), Contains("another model"));
  train(model);
  REQUIRE_THROWS_WITH(model.backward(pass, Batch<Scores>(2)), Contains("parameters changed"));
}

TEST_CASE("A Predictor gives the model's outputs, allocates nothing and stays frozen") {
  auto model = std::make_unique<Small>(trained());
  const auto x = random_batch<Picture>(3);
  const auto expected = model->predict(x);
  auto original = std::make_unique<Predictor<Small>>(*model);
  train(*model);
  model.reset();
  Predictor predictor = *original;
  original.reset();

  Batch<Scores> y(3);
  const std::size_t before = allocations();
  for (Index i = 0; i < 3; ++i) predictor(x[i], y[i]);
  const std::size_t after = allocations();
  REQUIRE(after == before);
  REQUIRE(distance(y, expected) < 1e-5);

  std::vector<float> too_short(3);
  REQUIRE_THROWS_WITH(predictor(x[0], too_short), Contains("needs 4 elements here, not 3"));
}

}  // namespace model_test
