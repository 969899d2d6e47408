// Each name is a case of tests/interop/cases/changed_settings.py, which makes the same changes.
#include <array>
#include <cstddef>
#include <string>
#include <string_view>

#include "support/catch.hpp"
#include "support/models.hpp"
#include "support/recording.hpp"
#include "support/scratch.hpp"

namespace changed_settings_test {

using namespace lamina;
using namespace support;

using Perceptron = TestModel<Sequential<Linear<5>, Tanh, Linear<3>>, Shape<4>>;
using Values = std::array<double, 6>;  // one for each step

constexpr SGD dampened{.lr = 0.1, .dampening = 0.5};
constexpr Values late{0, 0, 0.9, 0.9, 0.9, 0.9};

struct Case {
  explicit Case(std::string_view name) : pytorch(name, detail::DType::f32) {
    pytorch.load(detail::Access::entries(model), detail::Access::state(model));
  }

  void check() {
    pytorch.expect_trained(detail::Access::entries(model), detail::Access::state(model));
  }

  parity::Recording pytorch;
  Perceptron model;
  Batch<Shape<4>> x = pytorch.get<Batch<Shape<4>>>("x");
  Batch<Shape<3>> y = pytorch.get<Batch<Shape<3>>>("y");
};

// Calls change(trainer, model, step) before each step.
void six_steps(std::string_view name, const auto& optimizer, const auto& change) {
  Case one{name};
  Trainer trainer{one.model, MSELoss{}, optimizer};
  for (std::size_t step = 0; step < 6; ++step) {
    change(trainer, one.model, step);
    trainer.step(one.x, one.y);
  }
  one.check();
}

TEST_CASE("SGD's velocity starts undampened when its momentum does, as in PyTorch", "[pytorch]") {
  six_steps("changed_settings/sgd_late", dampened, [](auto& trainer, auto&, std::size_t step) {
    trainer.optimizer().momentum = late[step];
  });
  six_steps("changed_settings/sgd_paused", dampened, [](auto& trainer, auto&, std::size_t step) {
    trainer.optimizer().momentum = Values{0, 0.9, 0.9, 0, 0.9, 0.9}[step];
  });
  six_steps("changed_settings/sgd_groups", dampened, [](auto& trainer, auto&, std::size_t step) {
    if (step == 1) trainer.group("0").momentum = 0.9;
    if (step == 3) trainer.optimizer().momentum = 0.9;
  });
  six_steps("changed_settings/sgd_frozen", dampened,
            [](auto& trainer, Perceptron& model, std::size_t step) {
              trainer.optimizer().momentum = late[step];
              if (step == 1) model.freeze("0");
              if (step == 4) model.unfreeze();
            });
}

TEST_CASE("A step that fails does not start the velocity", "[pytorch]") {
  six_steps("changed_settings/sgd_late", dampened, [](auto& trainer, auto&, std::size_t step) {
    trainer.optimizer().momentum = 0.9;
    if (step == 1 || step == 2) {
      const Batch<Shape<3>> huge{{1e30F, 0, 0}};
      CHECK_THROWS_WITH(loss_of(trainer.step(Batch<Shape<4>>(1), huge)), Contains("infinite"));
    }
    trainer.optimizer().momentum = late[step];
  });
}

TEST_CASE("Nor does a batch whose labels are all ignored") {
  const auto weights_after = [](const Labels& first_labels) {
    Perceptron model;
    Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.1, .momentum = 0.9, .dampening = 0.5}};
    const auto x = random_batch<Shape<4>>(1);
    trainer.step(x.slice(0, first_labels.size()), first_labels);
    trainer.step(x, Labels{1});
    return all_values(model);
  };
  CHECK(weights_after(Labels{-100}) == weights_after(Labels(0)));
}

// It counts its own steps, which takes state that every group must find the same.
struct LateMomentum {
  using State = std::size_t;

  static void adjust(SGD& optimizer, const auto& event) {
    optimizer.momentum = late.at(event.state++);
  }
};

TEST_CASE("A schedule's momentum starts as PyTorch's does, across a checkpoint", "[pytorch]") {
  const Index first_part = GENERATE(1, 2, 3);
  const Scratch scratch;
  const auto fit = [&](Case& one, Index epochs) {
    Trainer trainer{one.model, MSELoss{}, dampened};
    trainer.group("0");
    trainer.fit(TensorDataset{one.x, one.y}, {.epochs = epochs}, LateMomentum{},
                Checkpoint{scratch / "run"});
  };
  Case before{"changed_settings/sgd_late"};
  fit(before, first_part);
  Case after{"changed_settings/sgd_late"};
  fit(after, 6);
  after.check();
}

TEST_CASE("So it does if the checkpoint does not say when the velocity started", "[pytorch]") {
  const std::size_t first_part = GENERATE(2U, 3U);
  Case one{"changed_settings/sgd_late"};
  const auto train = [&](auto& runner, std::size_t first, std::size_t end) {
    for (std::size_t step = first; step < end; ++step) {
      auto pass = one.model.forward(one.x);
      one.model.zero_grad();
      one.model.backward(pass, 2 * (pass.output().to<Cpu>() - one.y));
      static_cast<SGD*>(runner.default_settings())->momentum = late[step];
      runner.schedule();
      runner.update(static_cast<double>(one.y.size()));
    }
  };
  const auto make_runner = [&] {
    return detail::OptimizerRunner<Tested, float>{
        detail::Access::core(one.model), detail::TypedOptimizer<SGD, Tested, float>::make(dampened),
        SGD::state};
  };
  const MSELoss loss;
  const detail::PartFields fields = detail::part_fields<SGD, detail::Saved::state>(loss);
  auto before = make_runner();
  train(before, 0, first_part);
  detail::Record record;
  detail::save_snapshot(detail::RecordWriter{record}, before, fields);
  CHECK(std::erase_if(record.notes,
                      [](const auto& note) { return note.first.starts_with("state since"); }) == 4);
  auto after = make_runner();
  detail::restore_snapshot(detail::RecordReader{record}, after, fields);
  train(after, first_part, 6);
  one.check();
}

TEST_CASE("The other optimisers take changed settings as PyTorch's do", "[pytorch]") {
  six_steps("changed_settings/adagrad", Adagrad{.lr = 0.1},
            [](auto& trainer, auto&, std::size_t step) {
              trainer.optimizer().initial_accumulator_value = Values{0.05, 0.05, 2, 2, 0, 0}[step];
              trainer.optimizer().lr_decay = Values{0, 0, 0, 0.3, 0.3, 0}[step];
            });
  six_steps("changed_settings/rmsprop", RMSprop{.alpha = 0.7, .eps = 0.1},
            [](auto& trainer, auto&, std::size_t step) {
              trainer.optimizer().momentum = Values{0.9, 0.9, 0, 0, 0.5, 0.5}[step];
              trainer.optimizer().centered = step == 0 || step > 2;
            });
  six_steps("changed_settings/adam", Adam{.lr = 0.05, .eps = 0.1},
            [](auto& trainer, auto&, std::size_t step) {
              trainer.optimizer().betas = {Values{0, 0, 0.9, 0.9, 0.5, 0.5}[step], 0.8};
            });
  six_steps("changed_settings/adadelta", Adadelta{.eps = 0.01},
            [](auto& trainer, auto&, std::size_t step) {
              trainer.optimizer().rho = Values{0, 0, 0.9, 0.9, 1, 0.5}[step];
            });
}

}  // namespace changed_settings_test
