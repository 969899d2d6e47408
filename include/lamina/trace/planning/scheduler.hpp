// A Scheduler turns terms into kernels. It computes a term only when its result is asked for, after
// whatever that depends on, and remembers where each result is.
//
// It also chooses layouts. An elementwise result has its axes in the same order in memory as its
// first operand, as in PyTorch, so a function between two convolutions stays channels-last. An
// operand is copied only if a kernel cannot take its strides.
#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "lamina/trace/graph/inspection.hpp"
#include "lamina/trace/graph/views.hpp"
#include "lamina/trace/planning/kernel_list.hpp"
#include "lamina/trace/planning/kernel_loops.hpp"
#include "lamina/trace/planning/partition.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// The class is a template only so that a program which traces nothing does not compile it.
template <int...>
class Scheduler {
 public:
  Scheduler(PlanBuilder& builder, const TermGraph& graph, const TraceBackend& backend)
      : graph_(graph), kernels_(builder, backend) {}

  void start_backward() { kernels_.start_backward(); }

  // Says where an external term or a parameter is.
  void set_place(TermId id, const Place& place) {
    while (places_.size() < graph_.size()) push_back(places_, Place{});
    places_[id] = place;
  }

  // Lists the terms that will be asked for, each as often as it will be. This comes before any call
  // of the next three functions.
  void expect(const std::vector<TermId>& roots) {
    while (places_.size() < graph_.size()) push_back(places_, Place{});
    roles_ = Partition{graph_, places_, roots};
    visited_ = vector_of<std::size_t>(graph_.size());
  }

  // Computes a term wherever that is cheapest, and returns its place.
  Place compute(TermId id) {
    compute_operands(id);
    return place_of(id);
  }

  // Computes a term so that it is a whole buffer of the plan, with its axes in this order.
  Slot compute_buffer(TermId id, const Order& order) {
    compute_operands(id);
    if (is_pending(id) && graph_[id].primitive == Primitive::element) return store(id, order).index;
    const Place place = dense_place_of(id, order);
    return place.base == Base::slot ? place.index : store(id, order).index;
  }

  // Computes a term into `to`, or adds it to what is there.
  void compute_into(const Place& to, TermId id, bool accumulate) {
    compute_operands(id);
    write(to, id, accumulate);
  }

 private:
  // These are the orders of a convolution's images and of its weight.
  static constexpr Order channels_last{0, 2, 3, 1};
  static constexpr Order filters{2, 3, 1, 0};

  bool is_placed(TermId id) const { return places_[id].base != Base::nowhere; }
  // Returns whether a term is waiting for its reader to say where it goes.
  bool is_pending(TermId id) const { return !is_placed(id) && roles_[id] == Role::deferred; }

  // Computes the stored terms that a term depends on, in order. This does not recurse, since an
  // unrolled loop can make the graph very deep.
  LAMINA_NOINLINE void compute_operands(TermId root) {
    std::vector<TermId> path;
    push_back(path, root);
    while (!path.empty()) {
      const TermId id = path.back();
      if (!is_placed(id) && visited_[id] < to_size(graph_[id].count_operands())) {
        push_back(path, graph_[id].operands[visited_[id]++]);
        continue;
      }
      if (roles_[id] == Role::stored && graph_[id].primitive != Primitive::constant) place_of(id);
      path.pop_back();
    }
  }

  // Returns the place of a term whose stored operands have been computed, and computes it if it has
  // none yet.
  LAMINA_NOINLINE Place place_of(TermId id) {
    if (!is_placed(id)) places_[id] = evaluate(id);
    return places_[id];
  }

  Place evaluate(TermId id) {
    const TermData& term = graph_[id];
    if (is_view(term.primitive)) return view(term);
    switch (term.primitive) {
      case Primitive::stored:
        return {.base = Base::address,
                .address = term.with.address,
                .type = term.with.storage,
                .strides = dense_strides(term.extents, plain_order(term.extents.rank))};
      case Primitive::positions:
      case Primitive::batch_count: {
        Place place{.base = Base::positions, .type = DType::i64, .offset = term.with.start};
        for (int axis = 0; axis < term.extents.rank; ++axis) {
          place.strides.push_back(axis == term.with.axis ? 1 : 0);
        }
        return place;
      }
      case Primitive::check_range:
        return check_range(term);
      case Primitive::random:
        return finish(sample_call(term), term,
                      kernels_.allocate(term, plain_order(term.extents.rank)));
      case Primitive::reduce:
        return reduce(term);
      case Primitive::cumsum:
      case Primitive::softmax:
      case Primitive::log_softmax:
        return run_along_axis(term);
      default:
        return store(id, order_for(id), /*is_evaluation=*/true);
    }
  }

