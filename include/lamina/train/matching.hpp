// Matches a data set's columns and classes with a model's by their names.
//
// A model keeps the names of the data that it was fitted on. Another data set may list the same
// columns or classes in another order, as a second CSV file may. Each of its samples is then
// rearranged in place as soon as the innermost data set has written it, before any augmentation.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "lamina/data/dataset.hpp"
#include "lamina/data/names.hpp"
#include "lamina/data/tensor_dataset.hpp"
#include "lamina/model/concept.hpp"
#include "lamina/model/data_names.hpp"
#include "lamina/plan/state.hpp"
#include "lamina/train/name_lookup.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

template <ListOfNames List>
std::vector<std::string> as_strings(const List& list) {
  return std::vector<std::string>(list.begin(), list.end());
}

template <class Data>
DataNames names_of_data([[maybe_unused]] const Data& data) {
  DataNames names;
  if constexpr (HasColumns<Data>) names.columns = as_strings(data.columns());
  if constexpr (HasClasses<Data>) names.classes = as_strings(data.classes());
  if constexpr (HasLabelColumns<Data>) names.label_columns = as_strings(data.label_columns());
  return names;
}

// Returns whether a model was fitted on a table whose labels are numbers. It then has a label
// column but no names of classes.
inline bool has_numbered_classes(const DataNames& names) {
  return names.classes.empty() && !names.label_columns.empty();
}

// Gives a model each of the data's lists of names that it lacks.
LAMINA_LAZY void adopt_names(DataNames& model, DataNames data) {
  if (model.columns.empty()) model.columns = std::move(data.columns);
  if (model.classes.empty() && !has_numbered_classes(model))
    model.classes = std::move(data.classes);
  if (model.label_columns.empty()) model.label_columns = std::move(data.label_columns);
}

inline constexpr std::string_view advice_on_classes =
    "To fit it on other classes, first call model.set_classes({}). To leave room for a class that "
    "the training set lacks, list all of them there, or in the classes of that data set";

// A permutation of the elements of one of a sample's tensors. It is a list of swaps, so it works in
// place, and costs nothing if the orders agree.
struct Reordering {
  // Each two consecutive numbers are the positions of one swap.
  std::vector<Index> swaps{};

  template <class Element>
  void apply(Element* elements) const {
    for (std::size_t i = 0; i < swaps.size(); i += 2) {
      std::swap(elements[swaps[i]], elements[swaps[i + 1]]);
    }
  }
};

// Returns the permutation from the data's order of some names to the model's. `size` is that of the
// tensor whose elements they name, or 0 if the sample has several tensors.
LAMINA_LAZY Reordering reordering_by_name(const std::vector<std::string>& model,
                                          const std::vector<std::string>& data,
                                          const NameKind& kind, Index size) {
  std::vector<Index> positions = positions_by_name(model, data, kind, /*needs_all=*/true);
  if (!positions.empty() && positions.size() != to_size(size)) {
    fail("the data set has its ", kind.plural,
         " in another order than the model, and they do not each name an element of one tensor. ",
         "Give it the model's order: ", listed_in_quotes(model));
  }
  Reordering reordering;
  for (std::size_t i = 0; i < positions.size(); ++i) {
    while (to_size(positions[i]) != i) {
      reordering.swaps.push_back(static_cast<Index>(i));
      reordering.swaps.push_back(positions[i]);
      std::swap(positions[i], positions[to_size(positions[i])]);
    }
  }
  return reordering;
}

LAMINA_LAZY Reordering column_reordering(const DataNames& model, const DataNames& data,
                                         Index size) {
  const NameKind kind{"columns", column_key<>,
                      "Load the file with .inputs = model.columns(). To use others on "
                      "purpose, first call model.set_columns({})"};
  return reordering_by_name(model.columns, data.columns, kind, size);
}

LAMINA_LAZY Reordering label_column_reordering(const DataNames& model, const DataNames& data,
                                               Index size) {
  const NameKind kind{"label columns", column_key<>,
                      "Load the file with .label = model.label_columns(). To use others on "
                      "purpose, first call model.set_label_columns({})"};
  return reordering_by_name(model.label_columns, data.label_columns, kind, size);
}

// This is for a target that has one element for each class, such as its probability.
LAMINA_LAZY Reordering class_reordering(const DataNames& model, const DataNames& data, Index size) {
  const NameKind kind{"classes", class_key<>, advice_on_classes};
  return reordering_by_name(model.classes, data.classes, kind, size);
}

// Says how a data set's labels become a model's. At most one of its members is set.
struct Relabelling {
  // This has the model's label for each of the data set's classes.
  std::vector<Index> labels{};
  // This is set if the data set's labels are numbers that are the names of the model's classes.
  std::shared_ptr<const NameFinder> classes_by_number{};

  bool changes_labels() const { return !labels.empty() || classes_by_number != nullptr; }
};

