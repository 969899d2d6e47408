// Encodes text and decodes tokens, with the parts that reading.cpp makes from a tokenizer.json.
#include "tokenizer.hpp"

#include <array>
#include <stdexcept>
#include <utility>

#include "parts.hpp"

namespace example {

namespace {

std::string word_piece_text(std::string spelling, const WordPieceDecoder& decoder, bool is_first) {
  if (!is_first) {
    const bool continues = spelling.starts_with(decoder.prefix);
    spelling = continues ? spelling.substr(decoder.prefix.size()) : ' ' + spelling;
  }
  if (!decoder.cleanup) return spelling;
  constexpr std::array<std::array<std::string_view, 2>, 11> replacements{{{" .", "."},
                                                                          {" ?", "?"},
                                                                          {" !", "!"},
                                                                          {" ,", ","},
                                                                          {" ' ", "'"},
                                                                          {" n't", "n't"},
                                                                          {" 'm", "'m"},
                                                                          {" do not", " don't"},
                                                                          {" 's", "'s"},
                                                                          {" 've", "'ve"},
                                                                          {" 're", "'re"}}};
  for (const auto& [from, to] : replacements) {
    for (auto at = spelling.find(from); at != std::string::npos;
         at = spelling.find(from, at + to.size())) {
      spelling.replace(at, from.size(), to);
    }
  }
  return spelling;
}

std::vector<std::string> words_of(std::string_view text, const std::vector<Splitter>& splitters) {
  std::vector<std::string> pieces{std::string{text}};
  for (const Splitter& split : splitters) {
    for (const std::string& piece : std::exchange(pieces, {})) split(piece, pieces);
  }
  return pieces;
}

}  // namespace

Tokens Tokenizer::encode(std::string_view text, Special special) const {
  if (repair_utf8(text) != text) throw std::runtime_error("the text is not valid UTF-8");
  const Parts& parts = *parts_;
  Tokens tokens;

  // Appends the added tokens in `whole`, and passes the text around them to `encode_between`.
  const auto find_added = [&](std::string_view whole, const AddedTokens& added,
                              const auto& encode_between) {
    std::size_t done = 0;
    for (std::size_t at = 0; at < whole.size();) {
      const auto match = added.at_start_of(whole.substr(at));
      if (match && (special == Special::keep || !parts.special.contains(match->token))) {
        if (at > done) encode_between(whole.substr(done, at - done));
        tokens.push_back(match->token);
        done = at + match->size;
      }
      at += match ? match->size : 1;
    }
    if (done < whole.size()) encode_between(whole.substr(done));
  };

  const auto encode_words = [&](std::string_view normalized) {
    for (const std::string& word : words_of(normalized, parts.splitters)) {
      if (const auto* pairs = std::get_if<BytePairs>(&parts.model)) {
        pairs->encode(word, tokens);
      } else {
        std::get<WordPiece>(parts.model).encode(word, parts.vocabulary, tokens);
      }
    }
  };

  find_added(text, parts.added_before_normalizer, [&](std::string_view raw) {
    const std::string normalized = parts.normalizer ? (*parts.normalizer)(raw) : std::string{raw};
    find_added(normalized, parts.added_after_normalizer, encode_words);
  });
  return tokens;
}

Tokens Tokenizer::with_template(std::span<const Token> tokens) const {
  Tokens result = parts_->template_start;
  result.insert(result.end(), tokens.begin(), tokens.end());
  result.insert(result.end(), parts_->template_end.begin(), parts_->template_end.end());
  return result;
}

std::string Tokenizer::decode(std::span<const Token> tokens, Special special) const {
  TextStream stream{*this, special};
  std::string text;
  for (const Token next : tokens) text += stream.add(next);
  return text + stream.finish();
}

Token Tokenizer::token(const std::string& spelling) const {
  return token_in(parts_->added.contains(spelling) ? parts_->added : parts_->vocabulary, spelling);
}

std::string TextStream::add(Token token) {
  const auto found = parts_->spellings.find(token);
  if (found == parts_->spellings.end()) {
    throw std::runtime_error("the tokeniser's vocabulary has no token " + std::to_string(token));
  }
  if (special_ == Special::ignore && parts_->special.contains(token)) return {};
  if (const auto& decoder = parts_->word_piece_decoder) {
    return word_piece_text(found->second, *decoder, std::exchange(is_first_, false));
  }
  held_ += BytePairs::bytes_of(found->second);
  const std::size_t complete = complete_utf8_size(held_);
  std::string text = repair_utf8(held_.substr(0, complete));
  held_.erase(0, complete);
  return text;
}

std::string TextStream::finish() { return repair_utf8(std::exchange(held_, {})); }

}  // namespace example
