// Each thread of a block is a fiber: a stack of its own, which it leaves at every barrier.
#include "support/cuda/blocks.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "support/cuda/memory.hpp"
#include "support/cuda/runtime.hpp"

#if !defined(__x86_64__) || !defined(__linux__)
#error "The CUDA emulator needs x86-64 Linux."
#endif

/// Saves the preserved registers and the stack pointer in `*from`, and resumes the stack `to`.
/// swapcontext would do, but it makes a system call at every switch.
extern "C" void emulator_switch_stack(void** from, void* to);

asm(R"(
  .pushsection .text
  .globl emulator_switch_stack
  .type emulator_switch_stack, @function
emulator_switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");

namespace emulator::detail {
namespace {

constexpr std::size_t stack_bytes = std::size_t{128} << 10;
constexpr std::size_t shared_alignment = 16;
constexpr int warp_threads = 32;
constexpr std::size_t most_shuffled_bytes = 128;
constexpr int finished = -1;
constexpr int in_shuffle = -2;

/// What the thread that is running needs, and what it leaves when it stops.
struct Turn {
  RunThread run = nullptr;
  const void* kernel = nullptr;
  std::ptrdiff_t block = 0;
  int thread = 0;
  void* shared = nullptr;
  bool on_fiber = false;
  int stopped_at = finished;  // or `in_shuffle`, or the line of a barrier
  std::size_t shuffles = 0;   // that the threads have completed
};

// Work runs under the lock, so one set serves every host thread.
Turn turn;
void* scheduler = nullptr;
std::array<void*, max_threads> fibers{};
// Shuffles use these in turn, since a thread may reach the next before others have read the last.
alignas(storage_alignment) std::byte shuffled[2][warp_threads * most_shuffled_bytes];

void run_turn() { turn.run(turn.kernel, turn.block, turn.thread, turn.shared); }

void stop_at(int line) {
  turn.stopped_at = line;
  emulator_switch_stack(&fibers[static_cast<std::size_t>(turn.thread)], scheduler);
}

/// A fiber serves the same thread of every block of every launch.
[[noreturn]] void fiber_main() {
  while (true) {
    run_turn();
    stop_at(finished);
  }
}

/// The end of `bytes` of fresh memory between two guard pages.
std::byte* end_of_guarded(std::size_t bytes) {
  std::byte* first = reserve_pages(bytes + 2 * page_bytes) + page_bytes;
  open_pages(first, bytes);
  return first + bytes;
}

void* make_fiber(int thread) {
  // Stacks that all began on a page boundary would share a few cache sets.
  std::byte* top = end_of_guarded(stack_bytes) - thread % 64 * 64;
  // The first switch pops six registers and returns into fiber_main, aligned as after a call.
  void (*const entry)() = fiber_main;
  std::byte* return_address = top - 2 * sizeof(void*);
  std::memcpy(return_address, static_cast<const void*>(&entry), sizeof entry);
  return return_address - 6 * sizeof(void*);
}

/// Runs a thread up to its next barrier or its end, and returns which.
int resume(int thread) {
  void*& fiber = fibers[static_cast<std::size_t>(thread)];
  if (fiber == nullptr) fiber = make_fiber(thread);
  turn.thread = thread;
  turn.on_fiber = true;
  emulator_switch_stack(&scheduler, fiber);
  turn.on_fiber = false;
  return turn.stopped_at;
}

[[noreturn]] void divergent(int stop, int other) {
  if (stop == in_shuffle || other == in_shuffle)
    fault("divergent shuffle: not every thread of a warp of block %td took part", turn.block);
  fault("divergent barrier: not every thread of block %td reached the __syncthreads() on line %d",
        turn.block, (std::max)(stop, other));
}

/// Runs the threads from `first` up to `end` to their next barrier or their end, and returns which.
int run_warp(int first, int end, bool backwards, bool starting) {
  const auto nth = [&](int i) { return backwards ? end - 1 - i : first + i; };
  int stop = resume(nth(0));
  if (starting && stop == finished) {
    // The first thread waited for no other, so the rest may not either, and they need no fibers.
    for (int i = 1; i < end - first; ++i) {
      turn.thread = nth(i);
      run_turn();
    }
    return stop;
  }
  while (true) {
    for (int i = 1; i < end - first; ++i)
      if (const int other = resume(nth(i)); other != stop) divergent(stop, other);
    if (stop != in_shuffle) return stop;
    if (end - first != warp_threads) divergent(stop, finished);
    ++turn.shuffles;
    stop = resume(nth(0));
  }
}

void run_block(int threads, bool backwards) {
  const int warps = (threads + warp_threads - 1) / warp_threads;
  int stop = 0;
  for (bool starting = true; stop != finished; starting = false) {
    for (int i = 0; i < warps; ++i) {
      const int first = (backwards ? warps - 1 - i : i) * warp_threads;
      const int end = (std::min)(first + warp_threads, threads);
      const int other = run_warp(first, end, backwards, starting);
      if (i > 0 && other != stop) divergent(stop, other);
      stop = other;
    }
  }
}

}  // namespace

void run_blocks(Grid grid, const void* kernel, RunThread run, bool backwards) {
  static std::byte* const shared_end = end_of_guarded(max_shared_bytes);
  const std::size_t padded =
      (grid.shared_bytes + shared_alignment - 1) / shared_alignment * shared_alignment;
  const std::span shared{shared_end - padded, padded};

  turn = {.run = run, .kernel = kernel, .shared = shared.data()};
  for (std::ptrdiff_t i = 0; i < grid.blocks; ++i) {
    turn.block = backwards ? grid.blocks - 1 - i : i;
    std::memset(shared.data(), poison, shared.size());
    run_block(grid.threads, backwards);
    for (const std::byte slack : shared.subspan(grid.shared_bytes))
      if (slack != std::byte{poison})
        fault("out of bounds: a write past %zu bytes of shared memory", grid.shared_bytes);
  }
  turn = {};
}

const void* gather_in_warp(const void* value, std::size_t bytes) {
  if (!Running::on_this_thread() || turn.run == nullptr)
    fault("a shuffle is outside a block-level kernel");
  if (!turn.on_fiber) divergent(in_shuffle, finished);
  if (bytes > most_shuffled_bytes) fault("a shuffle of %zu bytes is not emulated", bytes);
  std::byte* values = shuffled[turn.shuffles % 2];
  std::memcpy(values + static_cast<std::size_t>(lane()) * bytes, value, bytes);
  stop_at(in_shuffle);
  return values;
}

void misaligned(std::size_t alignment) {
  fault("misaligned address: an access needs a multiple of %zu bytes", alignment);
}

}  // namespace emulator::detail

int emulator::lane() { return detail::turn.thread % detail::warp_threads; }

// NOLINTNEXTLINE(bugprone-reserved-identifier)
void __syncthreads(int line) {
  using namespace emulator::detail;
  if (!Running::on_this_thread() || turn.run == nullptr)
    fault("__syncthreads() on line %d is outside a block-level kernel", line);
  if (!turn.on_fiber) divergent(line, finished);
  stop_at(line);
}
