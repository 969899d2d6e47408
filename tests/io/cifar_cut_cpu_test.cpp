// CIFAR's files have no count of their records, so a cut between two must be found in another way.
#include <cstdint>
#include <filesystem>
#include <string>

#include "lamina/io/images/cifar.hpp"
#include "support/catch.hpp"
#include "support/scratch.hpp"

namespace cifar_cut_test {

using namespace lamina;
using support::Scratch;

// A file of black images of class 0, which takes no room on most file systems.
void write_records(const Scratch& scratch, const std::string& name, std::uintmax_t records) {
  const std::uintmax_t record_bytes = name.find("batch") != std::string::npos ? 3073 : 3074;
  std::filesystem::resize_file(scratch.write(name, ""), records * record_bytes);
}

void write_cifar10(const Scratch& scratch, std::uintmax_t train, std::uintmax_t test) {
  for (int batch = 1; batch <= 5; ++batch) {
    write_records(scratch, "data_batch_" + std::to_string(batch) + ".bin", train);
  }
  write_records(scratch, "test_batch.bin", test);
}

TEST_CASE("A CIFAR-10 file that is cut between two records is an error") {
  const Scratch scratch;
  write_cifar10(scratch, 10'000, 10'000);
  CHECK(load_cifar10(scratch.path()).train.size() == 50'000);
  for (const std::string name : {"data_batch_1.bin", "test_batch.bin"}) {
    write_records(scratch, name, 4096);
    CHECK_THROWS_WITH(load_cifar10(scratch.path()),
                      Contains(name + ": it is truncated: it has 4096 records, not 10000"));
    write_records(scratch, name, 10'000);
  }
}

TEST_CASE("Either CIFAR-100 file that is cut between two records is an error") {
  const Scratch scratch;
  write_records(scratch, "train.bin", 1);
  write_records(scratch, "test.bin", 10'000);
  CHECK_THROWS_WITH(load_cifar100(scratch.path()),
                    Contains("train.bin: it is truncated: it has 1 records, not 50000"));
  write_records(scratch, "train.bin", 50'000);
  write_records(scratch, "test.bin", 9999);
  CHECK_THROWS_WITH(load_cifar100(scratch.path()), Contains("test.bin: it is truncated"));
}

TEST_CASE("A smaller set in CIFAR-10's format needs training batches of one length") {
  const Scratch scratch;
  write_cifar10(scratch, 3, 2);
  CHECK(load_cifar10(scratch.path()).train.size() == 15);
  write_records(scratch, "data_batch_5.bin", 2);
  CHECK_THROWS_WITH(load_cifar10(scratch.path()),
                    Contains("data_batch_5.bin: it is truncated: it has 2 records, not 3"));
}

}  // namespace cifar_cut_test
