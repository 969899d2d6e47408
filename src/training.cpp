// This compiles the instantiations that training.hpp lists.
#define LAMINA_INSTANCE template
#include "training.hpp"
