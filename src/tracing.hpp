// This lists the entry points of the code that records, plans and runs traced functions.
// precompiled.hpp explains the lists.
#pragma once

#include "lamina/trace/eager.hpp"
#include "lamina/trace/grad.hpp"
#include "lamina/trace/parameter.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

LAMINA_INSTANCE class BasicTracer<>;
LAMINA_INSTANCE Handle declare_tensor<>(Parameter, const AnyInitialiser&);
LAMINA_INSTANCE Term gradient_of_sum<>(Term, Term);

#define LAMINA_INSTANCES_FOR(T)                \
  LAMINA_INSTANCE struct TraceKernels<Cpu, T>; \
  LAMINA_INSTANCE void evaluate_now<Cpu, T>(Term, void*, Seed);
LAMINA_INSTANCES_FOR(float)
LAMINA_INSTANCES_FOR(double)
#undef LAMINA_INSTANCES_FOR

}  // namespace lamina::inline LAMINA_ISA::detail::trace
