// An allocation is laid out as: guard page, canary, data, canary, guard page. The data ends as near
// to the second guard page as its alignment allows.
#include "support/cuda/memory.hpp"

#include <sys/mman.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <map>
#include <utility>

#include "support/cuda/runtime.hpp"

namespace emulator::detail {
namespace {

constexpr std::size_t region_bytes = std::size_t{1} << 40;
constexpr std::size_t alignment = 256;
constexpr int private_pages = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

// Read as a float or a double this is a signalling NaN, which even `+=` changes.
constexpr std::array<unsigned char, 8> canary{0xA5, 0xA5, 0xA5, 0x7F, 0xA5, 0xA5, 0xF5, 0x7F};

struct Allocation {
  std::byte* pages;
  std::size_t mapped_bytes;
  std::byte* data;
  std::size_t bytes;
  int device;
  bool committed = false;
  bool open = false;
  Allocation* next_open = nullptr;  // a list that the signal handler extends without allocating

  bool maps(const std::byte* address) const {
    return address >= pages && address < pages + mapped_bytes;
  }

  template <class Visit>
  void for_each_canary_byte(Visit visit) const {
    std::byte* const end = data + bytes;
    const auto at = [&](std::byte* byte) {
      visit(*byte, std::byte{canary[static_cast<std::size_t>(byte - end) % canary.size()]});
    };
    for (std::byte* byte = pages; byte != data; ++byte) at(byte);
    for (std::byte* byte = end; byte != pages + mapped_bytes; ++byte) at(byte);
  }
};

struct Heap {
  std::byte* region = reserve_pages(region_bytes);
  std::size_t used = 0;
  std::map<const std::byte*, Allocation> live;  // by the end of the second guard page
  std::map<int, std::size_t> in_use;
  Allocation* opened = nullptr;
  int host_scopes = 0;
  struct sigaction previous_handler{};
};

thread_local bool running = false;

constexpr std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

/// The live allocation whose pages or guard pages hold `pointer`.
Allocation* around(const void* pointer) {
  const auto* address = static_cast<const std::byte*>(pointer);
  auto& live = global<Heap>().live;
  const auto found = live.upper_bound(address);
  if (found == live.end() || address < found->second.pages - page_bytes) return nullptr;
  return &found->second;
}

void open(Allocation& allocation) {
  if (!allocation.committed) fault("use of pool memory before its stream has allocated it");
  if (std::exchange(allocation.open, true)) return;
  open_pages(allocation.pages, allocation.mapped_bytes);
  allocation.next_open = std::exchange(global<Heap>().opened, &allocation);
}

[[noreturn]] void overrun(const Allocation& allocation, const std::byte* address) {
  fault("out of bounds: byte %td of a device allocation of %zu bytes", address - allocation.data,
        allocation.bytes);
}

void close_all() {
  auto& heap = global<Heap>();
  for (Allocation* next = std::exchange(heap.opened, nullptr); next; next = next->next_open) {
    next->for_each_canary_byte([&](const std::byte& byte, std::byte expected) {
      if (byte != expected) overrun(*next, &byte);
    });
    mprotect(next->pages, next->mapped_bytes, PROT_NONE);
    next->open = false;
  }
}

void close_unless_host_has_access() {
  if (global<Heap>().host_scopes == 0) close_all();
}

void on_segfault(int signal, siginfo_t* info, void*) {
  const auto* address = static_cast<const std::byte*>(info->si_addr);
  const bool raised = info->si_code <= 0;
  if (raised || !is_device_address(address)) {
    if (running) fault("illegal address %p in a kernel or a copy", info->si_addr);
    // The handler before us gets one turn only, since it may hand the signal back.
    const struct sigaction previous = std::exchange(global<Heap>().previous_handler, {});
    sigaction(signal, &previous, nullptr);
    if (raised) std::raise(signal);
    return;
  }
  if (!running && global<Heap>().host_scopes == 0)
    fault("the host touched device memory at %p", info->si_addr);
  Allocation* allocation = around(address);
  if (allocation == nullptr) fault("use after cudaFree, or a wild pointer: %p", info->si_addr);
  if (!allocation->maps(address) || allocation->open) overrun(*allocation, address);
  open(*allocation);
}

/// Installs the handler anew, since a test framework replaces it for every test.
void watch_for_segfaults() {
  struct sigaction ours{};
  ours.sa_sigaction = on_segfault;
  ours.sa_flags = SA_SIGINFO;
  struct sigaction previous{};
  sigaction(SIGSEGV, &ours, &previous);
  if (previous.sa_sigaction != on_segfault) global<Heap>().previous_handler = previous;
}

}  // namespace

std::byte* reserve_pages(std::size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_NONE, private_pages, -1, 0);
  if (pages == MAP_FAILED) fault("cannot reserve %zu bytes of address space", bytes);
  return static_cast<std::byte*>(pages);
}

