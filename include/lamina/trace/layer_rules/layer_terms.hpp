// Gives the rules of this folder the terms that one layer of a network reads: its inputs, its
// parameters and its dropout mask. layer_rules.hpp explains what a rule is.
#pragma once

#include <cstddef>

#include "lamina/trace/tracer.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// The class is a template only so that a program without `grad` does not compile it.
template <int... Lazy>
class BasicLayerTerms {
 public:
  // `value` is the layer's output.
  BasicLayerTerms(BasicTracer<Lazy...>& its_tracer, std::size_t value)
      : tracer(its_tracer), info(*graph().producer_of(value).layer), value_(value) {}

  std::size_t count_inputs() const { return node().sources.size(); }
  Term input(std::size_t i = 0) const { return tracer.term_at(node().sources[i]); }
  Term output() const { return {&tracer.terms(), value_}; }

  // Returns the tensor at this position of the layer's `parameters`, in PyTorch's shape. The term
  // does not exist if an option has switched the tensor off.
  LAMINA_NOINLINE Term tensor(std::size_t i) const {
    const TensorSlice slice = node().slices[i];
    return slice.size > 0 ? tracer.tensor_at(slice.entry) : Term{};
  }

  // Returns a vector of the layer's as `tensor` does, but shaped to broadcast along this axis of
  // the layer's output.
  LAMINA_NOINLINE Term tensor_along(int axis, std::size_t i) const {
    const Term vector = tensor(i);
    if (!vector.exists()) return vector;
    return unsqueeze(vector, all_axes(output().rank()) & ~only_axis(axis));
  }

  Term is_frozen(std::size_t i) const {
    return trace::is_frozen(tracer.terms(), node().slices[i].entry);
  }

  // Returns the factors that the layer's dropout multiplies by, which are all 1 in evaluation mode.
  // They come from applying the layer `dropout` to ones, with this layer's random numbers. The new
  // node also has this layer's path, so that `set_dropout` changes both.
  Term dropout_mask(const LayerInfo& dropout, const Extents& extents) const {
    for (std::size_t value = value_; value < graph().value_count(); ++value) {
      if (graph().producer_of(value).repeats == value_) return tracer.term_at(value);
    }
    const TermId ones = full(tracer.terms(), extents, ElementType::real, 1).id;
    tracer.sync();
    const std::size_t mask = graph().append(dropout, text(node().path), {&ones, 1}, {});
    OpNode& repeat = graph().nodes.back();
    repeat.type.rows = extents[0];
    if (dropout.size_node != nullptr) resize(repeat);
    repeat.stream = node().stream;
    repeat.repeats = value_;
    repeat.dropout = node().dropout;
    return tracer.term_at(mask);
  }

  // The reference is valid only until the next term is added.
  const OpNode& node() const { return graph().producer_of(value_); }

  BasicTracer<Lazy...>& tracer;
  const LayerInfo& info;
  const Definition& definition = info.traits.definition;

 private:
  OpGraph& graph() const { return tracer.writer.graph(); }

  void resize(OpNode& added) const {
    added.layer->size_node(graph(), added);
    graph().symbols->path = &tracer.writer.path();
  }

  std::size_t value_;
};

using LayerTerms = BasicLayerTerms<>;

// Adds a bias if it exists.
LAMINA_LAZY Term with_bias(Term y, Term bias) { return bias.exists() ? y + bias : y; }

}  // namespace lamina::inline LAMINA_ISA::detail::trace
