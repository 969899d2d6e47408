#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <numeric>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "lamina/data/data.hpp"
#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/recording.hpp"

namespace transforms_test {

using namespace lamina;

using Picture = Tensor<Shape<2, 7, 10>, Cpu, double>;
using Mask = Tensor<Shape<7, 10>, Cpu, std::int64_t>;
using Label = Tensor<Shape<>, Cpu, std::int64_t>;
using Numbers = std::vector<double>;

Picture counting() {
  Picture picture;
  std::iota(picture.begin(), picture.end(), 1.0);
  return picture;
}

// Every sample is the same picture. Its targets are its first channel, a label, and itself.
struct Pictures {
  using Input = Of<double, Picture::Shape>;
  using Target = std::tuple<Of<std::int64_t, Mask::Shape>, Of<std::int64_t, Shape<>>, Input>;
  Picture picture = counting();

  static Index size() { return 1000; }
  void read(const auto& sample) const {
    const auto& [mask, label, twin] = sample.target;
    std::copy(picture.begin(), picture.end(), sample.input.data());
    std::copy(picture.begin(), picture.end(), twin.data());
    std::iota(mask.data(), mask.data() + mask.size(), 1);
    label() = sample.index;
  }
};

struct Read {
  Picture picture;
  Mask mask;
  Label label;
  Picture twin;

