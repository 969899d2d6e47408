// The code of docs/compatibility.md.
#include <lamina/lamina.hpp>

static_assert(LAMINA_VERSION >= 100, "This program needs Lamina 0.1.0 or later");
