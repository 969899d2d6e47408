// Compiler extensions, each with a portable alternative.
#pragma once

#include "lamina/core/platform/strict_math.hpp"
#include "lamina/core/platform/system.hpp"

#if defined(__CUDACC__)
#define LAMINA_HOST_DEVICE __host__ __device__
#else
#define LAMINA_HOST_DEVICE
#endif

#if defined(LAMINA_HAS_GNU)
#define LAMINA_INLINE [[gnu::always_inline]] inline
#define LAMINA_NOINLINE [[gnu::noinline]]
#else
#define LAMINA_INLINE inline
#define LAMINA_NOINLINE
#endif

// g++ would otherwise compile a copy for each constant that a caller passes.
#if defined(LAMINA_HAS_GNU) && !defined(__clang__) && !defined(__CUDACC__)
#define LAMINA_ONE_COPY [[gnu::noinline, gnu::noclone]]
#else
#define LAMINA_ONE_COPY LAMINA_NOINLINE
#endif

// Inlines everything that a function calls, a user's code too, so that the compiler can drop the
// results that it does not use. nvcc does that for a GPU unasked.
#if defined(LAMINA_HAS_GNU) && !defined(__CUDACC__)
#define LAMINA_FLATTEN [[gnu::flatten]]
#else
#define LAMINA_FLATTEN
#endif

// A compiler instantiates whatever an inline function uses, even if nothing calls that function. A
// template with no parameters is left alone until it is called. So this marks the functions that
// many programs never call, such as the readers of files.
#define LAMINA_LAZY template <int...>

// Accumulators stay in registers only if the loops over them are unrolled, at -O2 too.
#if defined(LAMINA_HAS_GNU) && !defined(__CUDACC__)
#define LAMINA_UNROLL _Pragma("GCC unroll 32")
#else
#define LAMINA_UNROLL
#endif

// With 16 registers a tile's step is so short that the counting of its loop shows.
#if defined(LAMINA_HAS_GNU) && !defined(__CUDACC__) && defined(__AVX2__) && !defined(__AVX512F__)
#define LAMINA_UNROLL_STEPS _Pragma("GCC unroll 2")
#else
#define LAMINA_UNROLL_STEPS
#endif

// g++ warns about the undefined vectors inside AVX-512 intrinsics, even in system headers, and
// about every vector type that is a template argument. These bracket the code that meets them.
#if defined(__GNUC__) && !defined(__clang__)
#define LAMINA_BEGIN_INTRINSICS                                                        \
  _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic ignored \"-Wuninitialized\"") \
      _Pragma("GCC diagnostic ignored \"-Wmaybe-uninitialized\"")                      \
          _Pragma("GCC diagnostic ignored \"-Wignored-attributes\"")
#define LAMINA_END_INTRINSICS _Pragma("GCC diagnostic pop")
#else
#define LAMINA_BEGIN_INTRINSICS
#define LAMINA_END_INTRINSICS
#endif

// Lamina's code is in an inline namespace named after the instruction set. Otherwise the linker
// would merge the inline functions of files that were built with different -march, and one file
// would run another's instructions. Only `Error` and types that have no run-time code, such as
// shapes and layers, are directly in `lamina`, which keeps them short in compile errors. `using
// namespace lamina` exposes the name, so it must not be one that a user would choose.
#if defined(EIGEN_DONT_VECTORIZE)
#define LAMINA_ISA isa_scalar
#elif defined(__AVX512FP16__)
#define LAMINA_ISA isa_avx512fp16
#elif defined(__AVX512VBMI__)
#define LAMINA_ISA isa_avx512vbmi
#elif defined(__AVX512VL__)
#define LAMINA_ISA isa_avx512
#elif defined(__AVX512F__)
#define LAMINA_ISA isa_avx512f
#elif defined(__AVX2__) && defined(__FMA__)
#define LAMINA_ISA isa_avx2
#elif defined(__AVX2__)
#define LAMINA_ISA isa_avx2_no_fma
#elif defined(__AVX__)
#define LAMINA_ISA isa_avx
#elif defined(__SSSE3__)
#define LAMINA_ISA isa_sse4
#elif defined(__ARM_FEATURE_SVE)
#define LAMINA_ISA isa_sve
#else
#define LAMINA_ISA isa_baseline
#endif

namespace lamina::inline LAMINA_ISA::detail {

#if defined(__AVX512F__) || defined(__aarch64__) || defined(_M_ARM64)
inline constexpr int vector_registers = 32;
#else
inline constexpr int vector_registers = 16;
#endif

}  // namespace lamina::inline LAMINA_ISA::detail
