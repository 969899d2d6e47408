// Prepares a network's graph for being computed a few positions at a time (step_graph.hpp).
//
// The "time axis" is the dynamic axis of the first input, and L is its length. A value "varies" if
// it depends on that input or on L. A layer that varies is kept if it treats each position alone,
// or is recurrent, or is the attention function. Any other is written out as terms, and so is a
// convolution along time. What is left to analyse is then a few primitives.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/trace/attention_node.hpp"
#include "lamina/trace/layer_rules/layer_rules.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// A StepKernels has what a step needs from a device and a scalar type.
struct StepKernels {
  const TraceBackend& functions;
  OpFunction append_positions = nullptr;
  // These are the attention function's layers, without a mask and with one of booleans. They are
  // null for a stream, which refuses attention along time.
  const LayerInfo* attention = nullptr;
  const LayerInfo* masked_attention = nullptr;
};

// Writes a convolution as one slice of its padded input for each position in the kernel, and a
// GEMM. The result has the given extents, and its time axis passes through nothing but slices.
LAMINA_LAZY Term convolve_by_slices(const Geometry& g, Term x, Term weight, const Extents& result) {
  for (const int axis : {2, 3}) {
    const WindowAxis& window = axis == 2 ? g.y : g.x;
    const SymInt reach = (result[axis] - 1) * window.stride + window.span();
    const SymInt after = reach - x.extent(axis) - window.padding;
    // With a stride, the last window of a dynamic axis may reach any way into the padding.
    const Index behind = after.is_static() ? (std::max)(after.constant, Index{0}) : window.padding;
    x = pad(x, axis, window.padding, behind);
  }
  std::vector<Term> pieces;
  for (Index i = 0; i < g.y.kernel * g.x.kernel; ++i) {
    const Term rows = slice(x, 2, i / g.x.kernel * g.y.dilation, result[2], g.y.stride);
    const Term read = slice(rows, 3, i % g.x.kernel * g.x.dilation, result[3], g.x.stride);
    push_back(pieces, unflatten(permute(read, {0, 2, 3, 1}), 3, {g.groups, g.group_inputs()}));
  }
  const Term columns = cat(pieces, 4);
  const Term filters =
      reshape(permute(weight, {2, 3, 1, 0}), {g.depth(), g.groups, g.group_outputs()});
  const Term y = transpose(matmul(transpose(columns, 2, 3), transpose(filters, 0, 1)), 2, 3);
  return permute(flatten(y, 3, 4), {0, 3, 1, 2});
}

// The class is a template only so that a program with no Generator does not compile it.
template <int... Lazy>
class WholeGraph {
 public:
  // `owner` is the public class that the errors name.
  WholeGraph(BasicTracer<Lazy...>& its_tracer, const StepKernels& kernels, std::string_view owner)
      : tracer(its_tracer), kernels_(kernels), owner_(owner) {
    graph.append_positions = kernels.append_positions;
    auto needed = vector_of<std::size_t>(graph.value_count());
    for (const std::size_t output : graph.inference_outputs) needed[output] = 1;
    for (std::size_t value = needed.size(); value-- > graph.inputs.size();) {
      if (needed[value] == 0) continue;
      for (const std::size_t source : graph.producer_of(value).sources) needed[source] = 1;
    }
    for (std::size_t value = 0; value < needed.size(); ++value) {
      if (needed[value] != 0 || value < graph.inputs.size()) visit(value, value);
    }
  }

  // Returns the values that the outputs need, so that each comes after what it reads.
  const std::vector<std::size_t>& order() const { return order_; }

  // Returns the value in `order` that stands for `value`.
  std::size_t resolve(std::size_t value) const { return facts_[value].replacement; }

  std::vector<std::size_t> operands_of(std::size_t value) const {
    if (value < graph.inputs.size()) return {};
    std::vector<std::size_t> operands = copy_of(graph.producer_of(value).sources);
    for (std::size_t& operand : operands) operand = resolve(operand);
    return operands;
  }

  bool varies(std::size_t value) const { return facts_[value].varies; }
  // Returns whether a value depends on the contents of the first input.
  bool is_fed(std::size_t value) const { return facts_[value].is_fed; }
  // Returns whether a value has no time axis, and changes as positions are added.
  bool is_summary(std::size_t value) const { return facts_[value].is_summary; }
  bool is_layer(std::size_t value) const {
    return value >= graph.inputs.size() && !graph.producer_of(value).is_function();
  }

  bool is_time(const SymInt& extent) const { return graph.symbols->depends_on(extent, 0); }
  AxisSet time_axes(std::size_t value) const {
    AxisSet axes = 0;
    for (int axis = 0; axis < terms[value].extents.rank; ++axis) {
      if (is_time(terms[value].extents[axis])) axes |= only_axis(axis);
    }
    return axes;
  }

  // Returns the first of the values that lead to this one which is a summary.
  std::size_t summary_behind(std::size_t value) const {
    for (const std::size_t operand : operands_of(value)) {
      if (is_summary(operand)) return summary_behind(operand);
    }
    return value;
  }

