// This compiles the instantiations that generating.hpp lists. What they call in the other lists is
// not compiled again.
#define LAMINA_INSTANCE extern template
#include "files.hpp"
#include "kernels.hpp"
#include "planning.hpp"
#include "tracing.hpp"
#undef LAMINA_INSTANCE

#define LAMINA_INSTANCE template
#include "generating.hpp"
