// Implements Whisper's language detection, suppressed tokens and timestamps.
#include "whisper_rules.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <vector>

#include "../json_file.hpp"

namespace example {

namespace {

constexpr float forbidden = -std::numeric_limits<float>::infinity();

std::size_t index_of(Token token, std::span<const float> logits) {
  if (token >= 0 && token < std::ssize(logits)) return static_cast<std::size_t>(token);
  throw std::runtime_error("generation_config.json has the token " + std::to_string(token) +
                           ", which the model does not have");
}

double log_sum_exp(std::span<const float> logits) {
  const float largest = *std::max_element(logits.begin(), logits.end());
  if (largest == forbidden) return largest;
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - largest);
  return largest + std::log(total);
}

}  // namespace

double log_probability(std::span<const float> logits, Token token) {
  return logits[index_of(token, logits)] - log_sum_exp(logits);
}

WhisperRules::WhisperRules(const std::filesystem::path& generation_config) {
  read_json(generation_config, [&](const Json& file) {
    if (!file.contains("lang_to_id"))
      throw std::runtime_error("it is not a multilingual Whisper's");
    start = file.at("decoder_start_token_id");
    end = file.at("eos_token_id");
    transcribe = file.at("task_to_id").at("transcribe");
    no_timestamps = file.at("no_timestamps_token_id");
    no_speech = no_timestamps - 1;
    latest_first_timestamp_ =
        no_timestamps + 1 + file.at("max_initial_timestamp_index").get<Token>();
    file.at("lang_to_id").get_to(languages_);
    file.at("suppress_tokens").get_to(suppressed_);
    file.at("begin_suppress_tokens").get_to(suppressed_at_first_);
  });
}

Token WhisperRules::language(const std::string& code) const {
  const auto found = languages_.find("<|" + code + "|>");
  if (found != languages_.end()) return found->second;
  std::string message = "the model has no language \"" + code + "\", only:";
  for (const auto& [name, token] : languages_) message += ' ' + name.substr(2, name.size() - 4);
  throw std::runtime_error(message);
}

Token WhisperRules::detect_language(std::span<const float> logits) const {
  const auto logit = [&](const auto& entry) { return logits[index_of(entry.second, logits)]; };
  return std::ranges::max_element(languages_, {}, logit)->second;
}

WhisperRules::Choice WhisperRules::choose(std::span<const float> logits, const Tokens& chosen,
                                          bool with_timestamps) const {
  std::vector<float> allowed(logits.begin(), logits.end());
  for (const Token token : suppressed_) allowed[index_of(token, logits)] = forbidden;
  if (chosen.empty()) {
    for (const Token token : suppressed_at_first_) allowed[index_of(token, logits)] = forbidden;
  }
  if (with_timestamps) apply_timestamp_rules(allowed, chosen);
  const Token token = std::max_element(allowed.begin(), allowed.end()) - allowed.begin();
  return {token, log_probability(allowed, token)};
}

// Each phrase lies between two timestamps, and the timestamps never decrease.
void WhisperRules::apply_timestamp_rules(std::span<float> logits, const Tokens& chosen) const {
  const Token first = no_timestamps + 1;
  const Token size = std::ssize(logits);
  const auto forbid = [&](Token from, Token to) {
    std::fill(logits.begin() + std::clamp<Token>(from, 0, size),
              logits.begin() + std::clamp<Token>(to, 0, size), forbidden);
  };
  forbid(no_timestamps, first);

  if (chosen.empty()) {
    forbid(0, first);
    forbid(latest_first_timestamp_ + 1, size);
    return;
  }
  const bool after_text = chosen.size() >= 2 && !is_timestamp(chosen[chosen.size() - 2]);
  const bool phrase_ended = is_timestamp(chosen.back()) && after_text;
  const bool phrase_started = is_timestamp(chosen.back()) && !after_text;
  if (phrase_started) forbid(first, size);
  if (phrase_ended) forbid(0, end);
  // The next phrase may start at the very time at which the last one ended.
  const Token latest = *std::max_element(chosen.begin(), chosen.end());
  forbid(first, phrase_ended ? latest : latest + 1);

  // A timestamp comes next if all of them together are likelier than any one other token.
  const double timestamps = log_sum_exp(logits.subspan(index_of(first, logits)));
  if (timestamps > *std::max_element(logits.begin(), logits.begin() + first)) forbid(0, first);
}

std::size_t WhisperRules::remove_unfinished(Tokens& chosen) const {
  // Two timestamps in a row end one phrase and start the next.
  const auto pair = std::adjacent_find(
      chosen.rbegin(), chosen.rend(),
      [&](Token later, Token earlier) { return is_timestamp(later) && is_timestamp(earlier); });
  if (pair == chosen.rend()) return 0;
  // A single timestamp at the end means that nothing more is said in this window.
  if (pair != chosen.rbegin() && is_timestamp(chosen.back())) return 0;
  const Token phrase_end = pair[1];
  chosen.erase(pair.base(), chosen.end());
  return 2 * static_cast<std::size_t>(phrase_end - no_timestamps - 1);
}

}  // namespace example
