// All-reduces the gradients of `MpiAverage` with NCCL, straight from one GPU's memory to another's.
// It is the reducer of an ordinary step (see mpi/reducer.hpp), and the `GraphLink` of a captured
// one.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <limits>
#include <memory>
#include <utility>
#include <vector>

#include "lamina/distributed/mpi/nccl_group.hpp"
#include "lamina/distributed/mpi/reducer.hpp"
#include "lamina/distributed/mpi/step_message.hpp"

namespace lamina::inline LAMINA_ISA::detail::mpi {

template <concepts::Scalar T>
struct Compress {
  const T* from;
  std::uint16_t* to;

  LAMINA_HOST_DEVICE void operator()(Index i) const {
    to[i] = to_bfloat(static_cast<float>(from[i]));
  }
};

template <concepts::Scalar T>
struct Expand {
  const std::uint16_t* from;
  T* to;

  LAMINA_HOST_DEVICE void operator()(Index i) const { to[i] = from_bfloat(from[i]); }
};

template <HasNccl D, concepts::Scalar T>
class NcclReducer final : public BucketReducer<T>, public GraphLink<T> {
  using BucketReducer<T>::buckets_;
  using BucketReducer<T>::channel_;
  using BucketReducer<T>::compress_;
  using BucketReducer<T>::gradients_;
  using BucketReducer<T>::next_;
  using Message = StepMessage<T>;

 public:
  NcclReducer(std::shared_ptr<NcclGroup<D>> group, Channel& channel, std::size_t bucket_bytes,
              bool compress)
      : BucketReducer<T>(channel, bucket_bytes, compress), group_(std::move(group)) {}

  void open(const std::shared_ptr<const PlanSet>& plans, T* gradients) override {
    or_abort(channel_, [&] { prepare(plans); });
    BucketReducer<T>::open(plans, gradients);
  }

  void passed(std::size_t operations) override {
    if (!this->next_is_ready(operations)) return;
    or_abort(channel_, [&] {
      for (; this->next_is_ready(operations); ++next_) start(buckets_[next_].elements);
    });
  }

  void finish() override {
    channel_.begin_collective();
    passed(all_operations);
    or_abort(channel_, [&] { join(); });
    wait();
    channel_.end_collective();
  }

  std::uint64_t agree(std::uint64_t bits, const std::exception_ptr& error) override {
    in_step_ = false;
    std::array<std::uint64_t, 2> all{bits, error ? 0U : 1U};
    channel_.all_reduce(std::span<std::uint64_t>{all}, MPI_BAND);
    if (all[1] == 0) channel_.throw_on_all_ranks(error);
    return all[0];
  }

  const void* prepare(const std::shared_ptr<const PlanSet>& plans) override {
    if (plans == prepared_plans_) return memory_.data();
    prepared_plans_ = nullptr;
    const TensorDirectory& directory = plans->graph.directory;
    std::vector<BufferElement> elements;
    for (const TensorInfo& entry : directory.entries) {
      for (Index i = 0; !entry.trained() && i < entry.size(); ++i) {
        elements.push_back(BufferElement{entry.offset + to_size(i) * size_of(entry.type),
                                         entry.type == DType::i64});
      }
    }
    message_size_ = Message::fields + std::ssize(elements);
    const std::size_t element_bytes = sizeof(BufferElement) * elements.size();
    elements_offset_ = aligned(sizeof(double) * to_size(message_size_));
    compressed_offset_ = elements_offset_ + aligned(element_bytes);
    const std::size_t compressed_count = compress_ ? directory.parameter_bytes / sizeof(T) : 0;
    memory_.reserve(compressed_offset_ + sizeof(std::uint16_t) * compressed_count);
    Memory<D>::upload(memory_.data() + elements_offset_, elements.data(), element_bytes);
    prepared_plans_ = plans;
    return memory_.data();
  }

  OpObserver* begin_step(T* gradients) override {
    open(prepared_plans_, gradients);
    in_step_ = true;
    return this;
  }

  void end_step(const ShardResults& results) override {
    in_step_ = false;
    const Message message{at<double>(0), at<BufferElement>(elements_offset_), results};
    passed(all_operations);
    or_abort(channel_, [&] {
      for_each_position(Queue<D>::current(), message_size_, PackStep<T>{message});
      group_->nccl.all_reduce(message.values, message_size_);
      join();
      for_each_position(Queue<D>::current(), message_size_, UnpackStep<T>{message});
    });
  }

  void abandon_step(const std::exception_ptr& error) override {
    if (!std::exchange(in_step_, false)) abort_with(channel_, error);
    passed(all_operations);
    or_abort(channel_, [&] {
      const double loss = std::numeric_limits<double>::quiet_NaN();
      Memory<D>::upload(at<double>(0) + Message::loss, &loss, sizeof(loss));
      group_->nccl.all_reduce(at<double>(0), message_size_);
      group_->nccl.join();
    });
    wait();
  }

  // This polls, because a blocking wait would miss NCCL's errors and the channel's timeout, and
  // would stall the messages of MPI that other ranks may still need.
  void wait() override {
    or_abort(channel_, [&] {
      group_->nccl.wait([&](const auto& has_finished) {
        channel_.poll_until([&](int* done) { *done = has_finished() ? 1 : 0; });
      });
    });
  }

 private:
  template <class Element>
  Element* at(std::size_t offset) {
    return reinterpret_cast<Element*>(memory_.data() + offset);
  }

  void start(Range bucket) {
    T* values = gradients_ + bucket.begin;
    if (compress_) {
      std::uint16_t* compressed = at<std::uint16_t>(compressed_offset_) + bucket.begin;
      for_each_position(Queue<D>::current(), bucket.size(), Compress<T>{values, compressed});
      group_->nccl.all_reduce(compressed, bucket.size());
    } else {
      group_->nccl.all_reduce(values, bucket.size());
    }
  }

  // Makes later work wait until the gradients hold the sums over all ranks.
  void join() {
    group_->nccl.join();
    if (!compress_) return;
    for (const Bucket& bucket : buckets_) {
      const auto [begin, end] = bucket.elements;
      for_each_position(
          Queue<D>::current(), end - begin,
          Expand<T>{at<std::uint16_t>(compressed_offset_) + begin, gradients_ + begin});
    }
  }

  std::shared_ptr<NcclGroup<D>> group_;
  std::shared_ptr<const PlanSet> prepared_plans_;
  // This holds the `StepMessage`, then its `BufferElement`s, and then the compressed gradients.
  Storage<D> memory_;
  std::size_t elements_offset_ = 0;
  std::size_t compressed_offset_ = 0;
  Index message_size_ = 0;
  // This is true from `begin_step` until the step has ended, or the ranks have dropped it together.
  bool in_step_ = false;
};

}  // namespace lamina::inline LAMINA_ISA::detail::mpi
