// Runs a training step for a loss that couples samples, such as a contrastive loss.
//
// Such a loss must see the outputs and targets of all micro-batches and ranks at once. Every rank
// gathers them, computes the whole loss, and runs backward with its own rows of the gradient. That
// takes two more collectives between the passes: one for failures, and one to gather the batch.
#pragma once

#include <cstddef>
#include <vector>

#include "lamina/train/step/stepper.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Device D, concepts::Scalar T>
class WholeBatchStepper : public Stepper<D, T> {
 public:
  using Stepper<D, T>::Stepper;

 private:
  void accumulate_gradients(const StepInput& input, FirstError& first_error) override;

  // Copies a micro-batch's outputs and targets to its rows of the whole batch.
  void store(const MicroBatch& micro_batch, RawTensors targets) {
    const RawBatch& whole = whole_batch_.batch();
    const Index count = micro_batch.rows.size();
    for (std::size_t i = 0; i < whole.inputs.size(); ++i) {
      copy_rows<D>(this->outputs_[i], 0, whole.inputs[i], micro_batch.first_sample, count);
    }
    for (std::size_t i = 0; i < targets.size(); ++i) {
      copy_rows<D>(targets[i], micro_batch.rows.begin, whole.targets[i], micro_batch.first_sample,
                   count);
    }
  }

  // Throws on some ranks unless all those that have samples have the same extents. A rank with none
  // takes the others'. Every rank must call it, with as many tensors.
  void agree_on_extents(bool has_samples) {
    extents_.assign(1, has_samples ? 1 : 0);
    for (const RawTensor& tensor : layout_) {
      for (const Index extent : tensor.extents) {
        push_back(extents_, has_samples ? static_cast<double>(extent) : 0.0);
      }
    }
    this->link_.sum(extents_, {});
    const double ranks = extents_[0];
    const double* sum = extents_.data() + 1;
    for (RawTensor& tensor : layout_) {
      auto means = tensor.extents;
      for (Index& mean : means) {
        if (has_samples && *sum != static_cast<double>(mean) * ranks) {
          fail(
              "a loss that mixes samples needs outputs and targets of the same shape on every "
              "rank, ",
              "but rank ", this->link_.rank(), " has samples of ", tensor.shape(),
              ". Pad each shard to the longest sample of the whole batch");
        }
        mean = ranks > 0 ? static_cast<Index>(*sum / ranks) : 0;
        ++sum;
      }
      tensor.set_shape({means.data(), tensor.rank});
    }
  }

  // Makes room for the outputs and the targets of all micro-batches and ranks.
  void arrange_whole_batch(const StepInput& input, FirstError& first_error) {
    const RawBatch& batch = input.batch;
    first_error.try_run([&] {
      this->size_outputs(batch.inputs, batch.rows());
      layout_.clear();
      for (const RawTensor& output : this->outputs_) push_back(layout_, output);
      for (const RawTensor& target : batch.targets) push_back(layout_, target);
    });
    // In `Trainer::step` the user has cut the batch, and may have padded each shard by itself.
    if (input.losses.is_dynamic && input.shard.ranks < this->link_.size()) {
      first_error.share(this->link_);
      first_error.try_run([&] { agree_on_extents(batch.rows() > 0); });
    }
    first_error.try_run([&] {
      const RawTensors all{layout_};
      const std::size_t outputs = this->outputs_.size();
      whole_batch_.arrange(input.shard.whole_size,
                           RawBatch{all.first(outputs), all.subspan(outputs)});
      whole_batch_.zero();
    });
  }

  // These are members so that a step allocates nothing.
  std::vector<RawTensor> layout_;
  std::vector<double> extents_;
  // The `inputs` of this batch are the loss's inputs, which are the model's outputs.
  BatchBuffer<D> whole_batch_;
};

template <concepts::Device D, concepts::Scalar T>
void WholeBatchStepper<D, T>::accumulate_gradients(const StepInput& input,
                                                   FirstError& first_error) {
  const BatchShard& shard = input.shard;
  // Whether a `FunctionLoss` couples samples is known only once it has been traced.
  if (input.losses.per_sample || !this->is_split(shard)) {
    return Stepper<D, T>::accumulate_gradients(input, first_error);
  }
  Link<D>& link = this->link_;
  // Only one pass's activations are kept. So if there are several micro-batches, each runs forward
  // a second time before its backward pass, starting from the same buffers.
  const bool runs_twice = shard.micro_batches > 1;

  arrange_whole_batch(input, first_error);
  shard.for_each_micro_batch([&](const MicroBatch& micro_batch) {
    this->forward_micro_batch(input, micro_batch, !runs_twice, first_error);
    first_error.try_run([&] { store(micro_batch, input.batch.targets); });
    if (runs_twice) link.close_pass(micro_batch.rows.size(), /*backward=*/false);
  });

  first_error.share(link);
  first_error.try_run([&] {
    link.merge(whole_batch_.storage(), whole_batch_.bytes());
    const RawBatch& whole = whole_batch_.batch();
    this->evaluator_.score(
        input.losses, {whole.inputs, whole.targets, 0, shard.whole_indices, this->random_from(0)},
        this->totals_);
    this->evaluator_.normalize_gradients(input.losses, this->totals_);
    if (runs_twice) this->model().state.buffers = this->buffers_before_;
  });

  shard.for_each_micro_batch([&](const MicroBatch& micro_batch) {
    const bool last = shard.is_last(micro_batch);
    if (runs_twice) this->forward_micro_batch(input, micro_batch, last, first_error);
    first_error.try_run([&] { this->backward(micro_batch.first_sample); });
    link.close_pass(micro_batch.rows.size(), /*backward=*/true);
  });
  // The ranks' totals are about to be added up, and each has the whole loss.
  if (link.rank() != 0) this->totals_.clear();
}

}  // namespace lamina::inline LAMINA_ISA::detail
