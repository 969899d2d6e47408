// Models that the tests of files share, since each further type costs compile time.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "io/sample_files.hpp"
#include "lamina/io/io.hpp"
#include "lamina/layers/layers.hpp"
#include "lamina/model/model.hpp"
#include "lamina/network/composition.hpp"

namespace small_model {

using namespace lamina;

// It has a counter, buffers, and weights whose order in memory is not their order in files.
using Image = Shape<3, 2, 3>;
using Small = Model<Sequential<Conv2d<2, 2>, BatchNorm2d<>, Flatten, Linear<3>>, Image>;

// Its file is larger than a stream's buffer, and has numbers of four digits.
using Wide = Model<Linear<1000>, Shape<20>>;

struct Weight {
  std::string name;
  std::vector<Index> shape;
  std::vector<float> values;
};

// The real tensors of `Small`. Element i of tensor k is (k + 1) / 4 + i / 32, which BF16 holds.
inline std::vector<Weight> known_weights() {
  std::vector<Weight> weights{{"0.weight", {2, 3, 2, 2}, {}}, {"0.bias", {2}, {}},
                              {"1.weight", {2}, {}},          {"1.bias", {2}, {}},
                              {"1.running_mean", {2}, {}},    {"1.running_var", {2}, {}},
                              {"3.weight", {3, 4}, {}},       {"3.bias", {3}, {}}};
  float first = 0;
  for (Weight& weight : weights) {
    first += 0.25F;
    Index size = 1;
    for (const Index extent : weight.shape) size *= extent;
    for (Index i = 0; i < size; ++i) weight.values.push_back(first + static_cast<float>(i) / 32);
  }
  return weights;
}

inline const std::string counter = "1.num_batches_tracked";
inline const std::filesystem::path format_1 = LAMINA_FIXTURES "/format_1.safetensors";

// Everything that a model holds, as the bytes of its file.
inline std::string saved(const Small& model) {
  const support::Scratch scratch;
  save(model, scratch / "model");
  return support::read_file(scratch / "model");
}

}  // namespace small_model
