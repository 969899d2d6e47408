// Defines how a trainer shares its work with other processes, which are called ranks.
//
// A policy, such as `MpiAverage`, is the value that a user passes to `Trainer`. From it the trainer
// makes a link, which is the object that communicates. This contract is internal: a link depends on
// the plan, on the order in which gradients are finished and on the layout of the buffers, so
// making it public would freeze the planner.
//
// All ranks must make the same calls on their links, in the same order. A rank that fails therefore
// cannot simply throw, which would leave the others waiting. It keeps the exception in a
// `FirstError`, skips its own work, and passes the exception to the next call that takes one. That
// call throws on all ranks.
#pragma once

#include <concepts>
#include <cstddef>
#include <exception>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "lamina/model/concept.hpp"
#include "lamina/model/reference.hpp"

namespace lamina::inline LAMINA_ISA {

/// The default policy of a `Trainer`, which trains in this process alone.
struct SingleProcess {};

namespace detail {

// Describes one rank's call of `Trainer::step`.
struct LocalStep {
  Index samples = 0;
  Index micro_batches = 1;
  double lr = 0;
  // This is the number of updates that the trainer has made so far.
  Index updates = 0;
};

// Says where one rank's samples are in the batch of all ranks.
struct ShardPosition {
  Index first_sample = 0;
  Index all_samples = 0;
};

// The interface of a link. The functions here implement it for a process that works alone, and the
// links in distributed/mpi/ override them.
template <concepts::Device D>
class Link {
 public:
  Link() = default;
  template <concepts::Scalar T>
  Link(SingleProcess /*policy*/, const ModelRef<D, T>& /*model*/) {}
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  virtual ~Link() = default;

  virtual int rank() const { return 0; }
  virtual int size() const { return 1; }

  // Throws unless all ranks pass the same text.
  virtual void require_same(const std::string& /*lines*/) {}

  // Throws unless all ranks have the same network and pass the same text. It then gives every rank
  // the state of rank 0's model.
  virtual void align(std::string_view /*settings*/) {}

  // Gives every rank's model the names of columns and classes that rank 0's has.
  virtual void broadcast_names() {}

  // These replace their argument with rank 0's.
  virtual void broadcast(std::string& /*words*/) {}
  virtual void broadcast(std::span<std::byte> /*bytes*/) {}

  // All-reduces the values in place. If any rank passes an error, it throws on all ranks.
  LAMINA_NOINLINE virtual void sum(std::span<double> /*values*/, const std::exception_ptr& error) {
    if (error) std::rethrow_exception(error);
  }

  // Returns the link among the ranks that share one batch. The functions below are called on that
  // link. Under a parameter server each worker runs whole batches, so it is a local one.
  virtual Link& step_link() { return *this; }

  // Begins a user's call of `Trainer::step`, and throws as `sum` does. If any rank's model was
  // changed from outside the trainer, it aligns the models again.
  virtual ShardPosition open_step(const LocalStep& step, const std::exception_ptr& error) {
    sum({}, error);
    return ShardPosition{0, step.samples};
  }

  // Begins the passes over one micro-batch. The backward pass of the `last` one completes the
  // gradients. The passes run the training plan of `plans`, which may not be the model's own.
  virtual ShardContext open_pass(const std::shared_ptr<const PlanSet>& /*plans*/, bool /*last*/) {
    return {};
  }

  // These follow a micro-batch's forward pass and its backward pass. They take part in any
  // collectives that a pass did not reach, because it was empty or threw. `backward` is false if no
  // backward pass was due.
  virtual void close_forward() {}
  virtual void close_pass(Index /*samples*/, bool /*backward*/) {}

  // Combines the first `bytes` of every rank's memory. Each byte is zero on all ranks but one.
  virtual void merge(Storage<D>& /*memory*/, std::size_t /*bytes*/) {}

  // Ends a step. It acts as `sum` on the loss's totals, and also makes the ranks' buffers equal.
  virtual void close_step(Index /*samples*/, Storage<D>& /*buffers_before*/,
                          std::span<double> totals, const std::exception_ptr& error) {
    sum(totals, error);
  }
};

// Each policy specialises this with the `Type` of its link for the model M. That derives from
// `Link`, and is constructed from the policy and a `ModelRef`.
template <class P, class M>
struct LinkOf {};

template <class M>
struct LinkOf<SingleProcess, M> {
  using Type = Link<typename M::Device>;
};

template <class P, class M>
concept Distribution = concepts::Model<M> && requires { typename LinkOf<P, M>::Type; };

// A parameter server's link assigns the batches of an epoch itself.
template <class L>
concept Serves = L::serves;

// A link whose all-reduces can be captured in a CUDA graph returns a `GraphLink` from `graph_link`.
template <class L>
concept HasGraphLink = L::has_graph_link;

// Holds the first exception of some work, until the other ranks can be told of it.
class FirstError {
 public:
  FirstError() = default;
  explicit FirstError(std::exception_ptr error) : error_(std::move(error)) {}

  // Runs `work` and keeps what it throws. It does nothing if there is an error already.
  void try_run(const auto& work) {
    try {
      if (!error_) work();
    } catch (...) {
      error_ = std::current_exception();
    }
  }

  // Gives every rank an error if any has one, without throwing it yet.
  template <concepts::Device D>
  void share(Link<D>& link) {
    try {
      link.sum({}, error_);
    } catch (...) {
      error_ = std::current_exception();
    }
  }

  const std::exception_ptr& get() const { return error_; }

 private:
  std::exception_ptr error_;
};

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
