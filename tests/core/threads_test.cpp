#include "lamina/core/threads.hpp"

#include "support/catch.hpp"
#include "support/threads.hpp"

namespace threads_test {
using namespace lamina;
using namespace support;

TEST_CASE("set_num_threads holds until 0 restores the default") {
  const int usual = get_num_threads();
  CHECK(usual >= 1);
  const ScopedThreads threads{usual + 3};
  CHECK(get_num_threads() == usual + 3);
  set_num_threads(0);
  CHECK(get_num_threads() == usual);
}

TEST_CASE("A negative thread count is refused and changes nothing") {
  const ScopedThreads threads{3};
  const int before = get_num_threads();
  CHECK_THROWS_WITH(set_num_threads(-2), "set_num_threads needs a count of 0 or more, not -2");
  CHECK(get_num_threads() == before);
}

}  // namespace threads_test
