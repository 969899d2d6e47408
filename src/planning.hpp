// This lists the entry points of the planner, the executor and the functions on a model's tensors.
// precompiled.hpp explains the lists.
#pragma once

#include "lamina/model/check_gradients.hpp"
#include "lamina/model/initialisers.hpp"
#include "lamina/model/profile.hpp"
#include "lamina/model/summary.hpp"
#include "lamina/network/lowering/op_graph_builder.hpp"
#include "lamina/plan/inference.hpp"
#include "lamina/plan/plan_set.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// These build a graph and plan it.
LAMINA_INSTANCE void OpGraphWriter::start<>(DType, OpFunction, std::initializer_list<ValueType>);
LAMINA_INSTANCE void OpGraphWriter::enter<>(std::string_view, const WeightSharing&);
LAMINA_INSTANCE void OpGraphWriter::enter<>(Index, const WeightSharing&);
LAMINA_INSTANCE std::size_t OpGraphWriter::append<>(const LayerInfo&, std::span<const std::size_t>);
LAMINA_INSTANCE void OpGraphWriter::leave<>(std::span<const std::size_t>);
LAMINA_INSTANCE void OpGraphWriter::finish<>(std::span<const std::size_t>);
LAMINA_INSTANCE void OpGraphWriter::size_inputs<>();
LAMINA_INSTANCE void size_node<>(OpGraph&, OpNode&);
LAMINA_INSTANCE OpGraph graph_up_to<>(const OpGraph&, std::string_view, const ValueType&);
LAMINA_INSTANCE OpGraph build_graph<>(GraphSource);
LAMINA_INSTANCE OpGraph with_frozen<>(const OpGraph&, std::string_view, bool, bool);
LAMINA_INSTANCE OpGraph with_dropout<>(const OpGraph&, std::string_view, double);
LAMINA_INSTANCE Plan make_plan<>(const OpGraph&, PlanMode);
LAMINA_INSTANCE std::shared_ptr<const PlanSet> make_plan_set<>(OpGraph&&);
LAMINA_INSTANCE std::shared_ptr<const PlanSet> make_plan_set<>(GraphSource);
LAMINA_INSTANCE std::vector<std::size_t> gradients_ready<>(const PlanSet&);

// These run a plan.
LAMINA_INSTANCE class Executor<Cpu>;
LAMINA_INSTANCE void copy_inputs<Cpu, Cpu>(const OpGraph&, const Sizes&, std::span<const void*>,
                                           std::span<Storage<Cpu>>);
LAMINA_INSTANCE void infer<Cpu, Cpu>(const OpGraph&, const Plan&, const State<Cpu>&, Queue<Cpu>,
                                     const InferenceBatch&);
LAMINA_INSTANCE void add_layer_to_error<>(Error&, std::string_view, std::string_view,
                                          const std::string&, bool);

// These find, read and describe a model's tensors.
LAMINA_INSTANCE struct State<Cpu>;
LAMINA_INSTANCE void reorder<>(const TensorInfo&, const std::byte*, std::byte*, Direction);
LAMINA_INSTANCE const TensorInfo& entry_named<>(const std::vector<TensorInfo>&, std::string_view);
LAMINA_INSTANCE const TensorInfo& checked_entry<>(const std::vector<TensorInfo>&, std::string_view,
                                                  TensorKind, DType, std::span<const Index>, bool);
LAMINA_INSTANCE std::vector<std::string> names_of<>(const std::vector<TensorInfo>&, bool);
LAMINA_INSTANCE std::string summarise<>(const OpGraph&, const Sizes&);
LAMINA_INSTANCE std::string stored_text<>(const Arguments&);

// These are behind `profile` and `check_gradients`.
LAMINA_INSTANCE std::string profile_text<>(std::vector<ProfileRow>);
LAMINA_INSTANCE double check_model_gradients(const ModelCore<Cpu, double>&, const InputExtents&,
                                             std::span<const void* const>,
                                             std::span<const std::string_view>,
                                             const GradientCheckOptions&);

#define LAMINA_INSTANCES_FOR(T)                                                                    \
  LAMINA_INSTANCE State<Cpu> State<Cpu>::initial<T>(const TensorDirectory&, Seed);                 \
  LAMINA_INSTANCE void initialise_parameters<T, Cpu>(                                              \
      const std::vector<TensorInfo>&, State<Cpu>&, std::string_view, const AnyInitialiser&, Seed); \
  LAMINA_INSTANCE struct InsertedOps<Cpu, T>;                                                      \
  LAMINA_INSTANCE std::vector<ProfileRow> time_operations<Cpu>(                                    \
      const ModelCore<Cpu, T>&, const InputExtents&, std::span<const void*>,                       \
      const ProfileOptions&);
LAMINA_INSTANCES_FOR(float)
LAMINA_INSTANCES_FOR(double)
#undef LAMINA_INSTANCES_FOR

}  // namespace lamina::inline LAMINA_ISA::detail
