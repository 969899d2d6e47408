// How a trainer or an updater refers to its model.
#pragma once

#include "lamina/core/tracked.hpp"
#include "lamina/model/concept.hpp"
#include "lamina/plan/state.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Model M>
class ModelRef {
 public:
  explicit ModelRef(M& model)
      : model_(model, Access::state(model).trackable,
               "the model was destroyed, or another trainer's model was moved over it") {}

  // Throws if the model is gone, or was assigned one that had been moved from.
  M& operator*() const {
    M& model = *model_;
    Access::plans(model);
    return model;
  }
  M* operator->() const { return &**this; }

 private:
  TrackedRef<M> model_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
