// Adds nodes to a network's graph that compute only the newest positions of its outputs. This is
// the one mechanism behind `Generator` and a streaming `Predictor` with a dynamic time axis.
//
// The symbol L keeps its meaning, which is now the number of positions fed so far, so the guards
// still hold. A new symbol n counts those that the present step brings. The outputs are needed at
// the last position or at the new ones, and windows.hpp passes that need back through the graph. It
// ends in one of three ways:
//
// - The new positions of the input are given.
// - Earlier positions of a value, such as attention's keys or a convolution's inputs, come from a
//   cache, to which each step appends the new ones.
// - A value that does not vary is computed once, and held.
//
// Each needed part then gets a copy of its node. The old nodes stay, and the planner drops them.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/generate/incremental/step_nodes.hpp"
#include "lamina/generate/incremental/step_writer.hpp"
#include "lamina/generate/incremental/windows.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

template <int... Lazy>
class StepGraph {
 public:
  // `outputs` says whether a step gives its last position or all its new ones.
  StepGraph(WholeGraph<Lazy...>& whole, Span outputs)
      : whole_(whole),
        rules_(whole),
        writer_(whole),
        needs_(whole.terms.size()),
        outputs_(outputs) {}

  StepLayout build() {
    for (std::size_t input = 1; input < whole_.graph.inputs.size(); ++input) {
      if (whole_.time_axes(input) == 0) continue;
      whole_.refuse(0, text("must be as long as input ", input, ", which is given only once"));
    }
    const int axis = std::countr_zero(whole_.time_axes(0));
    if (axis >= max_axes || whole_.terms[0].extents[axis] != whole_.length) {
      whole_.refuse(0, "must have a length that is fixed, or a multiple of some number");
    }
    require(0, with_span(axis, Span::fresh), 0);
    const std::vector<std::size_t> outputs = copy_of(whole_.graph.inference_outputs);
    for (const std::size_t output : outputs) {
      require(whole_.resolve(output), output_part(whole_.resolve(output)), whole_.resolve(output));
    }
    const std::vector<std::size_t>& order = whole_.order();
    for (std::size_t i = order.size(); i-- > 0;) pass_back(order[i]);
    for (const std::size_t value : order) write(value);
    for (const std::size_t output : outputs) {
      const std::size_t value = whole_.resolve(output);
      const Term result = find(value, output_part(value))->term;
      push_back(writer_.layout.outputs, reshape(result, result.extents()).id);
    }
    whole_.tracer.sync();
    return std::move(writer_.layout);
  }

 private:
  // This says where a part of a value comes from.
  enum class Source : std::uint8_t { computed, fresh_part, cache };

  struct Need {
    Part part;
    std::size_t blame = 0;
    Source source = Source::computed;
    std::vector<Part> operands{};
    Term term{};
  };

  static Part with_span(int axis, Span span) {
    Part part;
    part[axis].span = span;
    return part;
  }

  Part output_part(std::size_t value) const {
    const AxisSet axes = whole_.time_axes(value);
    if (axes == 0) return {};
    const int axis = std::countr_zero(axes);
    const SymInt extent = whole_.terms[value].extents[axis];
    if (!std::has_single_bit(axes)) whole_.refuse(value, "gives an output with two time axes");
    if (extent == whole_.length) return with_span(axis, outputs_);
    for (const std::size_t first : whole_.order()) {
      const Extents& extents = whole_.terms[first].extents;
      if (std::find(extents.begin(), extents.end(), extent) == extents.end()) continue;
      whole_.refuse(first,
                    "changes the number of positions. A causal convolution has a stride of "
                    "1, and (kernel - 1) * dilation zeros in front of its input");
    }
    return {};
  }

  Need* find(std::size_t value, const Part& part) {
    for (Need& need : needs_[value]) {
      if (need.part == part) return &need;
    }
    return nullptr;
  }

  void require(std::size_t value, const Part& part, std::size_t blame) {
    if (find(value, part) == nullptr) push_back(needs_[value], Need{part, blame});
  }

