// The code of docs/dynamic.md.
#include <concepts>
#include <cstdint>
#include <lamina/lamina.hpp>

namespace manual::dynamic_extents {
using namespace lamina;

using Tagger = Sequential<Embedding<1000, 32>, LSTM<64>, Linear<9>>;
using Tokens = Of<std::int64_t, Shape<dynamic>>;

void tagging() {
  Model<Tagger, Tokens> tagger;
  static_assert(std::same_as<decltype(tagger)::Output, Shape<dynamic, 9>>);

  const Batch<Shape<dynamic>, Cpu, std::int64_t> sentences(4, 17);
  const auto scores = tagger.predict(sentences);
}

void images() {
  using Features = Sequential<Conv2d<16, 3, Stride<2>>, ReLU, AdaptiveAvgPool2d<1>, Flatten>;
  Model<Sequential<Features, Linear<10>>, Shape<3, dynamic, dynamic>> any_size;
}

}  // namespace manual::dynamic_extents
