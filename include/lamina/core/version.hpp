// Defines Lamina's version. CMake and scripts/amalgamate read it from here, so no other file sets
// it.
#pragma once

/// These are the three parts of the version number.
#define LAMINA_VERSION_MAJOR 0
#define LAMINA_VERSION_MINOR 1
#define LAMINA_VERSION_PATCH 0

/// This is the version as one number, for use in `#if`. Version 1.2.3 is 10203.
#define LAMINA_VERSION \
  (LAMINA_VERSION_MAJOR * 10000 + LAMINA_VERSION_MINOR * 100 + LAMINA_VERSION_PATCH)
