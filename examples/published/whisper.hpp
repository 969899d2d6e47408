// Whisper from its publisher's own file: openai/whisper-tiny, an encoder of 30 seconds of sound and
// a decoder of text.
#pragma once

#include <cstdint>
#include <lamina/lamina.hpp>

namespace whisper {

using namespace lamina;

constexpr Index width = 384;
constexpr Index heads = 6;
constexpr Index window_frames = 3000;
constexpr Index max_tokens = 448;
using Norm = LayerNorm<>;

template <bool IsCausal>
struct Attention {
  static auto forward(auto x, auto memory) {
    const auto split = [](auto y) {
      return transpose<1, 2>(unflatten<2, heads, width / heads>(y));
    };
    auto q = split(layer<"q_proj", Linear<width>>(x));
    auto k = split(layer<"k_proj", Linear<width, NoBias>>(memory));
    auto v = split(layer<"v_proj", Linear<width>>(memory));
    auto mixed = scaled_dot_product_attention(q, k, v, {.is_causal = IsCausal});
    return layer<"out_proj", Linear<width>>(flatten<2, 3>(transpose<1, 2>(mixed)));
  }
};

auto feed_forward(auto x) {
  auto hidden = gelu(layer<"fc1", Linear<4 * width>>(layer<"final_layer_norm", Norm>(x)));
  return x + layer<"fc2", Linear<width>>(hidden);
}

struct EncoderLayer {
  static auto forward(auto x) {
    auto h = layer<"self_attn_layer_norm", Norm>(x);
    return feed_forward(x + layer<"self_attn", Attention<false>>(h, h));
  }
};

struct DecoderLayer {
  static auto forward(auto x, auto memory) {
    auto h = layer<"self_attn_layer_norm", Norm>(x);
    x = x + layer<"self_attn", Attention<true>>(h, h);
    h = layer<"encoder_attn_layer_norm", Norm>(x);
    return feed_forward(x + layer<"encoder_attn", Attention<false>>(h, memory));
  }
};

struct Encoder {
  static auto forward(auto audio) {  // (batch, bands, frames)
    auto fine = gelu(layer<"conv1", Conv1d<width, 3, Padding<1>>>(audio));
    auto coarse = gelu(layer<"conv2", Conv1d<width, 3, Stride<2>, Padding<1>>>(fine));
    auto x =
        transpose<1, 2>(coarse) +
        parameter<"embed_positions.weight", Shape<window_frames / 2, width>>(Normal{.std = 0.02});
    return layer<"layer_norm", Norm>(layer<"layers", Repeat<4, EncoderLayer>>(x));
  }
};

struct Decoder {
  static auto forward(auto tokens, auto memory) {
    auto table = parameter<"embed_tokens.weight", Shape<51865, width>>(Normal{.std = 0.02});
    auto x = embedding(tokens, table) +
             layer<"embed_positions", Embedding<max_tokens, width>>(positions<1>(tokens));
    x = layer<"layers", Repeat<4, DecoderLayer>>(x, memory);
    return linear(layer<"layer_norm", Norm>(x), table);
  }
};

struct Whisper {
  static auto forward(auto tokens, auto audio) {
    return layer<"model.decoder", Decoder>(tokens, layer<"model.encoder", Encoder>(audio));
  }
};

// A Generator's first input is the one that grows.
using SpeechModel = Model<Whisper, Inputs<Named<"tokens", Of<std::int64_t, Shape<dynamic>>>,
                                          Named<"audio", Shape<80, window_frames>>>>;

}  // namespace whisper
