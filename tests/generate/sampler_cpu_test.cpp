// Tests the distributions that a TokenSampler draws from.
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "lamina/generate/sampler.hpp"
#include "support/catch.hpp"

namespace sampler_test {

using namespace lamina;
using Five = std::array<double, 5>;

constexpr double infinity = std::numeric_limits<double>::infinity();
const Five logits{std::log(0.1), std::log(0.4), -infinity, std::log(0.2), std::log(0.3)};

TEST_CASE("A TokenSampler applies the temperature, then top-k, then top-p") {
  const auto [options, expected] = GENERATE(table<SamplingOptions, Five>({
      {{}, {0.1, 0.4, 0, 0.2, 0.3}},
      {{.temperature = 0}, {0, 1, 0, 0, 0}},
      {{.temperature = 0.5}, {1 / 30.0, 16 / 30.0, 0, 4 / 30.0, 9 / 30.0}},
      {{.top_k = 2}, {0, 4 / 7.0, 0, 0, 3 / 7.0}},
      {{.top_p = 0.75}, {0, 4 / 9.0, 0, 2 / 9.0, 3 / 9.0}},
      {{.top_p = 0.01}, {0, 1, 0, 0, 0}},
      {{.top_k = 3, .top_p = 0.75}, {0, 4 / 7.0, 0, 0, 3 / 7.0}},
  }));
  constexpr int draws = 10000;
  TokenSampler sampler{options, Seed{1}};
  Five counts{};
  for (int i = 0; i < draws; ++i) ++counts[detail::to_size(sampler(logits))];
  for (std::size_t token = 0; token < counts.size(); ++token) {
    const double p = expected[token];
    CHECK(std::abs(counts[token] - draws * p) <= 4 * std::sqrt(draws * p * (1 - p)));
  }
}

TEST_CASE("A TokenSampler's seed decides its tokens") {
  const auto tokens = [](Seed seed) {
    TokenSampler sampler{{}, seed};
    std::vector<std::int64_t> drawn(30);
    for (std::int64_t& token : drawn) token = sampler(logits);
    return drawn;
  };
  CHECK(tokens(Seed{1}) == tokens(Seed{1}));
  CHECK(tokens(Seed{1}) != tokens(Seed{2}));
}

TEST_CASE("A TokenSampler refuses bad options and bad logits") {
  CHECK_THROWS_WITH(TokenSampler{{.temperature = -1}}, Contains("temperature"));
  CHECK_THROWS_WITH(TokenSampler{{.top_k = -1}}, Contains("top_k"));
  CHECK_THROWS_WITH(TokenSampler{{.top_p = 0}}, Contains("top_p"));
  TokenSampler sampler;
  CHECK_THROWS_WITH(sampler(std::array{0.0, std::nan("")}), Contains("for token 1"));
  CHECK_THROWS_WITH(sampler(std::array{-infinity}), Contains("at least one logit"));
}

}  // namespace sampler_test
