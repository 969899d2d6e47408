// Declares how a training step that is captured as a CUDA graph communicates with the other ranks.
// train/step/distributed_graph_stepper.hpp makes these calls, and mpi/nccl_reducer.hpp
// implements them.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>

#include "lamina/backend/scoring.hpp"
#include "lamina/layers/device_error.hpp"
#include "lamina/plan/plan_set.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// What the ranks combine at the end of a step, apart from the gradients. The pointers are to device
// memory.
struct ShardResults {
  Index samples = 0;
  Score* score = nullptr;
  // These are the records of a bad input to the model and to the loss. Either may be null.
  const DeviceError* device_error = nullptr;
  const DeviceError* loss_error = nullptr;
  std::byte* buffers = nullptr;
  const std::byte* buffers_before = nullptr;
};

// A failure of the device or the network aborts the job, because the other ranks could not be told
// of it.
template <concepts::Scalar T>
class GraphLink {
 public:
  GraphLink() = default;
  GraphLink(const GraphLink&) = delete;
  GraphLink& operator=(const GraphLink&) = delete;
  virtual ~GraphLink() = default;

  // Returns the bits that are set on every rank. If any rank passes an error, it throws on all.
  virtual std::uint64_t agree(std::uint64_t bits, const std::exception_ptr& error) = 0;

  // Allocates what the steps of these plans need, and returns its address, on which a graph
  // depends. It does not communicate.
  virtual const void* prepare(const std::shared_ptr<const PlanSet>& plans) = 0;

  // These two go before and after the passes of a step, and can be captured. The backward pass
  // starts the all-reduces through the observer. `end_step` queues the rest, after which the
  // gradients, the score and the buffers are those of the whole batch. If any rank had a bad input,
  // the loss is NaN on all of them.
  virtual OpObserver* begin_step(T* gradients) = 0;
  virtual void end_step(const ShardResults& results) = 0;

  // Takes the place of `end_step` on a rank whose uncaptured passes have thrown, and makes the
  // other ranks' loss NaN. After any other error that only this rank knows of, it aborts the job.
  virtual void abandon_step(const std::exception_ptr& error) = 0;

  // Waits for all the work that has been queued. During a capture it does nothing.
  virtual void wait() = 0;
};

}  // namespace lamina::inline LAMINA_ISA::detail
