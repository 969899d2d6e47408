// The rules by which Whisper's logits become tokens, as in transformers' greedy `generate`. They
// come from the model's generation_config.json.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <span>
#include <string>

#include "../tokenizer/tokenizer.hpp"

namespace example {

// Returns the logarithm of a token's probability.
double log_probability(std::span<const float> logits, Token token);

class WhisperRules {
 public:
  explicit WhisperRules(const std::filesystem::path& generation_config);

  // Returns the token of a language such as "en", or throws an error that lists the languages.
  Token language(const std::string& code) const;

  // Returns the token of the likeliest language, given the logits that follow `start`.
  Token detect_language(std::span<const float> logits) const;

  struct Choice {
    Token token;
    double log_probability;
  };

  // Returns the likeliest token that may follow `chosen`, which does not include the prompt.
  Choice choose(std::span<const float> logits, const Tokens& chosen, bool with_timestamps) const;

  // If the window ends in the middle of a phrase, this removes that phrase from `chosen`, and
  // returns the frame at which the next window must start. Otherwise it returns 0.
  std::size_t remove_unfinished(Tokens& chosen) const;

  bool is_timestamp(Token token) const { return token > no_timestamps; }

  Token start = 0;
  Token end = 0;
  Token transcribe = 0;
  Token no_speech = 0;
  // The tokens after this one are the timestamps, which are two frames apart.
  Token no_timestamps = 0;

 private:
  void apply_timestamp_rules(std::span<float> logits, const Tokens& chosen) const;

  std::map<std::string, Token> languages_;
  Tokens suppressed_;
  Tokens suppressed_at_first_;
  Token latest_first_timestamp_ = 0;
};

}  // namespace example
