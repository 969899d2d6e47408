// The code of docs/attention.md.
#include <concepts>
#include <cstdint>
#include <lamina/lamina.hpp>

namespace manual::attention {
using namespace lamina;

struct GroupedAttention {
  static auto forward(auto x) {  // (batch, length, 256)
    const auto split = [](auto y) { return transpose<1, 2>(unflatten<2, y.shape[2] / 32, 32>(y)); };
    auto q = rotary_embedding(split(layer<"q_proj", Linear<256, NoBias>>(x)));
    auto k = rotary_embedding(split(layer<"k_proj", Linear<64, NoBias>>(x)));
    auto v = split(layer<"v_proj", Linear<64, NoBias>>(x));
    auto mixed = scaled_dot_product_attention(q, k, v, {.is_causal = true});
    return layer<"o_proj", Linear<256, NoBias>>(flatten<2, 3>(transpose<1, 2>(mixed)));
  }
};

struct Translator {
  static auto forward(auto source, auto padding, auto target) {
    auto memory =
        layer<"source", Sequential<Embedding<1000, 64>, PositionEmbedding<MaxLength<128>>>>(source);
    memory = layer<"encoder", Repeat<2, TransformerEncoderLayer<4, 256>>>(memory, padding);
    auto x =
        layer<"target", Sequential<Embedding<1000, 64>, PositionEmbedding<MaxLength<128>>>>(target);
    x = layer<"decoder", TransformerDecoderLayer<4, 256, Causal>>(x, memory, padding);
    return layer<"head", Linear<1000>>(x);
  }
};

using Tokens = Of<std::int64_t, Shape<dynamic>>;
using Texts = Inputs<Named<"source", Tokens>, Named<"padding", Of<std::uint8_t, Shape<dynamic>>>,
                     Named<"target", Tokens>>;
static_assert(std::same_as<Model<Translator, Texts>::Output, Shape<dynamic, 1000>>);
static_assert(
    std::same_as<Model<GroupedAttention, Shape<dynamic, 256>>::Output, Shape<dynamic, 256>>);

}  // namespace manual::attention
