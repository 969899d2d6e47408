// The code of docs/data.md.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <iostream>
#include <lamina/lamina.hpp>
#include <tuple>
#include <vector>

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

void varying() {
  using Sequences = std::vector<std::vector<std::int64_t>>;
  const Sequences words{{5, 2, 7}, {4}, {9, 1}};
  const Sequences tags{{0, 2, 1}, {1}, {2, 2}};
  const auto data = with_lengths(RaggedDataset{words, tags});

  using Sentence = Inputs<Named<"tokens", Of<std::int64_t, Shape<dynamic>>>,
                          Named<"length", Of<std::int64_t, Shape<>>>>;
  Model<Sequential<Embedding<10, 16>, LSTM<32, Bidirectional>, Linear<3>>, Sentence> tagger;
  Trainer{tagger, CrossEntropyLoss{}, Adam{}}.fit(data, {.epochs = 5, .group_by_length = true});
}

struct Translations {
  using Tokens = Of<std::int64_t, Shape<dynamic>>;
  using Input = Inputs<Named<"source", Tokens>, Named<"so_far", Tokens>>;
  using Target = Tokens;

  std::vector<std::vector<std::int64_t>> sources, targets;

  Index size() const { return std::ssize(sources); }
  std::array<std::size_t, 3> lengths(Index index) const {
    const auto i = static_cast<std::size_t>(index);
    return {sources[i].size(), targets[i].size() - 1, targets[i].size() - 1};
  }
  PadValues pad_values() const { return {.inputs = {1}}; }  // Optional. Token 1 is the padding.
  void read(const auto& sample) const {
    const auto i = static_cast<std::size_t>(sample.index);
    const auto& [source, so_far] = sample.input;
    std::copy(sources[i].begin(), sources[i].end(), source.begin());
    std::copy(targets[i].begin(), targets[i].end() - 1, so_far.begin());
    std::copy(targets[i].begin() + 1, targets[i].end(), sample.target.begin());
  }
};

void translations() { to_tensors(with_padding_mask<1>(Translations{})); }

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
