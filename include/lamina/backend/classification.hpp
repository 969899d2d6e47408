// Declares the backend interface for the losses that compare logits with labels: cross entropy and
// the multi-class margin loss. The maths that the devices share is here, and
// classification_kernels.hpp includes the implementations.
//
// A slice is the logits of one prediction, with one for each class. A sample has one slice, or
// several if it has a label for each pixel or time step.
#pragma once

#include <concepts>
#include <cstdint>

#include "lamina/backend/scoring.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The loss and the accuracy counts of some slices, which are added up to make a `Score`.
struct Subtotal {
  double loss = 0;
  double weight = 0;
  Index correct = 0;
  Index classified = 0;
  // `bad_slice` is the first slice whose label is not a valid class, or -1 if there is none.
  Index bad_slice = -1;

  LAMINA_HOST_DEVICE friend Subtotal operator+(Subtotal a, Subtotal b) {
    const bool earlier = b.bad_slice >= 0 && (a.bad_slice < 0 || b.bad_slice < a.bad_slice);
    return {a.loss + b.loss, a.weight + b.weight, a.correct + b.correct,
            a.classified + b.classified, earlier ? b.bad_slice : a.bad_slice};
  }
};

// A batch of logits and their targets. An integer `Target` is a label for each slice. A real one is
// a soft target, which has a probability for each logit.
template <concepts::Scalar T, concepts::Element Target>
struct Logits {
  static constexpr bool soft = concepts::Scalar<Target>;

  AxisSlices slices;
  const T* x = nullptr;
  const Target* targets = nullptr;
  // The gradient of the summed loss with respect to x is written here.
  T* gradient = nullptr;
  // `weights` has a weight for each class. If it is null, every weight is 1.
  const T* weights = nullptr;
  LabelPlaces places{};

  LAMINA_HOST_DEVICE bool is_class(Index label) const {
    return label >= 0 && label < slices.length;
  }
  LAMINA_HOST_DEVICE T weight(Index label) const { return weights == nullptr ? 1 : weights[label]; }

  // Returns the subtotal of one slice. `hit` says whether its prediction was correct.
  LAMINA_HOST_DEVICE Subtotal subtotal(Index slice, double loss, bool hit) const {
    if constexpr (!soft) {
      if (!is_class(targets[slice])) return {.bad_slice = slice};
    }
    return {.loss = loss, .weight = 1, .correct = hit ? 1 : 0, .classified = 1};
  }

  // Converts the subtotal of the whole batch to a `Score`, and locates any invalid label.
  LAMINA_HOST_DEVICE Score score(Subtotal all) const {
    Score result{.loss = all.loss,
                 .weight = all.weight,
                 .correct = all.correct,
                 .classified = all.classified,
                 .classes = slices.length,
                 .places = places};
    if constexpr (!soft) {
      if (all.bad_slice >= 0) {
        result.bad_sample = all.bad_slice / places.count;
        result.bad_position = all.bad_slice % places.count;
        result.bad_label = targets[all.bad_slice];
      }
    }
    return result;
  }
};

// Cross entropy, including the softmax. Labels, soft targets, label smoothing and class weights all
// reduce to one weighted target probability q for each class, so a single kernel serves them all.
//
// A slice's loss is -sum(q log(softmax(x))), where a class with q = 0 adds nothing even if its
// logit is minus infinity. The gradient is sum(q) softmax(x) - q. `logits.gradient` may be null, or
// may be the same array as the logits.
template <concepts::Scalar T, concepts::Element Target>
struct CrossEntropy {
  Logits<T, Target> logits;
  std::int64_t ignore_index = -100;
  // Label smoothing turns a target probability p into p * kept + spread.
  T kept = 1;
  T spread = 0;

  // Returns q for a class with this target probability and weight.
  template <Lanes V>
  LAMINA_INLINE LAMINA_HOST_DEVICE V weighted_target(V probability, V weight) const {
    return (probability * V(kept) + V(spread)) * weight;
  }

  // Returns whether a slice contributes to the loss. One whose label is ignored or invalid does
  // not, and its gradient is zero.
  LAMINA_HOST_DEVICE bool counts([[maybe_unused]] Index slice) const {
    if constexpr (Logits<T, Target>::soft) {
      return true;
    } else {
      return logits.targets[slice] != ignore_index && logits.is_class(logits.targets[slice]);
    }
  }

  // As in PyTorch, the mean loss is divided by the sum of the labels' class weights, or for soft
  // targets by the number of slices.
  LAMINA_HOST_DEVICE Subtotal subtotal(Index slice, double loss, bool hit) const {
    Subtotal result = logits.subtotal(slice, loss, hit);
    if constexpr (!Logits<T, Target>::soft) {
      if (logits.targets[slice] == ignore_index) return {};
      if (result.bad_slice < 0) result.weight = logits.weight(logits.targets[slice]);
    }
    return result;
  }
};

// The multi-class margin loss. A slice's loss is weight[label] / classes times the sum, over the
// other classes, of max(0, margin - x[label] + x)^p, where p is 2 if `squared` and otherwise 1.
// Each slice must be contiguous, and the gradient must not be the same array as the logits.
template <concepts::Scalar T>
struct MultiMargin {
  Logits<T, std::int64_t> logits;
  T margin = 1;
  bool squared = false;

  // Returns the factor that multiplies the sum of a slice's penalties.
  LAMINA_HOST_DEVICE T share(Index label) const {
    return logits.weight(label) / static_cast<T>(logits.slices.length);
  }

  // Returns one class's term of that sum, where `lead` is x[label] - x.
  template <Lanes V>
  LAMINA_INLINE LAMINA_HOST_DEVICE V penalty(V lead) const {
    const V shortfall = maximum(V(margin) - lead, V(0));
    return squared ? shortfall * shortfall : shortfall;
  }
  // Returns the derivative of `penalty` with respect to the other class's logit x.
  template <Lanes V>
  LAMINA_INLINE LAMINA_HOST_DEVICE V penalty_derivative(V lead) const {
    const V shortfall = V(margin) - lead;
    return where(V(0) < shortfall, squared ? shortfall + shortfall : V(1), V(0));
  }

  LAMINA_HOST_DEVICE Subtotal subtotal(Index slice, double loss, bool hit) const {
    return logits.subtotal(slice, loss, hit);
  }
};

// A row, which is a contiguous slice, counts as short if it has at most this many classes.
inline constexpr Index few_classes = 16;

// A SliceKind is what the caller of `cross_entropy` promises about the slices, so that only the
// kernels which can run are compiled. Only labels, and not soft targets, may promise `short_rows`.
enum class SliceKind : std::uint8_t {
  short_rows,
  // These are contiguous, and either are not short or have soft targets.
  rows,
  any,
};

// Each device specialises this with cross_entropy<Slices>(queue, loss, score) and
// multi_margin(queue, loss, score), which write the score and the gradient.
//
// The predicted class is the first of a slice's largest logits. A slice with a NaN predicts
// nothing.
template <concepts::Device D, concepts::Scalar T>
struct Classification;

}  // namespace lamina::inline LAMINA_ISA::detail
