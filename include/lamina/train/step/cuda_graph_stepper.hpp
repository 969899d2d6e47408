// Runs a training step as one CUDA graph, which is replayed with no allocation and no wait.
//
// A graph freezes the arguments of its kernels. So whatever changes from step to step is kept at a
// fixed address on the device: the batch, the count of passes, and the bytes of the optimiser's
// rule. The host still builds that rule for each step, so schedules and users' optimisers need
// nothing special.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "lamina/train/step/cuda_graph_cache.hpp"
#include "lamina/train/step/device_update.hpp"
#include "lamina/train/step/whole_batch_stepper.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A trainer uses this stepper on a GPU, for a single process with a single built-in loss or
// `FunctionLoss`. Any other loss returns its sum to the host, and MPI needs the host in the middle
// of a step, so neither can be captured. Steps that cannot be captured for other reasons go to the
// base class.
template <concepts::Device D, concepts::Scalar T>
class CudaGraphStepper : public WholeBatchStepper<D, T> {
  using Base = WholeBatchStepper<D, T>;
  using Time = Timeline<D>;
  using Base::evaluator_;
  using Base::model;
  using Base::optimizer_;
  using Base::pass_;

 public:
  using Base::Base;

  bool is_asynchronous() const override { return true; }

  void synchronize() override {
    const typename Time::Lock lock;
    Base::synchronize();
    optimizer_.discount_updates(queue_->take_skipped_updates());
  }

  StepFuture train(const StepInput& input) override {
    const typename Time::Lock lock;
    optimizer_.discount_updates(queue_->take_skipped_updates());
    this->choose_plans(input.losses);
    if (std::exchange(awaits_outcome_, false) || needs_exact_count()) wait_and_recount();
    if (!can_capture(input)) {
      wait_and_recount();
      return Base::train(input);
    }
    model().state.pending_steps.attach(queue_);
    send_rules(queue_->open());
    try {
      copy_to_fixed_address(input.batch);
      graphs_.run([&]() -> const GraphKey& { return current_key(input.losses); },
                  [&] { reserve(input.losses); }, [&] { enqueue(input.losses); });
    } catch (...) {
      // A buffer that failed to grow is gone, and could come back smaller at the same address.
      graphs_.clear();
      throw;
    }
    optimizer_.count_update();
    return StepFuture{queue_, queue_->close(optimizer_.updates(), input.shard.indices)};
  }

 protected:
  // Calls `stage_rule` for the trainer's type of optimiser.
  virtual RuleDependencies stage(const GroupOptimizer<D, T>& optimizer,
                                 const UpdateOperands<T>& operands,
                                 const RuleDestination<D, T>* to) const = 0;

 private:
  // Holds all that a graph depends on. A graph whose memory has moved is never matched again. The
  // places of the buffers within that memory may change, since a graph keeps none between steps.
  struct GraphKey {
    Index samples = 0;
    // These are the extents of a sample's inputs, targets and masks.
    std::vector<Index> extents{};
    std::uint64_t seed = 0;
    std::shared_ptr<const PlanSet> plans{};
    // One of these two differs for each type of targets, such as labels and probabilities.
    decltype(BoundLosses::enqueue) enqueue_loss = nullptr;
    const void* loss = nullptr;
    std::vector<UpdateLaunch<D, T>> launches{};
    std::array<const void*, 8> memory{};

    bool operator==(const GraphKey&) const = default;
  };

  bool can_capture(const StepInput& input) {
    return !input.error && input.batch.rows() > 0 && has_only_built_in_layers_ &&
           input.losses.enqueue != nullptr && input.shard.micro_batches == 1 &&
           optimizer_.update_groups().size() <= std::tuple_size_v<decltype(StepRules::rules)>;
  }

  // The count of updates includes queued steps that may turn out to be empty. Returns whether the
  // host needs the exact count: for an optimiser that reads it, or to note when some state starts.
  // Adam and Adagrad do not need it, since the device corrects their rules.
  bool needs_exact_count() {
    bool needed = false;
    for (const ParameterGroups::UpdateGroup& group : optimizer_.update_groups()) {
      const RuleDependencies rule =
          stage(optimizer_.optimizer_of(group), optimizer_.operands_of(group), nullptr);
      needed = needed || rule.asked.step || (rule.uses_state && !group.has_state);
    }
    return needed;
  }

  void wait_and_recount() {
    queue_->synchronize();
    optimizer_.discount_updates(queue_->take_skipped_updates());
  }

  // Builds this step's rules in pinned memory, queues their upload, and lists their launches.
  void send_rules(StepRules& on_host) {
    StepRules* on_device = queue_->device_rules();
    key_.launches.clear();
    on_host.max_norm = optimizer_.max_norm();
    std::size_t count = 0;
    for (const ParameterGroups::UpdateGroup& group : optimizer_.update_groups()) {
      const RuleDestination<D, T> to{&on_host.rules[count], &on_device->rules[count],
                                     &key_.launches};
      const RuleDependencies rule =
          stage(optimizer_.optimizer_of(group), optimizer_.operands_of(group), &to);
      if (rule.asked.starts_state && !group.has_state) awaits_outcome_ = true;
      optimizer_.note_rule(group, rule);
      ++count;
    }
    Time::send(on_device, &on_host, offsetof(StepRules, rules) + count * sizeof(StepRules::Rule));
  }

