#pragma once

#include <concepts>
#include <cstdint>

#include "lamina/losses/loss.hpp"

namespace lamina {

/// The mean of -log(softmax(logits)[label]). Throws if a label is not one of the classes.
struct CrossEntropyLoss {
  template <concepts::StaticShape Prediction, detail::Field Target>
  static constexpr auto requirements() {
    constexpr bool labelled = std::same_as<Target, Of<std::int64_t, Shape<>>>;
    return LAMINA_NEEDS(Prediction::rank == 1,
                        "CrossEntropyLoss needs a prediction with one axis, of a logit a class") &&
           LAMINA_NEEDS(labelled, "CrossEntropyLoss needs Labels: one std::int64_t a sample");
  }

  template <class Context>
  LossSum compute(const Context& context) const {
    using Kernel = detail::Softmaxes<typename Context::Device, typename Context::Scalar>;
    const auto logits = context.prediction();
    const auto [samples, classes] = logits.extents();
    const detail::Score score =
        Kernel::cross_entropy(context.queue(), {logits.data(), samples, classes},
                              context.target().data(), context.gradient().data());
    if (score.bad_sample >= 0) {
      detail::fail("sample ", context.sample_number(score.bad_sample), " has label ",
                   score.bad_label, ", but the model's classes are 0 to ", classes - 1);
    }
    return {.sum = score.loss,
            .weight = static_cast<double>(samples),
            .correct = static_cast<double>(score.correct),
            .classified = static_cast<double>(samples)};
  }
};

}  // namespace lamina
