// Defines the loss and accuracy that `Trainer::evaluate` returns, and that `fit` reports for each
// epoch.
#pragma once

#include <cmath>
#include <cstddef>
#include <iosfwd>
#include <limits>
#include <vector>

#include "lamina/core/access.hpp"

namespace lamina::inline LAMINA_ISA {

/// Means over samples. A metric for which nothing was counted is NaN, such as the accuracy of a
/// regression.
struct Metrics {
  /// The metrics of one of a model's outputs.
  struct OfOutput {
    double loss = std::numeric_limits<double>::quiet_NaN();
    double accuracy = std::numeric_limits<double>::quiet_NaN();

   private:
    friend detail::PartAccess;

    void fields(auto&& keep) {
      keep("loss", loss);
      keep("accuracy", accuracy);
    }
  };

  double loss = std::numeric_limits<double>::quiet_NaN();
  /// The fraction of samples whose largest logit is that of their label, from 0 to 1.
  double accuracy = std::numeric_limits<double>::quiet_NaN();
  /// The fraction of samples whose label is among the `top_k` largest logits.
  double top_k_accuracy = std::numeric_limits<double>::quiet_NaN();
  /// The metrics of each output if there are several, with each loss before its `Weighted` factor.
  /// `accuracy` is then that of the first output that is a classifier.
  std::vector<OfOutput> outputs{};

 private:
  friend detail::PartAccess;

  void fields(auto&& keep) {
    keep("loss", loss);
    keep("accuracy", accuracy);
    keep("top_k_accuracy", top_k_accuracy);
    keep("outputs", outputs);
  }
};

/// Prints the metrics that were measured, in the stream's format for numbers, as in
/// "loss 0.4413, accuracy 0.844".
template <class CharTraits>
std::basic_ostream<char, CharTraits>& operator<<(std::basic_ostream<char, CharTraits>& out,
                                                 const Metrics& metrics) {
  const auto print = [&](double loss, double accuracy) {
    const bool with_loss = !std::isnan(loss) || std::isnan(accuracy);
    if (with_loss) out << "loss " << loss;
    if (!std::isnan(accuracy)) out << (with_loss ? ", " : "") << "accuracy " << accuracy;
  };
  print(metrics.loss, metrics.accuracy);
  if (!std::isnan(metrics.top_k_accuracy)) out << ", top-k accuracy " << metrics.top_k_accuracy;
  for (std::size_t i = 0; i < metrics.outputs.size(); ++i) {
    out << "; output " << i << ": ";
    print(metrics.outputs[i].loss, metrics.outputs[i].accuracy);
  }
  return out;
}

}  // namespace lamina::inline LAMINA_ISA