  void copy_to_fixed_address(const RawBatch& batch) {
    const Index samples = batch.rows();
    const RawBatch fixed = batch_.arrange(samples, batch);
    for (std::size_t i = 0; i < batch.inputs.size(); ++i) {
      copy_rows<D>(batch.inputs[i], 0, fixed.inputs[i], 0, samples);
    }
    for (std::size_t i = 0; i < batch.targets.size(); ++i) {
      copy_rows<D>(batch.targets[i], 0, fixed.targets[i], 0, samples);
    }
  }

  void add_extents_to_key(RawTensors tensors) {
    for (const RawTensor& tensor : tensors) {
      for (const Index extent : tensor.shape()) key_.extents.push_back(extent);
    }
  }

  const GraphKey& current_key(const BoundLosses& losses) {
    ModelCore<D, T>& core = model();
    key_.samples = batch_.batch().rows();
    key_.extents.clear();
    add_extents_to_key(batch_.batch().inputs);
    add_extents_to_key(batch_.batch().targets);
    key_.seed = core.seed.value;
    key_.plans = this->plans_;
    key_.enqueue_loss = losses.enqueue;
    key_.loss = losses.self;
    key_.memory = {batch_.storage().data(),
                   evaluator_.memory(),
                   pass_.executor.memory(),
                   pass_.buffers_before.data(),
                   core.state.buffers.data(),
                   core.state.parameters.data(),
                   core.state.gradients.data(),
                   losses.memory != nullptr ? losses.memory(losses.self) : nullptr};
    return key_;
  }

  // Lays out the memory of the step, so that `enqueue` then allocates nothing.
  void reserve(const BoundLosses& losses) {
    const RawBatch& batch = batch_.batch();
    pass_.executor.prepare(this->plans_->training, this->size_outputs(batch.inputs, batch.rows()),
                           model().queue());
    if (losses.reserve != nullptr)
      losses.reserve(losses.self, LossOperands{this->outputs_, batch.targets});
  }

  // Queues the whole step. This is the work that a graph captures.
  void enqueue(const BoundLosses& losses) {
    const auto queue = Queue<D>::current();
    ModelCore<D, T>& core = model();
    const RawBatch& batch = batch_.batch();
    StepStatus* status = queue_->device_status();
    Storage<D>& buffers = core.state.buffers;
    this->forward(batch.inputs, Range{0, batch.rows()}, ShardContext{});
    try {
      const DeviceError* loss_error = evaluator_.enqueue(
          losses, LossOperands{this->outputs_, batch.targets, 0, {}, this->random_from(0)},
          &status->score);
      core.zero_grad();
      this->backward(0);
      const auto gradients = std::as_const(core).gradients();
      Reduction<D>::along(queue, AxisSlices{.length = gradients.size()}, NormReducer<T>{},
                          &status->norm, gradients.data());
      for_each_position(
          queue, 1,
          CheckStep<T>{status, queue_->device_rules(), pass_.executor.device_error(), loss_error});
      for_each(queue, static_cast<Index>(buffers.bytes() / sizeof(std::int64_t)),
               RevertIfBlocked{status}, buffers.template as<std::int64_t>(),
               std::as_const(pass_.buffers_before).template as<std::int64_t>());
      for (const UpdateLaunch<D, T>& update : key_.launches) update.launch(update, status);
    } catch (...) {
      core.revert(pass_);
      throw;
    }
  }

  static bool all_built_in(const std::vector<OpNode>& nodes) {
    return std::all_of(nodes.begin(), nodes.end(),
                       [](const OpNode& node) { return node.layer->built_in; });
  }

  // A user's layer may allocate or wait, which a capture does not allow.
  bool has_only_built_in_layers_ = all_built_in(model().graph().nodes);
  std::shared_ptr<StepQueue<D>> queue_ = std::make_shared<StepQueue<D>>();
  // This is set if the next rule depends on whether the last step made an update.
  bool awaits_outcome_ = false;
  BatchBuffer<D> batch_;
  // This is the key of the current step. It is a member so that its vector is reused.
  GraphKey key_;
  CudaGraphCache<D, GraphKey> graphs_;
};

template <concepts::Optimizer O, concepts::Device D, concepts::Scalar T>
class CudaGraphStepperFor final : public CudaGraphStepper<D, T> {
 public:
  using CudaGraphStepper<D, T>::CudaGraphStepper;

 private:
  RuleDependencies stage(const GroupOptimizer<D, T>& optimizer, const UpdateOperands<T>& operands,
                         const RuleDestination<D, T>* to) const override {
    return stage_rule<O>(optimizer, operands, to);
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
