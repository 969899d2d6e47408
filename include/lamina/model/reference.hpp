// Defines how a `Trainer` or an `Updater` refers to its model.
#pragma once

#include "lamina/core/tracked.hpp"
#include "lamina/model/model_core.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A reference that follows a model when it is moved. It holds a shared cell with the model's
// address, which the model's moves and its destructor keep up to date.
template <concepts::Device D, concepts::Scalar T>
class ModelRef {
 public:
  explicit ModelRef(ModelCore<D, T>& model)
      : model_(model, model.state.trackable,
               "the model was destroyed, or another trainer's model was moved over it") {}

  // Throws if the model has been destroyed, or was assigned one that had been moved from.
  ModelCore<D, T>& operator*() const {
    ModelCore<D, T>& model = *model_;
    model.plans();
    return model;
  }
  ModelCore<D, T>* operator->() const { return &**this; }

 private:
  TrackedRef<ModelCore<D, T>> model_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
