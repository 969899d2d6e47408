// The code of docs/augmentation.md.
#include <lamina/lamina.hpp>

namespace manual::augmentation {

using namespace lamina;

using Digit = Shape<1, 28, 28>;
using Classifier = Model<Sequential<Flatten, Linear<10>>, Digit>;

void built_in(const ByteDataset<Digit>& train) {
  const auto data = augment(train, RandomCrop{.padding = 4}, RandomHorizontalFlip{},
                            channel_statistics(train), RandomErasing{});
}

void own(const ByteDataset<Digit>& train) {
  const auto brighten = [](const auto& context) {
    if (context.training()) context.input() *= context.uniform(0.8, 1.2);
  };
  const auto sometimes_turn = [](const auto& context) {  // as torchvision's RandomApply
    if (context.uniform() < 0.3) RandomAffine{.degrees = 30}(context);
  };
  const auto varied = augment(train, brighten, sometimes_turn);
}

void averaging(const Classifier& model, const Batch<Digit>& x, const ByteDataset<Digit>& test) {
  const auto probabilities = predict_averaged(model, x);  // the image and its mirror image
  const Metrics of_ten_views = evaluate_averaged(model, test, {.padding = 4}, {.top_k = 5});
}

}  // namespace manual::augmentation
