// Traces the function of a `FunctionLoss` into a graph of its own, whose inputs are the model's
// outputs, the targets, and then the masks of any padded targets (data/padding.hpp).
// traced_loss.hpp plans and runs that graph.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <span>
#include <vector>

#include "lamina/data/padding.hpp"
#include "lamina/trace/tracer.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Says how a traced loss treats the padding of a batch.
struct MaskedResult {
  LossPadding padding{};
  // This is the position of the target whose mask the losses are multiplied by, if there is one.
  std::size_t target = no_value;
};

// A user's function, with the types of its arguments erased.
struct LossFunction {
  const void* function = nullptr;
  // Calls the function with a traced value for each of the `inputs`, and returns its result.
  trace::Handle (*call)(const void* function, const trace::Handle* inputs) = nullptr;
  std::span<const ValueType> inputs{};
  // This many of the inputs are outputs of the model.
  std::size_t predictions = 0;
  // If the inputs are logits and their labels, this is the axis of the classes. Otherwise it is 0.
  int class_axis = 0;
  // This is true if each target with a dynamic extent has a mask.
  bool masked = false;
  // These two are set only if an input has a dynamic extent, so that no other program compiles
  // them.
  void (*size_inputs)(OpGraphWriter& writer, const LossFunction& loss) = nullptr;
  trace::Term (*mask_padding)(trace::Term losses, const LossFunction& loss,
                              MaskedResult& result) = nullptr;
};

