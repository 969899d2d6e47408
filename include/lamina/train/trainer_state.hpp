#pragma once

#include <string_view>
#include <utility>

#include "lamina/data/worker_thread.hpp"
#include "lamina/train/callbacks/callback.hpp"
#include "lamina/train/step/cuda_graph_stepper.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// What a trainer keeps between calls, apart from the optimiser.
template <concepts::Model M, Objective L, concepts::Optimizer O, Distribution<M> P>
struct TrainerState {
  using Model = M;
  using Optimizer = O;
  using Link = typename LinkOf<P, M>::Type;
  using Stepper = typename BestStepper<M, L, O, Link>::Type;
  using Total = typename Stepper::Total;

  TrainerState(OptimizerRunner<M, O>& its_descent, L its_loss, const P& policy)
      : descent(its_descent),
        loss(std::move(its_loss)),
        link(policy, descent.reference()),
        stepper(descent, loss, link.sharing()) {}

  OptimizerRunner<M, O>& descent;
  L loss;
  Link link;
  Stepper stepper;
  BatchUploader<typename M::Device> uploader;
  WorkerThread worker;
  Index epochs = 0;  // over all calls of fit, so that each has an order of its own
  Index steps = 0;
  LogHistory past;
};

inline void check_run(std::string_view function, Index samples, Index batch_size) {
  if (samples <= 0) fail(function, " needs a data set with at least one sample");
  if (batch_size <= 0) fail(function, " needs a batch_size of 1 or more, not ", batch_size);
}

}  // namespace lamina::inline LAMINA_ISA::detail
