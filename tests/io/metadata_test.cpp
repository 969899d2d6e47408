#include <map>
#include <string>

#include "io/small_model.hpp"
#include "support/catch.hpp"

namespace metadata_test {

using namespace small_model;
using namespace sample_files;
using Notes = std::map<std::string, std::string>;

TEST_CASE("metadata travels with the weights") {
  const Scratch scratch;
  const Small model{Seed{1}};
  const Notes notes{{"classes", "caf\xC3\xA9,\"tea\"\\\n"},
                    {"", ""},
                    {"lamina", std::string(1, '\0')},
                    {"formats", "\xF0\x9F\x98\x80"}};
  save(model, scratch / "noted", {.metadata = notes});
  Notes found = SafeTensorsFile{scratch / "noted"}.metadata();
  for (const char* key : {"format", "lamina_format", "lamina_checksum"}) {
    CHECK(found.erase(key) == 1);
  }
  CHECK(found == notes);

  Small other{Seed{2}};
  load(other, scratch / "noted");
  save(model, scratch / "plain");
  save(other, scratch / "again", SaveOptions{});
  CHECK(read_file(scratch / "again") == read_file(scratch / "plain"));
  CHECK(SafeTensorsFile{scratch / "plain"}.metadata().size() == 3);
}

TEST_CASE("reserved keys and text that is not UTF-8 are refused, and the old file stays") {
  const Scratch scratch;
  const Small model{Seed{1}};
  const auto path = scratch.write("weights", "old");
  const auto error = [&](const std::string& key, const std::string& value) {
    return error_of([&] { save(model, path, {.metadata = {{key, value}}}); });
  };
  for (const std::string key : {"format", "lamina_format", "lamina_checkpoint", "lamina_"}) {
    CHECK_THAT(error(key, "1"), Contains("weights") && Contains('"' + key + "\" is reserved"));
  }
  for (const char* bytes : {"caf\xE9", "\xC3", "\xC0\x80", "\xED\xA0\x80"}) {
    CHECK_THAT(error(bytes, "1"), Contains("\" is not UTF-8"));
    CHECK_THAT(error("name", bytes), Contains("\"name\" has a value that is not UTF-8"));
  }
  CHECK(read_file(path) == "old");
}

}  // namespace metadata_test
