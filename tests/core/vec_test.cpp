#include "lamina/core/vec.hpp"

#include <cstddef>
#include <limits>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "support/allocations.hpp"
#include "support/catch.hpp"

namespace vec_test {
using namespace lamina;
using detail::Vec;

template <class T>
std::vector<T> copy_of(const Vec<T>& values) {
  return {values.begin(), values.end()};
}

TEST_CASE("A Vec keeps its elements as it grows, even when it is given one of its own") {
  // A short string points into itself, so its bytes cannot be copied.
  Vec<std::string> words{"a"};
  Vec<int> numbers{7};
  for (int i = 0; i < 20; ++i) {
    words.push_back(words.front());
    numbers.push_back(numbers.front());
  }
  CHECK(copy_of(words) == std::vector<std::string>(21, "a"));
  CHECK(copy_of(numbers) == std::vector<int>(21, 7));
}

TEST_CASE("A Vec copies deeply, and destroys each element once") {
  const auto counted = std::make_shared<int>();
  {
    Vec<std::shared_ptr<int>> first{counted, counted, counted};
    auto second = first;
    CHECK(counted.use_count() == 7);
    second.pop_back();
    first = std::move(second);
    CHECK(counted.use_count() == 3);
    first.resize(50);
    CHECK(first.back() == nullptr);
    CHECK(counted.use_count() == 3);
  }
  CHECK(counted.use_count() == 1);
}

TEST_CASE("A Vec reuses its memory, and new elements are zeros") {
  Vec<int> numbers{1, 2, 3};
  const std::size_t before = support::allocations();
  numbers.resize(1);
  numbers.resize(3);
  const std::size_t after = support::allocations();
  CHECK(after == before);
  CHECK(copy_of(numbers) == std::vector<int>{1, 0, 0});
}

TEST_CASE("A Vec refuses a size whose bytes cannot be counted") {
  Vec<double> numbers{1};
  const std::size_t huge = std::numeric_limits<std::size_t>::max() / sizeof(double) + 2;
  CHECK_THROWS_WITH(numbers.resize(huge), Contains("out of memory"));
  CHECK(numbers.size() == 1);
}

}  // namespace vec_test
