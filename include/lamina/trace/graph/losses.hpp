// Writes the unreduced losses with terms. The class axis is axis 1. The compiler has checked the
// static extents, so these functions check only what it cannot know.
#pragma once

#include <cstdint>

#include "lamina/trace/graph/primitives.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// Returns the target. Throws unless it has these extents, since a loss never broadcasts.
LAMINA_ONE_COPY inline Term checked_target(Term target, const Extents& extents) {
  if (require_equal(extents, target.extents(), target.graph->function))
    return conform(target, extents);
  fail(target.graph->function, " needs a target of shape ", shape_text(extents), ", but got ",
       shape_text(target.extents()));
}

// Returns the sum of x over the classes, without that axis.
inline Term sum_of_classes(Term x) { return squeeze(sum(x, only_axis(1)), only_axis(1)); }

// Mixes a loss with the cross-entropy against equal probabilities, which is what label smoothing
// does.
LAMINA_ONE_COPY inline Term smoothed(Term loss, Term log_p, double smoothing) {
  if (smoothing == 0) return loss;
  const Term uniform = squeeze(mean(log_p, only_axis(1)), only_axis(1)) * smoothing;
  return smoothing == 1 ? -uniform : loss * (1 - smoothing) - uniform;
}

LAMINA_ONE_COPY inline Term cross_entropy_of_labels(Term logits, Term labels, std::int64_t ignored,
                                                    double smoothing) {
  Extents extents = logits.extents();
  extents.erase(1);
  labels = checked_target(labels, extents);
  labels = cast(labels, ElementType::i64);
  labels.graph->ignored_label = ignored;
  const Term is_ignored = equal(labels, full_of_integer(*labels.graph, {}, labels.type(), ignored));
  const Term classes = check_range(where(is_ignored, 0, labels), logits.extent(1));
  const Term log_p = log_softmax(logits, 1);
  const Term chosen = squeeze(gather(log_p, 1, unsqueeze(classes, only_axis(1))), only_axis(1));
  return where(is_ignored, 0, smoothed(-chosen, log_p, smoothing));
}

LAMINA_ONE_COPY inline Term cross_entropy_of_probabilities(Term logits, Term target,
                                                           double smoothing) {
  target = checked_target(target, logits.extents());
  if (smoothing != 0) {
    const Term share = smoothing / real_count(*logits.graph, logits.extent(1));
    target = target * (1 - smoothing) + share;
  }
  return -sum_of_classes(log_softmax(logits, 1) * target);
}

// This is max(x, 0) - x t + log(1 + exp(-|x|)). Writing the two kinks with one condition makes them
// cancel, so that the derivatives are right at 0 too.
LAMINA_ONE_COPY inline Term binary_cross_entropy_with_logits(Term x, Term target) {
  target = checked_target(target, x.extents());
  const Term negative = x < 0;
  const Term curved = log1p(exp(x * where(negative, 1, -1)));
  return x * (where(negative, 0, 1) - target) + curved;
}

LAMINA_ONE_COPY inline Term mse_loss(Term x, Term target) {
  target = checked_target(target, x.extents());
  return square(x - target);
}

// A target of 0 contributes 0, since that is the limit of p log p.
LAMINA_ONE_COPY inline Term kl_div(Term log_q, Term p) {
  p = checked_target(p, log_q.extents());
  return p * (log(where(equal(p, 0), 1, p)) - log_q);
}

LAMINA_ONE_COPY inline Term kl_div_of_logs(Term log_q, Term log_p) {
  log_p = checked_target(log_p, log_q.extents());
  const Term p = exp(log_p);
  return p * (log_p - log_q);
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
