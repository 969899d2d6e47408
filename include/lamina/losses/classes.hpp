// Has what the classification losses share: finding the axis of the classes, and keeping a weight
// for each class on the device.
#pragma once

#include <cmath>
#include <optional>
#include <string_view>
#include <vector>

#include "lamina/losses/loss.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Returns the axis of one sample's prediction that holds the classes. `dim` is the user's choice,
// if any, in which the batch is axis 0. Throws, naming `owner`, if there is no such axis.
template <concepts::Shape Prediction>
int checked_class_axis(std::string_view owner, std::optional<int> dim) {
  const int axis = class_axis(Prediction::rank, dim);
  if (axis < 0 || axis >= Prediction::rank) {
    fail(owner, " needs a dim that a prediction of ", Prediction::extents,
         " has, other than the batch's 0, not ", dim.value_or(0));
  }
  return axis;
}

// Holds a copy on the device of a loss's list of class weights, which may be empty.
template <concepts::Device D, concepts::Scalar T>
class ClassWeights {
 public:
  // Throws if a weight is negative or not finite. `setting` names the list in errors, as in
  // "CrossEntropyLoss's weight", and must outlive this object.
  ClassWeights(std::string_view setting, const std::vector<double>& weights) : setting_(setting) {
    Storage<Cpu> rounded{sizeof(T) * weights.size()};
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const auto weight = static_cast<T>(weights[i]);
      if (!(weight >= 0 && std::isfinite(weight))) {
        fail(setting, " must be finite and 0 or more, but is ", weights[i], " for class ", i);
      }
      rounded.as<T>()[i] = weight;
    }
    if (weights.empty()) return;
    weights_.reserve(rounded.bytes());
    transfer<D, Cpu>(weights_.data(), rounded.data(), rounded.bytes());
  }

  Index size() const { return static_cast<Index>(weights_.bytes() / sizeof(T)); }

  // Returns the weights, or null if the list is empty. Throws if a list that is not empty does not
  // have one weight for each class.
  const T* checked_data(Index classes) const {
    if (size() != 0 && size() != classes) {
      fail(setting_, " has ", size(), " entries, but the model has ", classes, " classes");
    }
    return weights_.template as<T>();
  }

 private:
  std::string_view setting_;
  Storage<D> weights_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
