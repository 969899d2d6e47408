// This lists the entry points of the model's core and of the training loop.
// precompiled.hpp explains the lists.
#pragma once

#include "lamina/train/callbacks/progress_bar.hpp"
#include "lamina/train/trainer.hpp"

namespace lamina::inline LAMINA_ISA::detail {

LAMINA_INSTANCE class Link<Cpu>;
LAMINA_INSTANCE void adopt_names<>(DataNames&, DataNames);
LAMINA_INSTANCE Reordering column_reordering<>(const DataNames&, const DataNames&, Index);
LAMINA_INSTANCE Reordering label_column_reordering<>(const DataNames&, const DataNames&, Index);
LAMINA_INSTANCE Reordering class_reordering<>(const DataNames&, const DataNames&, Index);
LAMINA_INSTANCE Relabelling relabelling_by_name<>(const DataNames&, const DataNames&, bool);
LAMINA_INSTANCE void relabel<>(const Relabelling&, std::span<std::int64_t>);
LAMINA_INSTANCE void ProgressDisplay::begin<>(const Progress&);
LAMINA_INSTANCE void ProgressDisplay::show<>(const Progress&);
LAMINA_INSTANCE void ProgressDisplay::show_validation<>(const Progress&);
LAMINA_INSTANCE void ProgressDisplay::end<>(const Progress&);

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type.
#define LAMINA_INSTANCES_FOR(T)                                                               \
  LAMINA_INSTANCE class ModelCore<Cpu, T>;                                                    \
  LAMINA_INSTANCE class OptimizerRunner<Cpu, T>;                                              \
  LAMINA_INSTANCE class Stepper<Cpu, T>;                                                      \
  LAMINA_INSTANCE class WholeBatchStepper<Cpu, T>;                                            \
  LAMINA_INSTANCE class LossTraces<Cpu, T>;                                                   \
  LAMINA_INSTANCE class TrainerState<Cpu, T>;                                                 \
  LAMINA_INSTANCE class Fit<Cpu, T>;                                                          \
  LAMINA_INSTANCE void scale_gradient<Cpu, T>(const RawTensor&, double);                      \
  LAMINA_INSTANCE Metrics evaluate(TrainerState<Cpu, T>&, DataSource&, const EvaluationLoss&, \
                                   const EvaluateOptions&);                                   \
  LAMINA_INSTANCE ConfusionMatrix count_confusions(TrainerState<Cpu, T>&, DataSource&,        \
                                                   const EvaluationLoss&, Index);             \
  LAMINA_INSTANCE void measure_statistics(ModelCore<Cpu, T>&, const DataSource&, Link<Cpu>&); \
  LAMINA_INSTANCE void remeasure_statistics(ModelCore<Cpu, T>&, DataSource&);                 \
  LAMINA_INSTANCE std::unique_ptr<CheckpointHooks<Cpu, T>> make_checkpointer<Cpu, T>(         \
      const Checkpoint&);                                                                     \
  LAMINA_INSTANCE void compare_trainers(TrainerState<Cpu, T>&, const PartFields&);            \
  LAMINA_INSTANCE void compare_runs(Fit<Cpu, T>&);
// NOLINTEND(bugprone-macro-parentheses)
LAMINA_INSTANCES_FOR(float)
LAMINA_INSTANCES_FOR(double)
#undef LAMINA_INSTANCES_FOR

}  // namespace lamina::inline LAMINA_ISA::detail
