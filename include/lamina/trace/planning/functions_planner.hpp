// Plans the functions of a network's traced layers, in step with the planner of its other layers.
// plan/function_planner.hpp describes how the two work together.
//
// All the functions of the network are copied into one SimplifyingGraph, in which the outputs of
// layers are external terms. For training, the derivative rules add the whole backward pass to that
// graph, with an external term for each gradient that a layer will supply. So the backward pass is
// simplified and fused as the forward pass is, and no function has a backward kernel.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <forward_list>
#include <memory>
#include <string_view>
#include <vector>

#include "lamina/plan/fusion.hpp"
#include "lamina/trace/function_nodes.hpp"
#include "lamina/trace/graph/derivatives.hpp"
#include "lamina/trace/graph/inspection.hpp"
#include "lamina/trace/planning/scheduler.hpp"
#include "lamina/trace/planning/simplify.hpp"
#include "lamina/trace/planning/updates.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// Returns the order in memory of a layer's input or output.
inline Order order_of(Layout layout, int rank) {
  Order order = plain_order(rank);
  if (layout == Layout::channels_last && rank > 2) {
    order.erase(1);
    order.push_back(1);
  }
  return order;
}

// Returns where a parameter or a buffer is. A parameter's gradient has the same offset and strides.
LAMINA_LAZY Place place_of_tensor(const TensorInfo& entry, const Extents& extents) {
  Order order;
  for (const Index axis : entry.spec.order.values()) order.push_back(static_cast<int>(axis));
  return {.base = entry.trained() ? Base::parameters : Base::buffers,
          .index = entry.offset,
          .type = entry.type,
          .strides = dense_strides(extents, order.rank > 0 ? order : plain_order(extents.rank))};
}

// `traced` has a term for each value of the network's OpGraph, with the same number.
template <int... Lazy>
class FunctionsPlanner final : public FunctionPlanner {
 public:
  FunctionsPlanner(PlanBuilder& builder, const Fusion& fusion, const TermGraph& traced,
                   const TraceBackend& backend)
      : builder_(builder),
        fusion_(fusion),
        traced_(traced),
        values_(vector_of<Value>(network_.value_count())),
        scheduler_(builder, terms_, backend) {
    for (std::size_t value = 0; value < values_.size(); ++value) {
      values_[value].first_term = terms_.size();
      if (fusion_[value].is_function()) copy_function(value);
    }
    find_readers();
    std::vector<TermId> roots;
    for (std::size_t value = 0; value < values_.size(); ++value) {
      if (is_returned(value)) push_back(roots, values_[value].term);
    }
    scheduler_.expect(roots);
  }

  void bind(std::size_t value, Location location) override {
    const TermId id = values_[value].term;
    if (id == no_term) return;
    set_place(id, location, network_.type_of(value).type);
    if (builder_.gradient_of(location.slot).required) gradients_.require(id);
    if (!std::exchange(values_[value].bound, true)) note_exchange(value, location);
  }

  Location compute(std::size_t value) override {
    if (!is_returned(value)) return {};
    const TermId id = values_[value].term;
    // A padding mask may be computed before some earlier layers have been bound. Marking the terms
    // up to it would then miss their gradients, and no gradient passes through it anyway.
    const bool is_real = terms_[id].type == ElementType::real;
    for (; is_real && inherited_ <= id; ++inherited_) gradients_.inherit(inherited_);
    const Extents extents = terms_[id].extents;
    const Place place = scheduler_.compute(id);
    // The planner can transpose only real numbers, so any other result is returned in plain order.
    const bool last = is_real && network_.transpose != nullptr &&
                      !is_dense(place, extents, plain_order(extents.rank)) &&
                      is_dense(place, extents, order_of(Layout::channels_last, extents.rank));
    Location result{.layout = last ? Layout::channels_last : Layout::plain};
    const Slot owner = scheduler_.compute_buffer(id, order_of(result.layout, extents.rank));
    const ValueType& type = network_.type_of(value);
    result.slot = builder_.allocate_outside(type.bytes(), type.rows, gradients_.is_required(id));
    builder_.plan.buffers.back().alias_of = owner;
    note_exchange(value, result);
    return result;
  }