  // Throws the error for a model that cannot be computed position by position. It names the layer
  // or the function that `value` comes from.
  [[noreturn]] void refuse(std::size_t value, std::string_view problem) const {
    const std::size_t source = facts_[value].source;
    std::string who = "the input";
    if (source >= graph.inputs.size()) {
      const OpNode& node = graph.producer_of(source);
      who = node.is_function() ? text(terms[source].function) : text(node.layer->name);
      if (!node.path.empty()) append(who, text(" (layer \"", node.path, "\")"));
    }
    fail(owner_, " cannot take this model a few positions at a time, because ", who, ' ', problem);
  }

  BasicTracer<Lazy...>& tracer;
  OpGraph& graph = tracer.writer.graph();
  TermGraph& terms = tracer.terms();
  const SymInt length = graph.symbols->length(0);

 private:
  struct Facts {
    std::size_t replacement = 0;
    // This is the value of the original graph that this one was written for.
    std::size_t source = 0;
    bool varies = false;
    bool is_fed = false;
    bool is_summary = false;
  };

  void visit(std::size_t value, std::size_t source) {
    while (facts_.size() <= value) push_back(facts_, Facts{no_value});
    Facts facts{value, source, value == 0, value == 0};
    for (std::size_t i = 0; value >= graph.inputs.size() && i < sources_of(value).size(); ++i) {
      // A rule may use a parameter's term that nothing else needed.
      const std::size_t operand = sources_of(value)[i];
      if (resolve(operand) == no_value) visit(operand, source);
      facts.varies = facts.varies || varies(resolve(operand));
      facts.is_fed = facts.is_fed || is_fed(resolve(operand));
    }
    facts.varies = facts.varies || time_axes(value) != 0 || is_time(terms[value].with.start);
    facts.is_summary = facts.varies && time_axes(value) == 0 && changes_with_length(value);
    facts_[value] = facts;
    const std::size_t replacement = replacement_for(value);
    facts_[value].replacement = replacement;
    if (replacement == value) push_back(order_, value);
  }

  // The first position of a sequence never changes, and nor does what is computed from it alone.
  bool changes_with_length(std::size_t value) const {
    const TermData& term = terms[value];
    const bool is_first = term.primitive == Primitive::slice && term.with.start == 0 &&
                          term.extents[term.with.axis] == 1;
    bool changes = is_time(term.with.start);
    for (const std::size_t operand : operands_of(value)) {
      changes = changes || is_summary(operand) || (time_axes(operand) != 0 && !is_first);
    }
    return changes;
  }

  const std::vector<std::size_t>& sources_of(std::size_t value) const {
    return graph.producer_of(value).sources;
  }

  std::size_t replacement_for(std::size_t value) {
    if (value < graph.inputs.size()) return value;
    const Kind kind = graph.producer_of(value).layer->traits.kind;
    if (kind == Kind::identity || kind == Kind::training_only) return resolve(sources_of(value)[0]);
    // Nothing needs to be written out if no axis of a sample is time.
    AxisSet axes = time_axes(value);
    for (const std::size_t operand : operands_of(value)) axes |= time_axes(operand);
    if (axes <= only_axis(0)) return value;
    const Term written = is_layer(value) ? write_out(value, axes) : unfold(Term{&terms, value});
    if (!written.exists()) return value;
    tracer.sync();
    while (facts_.size() < terms.size()) push_back(facts_, Facts{no_value});
    if (resolve(written.id) == no_value) visit(written.id, facts_[value].source);
    return resolve(written.id);
  }

  // Returns a layer as terms, or no term if it is kept. It has time on these axes.
  Term write_out(std::size_t value, AxisSet axes) {
    const LayerInfo& layer = *graph.producer_of(value).layer;
    const Computes computes = layer.traits.definition.computes;
    const bool is_local = layer.traits.layout == Layout::any || computes == Computes::linear ||
                          computes == Computes::tied_linear || computes == Computes::embedding ||
                          computes == Computes::batch_norm ||
                          (layer.streams && axes < only_axis(2));
    if (is_local || computes == Computes::scaled_attention) return {};
    if (computes == Computes::unknown) refuse(value, "may look ahead");
    terms.function = layer.name.data();
    const BasicLayerTerms<Lazy...> parts{tracer, value};
    const bool attends = computes == Computes::attention || computes == Computes::causal_attention;
    if (!attends || kernels_.attention == nullptr) return write_out_layer<Lazy...>(parts);
    const AttentionTerms heads = project_into_heads<Lazy...>(parts);
    const LayerInfo* kernel = heads.mask.exists() ? kernels_.masked_attention : kernels_.attention;
    return project_out_of_heads<Lazy...>(parts,
                                         append_attention<Lazy...>(tracer, *kernel, heads, 0));
  }

  // Returns a convolution as other terms, or no term for any other primitive.
  Term unfold(Term x) {
    const TermData term = x.data();
    if (term.primitive != Primitive::convolution) return {};
    if (term.with.product != ConvolutionProduct::output) refuse(x.id, "may look ahead");
    const Geometry& geometry = static_cast<const ErasedConvolution*>(term.with.address)->geometry;
    return convolve_by_slices<Lazy...>(geometry, x.operand(0), x.operand(1), term.extents);
  }

  const StepKernels& kernels_;
  std::string_view owner_;
  std::vector<Facts> facts_;
  std::vector<std::size_t> order_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::trace
