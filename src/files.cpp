// This compiles the instantiations that files.hpp lists.
#define LAMINA_INSTANCE template
#include "files.hpp"
