// The writer below `save`: the layout of a file, and what happens to its path.
#include <algorithm>
#include <atomic>
#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "io/sample_files.hpp"
#include "lamina/io/safetensors/safetensors_file.hpp"
#include "lamina/io/safetensors/safetensors_writer.hpp"
#include "support/catch.hpp"

namespace writing_test {

using namespace lamina;
using namespace sample_files;
namespace fs = std::filesystem;

template <class T>
detail::NamedTensor named(const std::string& name, const std::vector<T>& values) {
  detail::Storage<Cpu> bytes{values.size() * sizeof(T)};
  std::copy(values.begin(), values.end(), bytes.as<T>());
  return {.name = name,
          .type = detail::dtype_of<T>,
          .shape = {std::ssize(values)},
          .values = std::move(bytes)};
}

void write(const fs::path& path, float value) {
  detail::write_safetensors(path, std::vector{named("x", std::vector<float>(5000, value))});
}

float read(const fs::path& path) { return SafeTensorsFile{path}.get<Batch<Shape<>>>("x")(4999); }

TEST_CASE("CRC32C has its published check value, in one piece or two") {
  const std::string digits = "123456789";
  for (std::size_t split = 0; split <= digits.size(); ++split) {
    const std::uint32_t first = detail::crc32c(digits.data(), split);
    CHECK(detail::crc32c(digits.data() + split, digits.size() - split, first) == 0xE3069283);
  }
}

TEST_CASE("A written header is padded, and the widest types come first") {
  const Scratch scratch;
  const std::string name(GENERATE(range(1U, 9U)), 'n');
  detail::write_safetensors(scratch / "file",
                            std::vector{named<std::uint8_t>(name, {1}), named<float>("f", {2}),
                                        named<float>("empty", {}), named<std::int64_t>("i", {3})});
  const std::string bytes = read_file(scratch / "file");
  const std::string data = bytes_of<std::int64_t>({3}) + bytes_of<float>({2}) + '\1';
  const std::size_t header_end = bytes.size() - data.size();
  CHECK(bytes.substr(0, 8) == bytes_of<std::uint64_t>({header_end - 8}));
  CHECK(header_end % 8 == 0);
  CHECK(bytes[bytes.find_last_not_of(' ', header_end - 1)] == '}');
  CHECK(bytes.substr(header_end) == data);
}

TEST_CASE("Any UTF-8 survives as a name or as metadata") {
  const Scratch scratch;
  const std::string awkward = std::string{"\"\\/\n\x1F\x7F\xC3\xA4"} + '\0';
  detail::write_safetensors(scratch / "file", std::vector{named<float>(awkward, {1})},
                            {{awkward, awkward}});
  const SafeTensorsFile file{scratch / "file"};
  CHECK(file.names() == std::vector{awkward});
  CHECK(file.metadata().at(awkward) == awkward);
}

TEST_CASE("Names that no reader would take are not written") {
  const Scratch scratch;
  write(scratch / "file", 1);
  const std::string name = GENERATE("x", "\xE4", "__metadata__");
  const std::vector tensors{named<float>("x", {2}), named<float>(name, {3})};
  CHECK_THROWS_WITH(detail::write_safetensors(scratch / "file", tensors),
                    Contains("file: cannot write it"));
  CHECK(read(scratch / "file") == 1);
}

TEST_CASE("The writer says which string is at fault, and where") {
  const Scratch scratch;
  const auto write_with = [&](const detail::Metadata& metadata) {
    detail::write_safetensors(scratch / "file", std::vector{named<float>("x", {2})}, metadata);
  };
  CHECK_THROWS_WITH(write_with({{"format", "np"}}),
                    Contains("__metadata__: the key \"format\" repeats at byte 88 of the JSON"));
  CHECK_THROWS_WITH(write_with({{"key", "a\xE4"}}),
                    Contains("__metadata__: a string is not UTF-8 at byte 88 of the JSON"));
}

TEST_CASE("Writing replaces a file and leaves nothing else") {
  const Scratch scratch;
  const std::string name = GENERATE(std::string{"a b.safetensors"}, std::string(255, 'n'));
  write(scratch / name, 1);
  write(scratch / name, 2);
  CHECK(read(scratch / name) == 2);
  CHECK(scratch.names() == std::set{name});
}

TEST_CASE("Writing makes the folders that are missing") {
  const Scratch scratch;
  write(scratch / "runs" / "first" / "file", 1);
  CHECK(read(scratch / "runs" / "first" / "file") == 1);
}

TEST_CASE("A file's name may have letters of any script") {
  const Scratch scratch;
  const fs::path path = scratch / u8"\u03B2\u5C42";
  write(path, 1);
  write(path, 2);
  CHECK(read(path) == 2);
  CHECK(fs::directory_iterator { scratch.path() } -> path() == path);
  CHECK_THROWS_WITH(read(path / "absent"), Contains("\xCE\xB2\xE5\xB1\x82"));
}

TEST_CASE("A path that cannot be written is refused") {
  const Scratch scratch;
  CHECK_THROWS_WITH(write(scratch / "absent" / "", 1), Contains("no file name"));
  CHECK_THROWS_WITH(write(scratch.path(), 1), Contains("it is a folder"));
  CHECK_THROWS_WITH(write("", 1), Contains("no file name"));
  CHECK_THROWS_WITH(write(scratch / std::string(256, 'n'), 1), Contains("cannot write it"));
  CHECK(scratch.names().empty());

  write(scratch / "kept", 1);
  CHECK_THROWS_WITH(write(scratch / "kept" / "file", 2), Contains("cannot write it"));
  fs::permissions(scratch / "kept", fs::perms::owner_read);
  CHECK_THROWS_WITH(write(scratch / "kept", 2), Contains("read-only"));
  CHECK(read(scratch / "kept") == 1);
}

TEST_CASE("A reader sees a whole file while two threads replace it") {
  const Scratch scratch;
  const fs::path path = scratch / "file";
  write(path, 1);
  std::atomic<int> failures = 0;
  const auto rewrite = [&](float value) {
    for (int round = 0; round < 20; ++round) {
      if (!error_of([&] { write(path, value); }).empty()) ++failures;
      if (!error_of([&] { read(path); }).empty()) ++failures;
    }
  };
  std::thread other{rewrite, 2.0F};
  rewrite(3);
  other.join();
  CHECK(failures == 0);
  CHECK(read(path) > 1);
  CHECK(scratch.names() == std::set<std::string>{"file"});
}

#if !defined(_WIN32)

#if defined(LAMINA_HAS_POSIX)
TEST_CASE("Writing keeps a file's permissions") {
  const Scratch scratch;
  write(scratch / "file", 1);
  const auto permissions = static_cast<fs::perms>(GENERATE(0600, 0666));
  fs::permissions(scratch / "file", permissions);
  write(scratch / "file", 2);
  CHECK(fs::status(scratch / "file").permissions() == permissions);
}
#endif

TEST_CASE("Writing goes through a symbolic link") {
  const Scratch scratch;
  fs::create_directory(scratch / "runs");
  fs::create_symlink("runs/first", scratch / "latest");
  for (const float value : {1.0F, 2.0F}) {  // the link dangles the first time
    write(scratch / "latest", value);
    CHECK(fs::is_symlink(scratch / "latest"));
    CHECK(read(scratch / "runs/first") == value);
  }

  fs::create_symlink("unmounted/file", scratch / "far");
  CHECK_THROWS_WITH(write(scratch / "far", 1), Contains("unmounted does not exist"));
  fs::create_symlink("loop", scratch / "loop");
  CHECK_THROWS_WITH(write(scratch / "loop", 1), Contains("form a loop"));
}

TEST_CASE("A file's name need not be UTF-8") {
  const Scratch scratch;
  CHECK_THROWS_WITH(read(scratch / "gr\xF6\xDF.bin"), Contains("gr\xF6\xDF.bin: cannot open it"));
}

#endif

}  // namespace writing_test
