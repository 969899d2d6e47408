// Puts a data set's columns and classes in the order of a model's, by their names.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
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

// A model with a label column and no classes was fitted on labels that are numbers.
inline bool has_numbered_classes(const DataNames& names) {
  return names.classes.empty() && !names.label_columns.empty();
}

// Gives a model each list of names that it lacks.
LAMINA_LAZY void adopt_names(DataNames& model, DataNames data) {
  if (model.columns.empty()) model.columns = std::move(data.columns);
  if (model.classes.empty() && !has_numbered_classes(model))
    model.classes = std::move(data.classes);
  if (model.label_columns.empty()) model.label_columns = std::move(data.label_columns);
}

// Reorders the elements of one tensor of a sample in place.
class Reordering {
 public:
  Reordering() = default;

  // `size` is the tensor's, or 0 if the sample has several.
  LAMINA_LAZY Reordering(const std::vector<std::string>& model,
                         const std::vector<std::string>& data, const NameKind& kind, Index size) {
    std::vector<Index> places = places_by_name(model, data, kind, /*needs_all=*/true);
    if (!places.empty() && places.size() != to_size(size)) {
      fail("the data set has its ", kind.plural,
           " in another order than the model, and they do not each name an element of one tensor. ",
           "Give it the model's order: ", listed_in_quotes(model));
    }
    for (std::size_t i = 0; i < places.size(); ++i) {
      while (to_size(places[i]) != i) {
        swaps_.push_back(static_cast<Index>(i));
        swaps_.push_back(places[i]);
        std::swap(places[i], places[to_size(places[i])]);
      }
    }
  }

  template <class Element>
  void apply(Element* elements) const {
    for (std::size_t i = 0; i < swaps_.size(); i += 2) {
      std::swap(elements[swaps_[i]], elements[swaps_[i + 1]]);
    }
  }

 private:
  std::vector<Index> swaps_;  // pairs of positions
};

inline constexpr std::string_view advice_on_classes =
    "To fit it on other classes, first call model.set_classes({}). To leave room for a class that "
    "the training set lacks, list all of them there, or in the classes of that data set";

// Turns a data set's labels into a model's.
class Relabelling {
 public:
  Relabelling() = default;

  // The labels of a table with no classes are the numbers that its file has.
  LAMINA_LAZY Relabelling(const DataNames& model, const DataNames& data, bool is_table) {
    const NameKind kind{"classes", class_key<>, advice_on_classes};
    places_ = places_by_name(model.classes, data.classes, kind, /*needs_all=*/false);
    if (has_numbered_classes(model)) {
      for (const std::string& name : data.classes) places_.push_back(number_in(name));
    }
    if (!is_table || !data.classes.empty()) return;
    bool has_numbers = false;
    for (const std::string& name : model.classes) {
      Index number = 0;
      has_numbers = has_numbers || read_whole_number(name, number);
    }
    if (has_numbers) by_number_.push_back(NameFinder{model.classes, kind});
  }

  // A label that is no class of the data set, such as the loss's ignore_index, stays as it is.
  LAMINA_LAZY void apply(std::span<std::int64_t> labels) const {
    if (places_.empty() && by_number_.empty()) return;
    for (std::int64_t& label : labels) {
      if (label < 0) continue;
      if (to_size(label) < places_.size()) label = places_[to_size(label)];
      if (!by_number_.empty()) label = class_called(text(label));
    }
  }

 private:
  LAMINA_LAZY static Index number_in(const std::string& name) {
    Index number = 0;
    if (read_whole_number(name, number) && number >= 0) return number;
    fail("the data set has the class ", in_quotes(name),
         ", but the model was fitted on labels that are numbers from 0. ",
         "Name its classes with model.set_classes");
  }

  LAMINA_LAZY Index class_called(const std::string& name) const {
    const Index place = by_number_.front().find(name);
    if (place >= 0) return place;
    fail("the data set has the label ", name,
         ", which is not among the classes that the model was fitted on.\n", advice_on_classes);
  }

