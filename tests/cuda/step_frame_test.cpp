// The kernels that begin and end a step, at sizes that need several blocks or several launches.
#include <cstddef>
#include <cstdint>
#include <vector>

#include "cuda/comparison.hpp"

namespace step_frame_test {

using namespace gpu_comparison;

TEST_CASE("Transfers copy, zero and send any bytes, and touch no others") {
  constexpr std::size_t apart = 20'480;
  constexpr std::size_t message = 3'000;
  const std::vector<std::size_t> sizes{0, 1, 16, 20, 4'096, 8'192, 8'195, 20'000};
  const std::vector<std::size_t> shifts{0, 1, 4, 16};
  std::vector<std::uint8_t> wanted(apart * (sizes.size() * shifts.size() * 2 + 2));
  for (std::size_t i = 0; i < wanted.size(); ++i) wanted[i] = static_cast<std::uint8_t>(i % 251);
  detail::Storage<Cuda> memory{wanted.size()};
  detail::transfer<Cuda, Cpu>(memory.data(), wanted.data(), wanted.size());

  detail::cuda::Transfers transfers;
  transfers.send(memory.data() + apart, wanted.data() + 7, message);
  for (std::size_t i = 0; i < message; ++i) wanted[apart + i] = wanted[7 + i];
  std::size_t to = 2 * apart;
  for (const std::size_t size : sizes) {
    for (const std::size_t shift : shifts) {
      transfers.copy(memory.data() + to, memory.data() + shift, size);
      transfers.zero(memory.data() + to + apart + shift, size);
      for (std::size_t i = 0; i < size; ++i) {
        wanted[to + i] = wanted[shift + i];
        wanted[to + apart + shift + i] = 0;
      }
      to += 2 * apart;
    }
  }
  transfers.launch();

  std::vector<std::uint8_t> found(wanted.size());
  detail::transfer<Cpu, Cuda>(found.data(), memory.data(), found.size());
  REQUIRE((found == wanted));
}

// Each group has more ranges than one launch takes. The first weight is large enough that its
// gradient is overwritten, and that the blocks of the norm each take several rounds.
TEST_CASE("Clipped steps with groups all over a large model match the CPU") {
  using Net = Sequential<Linear<4>, Repeat<50, Residual<Sequential<Linear<4>, Tanh>>>>;
  using Wide = Shape<250'001>;
  const auto x = random_batch<Wide>(2);
  const auto train = [&](auto model) {
    Trainer trainer{model, CrossEntropyLoss{}, SGD{.lr = 1e-3, .momentum = 0.9}};
    trainer.group("*.bias").lr = 0.5;
    trainer.clip_grad_norm(0.25);
    const Elements before = elements(model.parameters());
    for (int i = 0; i < 3; ++i) trainer.step(x, Labels{0, 3});
    Elements after = elements(model.parameters());
    REQUIRE(distance(after, before) > 1e-4);
    return after;
  };
  REQUIRE(distance(train(Model<Net, Wide, Cuda>{}), train(Model<Net, Wide>{})) < 1e-6);
}

}  // namespace step_frame_test
