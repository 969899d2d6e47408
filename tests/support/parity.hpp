// Compares Lamina with PyTorch, by taking the steps of tests/interop/recording.py in their order.
//
// A case is one line in a pytorch_test.cpp and one in tests/interop/cases.py.
#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <vector>

#include "lamina/data/tensor_dataset.hpp"
#include "lamina/losses/cross_entropy.hpp"
#include "lamina/losses/mse.hpp"
#include "lamina/model/model.hpp"
#include "lamina/model/predictor.hpp"
#include "lamina/optim/sgd.hpp"
#include "lamina/train/trainer.hpp"
#include "support/device.hpp"
#include "support/recording.hpp"

namespace parity {

using support::Tested;

// The optimiser of the cases that are about something else.
inline constexpr SGD plain_descent{.lr = 0.125};

// Notes the rate of each step.
struct RateLog {
  Elements rates;

  void on_step_end(const Progress& progress) { rates.push_back(progress.lr); }
};

// A model with the weights that PyTorch started from, and the batch that it used.
template <concepts::Model M, concepts::Loss L = MSELoss>
class Run {
  using D = typename M::Device;
  using T = typename M::Scalar;
  using Output = typename M::Output;
  static constexpr bool classifies = std::same_as<L, CrossEntropyLoss>;
  using Target = std::conditional_t<classifies, Of<std::int64_t, Shape<>>, Of<T, Output>>;
  template <concepts::Device On>
  using Samples = Batch<typename M::Input, On, T>;
  template <concepts::Device On>
  using Targets = Batch<typename Target::Shape, On, typename Target::Element>;

 public:
  Run(std::string_view folder, std::string_view name)
      : pytorch_(folder, name, detail::dtype_of<T>),
        x_(pytorch_.get<Samples<D>>("x")),
        y_(pytorch_.get<Targets<D>>("y")) {
    pytorch_.load(entries(), state());
  }

  void predict() {
    pytorch_.expect("prediction", values_of(model_.predict(x_)), "predict");
    Predictor predictor{model_};
    const auto x = x_.template to<Cpu>();
    Batch<Output, Cpu, T> outputs(x.extent(0));
    for (Index i = 0; i < x.extent(0); ++i) predictor(x[i], outputs[i]);
    pytorch_.expect("prediction", values_of(outputs), "Predictor");
  }

  // The targets serve as the gradient of the output.
  void forward_and_backward() {
    auto pass = model_.forward(x_, {.input_gradient = true});
    pytorch_.expect("output", values_of(pass.output()));
    model_.backward(pass, y_);
    pytorch_.expect("input_gradient", values_of(pass.input_gradient()));
    pytorch_.expect_gradients(entries(), state());
  }

  // A loss gives the gradient of its sum, and PyTorch that of the mean.
  void score() {
    const auto prediction = model_.predict(x_);
    Batch<Output, D, T> gradient(x_.extent(0));
    const LossSum total =
        L{}.compute(detail::LossContext<D, T, Output, Target>{prediction, y_, gradient, {}});
    Values of_mean = values_of(gradient);
    for (double& element : of_mean.elements) element /= total.weight;
    pytorch_.expect("loss", Elements{total.sum / total.weight}, "compute");
    pytorch_.expect("loss_gradient", of_mean);

    const Metrics metrics =
        Trainer{model_, L{}, plain_descent}.evaluate(dataset(), {.batch_size = 4});
    pytorch_.expect("loss", Elements{metrics.loss}, "evaluate");
    if constexpr (classifies) pytorch_.expect("accuracy", Elements{metrics.accuracy});
  }

  // Each step leaves out one more sample, so that the batches differ in size and content.
  void three_steps(const concepts::Optimizer auto& optimizer) {
    Trainer trainer{model_, L{}, optimizer};
    Elements losses;
    for (Index first = 0, end = x_.extent(0); first < 3; ++first) {
      const T loss = trainer.step(x_.slice(first, end), y_.slice(first, end));
      losses.push_back(loss);
    }
    pytorch_.expect("losses", losses);
    pytorch_.expect_trained(entries(), state());
  }

  // Three epochs, each a batch of four samples and a short batch of two.
  void fit(const concepts::Optimizer auto& optimizer, const auto& schedule) {
    Trainer trainer{model_, L{}, optimizer};
    RateLog log;
    const History history =
        trainer.fit(dataset(), {.epochs = 3, .batch_size = 4, .shuffle = false}, schedule, log);
    Elements losses;
    for (const Metrics& epoch : history.train) losses.push_back(epoch.loss);
    pytorch_.expect("rates", log.rates);
    pytorch_.expect("losses", losses);
    pytorch_.expect_trained(entries(), state());
  }

  void finish() const { pytorch_.expect_nothing_else(); }

 private:
  Entries entries() const { return detail::Access::entries(model_); }
  detail::State<D>& state() { return detail::Access::state(model_); }

  auto dataset() {
    return TensorDataset{pytorch_.get<Samples<Cpu>>("x"), pytorch_.get<Targets<Cpu>>("y")};
  }

  Recording pytorch_;
  M model_;
  Samples<D> x_;
  Targets<D> y_;
};

// Outputs in both modes, all gradients, and three training steps.
template <concepts::Layer Net, concepts::StaticShape In, concepts::Scalar T = float>
void layers(std::string_view name) {
  Run<Model<Net, In, Tested, T>> run{"layers", name};
  run.predict();
  run.forward_and_backward();
  run.three_steps(plain_descent);
  run.finish();
}

// Only the outputs in evaluation mode, for a network whose training is random.
template <concepts::Layer Net, concepts::StaticShape In, concepts::Scalar T = float>
void evaluation(std::string_view name) {
  Run<Model<Net, In, Tested, T>> run{"layers", name};
  run.predict();
  run.finish();
}

// How each tensor of a new model is distributed.
template <concepts::Layer Net, concepts::StaticShape In, concepts::Scalar T = float>
void initialisation(std::string_view name) {
  using M = Model<Net, In, Tested, T>;
  const std::vector<detail::Entry> entries = detail::Access::entries(M{});
  std::vector<Elements> draws(entries.size());
  for (std::uint64_t seed = 0; seed < 4000; ++seed) {
    const M model{Seed{seed}};
    for (std::size_t i = 0; i < entries.size(); ++i) {
      const Elements drawn = values_of(entries[i], detail::Access::state(model)).elements;
      draws[i].insert(draws[i].end(), drawn.begin(), drawn.end());
    }
  }
  Recording pytorch{"layers", name, detail::dtype_of<T>};
  for (std::size_t i = 0; i < entries.size(); ++i) {
    pytorch.expect_quantiles(entries[i].name, draws[i]);
  }
  pytorch.expect_nothing_else();
}

// The loss's value and gradient, the metrics of `evaluate`, and three training steps.
template <concepts::Loss L, concepts::Layer Net, concepts::StaticShape In,
          concepts::Scalar T = float>
void loss(std::string_view name) {
  Run<Model<Net, In, Tested, T>, L> run{"losses", name};
  run.score();
  run.three_steps(plain_descent);
  run.finish();
}

// Three training steps.
template <concepts::Model M>
void steps(std::string_view name, const concepts::Optimizer auto& optimizer) {
  Run<M> run{"optim", name};
  run.three_steps(optimizer);
  run.finish();
}

// The rates, the epochs' losses and the final weights of a call of `fit`.
template <concepts::Model M>
void fit(std::string_view name, const concepts::Optimizer auto& optimizer, const auto& schedule) {
  Run<M> run{"optim", name};
  run.fit(optimizer, schedule);
  run.finish();
}

}  // namespace parity
