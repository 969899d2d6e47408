// Defines what a Tokenizer holds. reading.cpp fills it in from tokenizer.json, and tokenizer.cpp
// uses it.
#pragma once

#include <bitset>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <variant>
#include <vector>

#include "subwords.hpp"
#include "tokenizer.hpp"
#include "unicode.hpp"

namespace example {

// AddedTokens are the tokens that are found in the text before it is split into words.
class AddedTokens {
 public:
  struct Match {
    Token token;
    std::size_t size;
  };

  void add(const std::string& spelling, Token token) {
    if (spelling.empty()) return;
    tokens_.emplace(spelling, token);
    sizes_.insert(spelling.size());
    first_bytes_.set(static_cast<unsigned char>(spelling.front()));
  }

  // Returns the longest of the tokens that `text` starts with. The text must not be empty.
  std::optional<Match> at_start_of(std::string_view text) const {
    if (!first_bytes_[static_cast<unsigned char>(text.front())]) return std::nullopt;
    for (const std::size_t size : sizes_) {
      const auto found = tokens_.find(text.substr(0, size));
      if (found != tokens_.end()) return Match{found->second, found->first.size()};
    }
    return std::nullopt;
  }

 private:
  std::map<std::string, Token, std::less<>> tokens_;
  std::set<std::size_t, std::greater<>> sizes_;
  std::bitset<256> first_bytes_;
};

struct WordPieceDecoder {
  std::string prefix;
  // This removes the space before some punctuation and contractions.
  bool cleanup = false;
};

// The members are in the order in which text passes through them.
struct Tokenizer::Parts {
  AddedTokens added_before_normalizer;
  std::optional<BertNormalizer> normalizer;
  AddedTokens added_after_normalizer;
  std::vector<Splitter> splitters;
  std::variant<WordPiece, BytePairs> model;
  Tokens template_start;
  Tokens template_end;
  // Without this, the decoder is the byte-level one.
  std::optional<WordPieceDecoder> word_piece_decoder;

  // The model's vocabulary does not have the added tokens, unless the file lists them in both.
  Vocabulary vocabulary;
  Vocabulary added;
  std::unordered_map<Token, std::string> spellings;
  std::unordered_set<Token> special;
};

}  // namespace example
