// Training with parts and arguments that the manual allows, but that few programs have.
#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "support/catch.hpp"
#include "support/models.hpp"
#include "support/scratch.hpp"

namespace unusual_use_cpu_test {

using namespace lamina;
using namespace support;

using Row = Shape<2>;
using Line = Model<Linear<2>, Row>;
using TwoHeads =
    Model<Graph<Node<"body", Linear<2>>, Node<"head", Linear<2>>, Outputs<"body", "head">>, Row>;

struct Ramp {
  using Input = Row;
  using Target = Row;
  Index samples = 8;

  Index size() const { return samples; }
  static void read(const auto& sample) { sample.input(0) = static_cast<float>(sample.index); }
};

// Notes the two losses that a run reports when it begins, and after each step.
struct LossRecorder {
  std::vector<double>* losses;
  Index suspend_at = -1;

  void on_fit_begin(const auto& event) const {
    if (event.step > 0) losses->insert(losses->end(), {event.loss, event.metrics.loss});
  }
  void on_step_end(const auto& event) const {
    if (event.step == suspend_at) return event.suspend();
    on_fit_begin(event);
  }
};

TEST_CASE("A run with several losses reports the same losses when it resumes in mid-epoch") {
  const TensorDataset data{random_batch<Row>(8),
                           std::tuple{cycling_labels(8, 2), random_batch<Row>(8, 2)}};
  const auto run = [&](const Scratch& folder, const LossRecorder& recorder) {
    TwoHeads model;
    Trainer trainer{model, Losses{CrossEntropyLoss{}, Weighted{MSELoss{}, 0.3}}, SGD{.lr = 0.1}};
    trainer.fit(data, {.batch_size = 2}, Checkpoint{.directory = folder.path()}, recorder);
  };
  std::vector<double> straight;
  run(Scratch{}, {&straight});
  REQUIRE(straight.size() == 8);

  // The losses of step 2 are noted only by the run that resumes.
  const Scratch folder;
  std::vector<double> resumed;
  run(folder, {&resumed, 2});
  REQUIRE(resumed.size() == 2);
  run(folder, {&resumed});
  CHECK(resumed == straight);
}

// This optimiser has no default constructor, owns memory and is over-aligned.
struct alignas(256) AlignedSgd {
  static constexpr auto state = SGD::state;
  double lr;
  std::vector<double> factors{1};

  explicit AlignedSgd(double rate) : lr(rate) {}

  void update(const auto& context) const {
    CHECK(reinterpret_cast<std::uintptr_t>(this) % alignof(AlignedSgd) == 0);
    SGD{.lr = lr * factors[0]}.update(context);
  }
};

// This callback cannot be copied, its state cannot be moved, and its `name` is not static.
struct StepCounter {
  struct State {
    std::mutex mutex;
    Index steps = 0;
  };
  std::unique_ptr<Index> counted = std::make_unique<Index>();
  std::string name = "counter";

  void on_step_end(const auto& event) const { *counted = ++event.state.steps; }
};

TEST_CASE("An optimiser and a callback need no more than their concepts ask for") {
  Line expected;
  Trainer{expected, MSELoss{}, SGD{.lr = 0.01}}.fit(Ramp{}, {.batch_size = 4});

  Line model;
  Trainer trainer{model, MSELoss{}, AlignedSgd{0.01}};
  trainer.group("bias");
  const StepCounter counter;
  trainer.fit(Ramp{}, {.batch_size = 4}, counter);
  CHECK(*counter.counted == 2);
  CHECK(same_state(model, expected));
}

TEST_CASE("A data set whose indices do not fit in memory causes an Error") {
  Line model;
  Trainer trainer{model, MSELoss{}, SGD{}};
  const Ramp endless{.samples = Index{1} << 61};
  const std::string message = "out of memory: cannot allocate 2305843009213693952 elements";
  CHECK_THROWS_WITH(trainer.fit(endless), message);
  CHECK_THROWS_WITH(trainer.evaluate(endless), message);
}

struct FixedTargets {
  using Input = Row;
  using Target = Of<Fixed<16, 8>, Row>;
  float value = 0;

  static Index size() { return 2; }
  void read(const auto& sample) const { sample.target(0) = Target::Element{value}; }
};

struct ConstantLoss {
  static LossSum compute(const auto& /*context*/) { return {.sum = 1, .weight = 1}; }
};

TEST_CASE("A checkpoint notices other data in a tensor of fixed-point numbers") {
  const Scratch folder;
  const auto run = [&](float value) {
    Line model;
    Trainer{model, ConstantLoss{}, SGD{}}.fit(FixedTargets{value}, {},
                                              Checkpoint{.directory = folder.path()});
  };
  run(1);
  run(1);
  CHECK_THROWS_WITH(run(2), Contains("cannot resume from it"));
}

TEST_CASE("A checkpoint's fingerprint takes fixed-point numbers at their real values") {
  const FixedTargets data{-1.5};
  detail::DatasetSource<FixedTargets, float> source{data};
  std::vector<detail::SampleTensor> tensors;
  detail::source_of(source).read(0, tensors);
  CHECK(tensors.back().values.front() == -1.5);
  CHECK_FALSE(tensors.back().is_integer);
}

TEST_CASE("A pass or a predictor that is move-assigned to itself is unchanged") {
  Line model;
  const Batch<Row> x{{1, 2}};
  const float expected = model.predict(x)(0, 0);

  Line::Pass pass = model.forward(x);
  Line::Pass& same_pass = pass;
  pass = std::move(same_pass);
  CHECK(pass.output()(0, 0) == Approx(expected));

  Predictor predictor{model};
  auto& same_predictor = predictor;
  predictor = std::move(same_predictor);
  std::array<float, 2> y{};
  predictor(std::array{1.0F, 2.0F}, y);
  CHECK(y[0] == Approx(expected));
}

}  // namespace unusual_use_cpu_test
