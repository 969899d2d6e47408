// tests/interop/check_logs.py also opens such pictures, with Pillow and an XML parser.
#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <vector>

#include "lamina/io/plots/chart.hpp"
#include "lamina/io/plots/image_grid.hpp"
#include "support/catch.hpp"
#include "support/german_locale.hpp"
#include "support/scratch.hpp"

namespace pictures_test {

using namespace lamina;
using Words = std::vector<std::string>;

constexpr float missing = std::numeric_limits<float>::quiet_NaN();

Words labels(const std::vector<double>& values, bool logarithmic = false) {
  detail::ChartAxis axis{logarithmic};
  for (const double value : values) axis.include(value);
  Words words;
  for (const auto& tick : axis.fit_ticks()) {
    CHECK((tick.position > -1e-3 && tick.position < 1 + 1e-3));
    words.push_back(tick.label);
  }
  return words;
}

TEST_CASE("An axis has round ticks") {
  CHECK(labels({0.07, 0.52}) == Words{"0.1", "0.2", "0.3", "0.4", "0.5"});
  CHECK(labels({1}) == Words{"1"});
  CHECK(labels({1, 3}) == Words{"1", "2", "3"});
  CHECK(labels({1, 1000}) == Words{"0", "200", "400", "600", "800", "1000"});
  CHECK(labels({-1e-9, 1e-9}) == Words{"-1.0e-09", "-5e-10", "0", "5e-10", "1.0e-09"});
  CHECK(labels({0.001, 10}, true) == Words{"0.001", "0.01", "0.1", "1", "10"});
  CHECK(labels({0.1, 2}, true) == Words{"0.1", "0.2", "0.5", "1", "2"});
  CHECK(labels({1e-9, 1e-6}, true) == Words{"1e-9", "1e-8", "1e-7", "1e-6"});
}

TEST_CASE("An axis has a few distinct ticks for any range") {
  const bool logarithmic = GENERATE(false, true);
  const std::vector<double> ends{5e-324, 1e-300, 1e-9, 0.3, 1, 1 + 1e-15, 1 + 1e-9, 7, 1e17, 1e300};
  for (const double low : ends) {
    for (const double high : ends) {
      if (!detail::ChartAxis{logarithmic}.shows((std::min)(low, high))) continue;
      CAPTURE(logarithmic, low, high);
      const Words words = labels({low, high}, logarithmic);
      CHECK((!words.empty() && words.size() <= 10));
      CHECK(std::adjacent_find(words.begin(), words.end()) == words.end());
    }
  }
}

std::string drawn(const Chart& chart) {
  const support::Scratch scratch;
  save_chart(chart, scratch / "chart.svg");
  return support::read_file(scratch / "chart.svg");
}

// The commands of the first series' line.
std::string pen_moves(const Chart& chart) {
  const std::string svg = drawn(chart);
  const std::size_t start = svg.rfind("<path", svg.find("#0072b2"));
  std::string moves = svg.substr(start, svg.find("fill", start) - start);
  std::erase_if(moves, [](char letter) { return letter != 'M' && letter != 'L'; });
  return moves;
}

TEST_CASE("A chart leaves a gap for what it cannot show") {
  Chart chart{.series = {{.y = {3, 2, missing, 1, -1, 1, INFINITY, 2}}}};
  CHECK(pen_moves(chart) == "MLMLLM");
  chart.log_y = true;
  CHECK(pen_moves(chart) == "MLMMM");
  chart.series[0].x = {1, 2};
  CHECK_THROWS_WITH(drawn(chart), Contains("2 values of x, but 8 of y"));
}

TEST_CASE("A chart's text is escaped, and no locale affects it") {
  const Chart chart{.title = "a<b & é\x01\xFF", .series = {{"run", {1000.5, 2000}}}};
  const std::string svg = drawn(chart);
  CHECK_THAT(svg, Contains(">a&#60;b &#38; é?\?<") && Contains(">run<") && Contains(">1200<"));
  const support::GermanLocale german;
  CHECK(drawn(chart) == svg);
}

TEST_CASE("A PNG's chunks and stored blocks have the standard checksums") {
  CHECK(detail::png::chunk("IEND", "") == std::string("\0\0\0\0IEND\xAE\x42\x60\x82", 12));
  CHECK(detail::png::uncompressed_zlib("Wikipedia") ==
        std::string("\x78\x01\x01\x09\x00\xF6\xFFWikipedia\x11\xE6\x03\x98", 20));
}

#if defined(LAMINA_WITH_ZLIB)

std::string inflated(const std::string& bytes, std::size_t size) {
  std::string out(size, '\0');
  auto found = static_cast<uLongf>(size);
  REQUIRE(uncompress(reinterpret_cast<Bytef*>(out.data()), &found,
                     reinterpret_cast<const Bytef*>(bytes.data()),
                     static_cast<uLong>(bytes.size())) == Z_OK);
  REQUIRE(found == size);
  return out;
}

TEST_CASE("zlib reads the blocks that are written without it") {
  std::string bytes(GENERATE(std::size_t{1}, std::size_t{65535}, std::size_t{140'000}), '\0');
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<char>(i % 251);
  CHECK((inflated(detail::png::uncompressed_zlib(bytes), bytes.size()) == bytes));
}

struct Grid {
  Grid(const concepts::Tensor auto& images, const GridOptions& options) {
    const support::Scratch scratch;
    save_image_grid(images, scratch / "grid.png", options);
    const std::string file = support::read_file(scratch / "grid.png");
    width = detail::big_endian_word(reinterpret_cast<const std::byte*>(&file[16]));
    height = detail::big_endian_word(reinterpret_cast<const std::byte*>(&file[20]));
    channels = file[25] == 2 ? 3 : 1;
    rows = inflated(file.substr(41), height * (1 + width * channels));
  }

  // The levels along a row of pixels, inside the border.
  std::vector<int> row(std::size_t y) const {
    const auto* first =
        reinterpret_cast<const unsigned char*>(&rows[y * (1 + width * channels) + 1]);
    return {first + 2 * channels, first + (width - 2) * channels};
  }

  std::size_t width;
  std::size_t height;
  std::size_t channels;
  std::string rows;
};

TEST_CASE("A grid scales all its tiles together, or each alone") {
  const Batch<Shape<1, 2>> images{{{0, 1}}, {{2, 5}}, {{missing, 3}}};
  const Grid all{images, {.zoom = 1}};
  REQUIRE((all.width == 10 && all.height == 8 && all.channels == 1));
  CHECK(all.row(2) == std::vector{0, 51, 255, 255, 102, 255});
  CHECK(all.row(5) == std::vector{0, 153, 255, 255, 255, 255});

  const Grid each{images, {.columns = 1, .zoom = 2, .scale_each = true}};
  REQUIRE((each.width == 8 && each.height == 14));
  CHECK(each.row(3) == std::vector{0, 0, 255, 255});
  CHECK(each.row(6) == std::vector{0, 0, 255, 255});
  CHECK(each.row(11) == std::vector{0, 0, 128, 128});
  CHECK(Grid{images, {.columns = 9}}.width == 3 * 48 + 4 * 12);
}

TEST_CASE("Three channels are colours, and any other number are tiles") {
  const Batch<Shape<3, 1, 2>, Cpu, std::uint8_t> colours{{{{0, 10}}, {{20, 30}}, {{40, 255}}}};
  CHECK(Grid{colours, {.zoom = 1}}.row(2) == std::vector{0, 20, 40, 10, 30, 255});
  const Tensor<Shape<1, 2, 1, 1>> filters{{{{1}}, {{-1}}}};
  CHECK(Grid{filters, {.zoom = 1}}.row(2) == std::vector{255, 255, 255, 0});
}

#endif

TEST_CASE("A grid that cannot be drawn is an error, and leaves no file") {
  const support::Scratch scratch;
  const auto draw = [&](Index count, const GridOptions& options) {
    save_image_grid(Batch<Shape<1, 2>>(count), scratch / "grid.png", options);
  };
  CHECK_THROWS_WITH(draw(0, {}), Contains("at least one image"));
  CHECK_THROWS_WITH(draw(1, {.columns = -1}), Contains("0 or more"));
  CHECK_THROWS_WITH(draw(1, {.zoom = Index{1} << 62}), Contains("a smaller zoom"));
  CHECK(scratch.names().empty());
}

}  // namespace pictures_test
