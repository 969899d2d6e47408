// Tests training with a loss that takes no target, on data sets with and without targets.
#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/scratch.hpp"
#include "support/threads.hpp"
#include "trace/function_losses.hpp"

namespace no_targets_test {

using namespace function_losses;

// Each sample has the same label, and the classes have names.
struct Tagged {
  using Input = Row;
  using Target = Of<std::int64_t, Shape<>>;

  std::vector<std::string> names;
  std::int64_t label = 0;
  Batch<Row> rows = random_batch<Row>(11);

  Index size() const { return rows.extent(0); }
  const std::vector<std::string>& classes() const { return names; }
  void read(const auto& sample) const {
    copy(rows[sample.index], sample.input);
    *sample.target.data() = label;
  }
};

constexpr FitOptions options{.epochs = 3, .batch_size = 4};

TEST_CASE("A loss with no target ignores a data set's targets and their names") {
  Noisy expected;
  const TensorDataset bare{Tagged{}.rows};
  const History wanted = Trainer{expected, denoising, descent}.fit(bare, options, Validation{bare});
  Noisy model;
  Trainer trainer{model, denoising, descent};
  const History found = trainer.fit(Tagged{{"cat", "dog"}}, options, Validation{Tagged{{"owl"}}});
  CHECK(same_state(model, expected));
  CHECK(found.validation[2].loss == wanted.validation[2].loss);
  CHECK(std::isnan(found.validation[2].accuracy));
  CHECK(model.classes().empty());
  model.set_classes({"ant"});
  CHECK(trainer.evaluate(Tagged{{"owl"}}).loss == wanted.validation[2].loss);
  CHECK_THROWS_WITH(trainer.evaluate(bare, {.top_k = 1}), Contains("top_k needs one output"));
}

TEST_CASE("A run with a loss function resumes bit for bit, whatever the ignored targets are") {
  const auto train = [](const Scratch& scratch, const Tagged& data, Index broken_at) {
    Noisy model;
    const auto meddle = [&](const Progress& progress) {
      if (progress.step == broken_at) throw std::runtime_error("broken");
    };
    Trainer{model, denoising, descent}.fit(
        data, options, Checkpoint{.directory = scratch / "run", .every_steps = 1},
        OnStepEnd{meddle});
    return model;
  };
  const Scratch whole;
  const Scratch broken;
  CHECK_THROWS_WITH(train(broken, Tagged{{"cat", "dog"}}, 5), "broken");
  CHECK_THROWS_WITH(train(broken, Tagged{{"cat"}, 0, random_batch<Row>(11, 2)}, 1),
                    Contains("data"));
  // A run that started again would throw at its first step.
  CHECK(same_state(train(broken, Tagged{{"cat", "dog"}, 1}, 1), train(whole, Tagged{{"cat"}}, -1)));
}

TEST_CASE("A data set with no targets can be split, augmented and read") {
  const auto pictures = random_batch<Shape<1, 1, 2>>(4);
  const auto flipped = augment(subset(TensorDataset{pictures}, {3, 1}), RandomHorizontalFlip{1});
  detail::BatcherFor<decltype(flipped), float> batch{1};
  batch.gather(flipped, std::vector<Index>{1}, {.training = true});
  CHECK(elements(batch.inputs()) == Elements{pictures(1, 0, 0, 1), pictures(1, 0, 0, 0)});
  CHECK_THROWS_WITH((TensorDataset{std::tuple{pictures, Labels{1}}}),
                    Contains("different numbers of samples"));
}

TEST_CASE("Random functions in a model and its loss do not depend on the number of threads") {
  const auto x = random_batch<Row>(20000);
  const auto loss_on = [&](int count) {
    const ScopedThreads threads{count};
    Noisy model;
    return loss_of(Trainer{model, denoising, descent}.step(x));
  };
  CHECK(loss_on(2) == Approx(loss_on(1)).epsilon(1e-6));
}

TEST_CASE("A step with a loss function allocates nothing, and an empty one gives NaN") {
  const auto x = random_batch<Row>(8);
  Noisy model;
  Trainer trainer{model, denoising, descent};
  const StepOptions split{.micro_batches = GENERATE(1, 3)};
  CHECK(std::isnan(loss_of(trainer.step(Batch<Row>(0), split))));
  trainer.step(x, split);
  const std::size_t before = allocations();
  trainer.step(x, split);
  CHECK(allocations() == before);
}

}  // namespace no_targets_test