  void differentiate() override {
    const TermId forward_terms = terms_.size();
    for (Exchange& exchange : exchanges_) {
      const Value& value = values_[exchange.value];
      if (!is_returned(exchange.value) || !value.gets_gradient) continue;
      if (!gradients_.is_required(value.term)) continue;
      follow(value.term);
      exchange.gradient = add_external(values_.size() + exchange.value, terms_[value.term]);
      gradients_.add(value.term, Term{&terms_, exchange.gradient});
    }
    for (TermId id = forward_terms; id-- > 0;) {
      follow(id);
      gradients_.pass_on(id, id);
    }
    std::vector<TermId> roots;
    for (Exchange& exchange : exchanges_) {
      if (is_returned(exchange.value)) continue;
      exchange.gradient = gradients_.gradient_of(values_[exchange.value].term).id;
      if (exchange.gradient != no_term) push_back(roots, exchange.gradient);
    }
    for (TermId id = 0; id < forward_terms; ++id) {
      const Term gradient = gradients_.gradient_of(id);
      if (terms_[id].primitive != Primitive::parameter || !gradient.exists()) continue;
      Place to = place_of_tensor(network_.directory.entries[to_size(terms_[id].with.number)],
                                 terms_[id].extents);
      to.base = Base::gradients;
      split_into_updates(terms_, Update{to, gradient.id}, updates_);
    }
    for (const Update& update : updates_) push_back(roots, update.term);
    schedule_updates();
    scheduler_.start_backward();
    scheduler_.expect(roots);
  }

  GradientTerm next_gradient(std::size_t operations) override {
    while (!exchanges_.empty() && exchanges_.back().operations >= operations) {
      const Exchange exchange = exchanges_.back();
      exchanges_.pop_back();
      if (exchange.gradient == no_term) continue;
      const auto [slot, layout] = exchange.location;
      if (!is_returned(exchange.value)) {
        const Order order = order_of(layout, terms_[exchange.gradient].extents.rank);
        return {.of = slot, .term = scheduler_.compute_buffer(exchange.gradient, order)};
      }
      set_place(exchange.gradient, {builder_.gradient_of(slot).sum, layout}, network_.scalar);
      for (std::size_t i = exchange.first_update; i != no_value; i = updates_[i].next) {
        scheduler_.compute_into(updates_[i].to, updates_[i].term, /*accumulate=*/true);
      }
    }
    return {};
  }

 private:
  // This is what the planner knows about one value of the network.
  struct Value {
    TermId term = no_term;
    // These say that a layer reads the value or the model returns it, and that a gradient comes
    // back from there.
    bool read_by_layer = false;
    bool gets_gradient = false;
    bool bound = false;
    // The terms from this one on were added for this value and the later ones.
    TermId first_term = 0;
  };

  // An Exchange is a buffer that a layer gave to the functions, or that they returned. The backward
  // pass goes through the exchanges in reverse, and passes the gradient of each the other way.
  struct Exchange {
    std::size_t value = 0;
    Location location{};
    // This many forward operations came before the exchange.
    std::size_t operations = 0;
    TermId gradient = no_term;
    // This starts the list of the updates that can run once the backward pass is here.
    std::size_t first_update = no_value;
  };

  bool is_returned(std::size_t value) const {
    return values_[value].read_by_layer && fusion_[value].is_function();
  }

  void note_exchange(std::size_t value, Location location) {
    push_back(exchanges_, Exchange{value, location, builder_.plan.forward.size()});
  }

  void set_place(TermId id, Location location, DType type) {
    if (location.slot == no_slot) fail("the planner has no buffer for ", terms_[id].function);
    const Extents& extents = terms_[id].extents;
    const Extents strides = dense_strides(extents, order_of(location.layout, extents.rank));
    scheduler_.set_place(id, Place{.base = Base::slot,
                                   .index = builder_.owner_of(location.slot),
                                   .type = type,
                                   .strides = strides});
  }

  // Makes the next terms count as part of the same function as this one.
  void follow(TermId id) {
    terms_.function = terms_[id].function;
    terms_.origin = terms_[id].origin;
  }

  LAMINA_NOINLINE TermId add_external(std::size_t number, const TermData& like) {
    TermData term{.type = like.type, .extents = like.extents};
    term.with.number = static_cast<std::int64_t>(number);
    return terms_.add(term);
  }

  void copy_function(std::size_t value) {
    const OpNode& node = network_.producer_of(value);
    TermData term = traced_[value];
    terms_.function = term.function;
    terms_.origin = value - network_.inputs.size();
    for (std::size_t i = 0; i < node.sources.size(); ++i) {
      const std::size_t source = fusion_.source_of(value, i);
      TermId& operand = values_[source].term;
      if (operand == no_term) operand = add_external(source, traced_[node.sources[i]]);
      term.operands[i] = operand;
    }
    if (term.primitive == Primitive::random) term.with.number = node.stream;
    if (term.primitive == Primitive::frozen) {
      term.primitive = Primitive::constant;
      term.with.number = network_.directory.entries[to_size(term.with.number)].frozen ? 1 : 0;
    }
    const TermId id = values_[value].term = terms_.add(term);
    if (term.primitive == Primitive::parameter) {
      const TensorInfo& entry = network_.directory.entries[to_size(term.with.number)];
      scheduler_.set_place(id, place_of_tensor(entry, term.extents));
      if (builder_.plan.training && entry.trained() && !entry.frozen) gradients_.require(id);
    }
    if (node.mixes_samples != nullptr && builder_.plan.mixes_samples.empty()) {
      builder_.plan.mixes_samples = text(node.mixes_samples);
      if (!node.path.empty()) append(builder_.plan.mixes_samples, text(" in \"", node.path, '"'));
    }
  }

