// Defines `Losses`, which gives a model with several outputs one loss for each. It only holds the
// losses and their weights, and the trainer evaluates them.
#pragma once

#include <tuple>
#include <utility>

#include "lamina/losses/loss.hpp"

namespace lamina::inline LAMINA_ISA {

/// Gives one of the losses in `Losses` a weight, by which its mean is multiplied.
template <concepts::Loss L>
struct Weighted {
  L loss;
  double weight = 1;
};

template <concepts::Loss L, class Number>
Weighted(L, Number) -> Weighted<L>;

namespace detail {

// Gives a loss the weight 1, unless it has a weight already.
template <concepts::Loss L>
Weighted<L> weighted(L loss) {
  return {std::move(loss)};
}
template <concepts::Loss L>
Weighted<L> weighted(Weighted<L> loss) {
  return loss;
}

// This is the type of the loss in an argument of `Losses`, without any `Weighted` around it.
template <class Term>
using LossIn = decltype(weighted(std::declval<Term>()).loss);

// Lets the library read the private tuple of a `Losses`.
struct LossTerms {
  static const auto& of(const auto& losses) { return losses.terms_; }
};

}  // namespace detail

/// Holds one loss for each of a model's outputs, as in `Losses{CrossEntropyLoss{},
/// Weighted{MSELoss{}, 0.3}}`. Training minimises the weighted sum of their means. The targets are
/// a tuple, with one for each output. That of a `FunctionLoss` which takes none may be left out.
template <concepts::Loss... L>
class Losses {
 public:
  explicit Losses(auto... losses)
    requires(sizeof...(losses) == sizeof...(L) && sizeof...(L) > 1)
      : terms_{detail::weighted(std::move(losses))...} {}

 private:
  friend detail::LossTerms;

  std::tuple<Weighted<L>...> terms_;
};

template <class First, class Second, class... Rest>
Losses(First, Second, Rest...)
    -> Losses<detail::LossIn<First>, detail::LossIn<Second>, detail::LossIn<Rest>...>;

namespace detail {

// This is true if `T` is a `Losses`.
template <class T>
inline constexpr bool is_loss_list = false;
template <class... L>
inline constexpr bool is_loss_list<Losses<L...>> = true;

template <class... L>
inline constexpr bool is_per_sample<Losses<L...>> = (is_per_sample<L> && ...);

// An objective is what a trainer minimises: either one loss or a `Losses`.
template <class T>
concept Objective = concepts::Loss<T> || is_loss_list<T>;

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
