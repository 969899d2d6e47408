#include "backend/harness.hpp"

namespace reduction_test {

using namespace harness;

// A sum of integers, each times its position counted from 1. It is exact in any order, and changes
// if an element is missed, repeated, or taken for another position.
struct Checksum {
  using State = std::int64_t;
  using Result = std::int64_t;

  LAMINA_HOST_DEVICE State start() const { return 0; }
  LAMINA_HOST_DEVICE State take(Index position, std::int32_t x) const { return (position + 1) * x; }
  LAMINA_HOST_DEVICE State merge(State a, State b) const { return a + b; }
  LAMINA_HOST_DEVICE Result finish(State sum, Index length) const { return sum - length; }
};

void check_lines(Dice& dice, AxisSlices lines) {
  Buffer<std::int32_t> x(lines.outer * lines.length * lines.inner);
  Buffer<std::int64_t> answers(lines.outer * lines.inner);
  for (Index line = 0; line < answers.size(); ++line) answers[line] = -lines.length;
  for (Index i = 0; i < x.size(); ++i) {
    x[i] = static_cast<std::int32_t>(1 + dice.below(1000));
    const Index line = i / (lines.length * lines.inner) * lines.inner + i % lines.inner;
    answers[line] += (i / lines.inner % lines.length + 1) * x.at(i);
  }
  const std::int32_t* elements = std::as_const(x).data();
  for (const int threads : thread_counts) {
    CAPTURE(lines.outer, lines.length, lines.inner, threads);
    Buffer<std::int64_t> results(answers.size());
    Reduction<Tested>::along(queue_with(threads), lines, Checksum{}, results.data(), elements);
    REQUIRE(results == answers);
    if (answers.size() != 1) continue;
    REQUIRE(Reduction<Tested>::whole(queue_with(threads), lines.length, Checksum{}, elements) ==
            answers.at(0));
  }
}

// On a GPU a line gets from 1 to 256 threads by its length. They are neighbours if `inner` is 1,
// and otherwise take turns with those of other lines. Few of these fill their last block.
TEST_CASE("A reduction takes each element of each line once", "[backend]") {
  Dice dice{1};
  for (const Index length : {0, 1, 8, 9, 17, 33, 65, 129, 257, 513, 1025}) {
    for (const Index inner : {1, 2, 3, 31, 32, 33}) {
      for (const Index outer : {0, 1, 3}) check_lines(dice, {outer, length, inner});
    }
  }
  for (const Index count : {255, 256, 257}) {
    for (const Index length : {3, 20}) {
      check_lines(dice, {count, length, 1});
      check_lines(dice, {2, length, count});
    }
  }
}

// A GPU splits such lines among blocks, and the last of them merges the parts.
TEST_CASE("A reduction takes each element of a few long lines once", "[backend]") {
  Dice dice{2};
  for (const AxisSlices lines :
       {AxisSlices{1, 4095, 1}, AxisSlices{1, 4096, 1}, AxisSlices{3, 10'007, 1},
        AxisSlices{1, 1'100'003, 1}, AxisSlices{2, 5003, 3}, AxisSlices{1, 127, 33},
        AxisSlices{1, 128, 33}, AxisSlices{3, 1009, 70}, AxisSlices{1, 40'009, 17}}) {
    check_lines(dice, lines);
  }
}

TEST_CASE("A reduction of more lines than a GPU runs at once splits none", "[backend]") {
  Dice dice{3};
  check_lines(dice, {1, 129, 16'411});
}

}  // namespace reduction_test
