// Defines `ByteDataset`, the in-memory data set that the MNIST and CIFAR loaders return.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "lamina/data/dataset.hpp"
#include "lamina/data/shared.hpp"

namespace lamina::inline LAMINA_ISA {

/// `ByteDataset` is a data set of labelled images whose pixels are stored as bytes, which takes a
/// quarter of the memory of floats. Pixels are scaled to [0, 1] when a sample is read. Copies of
/// the data set share the images.
template <concepts::StaticShape S>
class ByteDataset {
 public:
  using Input = S;                     ///< An input is one image.
  using Target = detail::ClassTarget;  ///< A target is an `Of<std::int64_t, Shape<>>`.
  /// Samples are read too quickly for a prefetch thread to help.
  static constexpr bool prefetch = false;

  /// Takes the images, their labels and optionally the classes' names. Throws if the numbers of
  /// images and labels differ.
  ByteDataset(Batch<S, Cpu, std::uint8_t> images, Labels labels,
              std::vector<std::string> classes = {})
      : contents_(Contents{std::move(images), std::move(labels), std::move(classes)}) {
    detail::check_one_target_each(contents_->images.extent(0), size());
  }

  /// Returns the number of samples.
  Index size() const { return labels().extent(0); }
  /// Returns all the images, with pixel values from 0 to 255.
  const Batch<S, Cpu, std::uint8_t>& images() const& { return contents_->images; }
  Batch<S, Cpu, std::uint8_t> images() const&& { return contents_->images; }
  /// Returns the class index of each image.
  const Labels& labels() const& { return contents_->labels; }
  Labels labels() const&& { return contents_->labels; }
  /// Returns the name of each class, or an empty vector if the classes have no names.
  const std::vector<std::string>& classes() const& { return contents_->classes; }
  std::vector<std::string> classes() const&& { return contents_->classes; }

  /// Writes sample number `sample.index` to the views `sample.input` and `sample.target`.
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

  detail::SharedValue<Contents> contents_;
};

/// `TrainAndTest` is the pair of data sets that `load_mnist`, `load_cifar10` and `load_cifar100`
/// return.
template <concepts::Dataset Data>
struct TrainAndTest {
  Data train;  ///< This is the training set.
  Data test;   ///< This is the test set.
};

}  // namespace lamina::inline LAMINA_ISA
