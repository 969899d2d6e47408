// Says how each kind of loss wants the targets of a ragged data set to be padded, so that no padded
// position counts. data/padding.hpp follows these rules. A `FunctionLoss` finds its own when it is
// traced (loss_graph.hpp).
#pragma once

#include <concepts>
#include <cstdint>

#include "lamina/data/padding.hpp"
#include "lamina/losses/loss.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Returns the rule for the target of a loss that has a `compute`. `Target` is an `Of`.
template <Field Target, class L>
TargetPadding padding_for([[maybe_unused]] const L& loss) {
  constexpr bool labels = std::same_as<typename Target::Element, std::int64_t>;
  constexpr bool ignores = requires { std::int64_t{loss.ignore_index}; };
  if constexpr (labels && ignores) {
    return TargetPadding{.label = loss.ignore_index, .is_final = true};
  } else if constexpr (ScoredOnDevice<L> && ignores) {
    return TargetPadding{.is_final = true,
                         .refusal =
                             "CrossEntropyLoss would count the padding of probabilities. Use "
                             "labels, or a FunctionLoss that calls cross_entropy"};
  } else if constexpr (ScoredOnDevice<L> || labels) {
    return TargetPadding{};
  } else {
    return TargetPadding{.refusal =
                             "a loss with its own compute would count the padding. Have the data "
                             "set's pad_values() give the targets a value that the loss skips"};
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
