// Converts between text and tokens as Hugging Face's tokenizers library does, from a model's
// tokenizer.json. It supports BERT's WordPiece and GPT-2's byte-level BPE.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace example {

using Token = std::int64_t;
using Tokens = std::vector<Token>;

// This says what to do with special tokens, such as "[SEP]" and "<|im_end|>". To ignore them means
// that encoding treats their spelling as plain text, and that decoding leaves them out.
enum class Special { ignore, keep };

class Tokenizer {
 public:
  // Reads a tokenizer.json. Throws an error that names any part of it that is not supported. The
  // file's padding and truncation are not applied, just as transformers does not apply them.
  explicit Tokenizer(const std::filesystem::path& path);

  // Returns the tokens of `text`, in O(n log n) time. Throws unless the text is valid UTF-8.
  Tokens encode(std::string_view text, Special special = Special::ignore) const;

  // Returns `tokens` inside the model's template, which for BERT is [CLS] tokens [SEP].
  Tokens with_template(std::span<const Token> tokens) const;

  // Returns the text of `tokens`. Bytes that are not valid UTF-8 become U+FFFD.
  std::string decode(std::span<const Token> tokens, Special special = Special::ignore) const;

  // Returns the token with this spelling, or throws if there is none.
  Token token(const std::string& spelling) const;

 private:
  friend class TextStream;
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

// A TextStream decodes tokens one at a time. A token may end in the middle of a UTF-8 character,
// whose first bytes are then held back until the rest arrive.
class TextStream {
 public:
  explicit TextStream(const Tokenizer& tokenizer, Special special = Special::ignore)
      : parts_(tokenizer.parts_), special_(special) {}

  // Returns the characters that `token` completes. Throws if it is not in the vocabulary.
  std::string add(Token token);

  // Returns U+FFFD if the last character is incomplete, and otherwise nothing.
  std::string finish();

 private:
  std::shared_ptr<const Tokenizer::Parts> parts_;
  Special special_;
  std::string held_;
  bool is_first_ = true;
};

}  // namespace example
