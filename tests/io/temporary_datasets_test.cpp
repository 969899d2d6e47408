// What a temporary data set gives is a copy, which outlives it.
#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "lamina/data/byte_dataset.hpp"
#include "lamina/data/subset.hpp"
#include "lamina/io/csv/csv.hpp"
#include "lamina/io/images/image_folder.hpp"
#include "lamina/ops/compare.hpp"
#include "support/catch.hpp"
#include "support/scratch.hpp"

namespace temporary_datasets_test {

using namespace lamina;
using Names = std::vector<std::string>;

// The lambda returns just what the accessor does, so a reference would dangle.
template <class Expression, class Value>
void check_copy(const Expression& expression, const Value& expected) {
  using Result = std::invoke_result_t<Expression>;
  CHECK_FALSE(std::is_reference_v<Result>);
  if constexpr (!std::is_reference_v<Result>) CHECK(expression() == expected);
}

TEST_CASE("The parts of a temporary CSV data set outlive it") {
  const support::Scratch scratch;
  const auto path = scratch.write("table.csv", "a,b,kind\n1,2,cat\n3,4,dog\n");
  const auto table = [&] { return load_csv<Shape<2>>(path); };
  Names seen;
  for (const std::string& name : table().classes()) seen.push_back(name);
  CHECK(seen == Names{"cat", "dog"});
  check_copy([&]() -> decltype(auto) { return table().columns(); }, Names{"a", "b"});
  check_copy([&]() -> decltype(auto) { return table().label_columns(); }, Names{"kind"});
  check_copy([&]() -> decltype(auto) { return table().targets(); }, Labels{0, 1});
  check_copy([&]() -> decltype(auto) { return table().inputs(); }, Batch<Shape<2>>{{1, 2}, {3, 4}});
}

TEST_CASE("The parts of temporary images and subsets outlive them") {
  using Bytes = Batch<Shape<1>, Cpu, std::uint8_t>;
  const Bytes levels{{3}, {5}};
  const auto images = [&] { return ByteDataset<Shape<1>>{levels, Labels{1, 0}, {"a", "b"}}; };
  check_copy([&]() -> decltype(auto) { return images().images(); }, levels);
  check_copy([&]() -> decltype(auto) { return images().labels(); }, Labels{1, 0});
  check_copy([&]() -> decltype(auto) { return images().classes(); }, Names{"a", "b"});
  check_copy([&]() -> decltype(auto) { return subset(images(), {1}).indices(); },
             std::vector<Index>{1});
  check_copy([&]() -> decltype(auto) { return subset(images(), {1}).dataset().classes(); },
             Names{"a", "b"});
  CHECK_FALSE(std::is_reference_v<decltype(std::declval<ImageFolder<Shape<3, 2, 2>>>().classes())>);
}

}  // namespace temporary_datasets_test
