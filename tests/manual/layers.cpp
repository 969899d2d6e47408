// The code of docs/layers.md.
#include <concepts>
#include <cstdint>
#include <lamina/lamina.hpp>

namespace manual::layers {
using namespace lamina;

using Padded = Inputs<Named<"tokens", Of<std::int64_t, Shape<64>>>,
                      Named<"padding", Of<std::uint8_t, Shape<64>>>>;
using Net = Sequential<Embedding<1000, 128>, PositionEmbedding<>,
                       Repeat<4, TransformerEncoderLayer<4, 512>>, Linear<1000>>;
static_assert(std::same_as<Model<Net, Padded>::Output, Shape<64, 1000>>);

}  // namespace manual::layers
