#include <string>
#include <string_view>

#include "io/csv_helpers.hpp"

namespace encoding_test {

using namespace csv_helpers;
using namespace std::string_view_literals;

std::string decoded(std::string_view bytes, const TextOptions& options = {}) {
  const Scratch scratch;
  return load_text(scratch.write("file", bytes), options);
}

TEST_CASE("A UTF-8 byte-order mark overrides the option") {
  CHECK(decoded("\xEF\xBB\xBF\xC3\xA9", {.encoding = "Windows-1251"}) == "\xC3\xA9");
}

#if defined(LAMINA_HAS_ICONV)

TEST_CASE("iconv decodes the encoding that a byte-order mark names") {
  for (const std::string_view bytes :
       {"\xFF\xFE\xE9\0\x3D\xD8\x01\xDE"sv, "\xFE\xFF\0\xE9\xD8\x3D\xDE\x01"sv,
        "\xFF\xFE\0\0\xE9\0\0\0\x01\xF6\x01\0"sv, "\0\0\xFE\xFF\0\0\0\xE9\0\x01\xF6\x01"sv}) {
    CHECK(decoded(bytes) == "\xC3\xA9\xF0\x9F\x98\x81");
  }
}

TEST_CASE("iconv decodes the encoding that the option names") {
  const std::string russian = "\xD0\xBA\xD0\xBE\xD1\x82";
  CHECK(decoded("\xEA\xEE\xF2", {.encoding = "Windows-1251"}) == russian);
  CHECK(decoded("a\0\xE9\0"sv, {.encoding = "UTF-16LE"}) == "a\xC3\xA9");
  CHECK(decoded("", {.encoding = "Windows-1252"}).empty());
  // This converter holds back the last letter.
  CHECK(decoded("ma", {.encoding = "Windows-1258"}) == "ma");
  std::string euros;
  for (int count = 0; count < 50'000; ++count) euros += "\xE2\x82\xAC";
  CHECK(decoded(std::string(50'000, '\x80'), {.encoding = "Windows-1252"}) == euros);

  CHECK(loaded("1,2,\xEA\xEE\xF2\n", {.encoding = "Windows-1251"}).classes() == Names{russian});
  // The second byte of this character is that of "|".
  CHECK(inputs("\x83\x7C|b\n1|2\n", {.inputs = {"b", "\xE3\x83\x9D"}, .encoding = "Shift_JIS"}) ==
        Values{2, 1});
}

TEST_CASE("iconv refuses bytes that the encoding lacks, and the error names the line") {
  CHECK_THROWS_WITH(decoded("a\n\x83", {.encoding = "Shift_JIS"}),
                    Contains("file, line 2: it is not text in Shift_JIS"));
  CHECK_THROWS_WITH(decoded("\xFF\xFE\n\0\n\0\x3D\xD8x\0"sv),
                    Contains("file, line 3: it is not text in UTF-16LE"));
  CHECK_THROWS_WITH(decoded("a", {.encoding = "Klingon"}), Contains("no encoding \"Klingon\""));
}

#else

TEST_CASE("Without iconv, another encoding is an error that says how to get it") {
  CHECK_THROWS_WITH(decoded("\xFF\xFEx\0"sv), Contains("-DLAMINA_WITH_ICONV"));
}

#endif

TEST_CASE("A table that is not UTF-8 is an error that names the line and the option") {
  check_refused("x,y,kind\n1,2,\xEA\xEE\xF2\n", "line 2: it is not text in UTF-8");
  check_refused("x,y,kind\n1,2,caf\xE9\n", "set encoding");
}

}  // namespace encoding_test
