#include "lamina/io/images/mnist.hpp"

#include <array>
#include <cstdint>
#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include "io/sample_files.hpp"
#include "support/catch.hpp"

namespace mnist_test {

using namespace lamina;
using namespace sample_files;

std::string pixels_of(const auto& data) {
  return {reinterpret_cast<const char*>(data.images().data()), data.images().span().size()};
}

void check_samples(const std::filesystem::path& folder) {
  const auto [train, test] = load_mnist(folder);
  CHECK(values_of(train.labels()) == std::vector<std::int64_t>{9, 0, 255});
  CHECK(values_of(test.labels()) == std::vector<std::int64_t>{4, 7});
  CHECK((pixels_of(train) == mnist_images(3).substr(16)));
  CHECK((pixels_of(test) == mnist_images(2).substr(16)));
}

// What load_mnist says when one of four good files is replaced. An error must name that file.
std::string error_with(std::string_view name, const std::string& bytes) {
  const Scratch scratch;
  write_mnist(scratch);
  const std::filesystem::path path = scratch.write(name, bytes);
  std::string message = error_of([&] { load_mnist(scratch.path()); });
  CHECK_THAT(message, Contains(path.string()));
  return message;
}

TEST_CASE("load_mnist gives the same values for every spelling of the files") {
  const char before_idx = GENERATE('-', '.');
#if defined(LAMINA_WITH_ZLIB)
  const bool packed = GENERATE(false, true);
  const auto content = [&](const std::string& bytes) { return packed ? gzipped(bytes) : bytes; };
#else
  const auto content = [](const std::string& bytes) { return bytes; };
#endif
  const std::string ending = GENERATE("", ".gz");  // the name may lie about the content

  const Scratch scratch;
  make_mnist([&](std::string name, const std::string& bytes) {
    name[name.find("-idx")] = before_idx;
    scratch.write(name + ending, content(bytes));
  });
  check_samples(scratch.path());
}

TEST_CASE("load_mnist centres each image in every channel of a larger shape") {
  const Scratch scratch;
  write_mnist(scratch);
  const auto plain = load_mnist(scratch.path());
  const auto [train, test] = load_mnist<Shape<2, 31, 32>>(scratch.path());
  Batch<Shape<2, 31, 32>, Cpu, std::uint8_t> expected(3);
  for (Index i = 0; i < plain.train.images().size(); ++i) {
    for (const Index channel : {0, 1}) {
      expected(i / 784, channel, 1 + i / 28 % 28, 2 + i % 28) = plain.train.images().data()[i];
    }
  }
  CHECK((values_of(train.images()) == values_of(expected)));
  CHECK(values_of(train.labels()) == values_of(plain.train.labels()));
  CHECK(values_of(test.labels()) == values_of(plain.test.labels()));
}

TEST_CASE("load_mnist scales pixels of 128 and 255 as unsigned") {
  const Scratch scratch;
  write_mnist(scratch);
  const auto train = load_mnist(scratch.path()).train;
  detail::BatcherFor<decltype(train), float> batch{2};
  batch.gather(train, std::array<Index, 2>{0, 2});

  const auto images = batch.inputs();
  CHECK(images(0, 0, 0, 0) == 0.0F);
  CHECK(images(0, 0, 4, 16) == 128.0F / 255.0F);
  CHECK(images(0, 0, 9, 3) == 1.0F);
  CHECK(images(1, 0, 0, 0) == 32.0F / 255.0F);
  CHECK(values_of(batch.targets()) == std::vector<std::int64_t>{9, 255});
}

TEST_CASE("load_mnist finds the files where torchvision and Kaggle put them") {
  const Scratch scratch;
  SECTION("torchvision") { write_mnist(scratch, GENERATE("raw", "MNIST/raw", "FashionMNIST/raw")); }
  SECTION("Kaggle") {
    make_mnist([&](const std::string& name, const std::string& bytes) {
      scratch.write(name + '/' + name, bytes);
    });
  }
  check_samples(scratch.path());
}

TEST_CASE("load_mnist does not guess between two data sets") {
  const Scratch scratch;
  write_mnist(scratch, "MNIST/raw");
  write_mnist(scratch, "FashionMNIST/raw");
  CHECK_THROWS_WITH(load_mnist(scratch.path()),
                    Contains("more than one data set") && Contains("FashionMNIST"));
  check_samples(scratch / "MNIST");
}

TEST_CASE("load_mnist says what is missing") {
  const Scratch scratch;
  write_mnist(scratch);
  CHECK_THROWS_WITH(load_mnist(scratch / "absent"),
                    Contains("absent") && Contains("expected a folder"));
  CHECK_THROWS_WITH(load_mnist(scratch / train_images), Contains("it is a file"));
  CHECK_THROWS_WITH(load_mnist(""), Contains("an empty path"));

  std::filesystem::remove(scratch / "t10k-labels-idx1-ubyte");
  CHECK_THROWS_WITH(load_mnist(scratch.path()),
                    Contains(scratch.path().string()) && Contains("t10k-labels-idx1-ubyte.gz"));
}

TEST_CASE("load_mnist reads a part with no samples") {
  const Scratch scratch;
  write_mnist(scratch);
  scratch.write(train_images, mnist_images(0));
  scratch.write(train_labels, idx({0}, ""));
  const auto [train, test] = load_mnist(scratch.path());
  CHECK(train.size() == 0);
  CHECK(test.size() == 2);
}

TEST_CASE("load_mnist names a damaged file and the cause") {
  const std::string good = mnist_images(3);
  for (const std::size_t length : {0U, 1U, 3U, 4U, 15U, 16U, 17U, 16U + 3 * 784 - 1}) {
    CHECK_THAT(error_with(train_images, good.substr(0, length)), Contains("truncated"));
  }
  CHECK_THAT(error_with(train_images, good + 'x'), Contains("trailing bytes"));
  CHECK_THAT(error_with(train_images, "<!DOCTYPE html>"), Contains("not an IDX file"));
  CHECK_THAT(error_with(train_images, idx({3}, "abc")), Contains("needs rank 3"));
  CHECK_THAT(error_with(train_labels, idx({}, "a")), Contains("needs rank 1"));
  CHECK_THAT(error_with(train_images, idx({3, 1, 2}, "abcdef")), Contains("1 by 2, not 28 by 28"));
  CHECK_THAT(error_with(train_labels, idx({3}, "aabbcc", 0x0B)), Contains("i16, not u8"));
  CHECK_THAT(error_with(train_labels, idx({3}, "abc", 0x0A)), Contains("not an IDX file"));
  CHECK_THAT(error_with(train_labels, idx({2}, "ab")),
             Contains("3 images") && Contains("2 labels"));
}

// Allocating first would fail with another message, since this is 1.7 TB.
TEST_CASE("load_mnist checks a header's claim before it allocates") {
  const std::string huge = idx({1U << 31U, 28, 28}, "pixels");
  CHECK_THAT(error_with(train_images, huge),
             Contains("[2147483648, 28, 28]") && Contains("6 follow"));
  CHECK_THAT(error_with(train_images, idx({~0U, ~0U, ~0U}, "")), Contains("too large"));

#if defined(LAMINA_WITH_ZLIB)
  CHECK_THAT(error_with(train_images, gzipped(huge)), Contains("6 follow"));

  // The size at the end of a gzip file is one more claim.
  std::string agreeing = gzipped(idx({5'000'000, 28, 28}, "pixels"));
  agreeing.replace(agreeing.size() - 4, 4, bytes_of<std::uint32_t>({16 + 5'000'000U * 784}));
  CHECK_THAT(error_with(train_images, agreeing), Contains("gzip data is corrupt"));
#endif
}

TEST_CASE("IDX elements are big-endian") {
  const Scratch scratch;
  detail::IdxFile shorts{scratch.write("i16", idx({2}, {1, 2, '\xFF', '\xFE'}, 0x0B))};
  std::array<std::int16_t, 2> integers{};
  shorts.read(integers.data());
  CHECK(integers == std::array<std::int16_t, 2>{258, -2});

  detail::IdxFile scalar{scratch.write("f32", idx({}, {0x3F, '\xC0', 0, 0}, 0x0D))};
  float real = 0;
  scalar.read(&real);
  CHECK(real == 1.5F);
}

#if defined(LAMINA_WITH_ZLIB)

TEST_CASE("load_mnist reads gzip data of several members and many chunks") {
  std::minstd_rand random{1};
  std::string noise(std::size_t{300} * 784, '\0');
  for (char& pixel : noise) pixel = static_cast<char>(random() >> 8U);
  const std::string images = idx({300, 28, 28}, noise);
  const std::size_t split = GENERATE(0U, 7U, 100'000U);

  const Scratch scratch;
  write_mnist(scratch);
  scratch.write(train_images, gzipped(images.substr(0, split)) + gzipped(images.substr(split)));
  scratch.write(train_labels, gzipped(idx({300}, std::string(300, 1))));
  CHECK((pixels_of(load_mnist(scratch.path()).train) == noise));
}

TEST_CASE("load_mnist refuses damaged gzip data") {
  const std::string good = gzipped(idx({3}, {9, 0, '\xFF'}));
  for (std::size_t length = 0; length < good.size(); ++length) {
    CHECK_THAT(error_with(train_labels, good.substr(0, length)), Contains("truncated"));
  }
  // The first ten bytes describe the file. The rest is the data and its check.
  for (std::size_t byte = 10; byte < good.size(); ++byte) {
    CHECK_FALSE(error_with(train_labels, with_bit_flipped(good, 8 * byte)).empty());
  }
  CHECK_THAT(error_with(train_labels, good + "junk"), Contains("trailing bytes"));
  CHECK_THAT(error_with(train_labels, good + good), Contains("trailing bytes"));
}

#else

TEST_CASE("load_mnist without zlib says how to read a gzipped file") {
  const std::string start_of_gzip = "\x1F\x8B\x08";
  CHECK_THAT(error_with(train_images, start_of_gzip),
             Contains("gunzip") && Contains("-DLAMINA_WITH_ZLIB"));

  const Scratch scratch;  // `gunzip --keep` leaves both
  write_mnist(scratch);
  scratch.write(std::string{train_images} + ".gz", start_of_gzip);
  check_samples(scratch.path());
}

#endif

}  // namespace mnist_test
