// This lists the entry points of the readers and writers of files.
// precompiled.hpp explains the lists.
#pragma once

#include "lamina/io/io.hpp"

namespace lamina::inline LAMINA_ISA::detail {

#define LAMINA_INSTANCES_FOR(T)
LAMINA_INSTANCES_FOR(float)
LAMINA_INSTANCES_FOR(double)
#undef LAMINA_INSTANCES_FOR

}  // namespace lamina::inline LAMINA_ISA::detail
