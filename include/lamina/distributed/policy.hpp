// How a trainer shares its work with other processes.
//
// A policy is a value. The trainer makes its link, which `LinkOf` names, from it and the model. All
// ranks make the same calls on their links, in the same order:
//   rank(), size()          this process, and how many there are
//   align(terms)            throws unless all have the same network and terms; takes rank 0's state
//   require_same(lines)     throws unless all have the same text
//   sum(numbers, error)     adds up everyone's numbers; if any has an error, throws on all
//   broadcast(bytes)        replaces a string or a span of bytes with rank 0's
//   sharing()               who takes part in one step
// The last has `rank`, `size` and `sum` too, and:
//   open_step(step, error)  where this rank's samples are in the whole batch of a user's `step`; it
//                           throws as `sum` does, and aligns a model that was changed
//   open_pass(last)         the company of one micro-batch
//   close_forward()         does this rank's part in whatever the forward pass did not come to
//   close_pass(samples, backward)
//                           the same for the backward pass, if there was to be one
//   merge(memory, bytes)    fills in each rank's zeros with what another has there
//   close_step(samples, buffers_before, numbers, error)
//                           is `sum`, and also makes the buffers agree
#pragma once

#include <concepts>
#include <cstddef>
#include <exception>
#include <span>
#include <string>
#include <string_view>

#include "lamina/model/concept.hpp"
#include "lamina/model/pass.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

template <class P, class M>
struct LinkOf {};

template <class P, class M>
concept Distribution = concepts::Model<M> && requires { typename LinkOf<P, M>::Type; };

// What a rank brings to a call of `step`.
struct OwnStep {
  Index samples = 0;
  Index micro_batches = 1;
  double lr = 0;
  Index updates = 0;  // that the trainer has made
};

struct SharePlace {
  Index first_sample = 0;
  Index all_samples = 0;
};

// The link, and the sharing, of a process that works by itself.
struct LocalLink {
  LocalLink() = default;
  LocalLink(const auto& /*policy*/, const auto& /*model*/) {}

  static constexpr int rank() { return 0; }
  static constexpr int size() { return 1; }
  static void require_same(const std::string& /*lines*/) {}
  static void align(std::string_view /*terms*/) {}
  static void sum(std::span<double> /*numbers*/, const std::exception_ptr& error) {
    if (error) std::rethrow_exception(error);
  }
  static void broadcast(const auto& /*bytes*/) {}
  LocalLink& sharing() { return *this; }

  static SharePlace open_step(const OwnStep& step, const std::exception_ptr& error) {
    sum({}, error);
    return {.all_samples = step.samples};
  }
  static ShardContext open_pass(bool /*last*/) { return {}; }
  static void close_forward() {}
  static void close_pass(Index /*samples*/, bool /*backward*/) {}
  static void merge(const auto& /*memory*/, std::size_t /*bytes*/) {}
  static void close_step(Index /*samples*/, const auto& /*buffers_before*/,
                         std::span<double> numbers, const std::exception_ptr& error) {
    sum(numbers, error);
  }
};

// A link that hands out an epoch's batches itself.
template <class Link>
concept Serves = Link::serves;

// Keeps the first exception of some work, so that the other ranks can be told of it.
class FirstError {
 public:
  void operator()(const std::invocable auto& work) {
    try {
      if (!error_) work();
    } catch (...) {
      error_ = std::current_exception();
    }
  }

  // Gives every rank an error if any has one.
  void share_among(auto& ranks) {
    try {
      ranks.sum({}, error_);
    } catch (...) {
      error_ = std::current_exception();
    }
  }

  const std::exception_ptr& error() const { return error_; }

 private:
  std::exception_ptr error_;
};

}  // namespace detail

/// The default policy, which shares nothing.
struct SingleProcess {};

template <class M>
struct detail::LinkOf<SingleProcess, M> {
  using Type = LocalLink;
};

}  // namespace lamina::inline LAMINA_ISA
