// Defines the graph that traced code is recorded in. Each node, or "term", is one of a few
// primitives, with its attributes and its extents as run-time data. Nothing here is a template of a
// shape, a device or a scalar type, so the functions and the derivative rules that are written with
// terms are compiled once for a whole program.
//
// primitives.hpp and elementwise.hpp make terms. The public functions (trace/functions/) check
// shapes at compile time and then call those.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "lamina/backend/erased_convolution.hpp"
#include "lamina/core/vectors.hpp"
#include "lamina/trace/graph/extents.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// primitives.hpp describes each of these beside the function that makes it.
enum class Primitive : std::uint8_t {
  // These have no operands. An external term is computed outside traced code: it is an input of the
  // model, or the output of a layer that has kernels of its own.
  external,
  parameter,
  frozen,
  stored,
  constant,
  positions,
  batch_count,
  random,
  // These need no kernel, since their results are their operands' memory with other strides.
  reshape,
  permute,
  expand,
  slice,
  detach,
  // The others each run a kernel.
  check_range,
  element,
  insert,
  reduce,
  cumsum,
  softmax,
  log_softmax,
  gather,
  scatter_add,
  matmul,
  convolution,
};

constexpr bool is_view(Primitive primitive) {
  return primitive >= Primitive::reshape && primitive <= Primitive::detach;
}

// A TermId is a term's position in its graph. A term's operands always come before it.
using TermId = std::size_t;
inline constexpr TermId no_term = ~TermId{0};

// Each primitive uses only some of these attributes.
struct Attributes {
  ElementOp op{};
  ReductionOp reduction{};
  RandomLaw law{};
  ConvolutionProduct product{};
  // This is the type in memory of a stored term's elements.
  DType storage{};
  int axis = 0;
  AxisSet axes = 0;
  Order order{};
  // A slice, or an insert, covers the positions `start`, `start + step` and so on along `axis`.
  SymInt start{};
  Index step = 1;
  // This is an integer constant, the bits of a real one, a parameter's position in the model's
  // TensorDirectory, the number of an external value, or the id of a stream of random numbers.
  std::int64_t number = 0;
  // This points to a stored term's elements, or to an ErasedConvolution.
  const void* address = nullptr;

  bool operator==(const Attributes&) const = default;
};

struct TermData {
  Primitive primitive = Primitive::external;
  ElementType type = ElementType::real;
  Extents extents{};
  std::array<TermId, 3> operands{no_term, no_term, no_term};
  Attributes with{};
  // This is the name of the public function that made the term, for messages and for the profile.
  const char* function = "";
  // In a planner's graph, this is the position of the OpGraph's node that the term belongs to.
  std::size_t origin = 0;

  int count_operands() const {
    return int{operands[0] != no_term} + int{operands[1] != no_term} + int{operands[2] != no_term};
  }
};

class TermGraph {
 public:
  TermGraph() = default;
  // Terms point to their graph.
  TermGraph(const TermGraph&) = delete;
  TermGraph& operator=(const TermGraph&) = delete;
  virtual ~TermGraph() = default;

  // Returns a term with this meaning. Here that is always a new one, because `grad` must be able to
  // tell two equal values apart. A planner's graph simplifies terms and merges equal ones.
  virtual TermId add(const TermData& term) { return append(term); }

  const TermData& operator[](TermId id) const { return terms_[id]; }
  std::size_t size() const { return terms_.size(); }

  // New terms take their `function` and their `origin` from these two.
  const char* function = "";
  std::size_t origin = 0;
  // This is the id of the next stream of random numbers.
  std::uint32_t next_stream = 0;
  // This is the label that the last cross-entropy ignores. A FunctionLoss's labels are padded with
  // it.
  std::int64_t ignored_label = -100;

 protected:
  LAMINA_LAZY LAMINA_ONE_COPY TermId append(const TermData& term) {
    push_back(terms_, term);
    terms_.back().function = function;
    terms_.back().origin = origin;
    return terms_.size() - 1;
  }

 private:
  std::vector<TermData> terms_;
};

// A Term is a handle to one term of a graph. Its functions return copies, because a reference would
// dangle as soon as the graph grew.
struct Term {
  TermGraph* graph = nullptr;
  TermId id = no_term;

  bool exists() const { return id != no_term; }
  LAMINA_NOINLINE TermData data() const { return (*graph)[id]; }
  Primitive primitive() const { return (*graph)[id].primitive; }
  ElementType type() const { return (*graph)[id].type; }
  LAMINA_NOINLINE Extents extents() const { return (*graph)[id].extents; }
  SymInt extent(int axis) const { return (*graph)[id].extents[axis]; }
  int rank() const { return (*graph)[id].extents.rank; }
  Term operand(int i) const { return {graph, (*graph)[id].operands[to_size(i)]}; }
};

// Returns the description of a primitive that reads these operands. Its result has the type and the
// extents of the first, and the caller changes what differs before it calls `record`.
LAMINA_ONE_COPY inline TermData reading(Primitive primitive, Term first, Term second = {},
                                        Term third = {}) {
  return {.primitive = primitive,
          .type = first.type(),
          .extents = first.extents(),
          .operands = {first.id, second.id, third.id}};
}

LAMINA_ONE_COPY inline Term record(TermGraph& graph, const TermData& term) {
  return {&graph, graph.add(term)};
}

// Returns the type in memory of the elements of a term, in a model whose scalar type is `scalar`.
constexpr DType storage_of(ElementType type, DType scalar) {
  if (type == ElementType::real) return scalar;
  if (type == ElementType::i64) return DType::i64;
  return type == ElementType::i32 ? DType::i32 : DType::u8;
}

constexpr ElementType element_type_of(DType storage) {
  if (storage == DType::u8) return ElementType::u8;
  if (storage == DType::i32) return ElementType::i32;
  return storage == DType::i64 ? ElementType::i64 : ElementType::real;
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
