// Provides support for data sets that name their columns or classes, and for data sets that wrap
// another.
//
// A data set may have `columns()`, `classes()` and `label_columns()`, which return the names of its
// input features, of its classes and of the table columns that its targets come from. Training uses
// them to reorder a sample's columns and classes into the order that the model knows. A wrapper,
// such as a subset or an augmented data set, must pass on both the names and that reordering.
#pragma once

#include <concepts>
#include <string_view>

#include "lamina/data/lengths.hpp"
#include "lamina/data/shared.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <class List>
concept ListOfNames = requires(const List& list) {
  { *list.begin() } -> std::convertible_to<std::string_view>;
};

template <class Data>
concept HasColumns = requires(const Data& data) {
  { data.columns() } -> ListOfNames;
};

template <class Data>
concept HasClasses = requires(const Data& data) {
  { data.classes() } -> ListOfNames;
};

template <class Data>
concept HasLabelColumns = requires(const Data& data) {
  { data.label_columns() } -> ListOfNames;
};

template <class Data>
concept HasNames = HasColumns<Data> || HasClasses<Data> || HasLabelColumns<Data>;

struct SourceReader;

// A public class's base goes in this namespace, so that argument-dependent lookup on that class
// does not search all of `lamina::detail`.
namespace bases {

// `DatasetWrapper` is the base class of a data set that wraps another. It holds the wrapped data
// set, and forwards whichever lists of names and pad values that one has. A temporary returns
// copies, so that they cannot dangle.
template <class Data>
class DatasetWrapper {
 public:
  decltype(auto) columns() const&
    requires HasColumns<Data>
  {
    return data_->columns();
  }
  auto columns() const&&
    requires HasColumns<Data>
  {
    return data_->columns();
  }
  decltype(auto) classes() const&
    requires HasClasses<Data>
  {
    return data_->classes();
  }
  auto classes() const&&
    requires HasClasses<Data>
  {
    return data_->classes();
  }
  decltype(auto) label_columns() const&
    requires HasLabelColumns<Data>
  {
    return data_->label_columns();
  }
  auto label_columns() const&&
    requires HasLabelColumns<Data>
  {
    return data_->label_columns();
  }
  PadValues pad_values() const
    requires HasPadValues<Data>
  {
    return data_->pad_values();
  }

 protected:
  friend SourceReader;

  explicit DatasetWrapper(const SharedValue<Data>& data) : data_(data) {}

  SharedValue<Data> data_;
};

}  // namespace bases

// `wraps_dataset` is specialised to true for each wrapper. A wrapper derives from `DatasetWrapper`,
// and has a private `read_adjusted(sample, adjust)` for `SourceReader` to call.
template <class Data>
inline constexpr bool wraps_dataset = false;

// Gives the library access to the data set inside a wrapper.
struct SourceReader {
  template <class Data>
  static const Data& wrapped(const bases::DatasetWrapper<Data>& data) {
    return *data.data_;
  }

  // Reads a sample, and calls `adjust(sample)` as soon as the innermost data set has written it.
  // The transforms of an augmented data set therefore see the adjusted sample.
  template <class Data, class Sample>
  static void read(const Data& data, const Sample& sample, const auto& adjust) {
    if constexpr (wraps_dataset<Data>) {
      data.read_adjusted(sample, adjust);
    } else {
      data.read(Sample(sample));
      adjust(sample);
    }
  }
};

// `NoAdjustment` is the `adjust` function for an ordinary read, which leaves the sample as it is.
struct NoAdjustment {
  void operator()(const auto& /*sample*/) const {}
};

}  // namespace lamina::inline LAMINA_ISA::detail
