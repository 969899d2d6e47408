#pragma once

#include <cstddef>

namespace support {

/// How many times `operator new` has been called, on any thread.
std::size_t allocations();

/// How many bytes those calls have asked for.
std::size_t allocated_bytes();

}  // namespace support
