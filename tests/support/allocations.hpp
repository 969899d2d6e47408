#pragma once

#include <cstddef>

namespace support {

/// How many times `operator new` has been called, on any thread.
std::size_t allocations();

}  // namespace support