  Read& from(const auto& data, Index index, bool training = true, Seed seed = {}, Index epoch = 0) {
    const std::tuple targets{mask.view(), label.view(), twin.view()};
    data.read(detail::Sample<decltype(picture.view()), std::remove_const_t<decltype(targets)>>{
        .index = index,
        .input = picture.view(),
        .target = targets,
        .training = training,
        .seed = seed,
        .epoch = epoch});
    return *this;
  }
  Numbers pixels() const { return {picture.begin(), picture.end()}; }
};

TEST_CASE("RandomAffine matches grid_sample", "[pytorch]") {
  const auto compare = [](std::string_view name, const RandomAffine& affine) {
    parity::Recording recording{name, detail::DType::f64};
    const auto data = augment(Pictures{recording.get<Picture>("x")}, affine);
    recording.expect("y", parity::values_of(Read{}.from(data, 0).picture));
  };
  compare("transforms/nearest", {.degrees = {25, 25},
                                 .scale = {1.2, 1.2},
                                 .shear = {10, 10},
                                 .shear_y = {-15, -15},
                                 .fill = {3, 4}});
  compare("transforms/bilinear", {.degrees = {-140, -140},
                                  .scale = {0.8, 0.8},
                                  .shear = {-20, -20},
                                  .shear_y = {5, 5},
                                  .interpolation = InterpolationMode::bilinear,
                                  .fill = {3, 4}});
  compare("transforms/centre", {.degrees = {33, 33},
                                .scale = {1.1, 1.1},
                                .interpolation = InterpolationMode::bilinear,
                                .center = {{2, 5.5}}});

  parity::Recording recording{"transforms/shifted", detail::DType::f64};
  auto picture = recording.get<Picture>("x");
  const detail::AffineMove move{
      .angle = 25, .shift = {2, -1}, .scale = 1.2, .shear = {10, -15}, .centre = {-3, 2}};
  detail::resample(picture.view(), move.inverse(), InterpolationMode::bilinear, 0);
  recording.expect("y", parity::values_of(picture));
}

TEST_CASE("Each padding mode matches NumPy's", "[pytorch]") {
  const auto [name, mode] = GENERATE(std::pair{+"transforms/constant", PaddingMode::constant},
                                     std::pair{+"transforms/edge", PaddingMode::edge},
                                     std::pair{+"transforms/reflect", PaddingMode::reflect},
                                     std::pair{+"transforms/symmetric", PaddingMode::symmetric});
  parity::Recording recording{name, detail::DType::f64};
  const auto picture = recording.get<Picture>("x");
  Batch<Picture::Shape, Cpu, double> corners(4);
  for (Index i = 0; i < 4; ++i) {
    std::copy(picture.begin(), picture.end(), corners[i].data());
    detail::crop_at(corners[i], i < 2 ? -6 : 6, i % 2 == 0 ? -6 : 6, mode, 0);
  }
  recording.expect("y", parity::values_of(corners));
}

// The picture whose pixel (y, x) is the counting one's at `source(y, x)`.
Numbers moved(const auto& source, std::array<double, 2> fill = {}) {
  const Picture original = counting();
  Numbers result;
  for (Index at = 0; at < original.size(); ++at) {
    const auto [y, x] = source(at / 10 % 7, at % 10);
    const bool inside = y >= 0 && y < 7 && x >= 0 && x < 10;
    result.push_back(inside ? original(at / 70, y, x) : fill.at(detail::to_size(at / 70)));
  }
  return result;
}

Numbers shifted(Index top, Index left, std::array<double, 2> fill = {}) {
  return moved([&](Index y, Index x) { return std::pair{y + top, x + left}; }, fill);
}

std::map<Numbers, int> outcomes(const auto& transform) {
  const auto data = augment(Pictures{}, transform);
  std::map<Numbers, int> counts;
  for (Index i = 0; i < data.size(); ++i) ++counts[Read{}.from(data, i).pixels()];
  return counts;
}

TEST_CASE("Crops and shifts take every allowed place, and no other") {
  const auto crops = outcomes(RandomCrop{.padding = 1, .fill = {-1, -2}});
  REQUIRE(crops.size() == 9);
  for (Index i = 0; i < 9; ++i) {
    REQUIRE(std::abs(crops.at(shifted(i / 3 - 1, i % 3 - 1, {-1, -2})) - 111) < 35);
  }
  const auto shifts = outcomes(RandomAffine{.translate = {0.2, 0.1}});
  REQUIRE(shifts.size() == 15);
  for (Index i = 0; i < 15; ++i) REQUIRE(shifts.count(shifted(i / 5 - 1, i % 5 - 2)) == 1);
}

TEST_CASE("A flip happens with its probability") {
  const auto across = outcomes(RandomHorizontalFlip{});
  const auto down = outcomes(RandomVerticalFlip{.p = 0.2});
  REQUIRE(std::abs(across.at(moved([](Index y, Index x) { return std::pair{y, 9 - x}; })) - 500) <
          50);
  REQUIRE(std::abs(down.at(moved([](Index y, Index x) { return std::pair{6 - y, x}; })) - 200) <
          40);
  REQUIRE(std::abs(across.at(shifted(0, 0)) - 500) < 50);
  REQUIRE(std::abs(down.at(shifted(0, 0)) - 800) < 40);
}

TEST_CASE("RandomErasing overwrites one rectangle of the given area and ratio") {
  const auto counts = outcomes(RandomErasing{
      .p = 0.7, .scale = {18.0 / 70, 18.0 / 70}, .ratio = {0.5, 0.5}, .value = {-1, -2}});
  REQUIRE(counts.size() == 1 + 5 * 5);
  REQUIRE(std::abs(counts.at(shifted(0, 0)) - 300) < 50);
  for (Index i = 0; i < 25; ++i) {
    const auto source = [&](Index y, Index x) {
      const bool erased = y >= i / 5 && y < i / 5 + 3 && x >= i % 5 && x < i % 5 + 6;
      return std::pair{erased ? -1 : y, x};
    };
    REQUIRE(counts.count(moved(source, {-1, -2})) == 1);
  }
  REQUIRE(outcomes(RandomErasing{.p = 1, .scale = {1, 1}}).at(shifted(0, 0)) == 1000);
}

TEST_CASE("RandomErasing's noise is standard normal") {
  const auto data = augment(Pictures{Picture{}}, RandomErasing{.p = 1, .random = true});
  Numbers noise;
  for (Index i = 0; i < data.size(); ++i) {
    for (const double pixel : Read{}.from(data, i).pixels()) {
      if (pixel != 0) noise.push_back(pixel);
    }
  }
  const auto count = static_cast<double>(noise.size());
  REQUIRE(std::abs(std::accumulate(noise.begin(), noise.end(), 0.0) / count) < 0.03);
  REQUIRE(std::inner_product(noise.begin(), noise.end(), noise.begin(), 0.0) / count ==
          Approx(1).margin(0.04));
}

auto geometric(InterpolationMode mode) {
  return augment(Pictures{}, RandomCrop{.padding = 2, .fill = -100, .target_fill = -100},
                 RandomHorizontalFlip{}, RandomVerticalFlip{},
                 RandomAffine{.degrees = 30,
                              .translate = {0.1, 0.1},
                              .scale = {0.8, 1.2},
                              .shear = 10,
                              .interpolation = mode,
                              .fill = -100,
                              .target_fill = -100});
}

TEST_CASE("Targets that are images move with the input, and classes are never blended") {
  const auto nearest = geometric(InterpolationMode::nearest);
  const auto bilinear = geometric(InterpolationMode::bilinear);
  Read sharp;
  Read smooth;
  for (Index i = 0; i < 20; ++i) {
    sharp.from(nearest, i);
    smooth.from(bilinear, i);
    REQUIRE(sharp.pixels() != shifted(0, 0));
    REQUIRE(sharp.pixels() != smooth.pixels());
    REQUIRE(sharp.label() == i);
    REQUIRE(Numbers(sharp.mask.begin(), sharp.mask.end()) ==
            Numbers(sharp.picture[0].begin(), sharp.picture[0].end()));
    REQUIRE(std::equal(sharp.mask.begin(), sharp.mask.end(), smooth.mask.begin()));
    REQUIRE(Numbers(smooth.twin.begin(), smooth.twin.end()) == smooth.pixels());
  }
  const std::size_t before = support::allocations();
  for (Index i = 0; i < 20; ++i) smooth.from(bilinear, i);
  REQUIRE(support::allocations() == before);
}

TEST_CASE("In evaluation only Normalize acts") {
  const auto data = augment(geometric(InterpolationMode::nearest), RandomErasing{.p = 1},
                            Normalize{.mean = {1, 71}, .std = {2}});
  Numbers expected;
  for (int i = 0; i < 140; ++i) expected.push_back(i % 70 / 2.0);
  for (Index i = 0; i < 10; ++i) REQUIRE(Read{}.from(data, i, false).pixels() == expected);
}

TEST_CASE("Draws depend on the seed, the epoch, the sample and the place, and on nothing else") {
  const auto note = [](Index row) {
    return [row](const auto& context) {
      for (Index x = 0; x < 10; ++x) context.input()(0, row, x) = context.uniform();
    };
  };
  const auto data = augment(Pictures{}, note(0), note(1));
  const auto nested = augment(subset(augment(Pictures{}, note(0)), {0, 1}), note(1));
  std::set<double> seen;
  for (int i = 0; i < 8; ++i) {
    const Numbers pixels = Read{}.from(data, i % 2, true, Seed{i / 2 % 2}, i / 4).pixels();
    seen.insert(pixels.begin(), pixels.begin() + 20);
    REQUIRE(Read{}.from(nested, i % 2, true, Seed{i / 2 % 2}, i / 4).pixels() == pixels);
  }
  REQUIRE(seen.size() == 160);
}

TEST_CASE("augment keeps a copy of a data set, and refers to a std::cref") {
  Pictures source;
  const auto seeing = augment(std::cref(source), Normalize{});
  const auto keeping = augment(source, Normalize{});
  source.picture(0, 0, 0) = 50;
  REQUIRE(Read{}.from(seeing, 0).picture(0, 0, 0) == 50);
  REQUIRE(Read{}.from(keeping, 0).picture(0, 0, 0) == 1);
}

void refused(const auto& transform, const std::string& cause) {
  CHECK_THROWS_WITH(Read{}.from(augment(Pictures{}, transform), 0), Contains(cause));
}

TEST_CASE("A transform with a bad setting throws") {
  refused(Normalize{.mean = {1, 2, 3}}, "one for each of the 2 channels, not 3");
  refused(Normalize{.mean = {}}, "needs a mean");
  refused(Normalize{.mean = {NAN}}, "finite mean");
  refused(Normalize{.std = {1, 0}}, "std of channel 1");
  refused(RandomCrop{.padding = -1}, "padding from 0 to 6");
  refused(RandomCrop{.padding = 7}, "padding from 0 to 6");
  refused(RandomCrop{.fill = {1, 2, 3}}, "one fill");
  refused(RandomCrop{.target_fill = 0.5}, "target_fill");
  refused(RandomHorizontalFlip{.p = 50}, "p to be from 0 to 1");
  refused(RandomVerticalFlip{.p = -1}, "p to be from 0 to 1");
  refused(RandomAffine{.degrees = -5}, "degrees");
  refused(RandomAffine{.translate = {4, 4}}, "translate");
  refused(RandomAffine{.scale = 2}, "scale of two positive numbers");
  refused(RandomAffine{.shear_y = 90}, "shear");
  refused(RandomErasing{.scale = {0.5, 0.1}}, "lower end first");
  refused(RandomErasing{.ratio = {0, 1}}, "ratio");
}

auto calling(auto transform) {
  return [transform](const auto& context) { transform(context); };
}

TEST_CASE("A transform that a user's own calls still checks its settings") {
  CHECK(outcomes(calling(RandomHorizontalFlip{})) == outcomes(RandomHorizontalFlip{}));
  refused(calling(Normalize{.mean = {1, 2, 3}}), "one for each of the 2 channels, not 3");
  refused(calling(Normalize{.std = {}}), "needs a mean and a std");
  refused(calling(RandomCrop{.padding = 70}), "padding from 0 to 6");
  refused(calling(RandomAffine{.fill = {1, 2, 3}}), "one fill");
  refused(calling(RandomErasing{.scale = {-1, 1}}), "scale");
}

TEST_CASE("By default a crop, an affine move and Normalize change nothing") {
  CHECK(outcomes(RandomCrop{}).at(shifted(0, 0)) == 1000);
  CHECK(outcomes(RandomAffine{}).at(shifted(0, 0)) == 1000);
  CHECK(outcomes(Normalize{}).at(shifted(0, 0)) == 1000);
  const RandomErasing spelled{.p = 0.5, .scale = {0.02, 0.33}, .ratio = {0.3, 3.3}, .value = 0};
  CHECK((outcomes(RandomErasing{}) == outcomes(spelled)));
}

TEST_CASE("channel_statistics is exact beside a large mean, and its result normalises") {
  const Batch<Shape<2, 2>> x{{{999997, 999999}, {0, 0}}, {{1000001, 1000003}, {4, 4}}};
  const TensorDataset data{x, Labels(2)};
  const Normalize measured = channel_statistics(data);
  REQUIRE(measured.mean == Numbers{1e6, 2});
  REQUIRE(measured.std == Numbers{std::sqrt(5.0), 2});

  const Normalize after = channel_statistics(augment(data, measured));
  REQUIRE(after.mean == Numbers{0, 0});
  REQUIRE(after.std[0] == Approx(1));
  REQUIRE(after.std[1] == 1);
  REQUIRE_THROWS_WITH(channel_statistics(TensorDataset{Batch<Shape<2, 2>>{}, Labels{}}),
                      Contains("at least one sample"));
}

}  // namespace transforms_test
