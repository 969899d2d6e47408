// Which samples a fingerprint reads, and what it makes of them.
#include <filesystem>
#include <string>
#include <vector>

#include "lamina/data/subset.hpp"
#include "lamina/data/transforms/augment.hpp"
#include "lamina/train/checkpoint/fingerprint.hpp"
#include "support/catch.hpp"
#include "support/scratch.hpp"

#if defined(LAMINA_WITH_STB)
#include "lamina/io/images/image_folder.hpp"
#include "lamina/io/plots/image_grid.hpp"
#endif

namespace fingerprint_test {

using namespace lamina;
using support::Scratch;

detail::Record carried(const detail::SampleSource& source, const detail::Record& saved = {}) {
  detail::Record next;
  detail::Fingerprint{source, "training"}.check_and_store(saved, next);
  return next;
}

// Its samples have one input, which is value(index) in each element.
detail::SampleSource source(Index size, std::size_t elements, auto value) {
  return {.size = size, .read = [=](Index index, std::vector<detail::SampleTensor>& tensors) {
            tensors.assign(1, {.values = std::vector<double>(elements, value(index))});
          }};
}

TEST_CASE("Of a million large samples that are slow to read, few are, and not evenly spaced ones") {
  Index reads = 0;
  const detail::Record saved = carried(source(1'024'000, 1U << 10U, [&](Index /*index*/) {
    ++reads;
    return 1.0;
  }));
  CHECK(reads < 17'000);
  const auto changed =
      source(1'024'000, 1U << 10U, [](Index index) { return index % 10 == 3 ? 0.0 : 1.0; });
  CHECK_THROWS_WITH(carried(changed, saved), Contains("inputs have changed"));
}

// Its one sample has the numbers 1 and 2, in either order.
struct Named {
  using Input = Shape<2>;
  using Target = Shape<1>;
  std::vector<std::string> names;
  float first = 1;

  static Index size() { return 1; }
  const std::vector<std::string>& columns() const { return names; }
  void read(const auto& sample) const {
    sample.input(0) = first;
    sample.input(1) = 3 - first;
  }
};

TEST_CASE("Columns are compared by name") {
  const detail::DataNames model{.columns = {"a", "b"}};
  const auto check = [&](const Named& data, const detail::Record& saved) {
    detail::DatasetSource<Named, float> erased{data};
    return carried(detail::source_of(erased, model), saved);
  };
  const detail::Record saved = check({.names = {"a", "b"}}, {});
  CHECK(check({.names = {"b", "a"}, .first = 2}, saved).notes == saved.notes);
  CHECK_THROWS_WITH(check({.names = {"b", "a"}}, saved), Contains("inputs have changed"));
}

TEST_CASE("One huge value hides no change elsewhere") {
  const auto with = [](double last) {
    return source(64, 1, [=](Index index) {
      if (index == 0) return 1e30;
      return index == 63 ? last : 1;
    });
  };
  CHECK_THROWS_WITH(carried(with(1.01), carried(with(1))), Contains("among samples 60 to 63"));
}

#if defined(LAMINA_WITH_STB)
TEST_CASE("Every file of an image folder is checked, and few are decoded") {
  using Picture = Shape<1, 2, 2>;
  const Scratch scratch;
  save_image_grid(Tensor<Picture>{}, scratch / "image.png");
  const std::string image = support::read_file(scratch / "image.png");
  for (int i = 1000; i < 2000; ++i) {
    scratch.write((i < 1500 ? "images/a/" : "images/b/") + std::to_string(i) + ".png", image);
  }
  Index decoded = 0;
  const auto check = [&](const detail::Record& saved) {
    const auto [part, rest] =
        random_split(load_image_folder<Picture>(scratch / "images"), {1000, 0}, Seed{1});
    const auto data = augment(part, [&](const auto& /*context*/) { ++decoded; });
    detail::DatasetSource<std::remove_const_t<decltype(data)>, float> erased{data};
    return carried(detail::source_of(erased), saved);
  };
  const detail::Record saved = check({});
  CHECK(decoded < 300);
  CHECK(check(saved).notes == saved.notes);

  scratch.write("images/a/1234.png", image + ' ');
  CHECK_THROWS_WITH(check(saved), Contains("image files or their classes have changed"));
  scratch.write("images/a/1234.png", image);
  std::filesystem::rename(scratch / "images/a/1499.png", scratch / "images/b/1499.png");
  CHECK_THROWS_WITH(check(saved), Contains("image files or their classes have changed"));
}
#endif

}  // namespace fingerprint_test
