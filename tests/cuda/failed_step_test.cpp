// Errors that a GPU finds after `step` has returned.
#include "cuda/comparison.hpp"
#include "support/scratch.hpp"

namespace gpu_failed_step_test {

using namespace gpu_comparison;

TEST_CASE("A failed step blocks those behind it, and the model's next use throws once") {
  const auto x = random_batch<Shape<4>>(3);
  const Labels y{0, 1, 2};
  OnGpu model;
  OnGpu undisturbed;
  Trainer trainer{model, CrossEntropyLoss{}, Adam{}};
  Trainer reference{undisturbed, CrossEntropyLoss{}, Adam{}};
  for (int i = 0; i < 3; ++i) reference.step(x, y);
  for (int i = 0; i < 2; ++i) trainer.step(x, y);

  const auto good = trainer.step(x, y);
  const auto bad = trainer.step(x, Labels{0, 7, 1});
  const auto blocked = trainer.step(x, y);
  REQUIRE_THROWS_WITH(model.predict(x), "sample 1 has label 7, but the model's classes are 0 to 2");
  REQUIRE(same_state(model, undisturbed));
  REQUIRE(loss_of(good) > 0);
  REQUIRE_THROWS_WITH(loss_of(bad), Contains("label 7"));
  REQUIRE_THROWS_WITH(loss_of(blocked), Contains("label 7"));

  REQUIRE(loss_of(trainer.step(x, y)) == loss_of(reference.step(x, y)));
  REQUIRE(same_state(model, undisturbed));
}

TEST_CASE("A failed step's error goes to its own model, whatever uses that next") {
  const Scratch scratch;
  const auto x = random_batch<Shape<4>>(3);
  const Labels good{0, 1, 2};
  OnGpu model;
  save(model, scratch / "start");
  Trainer trainer{model, CrossEntropyLoss{}, SGD{}};
  Trainer other{model, CrossEntropyLoss{}, Adam{}};
  const auto after_a_bad_step = [&](const auto& use) {
    trainer.step(x, Labels{0, 7, 1});
    REQUIRE(elements(OnGpu(model).predict(x)) == elements(OnGpu{}.predict(x)));
    REQUIRE_THROWS_WITH(use(), Contains("label 7"));
    REQUIRE(same_state(model, OnGpu{}));
  };
  after_a_bad_step([&] { other.step(x, good); });
  after_a_bad_step([&] { model.forward(x); });
  after_a_bad_step([&] { load(model, scratch / "start"); });
  after_a_bad_step([&] { save(model, scratch / "later"); });
  after_a_bad_step([&] { const Predictor predictor{model}; });
  after_a_bad_step([&] { trainer.evaluate(TensorDataset{x, good}); });
}

TEST_CASE("A loop that reads nothing still hears of a failed step") {
  const auto x = random_batch<Shape<4>>(3);
  OnGpu model;
  Trainer trainer{model, CrossEntropyLoss{}, Adam{}};
  const auto loop = [&] {
    for (int i = 0; i < 100; ++i) trainer.step(x, Labels{0, 1, i == 0 ? 3 : 2});
  };
  REQUIRE_THROWS_WITH(loop(), Contains("label 3"));
  REQUIRE(same_state(model, OnGpu{}));
}

}  // namespace gpu_failed_step_test
