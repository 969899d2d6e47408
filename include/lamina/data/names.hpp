// The names that a data set may give to its columns and classes.
#pragma once

#include <concepts>
#include <string_view>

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

namespace bases {

// The base of a data set that takes its samples from another, and has whichever names that has.
template <class Data>
class NamesOfSource {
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

 protected:
  friend SourceReader;

  explicit NamesOfSource(const Shared<Data>& data) : data_(data) {}

  Shared<Data> data_;
};

}  // namespace bases

// Whether a data set is one of those, which have a `read_adjusted`.
template <class Data>
inline constexpr bool wraps_dataset = false;

struct SourceReader {
  template <class Data>
  static const Data& wrapped(const bases::NamesOfSource<Data>& data) {
    return *data.data_;
  }

  // Reads a sample, and calls adjust(sample) as soon as the innermost data set has written it. So
  // the transforms of an augmented data set see the adjusted sample.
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

struct NoAdjustment {
  void operator()(const auto& /*sample*/) const {}
};

}  // namespace lamina::inline LAMINA_ISA::detail
