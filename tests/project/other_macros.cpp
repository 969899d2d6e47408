// Compiles all of Lamina and Eigen after other libraries' macros, and checks that those survive.

// NOLINTBEGIN(readability-identifier-naming, bugprone-macro-parentheses)
// These are as in <windows.h>.
#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))
#define near
#define far
#define small char
#define interface struct
// These are as in Qt.
#define forever for (;;)
#define emit
#define slots
#define signals public
// These are as in Xlib.
#define Status int
#define Bool int
#define None 0L
#define Success 0
#define TileShape 1
// This is as in <complex.h>.
#define I (2 * 21)
// NOLINTEND(readability-identifier-naming, bugprone-macro-parentheses)

#include "small_network.hpp"

#if !(defined(near) && defined(far) && defined(forever) && defined(emit) && defined(slots) && \
      defined(signals) && defined(interface))
#error "Lamina must leave the macros defined"
#endif
static_assert(min(1, 2) == 1 && max(1, 2) == 2 && sizeof(small) == 1 && I == 42);
static_assert(Status{Success} == None && Bool{TileShape} == 1);

float train_in_place(SmallModel& model) { return train_on_halves(model); }
