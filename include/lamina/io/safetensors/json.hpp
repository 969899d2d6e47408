// Strict JSON (RFC 8259), in which no key may repeat.
#pragma once

#include <charconv>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <system_error>

#include "lamina/core/error.hpp"
#include "lamina/core/shape.hpp"
#include "lamina/io/file/utf8.hpp"
#include "lamina/io/messages.hpp"

namespace lamina::inline LAMINA_ISA::detail {

inline constexpr std::string_view hex_digits = "0123456789abcdef";

LAMINA_LAZY std::string json_string(std::string_view value) {
  std::string out = "\"";
  for (const char character : value) {
    const auto byte = static_cast<unsigned char>(character);
    if (byte < 0x20) {
      out += text("\\u00", hex_digits[byte / 16], hex_digits[byte % 16]);
      continue;
    }
    if (character == '"' || character == '\\') out += '\\';
    out += character;
  }
  return out + '"';
}

// Reads the values that its caller expects, in one pass, and builds no tree. An error gives the
// cause and the byte.
LAMINA_LAZY class JsonReader {
 public:
  explicit JsonReader(std::string_view json) : rest_(json), size_(json.size()) {}

  // Calls `read_value` with each key.
  template <std::invocable<const std::string&> Reader>
  void read_object(Reader read_value) {
    expect("{");
    if (accept("}")) return;
    std::set<std::string> keys;
    do {
      const auto [key, is_new] = keys.insert(read_string());
      if (!is_new) refuse("the key " + in_quotes(*key) + " repeats");
      expect(":");
      read_value(*key);
    } while (accept(","));
    expect("}");
  }

  // Calls `read_value` at each element.
  template <std::invocable Reader>
  void read_array(Reader read_value) {
    expect("[");
    if (accept("]")) return;
    do {
      read_value();
    } while (accept(","));
    expect("]");
  }

  std::string read_string() {
    if (!accept("\"")) refuse("expected a string");
    std::string value;
    while (!take("\"")) {
      if (rest_.empty()) refuse("a string has no end");
      if (take("\\")) {
        append_utf8(value, read_escape());
        continue;
      }
      if (static_cast<unsigned char>(rest_.front()) < 0x20) refuse("a control character is bare");
      const std::size_t length = utf8_length(rest_);
      if (length == 0) refuse("a string is not UTF-8");
      value += rest_.substr(0, length);
      rest_.remove_prefix(length);
    }
    return value;
  }

  // A whole number that is not negative.
  Index read_count() {
    const std::string_view number = read_number();
    if (number.find_first_of("-.eE") != std::string_view::npos) {
      refuse("expected a whole number that is not negative");
    }
    Index count = 0;
    if (std::from_chars(number.data(), number.data() + number.size(), count).ec != std::errc{}) {
      refuse("a number is too large");
    }
    return count;
  }

  bool accept_null() { return accept("null"); }

  // Whether the next value starts with this character, which is not consumed.
  bool next_is(char character) {
    skip_space();
    return rest_.starts_with(character);
  }

  // Checks a value of any kind and passes over it.
  void skip_value(int depth = 0) {
    constexpr int max_depth = 64;  // each level is a call, and the stack may be small
    if (depth > max_depth) refuse("values are nested too deeply");
    if (next_is('{')) {
      read_object([&](const std::string&) { skip_value(depth + 1); });
    } else if (next_is('[')) {
      read_array([&] { skip_value(depth + 1); });
    } else if (next_is('"')) {
      read_string();
    } else if (!take("true") && !take("false") && !take("null")) {
      read_number();
    }
  }

  void expect_end() {
    skip_space();
    if (!rest_.empty()) refuse("expected the end");
  }

 private:
  // What follows a backslash, as a code point.
  std::uint32_t read_escape() {
    constexpr std::string_view letters = "\"\\/bfnrt";
    constexpr std::string_view meanings = "\"\\/\b\f\n\r\t";
    for (std::size_t i = 0; i < letters.size(); ++i) {
      if (take(letters.substr(i, 1))) return static_cast<unsigned char>(meanings[i]);
    }
    if (!take("u")) refuse("an escape is unknown");
    const std::uint32_t high = read_code_unit();
    if (!is_surrogate(high)) return high;
    const std::uint32_t low = high < 0xDC00 && take("\\u") ? read_code_unit() : 0;
    if (low < 0xDC00 || low > 0xDFFF) refuse("a surrogate lacks its pair");
    return 0x10000 + ((high - 0xD800) << 10U) + (low - 0xDC00);
  }

  std::uint32_t read_code_unit() {
    const std::string_view digits = rest_.substr(0, 4);
    std::uint32_t unit = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), unit, 16).ptr;
    if (end - digits.data() != 4) refuse("\\u needs four hexadecimal digits");
    rest_.remove_prefix(4);
    return unit;
  }

  std::string_view read_number() {
    skip_space();
    const std::string_view start = rest_;
    take("-");
    if (!take("0")) skip_digits();
    if (take(".")) skip_digits();
    if (take("e") || take("E")) {
      if (!take("+")) take("-");
      skip_digits();
    }
    return start.substr(0, start.size() - rest_.size());
  }

  void skip_digits() {
    if (skip_any("0123456789") == 0) refuse("expected a number");
  }

  void skip_space() { skip_any(" \t\n\r"); }

  std::size_t skip_any(std::string_view characters) {
    const std::size_t count = rest_.substr(0, rest_.find_first_not_of(characters)).size();
    rest_.remove_prefix(count);
    return count;
  }

  // Consumes `token` if it is next.
  bool take(std::string_view token) {
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  // The same, after any white space.
  bool accept(std::string_view token) {
    skip_space();
    return take(token);
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse(text("expected '", token, '\''));
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    fail(cause, " at byte ", size_ - rest_.size(), " of the JSON");
  }

  std::string_view rest_;
  std::size_t size_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
