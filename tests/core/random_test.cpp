#include "lamina/core/random.hpp"

#include <cstdint>
#include <set>

#include "support/catch.hpp"

namespace random_test {
using namespace lamina;
using detail::Purpose;
using detail::RandomBlock;
using detail::RandomStream;

// The vectors for philox4x32 with 10 rounds that its authors publish with Random123.
TEST_CASE("Philox gives the known answers") {
  constexpr std::uint32_t ones = 0xffffffff;
  CHECK(detail::philox({0, 0, 0, 0}, {0, 0}) ==
        RandomBlock{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(detail::philox({ones, ones, ones, ones}, {ones, ones}) ==
        RandomBlock{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
  CHECK(
      detail::philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, {0xa4093822, 0x299f31d0}) ==
      RandomBlock{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

TEST_CASE("Every part of a random number's address changes it") {
  constexpr Index high = Index{1} << 32;
  const RandomStream stream{Seed{0}, Purpose::fill};
  const std::set<RandomBlock> blocks{stream.block(0),
                                     stream.block(1),
                                     stream.block(high),
                                     stream.block(0, 1),
                                     stream.block(0, high),
                                     RandomStream{Seed{1}, Purpose::fill}.block(0),
                                     RandomStream{Seed{high}, Purpose::fill}.block(0),
                                     RandomStream{Seed{0}, Purpose::initialisation}.block(0),
                                     RandomStream{Seed{0}, Purpose::fill, 1}.block(0),
                                     RandomStream{Seed{0}, Purpose::fill, 0, 1}.block(0),
                                     RandomStream{Seed{0}, Purpose::fill, 0, high}.block(0)};
  CHECK(blocks.size() == 11);
  CHECK(blocks.contains(RandomStream{Seed{0}, Purpose::fill}.block(1)));
}

TEST_CASE("Random bits become a number strictly between 0 and 1") {
  CHECK(detail::unit_interval(0) == 0x1p-33);
  CHECK(detail::unit_interval(0xffffffff) == 1 - 0x1p-33);
}

}  // namespace random_test
