// Defines `MpiParameterServer`, the policy for asynchronous training. Rank 0 is the server, and
// every other rank is a worker.
//
// For each batch, the server sends a worker a `JobHeader`, the parameters and the buffers. The
// worker answers with whether it failed, its loss, the gradients and its buffers. A `Dispatcher`
// decides who gets which batch, and which answers are too stale to use.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <thread>

#include "lamina/distributed/dispatcher.hpp"
#include "lamina/distributed/mpi/mpi_link.hpp"

namespace lamina::inline LAMINA_ISA {

/// The settings of `MpiParameterServer`.
struct MpiParameterServerOptions {
  /// The largest number of updates that the server may make between sending weights to a worker and
  /// applying that worker's gradient. With 0, the result equals that of a single process. The
  /// default is twice the number of workers.
  std::optional<Index> staleness{};
};

namespace detail::mpi {

// The link through which a trainer communicates under `MpiParameterServer`. distributed/policy.hpp
// describes the interface.
template <concepts::Device D, concepts::Scalar T>
class ParameterServerLink final : public MpiLink<D, T> {
  using MpiLink<D, T>::channel;
  using MpiLink<D, T>::staging_;
  using MpiLink<D, T>::state;

 public:
  // This tells `fit` to pass each epoch to `run_batches`, instead of looping over the batches
  // itself.
  static constexpr bool serves = true;

  ParameterServerLink(const auto& policy, const ModelRef<D, T>& model)
      : MpiLink<D, T>(policy.world_, model, "MpiParameterServer"),
        max_staleness_(policy.options_.staleness.value_or(2 * (this->size() - 1))) {}

  // A worker runs a whole batch by itself, so there is no communication within a step.
  Link<D>& step_link() override { return local_link_; }

  void align(std::string_view settings) override {
    if (serving_) fail("under a parameter server, evaluate cannot be called in mid-epoch");
    MpiLink<D, T>::align(settings);
  }

  // Trains on a range of batches, and then gives every rank the server's model.
  //
  // A worker calls work(batch), which leaves the gradients in the model and the sums of the loss in
  // `totals`. For each gradient that it accepts, the server has those in the same places. It calls
  // update() and then record(batch), which returns whether to start more batches. An exception
  // stops the work, and is left in `first_error` on the rank where it was thrown.
  void run_batches(Range batches, std::span<double> totals, const auto& work, const auto& update,
                   const auto& record, FirstError& first_error) {
    channel().begin_collective();
    if (this->rank() == 0) {
      serving_ = true;
      run_server(batches, totals, update, record, first_error);
      serving_ = false;
    } else {
      run_worker(totals, work, first_error);
    }
    channel().end_collective();
    this->copy_state_from_rank_0();
  }

  // Overwrites each of the values with rank 0's.
  void announce(auto&... values) { (channel().broadcast(bytes_of(values)), ...); }

 private:
  // The server sends this before the weights. A negative batch tells the worker to stop.
  struct JobHeader {
    Index batch = -1;
    // The number of the training pass is part of the key of its random numbers, such as dropout's.
    std::int64_t pass = 0;
  };

