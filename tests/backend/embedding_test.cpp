#include "backend/harness.hpp"
#include "lamina/backend/embedding_kernels.hpp"

namespace embedding_kernels_test {

using namespace harness;
using harness::Buffer;
using Kernel = Embeddings<Tested, float>;

void check_embedding(Dice& dice, Index rows, Index count, Index width) {
  const Index padding = dice.below(count + 1) - 1;
  Buffer<float> weight = dice.buffer<float>(count * width);
  if (dice.below(4) == 0) weight.misalign();
  const Buffer<float> dy = dice.buffer<float>(rows * width);
  const Buffer<float> before = dice.buffer<float>(count * width);
  Buffer<std::int64_t> tokens(rows);
  Answers vectors{dy.size()};
  Answers sums{before};
  Answers shifted{dy};
  for (Index row = 0; row < rows; ++row) {
    tokens[row] = dice.below(count + 2) - 1;  // some are out of range
    const Index token = std::clamp<Index>(tokens.at(row), 0, count - 1);
    for (Index i = 0; i < width; ++i) {
      vectors[row * width + i].value = weight(token * width + i);
      if (token != padding) sums[token * width + i] += dy(row * width + i);
      shifted[row * width + i] += weight(i);
    }
  }

  for (const int threads : thread_counts) {
    CAPTURE(rows, count, width, padding, threads);
    Buffer<float> y(dy.size());
    Buffer<float> dweight = before;
    const EmbeddingOperands<float> operands{rows,     count,         width,
                                            padding,  tokens.data(), weight.data(),
                                            y.data(), dy.data(),     dweight.data()};
    Scratch scratch{threads, Kernel::workspace(queue_with(threads), operands)};
    Kernel::forward(scratch.queue(), operands);
    Kernel::backward(scratch.queue(), operands);
    require_matches("y", y, vectors);
    require_matches("dweight", dweight, sums);
    Kernel::add_to_rows(scratch.queue(), {dy.data(), rows, width}, weight.data(), y.data());
    require_matches("rows with one added", y, shifted);
    REQUIRE(scratch.margins_intact());
  }
}

TEST_CASE("Embeddings match plain loops", "[backend]") {
  Dice dice{1};
  for (const Index rows : {1, 8, 9, 64, 65, 128, 531}) {
    for (const Index count : {1, 3, 100}) {
      check_embedding(dice, rows, count, dice.pick(awkward_sizes<float>()));
    }
  }
  check_embedding(dice, enough_for_all_threads(131 * cpu::streaming_cost) + 9, 11, 131);
}

}  // namespace embedding_kernels_test
