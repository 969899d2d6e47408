// Defines `Record`, the content of a checkpoint in memory, and the serialisation of C++ values to
// and from it.
//
// A type takes part by listing its members in a function, which serves for saving and restoring:
//
//   void fields(auto&& keep) { keep("best", best_); keep("wait", wait_); }
//
// `keep` is a `RecordWriter` or a `RecordReader`. Tensors are stored as tensors. Every other value
// becomes a "note", a string under a key that is the path of names to it, such as "state/best". The
// notes are saved as the metadata of a safetensors file.
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "lamina/core/access.hpp"
#include "lamina/core/platform/from_chars.hpp"
#include "lamina/io/safetensors/safetensors_writer.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// The names of tensors that are not the model's weights start with this. `load` ignores them, so it
// can read the weights from a checkpoint.
inline constexpr std::string_view record_prefix = "checkpoint/";

struct Record {
  Metadata notes;
  std::vector<NamedTensor> tensors;
};

struct IgnoreFields {
  void operator()(std::string_view /*name*/, const auto& /*value*/) const {}
};

// Accepts a type whose `fields(keep)` calls `keep(name, member)` for each member to be saved.
template <class T>
concept HasFields = requires(T& value) { PartAccess::fields(value, IgnoreFields{}); };

template <class T>
concept NumberOrEnum = std::is_arithmetic_v<T> || std::is_enum_v<T>;

template <class T>
concept Sequence = requires(T& list) {
  list.begin();
  typename T::value_type;
};

template <class T>
concept Optional = std::same_as<T, std::optional<typename T::value_type>>;

// Returns a value as the text of a note, such as "0.5", "true", "none" or "[1, 2]". A number is
// written so that it reads back exactly.
template <class T>
std::string to_note_text(const T& value) {
  if constexpr (std::same_as<T, bool>) {
    return value ? "true" : "false";
  } else if constexpr (std::is_enum_v<T>) {
    return text(static_cast<Index>(value));
  } else if constexpr (NumberOrEnum<T>) {
    return text(+value);
  } else if constexpr (std::convertible_to<T, std::string_view>) {
    return std::string{value};
  } else if constexpr (Optional<T>) {
    return value ? to_note_text(*value) : "none";
  } else {
    std::string list;
    for (const typename T::value_type& item : value)
      list += text(list.empty() ? "" : ", ", to_note_text(item));
    return text('[', list, ']');
  }
}

// Parses the text of a note into `value`. Returns false if the text is not a value of that type.
template <class T>
bool parse_note_text(std::string_view encoded, T& value) {
  if constexpr (std::same_as<T, bool>) {
    value = encoded == "true";
    return value || encoded == "false";
  } else if constexpr (std::is_enum_v<T>) {
    Index number = 0;
    const bool parsed = parse_note_text(encoded, number);
    value = static_cast<T>(number);
    return parsed;
  } else if constexpr (NumberOrEnum<T>) {
    const char* end = encoded.data() + encoded.size();
    const auto result = read_number(encoded.data(), end, value);
    return result.ec == std::errc{} && result.ptr == end;
  } else if constexpr (std::same_as<T, std::string>) {
    value = encoded;
    return true;
  } else if constexpr (Optional<T>) {
    value.reset();
    return encoded == "none" || parse_note_text(encoded, value.emplace());
  } else {
    if (!encoded.starts_with('[') || !encoded.ends_with(']')) return false;
    encoded = encoded.substr(1, encoded.size() - 2);
    const auto count =
        encoded.empty() ? 0 : to_size(std::count(encoded.begin(), encoded.end(), ',') + 1);
    if constexpr (requires { value.resize(count); }) value.resize(count);
    if (value.size() != count) return false;
    for (std::size_t i = 0; i < count; ++i) {
      typename T::value_type item{};
      const std::size_t length = (std::min)(encoded.find(", "), encoded.size());
      if (!parse_note_text(encoded.substr(0, length), item)) return false;
      value[i] = item;
      encoded.remove_prefix((std::min)(length + 2, encoded.size()));
    }
    return true;
  }
}