  Place view(const TermData& term) {
    const Extents& from = graph_[term.operands[0]].extents;
    const Place operand = place_of(term.operands[0]);
    const Place place = place_of_view(term, operand, from);
    if (place.base != Base::nowhere) return place;
    // The copy of a channels-last image keeps that layout if the reshape leaves the channels alone.
    Order order = plain_order(from.rank);
    if (from.rank > 3 && term.extents.rank > 2 && operand.strides[1] == 1 &&
        from[0] == term.extents[0] && from[1] == term.extents[1] &&
        product(from) == product(term.extents)) {
      order.erase(1);
      order.push_back(1);
    }
    return place_of_view(term, store(term.operands[0], order), from);
  }

  // Returns the order in memory that is cheapest to compute a term in.
  LAMINA_NOINLINE Order order_for(TermId id) {
    const TermData& term = graph_[id];
    if (is_placed(id) || is_view(term.primitive)) {
      return order_in_memory(place_of(id), term.extents);
    }
    if (term.primitive == Primitive::insert) return order_for(term.operands[1]);
    if (term.primitive == Primitive::convolution) return order_of_product(term);
    const bool gathers = term.primitive == Primitive::gather;
    if ((gathers || term.primitive == Primitive::scatter_add) && term.extents.rank > 2) {
      // Indexing copies whole rows if it keeps the layout of what it reads.
      const TermId read = term.operands[gathers ? 0 : 2];
      if (is_placed(read) && !is_broadcast(places_[read], graph_[read].extents)) {
        return order_in_memory(places_[read], graph_[read].extents);
      }
    }
    if (term.primitive == Primitive::element) {
      for (const Place& input : formula_of(id).inputs) {
        if (!is_broadcast(input, term.extents)) return order_in_memory(input, term.extents);
      }
    }
    return plain_order(term.extents.rank);
  }

  static Order order_of_product(const TermData& term) {
    return term.with.product == ConvolutionProduct::weight_gradient ? filters : channels_last;
  }

  // Computes or copies a term into a new buffer.
  LAMINA_NOINLINE Place store(TermId id, const Order& order, bool is_evaluation = false) {
    const Place to = kernels_.allocate(graph_[id], order);
    if (is_evaluation || is_pending(id)) {
      run_into(to, id, /*accumulate=*/false, /*is_new=*/true);
    } else {
      map(to, id, /*accumulate=*/false, /*is_new=*/false);
    }
    if (!is_placed(id)) places_[id] = to;
    return to;
  }

  // Returns the place of a term as an array of its own type, which only a formula can do without.
  LAMINA_NOINLINE Place array_of(TermId id) {
    const Place place = place_of(id);
    if (place.base != Base::positions && place.type == kernels_.storage_for(graph_[id]))
      return place;
    return store(id, plain_order(graph_[id].extents.rank));
  }

  LAMINA_NOINLINE Place dense_place_of(TermId id, const Order& order) {
    const Place place = array_of(id);
    const bool fits = place.offset == 0 && is_dense(place, graph_[id].extents, order);
    return fits ? place : store(id, order);
  }

  // Puts a term in `to`, or adds it to what is there. The term is computed if it is pending.
  LAMINA_NOINLINE void write(const Place& to, TermId id, bool accumulate) {
    if (is_pending(id) && can_run_into(to, graph_[id], accumulate)) {
      run_into(to, id, accumulate, /*is_new=*/false);
      return;
    }
    if (graph_[id].primitive != Primitive::constant) place_of(id);
    map(to, id, accumulate, /*is_new=*/false);
  }

  static bool can_run_into(const Place& to, const TermData& term, bool accumulate) {
    const int last = term.extents.rank - 1;
    switch (term.primitive) {
      case Primitive::element:
      case Primitive::scatter_add:
        return true;
      case Primitive::insert:
      case Primitive::gather:
        return !accumulate;
      case Primitive::matmul:
        return is_matrix(to, term.extents, last) || is_matrix(to, term.extents, last - 1);
      case Primitive::convolution:
        return to.offset == 0 && is_dense(to, term.extents, order_of_product(term)) &&
               (!accumulate || term.with.product == ConvolutionProduct::weight_gradient);
      default:
        return false;
    }
  }

  // Runs a term's own kernel with `to` as its output. `is_new` says that `to` is a new buffer.
  LAMINA_NOINLINE void run_into(const Place& to, TermId id, bool accumulate, bool is_new) {
    const TermData& term = graph_[id];
    const Primitive primitive = term.primitive;
    if (primitive == Primitive::element || primitive == Primitive::constant) {
      map(to, id, accumulate, is_new);
    } else if (!can_run_into(to, term, accumulate)) {
      write(to, id, accumulate);
    } else if (primitive == Primitive::insert) {
      assemble(to, id);
    } else if (primitive == Primitive::matmul) {
      multiply(to, term, accumulate);
    } else if (primitive == Primitive::convolution) {
      convolve(to, term, accumulate);
    } else {
      gather_or_scatter(to, term, accumulate);
    }
  }

  // Returns the formula of a term, which is a single load if the term has a place.
  LAMINA_NOINLINE Formula formula_of(TermId id) const {
    Formula formula;
    formula.add_term(graph_, places_, id);
    return formula;
  }

