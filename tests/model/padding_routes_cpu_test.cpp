// Which layers of a composition get lengths and masks.
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <tuple>

#include "support/catch.hpp"
#include "support/models.hpp"
#include "support/parity.hpp"

namespace padding_routes_test {

using namespace lamina;

using Steps = Shape<4, 6>;
using Tokens = Of<std::int64_t, Shape<4>>;
using Length = Of<std::int64_t, Shape<>>;
using Mask = Of<std::uint8_t, Shape<4>>;
using BiLstm = LSTM<3, Bidirectional>;
using Attend = MultiheadAttention<2>;
using Swap = Permute<2, 1>;
using Halve = Sequential<Swap, MaxPool1d<2>, Swap>;

// A user's layer. Only its types matter here.
template <class Out, class... Wanted>
struct Own {
  static constexpr std::string_view name = "Own";

  template <class In, class... Rest>
    requires std::same_as<std::tuple<Rest...>, std::tuple<Wanted...>>
  struct Bound {
    using Output = Out;
    static void forward(const auto& /*context*/) {}
    static void backward(const auto& /*context*/) {}
  };
};

// A builder that lists the layers with an input of another type than the scalar after their first,
// and the numbers of those. A + marks one that a checkpoint does not list.
struct Routes {
  std::size_t values = 0;
  std::string list{};

