#include <array>
#include <cstdint>
#include <map>
#include <tuple>
#include <vector>

#include "lamina/data/byte_dataset.hpp"
#include "lamina/data/order.hpp"
#include "lamina/data/tensor_dataset.hpp"
#include "support/catch.hpp"

namespace dataset_test {

using namespace lamina;

template <concepts::Dataset Data>
auto inputs_of(const Data& data, const std::vector<Index>& indices) {
  detail::BatcherFor<Data, float> batch{std::ssize(indices)};
  batch.gather(data, indices);
  const auto x = batch.inputs();
  return std::vector(x.begin(), x.end());
}

TEST_CASE("A TensorDataset copies a tensor, and sees a view") {
  Batch<Shape<2>> x{{1, 2}, {3, 4}, {5, 6}};
  const TensorDataset copying{x, Labels(3)};
  const TensorDataset viewing{x.slice(1, 3), Labels(2)};
  x(2, 0) = 50;
  REQUIRE(inputs_of(copying, {2, 0}) == std::vector<float>{5, 6, 1, 2});
  REQUIRE(inputs_of(viewing, {1, 0}) == std::vector<float>{50, 6, 3, 4});
  REQUIRE_THROWS_WITH(inputs_of(copying, {3}), Contains("out of range"));
}

TEST_CASE("A data set needs a target for each input") {
  REQUIRE_THROWS_WITH((TensorDataset{Batch<Shape<2>>(3), Labels(2)}),
                      Contains("3 inputs but 2 targets"));
}

struct OneHot {
  using Input = Shape<2>;
  using Target = Shape<>;

  static Index size() { return 2; }
  static void read(const auto& sample) { sample.input(sample.index) = 1; }
};

TEST_CASE("A data set is given rows of zeros, whatever the batch held before") {
  detail::BatcherFor<OneHot, float> batch{1};
  batch.gather(OneHot{}, std::array<Index, 1>{0});
  batch.gather(OneHot{}, std::array<Index, 1>{1});
  REQUIRE(batch.inputs()(0, 0) == 0);
  REQUIRE(batch.inputs()(0, 1) == 1);
}

TEST_CASE("to_tensors reads every sample in order") {
  const auto [x, y] = to_tensors<double>(OneHot{});
  REQUIRE(std::vector(x.begin(), x.end()) == std::vector<double>{1, 0, 0, 1});
  REQUIRE(std::vector(y.begin(), y.end()) == std::vector<double>{0, 0});

  const TensorDataset pairs{std::tuple{Batch<Shape<1>>{{1}, {2}}, Labels{3, 4}}, Labels{5, 6}};
  const auto all = to_tensors(pairs);
  REQUIRE(std::get<0>(all.inputs)(1, 0) == 2);
  REQUIRE(std::get<1>(all.inputs)(0) == 3);
  REQUIRE(all.targets(1) == 6);
  REQUIRE(to_tensors(TensorDataset{Batch<Shape<1>>(0), Labels(0)}).inputs.size() == 0);
}

TEST_CASE("Bytes are read as numbers from 0 to 1") {
  const ByteDataset<Shape<3>> data{{{0, 128, 255}}, Labels(1)};
  REQUIRE(inputs_of(data, {0}) == std::vector<float>{0, 128.0F / 255, 1});
}

TEST_CASE("Shuffling gives every order equally often") {
  std::map<std::array<Index, 3>, int> counts;
  for (Index epoch = 0; epoch < 6000; ++epoch) {
    std::array<Index, 3> order{};
    detail::shuffle(order, Seed{1}, epoch);
    ++counts[order];
  }
  REQUIRE(counts.size() == 6);
  for (const auto& [order, count] : counts) REQUIRE(std::abs(count - 1000) < 120);
}

}  // namespace dataset_test
