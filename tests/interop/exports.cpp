// Trains each network of check_exports.py for a step, and saves it for PyTorch.
// usage: exports FOLDER
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iomanip>
#include <string>
#include <tuple>

#include "lamina/io/io.hpp"
#include "lamina/layers/layers.hpp"
#include "lamina/layers/normalisation.hpp"
#include "lamina/layers/recurrent.hpp"
#include "lamina/losses/cross_entropy.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"
#include "lamina/network/graph.hpp"
#include "lamina/network/transformer.hpp"
#include "lamina/optim/sgd.hpp"
#include "lamina/train/trainer.hpp"

using namespace lamina;

namespace {

using Image = Shape<4, 9, 11>;
using Cnn = Sequential<Conv2d<6, Extent{3, 2}, Groups<2>, Padding<1>, NoBias>, BatchNorm2d<>, ReLU,
                       MaxPool2d<2>, Conv2d<6, 3, Groups<6>>, Flatten, Linear<3>>;

using Steps = Shape<7>;
using Tokens = Of<std::int64_t, Steps>;
using Lstm =
    Graph<Node<"embedding", Embedding<11, 8>, "tokens">,
          Node<"lstm", LSTM<5, NumLayers<2>, Bidirectional, LastStep>, "embedding", "length">,
          Node<"head", Linear<3>>>;

using Encoder = Graph<Node<"layers", Repeat<2, TransformerEncoderLayer<2, 12, Causal>>>,
                      Node<"norm", LayerNorm<>>>;
using Transformer =
    Graph<Node<"embedding", Embedding<11, 8>>, Node<"position", PositionEmbedding<>>,
          Node<"encoder", Encoder>, Node<"flatten", Flatten>, Node<"head", Linear<3>>>;

// Writes the model before and after a step, and then its outputs as text.
template <concepts::Layer Net, concepts::Input In>
void train_and_save(const std::filesystem::path& stem, const auto& x, const Labels& y) {
  Model<Net, In> model{Seed{1}};
  save(model, stem.string() + "_new.safetensors");
  Trainer{model, CrossEntropyLoss{}, SGD{.lr = 0.1}}.step(x, y);
  save(model, stem.string() + ".safetensors");
  std::ofstream outputs{stem.string() + ".txt"};
  for (const float output : model.predict(x)) outputs << std::setprecision(9) << output << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const std::filesystem::path folder = argv[1];
  const SafeTensorsFile batch{folder / "batch.safetensors"};
  const auto tokens = batch.get<Batch<Steps, Cpu, std::int64_t>>("tokens");
  const auto y = batch.get<Labels>("y");

  train_and_save<Cnn, Image>(folder / "cnn", batch.get<Batch<Image>>("images"), y);
  using Padded = Inputs<Named<"tokens", Tokens>, Named<"length", Of<std::int64_t, Shape<>>>>;
  train_and_save<Lstm, Padded>(folder / "lstm", std::tuple{tokens, batch.get<Labels>("lengths")},
                               y);
  train_and_save<Transformer, Tokens>(folder / "transformer", tokens, y);
}
