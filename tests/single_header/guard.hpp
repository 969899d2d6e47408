// Each header that a test names leads here, but for core/version.hpp. So that one can be found only
// if include/ is on the path.
#pragma once

#if __has_include(<lamina/core/version.hpp>)
#error "these tests must see only the single header"
#endif

#include <lamina/lamina.hpp>
