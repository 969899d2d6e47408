// The two ways of dividing a word into tokens: BERT's WordPiece, and GPT-2's byte-level byte-pair
// encoding (BPE).
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "tokenizer.hpp"

namespace example {

using Vocabulary = std::unordered_map<std::string, Token>;

// Returns the token with this spelling, or throws if there is none.
Token token_in(const Vocabulary& vocabulary, const std::string& spelling);

// WordPiece repeatedly takes the longest token that the rest of the word starts with.
struct WordPiece {
  // This stands for a whole word that is too long or cannot be divided.
  Token unknown = 0;
  // Every token but the first of a word is spelled with this prefix.
  std::string prefix;
  std::size_t max_characters = 0;

  void encode(std::string_view word, const Vocabulary& vocabulary, Tokens& tokens) const;
};

// BytePairs starts with a token for each byte, and repeatedly merges the two neighbours that come
// first in its list of merges.
class BytePairs {
 public:
  explicit BytePairs(const Vocabulary& vocabulary);

  // Appends a pair to the list of merges.
  void add_merge(const std::string& left, const std::string& right, const Vocabulary& vocabulary);

  void encode(std::string_view word, Tokens& tokens) const;

  // Returns the bytes of a token. The vocabulary spells each byte as a printable character.
  static std::string bytes_of(const std::string& spelling);

 private:
  struct Merge {
    std::size_t rank;
    Token result;
  };

  const Merge* find(Token left, Token right) const;

  // A byte that has no token is dropped, as in Hugging Face's library.
  std::array<std::optional<Token>, 256> byte_tokens_;
  std::unordered_map<std::uint64_t, Merge> merges_;
  std::size_t next_rank_ = 0;
};

}  // namespace example
