// Each name is a case of tests/interop/cases/loops.py, which holds the same loop in PyTorch.
#include <string_view>
#include <tuple>

#include "support/catch.hpp"
#include "support/models.hpp"
#include "support/parity.hpp"

namespace train_pytorch_test {

using namespace lamina;
using namespace support;

using Dense = TestModel<Sequential<Linear<5>, Tanh, Linear<3>>, Shape<4>>;

// A model with the weights that PyTorch started from.
template <class M = Dense>
struct Pupil {
  explicit Pupil(std::string_view name) : pytorch(name, detail::DType::f32) {
    pytorch.load(detail::Access::entries(model), detail::Access::state(model));
  }

  void expect_trained() {
    pytorch.expect_trained(detail::Access::entries(model), detail::Access::state(model));
  }

  auto x() { return pytorch.get<Batch<Shape<4>>>("x"); }
  auto y() { return pytorch.get<Batch<Shape<3>>>("y"); }

  parity::Recording pytorch;
  M model;
};

TEST_CASE("Groups, clipping and a schedule match PyTorch", "[pytorch]") {
  const Index micro_batches = GENERATE(1, 4);
  Pupil pupil{"loops/groups"};
  Trainer trainer{pupil.model, MSELoss{}, SGD{.lr = 0.1, .momentum = 0.9, .weight_decay = 0.2}};
  trainer.group("2").lr = 0.3;
  trainer.group("*.bias").weight_decay = 0;
  trainer.group("2").momentum = 0.5;
  trainer.clip_grad_norm(0.4);
  trainer.fit(TensorDataset{pupil.x(), pupil.y()}, {.epochs = 6, .micro_batches = micro_batches},
              CosineAnnealingLR{});
  pupil.expect_trained();
}

TEST_CASE("Freezing and unfreezing match PyTorch", "[pytorch]") {
  Pupil pupil{"loops/thawing"};
  Trainer trainer{pupil.model, MSELoss{}, Adam{.lr = 0.05, .weight_decay = 0.1}};
  pupil.model.freeze("0");
  for (int i = 0; i < 3; ++i) trainer.step(pupil.x(), pupil.y());
  pupil.model.unfreeze();
  for (int i = 0; i < 3; ++i) trainer.step(pupil.x(), pupil.y());
  pupil.expect_trained();
}

TEST_CASE("Weighted losses on two outputs match PyTorch", "[pytorch]") {
  using Net = Graph<Node<"0", Linear<5>>, Node<"1", Tanh>, Node<"2", Linear<3>>, Outputs<"2", "1">>;
  const Index micro_batches = GENERATE(1, 4);
  Pupil<TestModel<Net, Shape<4>>> pupil{"loops/two_losses"};
  const TensorDataset data{pupil.x(), std::tuple{pupil.pytorch.get<Labels>("labels"),
                                                 pupil.pytorch.get<Batch<Shape<5>>>("hidden")}};
  Trainer trainer{pupil.model,
                  Losses{CrossEntropyLoss{.weight = {1, 2, 5}}, Weighted{MSELoss{}, 0.3}},
                  parity::plain_descent};
  const Metrics before = trainer.evaluate(data, {.batch_size = 4});
  const History history = trainer.fit(data, {.epochs = 2, .micro_batches = micro_batches});
  const float last =
      trainer.step(pupil.x(), std::tuple{pupil.pytorch.get<Labels>("labels"),
                                         pupil.pytorch.get<Batch<Shape<5>>>("hidden")});
  pupil.pytorch.expect("losses", Elements{before.loss, history.train[1].loss, last});
  pupil.expect_trained();
  REQUIRE(before.loss == Approx(before.outputs[0].loss + 0.3 * before.outputs[1].loss));
  REQUIRE(before.accuracy == before.outputs[0].accuracy);
}

TEST_CASE("A GAN's step, which holds several passes at once, matches PyTorch", "[pytorch]") {
  using Net = Sequential<Linear<5>, BatchNorm1d<Eps<0.1>>, Tanh, Linear<1>>;
  Pupil maker{"loops/gan"};
  Pupil<TestModel<Net, Shape<3>>> judge{"loops/gan/critic"};
  auto& generator = maker.model;
  auto& critic = judge.model;
  Updater of_generator{generator, SGD{.lr = 0.25, .momentum = 0.5}};
  Updater of_critic{critic, SGD{.lr = 0.25, .momentum = 0.5}};
  const auto towards = [](const auto& pass, float label) {
    return (sigmoid(pass.output()) - label) / 6;
  };

  for (int i = 0; i < 3; ++i) {
    auto fake = generator.forward(maker.x());
    auto on_real = critic.forward(maker.y());
    auto on_fake = critic.forward(fake.output());
    critic.zero_grad();
    critic.backward(on_real, towards(on_real, 1));
    critic.backward(on_fake, towards(on_fake, 0));
    of_critic.update();

    critic.freeze();
    auto fooled = critic.forward(fake.output(), {.input_gradient = true});
    critic.unfreeze();
    critic.backward(fooled, towards(fooled, 1));
    generator.zero_grad();
    generator.backward(fake, fooled.input_gradient());
    of_generator.update();
  }
  maker.expect_trained();
  judge.expect_trained();
}

}  // namespace train_pytorch_test