  // Returns a value's time axis if it has only one, which is nothing but time, and otherwise -1.
  int plain_time_axis(std::size_t value) const {
    const AxisSet axes = whole_.time_axes(value);
    const int axis = std::countr_zero(axes);
    return std::has_single_bit(axes) && whole_.terms[value].extents[axis] == whole_.length ? axis
                                                                                           : -1;
  }

  // Returns whether a part starts before a value's first position. That does not count if the value
  // is itself padded with the same number, since the two paddings are then one, or is a view that
  // no cache can hold, whose operand is asked instead.
  bool reads_padding(std::size_t value, const Part& part) const {
    const TermData& term = whole_.terms[value];
    const bool is_view =
        term.primitive == Primitive::reshape || term.primitive == Primitive::permute;
    if (is_view && plain_time_axis(value) < 0) return false;
    bool reads = false;
    for (int axis = 0; axis < term.extents.rank; ++axis) {
      const bool continues = term.primitive == Primitive::insert && term.with.axis == axis &&
                             is_constant(whole_.terms[term.operands[0]], part.fill);
      reads = reads || (part[axis].low < 0 && !continues);
    }
    return reads;
  }

  // Decides where each needed part of a value comes from, and notes what that needs in turn.
  void pass_back(std::size_t value) {
    const int axis = plain_time_axis(value);
    bool needs_fresh = false;
    for (Need& need : needs_[value]) {
      const bool is_padded = reads_padding(value, need.part);
      const bool is_all = axis >= 0 && need.part[axis].span == Span::all;
      if (is_padded && (axis < 0 || is_all))
        whole_.refuse(value, "is padded in a way that a cache cannot hold");
      // A function of the positions alone is computed again, but a layer may have a state.
      const bool is_kept = whole_.is_fed(value) || whole_.is_layer(value);
      if (is_padded || (is_all && is_kept)) need.source = Source::cache;
      needs_fresh = needs_fresh || need.source == Source::cache || rules_.is_recurrent(value);
    }
    if (axis >= 0 && needs_fresh) require(value, with_span(axis, Span::fresh), value);
    if (axis >= 0 && find(value, with_span(axis, Span::fresh)) != nullptr) {
      Need* const last = find(value, with_span(axis, Span::last));
      if (last != nullptr) last->source = Source::fresh_part;
    }
    if (is_held(value)) return;
    const std::vector<std::size_t> operands = whole_.operands_of(value);
    for (Need& need : needs_[value]) {
      if (need.source != Source::computed) continue;
      const TermData& term = whole_.terms[value];
      const bool advances = term.primitive == Primitive::slice && term.with.start != 0;
      const std::size_t blame = advances ? value : need.blame;
      for (std::size_t i = 0; i < operands.size(); ++i) {
        push_back(need.operands, rules_.operand_part(value, need.part, i, blame));
        refuse_endless_growth(value, need.operands.back());
        require(operands[i], need.operands.back(), blame);
      }
    }
  }

  // A stream that gives every position may go on for ever, so it cannot keep them all.
  void refuse_endless_growth(std::size_t value, const Part& part) const {
    for (const Window& window : part.windows) {
      if (outputs_ != Span::fresh || window.span != Span::all) continue;
      whole_.refuse(value, "reads all the earlier positions. Use a Generator, which keeps them");
    }
  }

  // Views and leaves cost nothing, and a weight must stay a parameter so that it can be packed.
  bool is_held(std::size_t value) const {
    if (whole_.varies(value) || value < whole_.graph.inputs.size()) return false;
    const Primitive primitive = whole_.terms[value].primitive;
    return primitive == Primitive::external || primitive >= Primitive::check_range ||
           primitive == Primitive::random;
  }

  void write(std::size_t value) {
    std::vector<Need>& needs = needs_[value];
    const auto is_computed = [](const Need& need) { return need.source == Source::computed; };
    // A batch norm must not be folded twice into the weights of a layer that has two copies.
    if (std::count_if(needs.begin(), needs.end(), is_computed) > 1) writer_.mark_shared(value);
    for (Need& need : needs) {
      if (is_computed(need)) need.term = compute(value, need);
    }
    const int axis = plain_time_axis(value);
    for (Need& need : needs) {
      if (need.term.exists()) continue;
      const Term fresh = find(value, with_span(axis, Span::fresh))->term;
      if (need.source == Source::fresh_part) {
        need.term = slice(fresh, axis, fresh.extent(axis) - 1, 1);
      } else {
        write_cache(needs, need.part, fresh, axis);
      }
    }
  }

