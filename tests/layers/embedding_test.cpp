#include "lamina/layers/embedding.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "lamina/model/check_gradients.hpp"
#include "lamina/network/composition.hpp"
#include "support/catch.hpp"
#include "support/parity.hpp"

namespace embedding_test {

using namespace lamina;
using support::Tested;

template <Index... Extents>
using Tokens = Of<std::int64_t, Shape<Extents...>>;
using Padded = Sequential<Embedding<7, 19, PaddingIdx<-2>>, PositionEmbedding<>>;
using Precise = Model<Sequential<Embedding<4, 3>, PositionEmbedding<>>, Tokens<2>, Tested, double>;

TEST_CASE("Embeddings match PyTorch", "[pytorch]") {
  parity::layers<Padded, Tokens<5>>("embedding/tokens");
}

TEST_CASE("Embedding adds an axis to tokens of any shape") {
  STATIC_REQUIRE(std::same_as<Model<Embedding<4, 3>, Tokens<>>::Output, Shape<3>>);
  STATIC_REQUIRE(std::same_as<Model<Embedding<4, 3>, Tokens<5, 2>>::Output, Shape<5, 2, 3>>);
}

TEST_CASE("Embeddings have the right gradients") {
  Batch<Shape<2>, Cpu, std::int64_t> x(3);
  std::ranges::copy(std::array{3, 0, 3, 3, 1, 0}, x.begin());
  CHECK(check_gradients(Precise{}, x) < 1e-6);
}

TEST_CASE("A token out of range is an error that names it and its sample") {
  Precise model;
  Batch<Shape<2>, Cpu, std::int64_t> x(3);
  for (const std::int64_t token : {std::int64_t{-1}, std::int64_t{4}, std::int64_t{1} << 60U}) {
    std::ranges::copy(std::array<std::int64_t, 6>{3, 0, 3, token, 9, 0}, x.begin());
    CHECK_THROWS_WITH(model.predict(x), Contains(detail::text("sample 1 has token ", token, ",")));
    CHECK_THROWS_WITH(model.forward(x), Contains("takes 0 to 3"));
  }
}

TEST_CASE("Embeddings start standard normal, but for a padding row of zeros") {
  parity::Elements drawn;
  for (int seed = 0; seed < 100; ++seed) {
    const Model<Padded, Tokens<5>, Tested> model{Seed{seed}};
    for (const detail::TensorInfo& entry : detail::Access::entries(model)) {
      parity::Elements values = parity::values_of(entry, detail::Access::state(model)).elements;
      if (entry.name == "0.weight") {
        const auto padding = values.begin() + Index{5} * 19;
        REQUIRE(std::count(padding, padding + 19, 0.0) == 19);
        values.erase(padding, padding + 19);
      }
      drawn.insert(drawn.end(), values.begin(), values.end());
    }
  }
  REQUIRE(std::ranges::count(drawn, 0.0) == 0);
  for (const double limit : {-2.0, -1.0, 0.0, 0.5, 2.0}) {
    const auto below = std::ranges::count_if(drawn, [&](double value) { return value < limit; });
    const double share = static_cast<double>(below) / static_cast<double>(drawn.size());
    CHECK(std::abs(share - std::erfc(-limit / std::sqrt(2.0)) / 2) < 0.01);
  }
}

}  // namespace embedding_test
