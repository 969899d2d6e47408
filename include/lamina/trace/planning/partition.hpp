// Decides which terms share a kernel. An elementwise term is fused into the kernel of its readers
// if they all run in the same one, which is an elementwise kernel or a reduction. Its elements are
// then never stored. A view is never fused, so its operand is always stored.
//
// The backward pass is divided in the same way. If it reads an elementwise term that the forward
// pass did not store, it computes that again, which is cheaper than the trip through memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "lamina/trace/planning/place.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

enum class Role : std::uint8_t {
  // The term is computed into memory of its own, or is a view.
  stored,
  // The term is a step in the formula of another kernel.
  fused,
  // The term has one reader, which says where to put it. A part of a concatenation is written
  // straight into the whole, for example.
  deferred,
};

class Partition {
 public:
  Partition() = default;

  // Divides the terms that the `roots` depend on. Those that have a place already are not computed
  // again, and `places` has an item for every term.
  LAMINA_LAZY Partition(const TermGraph& graph, const std::vector<Place>& places,
                        const std::vector<TermId>& roots)
      : terms_(vector_of<Use>(graph.size())) {
    for (const TermId root : roots) note_reader(root, no_term, /*places_it=*/true);
    for (TermId id = graph.size(); id-- > 0;) {
      if (terms_[id].readers == 0 || places[id].base != Base::nowhere) continue;
      const TermData& term = graph[id];
      const TermId kernel = assign(graph, id);
      for (int i = 0; i < term.count_operands(); ++i) {
        // A chain of scatters is not deferred, since the scheduler would recurse along it.
        const bool places_it = term.primitive == Primitive::insert ||
                               (term.primitive == Primitive::scatter_add && i == 0 &&
                                graph[term.operands[0]].primitive != Primitive::scatter_add);
        note_reader(term.operands[to_size(i)], kernel, places_it);
      }
    }
  }

  Role operator[](TermId id) const { return terms_[id].role; }

 private:
  struct Use {
    Role role = Role::stored;
    int readers = 0;
    // This is the last term of the formula that all the readers are in, if there is one.
    TermId kernel = no_term;
    bool placed_by_reader = false;
    // For the last term of a formula, these are the formula's operations, and what it loads.
    std::size_t operations = 0;
    std::vector<TermId> leaves{};
  };

  void note_reader(TermId id, TermId kernel, bool places_it) {
    Use& use = terms_[id];
    use.kernel = use.readers == 0 || use.kernel == kernel ? kernel : no_term;
    use.placed_by_reader = ++use.readers == 1 && places_it;
  }

  // Gives a term its role, and returns the kernel that its operands may be fused into.
  LAMINA_LAZY TermId assign(const TermGraph& graph, TermId id) {
    Use& use = terms_[id];
    const bool elementwise = graph[id].primitive == Primitive::element;
    if (elementwise && use.kernel != no_term && try_to_add(graph, id, terms_[use.kernel])) {
      use.role = Role::fused;
      return use.kernel;
    }
    if (use.placed_by_reader) use.role = Role::deferred;
    if (!elementwise && graph[id].primitive != Primitive::reduce) return no_term;
    try_to_add(graph, id, use);
    return id;
  }

  // Adds a term to a kernel's formula, unless that would pass a limit. Room is left for one more
  // input and its sum, with which a parameter's gradient is accumulated.
  LAMINA_LAZY LAMINA_ONE_COPY static bool try_to_add(const TermGraph& graph, TermId id,
                                                     Use& kernel) {
    std::vector<TermId> leaves;
    std::size_t inputs = 0;
    const auto load = [&](TermId leaf) {
      if (leaf == no_term || leaf == id) return;
      for (const TermId other : leaves) {
        if (other == leaf) return;
      }
      push_back(leaves, leaf);
      if (graph[leaf].primitive != Primitive::constant) ++inputs;
    };
    for (const TermId leaf : kernel.leaves) load(leaf);
    for (const TermId operand : graph[id].operands) load(operand);
    if (inputs + 1 > max_formula_inputs) return false;
    if (kernel.operations + 1 + leaves.size() + 2 > max_formula_steps) return false;
    ++kernel.operations;
    kernel.leaves.swap(leaves);
    return true;
  }

  std::vector<Use> terms_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::trace
