// The CPU's queue, and the one parallel loop that every kernel uses.
#pragma once

#include <algorithm>

#include "lamina/backend/cpu/callable.hpp"
#include "lamina/backend/cpu/thread_pool.hpp"
#include "lamina/backend/queue.hpp"
#include "lamina/core/threads.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <>
struct Queue<Cpu> {
  int threads = 1;
  Workspace workspace{};

  static Queue current(Precision /*allowed*/ = {}) {
    return {.threads = (std::min)(get_num_threads(), cpu::ParallelLoop::most_threads)};
  }
  // It never locks.
  static Queue serial() { return {}; }

  // Enough for every thread, and otherwise few enough to stay in the cache.
  static Index samples_at_once(std::size_t bytes) {
    constexpr std::size_t budget = std::size_t{8} << 20U;
    return (std::max)(static_cast<Index>(budget / (bytes + 1)), Index{4} * get_num_threads());
  }

  template <class Result>
  static Result fetch(const cpu::Callable<Result*> auto& work) {
    Result result{};
    work(&result);
    return result;
  }
};

namespace cpu {

// Work is counted in multiply-adds of a tiled product. Passing an element through the cache takes
// about this many.
inline constexpr Index streaming_cost = 16;
inline constexpr Index least_for_a_thread = Index{1} << 18;

// How many threads are worth waking for `count` items of `cost` each.
inline Index parts_for(const Queue<Cpu>& queue, Index count, Index cost) {
  const Index most = (std::min)(Index{queue.threads}, count);
  return (std::max)(Index{1}, (std::min)(most, count * cost / least_for_a_thread));
}

// This is parallel_for with the body's type erased, so that a program compiles it only once.
LAMINA_LAZY LAMINA_ONE_COPY Index run_in_parts(const Queue<Cpu>& queue, Index count, Index cost,
                                               Task task, const void* body) {
  const Index parts = parts_for(queue, count, cost);
  if (parts == 1) {
    task(body, {.begin = 0, .end = count}, 0);
  } else {
    ParallelLoop::run(queue.threads, count, parts, task, body);
  }
  return parts;
}

// This is the Task that calls a body of type `Body`.
template <class Body>
void call_body(const void* body, Range items, Index part) {
  (*static_cast<const Body*>(body))(items, part);
}

// Splits `count` items into consecutive ranges and calls body(range, part) for each, at once.
// Returns the number of parts, which is at most queue.threads. The body must not throw. Which
// thread runs a part differs from run to run, so only parts may decide how sums are grouped.
template <Callable<Range, Index> Body>
Index parallel_for(const Queue<Cpu>& queue, Index count, Index cost, const Body& body) {
  return run_in_parts(queue, count, cost, call_body<Body>, &body);
}

// A piece of workspace for each part of a parallel loop. No two share a cache line.
template <class T>
class PerPart {
 public:
  PerPart(Workspace& workspace, Index parts, Index count)
      : stride_(round_up(count, alignment / sizeof(T))),
        data_(workspace.take<T>(parts * stride_)) {}

  T* operator[](Index part) const { return data_ + part * stride_; }

 private:
  Index stride_;
  T* data_;
};

}  // namespace cpu
}  // namespace lamina::inline LAMINA_ISA::detail
