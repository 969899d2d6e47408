// Compares Lamina with PyTorch, by taking the steps of tests/interop/recording.py in their order.
//
// A case is one line in a test and one in a file of tests/interop/cases/.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "lamina/data/tensor_dataset.hpp"
#include "lamina/generate/predictor.hpp"
#include "lamina/losses/cross_entropy.hpp"
#include "lamina/losses/mse.hpp"
#include "lamina/model/model.hpp"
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

using Label = Of<std::int64_t, Shape<>>;

// As "x", "x1", "x2".
inline std::string numbered(std::string_view name, std::size_t number) {
  return number == 0 ? detail::text(name) : detail::text(name, number);
}

// A model with the weights that PyTorch started from, and the batch that it used.
template <concepts::Model M, concepts::Loss L = MSELoss, class Wanted = typename M::Output>
class Run {
  using D = typename M::Device;
  using T = typename M::Scalar;
  using Output = typename M::Output;
  using Target = detail::Typed<Wanted, T>;
  using Fields = detail::TypedList<detail::FieldsOf<typename M::Input, T>, T>;
  template <concepts::Device On>
  using Targets = Batch<typename Target::Shape, On, typename Target::Element>;

  template <concepts::Device On, class... F>
  static auto read_inputs(Recording& pytorch, detail::List<F...> /*fields*/) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return detail::pack(
          pytorch.get<Batch<typename F::Shape, On, typename F::Element>>(numbered("x", I))...);
    }(std::index_sequence_for<F...>{});
  }

 public:
  explicit Run(std::string_view name, L loss = {})
      : pytorch_(name, detail::dtype_of<T>),
        loss_(std::move(loss)),
        x_(read_inputs<D>(pytorch_, Fields{})),
        y_(pytorch_.get<Targets<D>>("y")) {
    pytorch_.load(entries(), state());
  }

  M& model() { return model_; }
  Recording& pytorch() { return pytorch_; }

  void predict() {
    pytorch_.expect("prediction", values_of(model_.predict(x_)), "predict");
    Predictor predictor{model_};
    const auto x = read_inputs<Cpu>(pytorch_, Fields{});
    Batch<Output, Cpu, T> outputs(y_.extent(0));
    for (Index i = 0; i < y_.extent(0); ++i) {
      detail::unpack(x, [&](const auto&... each) { predictor(each[i]..., outputs[i]); });
    }
    pytorch_.expect("prediction", values_of(outputs), "Predictor");
  }

  // The targets serve as the gradient of the output.
  void forward_and_backward() {
    auto pass = model_.forward(x_, {.input_gradient = true});
    pytorch_.expect("output", values_of(pass.output()));
    model_.backward(pass, y_);
    expect_input_gradients(pass, Fields{});
    pytorch_.expect_gradients(entries(), state());
  }

  // A loss gives the gradient of its sum, and PyTorch that of the mean.
  void score() {
    const auto prediction = model_.predict(x_);
    Batch<Output, D, T> gradient(y_.extent(0));
    const LossSum total =
        loss_.compute(detail::LossContext<D, T, Output, Target>{prediction, y_, gradient, {}});
    Values of_mean = values_of(gradient);
    for (double& element : of_mean.elements) element /= total.weight;
    pytorch_.expect("loss", Elements{total.sum / total.weight}, "compute");
    pytorch_.expect("loss_gradient", of_mean);

    const Metrics metrics =
        Trainer{model_, loss_, plain_descent}.evaluate(dataset(), {.batch_size = 4});
    pytorch_.expect("loss", Elements{metrics.loss}, "evaluate");
    if constexpr (std::integral<typename Target::Element>) {
      pytorch_.expect("accuracy", Elements{metrics.accuracy});
    }
  }

  // Each step leaves out one more sample, so that the batches differ in size and content.
  // `arrange` is given the trainer first.
  void three_steps(const concepts::Optimizer auto& optimizer, const auto&... arrange) {
    Trainer trainer{model_, loss_, optimizer};
    (arrange(trainer), ...);
    Elements losses;
    for (Index first = 0, end = y_.extent(0); first < 3; ++first) {
      const T loss = trainer.step(detail::slice_samples(x_, {.begin = first, .end = end}),
                                  y_.slice(first, end));
      losses.push_back(loss);
    }
    pytorch_.expect("losses", losses);
    pytorch_.expect_trained(entries(), state());
  }

  // Three epochs, each a batch of four samples and a short batch of two.
  void fit(const concepts::Optimizer auto& optimizer, const auto& schedule) {
    Trainer trainer{model_, loss_, optimizer};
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

  template <std::size_t I = 0, class First, class... Rest>
  void expect_input_gradients(const typename M::Pass& pass, detail::List<First, Rest...> /*left*/) {
    if constexpr (std::same_as<typename First::Element, T>) {
      pytorch_.expect(numbered("input_gradient", I), values_of(pass.template input_gradient<I>()));
    }
    if constexpr (sizeof...(Rest) > 0) expect_input_gradients<I + 1>(pass, detail::List<Rest...>{});
  }

  auto dataset() {
    return TensorDataset{read_inputs<Cpu>(pytorch_, Fields{}), pytorch_.get<Targets<Cpu>>("y")};
  }

  Recording pytorch_;
  L loss_;
  M model_;
  decltype(read_inputs<D>(pytorch_, Fields{})) x_;
  Targets<D> y_;
};

