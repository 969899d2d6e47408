// The steps of a tokeniser that need Unicode's tables: checking UTF-8, BERT's normaliser, and
// splitting by a regular expression. unicode.cpp implements them with the ICU library.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace example {

std::u32string from_utf8(std::string_view bytes);
std::string to_utf8(std::u32string_view characters);

// Returns `bytes` with U+FFFD in place of each sequence that is not valid UTF-8.
std::string repair_utf8(std::string_view bytes);

// Returns the size of `bytes` without any last character that more bytes could complete.
std::size_t complete_utf8_size(std::string_view bytes);

// The defaults leave the text unchanged.
struct BertNormalizer {
  bool clean_text = false;
  bool handle_chinese_chars = false;
  bool strip_accents = false;
  bool lowercase = false;

  std::string operator()(std::string_view text) const;
};

// A Splitter appends the pieces of a text to a list.
using Splitter = std::function<void(std::string_view text, std::vector<std::string>& pieces)>;

// Each of these returns the pre-tokeniser of that name in Hugging Face's library.
Splitter bert_splitter();
Splitter digits_splitter(bool individual_digits);
Splitter byte_level_splitter(bool add_prefix_space, bool use_regex);

}  // namespace example