void open_pages(std::byte* first, std::size_t bytes) {
  if (mprotect(first, bytes, PROT_READ | PROT_WRITE) != 0) fault("cannot map %zu bytes", bytes);
}

void* reserve_device(std::size_t bytes) {
  auto& heap = global<Heap>();
  const std::size_t mapped = round_up(bytes, page_bytes);
  std::byte* const pages = heap.region + heap.used + page_bytes;
  heap.used += mapped + 2 * page_bytes;
  if (heap.used > region_bytes) fault("the device's address space is used up");

  std::byte* const data = pages + mapped - round_up(bytes, alignment);
  const Allocation made{pages, mapped, data, bytes, current_device()};
  heap.live.emplace(heap.region + heap.used, made);
  watch_for_segfaults();
  if (heap.host_scopes > 0) commit_device(data);
  return data;
}

void commit_device(void* pointer) {
  Allocation& made = *around(pointer);
  if (std::exchange(made.committed, true)) return;
  open(made);
  std::memset(made.data, poison, made.bytes);
  made.for_each_canary_byte([](std::byte& byte, std::byte expected) { byte = expected; });
  if (!running) close_unless_host_has_access();
}

void* allocate_device(std::size_t bytes) {
  void* const data = reserve_device(bytes);
  commit_device(data);
  return data;
}

std::size_t size_of_allocation(const void* pointer) {
  const Allocation* allocation = around(pointer);
  return allocation != nullptr && allocation->data == pointer ? allocation->bytes : 0;
}

bool free_device(void* pointer) {
  auto& heap = global<Heap>();
  const Allocation* allocation = around(pointer);
  if (allocation == nullptr || allocation->data != pointer) return false;

  close_all();
  // Mapping over the pages gives their memory back, and keeps their addresses from being reused.
  if (mmap(allocation->pages, allocation->mapped_bytes, PROT_NONE, private_pages | MAP_FIXED, -1,
           0) == MAP_FAILED)
    fault("cannot unmap %zu bytes", allocation->bytes);
  heap.live.erase(heap.live.upper_bound(allocation->data));
  if (heap.host_scopes > 0)
    for (auto& [end, other] : heap.live) open(other);
  return true;
}

std::size_t& bytes_in_use(int device) { return global<Heap>().in_use[device]; }

bool is_device_address(const void* pointer) {
  const auto first = std::bit_cast<std::uintptr_t>(global<Heap>().region);
  return std::bit_cast<std::uintptr_t>(pointer) - first < region_bytes;
}

std::optional<int> device_of(const void* pointer, std::size_t bytes) {
  const Allocation* allocation = around(pointer);
  if (allocation == nullptr) return std::nullopt;
  const auto offset =
      static_cast<std::size_t>(static_cast<const std::byte*>(pointer) - allocation->data);
  if (offset > allocation->bytes || bytes > allocation->bytes - offset) return std::nullopt;
  return allocation->device;
}

void reach(const void* pointer) {
  if (Allocation* allocation = around(pointer)) open(*allocation);
}

void reach(const void* pointer, std::size_t bytes) {
  if (!device_of(pointer, bytes)) fault("use after cudaFree: %zu bytes at %p", bytes, pointer);
  reach(pointer);
}

void begin_host_access() {
  auto& heap = global<Heap>();
  watch_for_segfaults();
  ++heap.host_scopes;
  for (auto& [end, allocation] : heap.live) open(allocation);
}

void end_host_access() {
  --global<Heap>().host_scopes;
  close_unless_host_has_access();
}

Running::Running() {
  watch_for_segfaults();
  std::fegetenv(&host_modes_);
  std::fesetenv(FE_DFL_ENV);
  running = true;
}

Running::~Running() {
  running = false;
  std::fesetenv(&host_modes_);
  close_unless_host_has_access();
}

bool Running::on_this_thread() { return running; }

}  // namespace emulator::detail
