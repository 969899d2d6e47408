#include <lamina/core/version.hpp>

int library_version() { return LAMINA_VERSION; }
