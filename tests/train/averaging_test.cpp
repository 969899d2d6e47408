#include "lamina/train/averaging.hpp"

#include <limits>
#include <string>
#include <vector>

#include "lamina/data/data.hpp"
#include "lamina/data/transforms/augment.hpp"
#include "lamina/layers/layers.hpp"
#include "lamina/network/composition.hpp"
#include "support/catch.hpp"
#include "support/parity.hpp"

namespace averaging_test {

using namespace lamina;
using support::Tested;

using In = Shape<2, 3, 4>;
using Images = Batch<In, Cpu, double>;
using Small = Model<Sequential<Flatten, Linear<4>>, In, Tested, double>;

// The model, images and labels of PyTorch's run.
struct Subject {
  parity::Recording recording{"averaging/views", detail::DType::f64};
  Small model;
  Images x = recording.get<Images>("x");
  Labels y = recording.get<Labels>("y");

  Subject() { recording.load(detail::Access::entries(model), detail::Access::state(model)); }

  void compare(const std::string& key, const AveragingOptions& options) {
    recording.expect(key, parity::values_of(predict_averaged(model, x, options)));
    const Batch<Shape<4>, Tested, double> there = predict_averaged(model, x.to<Tested>(), options);
    recording.expect(key, parity::values_of(there));
    const Metrics metrics =
        evaluate_averaged(model, TensorDataset{x, y}, options, {.batch_size = 7, .top_k = 2});
    recording.expect(key + "_accuracy", parity::Elements{metrics.accuracy, metrics.top_k_accuracy});
  }
};

TEST_CASE("Averages over views match PyTorch's", "[pytorch]") {
  Subject subject;
  subject.compare("flip", {});
  subject.compare("ten_crops", {.padding = 1, .fill = 0.5});
  subject.compare("outputs", {.vertical_flip = true,
                              .padding = 2,
                              .padding_mode = PaddingMode::reflect,
                              .probabilities = false});
  subject.compare("vertical", {.horizontal_flip = false, .vertical_flip = true});
  subject.recording.expect_nothing_else();
  REQUIRE(predict_averaged(subject.model, Images{}).extent(0) == 0);
}

TEST_CASE("Averaging refuses bad options, labels and outputs") {
  Subject subject;
  const auto accuracy = [&](Index batch_size) {
    return evaluate_averaged(subject.model, TensorDataset{subject.x, subject.y}, {},
                             {.batch_size = batch_size});
  };
  REQUIRE_THROWS_WITH(predict_averaged(subject.model, subject.x, {.padding = 3}),
                      Contains("padding from 0 to 2"));
  REQUIRE_THROWS_WITH(accuracy(0), Contains("batch_size"));
  subject.y(9) = 4;
  REQUIRE_THROWS_WITH(accuracy(4), Contains("sample 9 has label 4"));
  subject.x(5, 0, 0, 0) = std::numeric_limits<double>::quiet_NaN();
  REQUIRE_THROWS_WITH(accuracy(4), Contains("sample 5 is not a number"));
}

TEST_CASE("fit augments a sample by its epoch, whatever the batches, and evaluate does not") {
  const auto seen_with = [](const FitOptions& options) {
    Subject subject;
    std::vector<std::vector<double>> seen(2 * detail::to_size(subject.y.size()));
    const auto note = [&](const auto& context) {
      if (!context.training()) return;
      seen.at(detail::to_size(2 * context.index() + context.epoch()))
          .assign(context.input().begin(), context.input().end());
    };
    const TensorDataset plain{subject.x, subject.y};
    const auto data = augment(plain, RandomCrop{.padding = 2}, RandomHorizontalFlip{}, note);
    Trainer trainer{subject.model, CrossEntropyLoss{}, SGD{}};
    trainer.fit(data, options);
    REQUIRE(trainer.evaluate(data).accuracy ==
            evaluate_averaged(subject.model, plain, {.horizontal_flip = false}).accuracy);
    return seen;
  };
  const auto seen = seen_with({.epochs = 2, .batch_size = 7});
  REQUIRE(seen == seen_with({.epochs = 2, .batch_size = 16, .shuffle = false}));
  REQUIRE(seen[0] != seen[1]);
}

}  // namespace averaging_test
