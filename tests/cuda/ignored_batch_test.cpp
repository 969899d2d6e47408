// A batch whose labels are all ignored is no update, even if nobody reads the result of its step.
#include <limits>

#include "support/catch.hpp"
#include "support/models.hpp"

namespace gpu_ignored_batch_test {

using namespace lamina;
using namespace support;

using OnGpu = Model<Linear<3>, Shape<4>, Cuda>;

// Calls train(trainer, ignore, learn) twice, and `ignore` takes a step only the first time.
void require_no_trace(const auto& optimizer, const auto& train) {
  const auto x = random_batch<Shape<4>>(2).to<Cuda>();
  const auto labels = Labels{0, 2}.to<Cuda>();
  const auto ignored = Labels{-100, -100}.to<Cuda>();
  const auto weights_after = [&](bool with_ignored) {
    OnGpu model;
    Trainer trainer{model, CrossEntropyLoss{}, optimizer};
    const auto ignore = [&] {
      if (with_ignored) trainer.step(x, ignored);
    };
    train(trainer, ignore, [&](Index micro_batches = 1) {
      trainer.step(x, labels, {.micro_batches = micro_batches});
    });
    return model.parameters().to<Cpu>();
  };
  REQUIRE(distance(weights_after(true), weights_after(false)) < 1e-6);
}

// Its rate falls with the number of the update.
struct Harmonic {
  double lr = 0.1;
  static constexpr auto state = SGD::state;

  void update(const auto& context) const {
    SGD{.lr = lr / static_cast<double>(context.step())}.update(context);
  }
};

TEST_CASE("Ignored batches do not change the number of a later update") {
  // There are more steps than the host may be ahead by.
  const auto train = [](auto& trainer, const auto& ignore, const auto& learn) {
    trainer.group("bias").lr = 0.02;
    for (int i = 0; i < 60; ++i) {
      if (i % 3 == 0) ignore();
      if (i == 1) ignore();
      learn();
    }
  };
  require_no_trace(Adam{.lr = 0.01}, train);
  require_no_trace(Adagrad{.lr = 0.1, .lr_decay = 0.5}, train);
  require_no_trace(Harmonic{}, train);
}

TEST_CASE("Nor that of a step that is not recorded, or that follows a failed one") {
  require_no_trace(Adam{.lr = 0.01}, [](auto& trainer, const auto& ignore, const auto& learn) {
    learn();
    ignore();
    learn(2);
    ignore();
    learn();
    CHECK_THROWS_WITH(loss_of(trainer.step(Batch<Shape<4>>(1), Labels{7})), Contains("label 7"));
    learn();
    ignore();
    learn();
  });
}

TEST_CASE("A velocity that starts just after an ignored batch starts only once") {
  require_no_trace(SGD{.lr = 0.1, .dampening = 0.5},
                   [](auto& trainer, const auto& ignore, const auto& learn) {
                     ignore();
                     trainer.optimizer().momentum = 0.9;
                     for (int i = 0; i < 3; ++i) learn();
                   });
}

TEST_CASE("An error gives the step the number that the CPU gives it") {
  OnGpu model;
  Trainer trainer{model, CrossEntropyLoss{}, Adam{}};
  Batch<Shape<4>> x(1);
  trainer.step(x, Labels{0});
  trainer.step(x, Labels{-100});
  x(0, 0) = std::numeric_limits<float>::quiet_NaN();
  REQUIRE_THROWS_WITH(loss_of(trainer.step(x, Labels{0})), Contains("at step 2,"));
}

}  // namespace gpu_ignored_batch_test
