// All-reduces the ranks' gradients for `MpiAverage`, one bucket at a time, while the backward pass
// is still running. A bucket is a contiguous range of the model's flat gradient buffer, and is
// ready once the pass has finished writing it.
//
// For each step, call `open`, run the backward pass with the reducer as its observer, and call
// `finish`. The pass calls `passed` after each operation. The buckets follow from the model's plan,
// which is its fixed list of operations. A rank whose pass was empty or threw therefore still knows
// which collectives the others expect, and `finish` takes part in them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "lamina/distributed/buckets.hpp"
#include "lamina/distributed/mpi/bfloat.hpp"
#include "lamina/distributed/mpi/channel.hpp"

namespace lamina::inline LAMINA_ISA::detail::mpi {

// The interface of a reducer, which also holds the list of buckets.
template <concepts::Scalar T>
class BucketReducer : public OpObserver {
 public:
  BucketReducer(Channel& channel, std::size_t bucket_bytes, bool compress)
      : channel_(channel),
        bucket_bytes_((std::min)(bucket_bytes, Channel::max_message_bytes)),
        compress_(compress) {}

  // Prepares for a backward pass. The buckets are recomputed only if the model has a new plan.
  virtual void open(const std::shared_ptr<const PlanSet>& plans, T* gradients) {
    if (plans != plans_) {
      buckets_ = buckets_of(*plans, bucket_bytes_);
      plans_ = plans;
    }
    gradients_ = gradients;
    next_ = 0;
  }

  // Starts the remaining buckets, and waits until the gradients hold the sums over all ranks.
  virtual void finish() = 0;

 protected:
  // Returns whether the next bucket is ready after this many operations of the backward pass.
  bool next_is_ready(std::size_t operations) const {
    return next_ < buckets_.size() && buckets_[next_].ready <= operations;
  }

  Channel& channel_;
  std::size_t bucket_bytes_;
  bool compress_;
  std::shared_ptr<const PlanSet> plans_;
  std::vector<Bucket> buckets_;
  T* gradients_ = nullptr;
  // `next_` is the index of the first bucket that is not ready yet.
  std::size_t next_ = 0;
};

// All-reduces buckets that are in host memory with MPI.
template <concepts::Scalar T>
class HostReducer : public BucketReducer<T> {
 public:
  using BucketReducer<T>::BucketReducer;

  void open(const std::shared_ptr<const PlanSet>& plans, T* gradients) override {
    BucketReducer<T>::open(plans, gradients);
    requests_.assign(buckets_.size(), MPI_REQUEST_NULL);
    compressed_.resize(compress_ ? plans->graph.directory.parameter_bytes / sizeof(T) : 0);
  }

 protected:
  using BucketReducer<T>::buckets_;
  using BucketReducer<T>::channel_;
  using BucketReducer<T>::compress_;

  // Starts a bucket's all-reduce. `host_gradients` points to the start of the whole gradient
  // buffer.
  void start(std::size_t bucket, T* host_gradients) {
    const auto [begin, end] = buckets_[bucket].elements;
    const auto count = static_cast<int>(end - begin);
    channel_.begin_collective();
    if (compress_) {
      std::uint16_t* compressed = compressed_.data() + begin;
      std::transform(host_gradients + begin, host_gradients + end, compressed,
                     [](T value) { return to_bfloat(static_cast<float>(value)); });
      MPI_Iallreduce(MPI_IN_PLACE, compressed, count, type_of<std::uint16_t>(), bfloat_sum(),
                     channel_.side_communicator(), &requests_[bucket]);
    } else {
      MPI_Iallreduce(MPI_IN_PLACE, host_gradients + begin, count, type_of<T>(), MPI_SUM,
                     channel_.side_communicator(), &requests_[bucket]);
    }
  }

  // Waits for a bucket's all-reduce, and leaves the sums in `host_gradients`.
  void complete(std::size_t bucket, T* host_gradients) {
    channel_.wait(requests_[bucket]);
    channel_.end_collective();
    if (!compress_) return;
    const auto [begin, end] = buckets_[bucket].elements;
    std::transform(compressed_.data() + begin, compressed_.data() + end, host_gradients + begin,
                   from_bfloat);
  }

  std::vector<MPI_Request> requests_;
  std::vector<std::uint16_t> compressed_;
};

// This count of operations makes every bucket ready.
inline constexpr std::size_t all_operations = ArenaBuffer::end_of_pass;

// The reducer for the CPU starts each bucket's all-reduce as soon as the bucket is ready.
template <concepts::Device D, concepts::Scalar T>
class GradientReducer : public HostReducer<T> {
 public:
  using HostReducer<T>::HostReducer;

  // MPI makes progress only while it is being called, so this polls it after every operation.
  void passed(std::size_t operations) override {
    while (this->next_is_ready(operations)) this->start(this->next_++, this->gradients_);
    int done = 0;
    MPI_Testall(static_cast<int>(this->next_), this->requests_.data(), &done, MPI_STATUSES_IGNORE);
  }

  void finish() override {
    passed(all_operations);
    for (std::size_t i = 0; i < this->buckets_.size(); ++i) this->complete(i, this->gradients_);
  }
};

// On a GPU, the host queues the whole backward pass without waiting, and records an event after
// each bucket. `finish` then all-reduces each bucket as its event completes, while the GPU works on
// the rest of the pass. The data goes through pinned host memory even if MPI is CUDA-aware. Open
// MPI reduces GPU memory by copying it to the host too, but synchronously, and version 4 claims to
// accept such memory when that support is turned off.
template <concepts::Device D, concepts::Scalar T>
  requires Asynchronous<D>
class GradientReducer<D, T> : public HostReducer<T> {
  using DeviceTimeline = Timeline<D>;

 public:
  using HostReducer<T>::HostReducer;

  void passed(std::size_t operations) override {
    for (; this->next_is_ready(operations); ++this->next_) {
      const Range elements = this->buckets_[this->next_].elements;
      pinned_.reserve(this->plans_->graph.directory.parameter_bytes);
      DeviceTimeline::receive(staged() + elements.begin, this->gradients_ + elements.begin,
                              bytes(elements));
      if (events_.size() == this->next_) events_.emplace_back();
      events_[this->next_].record();
    }
  }

  void finish() override {
    passed(all_operations);
    for (std::size_t i = 0; i < this->buckets_.size(); ++i) {
      const Range elements = this->buckets_[i].elements;
      events_[i].wait();
      this->start(i, staged());
      this->complete(i, staged());
      DeviceTimeline::send(this->gradients_ + elements.begin, staged() + elements.begin,
                           bytes(elements));
    }
  }

 private:
  static std::size_t bytes(Range elements) { return sizeof(T) * to_size(elements.size()); }
  T* staged() { return pinned_.template as<T>(); }

  Storage<typename DeviceTimeline::Host> pinned_;
  std::deque<typename DeviceTimeline::Event> events_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::mpi
