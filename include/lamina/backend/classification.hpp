// The part of the device seam for the losses that compare logits with labels.
#pragma once

#include <concepts>
#include <cstdint>

#include "lamina/backend/scoring.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// What some lines of logits add to a Score.
struct Subtotal {
  double loss = 0;
  double weight = 0;
  Index correct = 0;
  Index classified = 0;
  Index bad_line = -1;  // the first whose label is no class

  LAMINA_HOST_DEVICE friend Subtotal operator+(Subtotal a, Subtotal b) {
    const bool earlier = b.bad_line >= 0 && (a.bad_line < 0 || b.bad_line < a.bad_line);
    return {a.loss + b.loss, a.weight + b.weight, a.correct + b.correct,
            a.classified + b.classified, earlier ? b.bad_line : a.bad_line};
  }
};

// A line has a logit for each class. Its target is a label, or a probability for each class.
template <concepts::Scalar T, concepts::Element Target>
struct Logits {
  static constexpr bool soft = concepts::Scalar<Target>;

  Lines lines;
  const T* x = nullptr;
  const Target* targets = nullptr;
  T* gradient = nullptr;       // of the summed loss
  const T* weights = nullptr;  // of the classes
  LabelPlaces places{};

  LAMINA_HOST_DEVICE bool is_class(Index label) const { return label >= 0 && label < lines.length; }
  LAMINA_HOST_DEVICE T weight(Index label) const { return weights == nullptr ? 1 : weights[label]; }

  LAMINA_HOST_DEVICE Subtotal subtotal(Index line, double loss, bool hit) const {
    if constexpr (!soft) {
      if (!is_class(targets[line])) return {.bad_line = line};
    }
    return {.loss = loss, .weight = 1, .correct = hit ? 1 : 0, .classified = 1};
  }

  LAMINA_HOST_DEVICE Score score(Subtotal all) const {
    Score result{.loss = all.loss,
                 .weight = all.weight,
                 .correct = all.correct,
                 .classified = all.classified,
                 .classes = lines.length,
                 .places = places};
    if constexpr (!soft) {
      if (all.bad_line >= 0) {
        result.bad_sample = all.bad_line / places.count;
        result.bad_position = all.bad_line % places.count;
        result.bad_label = targets[all.bad_line];
      }
    }
    return result;
  }
};

// Each class has a mass q, which is its weight times its smoothed probability. A line's loss is
// -sum(q log(softmax(x))), in which a class of no mass has no part, and its gradient is
// sum(q) softmax(x) - q. The gradient may be null, or overwrite the logits.
template <concepts::Scalar T, concepts::Element Target>
struct CrossEntropy {
  Logits<T, Target> logits;
  std::int64_t ignore_index = -100;
  T kept = 1;    // of a probability, after smoothing
  T spread = 0;  // what smoothing gives to each class

  template <Lanes V>
  LAMINA_INLINE LAMINA_HOST_DEVICE V mass(V probability, V weight) const {
    return (probability * V(kept) + V(spread)) * weight;
  }

  // Whether a line has a loss. The gradient of any other is zero.
  LAMINA_HOST_DEVICE bool counts([[maybe_unused]] Index line) const {
    if constexpr (Logits<T, Target>::soft) {
      return true;
    } else {
      return logits.targets[line] != ignore_index && logits.is_class(logits.targets[line]);
    }
  }

  // As in PyTorch, the mean is over the weights of labels, but over the number of soft targets.
  LAMINA_HOST_DEVICE Subtotal subtotal(Index line, double loss, bool hit) const {
    Subtotal result = logits.subtotal(line, loss, hit);
    if constexpr (!Logits<T, Target>::soft) {
      if (logits.targets[line] == ignore_index) return {};
      if (result.bad_line < 0) result.weight = logits.weight(logits.targets[line]);
    }
    return result;
  }
};

// A line's loss is share(label) times the sum over the other classes of max(0, shortfall)^p, where
// the shortfall is margin - x[label] + x. Lines are contiguous, and the gradient is another array.
template <concepts::Scalar T>
struct MultiMargin {
  Logits<T, std::int64_t> logits;
  T margin = 1;
  bool squared = false;

  LAMINA_HOST_DEVICE T share(Index label) const {
    return logits.weight(label) / static_cast<T>(logits.lines.length);
  }

  // `lead` is x[label] - x.
  template <Lanes V>
  LAMINA_INLINE LAMINA_HOST_DEVICE V penalty(V lead) const {
    const V shortfall = maximum(V(margin) - lead, V(0));
    return squared ? shortfall * shortfall : shortfall;
  }
  template <Lanes V>
  LAMINA_INLINE LAMINA_HOST_DEVICE V slope(V lead) const {
    const V shortfall = V(margin) - lead;
    return where(V(0) < shortfall, squared ? shortfall + shortfall : V(1), V(0));
  }

  LAMINA_HOST_DEVICE Subtotal subtotal(Index line, double loss, bool hit) const {
    return logits.subtotal(line, loss, hit);
  }
};

// cross_entropy<Strided>(queue, loss, score) and multi_margin(queue, loss, score) write the score
// and the gradient. `Strided` must be true if lines.inner is above 1; without it less is compiled.
// The prediction is the first of a line's largest logits, and a line with a NaN has none.
template <concepts::Device D, concepts::Scalar T>
struct Classification;

}  // namespace lamina::inline LAMINA_ISA::detail