// Accepts a list of anything but numbers or enumerators. Such a list is stored as one note for its
// length, and then each item under its index, as in "name/0" and "name/1".
template <class T>
concept NestedList = Sequence<T> && !NumberOrEnum<typename T::value_type>;

// Saves each value that it is called with to `record`, under `prefix` followed by the name.
struct RecordWriter {
  Record& record;
  std::string prefix{};

  template <class T>
  void operator()(std::string_view name, const T& value) const {
    const std::string key = text(prefix, name);
    if constexpr (std::same_as<T, std::vector<NamedTensor>>) {
      for (const NamedTensor& tensor : value) {
        record.tensors.emplace_back(tensor).name = text(record_prefix, key, '/', tensor.name);
      }
    } else if constexpr (HasFields<T>) {
      // `fields` is not const because it also serves for restoring. This call only reads the value.
      PartAccess::fields(const_cast<T&>(value), RecordWriter{record, key + '/'});
    } else if constexpr (NestedList<T>) {
      record.notes[key] = text(value.size());
      for (std::size_t i = 0; i < value.size(); ++i) (*this)(text(name, '/', i), value[i]);
    } else {
      record.notes[key] = to_note_text(value);
    }
  }
};

// Restores each value that it is called with from `record`. A value that has no note is left as it
// is, so that a new release can add a field and still read older checkpoints.
struct RecordReader {
  const Record& record;
  std::string prefix{};

  template <class T>
  void operator()(std::string_view name, T& value) const {
    const std::string key = text(prefix, name);
    if constexpr (std::same_as<T, std::vector<NamedTensor>>) {
      value = tensors_under(text(record_prefix, key, '/'));
    } else if constexpr (HasFields<T>) {
      PartAccess::fields(value, RecordReader{record, key + '/'});
    } else if constexpr (NestedList<T>) {
      std::size_t count = value.size();
      (*this)(name, count);
      if constexpr (requires { value.resize(count); }) {
        value.resize((std::min)(count, record.notes.size()));
      }
      for (std::size_t i = 0; i < value.size(); ++i) (*this)(text(name, '/', i), value[i]);
    } else if (const auto note = record.notes.find(key); note != record.notes.end()) {
      if (!parse_note_text(note->second, value)) {
        fail("its ", key, " is ", in_quotes(note->second), ", which is not of this program's type");
      }
    }
  }

  // Returns copies of the tensors whose names have this prefix, with the prefix removed.
  LAMINA_LAZY std::vector<NamedTensor> tensors_under(std::string_view name_prefix) const {
    std::vector<NamedTensor> found;
    for (const NamedTensor& tensor : record.tensors) {
      if (tensor.name.starts_with(name_prefix))
        found.emplace_back(tensor).name.erase(0, name_prefix.size());
    }
    return found;
  }
};

// Replaces the record on every rank of a distributed run with that of rank 0. `broadcast` is called
// with a string or a span of bytes, and must overwrite it with rank 0's.
void broadcast_record(Record& record, const auto& broadcast) {
  const auto broadcast_value = [&](auto& value) {
    std::string encoded = to_note_text(value);
    broadcast(encoded);
    parse_note_text(encoded, value);
  };
  std::vector<std::pair<std::string, std::string>> notes{record.notes.begin(), record.notes.end()};
  std::array counts{notes.size(), record.tensors.size()};
  broadcast_value(counts);
  notes.resize(counts[0]);
  record.tensors.resize(counts[1]);
  for (auto& [key, value] : notes) {
    broadcast_value(key);
    broadcast_value(value);
  }
  record.notes = {notes.begin(), notes.end()};
  for (NamedTensor& tensor : record.tensors) {
    std::size_t bytes = tensor.values.bytes();
    broadcast_value(tensor.name);
    broadcast_value(tensor.type);
    broadcast_value(tensor.shape);
    broadcast_value(bytes);
    tensor.values.reserve(bytes);
    broadcast(std::span{tensor.values.data(), bytes});
  }
}

}  // namespace lamina::inline LAMINA_ISA::detail
