// Collects the elementwise terms that share a kernel into a formula (backend/strided.hpp).
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "lamina/trace/planning/place.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// A Formula is the steps that compute a term, and the places that they load.
struct Formula {
  std::vector<FormulaStep> steps{};
  // This has the term that each step computes.
  std::vector<TermId> terms{};
  std::vector<Place> inputs{};

  // These functions return the position of the step that they add.
  LAMINA_LAZY LAMINA_ONE_COPY std::uint8_t add(const FormulaStep& step, TermId id = no_term) {
    push_back(steps, step);
    push_back(terms, id);
    return static_cast<std::uint8_t>(steps.size() - 1);
  }

  LAMINA_LAZY std::uint8_t load(const Place& place, ElementType type, TermId id = no_term) {
    push_back(inputs, place);
    return add({.type = type, .operands = {static_cast<std::uint8_t>(inputs.size() - 1)}}, id);
  }

  // Adds the steps of a term. The term is loaded if it has a place, and is otherwise computed from
  // its operands. partition.hpp has made sure that all of them fit.
  LAMINA_LAZY LAMINA_ONE_COPY std::uint8_t add_term(const TermGraph& graph,
                                                    const std::vector<Place>& places, TermId id) {
    for (std::size_t i = 0; i < terms.size(); ++i) {
      if (terms[i] == id) return static_cast<std::uint8_t>(i);
    }
    const TermData& term = graph[id];
    FormulaStep step{.op = term.with.op, .type = term.type};
    if (term.primitive == Primitive::constant) {
      step.op = ElementOp::constant;
      step.integer = term.with.number;
      if (term.type == ElementType::real) step.real = std::bit_cast<double>(term.with.number);
    } else if (places[id].base != Base::nowhere) {
      return load(places[id], term.type, id);
    }
    for (std::size_t i = 0; i < to_size(term.count_operands()); ++i) {
      step.operands[i] = add_term(graph, places, term.operands[i]);
    }
    return add(step, id);
  }

  // Adds what is at a place to the result.
  LAMINA_LAZY void add_to_result(const Place& place) {
    const ElementType type = steps.back().type;
    const auto result = static_cast<std::uint8_t>(steps.size() - 1);
    const std::uint8_t before = load(place, type);
    add({.op = ElementOp::add, .type = type, .operands = {before, result}});
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::trace
