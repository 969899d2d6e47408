// T5 from its publisher's own file: google-t5/t5-small. check_text.py runs it.
// usage: t5 model.safetensors INPUTS.safetensors LOGITS     (int64 "tokens" and "source")
#include <cmath>
#include <cstdint>
#include <fstream>
#include <lamina/lamina.hpp>
#include <tuple>

#include "logits.hpp"

using namespace lamina;

namespace {

constexpr Index width = 512;
constexpr Index heads = 8;
using Norm = RMSNorm<Eps<1e-6>>;
using Projection = Linear<width, NoBias>;

// The first half of the buckets hold one distance each, and the rest grow up to a distance of 128.
auto bucket_of(auto distance, int buckets) {
  const int exact = buckets / 2;
  auto scaled = log(cast<float>(maximum(distance, exact)) / exact) / std::log(128.0 / exact);
  // The small term keeps a distance on the boundary, such as 16, from being rounded down.
  auto growing = cast<std::int64_t>(floor(scaled * exact + 1e-5)) + exact;
  return where(distance < exact, distance, minimum(growing, buckets - 1));
}

// Returns what is added to the attention scores, with the shape (batch, heads, queries, keys).
template <bool IsCausal>
auto position_bias(auto tokens) {
  // Every input of a Repeat needs the batch axis.
  auto position = expand_as(positions<1>(tokens), tokens);
  auto ahead = unsqueeze<1>(position) - unsqueeze<2>(position);
  auto bucket = IsCausal ? bucket_of(maximum(-ahead, 0), 32)
                         : bucket_of(abs(ahead), 16) + 16 * cast<std::int64_t>(ahead > 0);
  // Every block uses the table of the first.
  auto table =
      parameter<"block.0.layer.0.SelfAttention.relative_attention_bias.weight", Shape<32, heads>>(
          Normal{});
  return permute<0, 3, 1, 2>(embedding(bucket, table));
}

template <bool IsCausal>
struct Attention {
  static auto forward(auto x, auto memory, auto... bias) {
    const auto split = [](auto y) {
      return transpose<1, 2>(unflatten<2, heads, width / heads>(y));
    };
    auto q = split(layer<"q", Projection>(x));
    auto k = split(layer<"k", Projection>(memory));
    auto v = split(layer<"v", Projection>(memory));
    auto mixed =
        scaled_dot_product_attention(q, k, v, bias..., {.is_causal = IsCausal, .scale = 1});
    return layer<"o", Projection>(flatten<2, 3>(transpose<1, 2>(mixed)));
  }
};

struct FeedForward {
  static auto forward(auto x) {
    auto hidden =
        layer<"DenseReluDense.wi", Linear<4 * width, NoBias>>(layer<"layer_norm", Norm>(x));
    return x + layer<"DenseReluDense.wo", Projection>(relu(hidden));
  }
};

struct EncoderBlock {
  static auto forward(auto x, auto bias) {
    auto h = layer<"layer.0.layer_norm", Norm>(x);
    x = x + layer<"layer.0.SelfAttention", Attention<false>>(h, h, bias);
    return layer<"layer.1", FeedForward>(x);
  }
};

struct DecoderBlock {
  static auto forward(auto x, auto bias, auto memory) {
    auto h = layer<"layer.0.layer_norm", Norm>(x);
    x = x + layer<"layer.0.SelfAttention", Attention<true>>(h, h, bias);
    h = layer<"layer.1.layer_norm", Norm>(x);
    x = x + layer<"layer.1.EncDecAttention", Attention<false>>(h, memory);
    return layer<"layer.2", FeedForward>(x);
  }
};

template <class Block, bool IsCausal>
struct Stack {
  static auto forward(auto tokens, auto table, auto... memory) {
    auto bias = position_bias<IsCausal>(tokens);
    auto x = layer<"block", Repeat<6, Block>>(embedding(tokens, table), bias, memory...);
    return layer<"final_layer_norm", Norm>(x);
  }
};

struct T5 {
  static auto forward(auto tokens, auto source) {
    auto table = parameter<"shared.weight", Shape<32128, width>>(Normal{});
    auto memory = layer<"encoder", Stack<EncoderBlock, false>>(source, table);
    auto x = layer<"decoder", Stack<DecoderBlock, true>>(tokens, table, memory);
    return linear(x / std::sqrt(width), table);
  }
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  using Tokens = Of<std::int64_t, Shape<dynamic>>;
  using Translator = Model<T5, Inputs<Named<"tokens", Tokens>, Named<"source", Tokens>>>;
  // The file also has a table of position biases for cross-attention, which T5 does not use.
  const LoadOptions options{
      .skip = {"decoder.block.0.layer.1.EncDecAttention.relative_attention_bias"}};
  const SafeTensorsFile inputs{argv[2]};
  const auto tokens = inputs.get<published::Ids>("tokens");
  const auto source = inputs.get<published::Ids>("source");
  std::ofstream logits{argv[3], std::ios::binary};

  Translator model;
  load(model, argv[1], options);
  published::write(logits, model.predict(std::tuple{tokens, source}));

  auto generator = Generator<Translator>::from_file(argv[1], {.max_extent = 512}, options);
  generator.reset(published::span_of(source));
  published::write_fed(logits, generator, published::span_of(tokens));
}
