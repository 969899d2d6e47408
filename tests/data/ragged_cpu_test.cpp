// Tests data sets whose samples differ in size: their padding, their masks and their wrappers.
#include <algorithm>
#include <array>
#include <cstdint>
#include <random>
#include <tuple>
#include <vector>

#include "lamina/data/data.hpp"
#include "lamina/ops/compare.hpp"
#include "support/catch.hpp"

namespace ragged_cpu_test {

using namespace lamina;

using Sequences = std::vector<std::vector<std::int64_t>>;
using Ids = Batch<Shape<dynamic>, Cpu, std::int64_t>;
using Bytes = Batch<Shape<dynamic>, Cpu, std::uint8_t>;
using Reals = Batch<Shape<dynamic>>;

const Sequences words{{1, 2, 3}, {4}, {5, 6}};
const Sequences tags{{7}, {8, 9}, {1}};

TEST_CASE("Each tensor is padded to its own longest sample, and labels with -100") {
  const auto [x, y] = to_tensors(RaggedDataset{words, tags});
  CHECK(x == Ids{{1, 2, 3}, {4, 0, 0}, {5, 6, 0}});
  CHECK(y == Ids{{7, -100}, {8, 9}, {1, -100}});

  const RaggedDataset stated{std::tuple{words, tags}, Labels{1, 0, 1}, {.inputs = {9, -1}}};
  const auto [pair, labels] = to_tensors(subset(stated, {2, 1}));
  CHECK(std::get<0>(pair) == Ids{{5, 6}, {4, 9}});
  CHECK(std::get<1>(pair) == Ids{{1, -1}, {8, 9}});
  CHECK(labels == Labels{1, 0});
  CHECK(to_tensors(subset(stated, {})).targets.size() == 0);
}

TEST_CASE("Lengths and masks describe the input that they were asked for") {
  const RaggedDataset data{std::tuple{words, tags}, words, {.inputs = {9}}};
  const auto [x, y] = to_tensors(with_attention_mask(with_padding_mask<1>(with_lengths<1>(data))));
  CHECK(std::get<0>(x) == Ids{{1, 2, 3}, {4, 9, 9}, {5, 6, 9}});
  CHECK(std::get<2>(x) == Labels{1, 2, 1});
  CHECK(std::get<3>(x) == Bytes{{0, 1}, {0, 0}, {0, 1}});
  CHECK(std::get<4>(x) == Ids{{1, 1, 1}, {1, 0, 0}, {1, 1, 0}});
  CHECK(y == Ids{{1, 2, 3}, {4, -100, -100}, {5, 6, -100}});
}

// Each element says where it belongs. The sizes are random, and the dynamic axes are not adjacent.
struct Blocks {
  using Input = Shape<2, dynamic, 3, dynamic>;
  using Target = Of<std::int64_t, Shape<dynamic, dynamic>>;

  static float value(Index sample, Index a, Index b, Index c, Index d) {
    return static_cast<float>((((sample * 2 + a) * 8 + b) * 3 + c) * 8 + d + 1);
  }

  Index size() const { return 40; }
  std::array<Index, 2> lengths(Index index) const {
    std::mt19937 random{static_cast<unsigned>(index)};
    return {static_cast<Index>(random() % 4 + 1), static_cast<Index>(random() % 5 + 1)};
  }
  PadValues pad_values() const { return {.inputs = {-1}}; }
  void read(const auto& sample) const {
    const auto [height, width] = lengths(sample.index);
    REQUIRE(sample.input.extents() == std::array<Index, 4>{2, height, 3, width});
    for (Index i = 0; i < sample.input.size(); ++i) {
      sample.input.data()[i] = value(sample.index, i / width / 3 / height, i / width / 3 % height,
                                     i / width % 3, i % width);
    }
    sample.target(height - 1, width - 1) = 1;
  }
};

TEST_CASE("A sample keeps its indices, whichever of its axes are padded") {
  const auto [x, y] = to_tensors(Blocks{});
  REQUIRE(x.extents() == std::array<Index, 5>{40, 2, 4, 3, 5});
  Index wrong = 0;
  for (Index i = 0; i < x.size(); ++i) {
    const Index sample = i / 120;
    const Index row = i / 15 % 4;
    const Index column = i % 5;
    const auto [height, width] = Blocks{}.lengths(sample);
    const bool inside = row < height && column < width;
    const bool last = row == height - 1 && column == width - 1;
    const float expected = inside ? Blocks::value(sample, i / 60 % 2, row, i / 5 % 3, column) : -1;
    const Index label = last ? 1 : 0;
    if (x.data()[i] != expected || y(sample, row, column) != (inside ? label : -100)) ++wrong;
  }
  CHECK(wrong == 0);
}

TEST_CASE("A transform sees a sample before it is padded") {
  const auto reverse = [](const auto& context) {
    std::reverse(context.input().begin(), context.input().end());
  };
  const auto [first, rest] = random_split(augment(RaggedDataset{words}, reverse), {3, 0}, Seed{1});
  const Ids x = to_tensors(first).inputs;
  const Ids expected{{3, 2, 1}, {4, 0, 0}, {6, 5, 0}};
  for (Index i = 0; i < 3; ++i) CHECK(x[i] == expected[first.indices()[detail::to_size(i)]]);
}

TEST_CASE("Real targets become tensors only if their padding is stated or not needed") {
  const std::vector<std::vector<float>> levels{{1}, {2, 3}, {4}};
  CHECK_THROWS_WITH(to_tensors(RaggedDataset{words, levels}),
                    Contains("a target of shape [1] must be padded to [2], but tensors do not"));
  CHECK(to_tensors(RaggedDataset{words, levels, {.targets = {-1}}}).targets ==
        Reals{{1, -1}, {2, 3}, {4, -1}});
  const Reals even{{1, 2}, {3, 4}};
  CHECK(to_tensors(TensorDataset{Ids{{1}, {2}}, even}).targets == even);
}

TEST_CASE("Ragged data with a mistake is refused") {
  CHECK_THROWS_WITH((RaggedDataset{words, Sequences{{1}}}), Contains("not 3 and 1"));
  CHECK_THROWS_WITH(to_tensors(RaggedDataset{Sequences{{1}, {}}, Sequences{{1}, {1}}}),
                    Contains("those of sample 1 are [0, 1]"));
  CHECK_THROWS_WITH(to_tensors(RaggedDataset{words, tags, {.inputs = {0.5}}}),
                    Contains("PadValues has 0.5 for a tensor of integers"));
  CHECK_THROWS_WITH(to_tensors(RaggedDataset{words, tags, {.inputs = {1, 2}}}),
                    Contains("one for each of the 1 inputs, not 2"));
  CHECK_THROWS_WITH((RaggedDataset{words, tags}.lengths(3)), Contains("has no sample 3"));
}

}  // namespace ragged_cpu_test
