#include "lamina/data/subset.hpp"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "lamina/data/byte_dataset.hpp"
#include "lamina/data/tensor_dataset.hpp"
#include "support/catch.hpp"

namespace subset_test {

using namespace lamina;

// It cannot be copied. A sample is its index and the epoch.
struct Counting {
  using Input = Shape<>;
  using Target = Shape<>;
  std::unique_ptr<Index> count;

  explicit Counting(Index samples) : count(std::make_unique<Index>(samples)) {}
  Index size() const { return *count; }
  static void read(const auto& sample) {
    sample.input() = static_cast<float>(sample.index);
    sample.target() = static_cast<float>(sample.epoch);
  }
};

std::vector<Index> sizes_of(const auto& parts) {
  std::vector<Index> sizes;
  sizes.reserve(parts.size());
  for (const auto& part : parts) sizes.push_back(part.size());
  return sizes;
}

TEST_CASE("A subset changes a sample's index and passes on the rest") {
  const auto outer = subset(subset(Counting{9}, {8, 3, 5}), {2, 2, 0});
  detail::BatcherFor<Counting, float> batch{1};
  auto sample = batch.sample(0, 2);
  sample.epoch = 4;
  outer.read(sample);
  CHECK(sample.input() == 8);
  CHECK(sample.target() == 4);
  CHECK_THROWS_WITH(outer.read(batch.sample(0, 3)), Contains("no sample 3"));
  CHECK_THROWS_WITH(subset(outer, {3}), Contains("a data set of 3 has no sample 3"));
  const auto borrowing = subset(std::cref(outer), {});
  CHECK(&borrowing.dataset() == &outer);
  STATIC_REQUIRE(decltype(outer)::prefetch);
  STATIC_REQUIRE(!Subset<ByteDataset<Shape<1>>>::prefetch);
}

TEST_CASE("A part outlives the data set that it came from, and shares its samples") {
  const std::uint8_t* pixels = nullptr;
  const auto parts = [&] {
    const ByteDataset<Shape<1>> local{{{0}, {51}, {255}}, Labels{4, 5, 6}};
    pixels = local.images().data();
    return std::pair{subset(local, {2}), random_split(local, {3, 0}, Seed{1})[0]};
  }();
  CHECK(to_tensors(parts.first).inputs(0, 0) == 1);
  CHECK(to_tensors(parts.first).targets(0) == 6);
  CHECK(parts.first.dataset().images().data() == pixels);
  CHECK(parts.second.dataset().images().data() == pixels);
}

TEST_CASE("A random split has each sample once, and depends only on its seed") {
  const auto [train, validation] = random_split(Counting{100}, {0.8, 0.2}, Seed{1});
  std::vector<Index> all = train.indices();
  all.insert(all.end(), validation.indices().begin(), validation.indices().end());
  CHECK(!std::is_sorted(all.begin(), all.end()));
  std::sort(all.begin(), all.end());
  std::vector<Index> each(100);
  std::iota(each.begin(), each.end(), 0);
  CHECK(all == each);
  CHECK(random_split(Counting{100}, {80, 20}, Seed{1})[1].indices() == validation.indices());
  CHECK(random_split(Counting{100}, {80, 20}, Seed{2})[1].indices() != validation.indices());
}

TEST_CASE("A random split rounds fractions as PyTorch does") {
  const Counting eleven{11};
  const auto data = std::cref(eleven);
  CHECK(sizes_of(random_split(data, {0.3, 0.3, 0.4}, Seed{1})) == std::vector<Index>{4, 3, 4});
  CHECK(sizes_of(random_split(data, {0, 11}, Seed{1})) == std::vector<Index>{0, 11});
  CHECK_THROWS_WITH(random_split(data, {5, 5}, Seed{1}), Contains("add up to 11"));
  CHECK_THROWS_WITH(random_split(data, {0.5, 0.4}, Seed{1}), Contains("add up to 0.9"));
  CHECK_THROWS_WITH(random_split(data, {1.5, -0.5}, Seed{1}), Contains("from 0 to 1"));
}

}  // namespace subset_test
