// Any data set as plain numbers, so that the code which fingerprints it is compiled only once.
#pragma once

#include <concepts>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "lamina/data/dataset.hpp"
#include "lamina/train/matching.hpp"

namespace lamina::inline LAMINA_ISA {

template <concepts::StaticShape S>
class ImageFolder;

namespace detail {

// One of a sample's inputs or targets.
struct SampleTensor {
  bool is_target = false;
  bool is_integer = false;
  std::vector<double> values{};
};

struct SampleFile {
  std::filesystem::path path;
  std::string_view class_name;
};

struct SampleSource {
  Index size = 0;
  bool is_in_memory = false;
  // It reads as an evaluation does, with a seed and an epoch of 0, and reuses the tensors' memory.
  std::function<void(Index, std::vector<SampleTensor>&)> read{};
  // It is empty unless the samples come from an image folder.
  std::function<SampleFile(Index)> file{};
};

inline std::function<SampleFile(Index)> files_of(const auto& /*data*/) { return {}; }

template <concepts::StaticShape S>
std::function<SampleFile(Index)> files_of(const ImageFolder<S>& data) {
  return [&data](Index index) {
    return SampleFile{data.path(index), data.classes()[to_size(data.label(index))]};
  };
}

template <class Data>
  requires wraps_dataset<Data>
std::function<SampleFile(Index)> files_of(const Data& data) {
  auto inner = files_of(SourceReader::wrapped(data));
  if constexpr (requires { data.indices(); }) {
    if (inner) return [&data, inner](Index index) { return inner(data.indices()[to_size(index)]); };
  }
  return inner;
}

template <class Element>
void copy_to(SampleTensor& tensor, const Element* elements, Index size, bool is_target) {
  tensor.is_target = is_target;
  tensor.is_integer = std::integral<Element>;
  tensor.values.resize(to_size(size));
  for (Index i = 0; i < size; ++i) tensor.values[to_size(i)] = static_cast<double>(elements[i]);
}

// It reads the data set, which must outlive it, in the order of a model's names. If they do not
// match, a read throws.
template <concepts::Scalar T, concepts::Dataset Data>
SampleSource source_of(const Data& data, const DataNames& names = {}) {
  const auto read = [names, matched = Matched<Data>{data}, is_matched = false,
                     batch = BatcherFor<Data, T>{1}](Index index,
                                                     std::vector<SampleTensor>& tensors) mutable {
    if (!is_matched) matched.match(names);
    is_matched = true;
    batch.gather(matched, std::span{&index, 1});
    std::size_t count = 0;
    const auto copy = [&](const auto& views, bool is_target) {
      unpack(views, [&](const auto&... each) {
        if (tensors.size() < count + sizeof...(each)) tensors.resize(count + sizeof...(each));
        (copy_to(tensors[count++], each.data(), each.size(), is_target), ...);
      });
    };
    copy(batch.inputs(), false);
    copy(batch.targets(), true);
  };
  return {.size = static_cast<Index>(data.size()),
          .is_in_memory = !prefetches<Data>,
          .read = read,
          .file = files_of(data)};
}

}  // namespace detail
}  // namespace lamina::inline LAMINA_ISA
