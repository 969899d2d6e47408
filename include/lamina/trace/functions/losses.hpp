// Defines the losses that are functions, for traced values and for tensors. None of them reduces
// its result, as with PyTorch's `reduction="none"`, and none broadcasts. graph/losses.hpp has the
// formulas.
#pragma once

#include <cstdint>

#include "lamina/trace/functions/axes.hpp"
#include "lamina/trace/graph/losses.hpp"

namespace lamina::inline LAMINA_ISA {

/// These are the options of `cross_entropy`.
struct CrossEntropyOptions {
  /// A label with this value has a loss of 0, and gives no gradient.
  std::int64_t ignore_index = -100;
  /// This share of the target, from 0 to 1, is spread evenly over all the classes.
  double label_smoothing = 0;
};

/// These are the options of `kl_div`.
struct KlDivOptions {
  /// Says that the target holds the logarithms of its probabilities.
  bool log_target = false;
};

namespace detail::trace {

// Returns whether two shapes can be equal.
constexpr bool can_be_equal(bool is_traced, const AxisList<Index>& a, const AxisList<Index>& b) {
  bool same = a.rank == b.rank;
  for (int axis = 0; same && axis < a.rank; ++axis) {
    same = extents_agree(is_traced && axis == 0, a[axis], b[axis]);
  }
  return same;
}

// This describes a loss that compares each element with its target.
struct ElementwiseLossCall {
  const char* name;
  Term (*function)(Term, Term);

  template <Operand X, Operand Target>
  static constexpr auto requirements() {
    constexpr bool same_shape =
        can_be_equal(AnyTraced<X, Target>, signature_of<X>.shape, signature_of<Target>.shape);
    return LAMINA_NEEDS(same_shape, "this loss needs a target with the shape of its input") &&
           LAMINA_NEEDS(signature_of<X>.is_real() && signature_of<Target>.is_real(),
                        "this loss needs real numbers; convert with cast<float>");
  }

  static constexpr Signature result(const Signature& x, const Signature& /*target*/) { return x; }

  Term operator()(Term x, Term target) const { return function(x, target); }
};

struct CrossEntropyCall {
  static constexpr const char* name = "cross_entropy";
  CrossEntropyOptions options;

  template <Operand X, Operand Target>
  static constexpr auto requirements() {
    constexpr Signature x = signature_of<X>;
    constexpr Signature target = signature_of<Target>;
    constexpr bool fits = can_be_equal(AnyTraced<X, Target>, target.shape,
                                       target.is_real() ? x.shape : result(x, target).shape);
    constexpr bool has_classes = x.rank() >= 2 && x.is_real();
    constexpr bool is_usable = fits && target.type != ElementType::boolean;
    return LAMINA_NEEDS(has_classes,
                        "cross_entropy needs real logits with the classes on axis 1") &&
           LAMINA_NEEDS(is_usable,
                        "cross_entropy needs integer labels with the logits' shape less axis 1, or "
                        "real probabilities with the logits' shape");
  }

  static constexpr Signature result(Signature x, const Signature& /*target*/) {
    if (x.rank() >= 2) x.shape.erase(1);
    return x;
  }

  LAMINA_ONE_COPY Term operator()(Term x, Term target) const {
    const double smoothing = options.label_smoothing;
    if (!(smoothing >= 0 && smoothing <= 1)) {
      fail("cross_entropy needs a label_smoothing from 0 to 1, but got ", smoothing);
    }
    if (target.type() != ElementType::real) {
      return cross_entropy_of_labels(x, target, options.ignore_index, smoothing);
    }
    if (options.ignore_index >= 0) {
      fail("cross_entropy can use an ignore_index only with labels, but got probabilities");
    }
    return cross_entropy_of_probabilities(x, target, smoothing);
  }
};

}  // namespace detail::trace

/// Returns the cross-entropy of the softmax over axis 1, and drops that axis. The target holds
/// integer labels, or a probability for each class. Throws if a label is out of range and is not
/// the `ignore_index`. An ignored label gives 0, which still counts in a later mean.
template <detail::trace::Array X, detail::trace::Array Target>
detail::trace::Result<detail::trace::CrossEntropyCall, X, Target> cross_entropy(
    const X& logits, const Target& target, CrossEntropyOptions options = {}) {
  return call(detail::trace::CrossEntropyCall{options}, logits, target);
}

/// Returns the cross-entropy between sigmoid(x) and the target's probability, for each element. No
/// finite logit overflows.
template <detail::trace::Array X, detail::trace::Array Target>
detail::trace::Result<detail::trace::ElementwiseLossCall, X, Target>
binary_cross_entropy_with_logits(const X& logits, const Target& target) {
  return call(detail::trace::ElementwiseLossCall{"binary_cross_entropy_with_logits",
                                                 detail::trace::binary_cross_entropy_with_logits},
              logits, target);
}

/// Returns the squared difference of each pair of elements.
template <detail::trace::Array X, detail::trace::Array Target>
detail::trace::Result<detail::trace::ElementwiseLossCall, X, Target> mse_loss(
    const X& x, const Target& target) {
  return call(detail::trace::ElementwiseLossCall{"mse_loss", detail::trace::mse_loss}, x, target);
}

/// Returns p (log(p) - log_q) for each element, which is 0 where p is. Its sum over the classes is
/// the Kullback-Leibler divergence.
template <detail::trace::Array X, detail::trace::Array Target>
detail::trace::Result<detail::trace::ElementwiseLossCall, X, Target> kl_div(
    const X& log_q, const Target& p, KlDivOptions options = {}) {
  detail::trace::ElementwiseLossCall function{"kl_div", detail::trace::kl_div};
  if (options.log_target) function.function = detail::trace::kl_div_of_logs;
  return call(function, log_q, p);
}

}  // namespace lamina::inline LAMINA_ISA
