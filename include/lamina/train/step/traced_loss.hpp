// Runs the function of a `FunctionLoss`, once its types have been erased.
//
// The function's graph (loss_graph.hpp) is planned and run as a network is, and the gradients of
// its inputs are the gradients of the loss. So the loss is no part of the model's plans.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <forward_list>
#include <memory>
#include <utility>
#include <vector>

#include "lamina/network/lowering/op_graph_builder.hpp"
#include "lamina/plan/inference.hpp"
#include "lamina/train/step/bound_losses.hpp"
#include "lamina/train/step/loss_graph.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Plans a model again without the gradients of some outputs. Throws if that leaves none.
LAMINA_LAZY std::shared_ptr<const PlanSet> plans_ignoring(const OpGraph& original,
                                                          std::uint64_t outputs) {
  OpGraph graph = original;
  graph.ignored_outputs |= outputs;
  if (to_size(std::popcount(graph.ignored_outputs)) == graph.outputs.size()) {
    fail("the loss has no gradient with respect to any of the model's outputs, so it cannot train");
  }
  return make_plan_set(std::move(graph));
}

// These are the kernels that add up a traced loss. The second also writes the sum's gradient.
struct LossElement {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V loss) const {
    return loss;
  }
};
template <concepts::Scalar T>
struct LossElementAndGradient {
  template <Lanes V>
  LAMINA_HOST_DEVICE V operator()(V& gradient, V loss) const {
    gradient = V(T{1});
    return loss;
  }
};

// Holds the plans of one loss function for one type of targets, and the memory that they run in.
template <concepts::Device D, concepts::Scalar T>
class TracedLoss {
 public:
  // Traces and plans the function. Throws if it has parameters, or if a function in it throws.
  explicit TracedLoss(const LossFunction& loss);
  TracedLoss(const TracedLoss&) = delete;
  TracedLoss& operator=(const TracedLoss&) = delete;
  ~TracedLoss() = default;

  const BoundLosses& bound() const { return bound_; }

 private:
  static OpGraph graph_of(const LossFunction& loss) {
    return build_graph_with([&](OpGraphWriter& writer) {
      writer.start(dtype_of<T>, InsertedOps<D, T>::transpose, {});
      writer.allow_branches(InsertedOps<D, T>::add);
      trace::write_loss(writer, loss, trace::TraceKernels<D, T>::backend);
    });
  }

  static void score(void* self, const LossOperands& operands, LossTotals& totals) {
    totals.add(operands.position, static_cast<TracedLoss*>(self)->compute(operands));
  }

  static const DeviceError* enqueue(void* self, const LossOperands& operands, Score* result) {
    auto& loss = *static_cast<TracedLoss*>(self);
    loss.train(operands, result);
    return loss.executor_.device_error();
  }

  static const void* memory(const void* self) {
    return static_cast<const TracedLoss*>(self)->executor_.memory();
  }

  LossSum compute(const LossOperands& operands) {
    const Index samples = operands.predictions[0].rows;
    if (operands.use == LossUse::weight) {
      return LossSum{.weight = static_cast<double>(samples * row_size(graph_.outputs[0]))};
    }
    const LossSum total =
        operands.use == LossUse::training ? train_now(operands) : evaluate(operands);
    executor_.check(SampleIds{operands.indices});
    return total;
  }

  LossSum train_now(const LossOperands& operands) {
    const auto sum =
        Queue<D>::template fetch<Score>([&](Score* result) { train(operands, result); });
    return LossSum{.sum = sum.loss, .weight = sum.weight};
  }

  // Queues both passes, and leaves the sum of the losses in `*result`.
  void train(const LossOperands& operands, Score* result) {
    const Plan& plan = plans_->input_gradients;
    const PassState pass = forward(plan, operands);
    Summation<D>::sum_of(Queue<D>::current(),
                         operands.predictions[0].rows * row_size(graph_.outputs[0]),
                         LossElementAndGradient<T>{}, result,
                         static_cast<T*>(executor_.address(plan.output_gradients[0])),
                         static_cast<const T*>(executor_.address(plan.outputs[0])));
    executor_.backward(plan, pass);
    for (std::size_t i = 0; i < operands.gradients.size(); ++i) {
      const RawTensor& to = operands.gradients[i];
      if (plan.input_gradients[i] != no_slot) {
        Memory<D>::copy(to.data, executor_.address(plan.input_gradients[i]), to.bytes());
      } else if (bound_.has_gradient(i)) {
        Memory<D>::zero(to.data, to.bytes());
      }
    }
  }

