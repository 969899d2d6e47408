// GPT-2 from its publisher's own file: distilbert/distilgpt2. check_text.py runs it.
// usage: gpt2 model.safetensors INPUTS.safetensors LOGITS     (the input is int64 "tokens")
#include <cstdint>
#include <fstream>
#include <lamina/lamina.hpp>

#include "logits.hpp"

using namespace lamina;

namespace {

constexpr Index width = 768;
constexpr Index heads = 12;

// GPT-2 stores a linear layer's weight as (inputs, outputs), which is the transpose of Linear's.
template <Index Outputs>
struct Projection {
  static auto forward(auto x) {
    auto weight = parameter<"weight", Shape<decltype(x)::shape[2], Outputs>>(Normal{.std = 0.02});
    return matmul(x, weight) + parameter<"bias", Shape<Outputs>>(Constant{0});
  }
};

struct Block {
  static auto forward(auto x) {
    const auto split = [](auto y) {
      return transpose<1, 2>(unflatten<2, heads, width / heads>(y));
    };
    auto [q, k, v] =
        chunk<2, 3>(layer<"attn.c_attn", Projection<3 * width>>(layer<"ln_1", LayerNorm<>>(x)));
    auto mixed = scaled_dot_product_attention(split(q), split(k), split(v), {.is_causal = true});
    x = x + layer<"attn.c_proj", Projection<width>>(flatten<2, 3>(transpose<1, 2>(mixed)));
    auto hidden = layer<"mlp.c_fc", Projection<4 * width>>(layer<"ln_2", LayerNorm<>>(x));
    return x + layer<"mlp.c_proj", Projection<width>>(gelu(hidden, {.approximate_tanh = true}));
  }
};

struct Gpt2 {
  static auto forward(auto tokens) {
    auto table = parameter<"transformer.wte.weight", Shape<50257, width>>(Normal{.std = 0.02});
    auto x = embedding(tokens, table) +
             layer<"transformer.wpe", Embedding<1024, width>>(positions<1>(tokens));
    x = layer<"transformer.h", Repeat<6, Block>>(x);
    return linear(layer<"transformer.ln_f", LayerNorm<>>(x), table);
  }
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  using LanguageModel = Model<Gpt2, Of<std::int64_t, Shape<dynamic>>>;
  // The file also has each block's causal mask.
  const LoadOptions options{.skip = {"transformer.h.*.attn.bias"}};
  const auto tokens = SafeTensorsFile{argv[2]}.get<published::Ids>("tokens");
  std::ofstream logits{argv[3], std::ios::binary};

  LanguageModel model;
  load(model, argv[1], options);
  published::write(logits, model.predict(tokens));

  auto generator = Generator<LanguageModel>::from_file(argv[1], {.max_extent = 1024}, options);
  published::write_fed(logits, generator, published::span_of(tokens));
}
