// This compiles the instantiations that tracing.hpp lists.
#define LAMINA_INSTANCE template
#include "tracing.hpp"
