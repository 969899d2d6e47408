// Turns a generic function of a prediction and a target into a loss. Nobody writes the derivative:
// the function is run on dual numbers (core/dual.hpp), which carry a derivative along with each
// value. Users reach this through `ElementwiseLoss`, and the losses in robust.hpp use it too.
#pragma once

#include <string_view>

#include "lamina/core/dual.hpp"
#include "lamina/core/platform/compiler.hpp"
#include "lamina/losses/element_sums.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// This kernel returns the function's value, and writes its derivative with respect to the
// prediction. `V` is a number or a SIMD vector.
template <class Function>
struct LossAndDerivative {
  Function function;

  template <Lanes V>
  LAMINA_FLATTEN LAMINA_HOST_DEVICE V operator()(V& gradient, V prediction, V target) const {
    const Dual<V> loss = function(Dual<V>(prediction, V(1)), Dual<V>(target, V(0)));
    gradient = loss.derivative();
    return loss.value();
  }
};

// Sums the function over a batch on the device, and writes the gradient. It is the base of the
// `Scorer` (see loss.hpp) of each loss that is defined by such a function.
template <class Function, concepts::Device D>
class FunctionScorer {
 public:
  FunctionScorer(std::string_view name, const Function& function) : name_(name), kernel_{function} {
    validate_part(function);
  }

  void score(Queue<D> queue, const auto& context, Score* result) const {
    check_same_extents(name_, context);
    sum_losses(queue, context, kernel_, result);
  }

 private:
  std::string_view name_;
  LossAndDerivative<Function> kernel_;
};

}  // namespace detail

/// Computes the mean of function(prediction, target) over all elements, and differentiates it
/// automatically. `Function` needs a generic `operator()(auto prediction, auto target) const`,
/// which must be marked `LAMINA_HOST_DEVICE` to run on a GPU. If it has `validate()`, a trainer's
/// constructor calls that. If it has `name` and `fields`, a checkpoint stores them.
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

  template <concepts::Shape Prediction, detail::Field Target>
  static constexpr auto requirements() {
    using Number = detail::Dual<float>;
    constexpr bool usable = detail::Differentiable<Function, Number, Number>;
    constexpr bool same_shape = detail::may_equal<Prediction, Target>;
    return LAMINA_NEEDS(usable,
                        "ElementwiseLoss needs a plain struct with a generic "
                        "operator()(auto prediction, auto target) const") &&
           LAMINA_NEEDS(same_shape,
                        "ElementwiseLoss needs a target with the prediction's shape and scalar");
  }
};

template <class Function>
ElementwiseLoss(Function) -> ElementwiseLoss<Function>;

template <class F, concepts::Device D, concepts::Scalar T>
struct detail::Scorer<ElementwiseLoss<F>, D, T> : FunctionScorer<F, D> {
  explicit Scorer(const ElementwiseLoss<F>& loss)
      : FunctionScorer<F, D>("ElementwiseLoss", loss.function) {}
};

}  // namespace lamina::inline LAMINA_ISA
