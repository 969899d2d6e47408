// Adds up the ranks' gradients, a bucket at a time, while the backward pass runs.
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

#if defined(OPEN_MPI) && __has_include(<mpi-ext.h>)
#include <mpi-ext.h>
#endif

namespace lamina::inline LAMINA_ISA::detail::mpi {

inline bool takes_gpu_memory() {
#if defined(MPIX_CUDA_AWARE_SUPPORT) || defined(MPIX_GPU_SUPPORT_CUDA)
  return MPIX_Query_cuda_support() == 1;
#else
  return false;
#endif
}

// The sums of buckets in the host's memory.
template <concepts::Scalar T>
class Sums : public OpObserver {
 public:
  Sums(Channel& channel, std::size_t bucket_bytes, bool compress)
      : channel_(channel),
        bucket_bytes_((std::min)(bucket_bytes, Channel::most_bytes)),
        compress_(compress) {}

  void open(const std::shared_ptr<const PlanSet>& plans, T* gradients) {
    if (plans != plans_) {
      plans_ = plans;
      buckets_ = buckets_of(*plans, bucket_bytes_);
      requests_.assign(buckets_.size(), MPI_REQUEST_NULL);
      halves_.resize(compress_ ? plans->graph.directory.parameter_bytes / sizeof(T) : 0);
    }
    gradients_ = gradients;
    next_ = 0;
  }

 protected:
  bool due(std::size_t operations) const {
    return next_ < buckets_.size() && buckets_[next_].ready <= operations;
  }

  void start(std::size_t bucket, T* all) {
    const auto [begin, end] = buckets_[bucket].elements;
    const auto count = static_cast<int>(end - begin);
    channel_.begin();
    if (compress_) {
      std::uint16_t* halves = halves_.data() + begin;
      std::transform(all + begin, all + end, halves,
                     [](T value) { return to_bfloat(static_cast<float>(value)); });
      MPI_Iallreduce(MPI_IN_PLACE, halves, count, type_of<std::uint16_t>(), bfloat_sum(),
                     channel_.side(), &requests_[bucket]);
    } else {
      MPI_Iallreduce(MPI_IN_PLACE, all + begin, count, type_of<T>(), MPI_SUM, channel_.side(),
                     &requests_[bucket]);
    }
  }

  void complete(std::size_t bucket, T* all) {
    channel_.wait(requests_[bucket]);
    channel_.end();
    if (!compress_) return;
    const auto [begin, end] = buckets_[bucket].elements;
    std::transform(halves_.data() + begin, halves_.data() + end, all + begin, from_bfloat);
  }

  Channel& channel_;
  std::size_t bucket_bytes_;
  bool compress_;
  std::shared_ptr<const PlanSet> plans_;
  std::vector<Bucket> buckets_;
  std::vector<MPI_Request> requests_;
  std::vector<std::uint16_t> halves_;
  T* gradients_ = nullptr;
  std::size_t next_ = 0;  // the first bucket that has not been dealt with
};

inline constexpr std::size_t all_operations = Buffer::forever;

// `open`, then the backward pass or any part of it, then `finish`.
template <concepts::Device D, concepts::Scalar T>
class Reducer : public Sums<T> {
 public:
  using Sums<T>::Sums;

  // MPI moves nothing unless it is called, so this does after every operation.
  void passed(std::size_t operations) override {
    while (this->due(operations)) this->start(this->next_++, this->gradients_);
    int done = 0;
    MPI_Testall(static_cast<int>(this->next_), this->requests_.data(), &done, MPI_STATUSES_IGNORE);
  }

  void finish() {
    passed(all_operations);
    for (std::size_t i = 0; i < this->buckets_.size(); ++i) this->complete(i, this->gradients_);
  }
};

// The host queues the whole pass at once, with an event after each bucket. It then sends each as
// its event happens, while the device goes on.
template <concepts::Device D, concepts::Scalar T>
  requires Asynchronous<D>
class Reducer<D, T> : public Sums<T> {
  using Time = Timeline<D>;

 public:
  // Ranks that took different paths would call different collectives.
  Reducer(Channel& channel, std::size_t bucket_bytes, bool compress)
      : Sums<T>(channel, bucket_bytes, compress) {
    int aware = takes_gpu_memory() ? 1 : 0;
    channel.reduce(std::span{&aware, 1}, MPI_MIN);
    direct_ = aware == 1 && !compress;
  }

  void passed(std::size_t operations) override {
    for (; this->due(operations); ++this->next_) {
      const Range elements = this->buckets_[this->next_].elements;
      if (!direct_) {
        pinned_.reserve(this->plans_->graph.directory.parameter_bytes);
        Time::receive(staged() + elements.begin, this->gradients_ + elements.begin,
                      bytes(elements));
      }
      if (events_.size() == this->next_) events_.emplace_back();
      events_[this->next_].record();
    }
  }

  void finish() {
    passed(all_operations);
    for (std::size_t i = 0; i < this->buckets_.size(); ++i) {
      const Range elements = this->buckets_[i].elements;
      T* home = this->gradients_ + elements.begin;
      events_[i].wait();
      if (direct_) {
        // Open MPI reduces a GPU's memory only in a call that blocks. The barrier can be left.
        this->channel_.barrier();
        MPI_Allreduce(MPI_IN_PLACE, home, static_cast<int>(elements.size()), type_of<T>(), MPI_SUM,
                      this->channel_.side());
      } else {
        this->start(i, staged());
        this->complete(i, staged());
        Time::send(home, staged() + elements.begin, bytes(elements));
      }
    }
  }

 private:
  static std::size_t bytes(Range elements) { return sizeof(T) * to_size(elements.size()); }
  T* staged() { return pinned_.template as<T>(); }

  bool direct_ = false;
  Storage<typename Time::Host> pinned_;
  std::deque<typename Time::Event> events_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::mpi