  // Returns the loss in evaluation mode, and a classifier's counts.
  LossSum evaluate(const LossOperands& operands) {
    const Plan& plan = plans_->inference;
    forward(plan, operands);
    std::array<Score, 3> sums{};
    for (std::size_t i = 0; i < plan.outputs.size(); ++i) {
      const Index count = operands.predictions[0].rows * row_size(graph_.inference_outputs[i]);
      sums[i] = Queue<D>::template fetch<Score>([&](Score* result) {
        Summation<D>::sum_of(Queue<D>::current(), count, LossElement{}, result,
                             static_cast<const T*>(executor_.address(plan.outputs[i])));
      });
    }
    return LossSum{sums[0].loss, sums[0].weight, sums[1].loss, sums[2].loss};
  }

  // Runs a plan forward, and returns the state that its backward pass needs.
  PassState forward(const Plan& plan, const LossOperands& operands) {
    const std::size_t predictions = operands.predictions.size();
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      inputs_[i] = i < predictions ? operands.predictions[i].data
                                   : operands.targets[i - predictions].row(operands.first_target);
    }
    // Every graph numbers its random streams from the same start, so each loss has its own seed.
    PassState pass{.random = operands.random};
    pass.random.seed.value ^= 0x9E3779B97F4A7C15U * (operands.position + 1);
    executor_.prepare(plan, operands.predictions[0].rows, Queue<D>::current());
    executor_.bind(plan, inputs_);
    executor_.forward(plan, pass);
    return pass;
  }

  Index row_size(std::size_t value) const { return graph_.type_of(value).size.at(1); }

  std::shared_ptr<const PlanSet> plans_;
  const OpGraph& graph_ = plans_->graph;
  Executor<D> executor_;
  std::vector<void*> inputs_;
  BoundLosses bound_;
};

template <concepts::Device D, concepts::Scalar T>
TracedLoss<D, T>::TracedLoss(const LossFunction& loss)
    : plans_(make_plan_set(graph_of(loss))),
      inputs_(vector_of<void*>(loss.inputs.size())),
      bound_{.self = this, .score = &score, .replan = &plans_ignoring<>} {
  const Plan& training = plans_->input_gradients;
  bound_.per_sample = training.mixes_samples.empty() && plans_->inference.mixes_samples.empty();
  for (std::size_t i = 0; i < loss.predictions && i < 64; ++i) {
    if (training.input_gradients[i] == no_slot) bound_.ignored_outputs |= std::uint64_t{1} << i;
  }
  if constexpr (Asynchronous<D>) {
    // A user's layer may allocate or wait, which the capture of a CUDA graph does not allow.
    for (const OpNode& node : graph_.nodes) {
      if (!node.layer->built_in) return;
    }
    bound_.enqueue = &enqueue;
    bound_.memory = &memory;
  }
}

// Holds a function's trace for each type of targets that it has been given.
template <concepts::Device D, concepts::Scalar T>
class LossTraces {
 public:
  // Traces the function, unless that has been done for the same array of `inputs`.
  BoundLosses bind(const LossFunction& loss);

 private:
  struct Trace {
    const ValueType* inputs;
    TracedLoss<D, T> loss;

    explicit Trace(const LossFunction& function) : inputs(function.inputs.data()), loss(function) {}
  };

  std::forward_list<Trace> traces_;
};

// This is defined outside its class, so that lamina::precompiled can supply it.
template <concepts::Device D, concepts::Scalar T>
BoundLosses LossTraces<D, T>::bind(const LossFunction& loss) {
  for (const Trace& trace : traces_) {
    if (trace.inputs == loss.inputs.data()) return trace.loss.bound();
  }
  return traces_.emplace_front(loss).loss.bound();
}

}  // namespace lamina::inline LAMINA_ISA::detail
