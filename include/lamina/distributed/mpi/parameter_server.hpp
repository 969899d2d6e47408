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
  /// The most updates that may come between a worker's weights and the use of its gradient. With 0
  /// the result is a single process's. The default is twice the number of workers.
  std::optional<Index> staleness{};
};

namespace detail::mpi {

template <concepts::Model M>
class ParameterServerLink : public MpiLink<M> {
  using D = typename M::Device;
  using MpiLink<M>::channel;
  using MpiLink<M>::dock_;
  using MpiLink<M>::state;

 public:
  static constexpr bool serves = true;

  ParameterServerLink(const auto& policy, const ModelRef<M>& model)
      : MpiLink<M>(policy.world_, model, "MpiParameterServer"),
        staleness_(policy.options_.staleness.value_or(2 * (this->size() - 1))) {}

  LocalLink& sharing() { return alone_; }

  void align(std::string_view terms) {
    if (serving_) fail("under a parameter server, evaluate cannot be called in mid-epoch");
    MpiLink<M>::align(terms);
  }

  // A worker calls work(batch), which returns a Total and leaves the gradients in the model. Rank 0
  // calls update(total) for each that it uses, and then account(batch, total), which says whether
  // to start more. In the end every rank has its model. An error stops the work, and is left in
  // `attempt`.
  template <class Total>
  void run_batches(Range batches, const auto& work, const auto& update, const auto& account,
                   FirstError& attempt) {
    channel().begin();
    if (this->rank() == 0) {
      serving_ = true;
      serve<Total>(batches, update, account, attempt);
      serving_ = false;
    } else {
      labour<Total>(work, attempt);
    }
    channel().end();
    this->follow_rank_0();
  }

  void announce(auto&... values) { (channel().broadcast(bytes_of(values)), ...); }

 private:
  // What precedes the weights. A negative batch ends the epoch.
  struct Order {
    Index batch = -1;
    std::int64_t pass = 0;  // which keys its random numbers
  };

  template <class Total>
  struct Report {
    Total total{};
    bool failed = false;
  };

  template <class Total>
  void serve(Range batches, const auto& update, const auto& account, FirstError& attempt) {
    Dispatcher dispatcher{batches, this->size() - 1, staleness_};
    std::int64_t passes = 0;
    transfer<Cpu, D>(&passes, state().buffers.data(), sizeof(passes));
    const std::int64_t first_pass = passes - batches.begin;
    const auto plans = Access::shared_program(*this->model_);
    bool stopping = false;
    while (true) {
      while (const auto job = stopping ? std::nullopt : dispatcher.next_job()) {
        Order order{.batch = job->batch, .pass = first_pass + job->batch};
        channel().send(bytes_of(order), job->worker);
        send(state().parameters, job->worker);
        send(state().buffers, job->worker);
      }
      if (!dispatcher.busy()) break;

      const int worker = next_sender();
      Report<Total> report;
      channel().receive(bytes_of(report), worker);
      receive(state().gradients, worker);
      if (incoming_.bytes() == 0) incoming_ = state().buffers;
      receive(incoming_, worker);
      const std::optional<Index> batch = dispatcher.hand_in(worker);
      if (batch && !stopping && !report.failed) {
        attempt([&] {
          update(report.total);
          state().buffers = incoming_;
          set_passes(++passes);
          if (!account(*batch, report.total)) dispatcher.start_no_more();
          if (Access::shared_program(*this->model_) != plans) {
            fail(
                "under a parameter server, the workers would not hear of freezing or of a dropout "
                "rate in mid-epoch; change them in on_epoch_end");
          }
        });
      }
      stopping = stopping || report.failed || attempt.error();
    }
    Order stop;
    for (int worker = 1; worker < this->size(); ++worker) channel().send(bytes_of(stop), worker);
  }

  template <class Total>
  void labour(const auto& work, FirstError& attempt) {
    for (Order order; channel().receive(bytes_of(order), 0), order.batch >= 0;) {
      receive(state().parameters, 0);
      receive(state().buffers, 0);
      set_passes(order.pass);
      Report<Total> report;
      attempt([&] { report.total = work(order.batch); });
      report.failed = attempt.error() != nullptr;
      channel().send(bytes_of(report), 0);
      send(state().gradients, 0);
      send(state().buffers, 0);
    }
  }

  // The server is mostly idle, so it lets a worker have its core.
  int next_sender() {
    while (true) {
      if (const std::optional<int> worker = channel().sender()) return *worker;
      std::this_thread::yield();
    }
  }

  void send(Storage<D>& storage, int to) { channel().send(dock_.load(storage), to); }
  void receive(Storage<D>& storage, int from) {
    channel().receive(dock_.room_for(storage), from);
    dock_.unload(storage);
  }
  void set_passes(std::int64_t count) {
    transfer<D, Cpu>(state().buffers.data(), &count, sizeof(count));
  }

  Index staleness_;
  bool serving_ = false;
  LocalLink alone_;
  Storage<D> incoming_;  // a worker's buffers
};

}  // namespace detail::mpi

/// A trainer's asynchronous policy. Rank 0 holds the weights and the optimiser, and hands out whole
/// batches; the others send back gradients, each of which is one update. It trains only with `fit`.
/// The trainer throws once the world is destroyed.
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
  template <concepts::Model>
  friend class detail::mpi::ParameterServerLink;

  detail::mpi::WorldRef world_;
  MpiParameterServerOptions options_;
};

template <class M>
struct detail::LinkOf<MpiParameterServer, M> {
  using Type = mpi::ParameterServerLink<M>;
};

}  // namespace lamina::inline LAMINA_ISA
