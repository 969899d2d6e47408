// Rejects the compiler flags under which Lamina would give wrong results, such as -ffast-math. With
// finite-only maths, the compiler deletes every test for NaN. With reassociation, it breaks the
// range reduction in Eigen's exp and sin. A header cannot switch either off for itself, since the
// program may have included Eigen or <cmath> first.
#pragma once

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__)
#error "Lamina needs IEEE arithmetic. Add -fno-fast-math for the files that include it."
#elif defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#error "Lamina needs NaN and infinity. Add -fno-finite-math-only for the files that include it."
#elif defined(_M_FP_FAST)
#error "Lamina needs IEEE arithmetic. Add /fp:precise for the files that include it."
#elif defined(__clang__) && !defined(__CUDACC__)
// Clang defines no macro for reassociation, but it rejects the `float_control` pragma in that mode.
// Its error quotes the source line, so the comment on that line serves as the message.
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wignored-pragmas"
#pragma float_control(except, on, push)  // Lamina needs IEEE arithmetic. Add -fno-fast-math.
#pragma float_control(pop)
#pragma clang diagnostic pop
#endif