namespace trace {

// Returns a matrix that has a row for each sample, and the same mean as x. If the elements of x
// cannot be divided among the samples, each row is just that mean.
LAMINA_LAZY Term rows_of_samples(Term x) {
  const SymInt size = product(x.extents());
  if (!size.is_per_sample()) {
    return expand(reshape(mean(x, all_axes(x.rank())), {1, 1}), {SymInt::batch(), 1});
  }
  const int batch_axis = std::countr_zero(batch_axes(x.extents()));
  return reshape(transpose(x, 0, batch_axis), {SymInt::batch(), size.per_sample()});
}

// Returns how many extents a type declares as dynamic. A function can make one of them static, by
// combining it with a static extent.
inline Index declared_dynamic(const ValueType& type) {
  return std::count(type.shape.begin(), type.shape.end(), dynamic);
}

// Gives the inputs' dynamic extents their symbols, and adds the masks to the graph's inputs.
LAMINA_LAZY void size_loss_inputs(OpGraphWriter& writer, const LossFunction& loss) {
  writer.size_inputs();
  OpGraph& graph = writer.graph();
  for (std::size_t i = loss.predictions; loss.masked && i < loss.inputs.size(); ++i) {
    ValueType mask = graph.inputs[i];
    mask.type = graph.scalar;
    if (declared_dynamic(mask) > 0) push_back(graph.inputs, mask);
  }
}

// Returns a target's mask in a shape that broadcasts to these extents. The result does not exist
// unless they have the mask's batch axis and dynamic axes, in order and perhaps flattened.
LAMINA_LAZY Term aligned_mask(Term mask, const ValueType& target, const Extents& extents) {
  if (mask.extents() == extents) return mask;
  Extents kept;
  for (int axis = 0; axis < mask.rank(); ++axis) {
    if (!mask.extent(axis).is_static()) kept.push_back(mask.extent(axis));
  }
  if (kept.rank <= declared_dynamic(target)) return {};
  Extents aligned = extents;
  int used = 0;
  for (int axis = 0; axis < extents.rank; ++axis) {
    aligned[axis] = 1;
    if (extents[axis].is_static()) continue;
    while (used < kept.rank && aligned[axis] != extents[axis]) {
      aligned[axis] = aligned[axis] * kept[used++];
    }
    if (aligned[axis] != extents[axis]) return {};
  }
  if (used < kept.rank) return {};
  // A mask is constant along the axes that are never padded.
  for (int axis = 0; axis < mask.rank(); ++axis) {
    if (mask.extent(axis).is_static()) mask = slice(mask, axis, 0, 1);
  }
  return reshape(mask, aligned);
}

// Returns whether a function may count the padding of a target that has no mask in its result.
// Ignored labels add nothing to a sum, but they count in a mean along their axis.
LAMINA_LAZY bool may_count_padding(const TermGraph& terms, Term target, const ValueType& type) {
  Index symbolic = 0;
  for (const SymInt& extent : target.extents()) symbolic += extent.has_symbols() ? 1 : 0;
  bool counts = type.type != DType::i64 || symbolic < declared_dynamic(type);
  for (TermId id = 0; id < terms.size(); ++id) {
    counts = counts ||
             (terms[id].primitive == Primitive::batch_count && terms[id].with.start.has_symbols());
  }
  return counts;
}

// Returns the losses with zeros at the padding, if they have one for each position of a padded
// target. It fills in `result`, which refuses any padding that would still count.
LAMINA_LAZY Term mask_padding(Term losses, const LossFunction& loss, MaskedResult& result) {
  Tracer& tracer = Tracer::current("FunctionLoss");
  result = MaskedResult{};
  std::size_t next_mask = loss.inputs.size();
  for (std::size_t i = loss.predictions; i < loss.inputs.size(); ++i) {
    TargetPadding& rule = result.padding.targets.emplace_back();
    rule.label = losses.graph->ignored_label;
    if (!loss.masked || declared_dynamic(loss.inputs[i]) == 0) continue;
    const Term mask =
        aligned_mask(detach(tracer.term_at(next_mask++)), loss.inputs[i], losses.extents());
    if (mask.exists() && result.target == no_value) {
      result.target = i - loss.predictions;
      losses = where(mask > 0, losses, 0);
    } else if (!mask.exists() &&
               may_count_padding(*losses.graph, tracer.term_at(i), loss.inputs[i])) {
      rule.refusal =
          "the FunctionLoss would count the padding. Have it return a value for each position of "
          "the target, or have the data set's pad_values() give the targets a value that it skips";
    }
  }
  if (result.target == no_value && product(losses.extents()).has_symbols()) {
    result.padding.refusal =
        "the mean of the FunctionLoss would count the padding, since its result does not have the "
        "positions of a target. Give the data set such a target, or use a mask to return one "
        "value for each sample";
  }
  return losses;
}

// Returns two terms that are 1 for each label that is predicted correctly, and for each label that
// counts. One that is not a class does not count, since a loss must have ignored it. Nor does
// the padding, if the `mask` exists.
LAMINA_LAZY std::array<Term, 2> count_hits(Term logits, Term labels, Term mask, int axis) {
  if (mask.exists()) labels = where(mask > 0, labels, -1);
  const Term best = reshape(reduce(ReductionOp::argmax, logits, only_axis(axis)), labels.extents());
  const auto classes = static_cast<double>(logits.extent(axis).constant);
  return {cast(equal(best, labels), ElementType::real),
          cast(both(labels >= 0, labels < classes), ElementType::real)};
}

// Returns whether the labels have the extents of the logits without this axis.
inline bool labels_match(Term logits, Term labels, int axis) {
  Extents extents = logits.extents();
  extents.erase(axis);
  return extents == labels.extents();
}

// Traces a loss. The graph's output is the matrix of losses. In evaluation mode, the two results of
// `count_hits` follow it if the loss is a classifier's.
LAMINA_LAZY void write_loss(OpGraphWriter& writer, const LossFunction& loss,
                            const TraceBackend& backend, MaskedResult& masking) {
  static constexpr LayerInfo marker{.name = "FunctionLoss",
                                    .output = {},
                                    .parameters = {},
                                    .traits = {.kind = Kind::identity},
                                    .built_in = true,
                                    .origin = NodeOrigin::traced_layer};
  OpGraph& graph = writer.graph();
  for (const ValueType& input : loss.inputs) push_back(graph.inputs, input);
  if (loss.size_inputs != nullptr) loss.size_inputs(writer, loss);
  const Tracer::Scope scope{writer, backend};
  Tracer& tracer = Tracer::current("FunctionLoss");
  std::vector<Handle> inputs;
  for (std::size_t i = 0; i < loss.inputs.size(); ++i) {
    const Term input = tracer.term_at(i);
    push_back(inputs, tracer.handle_of(i < loss.predictions ? input : detach(input)));
  }
  const Handle result = loss.call(loss.function, inputs.data());
  if (!graph.directory.entries.empty()) {
    fail(
        "a FunctionLoss cannot have parameters or buffers, since a trainer updates and saves only ",
        "the model's. Move \"", graph.directory.entries[0].name,
        "\" into the model's forward, and return what the loss needs as an output");
  }
  std::vector<std::size_t> outputs;
  Term losses = Tracer::current("FunctionLoss").term_of(result);
  if (loss.mask_padding != nullptr) losses = loss.mask_padding(losses, loss, masking);
  push_back(outputs, rows_of_samples(losses).id);
  if (loss.class_axis > 0 && labels_match(tracer.term_at(0), tracer.term_at(1), loss.class_axis)) {
    const Term mask = graph.inputs.size() > 2 ? tracer.term_at(2) : Term{};
    for (const Term count :
         count_hits(tracer.term_at(0), tracer.term_at(1), mask, loss.class_axis)) {
      push_back(outputs, count.id);
    }
  }
  scope.finish(marker, {}, outputs);
  writer.finish(outputs);
  while (graph.outputs.size() > 1) graph.outputs.pop_back();
}

}  // namespace trace
}  // namespace lamina::inline LAMINA_ISA::detail
