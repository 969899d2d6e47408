// Defines how the training loop calls a loss whose type has been erased. loss_set.hpp and
// function_loss_set.hpp make these calls available for each kind of loss.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "lamina/data/raw_batch.hpp"
#include "lamina/plan/plan_set.hpp"
#include "lamina/train/step/totals.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Says what the caller needs from a loss. Only a `FunctionLoss` does less than all of its work.
enum class LossUse : std::uint8_t {
  training,
  // The gradients are not needed.
  evaluation,
  // Only the weight is needed, and the predictions are zeros.
  weight,
};

// The arguments of a loss, on the model's device.
struct LossOperands {
  // There is one tensor for each of the model's outputs.
  RawTensors predictions;
  // The masks of any padded targets follow the targets.
  RawTensors targets;
  // A micro-batch's targets start at this row.
  Index first_target = 0;
  // Error messages name the samples by these indices. The span may be empty.
  std::span<const Index> indices{};
  // This is what the model's random numbers for these samples come from.
  RandomSource random{};
  LossUse use = LossUse::training;
  // This is the position of the loss in a `Losses`, or else 0.
  std::size_t position = 0;
  // The loss writes the gradient of its sum with respect to each prediction here.
  RawTensors gradients{};
};

// A trainer's losses, bound to the shapes of the model's outputs and to a type of targets.
struct BoundLosses {
  // The functions take this as their first argument.
  void* self = nullptr;
  // Computes the gradients, and adds each loss to the totals.
  void (*score)(void* self, const LossOperands& operands, LossTotals& totals) = nullptr;
  // Queues that work on a GPU without waiting, and leaves the loss in device memory. It returns the
  // device's record of a bad index, if the loss keeps one. It is null for a `Losses`, and for a
  // user's loss that has a `compute`.
  const DeviceError* (*enqueue)(void* self, const LossOperands& operands, Score* result) = nullptr;
  // Returns the address of the memory that `enqueue` works in. It may be null.
  const void* (*memory)(const void* self) = nullptr;
  // Makes room in that memory for operands of these shapes. It is null if `memory` is.
  void (*reserve)(void* self, const LossOperands& operands) = nullptr;
  // Multiplies a gradient by a factor. It is null unless there are several losses.
  void (*scale)(const RawTensor& gradient, double factor) = nullptr;
  // This is true if a batch's loss is the sum of the losses of its parts.
  bool per_sample = true;
  // This is true if a prediction or a target has a dynamic extent.
  bool is_dynamic = false;
  // This has a bit for each output that gets no gradient. If any is set, `replan` returns the plans
  // of a model whose backward pass leaves those outputs out.
  std::uint64_t ignored_outputs = 0;
  std::shared_ptr<const PlanSet> (*replan)(const OpGraph& graph, std::uint64_t ignored) = nullptr;

  bool has_gradient(std::size_t output) const {
    return output >= 64 || (ignored_outputs >> output & 1U) == 0;
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
