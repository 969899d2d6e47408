// Runs a function at once on tensors. The function makes the same terms as it does in a `forward`,
// with the tensors' actual extents, and the same scheduler and kernels compute them. So a function
// has one definition, and gives the same result in both uses.
#pragma once

#include <cstddef>
#include <vector>

#include "lamina/plan/executor.hpp"
#include "lamina/trace/planning/scheduler.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// Computes a term into the contiguous array at `to`. Throws if an index is out of range.
template <concepts::Device D, concepts::Scalar T>
void evaluate_now(Term result, void* to, Seed seed) {
  const OpGraph no_network{.scalar = dtype_of<T>};
  Plan plan{.scalar = dtype_of<T>};
  PlanBuilder builder{.graph = no_network, .plan = plan};
  builder.allocate(0, 0);
  Scheduler<> scheduler{builder, *result.graph, TraceKernels<D, T>::backend};
  scheduler.expect(std::vector<TermId>{result.id});
  const Place place{.base = Base::address,
                    .address = to,
                    .type = storage_of(result.type(), dtype_of<T>),
                    .strides = dense_strides(result.extents(), plain_order(result.rank()))};
  scheduler.compute_into(place, result.id, /*accumulate=*/false);
  builder.finish();

  // Random functions read the count of passes from the device.
  const auto passes = Storage<D>::zeros(result.graph->next_stream > 0 ? sizeof(std::int64_t) : 0);
  Executor<D> executor;
  executor.prepare(plan, 1, Queue<D>::current());
  executor.forward(plan, {.random = {.seed = seed, .pass = passes.template as<std::int64_t>()}});
  executor.check([](Index /*row*/) { return no_sample; });
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
