// Defines `FunctionLoss`, which makes a loss of an ordinary function. It only holds the function.
// The trainer traces that, and runs the result (see train/step/function_loss_set.hpp).
#pragma once

#include <concepts>
#include <string_view>

#include "lamina/losses/loss.hpp"

namespace lamina::inline LAMINA_ISA {

/// Makes a loss of a function of traced values, which is called as `function(outputs, target)`, or
/// as `function(outputs)` if it takes no target. Several outputs or targets come as a `std::tuple`.
/// The function returns real values, usually one for each sample or element, and the loss is their
/// mean. An output that the result does not depend on gets no gradient. If a data set's target is
/// padded, the mean leaves out the values at its padded positions.
///
/// The trainer calls the function when it first needs the loss, and not in each step, so whatever
/// the function has captured is a constant. That call throws if the function has parameters.
template <std::copy_constructible F>
struct FunctionLoss {
  F function;

 private:
  friend detail::PartAccess;

  static constexpr std::string_view name = "FunctionLoss";
};

template <class F>
FunctionLoss(F) -> FunctionLoss<F>;

template <class F>
inline constexpr bool detail::is_function_loss<FunctionLoss<F>> = true;

}  // namespace lamina::inline LAMINA_ISA
