// Tests that a Generator gives what `predict` gives on the whole sequence, and refuses a model that
// looks ahead. One model type has all the networks, which keeps the compile time down.
#include <algorithm>
#include <cstdint>
#include <limits>
#include <random>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "support/catch.hpp"
#include "support/models.hpp"

namespace generator_test {

using namespace lamina;
using support::distance;

constexpr Index width = 8;
constexpr Index vocabulary = 11;
constexpr double hidden = -std::numeric_limits<double>::infinity();

enum class Case : std::uint8_t {
  grouped_attention,
  sliding_window,
  relative_bias,
  attention_by_hand,
  softmax_by_hand,
  sliced_mask,
  cross_attention,
  transformer_layers,
  recurrent,
  convolutions,
  shift_and_cumsum,
  recurrent_over_positions,
  // These look ahead.
  plain_attention,
  leaky_mask,
  cancelled_mask,
  hidden_diagonal,
  distant_keys,
  centred_convolution,
  unpadded_convolution,
  bidirectional,
  centring,
  flipped,
  shifted_mask,
  unmasked_total,
  scaled_by_length,
};

auto heads_of(auto x) { return transpose<1, 2>(unflatten<2, x.shape[2] / 2, 2>(x)); }
auto joined(auto x) { return flatten<2, 3>(transpose<1, 2>(x)); }

// Returns how far each key is after each query, as (1, 1, queries, keys).
auto distances(auto tokens) {
  const auto position = positions<1>(tokens);
  return unsqueeze<1, 2>(position) - unsqueeze<1, 3>(position);
}

struct Block {
  static inline Case chosen{};

  static auto attend(auto x, auto tokens, auto memory) {
    const auto q = rotary_embedding(heads_of(layer<"q", Linear<width>>(x)));
    const auto k = rotary_embedding(heads_of(layer<"k", Linear<width / 2>>(x)));
    const auto v = heads_of(layer<"v", Linear<width / 2>>(x));
    const auto ahead = distances(tokens);
    const auto window = [&](int reach) {
      return ahead <= reach && ahead > -3 && unsqueeze<1, 2>(tokens != 0);
    };
    if (chosen == Case::sliding_window || chosen == Case::leaky_mask) {
      return scaled_dot_product_attention(q, k, v, window(chosen == Case::leaky_mask ? 1 : 0));
    }
    if (chosen == Case::cancelled_mask) {
      const auto cancelled = where(unsqueeze<1, 2>(tokens == 1), 1e5, 0.0);
      return scaled_dot_product_attention(q, k, v, where(ahead > 0, -1e5, 0.0) + cancelled);
    }
    // The first query can see no key, so its softmax gives weight to all of them.
    if (chosen == Case::hidden_diagonal) {
      return scaled_dot_product_attention(q, k, v, where(ahead >= 0, -1e9, 0.0));
    }
    if (chosen == Case::distant_keys) {
      return scaled_dot_product_attention(q, k, v, ahead <= 0 || ahead - 10000 > 0);
    }
    if (chosen == Case::relative_bias) {
      const auto bucket = clamp(-ahead, 0, 4);
      const auto bias = layer<"bias", Embedding<5, 1>>(bucket) +
                        embedding(bucket, parameter<"table", Shape<5, 1>>(Normal{}));
      return scaled_dot_product_attention(q, k, v,
                                          select<4, 0>(bias) + where(ahead > 0, -1e9, 0.0));
    }
    if (chosen == Case::attention_by_hand) {
      const auto scores = matmul(q, transpose<2, 3>(heads_of(x))) / 2;
      return matmul(softmax<3>(where(tril(ones_like(scores)) != 0, scores, hidden)), heads_of(x));
    }
    if (chosen == Case::softmax_by_hand || chosen == Case::unmasked_total) {
      const auto scores = matmul(q, transpose<2, 3>(heads_of(x)));
      const auto masked = where(ahead > 0, hidden, scores);
      const auto weights = exp(masked - unsqueeze<3>(amax<3>(masked)));
      const auto total = sum<3>(chosen == Case::unmasked_total ? exp(scores) : weights);
      return matmul(weights / unsqueeze<3>(total), heads_of(x));
    }
    if (chosen == Case::sliced_mask || chosen == Case::shifted_mask) {
      const auto lower = tril(ones_like(buffer<"mask", Shape<65, 65>>(Normal{}))) != 0;
      const auto rows = chosen == Case::shifted_mask ? slice<0, 1>(lower) : slice<0, 0, -1>(lower);
      return scaled_dot_product_attention(q, k, v, narrow_as<1>(narrow_as<0, 1>(rows, x), x));
    }
    if (chosen == Case::cross_attention) {
      const auto encoded = heads_of(tanh(layer<"encoder", Linear<width>>(memory - mean(memory))));
      return scaled_dot_product_attention(q, encoded, encoded);
    }
    return scaled_dot_product_attention(q, k, v, {.is_causal = chosen != Case::plain_attention});
  }