  template <class L, class... In>
  std::size_t add(std::span<const std::size_t> sources) {
    std::string padding;
    std::size_t place = 0;
    for (const bool typed : {detail::is_typed<In>...}) {
      const std::size_t source = sources[place];
      if (place++ == 0 || !typed) continue;
      padding += detail::text((source & detail::bypassed_bit) != 0 ? " +" : " ",
                              source & ~detail::bypassed_bit);
    }
    if (!padding.empty()) list += detail::text(list.empty() ? "" : ", ", L::name, padding);
    return values++;
  }
  static void enter(auto /*name*/, const detail::WeightSharing& /*sharing*/) {}
  static void leave(std::span<const std::size_t> /*outputs*/, const detail::ValueType& /*type*/) {}
};

template <class Net, class... In>
constexpr bool refused = detail::is_unmet<detail::NetworkResult<Net, detail::Values<In...>>>;

template <class Net, class... In>
std::string routes() {
  static_assert(!refused<Net, In...>);
  Routes builder{.values = sizeof...(In)};
  detail::lower_network<Net, detail::Values<In...>>(builder);
  return builder.list;
}

TEST_CASE("Lengths go through nested compositions, as in PyTorch", "[pytorch]") {
  using Net = Sequential<Embedding<5, 6>, Repeat<2, Residual<Sequential<ReLU, BiLstm>>>,
                         Graph<Node<"squash", Tanh>, Node<"read", BiLstm>>>;
  parity::layers<Net, Inputs<Named<"tokens", Tokens>, Named<"lengths", Length>>>("padding/tokens");
}

TEST_CASE("Each layer gets the padding that it takes, and no other") {
  CHECK(routes<Sequential<Dropout<>, BiLstm, Linear<6>, Attend>, Steps, Mask, Length>() ==
        "LSTM +2, MultiheadAttention +1");
  CHECK(routes<Sequential<Add, BiLstm>, Steps, Steps, Length>() == "LSTM +2");
  CHECK(routes<Sequential<BiLstm, Own<Shape<6>, Length>, Linear<1>>, Steps, Length>() ==
        "LSTM 1, Own +1");
  CHECK(routes<Sequential<Attend, BiLstm>, Steps, Mask>() == "MultiheadAttention 1");
  CHECK(routes<Repeat<2, Sequential<BiLstm, BiLstm>>, Steps, Length>() ==
        "LSTM 1, LSTM +1, LSTM 1, LSTM +1");
  CHECK(routes<Residual<BiLstm, BiLstm>, Steps, Length>() == "LSTM 1, LSTM +1");
  CHECK(routes<Sequential<Tanh, Repeat<0, BiLstm>>, Steps, Length>().empty());

  STATIC_REQUIRE(refused<Sequential<Tanh, BiLstm>, Steps, Mask>);
  STATIC_REQUIRE(refused<Residual<Tanh>, Steps, Length>);
  STATIC_REQUIRE(refused<Graph<Node<"a", Tanh>, Node<"b", BiLstm>>, Steps, Mask>);
  STATIC_REQUIRE(refused<Sequential<Tanh, BiLstm>, Steps, Length, Length>);
  STATIC_REQUIRE(refused<Sequential<Tanh, Attend>, Steps, Of<std::uint8_t, Shape<6>>>);
}

TEST_CASE("A node that names no sources gets the padding of what it reads") {
  using Plain = Graph<Node<"a", BiLstm>, Node<"b", Shared<"a">>, Node<"c", BiLstm, "b">,
                      Node<"d", Add, "input", "c">, Node<"e", Linear<6>>,
                      Node<"f", Transposed<"e">>, Node<"g", BiLstm>>;
  CHECK(routes<Plain, Steps, Length>() == "LSTM 1, LSTM +1, LSTM +1");

  using Towers = Graph<Node<"a", BiLstm, "input0", "input1">, Node<"b", BiLstm, "input2", "input3">,
                       Node<"c", BiLstm>, Node<"d", Tanh, "a">, Node<"e", BiLstm>>;
  CHECK(routes<Towers, Steps, Length, Steps, Length>() == "LSTM 1, LSTM 3, LSTM +3, LSTM +1");

  using Unnamed = Graph<Node<"a", Embedding<5, 6>, "input0">, Node<"b", BiLstm>, Outputs<"a", "b">>;
  CHECK(routes<Sequential<Unnamed, Add, BiLstm>, Tokens, Length>() == "LSTM +1, LSTM +1");

  using Computed =
      Graph<Node<"mask", Own<Mask>>, Node<"a", Attend, "input", "mask">, Node<"b", Attend>>;
  CHECK(routes<Computed, Steps>() == "MultiheadAttention 1, MultiheadAttention +1");

  using Conditioned = Graph<Node<"class", Sequential<Embedding<5, 6>, Reshape<1, 6>>, "input1">,
                            Node<"joined", Concat<>, "class", "input0">>;
  CHECK(routes<Sequential<Conditioned, BiLstm>, Steps, Length>().empty());
}

TEST_CASE("Padding is refused where its steps have changed") {
  using Square = Shape<6, 6>;
  using Convolve = Sequential<Conv1d<4, 3, SamePadding>, Swap>;
  CHECK(routes<Sequential<Convolve, BiLstm, Swap, Convolve, BiLstm>, Shape<2, 4>, Length>() ==
        "LSTM +1, LSTM +1");
  CHECK(routes<Sequential<BiLstm, Halve, Flatten>, Steps, Length>() == "LSTM 1");

  STATIC_REQUIRE(refused<Sequential<BiLstm, Halve, BiLstm>, Steps, Length>);
  STATIC_REQUIRE(refused<Sequential<Halve, BiLstm>, Shape<12, 6>, Length>);
  STATIC_REQUIRE(refused<Sequential<Attend, Halve, Attend>, Steps, Mask>);
  STATIC_REQUIRE(refused<Sequential<BiLstm, Swap, BiLstm>, Square, Length>);
  STATIC_REQUIRE(refused<Sequential<BiLstm, Reshape<6, 4>, BiLstm>, Steps, Length>);
  STATIC_REQUIRE(refused<Repeat<2, Sequential<BiLstm, Halve>>, Steps, Length>);
  STATIC_REQUIRE(refused<Sequential<BiLstm, Halve, Own<Shape<6>, Length>>, Steps, Length>);
  STATIC_REQUIRE(refused<Sequential<BiLstm, Halve, Graph<Node<"a", BiLstm>>>, Steps, Length>);

  using Rewired = Graph<Node<"a", BiLstm, "input0", "input1">, Node<"b", Halve>,
                        Node<"c", BiLstm, "b", "input2">, Node<"d", BiLstm>>;
  CHECK(routes<Rewired, Steps, Length, Length>() == "LSTM 1, LSTM 2, LSTM +2");
  // The integer may be a class, which no change of shape spoils.
  using Stage = Sequential<Own<Steps, Length>, Flatten>;
  CHECK(routes<Repeat<2, Stage>, Steps, Length>() == "Own 1, Own 1");
}

TEST_CASE("A checkpoint lists the sources that a layer was given, but no padding handed on to it") {
  const Model<Sequential<BiLstm, BiLstm>, Inputs<Named<"x", Steps>, Named<"n", Length>>> model;
  const auto& nodes = detail::Access::plans(model).graph.nodes;
  CHECK(support::elements(nodes[0].stored_sources) == support::Elements{0, 1});
  CHECK(support::elements(nodes[1].stored_sources) == support::Elements{2});
  CHECK(support::elements(nodes[1].sources) == support::Elements{2, 1});
}

TEST_CASE("Padding is cleared along the axis that becomes the steps") {
  auto zeros = support::random_batch<Shape<6, 4>>(2);
  zeros(1, 0, 3) = 0;
  auto x = zeros;
  x(1, 0, 3) = std::numeric_limits<float>::quiet_NaN();
  const Labels lengths{4, 3};
  using Summed = Graph<Node<"swap", Swap>, Node<"read", BiLstm>, Node<"sum", Add, "swap", "read">>;
  const Model<Summed, Inputs<Named<"x", Shape<6, 4>>, Named<"n", Length>>> summed;
  CHECK(summed.predict(std::tuple{x, lengths}) == summed.predict(std::tuple{zeros, lengths}));
  x(1, 3, 0) = std::numeric_limits<float>::quiet_NaN();
  CHECK(std::isnan(summed.predict(std::tuple{x, lengths})(1, 0, 3)));
  CHECK_THAT(profile(summed, std::tuple{zeros, lengths}), Contains("(clearing padding)"));
}

}  // namespace padding_routes_test
