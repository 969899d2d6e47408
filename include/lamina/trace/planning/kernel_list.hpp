// A KernelList adds the kernels of traced code to one pass of a plan, once their operands' places
// are known. It allocates their buffers, and records how long each must live.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "lamina/plan/plan_builder.hpp"
#include "lamina/trace/planning/kernel_call.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

class KernelList {
 public:
  KernelList(PlanBuilder& builder, const TraceBackend& backend)
      : builder_(builder), backend_(backend) {}

  // Makes the later kernels part of the backward pass.
  void start_backward() { backward_ = true; }

  DType storage_for(const TermData& term) const { return storage_of(term.type, backend_.scalar); }

  // Adds a buffer for a term, with its axes in this order.
  LAMINA_LAZY Place allocate(const TermData& term, const Order& order) {
    const DType type = storage_for(term);
    return {.base = Base::slot,
            .index = builder_.allocate(static_cast<Index>(size_of(type)), product(term.extents)),
            .type = type,
            .strides = dense_strides(term.extents, order)};
  }

  // Lets a new buffer take over the memory of an input of the elementwise kernel that fills it, if
  // that kernel reads each of the input's elements only where it writes one.
  LAMINA_LAZY void allow_in_place(const KernelCall& kernel) {
    const Place& output = kernel.output;
    std::array<Slot, 2> candidates{};
    for (const Place& input : kernel.inputs) {
      bool safe = input.base == Base::slot;
      for (const Place& other : kernel.inputs) {
        if (other.base != Base::slot || other.index != input.index) continue;
        safe = safe && other.offset == 0 && other.type == output.type &&
               other.strides == output.strides;
      }
      if (safe) candidates[candidates[0] == no_slot ? 0 : 1] = input.index;
    }
    builder_.allow_in_place(output.index, candidates[0], candidates[1]);
  }

  // Adds a kernel that computes `term`.
  LAMINA_LAZY void add(KernelCall&& kernel, const TermData& term) {
    if (product(term.extents) == 0) return;
    if (kernel.primitive == Primitive::check_range) builder_.allow_device_errors();
    for (const Place& input : kernel.inputs) keep(input);
    keep(kernel.output);
    Operation operation{.run = backend_.run, .node = term.origin};
    // All kernels but the convolutions need the same scratch memory, so only the first asks for it.
    if (kernel.primitive == Primitive::convolution || !std::exchange(has_workspace_, true)) {
      operation.workspace = backend_.workspace;
    }
    // Distributed training reads the slices to see when a parameter's gradient is complete.
    if (kernel.output.base == Base::gradients) {
      for (const TensorInfo& entry : builder_.graph.directory.entries) {
        if (!entry.trained() || entry.offset != kernel.output.index) continue;
        push_back(operation.bindings.slices, builder_.graph.slice_of(entry));
      }
    }
    kernel.function = term.function;
    operation.bindings.kernel = std::make_shared<const KernelCall>(std::move(kernel));
    push_back(backward_ ? builder_.plan.backward : builder_.plan.forward, std::move(operation));
  }

 private:
  // What the backward pass reads of the forward pass lives until the end, so that `backward` can be
  // called twice.
  void keep(const Place& place) {
    if (place.base != Base::slot) return;
    const bool from_forward =
        backward_ && builder_.plan.buffers[place.index].first < builder_.plan.forward.size();
    builder_.keep(place.index, from_forward ? ArenaBuffer::end_of_pass : builder_.now());
  }

  PlanBuilder& builder_;
  const TraceBackend& backend_;
  bool backward_ = false;
  bool has_workspace_ = false;
};

}  // namespace lamina::inline LAMINA_ISA::detail::trace
