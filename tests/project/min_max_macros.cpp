// Compiles all of Lamina and Eigen with `min` and `max` as macros, as <windows.h> leaves them.

// GCC's library, unlike the others, does not survive these macros, so all of it comes first.
#if __has_include(<bits/stdc++.h>)
#include <bits/stdc++.h>
#endif

#define min(a, b) ((a) < (b) ? (a) : (b))  // NOLINT(readability-identifier-naming)
#define max(a, b) ((a) > (b) ? (a) : (b))  // NOLINT(readability-identifier-naming)

#include "small_network.hpp"

static_assert(min(1, 2) == 1 && max(1, 2) == 2, "Lamina must leave the macros defined");

float train_in_place(SmallModel& model) { return train_on_halves(model); }
