// Advice on memory, which changes no result and which other systems go without.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lamina/core/platform/compiler.hpp"

#if defined(LAMINA_HAS_LINUX)
#include <sys/mman.h>
#endif

namespace lamina::inline LAMINA_ISA::detail {

// Asks for huge pages wherever a whole one fits. A pass streams through far more small pages than
// the processor keeps the addresses of.
inline void prefer_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] std::size_t bytes) {
#if defined(LAMINA_HAS_LINUX) && defined(MADV_HUGEPAGE)
  constexpr std::size_t page = std::size_t{2} << 20U;
  const std::size_t lead = (page - reinterpret_cast<std::uintptr_t>(memory) % page) % page;
  if (bytes < lead + page) return;
  ::madvise(static_cast<std::byte*>(memory) + lead, (bytes - lead) / page * page, MADV_HUGEPAGE);
#endif
}

// Starts to load the cache line that is `bytes` further on, which need not exist.
LAMINA_INLINE void prefetch_ahead([[maybe_unused]] const void* memory,
                                  [[maybe_unused]] std::size_t bytes) {
#if defined(LAMINA_HAS_GNU) && !defined(__CUDA_ARCH__)
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(memory) + bytes;
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
#endif
}

// Starts to take a cache line away from other cores. A store would do so only when its turn came.
LAMINA_INLINE void prefetch_to_write([[maybe_unused]] const void* memory) {
#if defined(LAMINA_HAS_GNU) && !defined(__CUDA_ARCH__)
  __builtin_prefetch(memory, 1);
#endif
}

}  // namespace lamina::inline LAMINA_ISA::detail
