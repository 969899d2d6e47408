// Files that break the rules of safetensors, and random damage to both formats.
#include <cstdint>
#include <filesystem>
#include <random>
#include <string>

#include "io/sample_files.hpp"
#include "lamina/io/images/mnist.hpp"
#include "lamina/io/safetensors/safetensors_file.hpp"
#include "support/catch.hpp"

namespace malformed_test {

using namespace lamina;
using namespace sample_files;

void check_refused(const std::string& bytes, const std::string& cause) {
  const Scratch scratch;
  const std::filesystem::path path = scratch.write("bad.safetensors", bytes);
  const std::string message = error_of([&] { return SafeTensorsFile{path}; });
  CHECK_THAT(message, Contains(path.string()) && Contains(cause));
  CHECK(message.size() < path.native().size() + 300);
}

std::string entry(const std::string& name, const std::string& shape, const std::string& offsets) {
  return '"' + name + R"(":{"dtype":"F32","shape":)" + shape + R"(,"data_offsets":)" + offsets +
         '}';
}

std::string with_entries(const std::string& entries, std::size_t data_bytes = 4) {
  return safetensors('{' + entries + '}', std::string(data_bytes, '\0'));
}

std::string with_metadata(const std::string& members) {
  return with_entries(R"("__metadata__":{)" + members + '}', 0);
}

TEST_CASE("A path that is not a file is refused") {
  const Scratch scratch;
  CHECK_THROWS_WITH(SafeTensorsFile{scratch / "absent"},
                    Contains("absent") && Contains("cannot open it"));
  CHECK_THROWS_WITH(SafeTensorsFile{scratch.path()}, Contains("it is a folder"));
  CHECK_THROWS_WITH(SafeTensorsFile{""}, Contains("an empty path"));
}

TEST_CASE("A header's length is checked before it is allocated") {
  check_refused("", "only 0 bytes");
  check_refused("1234567", "only 7 bytes");
  check_refused(bytes_of<std::uint64_t>({3}) + "{}", "a header of 3 bytes");
  check_refused(bytes_of<std::uint64_t>({100'000'000}) + "{}", "truncated");
  check_refused(bytes_of<std::uint64_t>({100'000'001}) + "{}", "the limit is 100000000");
  check_refused(bytes_of({~std::uint64_t{0}}) + "{}", "the limit is 100000000");
}

TEST_CASE("Files that are often taken for safetensors are recognised") {
  check_refused({'P', 'K', 3, 4, 0, 0, 8, 8, 0, 0}, "torch.save");
  check_refused({'P', 'K', 3, 4, 0, 0, 0, 0, 0, 0}, "torch.save");
  check_refused("\x80\x02\x8A\x0A\x6C\xFC\x9C\x46\xF9", "safetensors.torch.save_file(torch.load(");
  check_refused({'\x80', 4, '\x95', 0x3C, 1, 0, 0, 0, 0, 0, 0}, "a pickle");
  check_refused(bytes_of<std::uint64_t>({0x0280}) + "{}", "truncated");
  check_refused("version https://git-lfs.github.com/spec/v1\n", "git lfs pull");
}

TEST_CASE("A zip archive is recognised when its first bytes could be a header's length") {
  const Scratch scratch;
  const std::filesystem::path path = scratch.write("model.pt", "PK\3\4");
  std::filesystem::resize_file(path, 70'000'000);
  CHECK_THROWS_WITH(SafeTensorsFile{path}, Contains("a zip archive"));
}

TEST_CASE("A header that is not JSON is refused") {
  check_refused(safetensors(""), "expected '{' at byte 0");
  check_refused(safetensors("[]"), "expected '{'");
  check_refused(safetensors("\xEF\xBB\xBF{}"), "byte-order mark");
  check_refused(safetensors("{} x"), "expected the end at byte 3");
  check_refused(safetensors({'{', '}', 0}), "expected the end");
  check_refused(safetensors(R"({"x)"), "a string has no end");
  check_refused(with_metadata(R"("a":"b",)"), "expected a string");
  check_refused(with_metadata(R"("a" "b")"), "expected ':'");
  check_refused(with_metadata("\"a\":\"\n\""), "control character");
  check_refused(with_metadata(R"("a":"\x")"), "escape is unknown");
  for (const std::string digits : {"12", "-123", "0x12", "12g4"}) {
    check_refused(with_metadata(R"("a":"\u)" + digits + '"'), "four hexadecimal digits");
  }
  for (const std::string escapes : {R"(\ud83d)", R"(\ude00)", R"(\ud83d\u0041)"}) {
    check_refused(with_metadata(R"("a":")" + escapes + '"'), "surrogate");
  }
  for (const std::string bytes :
       {"\xE4", "\x80", "\xFF", "\xC0\xAF", "\xED\xA0\x80", "\xF4\x90\x80\x80"}) {
    check_refused(with_metadata(R"("a":")" + bytes + '"'), "not UTF-8");
  }
  check_refused(safetensors(R"({"x":{"more":)" + std::string(100'000, '[')), "nested too deeply");
}

TEST_CASE("No key of a header may repeat") {
  check_refused(
      with_entries(entry("x", "[1]", "[0,4]") + ',' + entry("\\u0078", "[1]", "[4,8]"), 8),
      R"(the key "x" repeats)");
  check_refused(with_entries(entry("x", R"([1],"shape":[1])", "[0,4]")), R"("shape" repeats)");
  check_refused(with_metadata(R"("a":"1","a":"1")"), R"("a" repeats)");
}

TEST_CASE("A tensor's entry must be complete and consistent") {
  check_refused(with_metadata(R"("epoch":3)"), "__metadata__: expected a string");
  check_refused(with_entries(R"("x":3)"), R"(tensor "x": expected '{')");
  check_refused(with_entries(R"("x":{"shape":[1],"data_offsets":[0,4]})"), "no dtype");
  check_refused(with_entries(R"("x":{"dtype":"F32","data_offsets":[0,4]})"), "no shape");
  check_refused(with_entries(R"("x":{"dtype":"F32","shape":[1]})"), "two data_offsets");
  check_refused(with_entries(entry("x", "[1]", "[0,4,4]")), "two data_offsets");
  check_refused(with_entries(entry("x", "[1]", "[4,0]")), "run backwards");
  check_refused(with_entries(entry("x", "[2]", "[0,4]")), "takes 8 bytes, but data_offsets span 4");
  check_refused(with_entries(entry("x", "[]", "[0,0]"), 0), "takes 4 bytes");
  for (const std::string shape : {"[-1]", "[1.0]", "[1e0]"}) {
    check_refused(with_entries(entry("x", shape, "[0,4]")), "a whole number");
  }
  check_refused(with_entries(entry("x", "[01]", "[0,4]")), "expected ']'");
  check_refused(with_entries(entry("x", R"(["1"])", "[0,4]")), "expected a number");
  check_refused(with_entries(entry("x", "[18446744073709551617]", "[0,4]")), "too large");
  check_refused(with_entries(entry("x", "[4294967296,4294967296]", "[0,0]"), 0), "too large");
  check_refused(safetensors_of({{"x", "F4", "[3]", "ab"}}), "not a whole number of bytes");
  check_refused(with_entries('"' + std::string(100'000, 'x') + "\":{}"), "no dtype");

  std::string many_axes = "[1";
  for (int axis = 0; axis < 64; ++axis) many_axes += ",1";
  check_refused(with_entries(entry("x", many_axes + ']', "[0,4]")), "more than 64");
}

TEST_CASE("The tensors must cover the data exactly") {
  const std::string first = entry("a", "[2]", "[0,8]") + ',';
  check_refused(with_entries(first + entry("b", "[1]", "[4,8]"), 8), R"("b" overlaps)");
  check_refused(with_entries(first + entry("b", "[2]", "[0,8]"), 8), "overlaps");
  check_refused(with_entries(first + entry("b", "[1]", "[12,16]"), 16),
                R"(hole before tensor "b")");
  check_refused(with_entries(entry("a", "[1]", "[4,8]"), 8), "hole");
  check_refused(with_entries(entry("a", "[1]", "[0,4]"), 5), "trailing bytes");
  check_refused(with_entries(entry("a", "[1]", "[0,4]"), 3), "truncated");
  check_refused(with_entries(entry("a", "[1000000000000]", "[0,4000000000000]")), "truncated");
}

TEST_CASE("A seal needs a known version and a right checksum") {
  check_refused(with_metadata(R"("lamina_format":"2")"),
                "version is 2, but this Lamina reads only");
  for (const std::string version : {"0", "-1", "01", "1.0", "one", ""}) {
    check_refused(with_metadata(R"("lamina_format":")" + version + '"'), "not one that Lamina");
  }
  check_refused(with_metadata(R"("lamina_format":"1")"), "checksum");
  check_refused(with_metadata(R"("lamina_checksum":"00000000")"), "checksum");
}

TEST_CASE("A mutated safetensors header gives the same data or an Error") {
  const std::string header =
      R"({"__metadata__":{"note":"a\u00e4\ud83d\ude00"},)" + entry("x", "[3]", "[0,12]") +
      R"(,"y":{"dtype":"F16","shape":[1,2],"more":[1.5,{}],"data_offsets":[12,16]}})";
  const std::string data = bytes_of<float>({1, 2, 3, 4});
  const Scratch scratch;
  std::minstd_rand random{1};
  int accepted = 0;
  for (int round = 0; round < 3000; ++round) {
    const std::string changed = mutated(header, random);
    CAPTURE(round, changed);
    const std::filesystem::path path = scratch.write("file", safetensors(changed, data));
    try {
      const auto x = SafeTensorsFile{path}.get<Batch<Shape<>>>("x");
      REQUIRE(values_of(x) == std::vector<float>{1, 2, 3});
      ++accepted;
    } catch (const Error& error) {
      REQUIRE_THAT(error.what(), Contains(path.string()));
    }
  }
  CHECK(accepted > 30);
}

TEST_CASE("A mutated IDX file gives as many labels or an Error") {
  std::string labels = idx({3}, {9, 0, 5});
#if defined(LAMINA_WITH_ZLIB)
  if (GENERATE(false, true)) labels = gzipped(labels);
#endif
  const Scratch scratch;
  write_mnist(scratch);
  std::minstd_rand random{2};
  int accepted = 0;
  for (int round = 0; round < 1000; ++round) {
    CAPTURE(round);
    const std::filesystem::path path = scratch.write(train_labels, mutated(labels, random));
    try {
      const Index count = load_mnist(scratch.path()).train.size();
      REQUIRE(count == 3);
      ++accepted;
    } catch (const Error& error) {
      REQUIRE_THAT(error.what(), Contains(path.string()));
    }
  }
  CHECK(accepted > 10);
}

}  // namespace malformed_test
