// Traces the function of a `FunctionLoss` into a graph of its own, whose inputs are the model's
// outputs and then the targets. traced_loss.hpp plans and runs that graph.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <span>
#include <vector>

#include "lamina/trace/tracer.hpp"

namespace lamina::inline LAMINA_ISA::detail {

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
};

namespace trace {

// Returns a matrix that has a row for each sample, and the same mean as x. If the elements of x
// cannot be divided among the samples, each row is just that mean.
LAMINA_LAZY Term rows_of_samples(Term x) {
  const SymInt size = product(x.extents());
  if (size.linear == 0 || size != SymInt{0, size.linear, 0}) {
    return expand(reshape(mean(x, all_axes(x.rank())), {1, 1}), {SymInt::batch(), 1});
  }
  const int batch_axis = std::countr_zero(batch_axes(x.extents()));
  return reshape(transpose(x, 0, batch_axis), {SymInt::batch(), size.linear});
}

// Returns two terms that are 1 for each label that is predicted correctly, and for each label that
// counts. One that is not a class does not count, since a loss must have ignored it.
LAMINA_LAZY std::array<Term, 2> count_hits(Term logits, Term labels, int axis) {
  const Term best = reshape(reduce(ReductionOp::argmax, logits, only_axis(axis)), labels.extents());
  const auto classes = static_cast<double>(logits.extent(axis).constant);
  return {cast(equal(best, labels), ElementType::real),
          cast(both(labels >= 0, labels < classes), ElementType::real)};
}

// Traces a loss. The graph's output is the matrix of losses. In evaluation mode, the two results of
// `count_hits` follow it if the loss is a classifier's.
LAMINA_LAZY void write_loss(OpGraphWriter& writer, const LossFunction& loss,
                            const TraceBackend& backend) {
  static constexpr LayerInfo marker{.name = "FunctionLoss",
                                    .output = {},
                                    .parameters = {},
                                    .traits = {.kind = Kind::identity},
                                    .built_in = true,
                                    .origin = NodeOrigin::traced_layer};
  OpGraph& graph = writer.graph();
  for (const ValueType& input : loss.inputs) push_back(graph.inputs, input);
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
  push_back(outputs, rows_of_samples(Tracer::current("FunctionLoss").term_of(result)).id);
  if (loss.class_axis > 0) {
    for (const Term count : count_hits(tracer.term_at(0), tracer.term_at(1), loss.class_axis)) {
      push_back(outputs, count.id);
    }
  }
  scope.finish(marker, {}, outputs);
  writer.finish(outputs);
  while (graph.outputs.size() > 1) graph.outputs.pop_back();
}

}  // namespace trace
}  // namespace lamina::inline LAMINA_ISA::detail
