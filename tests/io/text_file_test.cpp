#include "lamina/io/file/text_file.hpp"

#include <string_view>

#include "support/catch.hpp"
#include "support/scratch.hpp"

namespace text_file_test {
using namespace lamina;
using namespace std::string_view_literals;

TEST_CASE("load_text gives UTF-8 whatever the file has, and keeps its line ends") {
  const support::Scratch folder;
  const std::string_view bytes = GENERATE("n\xC3\xA9\r\n"sv, "\xEF\xBB\xBFn\xC3\xA9\r\n"sv,
                                          "n\xE9\r\n"sv, "\xFF\xFEn\0\xE9\0\r\0\n\0"sv);
  CHECK(load_text(folder.write("text", bytes)) == "n\xC3\xA9\r\n");
}

TEST_CASE("load_text names a file that is missing or is not text") {
  const support::Scratch folder;
  CHECK(load_text(folder.write("empty", "")).empty());
  CHECK_THROWS_WITH(load_text(folder / "missing"), Contains("missing"));
  CHECK_THROWS_WITH(load_text(folder.write("program", "\177ELF\0"sv)),
                    Contains("program") && Contains("not text"));
  CHECK_THROWS_WITH(load_text(folder.write("novel.docx", "PK\3\4")),
                    Contains("document") && Contains("plain text"));
}

}  // namespace text_file_test
