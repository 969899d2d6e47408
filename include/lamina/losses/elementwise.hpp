// Losses that are one generic function, with no derivative written for it.
#pragma once

#include <concepts>
#include <string_view>

#include "lamina/core/dual.hpp"
#include "lamina/core/platform/compiler.hpp"
#include "lamina/losses/loss.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

template <class Function>
struct LossAndSlope {
  Function function;

  template <Lanes V>
  LAMINA_FLATTEN LAMINA_HOST_DEVICE V operator()(V& gradient, V prediction, V target) const {
    const Dual<V> loss = function(Dual<V>(prediction, V(1)), Dual<V>(target, V(0)));
    gradient = loss.slope();
    return loss.value();
  }
};

// The Scorer of the mean of a function.
template <class Function, concepts::Device D>
class FunctionScorer {
 public:
  explicit FunctionScorer(const Function& function) : each_{function} { validate_part(function); }

  void score(Queue<D> queue, const auto& context, Score* result) const {
    Summation<D>::sum_of(queue, context.prediction().size(), each_, result,
                         context.gradient().data(), context.prediction().data(),
                         context.target().data());
  }

 private:
  LossAndSlope<Function> each_;
};

}  // namespace detail

/// The mean of function(prediction, target) over every element. `Function` has a generic
/// `operator()(auto prediction, auto target) const`, which is `LAMINA_HOST_DEVICE` for a GPU. The
/// derivative follows from it. If it has `validate()`, a trainer calls that when it is made, and a
/// checkpoint keeps its `name` and `fields`.
template <class Function>
struct ElementwiseLoss {
  Function function{};

  LossSum compute(const auto& context) const { return detail::score_once(*this, context); }

 private:
  friend detail::PartAccess;

  static constexpr std::string_view name = detail::name_of<Function>("your own");

  void fields([[maybe_unused]] auto&& keep) {
    if constexpr (requires { detail::PartAccess::fields(function, keep); }) {
      detail::PartAccess::fields(function, keep);
    }
  }

  template <concepts::StaticShape Prediction, detail::Field Target>
  static constexpr auto requirements() {
    using Number = detail::Dual<float>;
    constexpr bool usable = detail::Differentiable<Function, Number, Number>;
    constexpr bool alike = std::same_as<Prediction, Target>;
    return LAMINA_NEEDS(usable,
                        "ElementwiseLoss needs a plain struct with a generic "
                        "operator()(auto prediction, auto target) const") &&
           LAMINA_NEEDS(alike,
                        "ElementwiseLoss needs a target with the prediction's shape and scalar");
  }
};

template <class Function>
ElementwiseLoss(Function) -> ElementwiseLoss<Function>;

// Here Clang 14 would take a parameter named Function for detail::Function.
template <class F, concepts::Device D, concepts::Scalar T>
struct detail::Scorer<ElementwiseLoss<F>, D, T> : FunctionScorer<F, D> {
  explicit Scorer(const ElementwiseLoss<F>& loss) : FunctionScorer<F, D>(loss.function) {}
};

}  // namespace lamina::inline LAMINA_ISA
