#include "lamina/io/file/text_file.hpp"

#include <string>
#include <string_view>

#include "support/catch.hpp"
#include "support/scratch.hpp"

namespace text_file_test {
using namespace lamina;
using namespace std::string_view_literals;

TEST_CASE("load_text drops a byte-order mark, and keeps the line ends") {
  const support::Scratch folder;
  const std::string_view bytes = GENERATE("n\xC3\xA9\r\n"sv, "\xEF\xBB\xBFn\xC3\xA9\r\n"sv);
  CHECK(load_text(folder.write("text", bytes)) == "n\xC3\xA9\r\n");
}

TEST_CASE("load_text does not guess at bytes that are not UTF-8") {
  const support::Scratch folder;
  // These are Windows-1251, Shift JIS, a character that is cut short, and UTF-16 with no mark.
  for (const std::string_view bytes : {"\xEA\xEE\xF2"sv, "\x94\x4C"sv, "\xC3"sv, "a\0b\0"sv}) {
    CHECK_THROWS_WITH(
        load_text(folder.write("text", "a\r\nb\rc\n" + std::string{bytes})),
        Contains("text, line 4: ") && Contains("is not text in UTF-8") && Contains("set encoding"));
  }
}

TEST_CASE("load_text names a file that is missing or is not text") {
  const support::Scratch folder;
  CHECK(load_text(folder.write("empty", "")).empty());
  CHECK_THROWS_WITH(load_text(folder / "missing"), Contains("missing"));
  CHECK_THROWS_WITH(load_text(folder.write("program", "\177ELF\0"sv)),
                    Contains("program") && Contains("a zero byte, so it is not text"));
  CHECK_THROWS_WITH(load_text(folder.write("novel.docx", "PK\3\4")),
                    Contains("document") && Contains("plain text"));
}

}  // namespace text_file_test
