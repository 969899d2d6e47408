// Defines `MultiMarginLoss`, the multi-class hinge loss. The public struct holds the settings, and
// its `Scorer` (see loss.hpp) checks them and runs the kernel in backend/classification.hpp.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <string_view>
#include <vector>

#include "lamina/backend/classification_kernels.hpp"
#include "lamina/losses/classes.hpp"

namespace lamina::inline LAMINA_ISA {

/// Computes the mean of a hinge loss over the samples. For one sample, it sums max(0, margin -
/// x[label] + x[class])^p over the classes other than the label, and multiplies that by
/// weight[label] / classes. Throws if a label is not one of the classes, or if a setting is out of
/// range.
struct MultiMarginLoss {
  /// The exponent must be 1 or 2.
  int p = 1;
  double margin = 1;
  /// This holds a weight for each class, or is empty.
  std::vector<double> weight{};

  LossSum compute(const auto& context) const { return detail::score_once(*this, context); }

 private:
  friend detail::PartAccess;

  static constexpr std::string_view name = "MultiMarginLoss";
  void fields(auto&& keep) {
    keep("p", p);
    keep("margin", margin);
    keep("weight", weight);
  }

  template <concepts::Shape Prediction, detail::Field Target>
  static constexpr auto requirements() {
    constexpr bool labelled = std::same_as<Target, Of<std::int64_t, Shape<>>>;
    return LAMINA_NEEDS(Prediction::rank == 1,
                        "MultiMarginLoss needs a prediction with one axis, of a score a class") &&
           LAMINA_NEEDS(labelled, "MultiMarginLoss needs Labels: one std::int64_t a sample");
  }
};

template <concepts::Device D, concepts::Scalar T>
struct detail::Scorer<MultiMarginLoss, D, T> {
  explicit Scorer(const MultiMarginLoss& loss)
      : weights_("MultiMarginLoss's weight", loss.weight),
        margin_(static_cast<T>(loss.margin)),
        squared_(loss.p == 2) {
    if (loss.p != 1 && loss.p != 2) fail("MultiMarginLoss needs a p of 1 or 2, not ", loss.p);
    if (!std::isfinite(margin_)) fail("MultiMarginLoss needs a finite margin, not ", loss.margin);
  }

  void score(Queue<D> queue, const auto& context, Score* result) const {
    const auto x = context.prediction();
    const Logits<T, std::int64_t> logits{.slices = {.outer = x.extent(0), .length = x.extent(1)},
                                         .x = x.data(),
                                         .targets = context.target().data(),
                                         .gradient = context.gradient().data(),
                                         .weights = weights_.checked_data(x.extent(1))};
    Classification<D, T>::multi_margin(queue, {logits, margin_, squared_}, result);
  }

 private:
  ClassWeights<D, T> weights_;
  T margin_;
  bool squared_;
};

}  // namespace lamina::inline LAMINA_ISA