  static auto convolve(auto x) {
    using Padded = Conv1d<width, 3, Padding<2>, Dilation<2>, Groups<2>>;
    using Plain = Conv1d<width, 2, Dilation<3>>;
    if (chosen == Case::centred_convolution) return layer<"centred", Padded>(x);
    if (chosen == Case::unpadded_convolution) return layer<"short", Plain>(x);
    x = layer<"norm", BatchNorm1d<>>(layer<"first", Plain>(pad<3, 0>(x, {.value = 0.5})));
    x = x + layer<"second", Plain>(sigmoid(pad<3, 0>(x)));
    return slice<2, 0, -2>(layer<"third", Padded>(pad<2, 0>(x)));
  }

  static auto forward(auto x, auto tokens, auto memory) {
    switch (chosen) {
      case Case::transformer_layers:
        x = layer<"encoder", TransformerEncoderLayer<2, 4, Causal>>(x);
        return layer<"decoder", TransformerDecoderLayer<2, 4, Causal>>(x, memory);
      case Case::recurrent:
        return x + layer<"lstm", LSTM<width, NumLayers<2>>>(x);
      case Case::convolutions:
      case Case::centred_convolution:
      case Case::unpadded_convolution:
        return transpose<1, 2>(convolve(transpose<1, 2>(x)));
      case Case::shift_and_cumsum:
        return slice<1, 0, -1>(pad<0, 0, 1, 0>(x)) + sin(cumsum<1>(x)) -
               unsqueeze<1>(tanh(select<1, 0>(x)));
      case Case::recurrent_over_positions: {
        const auto place =
            layer<"place", Embedding<64, width>>(positions<1>(tokens) + zeros_like(tokens));
        return x + cumsum<1>(layer<"lstm", LSTM<width, NumLayers<2>>>(place));
      }
      case Case::bidirectional:
        return layer<"gru", GRU<width / 2, Bidirectional>>(x);
      case Case::centring:
        return x - unsqueeze<1>(mean<1>(x));
      case Case::flipped:
        return flip<1>(x);
      case Case::scaled_by_length:
        return x * unsqueeze<2>(cast<float>(flip<1>(positions<1>(tokens))));
      default:
        return x + joined(attend(layer<"norm", RMSNorm<>>(x), tokens, memory));
    }
  }
};

// The outputs are the logits at each position, and two summaries of the whole sequence.
struct Language {
  static auto forward(auto tokens, auto memory) {
    const auto table = parameter<"table", Shape<vocabulary, width>>(Normal{});
    auto x = embedding(tokens, table) + layer<"place", Embedding<600, width>>(positions<1>(tokens));
    x = layer<"upper", Block>(layer<"lower", Block>(x, tokens, memory), tokens, memory);
    return std::tuple{linear(x, table), mean<1>(x) + select<1, -1>(x) + select<1, 0>(x)};
  }
};

using Tokens = std::vector<std::int64_t>;
using In = Inputs<Named<"tokens", Of<std::int64_t, Shape<dynamic>>>,
                  Named<"memory", Shape<dynamic, width>>>;
using Network = support::TestModel<Language, In, double>;
using Memory = Batch<Shape<dynamic, width>, Cpu, double>;

Network model_of(Case which) {
  Block::chosen = which;
  return Network{Seed{3}};
}

Memory random_memory(Index length) {
  Memory memory(1, length);
  fill_normal(memory, Seed{static_cast<std::uint64_t>(length)});
  return memory;
}

// Returns how far the result of `feed` is from what the model predicts for the whole sequence.
double error_of(const auto& fed, const Network& model, const Tokens& all, const Memory& memory) {
  const View<Shape<dynamic, dynamic>, Cpu, const std::int64_t> batch{all.data(), 1, all.size()};
  const auto [logits, summary] = model.predict(std::tuple{batch, memory.view()});
  return (std::max)(distance(std::get<0>(fed), logits[0][std::ssize(all) - 1]),
                    distance(std::get<1>(fed), summary[0]));
}

TEST_CASE("feed equals predict however a sequence is cut up, rewound, copied and reset") {
  const auto number = GENERATE(range(0, static_cast<int>(Case::plain_attention)));
  CAPTURE(number);
  const Network model = model_of(static_cast<Case>(number));
  std::mt19937 dice{static_cast<unsigned>(number)};
  const auto below = [&](std::size_t count) { return static_cast<Index>(dice() % count); };
  Generator generator{model, {.max_extent = number % 2 == 0 ? 0 : 64, .threads = 2}};
  for (const Index memory_length : {3, 5}) {
    const Memory memory = random_memory(memory_length);
    generator.reset(memory);
    Tokens all;
    for (int turn = 0; turn < 10; ++turn) {
      if (turn % 4 == 3) {
        all.resize(detail::to_size(below(all.size() + 1)));
        generator.rewind(std::ssize(all));
      }
      if (turn == 5) generator = Generator{generator};
      Tokens more(detail::to_size(1 + below(turn % 2 == 0 ? 6 : 1)));
      for (std::int64_t& token : more) token = below(vocabulary);
      all.insert(all.end(), more.begin(), more.end());
      REQUIRE(error_of(generator.feed(more), model, all, memory) < 1e-10);
      REQUIRE(generator.size() == std::ssize(all));
    }
  }
}

TEST_CASE("A Generator that refuses a call loses nothing") {
  const Network model = model_of(GENERATE(Case::grouped_attention, Case::recurrent));
  const Memory memory = random_memory(2);
  Generator generator{model, {.max_extent = 560}};
  CHECK_THROWS_WITH(generator.feed({1}), Contains("needs reset(inputs...)"));
  generator.reset(memory);
  generator.feed({1, 2});
  CHECK_THROWS_WITH(generator.feed(Tokens(559)), Contains("its max_extent is 560"));
  CHECK_THROWS_WITH(generator.feed(Tokens{}), Contains("at least one position"));
  CHECK_THROWS_WITH(generator.rewind(3), Contains("from 0 to 2, not 3"));
  CHECK_THROWS_WITH(generator.reset(Memory(1, 0)), Contains("1 or more, not [0]"));
  // A prompt of this length takes two steps, and only the second fails.
  Tokens more(520, 4);
  more.back() = vocabulary;
  CHECK_THROWS_WITH(generator.feed(more), Contains("index 11"));
  CHECK(generator.size() == 2);

  more.back() = 5;
  const auto fed = generator.feed(more);
  more.insert(more.begin(), {1, 2});
  CHECK(error_of(fed, model, more, memory) < 1e-10);
  generator.reset();
  CHECK(error_of(generator.feed({7}), model, {7}, memory) < 1e-10);

  const Generator heir = std::move(generator);
  // NOLINTNEXTLINE(bugprone-use-after-move, clang-analyzer-cplusplus.Move): this is the test
  CHECK_THROWS_WITH(generator.feed({1}), "the generator was moved from");
}

TEST_CASE("A parameter can be read with a dynamic extent on any axis") {
  const Network model = model_of(Case::recurrent);
  const auto table = get_parameter<Shape<vocabulary, dynamic>>(model, "table");
  CHECK(table.extent(1) == width);
  CHECK(std::ranges::equal(table, get_parameter<Shape<vocabulary, width>>(model, "table")));
}

TEST_CASE("A guard that two extents are equal is kept beside one that orders them") {
  const std::string path;
  detail::SymbolTable<> table;
  table.path = &path;
  const detail::SymInt square = table.length(0) * table.length(0);
  const detail::SymInt area = table.length(1) * table.length(2);
  detail::require_at_least(square, area, "first", "an area");
  detail::require_equal(square, area, "second");
  std::vector<Index> values;
  const std::vector<Index> lengths{3, 2, 4};
  CHECK_THROWS_WITH(table.resolve({1, lengths}, values, /*check=*/true),
                    Contains("second needs extents that agree, but got 9 and 8"));
}

TEST_CASE("A model that looks ahead is refused, with the name of the layer") {
  const auto [which, words] = GENERATE(table<Case, std::string>({
      {Case::plain_attention, "\"upper.scaled_dot_product_attention\") looks ahead"},
      {Case::leaky_mask, "\"upper.scaled_dot_product_attention\") looks ahead"},
      {Case::cancelled_mask, "\"upper.scaled_dot_product_attention\") looks ahead"},
      {Case::hidden_diagonal, "\"upper.scaled_dot_product_attention\") looks ahead"},
      {Case::distant_keys, "\"upper.scaled_dot_product_attention\") looks ahead"},
      {Case::centred_convolution, "Conv1d (layer \"upper.centred\") looks ahead"},
      {Case::unpadded_convolution, "Conv1d (layer \"upper.short\") changes the number"},
      {Case::bidirectional, "GRU (layer \"lower.gru\") may look ahead"},
      {Case::centring, "mean (layer \"upper\") looks ahead"},
      {Case::flipped, "flip (layer \"upper\") looks ahead"},
      {Case::shifted_mask, "\"upper.scaled_dot_product_attention\") looks ahead"},
      {Case::unmasked_total, "sum (layer \"upper\") looks ahead"},
      {Case::scaled_by_length, "flip (layer \"upper\") looks ahead"},
  }));
  CHECK_THROWS_WITH(Generator{model_of(which)}, Contains(words));
}

}  // namespace generator_test
