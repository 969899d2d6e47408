// Launching kernels: the limits of a launch, and what its functor may hold.
#include <sys/mman.h>

#include <cstring>
#include <limits>

#include "support/cuda/blocks.hpp"
#include "support/cuda/launch.hpp"
#include "support/cuda/memory.hpp"
#include "support/cuda/streams.hpp"

namespace emulator::detail {
namespace {

/// Whether a word is the address of something that the host has mapped. Linux puts the stack, the
/// heap and a position-independent program in this range; lower words are more likely numbers.
bool is_host_address(const void* word) {
  const auto address = std::bit_cast<std::uintptr_t>(word);
  if (address < 0x5000'0000'0000 || address >= 0x8000'0000'0000) return false;
  unsigned char resident = 0;
  return mincore(std::bit_cast<void*>(address - address % page_bytes), 1, &resident) == 0;
}

/// A launch's copy of its functor.
class Parameters {
 public:
  explicit Parameters(Argument functor) : bytes_{copy_bytes(functor.object, functor.bytes)} {
    static bool last_went_backwards = true;
    last_went_backwards = !last_went_backwards;
    backwards_ = last_went_backwards;

    List<std::byte> words = bytes_;
    const bool padding_is_clear = functor.clear_padding(words.data());
    for (std::size_t at = 0; at + sizeof(void*) <= words.size(); at += sizeof(void*)) {
      const void* word = nullptr;
      std::memcpy(static_cast<void*>(&word), &words[at], sizeof word);
      if (is_device_address(word)) pointers_.push_back(word);
      if (padding_is_clear) check(word, at);
    }
  }

  /// Opens the memory that the functor points to, and returns the functor.
  const void* load() const {
    for (const void* pointer : pointers_) reach(pointer);
    return bytes_.data();
  }

  /// The order alternates from one launch to the next, and from one replay to the next.
  bool goes_backwards() { return std::exchange(backwards_, !backwards_); }

 private:
  static void check(const void* word, std::size_t at) {
    if (!is_device_address(word) && is_host_address(word))
      fault("a kernel's functor holds a host pointer, %p, at byte %zu", word, at);
    if (const int device = device_of(word, 0).value_or(current_device());
        device != current_device())
      fault("a kernel on device %d was given memory of device %d", current_device(), device);
  }

  List<std::byte> bytes_;
  List<const void*> pointers_;
  bool backwards_ = false;
};

template <class Closure>
cudaError_t launch(cudaStream_t handle, Closure closure) {
  Stream* stream = find_stream(handle);
  if (stream == nullptr || stream->device != current_device())
    return cudaErrorInvalidResourceHandle;
  return submit(*stream, Work::from(std::move(closure)), &Counters::launches);
}

}  // namespace

void queue_each(cudaStream_t stream, std::ptrdiff_t count, Argument functor, RunRange run) {
  if (count == 0) return;
  call("launch_each", [&] {
    if (count < 0) return cudaErrorInvalidConfiguration;
    return launch(stream, [count, run, parameters = Parameters{functor}]() mutable {
      if (parameters.goes_backwards())
        run(parameters.load(), count - 1, -1, -1);
      else
        run(parameters.load(), 0, count, 1);
    });
  });
}

void queue_blocks(cudaStream_t stream, Grid grid, Argument kernel, RunThread run) {
  call("launch_blocks", [&] {
    if (grid.blocks < 1 || grid.blocks > (std::numeric_limits<int>::max)() || grid.threads < 1 ||
        grid.threads > max_threads)
      return cudaErrorInvalidConfiguration;
    if (grid.shared_bytes > max_shared_bytes) return cudaErrorInvalidValue;
    return launch(stream, [grid, run, parameters = Parameters{kernel}]() mutable {
      run_blocks(grid, parameters.load(), run, parameters.goes_backwards());
    });
  });
}

}  // namespace emulator::detail