  // Runs the server's loop. After an error it assigns nothing more, but still receives the answers
  // that are outstanding, so that no worker is left blocked.
  void run_server(Range batches, std::span<double> totals, const auto& update, const auto& record,
                  FirstError& first_error) {
    Dispatcher dispatcher{batches, this->size() - 1, max_staleness_};
    std::int64_t passes = 0;
    transfer<Cpu, D>(&passes, state().buffers.data(), sizeof(passes));
    const std::int64_t first_pass = passes - batches.begin;
    const auto plans = this->model_->shared_plans();
    bool stopping = false;
    while (true) {
      while (const auto job = stopping ? std::nullopt : dispatcher.next_job()) {
        JobHeader header{.batch = job->batch, .pass = first_pass + job->batch};
        channel().send(bytes_of(header), job->worker);
        send(state().parameters, job->worker);
        send(state().buffers, job->worker);
      }
      if (!dispatcher.busy()) break;

      const int worker = next_sender();
      bool failed = false;
      channel().receive(bytes_of(failed), worker);
      channel().receive(std::as_writable_bytes(totals), worker);
      receive(state().gradients, worker);
      if (worker_buffers_.bytes() == 0) worker_buffers_ = state().buffers;
      receive(worker_buffers_, worker);
      const std::optional<Index> batch = dispatcher.finish_job(worker);
      if (batch && !stopping && !failed) {
        first_error.try_run([&] {
          update();
          state().buffers = worker_buffers_;
          set_pass_count(++passes);
          if (!record(*batch)) dispatcher.start_no_more();
          if (this->model_->shared_plans() != plans) {
            fail(
                "under a parameter server, the workers would not hear of freezing or of a dropout "
                "rate in mid-epoch; change them in on_epoch_end");
          }
        });
      }
      stopping = stopping || failed || first_error.get();
    }
    JobHeader stop;
    for (int worker = 1; worker < this->size(); ++worker) channel().send(bytes_of(stop), worker);
  }

  // Runs a worker's loop, until the server tells it to stop.
  void run_worker(std::span<double> totals, const auto& work, FirstError& first_error) {
    for (JobHeader header; channel().receive(bytes_of(header), 0), header.batch >= 0;) {
      receive(state().parameters, 0);
      receive(state().buffers, 0);
      set_pass_count(header.pass);
      first_error.try_run([&] { work(header.batch); });
      bool failed = first_error.get() != nullptr;
      channel().send(bytes_of(failed), 0);
      channel().send(std::as_bytes(totals), 0);
      send(state().gradients, 0);
      send(state().buffers, 0);
    }
  }

  // Waits for a worker's answer. The server is mostly idle, so it yields its core while it polls.
  int next_sender() {
    int sender = -1;
    channel().poll_until([&](int* done) {
      sender = channel().pending_sender().value_or(-1);
      *done = sender >= 0 ? 1 : 0;
      if (sender < 0) std::this_thread::yield();
    });
    return sender;
  }

  void send(Storage<D>& storage, int to) { channel().send(staging_.download(storage), to); }
  void receive(Storage<D>& storage, int from) {
    channel().receive(staging_.receive_buffer(storage), from);
    staging_.upload(storage);
  }
  // Sets the model's count of training passes, which is stored at the start of its buffers.
  void set_pass_count(std::int64_t count) {
    transfer<D, Cpu>(state().buffers.data(), &count, sizeof(count));
  }

  Index max_staleness_;
  bool serving_ = false;
  Link<D> local_link_;
  // A worker's buffers are received here, and replace the server's only if its gradient is
  // accepted.
  Storage<D> worker_buffers_;
};

}  // namespace detail::mpi

/// A `Trainer` policy for asynchronous training. Rank 0 holds the weights and the optimiser, and
/// assigns whole batches to the other ranks. Each gradient that they send back makes one update.
/// The policy trains only through `fit`. The trainer throws if it is used after the world has been
/// destroyed.
class MpiParameterServer {
 public:
  /// Throws if `staleness` is negative.
  explicit MpiParameterServer(const MpiWorld& world, const MpiParameterServerOptions& options = {})
      : world_(detail::mpi::refer_to(world)), options_(options) {
    if (const Index bound = options.staleness.value_or(0); bound < 0) {
      detail::fail("MpiParameterServer needs a staleness of 0 or more, not ", bound);
    }
  }
  explicit MpiParameterServer(const MpiWorld&&, const MpiParameterServerOptions& = {}) = delete;

 private:
  template <concepts::Device, concepts::Scalar>
  friend class detail::mpi::ParameterServerLink;

  detail::mpi::WorldRef world_;
  MpiParameterServerOptions options_;
};

template <class M>
struct detail::LinkOf<MpiParameterServer, M> {
  using Type = mpi::ParameterServerLink<typename M::Device, typename M::Scalar>;
};

}  // namespace lamina::inline LAMINA_ISA
