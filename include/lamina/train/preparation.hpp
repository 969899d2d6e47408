// What a model takes from its training set before the first step.
#pragma once

#include <concepts>

#include "lamina/distributed/policy.hpp"
#include "lamina/train/matching.hpp"

namespace lamina::detail {

// What preparing changes, as it was before, so that a failure can leave the model as it was.
template <concepts::Model M>
class Unprepared {
 public:
  LAMINA_COLD explicit Unprepared(const M& model) : names_(Access::names(model)) {}

  LAMINA_COLD void restore(M& model) const { Access::names(model) = names_; }

 private:
  DataNames names_;
};

// Gives the model the data set's names where it has none. Those of rank 0 count for all ranks.
template <concepts::Model M, concepts::Dataset Data, class Ranks>
LAMINA_COLD const DataNames& take_names(M& model, [[maybe_unused]] const Data& data,
                                        [[maybe_unused]] Ranks& ranks) {
  DataNames& names = Access::names(model);
  if constexpr (HasNames<Data>) adopt_names(names, names_of_data(data));
  if constexpr (!std::same_as<Ranks, Alone>) share_names(names, ranks);
  return names;
}

template <concepts::Dataset Data>
LAMINA_COLD void check_validation_names(const Data& data, const DataNames& names) {
  try {
    Matched<Data>{data}.match(names);
  } catch (const Error& error) {
    fail("Validation: ", error.what());
  }
}

}  // namespace lamina::detail