  Term compute(std::size_t value, const Need& need) {
    if (value == 0) return writer_.input(plain_time_axis(0));
    if (value < whole_.graph.inputs.size()) return {&whole_.terms, value};
    if (is_held(value)) return writer_.held(value);
    std::vector<Term> operands;
    for (const std::size_t operand : whole_.operands_of(value)) {
      push_back(operands, find(operand, need.operands[operands.size()])->term);
    }
    if (whole_.is_layer(value)) return writer_.layer(value, operands, rules_.is_recurrent(value));
    Extents extents = whole_.terms[value].extents;
    for (int axis = 0; axis < extents.rank; ++axis) {
      const Window& window = need.part[axis];
      if (window.span == Span::none) continue;
      extents[axis] = rules_.per_position(extents[axis], window) * writer_.count_of(window);
    }
    const TermData& term = whole_.terms[value];
    const bool reads_positions = term.primitive == Primitive::positions ||
                                 term.primitive == Primitive::slice ||
                                 term.primitive == Primitive::insert;
    if (reads_positions && need.part[term.with.axis].span != Span::none) {
      rules_.extra_of(value, term.with.axis, value);
    }
    return writer_.function(value, need.part, need.operands, operands, extents);
  }

  // Gives one cache to all the parts of a value that can share it with `first`.
  void write_cache(std::vector<Need>& needs, const Part first, Term fresh, int axis) {
    const bool is_all = first[axis].span == Span::all;
    const auto shares = [&](const Need& need) {
      return need.source == Source::cache && (need.part[axis].span == Span::all) == is_all &&
             Part{{}, need.part.fill} == Part{{}, first.fill};
    };
    Index history = Cache::all;
    for (const Need& need : needs) {
      if (shares(need) && !is_all) history = (std::max)(history, -need.part[axis].low);
    }
    const Term cached = writer_.cache(fresh, axis, history, first.fill);
    const SymInt start = whole_.length - cached.extent(axis);
    for (Need& need : needs) {
      if (!shares(need)) continue;
      const Window& window = need.part[axis];
      need.term = slice(cached, axis, writer_.start_of(window) - start, writer_.count_of(window));
    }
  }

  WholeGraph<Lazy...>& whole_;
  WindowRules<Lazy...> rules_;
  StepWriter<Lazy...> writer_;
  // This lists the needed parts of each value.
  std::vector<std::vector<Need>> needs_;
  Span outputs_;
};

// Adds the nodes of a step to a complete graph, whose first input has one dynamic axis. Throws if
// the network cannot be computed in that way, with an error that starts with `owner`.
LAMINA_LAZY StepLayout add_step(OpGraph& graph, const StepKernels& kernels, Span outputs,
                                std::string_view owner) {
  OpGraphWriter writer{graph};
  writer.training = false;
  const Tracer::Scope scope{writer, kernels.functions};
  WholeGraph<> whole{Tracer::current("Generator"), kernels, owner};
  StepLayout layout = StepGraph<>{whole, outputs}.build();
  graph.symbols->path = nullptr;
  if (graph.symbols->has_replaced) {
    fail(owner, " found extents that agree only for a whole sequence");
  }
  return layout;
}

// These two are the `NetworkSource::add_step` of a Generator and of a streaming Predictor.
template <concepts::Device D, concepts::Scalar T>
StepLayout add_generator_step(OpGraph& graph) {
  const StepKernels kernels{TraceKernels<D, T>::backend, append_positions<D>, &attention_info<D, T>,
                            &attention_info<D, T, AttentionFlags>};
  return add_step(graph, kernels, Span::last, "Generator");
}

template <concepts::Scalar T>
StepLayout add_streaming_step(OpGraph& graph) {
  const StepKernels kernels{TraceKernels<Cpu, T>::backend, append_positions<Cpu>};
  return add_step(graph, kernels, Span::fresh, "Streaming");
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
