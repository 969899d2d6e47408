// Adds the single nodes of a step to a graph, once step_graph.hpp has decided which are needed.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

#include "lamina/generate/incremental/step_nodes.hpp"
#include "lamina/generate/incremental/windows.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

template <int... Lazy>
class StepWriter {
 public:
  // The count of new positions comes after all the dynamic extents of the inputs in a step's
  // `InputExtents::lengths`.
  explicit StepWriter(WholeGraph<Lazy...>& whole) : whole_(whole) {
    std::size_t lengths = 0;
    for (const ValueType& input : graph_.inputs) {
      lengths += to_size(std::count(input.shape.begin(), input.shape.end(), dynamic));
    }
    fresh_ = graph_.symbols->length(lengths);
    graph_.symbols->has_step = true;
  }

  // These return the number of positions in a window, and the first of them.
  SymInt count_of(const Window& window) const { return span_of(window) + window.high - window.low; }
  SymInt start_of(const Window& window) const {
    return whole_.length - span_of(window) + window.low;
  }

  // Returns the new positions of the first input, whose time is along `axis`.
  Term input(int axis) {
    TermData like = terms_[0];
    like.extents[axis] = fresh_;
    const Order order = time_first(like.extents, axis);
    like.extents = permuted(like.extents, order);
    const Term given = outside(like, graph_.inputs[0].type, {});
    layout.input = given.id;
    return permute(reshape(given, like.extents), inverse(order));
  }

  Term held(std::size_t value) {
    const Term result = outside(terms_[value], graph_.type_of(value).type, {});
    push_back(layout.constants, value);
    push_back(layout.held, result.id);
    return result;
  }

  // Returns the new positions of a value, with `history` earlier ones in front of them.
  Term cache(Term fresh, int axis, Index history, double fill) {
    const Order order = time_first(fresh.extents(), axis);
    const Term appended = permute(fresh, order);
    const int place = inverse(order)[axis];
    TermData like = appended.data();
    like.extents[place] = history == Cache::all ? whole_.length : fresh_ + history;
    const DType type = storage_of(like.type, graph_.scalar);
    const Term all = outside(like, type, appended);
    push_back(layout.caches, Cache{all.id, product(like.extents, place + 1), type, history, fill});
    return permute(all, inverse(order));
  }

  // Returns a copy of a layer's node that reads these operands.
  Term layer(std::size_t value, const std::vector<Term>& operands, bool is_recurrent) {
    whole_.tracer.sync();
    push_back(graph_.nodes, graph_.producer_of(value));
    OpNode& node = graph_.nodes.back();
    node.ends_activation = Activation::none;
    for (std::size_t i = 0; i < operands.size(); ++i) node.sources[i] = operands[i].id;
    node.type.rows = operands[0].extent(0);
    node.restarts = !is_recurrent;
    node.attention.queries_last = contains(whole_.time_axes(value), 1);
    if (node.layer->size_node != nullptr) node.layer->size_node(graph_, node);
    graph_.symbols->path = nullptr;
    return whole_.tracer.term_at(graph_.value_count() - 1);
  }

  // Returns a part of a function's result, which has these extents. The operands hold the `parts`.
  Term function(std::size_t value, const Part& part, const std::vector<Part>& parts,
                const std::vector<Term>& operands, const Extents& extents) {
    TermData term = terms_[value];
    terms_.function = term.function;
    if (operands.empty() && !whole_.varies(value)) return {&terms_, value};
    for (std::size_t i = 0; i < operands.size(); ++i) term.operands[i] = operands[i].id;
    term.extents = extents;
    const int axis = term.with.axis;
    const Window& window = part[axis];
    const bool along_time = window.span != Span::none;
    switch (term.primitive) {
      case Primitive::random:
        whole_.refuse(value, "draws random numbers that depend on the length");
      case Primitive::positions:
        if (along_time) term.with.start = start_of(window);
        break;
      case Primitive::slice:
        if (parts[0][axis].span == Span::none && along_time) {
          if (!term.with.start.is_static()) whole_.refuse(value, "moves with the length");
          term.with.start = term.with.start + start_of(window) * term.with.step;
        } else if (along_time || parts[0][axis].span == Span::last) {
          return operands[0];
        }
        break;
      case Primitive::insert:
        if (along_time && parts[1][axis].span == Span::none) whole_.refuse(value, "looks ahead");
        if (along_time) return operands[1];
        break;
      case Primitive::scatter_add:
        if (along_time) whole_.refuse(value, "looks ahead");
        break;
      case Primitive::cumsum:
      case Primitive::softmax:
      case Primitive::log_softmax:
        if (!along_time) break;
        term.extents[axis] = operands[0].extent(axis);
        return slice(record(terms_, term), axis, start_of(window), count_of(window));
      default:
        break;
    }
    return record(terms_, term);
  }

  void mark_shared(std::size_t value) {
    if (!whole_.is_layer(value)) return;
    for (const TensorSlice& slice : graph_.producer_of(value).slices) {
      if (slice.size > 0) graph_.directory.entries[slice.entry].shared = true;
    }
  }

  StepLayout layout;

 private:
  SymInt span_of(const Window& window) const {
    if (window.span == Span::last) return 1;
    return window.span == Span::fresh ? fresh_ : whole_.length;
  }

  // A stream has one sample, so positions that are appended in this order are contiguous.
  static Order time_first(const Extents& extents, int axis) {
    Order order = plain_order(extents.rank);
    order.erase(axis);
    order.insert(extents[0] == SymInt::batch() ? 1 : 0, axis);
    return order;
  }

  // Adds a node whose memory the stream supplies. If `appended` exists, it is copied to the end.
  Term outside(TermData like, DType type, Term appended) {
    static constexpr LayerInfo info{.name = "Cache",
                                    .output = {},
                                    .parameters = {},
                                    .traits = {.kind = Kind::outside},
                                    .built_in = true};
    static constexpr std::array<Index, max_axes> unknown{dynamic, dynamic, dynamic, dynamic,
                                                         dynamic, dynamic, dynamic, dynamic};
    whole_.tracer.sync();
    const int rank = like.extents.rank;
    const std::size_t row_rank = to_size((std::max)(rank - 1, 0));
    OpNode& node = graph_.nodes.emplace_back();
    node.layer = &info;
    node.type = ValueType{.shape = {unknown.data(), row_rank},
                          .size = product(like.extents, 1),
                          .type = type,
                          .rows = rank > 0 ? like.extents[0] : SymInt{1},
                          .extents = graph_.symbols->keep({like.extents.begin() + 1, row_rank})};
    if (appended.exists()) push_back(node.sources, appended.id);
    return record(terms_, TermData{.type = like.type, .extents = like.extents});
  }

  WholeGraph<Lazy...>& whole_;
  OpGraph& graph_ = whole_.graph;
  TermGraph& terms_ = whole_.terms;
  SymInt fresh_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::trace
