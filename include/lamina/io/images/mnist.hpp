// Defines `load_mnist`, which reads MNIST and the data sets in its format. Such a set is four IDX
// files:
// the images and the labels of the training set ("train") and of the test set ("t10k").
#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "lamina/core/error.hpp"
#include "lamina/core/tensor.hpp"
#include "lamina/data/byte_dataset.hpp"
#include "lamina/io/file/folder.hpp"
#include "lamina/io/images/idx.hpp"
#include "lamina/io/messages.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

using MnistImage = Shape<1, 28, 28>;

// Returns the data set with each image centred on a black image of shape S, and repeated in every
// channel. If a margin is odd, the extra pixel goes at the bottom or on the right.
template <concepts::StaticShape S>
ByteDataset<S> padded_to_shape(const ByteDataset<MnistImage>& data) {
  constexpr Index side = 28;
  if constexpr (std::same_as<S, MnistImage>) {
    return data;
  } else {
    Batch<S, Cpu, std::uint8_t> images(data.size());
    const Index height = images.extent(2);
    const Index width = images.extent(3);
    const Index corner = (height - side) / 2 * width + (width - side) / 2;
    for (Index plane = 0; plane < data.size() * images.extent(1); ++plane) {
      const std::uint8_t* from = data.images()[plane / images.extent(1)].data();
      std::uint8_t* to = images.data() + plane * height * width + corner;
      for (Index row = 0; row < side; ++row) std::copy_n(from + row * side, side, to + row * width);
    }
    return ByteDataset<S>{std::move(images), data.labels()};
  }
}

// Finds one of the four files. For example, the stem "train-images" and rank 3 stand for
// train-images-idx3-ubyte.
LAMINA_LAZY struct MnistFileName {
  std::string stem;
  int rank = 0;

  // Returns the names that the file may have. Unpacked files come first, because they need no zlib.
  // Unpacking on Windows gives a dot before "idx".
  std::array<std::string, 4> spellings() const {
    const std::string ending = text("idx", rank, "-ubyte");
    return {text(stem, '-', ending), text(stem, '.', ending), text(stem, '-', ending, ".gz"),
            text(stem, '.', ending, ".gz")};
  }

  // Returns the file's path, or an empty path if it is not there. Kaggle puts each file inside a
  // folder of the same name, so the search goes down one level.
  std::filesystem::path find_in(const std::filesystem::path& folder, bool descend = true) const {
    std::error_code ignored;
    for (const std::string& name : spellings()) {
      std::filesystem::path path = folder / name;
      if (std::filesystem::is_directory(path, ignored)) {
        path = descend ? find_in(path, false) : std::filesystem::path{};
      }
      if (std::filesystem::exists(path, ignored)) return path;
    }
    return {};
  }

  IdxFile<> open_in(const std::filesystem::path& folder) const {
    const std::filesystem::path path = find_in(folder);
    if (path.empty()) {
      const std::array<std::string, 4> names = spellings();
      fail(path_text(folder), ": it has none of ", names[0], ", ", names[1], ", ", names[2], ", ",
           names[3]);
    }
    IdxFile<> file{path};
    if (file.type().name != "u8") file.refuse(text("it holds ", file.type().name, ", not u8"));
    if (std::ssize(file.shape()) != rank) {
      file.refuse(text("it has shape ", file.shape(), ", but ", stem, " needs rank ", rank));
    }
    return file;
  }
};

// Returns `folder` itself if it has the files, or else the subfolder where torchvision puts them.
// Throws if several such subfolders have a data set.
LAMINA_LAZY std::filesystem::path find_mnist(const std::filesystem::path& folder) {
  check_folder(folder, "MNIST's four files");
  const MnistFileName<> images{.stem = "train-images", .rank = 3};
  if (!images.find_in(folder).empty()) return folder;

  std::filesystem::path found;
  for (const char* subfolder : {"raw", "MNIST/raw", "FashionMNIST/raw", "KMNIST/raw"}) {
    if (images.find_in(folder / subfolder).empty()) continue;
    if (!found.empty()) {
      fail(path_text(folder), ": it holds more than one data set. Name one, such as ",
           path_text(found), " or ", path_text(folder / subfolder));
    }
    found = folder / subfolder;
  }
  return found.empty() ? folder : found;
}

// Opens the images and the labels of "train" or "t10k", and checks that their headers agree.
LAMINA_LAZY class MnistSplit {
 public:
  MnistSplit(const std::filesystem::path& folder, const std::string& split)
      : images_(MnistFileName<>{.stem = text(split, "-images"), .rank = 3}.open_in(folder)),
        labels_(MnistFileName<>{.stem = text(split, "-labels"), .rank = 1}.open_in(folder)) {
    const std::vector<Index>& shape = images_.shape();
    if (shape[1] != 28 || shape[2] != 28) {
      images_.refuse(text("its images are ", shape[1], " by ", shape[2], ", not 28 by 28"));
    }
    if (shape[0] != labels_.shape()[0]) {
      images_.refuse(text("it has ", shape[0], " images, but ", labels_.name(), " has ",
                          labels_.shape()[0], " labels"));
    }
  }

  ByteDataset<MnistImage> read() {
    const Index count = images_.shape()[0];
    Batch<MnistImage, Cpu, std::uint8_t> images(count);
    images_.read(images.data());
    Batch<Shape<>, Cpu, std::uint8_t> label_bytes(count);
    labels_.read(label_bytes.data());
    Labels labels(count);
    std::copy(label_bytes.begin(), label_bytes.end(), labels.begin());
    return ByteDataset<MnistImage>{std::move(images), std::move(labels)};
  }

 private:
  IdxFile<> images_;
  IdxFile<> labels_;
};

// Reads both sets. All four headers are checked before any image is read.
LAMINA_LAZY TrainAndTest<ByteDataset<MnistImage>> read_mnist(const std::filesystem::path& folder) {
  const std::filesystem::path found = find_mnist(folder);
  MnistSplit<> train{found, "train"};
  MnistSplit<> test{found, "t10k"};
  return {.train = train.read(), .test = test.read()};
}

}  // namespace detail

/// Returns the data sets `train` and `test` of MNIST, or of a set in its format such as
/// Fashion-MNIST, from the folder with its four IDX files. Images are held as bytes, and batches
/// have pixels in [0, 1]. With a larger shape, such as CIFAR's, each image gets a black border and
/// is repeated in every channel. Throws if a file is missing or damaged, if the numbers of images
/// and labels differ, or if a file is gzipped and `LAMINA_WITH_ZLIB` is not defined.
template <concepts::StaticShape S = Shape<1, 28, 28>>
TrainAndTest<ByteDataset<S>> load_mnist(const std::filesystem::path& folder) {
  static_assert(S::rank == 3 && S::extents[1] >= 28 && S::extents[2] >= 28,
                "load_mnist needs a shape of (channels, height, width), of 28 by 28 or more");
  const auto [train, test] = detail::read_mnist(folder);
  return TrainAndTest<ByteDataset<S>>{detail::padded_to_shape<S>(train),
                                      detail::padded_to_shape<S>(test)};
}

}  // namespace lamina::inline LAMINA_ISA
