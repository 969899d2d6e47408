// The public names of train/, apart from its schedules and callbacks.
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <lamina/lamina.hpp>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

namespace api::train_names {

using namespace lamina;

using Picture = Shape<1, 4, 4>;
using Network = Model<Sequential<Flatten, Linear<3>>, Picture>;

struct Samples {
  using Input = Picture;
  using Target = Of<std::int64_t, Shape<>>;

  static Index size() { return 1; }
  static void read(const auto& /*sample*/) {}
};

inline void statistics(Model<Standardize<>, Picture>& model) { fit_standardize(model, Samples{}); }

template <class T, class Member>
void is(const Member& /*member*/) {
  static_assert(std::same_as<T, Member>);
}

// progress.hpp
static_assert(FitOptions{}.epochs == 1 && FitOptions{}.batch_size == 32 && FitOptions{}.shuffle &&
              !FitOptions{}.drop_last && FitOptions{}.micro_batches == 1);
static_assert(!FitOptions{}.group_by_length);
static_assert(StepOptions{}.micro_batches == 1);
static_assert(EvaluateOptions{}.batch_size == 256 && EvaluateOptions{}.top_k == 0);
static_assert(Monitor::loss != Monitor::accuracy);

constexpr FitOptions fit_options{
    .epochs = 2, .batch_size = 8, .shuffle = false, .drop_last = true, .micro_batches = 2};
constexpr StepOptions step_options{.micro_batches = 2};
constexpr EvaluateOptions evaluate_options{.batch_size = 8, .top_k = 2};

void progress(const Metrics& metrics) {
  const History history{.train = {metrics}, .validation = {metrics}, .stopped = true};
  is<std::vector<Metrics>>(history.train);
  is<std::vector<Metrics>>(history.validation);
  is<bool>(history.stopped);

  const Progress now{.epoch = 0,
                     .epochs = 1,
                     .step = 1,
                     .steps = 2,
                     .batch = 1,
                     .batches = 2,
                     .samples = 8,
                     .metrics = metrics,
                     .lr = 0.1,
                     .rank = 0,
                     .total_steps = 1,
                     .loss = 0.5,
                     .validation = metrics};
  for (const Index* count : {&now.epoch, &now.epochs, &now.step, &now.steps, &now.batch,
                             &now.batches, &now.samples, &now.total_steps}) {
    is<Index>(*count);
  }
  is<Metrics>(now.metrics);
  is<double>(now.lr);
  is<int>(now.rank);
  is<double>(now.loss);
  is<std::optional<Metrics>>(now.validation);
}

// metrics.hpp
void figures(std::ostream& out) {
  const Metrics::OfOutput output{.loss = 1, .accuracy = 0.5};
  const Metrics metrics{.loss = 1, .accuracy = 0.5, .top_k_accuracy = 1, .outputs = {output}};
  is<double>(output.loss);
  is<double>(output.accuracy);
  is<double>(metrics.loss);
  is<double>(metrics.accuracy);
  is<double>(metrics.top_k_accuracy);
  is<std::vector<Metrics::OfOutput>>(metrics.outputs);
  is<std::ostream>(out << metrics);
}

// confusion.hpp
void confusion() {
  const ConfusionMatrix matrix{.classes = 2, .counts = {1, 0, 0, 1}};
  is<Index>(matrix.classes);
  is<std::vector<Index>>(matrix.counts);
  is<Index>(matrix(0, 1));
  is<std::string>(matrix.table());
  is<std::string>(matrix.table({"cat", "dog"}));
}

// trainer.hpp and updater.hpp
void tune(auto& owner) {
  const auto& constant = owner;
  static_assert(std::same_as<decltype(owner.optimizer()), SGD&>);
  static_assert(std::same_as<decltype(constant.optimizer()), const SGD&>);
  static_assert(std::same_as<decltype(owner.group("*.bias")), SGD&>);
  owner.clip_grad_norm(1.0);
}

void train(Network& model, const Samples& data, const Batch<Picture>& x, const Labels& y) {
  Trainer trainer{model, CrossEntropyLoss{}, SGD{}};
  is<Trainer<Network, CrossEntropyLoss, SGD>>(trainer);
  tune(trainer);
  is<float>(float{trainer.step(x, y)});
  is<float>(float{trainer.step(x.view(), y.view(), step_options)});
  is<History>(trainer.fit(data));
  is<History>(trainer.fit(data, fit_options));
  is<Metrics>(trainer.evaluate(data));
  is<Metrics>(trainer.evaluate(data, evaluate_options));
  is<ConfusionMatrix>(trainer.confusion_matrix(data));
  is<ConfusionMatrix>(trainer.confusion_matrix(data, evaluate_options));
  is<Index>(count_steps(data, fit_options));

  Updater updater{model, SGD{}};
  is<Updater<Network, SGD>>(updater);
  tune(updater);
  updater.update();
}

// averaging.hpp
void averaging(const Network& model, const Samples& data, const Batch<Picture>& x) {
  const AveragingOptions views{.horizontal_flip = false,
                               .vertical_flip = true,
                               .padding = 1,
                               .fill = 0.5,
                               .padding_mode = PaddingMode::constant,
                               .probabilities = false};
  is<Batch<Shape<3>>>(predict_averaged(model, x));
  is<Batch<Shape<3>>>(predict_averaged(model, x, views));
  is<Metrics>(evaluate_averaged(model, data));
  is<Metrics>(evaluate_averaged(model, data, views));
  is<Metrics>(evaluate_averaged(model, data, views, evaluate_options));
}

// curves.hpp and progress_meter.hpp
void show(const History& history, const std::filesystem::path& path) {
  save_curves(history, path);
  ProgressMeter meter{"label", Index{10}};
  meter.advance();
  meter.advance(2);
  meter.advance(2, "note");
  meter.finish();
}

}  // namespace api::train_names