// `is_table` says that the data comes from a CSV file. If such data has no classes, its labels are
// the numbers that the file has.
LAMINA_LAZY Relabelling relabelling_by_name(const DataNames& model, const DataNames& data,
                                            bool is_table) {
  const NameKind kind{"classes", class_key<>, advice_on_classes};
  Relabelling result{positions_by_name(model.classes, data.classes, kind, /*needs_all=*/false)};
  Index number = 0;
  if (has_numbered_classes(model)) {
    for (const std::string& name : data.classes) {
      if (!read_whole_number(name, number) || number < 0) {
        fail("the data set has the class ", in_quotes(name),
             ", but the model was fitted on labels that are numbers from 0. ",
             "Name its classes with model.set_classes");
      }
      result.labels.push_back(number);
    }
  }
  if (!is_table || !data.classes.empty()) return result;
  for (const std::string& name : model.classes) {
    if (!read_whole_number(name, number)) continue;
    result.classes_by_number = std::make_shared<const NameFinder>(model.classes, kind);
    break;
  }
  return result;
}

// A label that is not one of the data set's classes, such as a loss's `ignore_index`, is unchanged.
LAMINA_LAZY void relabel(const Relabelling& relabelling, std::span<std::int64_t> labels) {
  for (std::int64_t& label : labels) {
    if (label < 0) continue;
    if (to_size(label) < relabelling.labels.size()) label = relabelling.labels[to_size(label)];
    if (relabelling.classes_by_number == nullptr) continue;
    const Index position = relabelling.classes_by_number->find(text(label));
    if (position < 0) {
      fail("the data set has the label ", label,
           ", which is not among the classes that the model was fitted on.\n", advice_on_classes);
    }
    label = position;
  }
}

// Returns the size of the only tensor among the fields, or 0 if there are several or it is dynamic.
template <Field... F>
constexpr Index size_if_single(List<F...> /*fields*/) {
  return sizeof...(F) == 1 && !has_dynamic_field<List<F...>> ? (ShapeOf<F>::size + ... + 0) : 0;
}

template <Field... F>
constexpr bool holds_labels(List<F...> /*fields*/) {
  return sizeof...(F) == 1 && (std::same_as<typename Typed<F>::Element, std::int64_t> && ...);
}

// Rearranges each sample of a data set into a model's order.
template <concepts::Dataset Data>
class Matching {
  using Targets = FieldsIn<typename Data::Target>;
  static constexpr Index input_size =
      size_if_single(typename Parts<typename Data::Input>::Fields{});
  static constexpr Index target_size = size_if_single(Targets{});

 public:
  void match(const DataNames& model, const DataNames& data) {
    if constexpr (HasLabelColumns<Data>) {
      targets_ = label_column_reordering(model, data, target_size);
    }
    if constexpr (HasColumns<Data>) inputs_ = column_reordering(model, data, input_size);
    if constexpr (holds_labels(Targets{})) {
      labels_ = relabelling_by_name(model, data, HasLabelColumns<Data>);
    } else if (data.label_columns.empty()) {
      targets_ = class_reordering(model, data, target_size);
    }
  }

  void operator()([[maybe_unused]] const auto& sample) const {
    if constexpr (input_size > 0 && HasColumns<Data>) inputs_.apply(sample.input.data());
    if constexpr (target_size > 0) targets_.apply(sample.target.data());
    if constexpr (holds_labels(Targets{})) {
      if (labels_.changes_labels()) relabel(labels_, sample.target.span());
    }
  }

 private:
  Reordering inputs_;
  Reordering targets_;
  Relabelling labels_;
};

// A view of a data set, which must outlive it. It gives the samples in the order of the names that
// were passed to `match`.
template <concepts::Dataset Data>
class Matched {
 public:
  using Input = typename Data::Input;
  using Target = typename Data::Target;

  explicit Matched(const Data& data) : data_(data) {}

  // Throws if a name is unknown, missing or ambiguous.
  void match([[maybe_unused]] const DataNames& model) {
    if constexpr (HasNames<Data>) matching_.match(model, names_of_data(data_));
  }

  const Data& dataset() const { return data_; }
  Index size() const { return static_cast<Index>(data_.size()); }
  auto lengths(Index index) const
    requires Ragged<Data>
  {
    return lengths_of_sample(data_, index);
  }
  PadValues pad_values() const
    requires HasPadValues<Data>
  {
    return data_.pad_values();
  }
  void read(const auto& sample) const { SourceReader::read(data_, sample, matching_); }

 private:
  const Data& data_;
  std::conditional_t<HasNames<Data>, Matching<Data>, NoAdjustment> matching_{};
};

}  // namespace detail

/// Reads a whole data set as `to_tensors(data)` does, but with the columns and classes in the
/// model's order. That is for `predict`, `step` or a loop of your own. Throws if a name does not
/// match, as `evaluate` does.
template <concepts::Scalar Scalar = float, concepts::Dataset Data, concepts::Model M>
auto to_tensors(const Data& data, const M& model) {
  detail::Matched<Data> matched{data};
  matched.match(detail::Access::names(model));
  return to_tensors<Scalar>(matched);
}

}  // namespace lamina::inline LAMINA_ISA
