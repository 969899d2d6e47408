// The code of docs/monitoring.md.
#include <lamina/lamina.hpp>
#include <vector>

namespace manual::monitoring {
using namespace lamina;

using Image = Shape<1, 28, 28>;
using Net = Sequential<Flatten, Linear<10>>;
using Classifier = Model<Net, Image>;
using Data = decltype(TensorDataset{Batch<Image>{}, Labels{}});
using SgdTrainer = Trainer<Classifier, CrossEntropyLoss, SGD>;

void overview(SgdTrainer& trainer, const Data& train, const Data& test) {
  const History history = trainer.fit(train, {.epochs = 10}, Validation{test}, ProgressBar{},
                                      TensorBoard{"run/logs"}, CsvLog{"run/log.csv"});
  save_curves(history, "run/curves.svg");
}

void own_loop() {
  ProgressMeter meter{"playing", 50'000};  // a label, and the amount of work
  meter.advance(256, "score 187");         // 256 more are done; the note is optional
  meter.finish();                          // only needed if the loop ends early
}

void own_figures(const Classifier& model, const Batch<Image>& x, Index step) {
  SummaryWriter writer{"run/logs/mine"};
  writer.add_scalar("temperature", 0.7, step);
  writer.add_histogram("logits", model.predict(x), step);
}

void pictures(const Classifier& model, const std::vector<double>& sgd,
              const std::vector<double>& adam) {
  save_chart({.title = "Cost",
              .x_label = "epoch",
              .series = {{"SGD", sgd}, {"Adam", adam}},
              .log_y = true},
             "cost.svg");  // a Series is a name, y and, optionally, x
  save_image_grid(get_parameter<Shape<16, 1, 5, 5>>(model, "0.weight"), "filters.png",
                  {.columns = 8, .zoom = 12, .scale_each = true});
}

}  // namespace manual::monitoring