  // Finds the values that layers read, and those of them that a gradient comes back to. A zero
  // gradient is not the same as none, since zero times an infinite derivative is NaN. The gradient
  // is followed through the simplified terms, which may have lost a branch.
  void find_readers() {
    auto reached = vector_of<std::size_t>(terms_.size());
    const auto read = [&](std::size_t source, bool with_gradient) {
      Value& value = values_[fusion_.resolve(source)];
      value.read_by_layer = true;
      value.gets_gradient = value.gets_gradient || with_gradient;
    };
    for (std::size_t i = 0; i < fusion_.outputs().size(); ++i) {
      read(fusion_.outputs()[i], network_.has_gradient(i));
    }
    TermId id = terms_.size();
    for (std::size_t number = values_.size(); number-- > 0;) {
      const Value& value = values_[number];
      const FusedNode& fused = fusion_[number];
      if (value.gets_gradient && value.term != no_term) reached[value.term] = 1;
      while (id > value.first_term) {
        --id;
        for (int i = 0; reached[id] != 0 && i < terms_[id].count_operands(); ++i) {
          if (passes_gradient(terms_, id, i)) reached[terms_[id].operands[to_size(i)]] = 1;
        }
      }
      if (fused.node == nullptr || fused.is_function()) continue;
      const bool has_gradient =
          value.term == no_term ? value.gets_gradient : reached[value.term] != 0;
      const bool passes = has_gradient && fused.node->type.type == network_.scalar;
      if (fused.residual != no_value) read(fused.residual, passes);
      for (const std::size_t source : fused.node->sources) read(source, passes);
    }
  }

  // Runs each update as soon as the gradients that it reads exist, which frees their memory early.
  void schedule_updates() {
    // For each term, this counts the exchanges that the backward pass must go through first.
    auto waits = vector_of<std::size_t>(terms_.size());
    for (std::size_t i = 0; i < exchanges_.size(); ++i) {
      const Exchange& exchange = exchanges_[i];
      if (is_returned(exchange.value) && exchange.gradient != no_term) {
        waits[exchange.gradient] = exchanges_.size() - i;
      }
    }
    for (TermId id = 0; id < waits.size(); ++id) {
      for (const TermId operand : terms_[id].operands) {
        if (operand != no_term) waits[id] = (std::max)(waits[id], waits[operand]);
      }
    }
    for (std::size_t i = updates_.size(); i-- > 0;) {
      Exchange& last_needed = exchanges_[exchanges_.size() - waits[updates_[i].term]];
      updates_[i].next = std::exchange(last_needed.first_update, i);
    }
  }

  PlanBuilder& builder_;
  const OpGraph& network_ = builder_.graph;
  const Fusion& fusion_;
  const TermGraph& traced_;
  SimplifyingGraph terms_;
  std::vector<Value> values_;
  Scheduler<Lazy...> scheduler_;
  Backpropagation gradients_{terms_};
  // The terms before this one have been marked if they need a gradient.
  TermId inherited_ = 0;
  std::vector<Exchange> exchanges_;
  std::vector<Update> updates_;
};

// This is the TracedCode of an OpGraph. It also owns what the graph's terms and nodes point to.
template <int... Lazy>
struct TracedTerms final : TracedCode {
  explicit TracedTerms(const TraceBackend& kernels) : backend(kernels) {}

  std::unique_ptr<FunctionPlanner> planner(PlanBuilder& builder,
                                           const Fusion& fusion) const override {
    return std::make_unique<FunctionsPlanner<Lazy...>>(builder, fusion, terms, backend);
  }

  FunctionFacts describe(std::size_t value) const override {
    const TermData& term = terms[value];
    return {
        .is_reshape = term.primitive == Primitive::reshape || term.primitive == Primitive::detach,
        .is_derivative = std::string_view{term.function} == "grad"};
  }

  Index flops(std::size_t value, const Sizes& sizes) const override {
    return count_flops<Lazy...>(terms, terms[value], sizes);
  }

  SymInt stride_in_operand(std::size_t value, std::size_t operand, const SymInt& length,
                           const SymInt& stride) const override {
    return trace::stride_in_operand<Lazy...>(terms, terms[value], operand, length, stride);
  }

  const TraceBackend& backend;
  TermGraph terms;
  std::forward_list<NodeShape> shapes;
  std::vector<std::shared_ptr<const void>> stored;
};

}  // namespace lamina::inline LAMINA_ISA::detail::trace
