// Implements the small part of JSON that safetensors files need. The reader follows RFC 8259
// strictly, and also rejects an object in which a key repeats.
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

// Returns `value` as a JSON string, with quotes and escapes. It does not check for valid UTF-8.
LAMINA_LAZY std::string json_string(std::string_view value) {
  std::string out = "\"";
  for (const char character : value) {
    const auto byte = static_cast<unsigned char>(character);
    if (byte < 0x20) {
      append(out, text("\\u00", hex_digits[byte / 16], hex_digits[byte % 16]));
      continue;
    }
    if (character == '"' || character == '\\') append(out, '\\');
    append(out, character);
  }
  append(out, '"');
  return out;
}

// Parses JSON in one pass, without building a tree. The caller asks for each value by the type that
// it expects there. For example, this reads `{"a": 1, "b": 2}`:
//
//   json.read_object([&](const std::string& key) { counts[key] = json.read_count(); });
//
// The text must outlive the reader. An error gives its cause and the offset of the byte.
LAMINA_LAZY class JsonReader {
 public:
  explicit JsonReader(std::string_view json) : rest_(json), size_(json.size()) {}

  // Reads an object. `read_value(key)` is called for each key, and must read or skip its value.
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

  // Reads an array. `read_value()` is called for each element, and must read or skip it.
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

  // Reads a whole number that is not negative.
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

  // Consumes a `null` if one is next, and returns whether it did.
  bool accept_null() { return accept("null"); }

  // Returns whether the next value starts with this character, without consuming it.
  bool next_is(char character) {
    skip_space();
    return rest_.starts_with(character);
  }

  // Skips a value of any kind, and still throws if it is malformed.
  void skip_value(int depth = 0) {
    // Each level of nesting is a recursive call, and the stack may be small.
    constexpr int max_depth = 64;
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
  // Reads what follows a backslash in a string, and returns the code point that it stands for.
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

  // Reads the four hexadecimal digits of a UTF-16 code unit.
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

  // Consumes `token` if it is next, and returns whether it did.
  bool take(std::string_view token) {
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  // Skips any white space, and then does what `take` does.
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