  // Runs an elementwise kernel, which is a copy if the term has a place.
  LAMINA_NOINLINE void map(const Place& to, TermId id, bool accumulate, bool is_new) {
    Formula formula = formula_of(id);
    if (accumulate) formula.add_to_result(to);
    KernelCall kernel = map_call(std::move(formula), graph_[id].extents, to);
    if (is_new) kernels_.allow_in_place(kernel);
    kernels_.add(std::move(kernel), graph_[id]);
  }

  // Writes a chain of inserts. Its base is written only if the pieces leave gaps.
  void assemble(const Place& to, TermId id) {
    const int axis = graph_[id].with.axis;
    SymInt gaps = graph_[id].extents[axis];
    std::vector<TermId> inserts;
    do {
      push_back(inserts, id);
      gaps = gaps - graph_[graph_[id].operands[1]].extents[axis];
      id = graph_[id].operands[0];
    } while (is_pending(id) && graph_[id].primitive == Primitive::insert &&
             graph_[id].with.axis == axis);
    if (gaps != 0) write(to, id, /*accumulate=*/false);
    for (const TermId each : inserts) {
      write(window_of(to, graph_[each].with), graph_[each].operands[1], /*accumulate=*/false);
    }
  }

  Place reduce(const TermData& term) {
    const TermId operand = term.operands[0];
    Order order = order_for(operand);
    KernelCall kernel = reduction_call(formula_of(operand), term, graph_[operand].extents, order);
    return finish(std::move(kernel), term, kernels_.allocate(term, order));
  }

  Place run_along_axis(const TermData& term) {
    const Order order = order_for(term.operands[0]);
    KernelCall kernel = axis_call(term, order);
    push_back(kernel.inputs, dense_place_of(term.operands[0], order));
    return finish(std::move(kernel), term, kernels_.allocate(term, order));
  }

  Place check_range(const TermData& term) {
    KernelCall kernel = sample_call(term);
    const Place indices = dense_place_of(term.operands[0], plain_order(term.extents.rank));
    push_back(kernel.inputs, indices);
    return finish(std::move(kernel), term, indices);
  }

  void gather_or_scatter(const Place& to, const TermData& term, bool accumulate) {
    const auto [table, indices, listed] = term.operands;
    const bool scatters = term.primitive == Primitive::scatter_add;
    KernelCall kernel{.primitive = term.primitive,
                      .with = term.with,
                      .loop = graph_[indices].extents,
                      .length = graph_[table].extents[term.with.axis]};
    push_back(kernel.inputs, array_of(scatters ? listed : table));
    push_back(kernel.inputs, array_of(indices));
    if (scatters && !(accumulate && is_constant(graph_[table], 0))) write(to, table, accumulate);
    kernel.output = to;
    if (term.extents.rank > 2) {
      const Order order = order_in_memory(to, term.extents);
      kernel.with.axis = arrange_loop(kernel, order, /*with_output=*/true, term.with.axis);
    }
    kernels_.add(std::move(kernel), term);
  }

  LAMINA_NOINLINE Place matrix_of(TermId id) {
    const Place place = array_of(id);
    const Extents& extents = graph_[id].extents;
    const int last = extents.rank - 1;
    const bool fits = is_matrix(place, extents, last) || is_matrix(place, extents, last - 1);
    return fits ? place : store(id, plain_order(extents.rank));
  }

  void multiply(const Place& to, const TermData& term, bool accumulate) {
    const SymInt depth = graph_[term.operands[0]].extents[term.extents.rank - 1];
    const Place a = matrix_of(term.operands[0]);
    KernelCall kernel = gemm_call(term, depth, a, matrix_of(term.operands[1]), to);
    kernel.accumulate = accumulate;
    kernels_.add(std::move(kernel), term);
  }

  void convolve(const Place& to, const TermData& term, bool accumulate) {
    const bool of_input = term.with.product == ConvolutionProduct::input_gradient;
    const bool of_weight = term.with.product == ConvolutionProduct::weight_gradient;
    const Extents& x = of_input ? term.extents : graph_[term.operands[0]].extents;
    const SymInt images = x[0];
    KernelCall kernel{.primitive = Primitive::convolution,
                      .with = term.with,
                      .outer = images,
                      .length = x[2],
                      .inner = x[3],
                      .flops = convolution_flops(graph_, term)};
    push_back(kernel.inputs, dense_place_of(term.operands[0], channels_last));
    push_back(kernel.inputs, dense_place_of(term.operands[1], of_weight ? channels_last : filters));
    if (of_weight && !accumulate) {
      Formula zero;
      zero.add({.op = ElementOp::constant});
      kernels_.add(map_call(std::move(zero), term.extents, to), term);
    }
    if (images != 0) finish(std::move(kernel), term, to);
  }

  LAMINA_NOINLINE Place finish(KernelCall&& kernel, const TermData& term, const Place& to) {
    kernel.output = to;
    kernels_.add(std::move(kernel), term);
    return to;
  }

  const TermGraph& graph_;
  KernelList kernels_;
  std::vector<Place> places_;
  Partition roles_;
  // For each term, this counts the operands that `compute_operands` has gone through.
  std::vector<std::size_t> visited_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::trace
