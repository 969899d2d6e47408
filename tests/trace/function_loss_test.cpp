// Tests what a `FunctionLoss` computes, and what it refuses.
#include <cmath>
#include <cstdint>
#include <string_view>
#include <tuple>

#include "support/catch.hpp"
#include "support/recording.hpp"
#include "trace/function_losses.hpp"

namespace function_loss_test {

using namespace function_losses;

using TwoHeads =
    TestModel<Graph<Node<"0", Linear<5>>, Node<"1", Tanh>, Node<"2", Linear<3>>, Outputs<"2", "1">>,
              Row>;

// Takes the steps of tests/interop/cases/function_losses.py. `target` is given both of its targets.
template <class M>
void match_pytorch(std::string_view name, const auto& loss, const auto& target) {
  for (const Index micro_batches : {1, 4}) {
    parity::Recording pytorch{name, detail::DType::f32};
    M model;
    pytorch.load(detail::Access::entries(model), detail::Access::state(model));
    const auto x = pytorch.get<Batch<Row>>("x");
    const auto y = target(pytorch.get<Labels>("labels"), pytorch.get<Batch<Code>>("y"));
    Trainer trainer{model, loss, SGD{.lr = 0.125}};
    Elements losses;
    for (int i = 0; i < 3; ++i) {
      losses.push_back(trainer.step(x, y, {.micro_batches = micro_batches}));
    }
    pytorch.expect("losses", losses);
    pytorch.expect_trained(detail::Access::entries(model), detail::Access::state(model));
    pytorch.expect_nothing_else();
  }
}

TEST_CASE("Loss functions train as in PyTorch, with and without micro-batches", "[pytorch]") {
  match_pytorch<Dense>("function_losses/focal", focal, [](auto labels, auto) { return labels; });
  match_pytorch<Dense>("function_losses/contrastive",
                       FunctionLoss{[](auto code, auto key) { return info_nce(code, key); }},
                       [](auto, auto y) { return y; });
  const FunctionLoss both{[weight = 0.3](const auto& outputs, const auto& targets) {
    const auto [logits, hidden] = outputs;
    const auto [labels, y] = targets;
    return cross_entropy(logits, labels) + weight * sum<1>(square(hidden)) * amax<1>(abs(y));
  }};
  match_pytorch<TwoHeads>("function_losses/two_outputs", both, [](auto labels, auto y) {
    return std::tuple{cast<std::uint8_t>(labels), cast<double>(y)};
  });
}

TEST_CASE("A loss function's mean does not depend on the shape of its result") {
  const auto data = pairs(11);
  const auto train = [&](const auto& loss) {
    Dense model;
    Trainer trainer{model, loss, descent};
    const History history = trainer.fit(data, {.epochs = 2, .batch_size = 8, .micro_batches = 3});
    Elements results = all_values(model);
    results.push_back(history.train[1].loss);
    results.push_back(trainer.evaluate(data, {.batch_size = 4}).loss);
    return results;
  };
  const Elements expected = train(MSELoss{});
  const auto check = [&](const auto& function) {
    CHECK(distance(train(FunctionLoss{function}), expected) < 1e-6);
  };
  Tensor<Code> ones;
  fill(ones, 1);
  check([ones](auto y, auto target) { return ones * square(y - target); });
  check([](auto y, auto target) { return mean(square(y - target)); });
  check([](auto y, auto target) { return transpose(square(y - target)); });
  // Half of the gradient of the squared error is the error.
  check([](auto y, auto target) { return square(0.5 * grad(square(y - target), y)); });
}

TEST_CASE("A loss function is one of several, where it needs no target of its own") {
  const auto x = random_batch<Row>(7);
  const Labels labels = cycling_labels(7, 3);
  const std::tuple targets{labels, Batch<Shape<5>>(7)};
  TwoHeads expected;
  Trainer built_in{expected, Losses{CrossEntropyLoss{}, Weighted{MSELoss{}, 0.3}}, descent};
  TwoHeads model;
  const FunctionLoss entropy{[](auto logits, auto label) { return cross_entropy(logits, label); }};
  const FunctionLoss penalty{[](auto hidden) { return square(hidden); }};
  Trainer trainer{model, Losses{entropy, Weighted{penalty, 0.3}}, descent};
  CHECK(loss_of(trainer.step(x, labels)) == Approx(loss_of(built_in.step(x, targets))));
  CHECK(loss_of(trainer.step(x, targets, {.micro_batches = 3})) ==
        Approx(loss_of(built_in.step(x, targets))));
  CHECK(distance(model.parameters(), expected.parameters()) < 1e-6);
  const Metrics found = trainer.evaluate(TensorDataset{x, labels});
  const Metrics wanted = built_in.evaluate(TensorDataset{x, targets});
  CHECK(found.accuracy == wanted.accuracy);
  CHECK(found.outputs[1].loss == Approx(wanted.outputs[1].loss));
}

TEST_CASE("A classifier's loss function is evaluated as CrossEntropyLoss is") {
  Labels labels = cycling_labels(40, 3);
  labels(5) = -100;
  const TensorDataset data{random_batch<Row>(40), labels};
  Dense model;
  Trainer trainer{model, FunctionLoss{[](auto y, auto label) { return cross_entropy(y, label); }},
                  descent};
  Trainer built_in{model, CrossEntropyLoss{}, descent};
  const Metrics found = trainer.evaluate(data, {.batch_size = 7, .top_k = 2});
  const Metrics expected = built_in.evaluate(data, {.top_k = 2});
  CHECK(found.loss == Approx(expected.loss * 39 / 40));
  CHECK(found.accuracy == expected.accuracy);
  CHECK(found.top_k_accuracy == expected.top_k_accuracy);
  CHECK(trainer.confusion_matrix(data).counts == built_in.confusion_matrix(data).counts);
  CHECK(std::isnan(trainer.fit(data, {.epochs = 1}).train[0].accuracy));
}

TEST_CASE("A bad label in a loss function names its sample and changes nothing") {
  Labels labels = cycling_labels(9, 3);
  labels(7) = 3;
  const auto x = random_batch<Row>(9);
  const TensorDataset data{x, labels};
  Dense model;
  Trainer trainer{model, focal, descent};
  const Index micro_batches = GENERATE(1, 2);
  const auto* message = "sample 7 has index 3, but gather takes 0 to 2";
  CHECK_THROWS_WITH(loss_of(trainer.step(x, labels, {.micro_batches = micro_batches})), message);
  CHECK_THROWS_WITH(trainer.fit(data, {.micro_batches = micro_batches}), message);
  CHECK_THROWS_WITH(trainer.evaluate(data, {.batch_size = 4}), message);
  CHECK(same_state(model, Dense{}));
}

TEST_CASE("An output that a loss function ignores gets no gradient, whatever other trainers do") {
  const auto x = random_batch<Row>(6);
  Noisy model;
  Trainer trainer{model, denoising, descent};
  Trainer probing{model, FunctionLoss{[](auto outputs) { return std::get<3>(outputs); }}, descent};
  const auto changed = [&](std::string_view name) {
    return values_of(model, name) != values_of(Noisy{}, name);
  };
  model.freeze("head");
  for (int i = 0; i < 3; ++i) CHECK(loss_of(trainer.step(x)) > 0);
  CHECK(changed("gain"));
  CHECK_FALSE(changed("head.weight"));
  CHECK_THROWS_WITH(loss_of(probing.step(x)), Contains("gradient"));
  model.unfreeze();
  CHECK(loss_of(trainer.step(x)) > 0);
  CHECK(changed("head.weight"));
  CHECK_FALSE(changed("probe.weight"));
}

TEST_CASE("A loss function knows its mode, and may call layers that have no parameters") {
  const TensorDataset data{random_batch<Row>(6)};
  Dense model;
  const auto y = model.predict(to_tensors(data).inputs);
  const FunctionLoss loss{
      [](auto output) { return layer<"squash", Sigmoid>(output) + (is_training() ? 10 : 0); }};
  Trainer trainer{model, loss, descent};
  const double expected = mean(sigmoid(y));
  CHECK(trainer.evaluate(data).loss == Approx(expected));
  CHECK(trainer.fit(data, {.epochs = 1}).train[0].loss == Approx(expected + 10));
  CHECK(trainer.evaluate(data).loss < expected);
}

TEST_CASE("A loss function cannot have parameters, and needs a gradient only to train") {
  const auto x = random_batch<Row>(6);
  Dense model;
  const FunctionLoss scaled{[](auto y) { return y * parameter<"scale", Code>(Normal{}); }};
  CHECK_THROWS_WITH((Trainer{model, scaled, descent}.step(x)),
                    Contains("cannot have parameters") && Contains("Move \"scale\""));
  Trainer counting{model, FunctionLoss{[](auto y) { return cast<float>(y < 100); }}, descent};
  CHECK(counting.evaluate(TensorDataset{x}).loss == 1);
  CHECK_THROWS_WITH(counting.step(x), Contains("no gradient with respect to any"));
}

}  // namespace function_loss_test
