// The code of docs/data.md.
#include <cstdint>
#include <iostream>
#include <lamina/lamina.hpp>
#include <tuple>

namespace manual::data {

using namespace lamina;

using Digit = Shape<1, 28, 28>;
using Encoder = Model<Graph<Node<"flat", Flatten>, Node<"code", Linear<10>>>, Digit>;

void mnist() { const auto [train, test] = load_mnist("/usr/share/datasets/fashion-mnist"); }

void cifar() {
  const auto [train, test] = load_cifar10("data");
  const auto groups = load_cifar100("data", {.coarse = true});  // 20 superclasses, not 100 classes
}

void npy(const Encoder& model, const Batch<Digit>& x) {
  const TensorDataset data{load_npy<Batch<Shape<3, 32, 32>>>("x.npy"), load_npy<Labels>("y.npy")};
  save_npy(model.predict(x), "logits.npy");
}

void images() {
  using Image = Shape<3, 224, 224>;
  const auto train = load_image_folder<Image>("pets/train");  // pets/train/cat/1.jpg, ...
  const auto test = load_image_folder<Image>("pets/test");
  const Tensor<Image> photograph = load_image<Image>("new.jpg");
}

void from_tensors(const Batch<Digit>& x, const Labels& y,
                  const Batch<Digit, Cpu, std::uint8_t>& bytes) {
  const TensorDataset rows{x, y};                  // copies them, unless they are moved in
  const TensorDataset seen{x.view(), y.view()};    // x and y must outlive it
  const TensorDataset pairs{std::tuple{x, x}, y};  // for a model with two inputs
  const ByteDataset<Shape<1, 28, 28>> digits{bytes, y, {"even", "odd"}};
}

void parts(const ByteDataset<Digit>& data) {
  const auto [train, validation] = random_split(data, {0.9, 0.1}, Seed{1});
  const auto few = subset(data, {0, 5, 7});
}

using Flowers = Model<Linear<3>, Shape<4>>;

void names(const Flowers& model, Trainer<Flowers, CrossEntropyLoss, SGD>& trainer) {
  trainer.fit(load_csv<Shape<4>>("train.csv"));
  const auto test = load_csv<Shape<4>>("test.csv");
  std::cout << trainer.confusion_matrix(test).table(model.classes());
  const auto [x, labels] = to_tensors(test, model);  // in the model's order, for predict or step
}

void as_tensors(const Encoder& model, const ByteDataset<Digit>& train) {
  const auto [images, labels] = to_tensors(train);
  const TensorDataset copies{images.view(), images.view()};             // for an autoencoder
  const TensorDataset features{model.predict<"code">(images), labels};  // for a classifier on top
}

}  // namespace manual::data