  std::vector<Index> places_;
  std::vector<NameFinder>
      by_number_;  // one, if the labels are numbers that name the model's classes
};

// The size of the only tensor among the fields, or else 0.
template <Field... F>
constexpr Index size_if_single(List<F...> /*fields*/) {
  return sizeof...(F) == 1 ? (ShapeOf<F>::size + ...) : 0;
}

template <Field... F>
constexpr bool holds_labels(List<F...> /*fields*/) {
  return sizeof...(F) == 1 && (std::same_as<typename Typed<F>::Element, std::int64_t> && ...);
}

// Changes one sample of a data set with the names `own` to a model's order.
template <concepts::Dataset Data>
class Matching {
  using Targets = FieldsIn<typename Data::Target>;
  static constexpr Index input_size =
      size_if_single(typename Parts<typename Data::Input>::Fields{});
  static constexpr Index target_size = size_if_single(Targets{});

 public:
  Matching() = default;

  Matching(const DataNames& model, const DataNames& own) {
    if constexpr (HasLabelColumns<Data>) {
      const NameKind kind{"label columns", column_key<>,
                          "Load the file with .label = model.label_columns(). To use others on "
                          "purpose, first call model.set_label_columns({})"};
      targets_ = Reordering{model.label_columns, own.label_columns, kind, target_size};
    }
    if constexpr (HasColumns<Data>) {
      const NameKind kind{"columns", column_key<>,
                          "Load the file with .inputs = model.columns(). To use others on "
                          "purpose, first call model.set_columns({})"};
      inputs_ = Reordering{model.columns, own.columns, kind, input_size};
    }
    if constexpr (holds_labels(Targets{})) {
      labels_ = Relabelling{model, own, HasLabelColumns<Data>};
    } else if (own.label_columns.empty()) {
      // The target has an element for each class, such as its probability.
      const NameKind kind{"classes", class_key<>, advice_on_classes};
      targets_ = Reordering{model.classes, own.classes, kind, target_size};
    }
  }

  void operator()([[maybe_unused]] const auto& sample) const {
    if constexpr (input_size > 0) inputs_.apply(sample.input.data());
    if constexpr (target_size > 0) targets_.apply(sample.target.data());
    if constexpr (holds_labels(Targets{})) {
      labels_.apply(std::span<std::int64_t>{sample.target.data(), to_size(target_size)});
    }
  }

 private:
  Reordering inputs_;
  Reordering targets_;
  Relabelling labels_;
};

// A data set, which must outlive it, in the order of the names that `match` was given.
template <concepts::Dataset Data>
class Matched {
 public:
  using Input = typename Data::Input;
  using Target = typename Data::Target;

  explicit Matched(const Data& data) : data_(data) {}

  // Throws if a name is unknown, missing or ambiguous.
  void match([[maybe_unused]] const DataNames& model) {
    if constexpr (HasNames<Data>) matching_ = Matching<Data>{model, names_of_data(data_)};
  }

  const Data& dataset() const { return data_; }
  Index size() const { return static_cast<Index>(data_.size()); }
  void read(const auto& sample) const { SourceReader::read(data_, sample, matching_); }

 private:
  const Data& data_;
  std::conditional_t<HasNames<Data>, Matching<Data>, NoAdjustment> matching_{};
};

}  // namespace detail

/// As `to_tensors(data)`, but with the columns and classes in the model's order, for `predict`,
/// `step` or a loop of your own. Throws if a name does not match, as `evaluate` does.
template <concepts::Scalar Scalar = float, concepts::Dataset Data, concepts::Model M>
auto to_tensors(const Data& data, const M& model) {
  detail::Matched<Data> matched{data};
  matched.match(detail::Access::names(model));
  return to_tensors<Scalar>(matched);
}

}  // namespace lamina::inline LAMINA_ISA
