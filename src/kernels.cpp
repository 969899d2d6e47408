// This compiles the instantiations that kernels.hpp lists.
#define LAMINA_INSTANCE template
#include "kernels.hpp"
