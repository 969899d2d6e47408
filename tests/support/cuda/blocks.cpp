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
constexpr int finished = -1;

/// What the thread that is running needs, and what it leaves when it stops.
struct Turn {
  RunThread run = nullptr;
  const void* kernel = nullptr;
  std::ptrdiff_t block = 0;
  int thread = 0;
  void* shared = nullptr;
  bool on_fiber = false;
  int stopped_at = finished;  // or the line of a barrier
};

// Work runs under the lock, so one set serves every host thread.
Turn turn;
void* scheduler = nullptr;
std::array<void*, max_threads> fibers{};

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

[[noreturn]] void divergent(int line) {
  fault("divergent barrier: not every thread of block %td reached the __syncthreads() on line %d",
        turn.block, line);
}

void run_block(int threads, bool backwards) {
  const auto nth = [&](int i) { return backwards ? threads - 1 - i : i; };
  int stop = resume(nth(0));
  if (stop == finished) {
    // The first thread met no barrier, so no other may, and they need no fibers.
    for (int i = 1; i < threads; ++i) {
      turn.thread = nth(i);
      run_turn();
    }
    return;
  }
  while (true) {
    for (int i = 1; i < threads; ++i)
      if (const int other = resume(nth(i)); other != stop) divergent((std::max)(stop, other));
    if (stop == finished) return;
    stop = resume(nth(0));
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

}  // namespace emulator::detail

// NOLINTNEXTLINE(bugprone-reserved-identifier)
void __syncthreads(int line) {
  using namespace emulator::detail;
  if (!Running::on_this_thread() || turn.run == nullptr)
    fault("__syncthreads() on line %d is outside a block-level kernel", line);
  if (!turn.on_fiber) divergent(line);
  stop_at(line);
}
