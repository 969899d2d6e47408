// The device's address space: one reserved region, closed except where running work needs it.
#pragma once

#include <cfenv>
#include <cstddef>
#include <optional>

namespace emulator::detail {

inline constexpr std::size_t page_bytes = 4096;

/// Memory filled with this byte is NaN as float and as double, and -1 as an integer.
inline constexpr int poison = 0xFF;

/// Maps pages that nothing may touch, and that cost no memory until they are opened.
std::byte* reserve_pages(std::size_t bytes);
void open_pages(std::byte* first, std::size_t bytes);

/// Poisoned memory on the current device, on a 256-byte boundary, at an address never used before.
void* allocate_device(std::size_t bytes);

/// The two halves of `allocate_device`. Until the second, work that touches the memory aborts.
void* reserve_device(std::size_t bytes);
void commit_device(void* pointer);

/// Returns false unless `pointer` is the start of a live allocation.
bool free_device(void* pointer);

/// The size of the live allocation that starts at `pointer`, or 0.
std::size_t size_of_allocation(const void* pointer);

/// The bytes that cudaMalloc and the memory pools hold.
std::size_t& bytes_in_use(int device);

/// The bytes of the current device that nothing holds.
std::size_t free_bytes();

/// Makes every pool give up its free memory, as the driver does for an allocation that needs it.
void trim_pools();

/// Whether the allocation that starts at `pointer` came from a pool.
bool is_from_pool(void* pointer);

/// Whether `pointer` lies in the device's address space, allocated or not.
bool is_device_address(const void* pointer);

/// The device that holds the range, if all of it lies in one live allocation.
std::optional<int> device_of(const void* pointer, std::size_t bytes);

/// Opens the allocation around `pointer`, if there is one, until the work has run. This only saves
/// a signal: an allocation that work reaches through a table of pointers opens when it is touched.
void reach(const void* pointer);

/// The same for a range that work is sure to use. Aborts if it has been freed.
void reach(const void* pointer, std::size_t bytes);

/// Keeps every allocation open between these calls, which nest.
void begin_host_access();
void end_host_access();

/// While this lives the calling thread is the device, with the default floating-point modes. At its
/// end the canaries of what was opened are checked, and the memory is closed again.
class Running {
 public:
  Running();
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running();

  static bool on_this_thread();

 private:
  std::fenv_t host_modes_{};
};

}  // namespace emulator::detail
