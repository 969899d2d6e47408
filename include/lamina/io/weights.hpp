// A model's parameters and buffers as a safetensors file, which is PyTorch's state_dict.
#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <set>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "lamina/core/error.hpp"
#include "lamina/core/storage.hpp"
#include "lamina/io/messages.hpp"
#include "lamina/io/safetensors_reader.hpp"
#include "lamina/io/safetensors_writer.hpp"
#include "lamina/model/concept.hpp"
#include "lamina/model/state.hpp"

namespace lamina {
namespace detail {

// A tensor for each entry, with room for its values.
LAMINA_COLD inline std::vector<NamedTensor> tensors_for(std::span<const Entry> entries) {
  std::vector<NamedTensor> tensors;
  tensors.reserve(entries.size());
  for (const Entry& entry : entries) {
    tensors.push_back({.name = entry.name,
                       .type = entry.type,
                       .shape = {entry.shape().begin(), entry.shape().end()},
                       .values = Storage<Cpu>{entry.bytes()}});
  }
  return tensors;
}

// Why a stored tensor cannot be an entry's values, or nothing if it can. A counter may be real,
// because people convert a whole state_dict to 16 bits.
LAMINA_COLD inline std::string misfit(const StoredTensor& stored, const Entry& entry) {
  const auto differ = [&](const std::string& in_file, const std::string& in_model) {
    return text(in_quotes(entry.name), " has ", in_file, " in the file, but ", in_model,
                " in the model");
  };
  const std::span<const Index> shape = entry.shape();
  if (!std::equal(shape.begin(), shape.end(), stored.shape.begin(), stored.shape.end())) {
    return differ(text("shape ", stored.shape), text(shape));
  }
  const StoredType type = stored_type(stored.dtype);
  if (type.is_real() || widens(type, entry.type)) return {};
  return differ("type " + in_quotes(stored.dtype), in_quotes(stored_type(entry.type).name));
}

// Throws one error with every difference in names, shapes and types.
LAMINA_COLD inline void check_weights(const SafeTensorsReader& file,
                                      std::span<const Entry> entries) {
  std::set<std::string> expected;
  std::vector<std::string> missing;
  std::vector<std::string> misfits;
  for (const Entry& entry : entries) {
    expected.insert(entry.name);
    const StoredTensor* stored = file.find(entry.name);
    if (stored == nullptr) {
      missing.push_back(in_quotes(entry.name));
    } else if (const std::string cause = misfit(*stored, entry); !cause.empty()) {
      misfits.push_back(cause);
    }
  }
  std::vector<std::string> unexpected;
  for (const auto& [name, stored] : file.tensors()) {
    if (!expected.contains(name)) unexpected.push_back(in_quotes(name));
  }

  std::string report;
  if (!missing.empty()) report += "\n  missing from the file: " + listed(missing);
  if (!unexpected.empty()) report += "\n  not in the model: " + listed(unexpected);
  if (!misfits.empty()) report += "\n  " + listed(misfits, "\n  ");
  if (!report.empty()) fail(file.name(), ": it does not fit the model:", report);
}

// The values of each entry, in its type. Everything that can be wrong with a file is found here.
LAMINA_COLD inline std::vector<NamedTensor> read_weights(const std::filesystem::path& path,
                                                         std::span<const Entry> entries) {
  const SafeTensorsReader file{path};
  check_weights(file, entries);
  std::vector<NamedTensor> tensors = tensors_for(entries);
  for (NamedTensor& tensor : tensors) file.read(tensor.name, tensor.type, tensor.values.data());
  return tensors;
}

}  // namespace detail

/// Writes the model's parameters and buffers as safetensors, with PyTorch's names and a checksum.
/// Whatever happens, `path` holds its old content or the whole new one. Throws if the file cannot
/// be written.
template <concepts::Model M>
LAMINA_COLD void save(const M& model, const std::filesystem::path& path) {
  const std::vector<detail::Entry>& entries = detail::Access::entries(model);
  std::vector<detail::NamedTensor> tensors = detail::tensors_for(entries);
  for (std::size_t i = 0; i < entries.size(); ++i) {
    detail::Access::state(model).read(entries[i], tensors[i].values.data());
  }
  detail::write_safetensors(path, tensors);
}

/// Replaces the model's parameters and buffers with those of a safetensors file from Lamina or
/// PyTorch, converting F16, BF16, F32 and F64 to the model's scalar. Throws, and leaves the model
/// as it was, if the file is damaged, if a name, shape or type differs, or if a value overflows.
template <concepts::Model M>
LAMINA_COLD void load(M& model, const std::filesystem::path& path) {
  static_assert(!std::is_const_v<M>, "load needs a model that is not const");
  if constexpr (!std::is_const_v<M>) {
    const std::vector<detail::Entry>& entries = detail::Access::entries(model);
    const std::vector<detail::NamedTensor> tensors = detail::read_weights(path, entries);
    for (std::size_t i = 0; i < entries.size(); ++i) {
      detail::Access::state(model).write(entries[i], tensors[i].values.data());
    }
  }
}

}  // namespace lamina
