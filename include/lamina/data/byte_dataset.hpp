#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "lamina/data/dataset.hpp"

namespace lamina::detail {

// Labelled images held as bytes, a quarter of their size as floats. A sample is scaled to [0, 1]
// when it is read.
template <concepts::StaticShape S>
class ByteDataset {
 public:
  using Input = S;
  using Target = Of<std::int64_t, Shape<>>;
  using Images = Batch<S, Cpu, std::uint8_t>;

  ByteDataset(Images images, Labels labels)
      : images_(std::move(images)), labels_(std::move(labels)) {
    check_one_target_each(images_.extent(0), labels_.extent(0));
  }

  Index size() const { return labels_.extent(0); }
  const Images& images() const { return images_; }
  const Labels& labels() const { return labels_; }

  void read(const auto& sample) const {
    using T = typename decltype(sample.input)::Element;
    const auto pixels = images_[sample.index];
    std::transform(pixels.begin(), pixels.end(), sample.input.begin(),
                   [](std::uint8_t pixel) { return static_cast<T>(pixel) / T{255}; });
    sample.target() = labels_(sample.index);
  }

 private:
  Images images_;
  Labels labels_;
};

}  // namespace lamina::detail
