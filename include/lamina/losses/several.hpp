// Losses for a model with several outputs.
#pragma once

#include <tuple>
#include <utility>

#include "lamina/losses/loss.hpp"

namespace lamina::inline LAMINA_ISA {

/// In `Losses`: a loss whose mean is multiplied by `weight`.
template <concepts::Loss L>
struct Weighted {
  L loss;
  double weight = 1;
};

template <concepts::Loss L, class Number>
Weighted(L, Number) -> Weighted<L>;

namespace detail {

template <concepts::Loss L>
Weighted<L> weighted(L loss) {
  return {std::move(loss)};
}
template <concepts::Loss L>
Weighted<L> weighted(Weighted<L> loss) {
  return loss;
}

template <class Term>
using LossIn = decltype(weighted(std::declval<Term>()).loss);

// The library's way to the tuple in a Losses.
struct LossTerms {
  static const auto& of(const auto& losses) { return losses.terms_; }
};

}  // namespace detail

/// One loss for each output, as in `Losses{CrossEntropyLoss{}, Weighted{MSELoss{}, 0.3}}`. The
/// objective is the weighted sum of their means, and the targets are a tuple.
template <concepts::Loss... L>
class Losses {
 public:
  explicit Losses(auto... each)
    requires(sizeof...(each) == sizeof...(L) && sizeof...(L) > 1)
      : terms_{detail::weighted(std::move(each))...} {}

 private:
  friend detail::LossTerms;

  std::tuple<Weighted<L>...> terms_;
};

template <class First, class Second, class... Rest>
Losses(First, Second, Rest...)
    -> Losses<detail::LossIn<First>, detail::LossIn<Second>, detail::LossIn<Rest>...>;

namespace detail {

template <class T>
inline constexpr bool is_several = false;
template <class... L>
inline constexpr bool is_several<Losses<L...>> = true;

template <class... L>
inline constexpr bool is_per_sample<Losses<L...>> = (is_per_sample<L> && ...);

// What a trainer minimises.
template <class T>
concept Objective = concepts::Loss<T> || is_several<T>;

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
