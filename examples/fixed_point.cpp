// Shows how many bits LeNet needs. It loads the weights that lenet.cpp saved, runs the network in
// several fixed-point formats, and compares each with float.
#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <limits>
#include <numeric>
#include <string>

#include "common.hpp"
#include "lenet.hpp"

using namespace lamina;
using namespace example;

namespace {

// Returns the class of each image, as predicted by a LeNet that computes in the scalar type T.
template <class T>
Labels classify(const std::string& name, const std::filesystem::path& weights,
                const Batch<Image>& images) {
  Model<LeNet, Image, Cpu, T> model;
  load(model, weights);

  constexpr Index at_once = 250;
  Labels classes(images.extent(0));
  ProgressMeter meter{name, classes.size()};
  for (Index begin = 0; begin < classes.size(); begin += at_once) {
    const Index end = std::min(begin + at_once, classes.size());
    copy(argmax<1>(model.predict(cast<T>(images.slice(begin, end)))), classes.slice(begin, end));
    meter.advance(end - begin);
  }
  return classes;
}

double percent_equal(const Labels& a, const Labels& b) {
  const double equal =
      std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus{}, std::equal_to{});
  return 100 * equal / static_cast<double>(a.size());
}

// One line of the printed table. `overflows` counts the values that did not fit in the format,
// among the weights, the pixels and every layer's results.
struct Row {
  std::string name;
  double range;
  Labels classes;
  long long overflows;
};

template <class T>
Row try_format(const std::filesystem::path& weights, const Batch<Image>& images) {
  const std::string name =
      "Fixed<" + std::to_string(T::word_bits) + ", " + std::to_string(T::fraction_bits) + ">";
  const OverflowCounter overflows;
  const Labels classes = classify<T>(name, weights, images);
  return {name, -static_cast<double>(std::numeric_limits<T>::lowest()), classes, overflows.count()};
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings;
  std::filesystem::path weights = "runs/lenet/lenet.safetensors";
  Flags flags = settings.flags("Prints a trained LeNet's test accuracy at several widths.");
  flags.add("--weights", weights, "The file that the lenet example saved");
  flags.parse(argc, argv);
  if (!std::filesystem::exists(weights)) {
    throw Error("there is no " + weights.string() +
                ". Run the lenet example first, or name the file that it saved with --weights");
  }
  const auto [images, labels] = to_tensors(load_images(settings).test);

  const Labels reference = classify<float>("float", weights, images);
  const auto rows = {
      try_format<Fixed<24, 16>>(weights, images),
      try_format<Fixed<20, 12>>(weights, images),
      // This format is precise, but its range is too small for the logits.
      try_format<Fixed<16, 12>>(weights, images),
      try_format<Fixed<16, 8>>(weights, images),
      try_format<Fixed<12, 6>>(weights, images),
      try_format<Fixed<8, 4>>(weights, images),
  };

  std::printf("scalar         range  accuracy  same as float  overflows\n");
  std::printf("float          %14.2f%%\n", percent_equal(reference, labels));
  for (const Row& row : rows) {
    std::printf("%-13s  %5g  %7.2f%%  %12.2f%%  %9lld\n", row.name.c_str(), row.range,
                percent_equal(row.classes, labels), percent_equal(row.classes, reference),
                row.overflows);
  }
} catch (const std::exception& error) {
  return failure(error);
}
