#include <cmath>
#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "io/sample_files.hpp"
#include "io/sample_images.hpp"
#include "lamina/io/images/image_folder.hpp"
#include "support/catch.hpp"

namespace image_test {

using namespace lamina;
using namespace sample_files;
using Pixel = Shape<1, 1, 1>;

#if defined(LAMINA_WITH_STB)

using Levels = std::vector<std::int64_t>;

template <class S>
Levels levels(const std::string& bytes, const ResizeOptions& options = {}, float white = 255) {
  const Scratch scratch;
  Levels found;
  for (const float value : load_image<S>(scratch.write("picture.png", bytes), options)) {
    found.push_back(std::lround(value * white));
  }
  return found;
}

TEST_CASE("An image gets the channels that the shape has") {
  using Colour = Shape<3, 1, 2>;
  const std::string rgba = png({.width = 2, .colour = 6}, {10, 20, 30, 0, 40, 50, 60, 99});
  CHECK(levels<Colour>(rgba) == Levels{10, 40, 20, 50, 30, 60});
  CHECK(levels<Shape<4, 1, 2>>(rgba) == Levels{10, 40, 20, 50, 30, 60, 0, 99});
  CHECK(levels<Colour>(png({.width = 2}, "\x80\xFF")) == Levels{128, 255, 128, 255, 128, 255});
  CHECK(levels<Pixel>(png({.colour = 2}, {100, 0, 0})) == Levels{30});
  CHECK(levels<Pixel>(png({.colour = 4}, {7, 0})) == Levels{7});
  CHECK(levels<Pixel>(png({.bits = 16}, {1, 2}), {}, 65535) == Levels{258});
}

TEST_CASE("An image is turned upright as its EXIF data says") {
  const std::vector<Levels> seen{{1, 2, 3, 4, 5, 6}, {3, 2, 1, 6, 5, 4}, {6, 5, 4, 3, 2, 1},
                                 {4, 5, 6, 1, 2, 3}, {1, 4, 2, 5, 3, 6}, {4, 1, 5, 2, 6, 3},
                                 {6, 3, 5, 2, 4, 1}, {3, 6, 2, 5, 1, 4}};
  for (std::size_t way = 1; way <= 8; ++way) {
    const std::string file = png({.width = 3, .height = 2, .orientation = way}, "\1\2\3\4\5\6");
    CHECK((way <= 4 ? levels<Shape<1, 2, 3>>(file) : levels<Shape<1, 3, 2>>(file)) ==
          seen[way - 1]);
  }
  const Levels turned = levels<Shape<1, 16, 8>>(jpeg(8));
  CHECK(turned[7] == 200);
  CHECK(turned[120] == 50);
}

// The values are Pillow's.
TEST_CASE("An image is scaled and cropped, or stretched") {
  using Pair = Shape<1, 1, 2>;
  const std::string row = png({.width = 6}, {0, 20, 100, 40, 120, 10});
  CHECK(levels<Pair>(row) == Levels{100, 40});
  CHECK(levels<Shape<1, 2, 1>>(png({.height = 6}, {0, 20, 100, 40, 120, 10})) == Levels{100, 40});
  CHECK(levels<Pair>(row, {.stretch = true}) == Levels{38, 70});
  CHECK(levels<Pair>(row, {.stretch = true, .bicubic = true}) == Levels{39, 68});
  CHECK(levels<Pair>(row, {.crop_fraction = 0.5}) == Levels{85, 55});
  CHECK_THROWS_WITH(levels<Pair>(row, {.crop_fraction = 0}), Contains("crop_fraction"));
}

TEST_CASE("A bad image is refused by name, and a false size before it is allocated") {
  const auto check = [](const std::string& bytes, const std::string& cause) {
    CHECK_THROWS_WITH(levels<Pixel>(bytes), Contains("picture.png: ") && Contains(cause));
  };
  const auto changed = [](const std::string& marker, std::size_t offset, const std::string& to) {
    return jpeg().replace(jpeg().find(marker) + offset, to.size(), to);
  };
  check("", "it is empty");
  check("RIFF....WEBP", "another format");
  check(png({}, "a").substr(0, 50), "truncated");
  check(jpeg().substr(0, jpeg().size() - 3), "truncated");
  check(png({.width = 16000, .height = 16000}, "a"), "16000 by 16000 pixels, more than its data");
  check(changed("\xFF\xC0", 5, std::string(4, 0x20)), "8224 by 8224 pixels, more than its data");
  check(changed("\xFF\xC4", 10, "\xFF\xFF"), "Huffman");
  check(png({.width = 2}, "a"), "it is damaged");
}

// Each sample's brightness and class.
Levels samples_of(const auto& data) {
  detail::BatcherFor<decltype(load_image_folder<Pixel>("")), float> batch{1};
  Levels found;
  for (Index index = 0; index < data.size(); ++index) {
    const auto sample = batch.sample(0, index);
    data.read(sample);
    found.insert(found.end(), {std::llround(sample.input(0, 0, 0) * 255), sample.target()});
  }
  return found;
}

TEST_CASE("An image folder is sorted, skips hidden entries and loads .JPG") {
  const Scratch scratch;
  scratch.write("dog/b.png", png({}, {4}));
  scratch.write("dog/a/inner.PNG", png({}, {3}));
  scratch.write("cat/2.JPG", jpeg());
  scratch.write("cat/10.jpeg", png({}, {1}));
  for (const char* name : {"cat/._2.JPG", "cat/Thumbs.db", "cat/.old/1.png", ".git/1.png",
                           "__MACOSX/cat/1.png", "README.txt"}) {
    scratch.write(name, "no image");
  }
  const auto data = load_image_folder<Pixel>(scratch.path(), {.resize = {.stretch = true}});
  CHECK(data.classes() == std::vector<std::string>{"cat", "dog"});
  CHECK(samples_of(data) == Levels{1, 0, 125, 0, 3, 1, 4, 1});
  CHECK(data.path(1) == scratch / "cat" / "2.JPG");

  scratch.write("dog/b.png", "changed after it was listed");
  CHECK_THROWS_WITH(samples_of(data), Contains("b.png: cannot read it"));
}

TEST_CASE("With classes {a, b, c} for training and {a, c} for testing, c stays 2") {
  const Scratch scratch;
  for (const char* folder : {"train/a", "train/b", "train/c", "test/a", "test/c"}) {
    scratch.write(std::filesystem::path{folder} / "1.png", png({}, {9}));
  }
  const ImageFolderOptions same{.classes = load_image_folder<Pixel>(scratch / "train").classes()};
  CHECK(samples_of(load_image_folder<Pixel>(scratch / "test", same)) == Levels{9, 0, 9, 2});
  scratch.write("test/d/1.png", "");
  CHECK_THROWS_WITH(load_image_folder<Pixel>(scratch / "test", same),
                    Contains("d: it is not among the classes"));
}

TEST_CASE("An image folder that would lose samples is refused") {
  const Scratch scratch;
  const auto open = [&] { return load_image_folder<Pixel>(scratch.path()); };
  CHECK_THROWS_WITH(open(), Contains("no folder with images"));
  scratch.write("a/notes.txt", "");
  CHECK_THROWS_WITH(open(), Contains("a: it has no images"));
  std::filesystem::remove(scratch.write("a/1.webp", "").replace_filename("notes.txt"));
  CHECK_THROWS_WITH(open(), Contains("1.webp: it may be a sample"));
#if !defined(_WIN32)
  std::filesystem::create_directory_symlink(".", scratch / "a/0");
  CHECK_THROWS_WITH(open(), Contains("loop"));
#endif
}

#else

TEST_CASE("Without stb_image, reading images says how to get it") {
  CHECK_THROWS_WITH(load_image_folder<Pixel>("pets"), Contains("-DLAMINA_WITH_STB"));
}

#endif

}  // namespace image_test
