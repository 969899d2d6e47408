#include "lamina/io/tensorboard/summary_writer.hpp"

#include <limits>
#include <numeric>
#include <string>
#include <vector>

#include "io/event_reader.hpp"
#include "support/size_limit.hpp"

namespace summary_writer_test {

using namespace lamina;
using namespace event_reader;
using support::Scratch;
using Steps = std::vector<std::int64_t>;

TEST_CASE("A record has its length, its payload and their masked checksums") {
  const std::string record = detail::events::record_of("123456789");
  REQUIRE(record.size() == 8 + 4 + 9 + 4);
  CHECK(number_in<std::uint64_t>(record) == 9);
  CHECK(number_in<std::uint32_t>(record.substr(8)) ==
        detail::events::masked_crc(record.substr(0, 8)));
  CHECK(record.substr(12, 9) == "123456789");
  CHECK(number_in<std::uint32_t>(record.substr(21)) == 0xC78AB0E5);
}

TEST_CASE("A writer hides older points only from its purge_step on") {
  const Scratch scratch;
  const std::filesystem::path folder = scratch / "new" / "logs";
  SummaryWriter first{folder};
  for (const Index step : {1, 2, 300}) first.add_scalar("größe", 0.5, step);
  SummaryWriter{folder}.add_scalar("größe", 1.5, Index{1} << 40);
  auto points = points_in(folder)["größe"];
  REQUIRE(steps_of(points) == Steps{1, 2, 300, Index{1} << 40});
  CHECK(number_in<float>(points.back().content) == 1.5F);

  SummaryWriter{folder, {.purge_step = 2}}.add_scalar("größe", 2.5, 2);
  CHECK(steps_of(points_in(folder)["größe"]) == Steps{1, 2});
}

TEST_CASE("Later event files sort later, within a second and after another host's clock") {
  const Scratch scratch;
  if (GENERATE(false, true)) scratch.write("events.out.tfevents.9000000000.zz.99999.9", "");
  for (int i = 0; i < 12; ++i) {
    const std::filesystem::path newest = detail::events::create_file_in(scratch.path());
    REQUIRE(*files_in(scratch.path()).rbegin() == newest);
  }
}

TEST_CASE("A histogram counts the finite values, whatever they are") {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  constexpr double most = (std::numeric_limits<double>::max)();
  const auto of = [](const std::vector<double>& values) {
    const detail::Histogram result = detail::histogram_of<double>(values);
    CHECK(std::accumulate(result.counts.begin(), result.counts.end(), 0.0) == result.count);
    CHECK(result.right_edges.back() == result.range.high);
    return result;
  };
  const detail::Histogram mixed = of({-2, nan, 62, infinity, 0.5, -infinity});
  CHECK(mixed.count == 3);
  CHECK(mixed.sum == 60.5);
  CHECK(mixed.sum_of_squares == 3848.25);
  CHECK(mixed.right_edges[2] == 1);
  CHECK((mixed.counts[0] == 1 && mixed.counts[2] == 1 && mixed.counts[63] == 1));
  CHECK(of({nan, nan}).count == 0);
  CHECK(of({}).count == 0);
  CHECK(of({7, 7}).counts == std::vector<double>{2});
  CHECK(of({-most, most}).right_edges[31] == 0);
  CHECK(of({0, std::numeric_limits<double>::denorm_min()}).count == 2);
}

TEST_CASE("A writer refuses a bad tag or folder") {
  const Scratch scratch;
  SummaryWriter writer{scratch.path()};
  CHECK_THROWS_WITH(writer.add_scalar("", 1, 1), Contains("cannot be empty"));
  CHECK_THROWS_WITH(writer.add_scalar("gr\xF6n", 1, 1), Contains("must be UTF-8"));
  CHECK_THROWS_WITH(SummaryWriter{scratch.write("file", "")},
                    Contains("file: cannot make the folder"));
  CHECK_THROWS_WITH(SummaryWriter{""}, Contains("needs a directory"));
}

#if __has_include(<sys/resource.h>)
TEST_CASE(
    "A full disk is an error that names the event file, and nothing follows the torn record") {
  const Scratch scratch;
  SummaryWriter writer{scratch.path()};
  const std::filesystem::path file = *files_in(scratch.path()).begin();
  std::string message;
  try {
    const support::SizeLimit limit{std::filesystem::file_size(file) + 5, SIG_IGN};
    writer.add_scalar("a", 1, 1);
  } catch (const Error& error) {
    message = error.what();
  }
  CHECK_THAT(message, Contains(file.string() + ": cannot write it"));
  CHECK_THROWS_WITH(writer.add_scalar("a", 2, 2), Contains("an earlier write failed"));
}
#endif

}  // namespace summary_writer_test
