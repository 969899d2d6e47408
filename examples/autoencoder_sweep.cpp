// Finds the denoising autoencoder that learns the best features, with a sweep over a grid of
// settings. Whenever an MPI rank is free, it trains the next autoencoder, and then a linear SVM on
// that autoencoder's code (its hidden layer). Only the one that does best on the validation images
// is evaluated on the test set.
// usage: mpirun -np 2 autoencoder_sweep      (every rank must see the folder of --out)
#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>
#include <vector>

#include "common.hpp"

using namespace lamina;
using namespace example;

template <Index Hidden>
using Autoencoder =
    Model<Graph<Node<"noise", Sequential<Flatten, Dropout<>>>, Node<"encode", Linear<Hidden>>,
                Node<"code", ReLU>, Node<"decode", Transposed<"encode">>,
                Node<"image", Reshape<1, 28, 28>>>,
          Image, Device>;
// This holds the training loss of each epoch.
using Costs = Tensor<Shape<dynamic>, Cpu, double>;

namespace {

std::string name_of(const SweepSettings& point) {
  return point.get<std::string>("hidden") + "-" + point.get<std::string>("dropout");
}

// Trains one autoencoder. Saves its weights, each epoch's loss and a picture of its filters.
template <Index Hidden>
void pretrain(const SweepSettings& point, const auto& data, const Settings& settings,
              std::optional<ProgressBar> bar) {
  // The target of an image is the image itself.
  const TensorDataset train{data.train.inputs.view(), data.train.inputs.view()};
  const TensorDataset validation{data.validation.inputs.view(), data.validation.inputs.view()};

  Autoencoder<Hidden> model{Seed{settings.seed}};
  model.set_dropout("noise", point.get<double>("dropout"));
  Trainer trainer{model, MSELoss{}, SGD{.lr = settings.lr, .momentum = 0.99, .nesterov = true}};
  const LinearLR gather_momentum{.start_factor = 0.5,
                                 .total_iters = count_steps(train, settings.fit()) / 4 + 1,
                                 .drive = Drive::momentum};
  const History history = trainer.fit(train, settings.fit(), gather_momentum, CosineAnnealingLR{},
                                      Validation{validation}, bar);

  save(model, settings.output(name_of(point) + ".safetensors"));
  Costs costs(std::ssize(history.train));
  std::ranges::transform(history.train, costs.begin(), &Metrics::loss);
  save_npy(costs, settings.output(name_of(point) + ".npy"));
  const auto weight = get_parameter<Shape<Hidden, 784>>(model, "encode.weight");
  save_image_grid(weight.template reshape<Shape<Hidden, 28, 28>>().slice(0, 96),
                  settings.output(name_of(point) + ".png"),
                  GridOptions{.columns = 16, .scale_each = true});
}

// Trains a linear SVM on `features(images)` of the set `train`, and evaluates it on `unseen`.
template <class Features>
Metrics svm_on(const auto& features, const auto& train, const auto& unseen, Index seed) {
  Model<Sequential<Flatten, Linear<10>>, Features, Device> svm{Seed{seed}};
  Trainer trainer{svm, MultiMarginLoss{.p = 2}, AdamW{.lr = 3e-3, .weight_decay = 0.05}};
  trainer.fit(TensorDataset{features(train.inputs), train.targets},
              {.epochs = 20, .batch_size = 128}, CosineAnnealingLR{});
  return trainer.evaluate(TensorDataset{features(unseen.inputs), unseen.targets});
}

// Loads a trained autoencoder, and runs `svm_on` with its code as the features.
Metrics svm_on_code(const SweepSettings& point, const auto& train, const auto& unseen,
                    const Settings& settings) {
  const auto with = [&]<Index Hidden>(Autoencoder<Hidden> model) {
    load(model, settings.output(name_of(point) + ".safetensors"));
    const auto code = [&](const auto& images) { return model.template predict<"code">(images); };
    return svm_on<Shape<Hidden>>(code, train, unseen, settings.seed);
  };
  return point.get<int>("hidden") == 1000 ? with(Autoencoder<1000>{}) : with(Autoencoder<3000>{});
}

// Deletes an earlier run's results, unless --resume is given. Resuming needs the same flags as that
// run had.
void start_results(const Settings& settings, bool resume) {
  std::ostringstream flags;
  flags << "--data " << settings.data << " --limit " << settings.limit << " --epochs "
        << settings.epochs << " --seed " << settings.seed << " --batch-size " << settings.batch_size
        << " --lr " << settings.lr;
  if (resume && std::filesystem::exists(settings.output("results.csv"))) {
    const std::string earlier = load_text(settings.output("flags.txt"));
    if (earlier != flags.str()) throw Error("--resume needs the earlier run's flags: " + earlier);
  } else {
    std::filesystem::remove(settings.output("results.csv"));
    std::ofstream{settings.output("flags.txt")} << flags.str();
  }
}

void draw_costs(const std::vector<SweepRow>& rows, const Settings& settings) {
  Chart chart{.title = "Cost, by hidden units and dropout",
              .x_label = "epoch",
              .y_label = "mean squared error",
              .log_y = true};
  for (const SweepRow& row : rows) {
    const std::string name = name_of(row.settings);
    const auto costs = load_npy<Costs>(settings.output(name + ".npy"));
    chart.series.push_back(Series{name, std::vector(costs.begin(), costs.end())});
  }
  save_chart(chart, settings.output("costs.svg"));
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings{.epochs = 6, .batch_size = 128, .lr = 0.5, .out = "runs/autoencoder_sweep"};
  std::vector<Index> sizes{1000, 3000};
  std::vector<double> rates{0, 0.1, 0.2, 0.5};
  bool resume = false;
  Flags flags = settings.flags("Compares the codes of denoising autoencoders with raw pixels.");
  flags.add("--hidden", sizes, "The sizes of code to try: 1000, 3000 or both");
  flags.add("--dropout", rates, "The shares of the input's pixels to drop");
  flags.add("--resume", resume, "Skip the experiments that an earlier run has finished");
  flags.parse(argc, argv);
  for (const Index size : sizes) {
    if (size != 1000 && size != 3000) throw Error("--hidden takes only 1000 and 3000");
  }
  if (std::ranges::max(rates) > 1) throw Error("--dropout takes shares from 0 to 1");

  const MpiWorld world;
  const auto sets = load_images(settings);
  const Splits data{to_tensors(sets.train), to_tensors(sets.validation), to_tensors(sets.test)};
  std::optional<ProgressBar> bar;
  if (world.rank() == 0) bar.emplace();
  if (world.rank() == 0) start_results(settings, resume);

  const auto experiment = [&](const SweepSettings& point) -> SweepResults {
    if (point.get<int>("hidden") == 1000) pretrain<1000>(point, data, settings, bar);
    if (point.get<int>("hidden") == 3000) pretrain<3000>(point, data, settings, bar);
    return {{"accuracy", svm_on_code(point, data.train, data.validation, settings).accuracy}};
  };
  const SweepGrid grid{{"hidden", {sizes.begin(), sizes.end()}},
                       {"dropout", {rates.begin(), rates.end()}}};
  const auto rows = sweep(world, grid, settings.output("results.csv"), experiment);
  if (world.rank() != 0) return 0;

  for (const SweepRow& row : rows) {
    if (row.failed) throw Error(name_of(row.settings) + " failed: " + row.error);
  }
  draw_costs(rows, settings);
  const auto accuracy = [](const SweepRow& row) { return row.results.at("accuracy"); };
  const SweepSettings best = std::ranges::max(rows, {}, accuracy).settings;

  const auto pixels = [](const auto& images) { return images.view(); };
  report("pixels validation", svm_on<Image>(pixels, data.train, data.validation, settings.seed));
  report("pixels test", svm_on<Image>(pixels, data.train, data.test, settings.seed));
  report("code " + name_of(best) + " test", svm_on_code(best, data.train, data.test, settings));
} catch (const std::exception& error) {
  return failure(error);
}
