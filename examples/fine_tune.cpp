// Classify photographs with timm's ResNet-18, or first train a new head for your own classes.
// usage: fine_tune model.safetensors [PHOTO.jpg...] [--train FOLDER]
// The weights are those of huggingface.co/timm/resnet18.a1_in1k.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <fstream>
#include <iostream>
#include <lamina/lamina.hpp>
#include <string>
#include <utility>
#include <vector>

using namespace lamina;
using Image = Shape<3, 224, 224>;
using Names = std::vector<std::string>;

// The size of the new head is part of the model's type. Set this to your number of classes.
constexpr Index own_classes = 2;

// This is the network of resnet18.cpp, with any number of classes.
template <int Channels, int Step = 1, class Shortcut = Identity>
using Block = Graph<Node<"conv1", Conv2d<Channels, 3, Stride<Step>, Padding<1>, NoBias>>,
                    Node<"bn1", BatchNorm2d<>>, Node<"act1", ReLU>,
                    Node<"conv2", Conv2d<Channels, 3, Padding<1>, NoBias>>,
                    Node<"bn2", BatchNorm2d<>>, Node<"downsample", Shortcut, "input">,
                    Node<"sum", Add, "bn2", "downsample">, Node<"act2", ReLU>>;
template <int Channels>
using Halve = Sequential<Conv2d<Channels, 1, Stride<2>, NoBias>, BatchNorm2d<>>;
template <int Channels>
using Stage = Sequential<Block<Channels, 2, Halve<Channels>>, Block<Channels>>;
template <Index Classes>
using ResNet18 =
    Graph<Node<"conv1", Conv2d<64, 7, Stride<2>, Padding<3>, NoBias>>, Node<"bn1", BatchNorm2d<>>,
          Node<"act1", ReLU>, Node<"maxpool", MaxPool2d<3, Stride<2>, Padding<1>>>,
          Node<"layer1", Repeat<2, Block<64>>>, Node<"layer2", Stage<128>>,
          Node<"layer3", Stage<256>>, Node<"layer4", Stage<512>>,
          Node<"pool", Sequential<AdaptiveAvgPool2d<1>, Flatten>>, Node<"fc", Linear<Classes>>>;

namespace {

// These settings prepare a photograph as timm does for these weights.
constexpr ResizeOptions resize{.bicubic = true, .crop_fraction = 0.95};
const Normalize imagenet{.mean = {0.485, 0.456, 0.406}, .std = {0.229, 0.224, 0.225}};

Batch<Image> prepared(const std::string& path) {
  const Tensor<Image> photograph = load_image<Image>(path, resize);
  Batch<Image> x(1);
  for (std::size_t colour = 0; colour < 3; ++colour) {
    const auto plane = static_cast<Index>(colour);
    copy((photograph[plane] - static_cast<float>(imagenet.mean[colour])) /
             static_cast<float>(imagenet.std[colour]),
         x[0][plane]);
  }
  return x;
}

auto album_in(const std::string& folder) try {
  auto album = load_image_folder<Image>(folder, {.resize = resize});
  if (std::ssize(album.classes()) == own_classes) return album;
  throw Error(folder + " has " + std::to_string(album.classes().size()) + " folders of classes");
} catch (const Error& error) {
  throw Error(
      error.what() +
      std::string{
          "\n--train needs as many folders of photographs as own_classes in fine_tune.cpp says"});
}

// Prints the five likeliest classes of each photograph. Each line has the probability, the class's
// number, and its name if that is known.
void classify(const auto& model, const Names& photographs) {
  const Names& classes = model.classes();
  for (const std::string& path : photographs) {
    const auto logits = model.predict(prepared(path));
    const auto odds = exp(logits - amax(logits));
    const float total = sum(odds);
    std::vector<std::pair<float, std::size_t>> ranked;
    for (const float each : odds) ranked.emplace_back(each / total, ranked.size());
    std::sort(ranked.rbegin(), ranked.rend());
    ranked.resize((std::min)(ranked.size(), std::size_t{5}));

    std::cout << path << '\n' << std::fixed;
    for (const auto& [probability, label] : ranked) {
      std::cout << "  " << probability << "  " << label
                << (label < classes.size() ? "  " + classes[label] : "") << '\n';
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  std::string weights;
  Names photographs;
  std::string names;
  std::string folder;
  std::string output = "fine_tuned.safetensors";
  FitOptions fit{.epochs = 5, .batch_size = 16};
  AdamW optimizer{.lr = 1e-2};

  CLI::App app{"Classifies photographs with ResNet-18, or trains a new head for it first."};
  app.option_defaults()->always_capture_default();
  app.add_option("weights", weights, "model.safetensors of timm/resnet18.a1_in1k")->required();
  app.add_option("photographs", photographs, "JPEG or PNG files to classify")->default_str("");
  auto* train =
      app.add_option("--train", folder, "A folder with a folder of images for each class");
  app.add_option("--names", names, "A file with the name of each of ImageNet's classes on a line")
      ->check(CLI::ExistingFile)
      ->excludes(train);
  app.add_option("--output", output, "Where the trained model is saved")->needs(train);
  app.add_option("--epochs", fit.epochs)->needs(train);
  app.add_option("--batch-size", fit.batch_size)->needs(train);
  app.add_option("--lr", optimizer.lr)->needs(train);
  CLI11_PARSE(app, argc, argv);

  if (folder.empty()) {
    if (photographs.empty()) throw Error("name a photograph, or a folder after --train");
    Names classes;
    std::ifstream lines{names};
    for (std::string line; std::getline(lines, line);) classes.push_back(line);
    Model<ResNet18<1000>, Image> model;
    load(model, weights);
    model.set_classes(classes);
    classify(model, photographs);
    return 0;
  }

  const auto album = album_in(folder);
  Model<ResNet18<own_classes>, Image> model{Seed{1}};
  std::cout << load(model, weights, {.skip = {"fc"}}) << '\n';
  // Batch norm's running statistics are frozen too, since a few photographs would spoil them.
  model.freeze("*", {.statistics = true});
  model.unfreeze("fc");

  Trainer trainer{model, CrossEntropyLoss{}, optimizer};
  trainer.fit(augment(album, imagenet), fit, CosineAnnealingLR{}, ProgressBar{});
  save(model, output);
  classify(model, photographs);
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
