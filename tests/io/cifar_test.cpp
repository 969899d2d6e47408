#include "lamina/io/images/cifar.hpp"

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "io/sample_files.hpp"
#include "support/catch.hpp"

namespace cifar_test {

using namespace lamina;
using namespace sample_files;

// Red is 0 but for its second pixel, green is 128 and blue is 255.
std::string record(const std::string& labels) {
  std::string red(1024, '\0');
  red[1] = 51;
  return labels + red + std::string(1024, '\x80') + std::string(1024, '\xFF');
}

void write_cifar10(const Scratch& scratch, const std::filesystem::path& inner = {}) {
  for (char batch = 1; batch <= 5; ++batch) {
    scratch.write(inner / ("data_batch_" + std::to_string(batch) + ".bin"), record({batch}));
  }
  scratch.write(inner / "test_batch.bin", record({9}) + record({0}));
}

TEST_CASE("CIFAR-10 gives its batches in order, as planes from 0 to 1") {
  const Scratch scratch;
  const std::filesystem::path inner = GENERATE("", "cifar-10-batches-bin");
  write_cifar10(scratch, inner);
  const auto [train, test] = load_cifar10(scratch.path());
  CHECK(values_of(train.labels()) == std::vector<std::int64_t>{1, 2, 3, 4, 5});
  CHECK(values_of(test.labels()) == std::vector<std::int64_t>{9, 0});
  CHECK(train.classes().empty());

  detail::BatcherFor<decltype(test), float> batch{1};
  const auto sample = batch.sample(0, 1);
  test.read(sample);
  CHECK(sample.input(0, 0, 1) == 0.2F);
  CHECK(sample.input(0, 1, 0) == 0);
  CHECK(sample.input(1, 0, 0) == 128.0F / 255);
  CHECK(sample.input(2, 31, 31) == 1);

  scratch.write(inner / "batches.meta.txt", "a\r\nb\nc\nd\ne\nf\ng\nh\ni\nbig truck\n\n");
  CHECK(load_cifar10(scratch.path()).test.classes().at(9) == "big truck");
}

TEST_CASE("CIFAR-100 gives fine or coarse labels") {
  const Scratch scratch;
  scratch.write("train.bin", record({19, 99}) + record({3, 4}));
  scratch.write("test.bin", record({1, 2}));
  std::string names;
  for (int i = 0; i < 20; ++i) names += "group" + std::to_string(i) + '\n';
  scratch.write("coarse_label_names.txt", names);
  const auto fine = load_cifar100(scratch.path()).train;
  const auto coarse = load_cifar100(scratch.path(), {.coarse = true}).train;
  CHECK(values_of(fine.labels()) == std::vector<std::int64_t>{99, 4});
  CHECK(values_of(coarse.labels()) == std::vector<std::int64_t>{19, 3});
  CHECK(fine.images()(1, 0, 0, 1) == 51);
  CHECK(fine.classes().empty());
  CHECK(coarse.classes().at(19) == "group19");
}

TEST_CASE("A bad CIFAR file is refused by name") {
  const Scratch scratch;
  CHECK_THROWS_WITH(load_cifar10(scratch / "absent"), Contains("absent: expected a folder"));
  CHECK_THROWS_WITH(load_cifar10(scratch.path()), Contains("the Python version is not read"));
  const auto check = [&](const std::string& name, const std::string& bytes, const char* cause) {
    write_cifar10(scratch);
    scratch.write(name, bytes);
    CHECK_THROWS_WITH(load_cifar10(scratch.path()), Contains(name) && Contains(cause));
  };
  check("data_batch_3.bin", record({1}).substr(1), "truncated");
  check("test_batch.bin", "", "0 bytes");
  check("data_batch_2.bin", record({1}) + record({10}), "record 1 has label 10");
  check("batches.meta.txt", "a\nb\n", "2 names, not 10");
}

}  // namespace cifar_test
