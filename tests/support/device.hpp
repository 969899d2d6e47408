// The device that the typed tests run on. The build compiles them once for each.
#pragma once

#include <concepts>

#include "lamina/backend/backend.hpp"

namespace support {

#if defined(LAMINA_WITH_CUDA)
using Tested = lamina::Cuda;
#else
using Tested = lamina::Cpu;
#endif

inline constexpr bool on_cpu = std::same_as<Tested, lamina::Cpu>;

}  // namespace support