// Outputs in both modes, all gradients, and three training steps.
template <concepts::Layer Net, concepts::Input In, concepts::Scalar T = float>
void layers(std::string_view name) {
  Run<Model<Net, In, Tested, T>> run{name};
  run.predict();
  run.forward_and_backward();
  run.three_steps(plain_descent);
  run.finish();
}

// Only the outputs in evaluation mode, for a network whose training is random.
template <concepts::Layer Net, concepts::Input In, concepts::Scalar T = float>
void evaluation(std::string_view name) {
  Run<Model<Net, In, Tested, T>> run{name};
  run.predict();
  run.finish();
}

// How each tensor of a new model is distributed.
template <concepts::Layer Net, concepts::Input In, concepts::Scalar T = float>
void initialisation(std::string_view name) {
  using M = Model<Net, In, Tested, T>;
  const std::vector<detail::TensorInfo> entries = detail::Access::entries(M{});
  std::vector<Elements> draws(entries.size());
  for (std::uint64_t seed = 0; seed < 4000; ++seed) {
    const M model{Seed{seed}};
    for (std::size_t i = 0; i < entries.size(); ++i) {
      const Elements drawn = values_of(entries[i], detail::Access::state(model)).elements;
      draws[i].insert(draws[i].end(), drawn.begin(), drawn.end());
    }
  }
  Recording pytorch{name, detail::dtype_of<T>};
  for (std::size_t i = 0; i < entries.size(); ++i) {
    pytorch.expect_quantiles(entries[i].name, draws[i]);
  }
  pytorch.expect_nothing_else();
}

// The loss's value and gradient, the metrics of `evaluate`, and three training steps.
template <concepts::Loss L, concepts::Layer Net, concepts::StaticShape In,
          concepts::Scalar T = float,
          class Target = std::conditional_t<std::same_as<L, CrossEntropyLoss>, Label,
                                            typename Model<Net, In>::Output>>
void loss(std::string_view name, const L& settings = {}) {
  Run<Model<Net, In, Tested, T>, L, Target> run{name, settings};
  run.score();
  run.three_steps(plain_descent);
  run.finish();
}

// Three training steps.
template <concepts::Model M>
void steps(std::string_view name, const concepts::Optimizer auto& optimizer) {
  Run<M> run{name};
  run.three_steps(optimizer);
  run.finish();
}

// The rates, the epochs' losses and the final weights of a call of `fit`.
template <concepts::Model M>
void fit(std::string_view name, const concepts::Optimizer auto& optimizer, const auto& schedule) {
  Run<M> run{name};
  run.fit(optimizer, schedule);
  run.finish();
}

}  // namespace parity
