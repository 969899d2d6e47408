// OpenMP. Without it there is one thread, and a parallel loop is a plain one.
#pragma once

#if defined(_OPENMP)
#include <omp.h>
#endif

// NOLINTBEGIN(bugprone-macro-parentheses)
#if defined(_OPENMP)
#define LAMINA_HAS_OPENMP
#define LAMINA_PRAGMA(words) _Pragma(#words)
// Deals the turns of the loop that follows to a team of `threads`, one at a time.
#define LAMINA_PARALLEL_FOR(threads) \
  LAMINA_PRAGMA(omp parallel for num_threads(threads) schedule(static, 1))
#else
#define LAMINA_PARALLEL_FOR(threads)
#endif
// NOLINTEND(bugprone-macro-parentheses)

namespace lamina::detail {

#if defined(_OPENMP)
// The cores that the affinity mask allows.
inline int openmp_cores() { return omp_get_num_procs(); }
// The size of a team for which no size is given.
inline int openmp_threads() { return omp_get_max_threads(); }
#endif

}  // namespace lamina::detail
