#include "backend/harness.hpp"

namespace masking_test {

using namespace harness;

constexpr std::uint64_t always = std::uint64_t{1} << 32U;

template <concepts::Scalar T>
void check_mask(Dice& dice, Index batch, Index size, std::uint64_t threshold) {
  const Buffer<std::int64_t> pass{dice.below(1000)};
  const Index first_sample = dice.below(1000) + (dice.flip() ? Index{1} << 33 : 0);
  const RandomSource source{Seed{size}, 3, pass.data(), first_sample};
  const RandomStream stream{Seed{size}, Purpose::layer, 3, to_size(pass.at(0))};
  const Buffer<T> x = dice.buffer<T>(batch * size);
  Buffer<std::uint8_t> flags(x.size());
  Answers answers{x.size()};
  for (Index i = 0; i < x.size(); ++i) {
    const RandomBlock bits = stream.block(i % size / 4, first_sample + i / size);
    flags[i] = bits[to_size(i % size % 4)] < threshold ? 0 : 1;
    answers[i] = about(x(i) * flags(i) * 1.25);
  }

  for (const int threads : thread_counts) {
    CAPTURE(batch, size, threshold, threads);
    const Queue<Tested> queue = queue_with(threads);
    Buffer<std::uint8_t> bits(batch * packed_mask_bytes(size));
    const Mask<T> packed{batch, size, threshold, 1.25, bits.data()};
    Buffer<T> y(x.size());
    Masking<Tested, T>::drop(queue, packed, source, x.data(), y.data());
    require_matches("y", y, answers);
    y = x;
    Masking<Tested, T>::drop_again(queue, packed, y.data(), y.data());
    require_matches("y again, in place", y, answers);
    REQUIRE(bits.margins_intact());
  }
}

TEMPLATE_TEST_CASE("A mask depends only on the stream, the sample and the element", "[backend]",
                   float, double) {
  Dice dice{1};
  for (const Index size : {1, 3, 4, 5, 9, 63, 64, 65, 131, 2500}) {
    for (const std::uint64_t threshold : {std::uint64_t{0}, always / 5, always - 1, always}) {
      for (const Index batch : {0, 1, 3}) check_mask<TestType>(dice, batch, size, threshold);
    }
  }
  check_mask<TestType>(dice, enough_for_all_threads(131 * cpu::streaming_cost), 131, always / 5);
}

TEST_CASE("An element whose bits equal the threshold is kept", "[backend]") {
  const Buffer<std::int64_t> pass{0};
  const RandomSource source{.seed = Seed{2}, .pass = pass.data()};
  const std::uint64_t bits = RandomStream{source.seed, Purpose::layer}.block(0)[0];
  for (const std::uint64_t threshold : {bits, bits + 1}) {
    Buffer<std::uint8_t> kept(1);
    Buffer<float> x{1};
    Masking<Tested, float>::drop({}, {1, 1, threshold, 1, kept.data()}, source, x.data(), x.data());
    REQUIRE(x.at(0) == (threshold == bits ? 1 : 0));
  }
}

}  // namespace masking_test
