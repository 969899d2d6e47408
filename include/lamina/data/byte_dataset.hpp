#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "lamina/data/dataset.hpp"
#include "lamina/data/shared.hpp"

namespace lamina::inline LAMINA_ISA {

/// Labelled images held as bytes, a quarter of their size as floats. A sample is scaled to [0, 1]
/// when it is read. Copies share the images.
template <concepts::StaticShape S>
class ByteDataset {
 public:
  using Input = S;                     ///< One image.
  using Target = detail::ClassTarget;  ///< Its class, an `Of<std::int64_t, Shape<>>`.
  /// Reading is too quick to gain from a thread.
  static constexpr bool prefetch = false;

  /// Throws if the numbers of images and labels differ.
  ByteDataset(Batch<S, Cpu, std::uint8_t> images, Labels labels,
              std::vector<std::string> classes = {})
      : all_(Contents{std::move(images), std::move(labels), std::move(classes)}) {
    detail::check_one_target_each(all_->images.extent(0), size());
  }

  /// The number of samples.
  Index size() const { return labels().extent(0); }
  /// All the images, with levels from 0 to 255.
  const Batch<S, Cpu, std::uint8_t>& images() const& { return all_->images; }
  Batch<S, Cpu, std::uint8_t> images() const&& { return all_->images; }
  /// The class of each image.
  const Labels& labels() const& { return all_->labels; }
  Labels labels() const&& { return all_->labels; }
  /// The name of each class. It is empty if they have none.
  const std::vector<std::string>& classes() const& { return all_->classes; }
  std::vector<std::string> classes() const&& { return all_->classes; }

  /// Writes out one sample, as `concepts::Dataset` describes.
  void read(const auto& sample) const {
    using T = typename decltype(sample.input)::Element;
    const auto pixels = images()[sample.index];
    std::transform(pixels.begin(), pixels.end(), sample.input.begin(),
                   [](std::uint8_t pixel) { return static_cast<T>(pixel) / T{255}; });
    sample.target() = labels()(sample.index);
  }

 private:
  struct Contents {
    Batch<S, Cpu, std::uint8_t> images;
    Labels labels;
    std::vector<std::string> classes;
  };

  detail::Shared<Contents> all_;
};

/// What `load_mnist`, `load_cifar10` and `load_cifar100` give.
template <concepts::Dataset Data>
struct TrainAndTest {
  Data train;  ///< The training set.
  Data test;   ///< The test set.
};

}  // namespace lamina::inline LAMINA_ISA
