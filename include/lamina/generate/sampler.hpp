// Defines `TokenSampler`, which draws the next token from a language model's logits. The filters
// are applied in the order of Hugging Face's `generate`: the temperature, then top-k, then top-p.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <ranges>
#include <span>
#include <vector>

#include "lamina/core/element.hpp"
#include "lamina/core/error.hpp"
#include "lamina/core/random.hpp"

namespace lamina::inline LAMINA_ISA {

/// Configures a `TokenSampler`. The defaults draw from the model's own distribution.
struct SamplingOptions {
  /// The logits are divided by this. With 0, the largest is always chosen.
  double temperature = 1;
  /// Only this many of the likeliest tokens can be drawn. With 0, there is no such limit.
  Index top_k = 0;
  /// Only the fewest likeliest tokens whose probabilities add up to this can be drawn.
  double top_p = 1;
};

/// A `TokenSampler` draws tokens from logits. The same seed and the same logits give the same
/// tokens.
class TokenSampler {
 public:
  /// Throws unless the temperature is finite and at least 0, `top_k` is at least 0, and `top_p` is
  /// above 0 and at most 1.
  LAMINA_LAZY explicit TokenSampler(const SamplingOptions& options = {}, Seed seed = {})
      : options_(options), stream_(seed, detail::Purpose::sampling) {
    if (!std::isfinite(options.temperature) || options.temperature < 0) {
      detail::fail("TokenSampler needs a temperature of 0 or more, not ", options.temperature);
    }
    if (options.top_k < 0)
      detail::fail("TokenSampler needs a top_k of 0 or more, not ", options.top_k);
    if (!(options.top_p > 0 && options.top_p <= 1)) {
      detail::fail("TokenSampler needs a top_p above 0 and at most 1, not ", options.top_p);
    }
  }

  /// Returns the position of one of the logits, which are a tensor on the host or another range of
  /// real numbers. A logit of minus infinity is never drawn. Throws if a logit is NaN or plus
  /// infinity, or if none can be drawn.
  template <std::ranges::contiguous_range Logits>
    requires concepts::Scalar<std::ranges::range_value_t<Logits>>
  std::int64_t operator()(const Logits& logits) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    candidates_.clear();
    std::int64_t token = 0;
    for (const double logit : logits) {
      if (!(logit < infinity))
        detail::fail("TokenSampler got the logit ", logit, " for token ", token);
      if (logit > -infinity) candidates_.push_back({logit, token});
      ++token;
    }
    if (candidates_.empty()) detail::fail("TokenSampler needs at least one logit that is finite");
    return draw();
  }

 private:
  // The score is a logit at first, and then a probability that has not been normalised.
  struct Candidate {
    double score;
    std::int64_t token;
  };

  // The earlier of two equal tokens counts as likelier, so the order depends on no sorting
  // algorithm.
  static bool is_likelier(const Candidate& a, const Candidate& b) {
    return a.score != b.score ? a.score > b.score : a.token < b.token;
  }

  LAMINA_LAZY std::int64_t draw() {
    const Candidate best = *std::min_element(candidates_.begin(), candidates_.end(), is_likelier);
    if (options_.temperature == 0) return best.token;
    if (options_.top_k > 0 && options_.top_k < std::ssize(candidates_)) {
      std::partial_sort(candidates_.begin(), candidates_.begin() + options_.top_k,
                        candidates_.end(), is_likelier);
      candidates_.resize(detail::to_size(options_.top_k));
    }
    double total = 0;
    for (Candidate& each : candidates_) {
      total += each.score = std::exp((each.score - best.score) / options_.temperature);
    }
    if (options_.top_p < 1) total = keep_nucleus(total);
    double left = total * detail::unit_interval(detail::block_of(stream_, draws_++)[0]);
    for (const Candidate& each : candidates_) {
      left -= each.score;
      if (left < 0) return each.token;
    }
    return best.token;
  }

  // Keeps the candidates that top-p allows, and returns the sum of their scores.
  LAMINA_LAZY double keep_nucleus(double total) {
    // All the scores below this add up to less than what top-p leaves out, so they need no sorting.
    const double least = (1 - options_.top_p) * total / static_cast<double>(candidates_.size());
    std::erase_if(candidates_, [&](const Candidate& each) { return each.score < least; });
    std::sort(candidates_.begin(), candidates_.end(), is_likelier);
    double kept = 0;
    std::size_t count = 0;
    while (count < candidates_.size() && kept < options_.top_p * total) {
      kept += candidates_[count++].score;
    }
    candidates_.resize(count);
    return kept;
  }

  SamplingOptions options_;
  detail::RandomStream stream_;
  Index draws_ = 0;
  std::vector<Candidate> candidates_;
};

}  // namespace lamina::inline LAMINA_ISA
