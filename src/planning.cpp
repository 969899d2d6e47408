// This compiles the instantiations that planning.hpp lists.
#define LAMINA_INSTANCE template
#include "planning.hpp"
