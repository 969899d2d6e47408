// Lamina's version. This is its one source: CMake and scripts/amalgamate read it from here.
#pragma once

/// The three parts of the version.
#define LAMINA_VERSION_MAJOR 0
#define LAMINA_VERSION_MINOR 1
#define LAMINA_VERSION_PATCH 0

/// The version as one number, for `#if`: 1.2.3 is 10203.
#define LAMINA_VERSION \
  (LAMINA_VERSION_MAJOR * 10000 + LAMINA_VERSION_MINOR * 100 + LAMINA_VERSION_PATCH)
