#pragma once

#include <algorithm>
#include <array>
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
#include "lamina/io/idx.hpp"
#include "lamina/io/messages.hpp"

namespace lamina {
namespace detail {

using MnistImage = Shape<1, 28, 28>;

struct Mnist {
  ByteDataset<MnistImage> train;
  ByteDataset<MnistImage> test;
};

// One of the four files, such as "train-images" of rank 3.
struct MnistName {
  std::string stem;
  int rank = 0;

  // Unpacked files come first, because they need no zlib. Unpacking on Windows gives the dot.
  LAMINA_COLD std::array<std::string, 4> spellings() const {
    const std::string ending = text("idx", rank, "-ubyte");
    return {text(stem, '-', ending), text(stem, '.', ending), text(stem, '-', ending, ".gz"),
            text(stem, '.', ending, ".gz")};
  }

  // Empty if it is not there. Kaggle puts each file in a folder of the same name.
  LAMINA_COLD std::filesystem::path find_in(const std::filesystem::path& folder,
                                            bool descend = true) const {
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

  LAMINA_COLD IdxFile open_in(const std::filesystem::path& folder) const {
    const std::filesystem::path path = find_in(folder);
    if (path.empty()) fail(path_text(folder), ": it has none of ", listed(spellings()));
    IdxFile file{path};
    if (file.type().name != "u8") file.refuse(text("it holds ", file.type().name, ", not u8"));
    if (std::ssize(file.shape()) != rank) {
      file.refuse(text("it has shape ", file.shape(), ", but ", stem, " needs rank ", rank));
    }
    return file;
  }
};

// The folder itself if it has the files, or else the one where torchvision puts them.
LAMINA_COLD inline std::filesystem::path find_mnist(const std::filesystem::path& folder) {
  check_folder(folder, "MNIST's four files");
  const MnistName images{.stem = "train-images", .rank = 3};
  if (!images.find_in(folder).empty()) return folder;

  std::filesystem::path found;
  for (const char* inner : {"raw", "MNIST/raw", "FashionMNIST/raw", "KMNIST/raw"}) {
    if (images.find_in(folder / inner).empty()) continue;
    if (!found.empty()) {
      fail(path_text(folder), ": it holds more than one data set. Name one, such as ",
           path_text(found), " or ", path_text(folder / inner));
    }
    found = folder / inner;
  }
  return found.empty() ? folder : found;
}

// The images and labels of "train" or "t10k", whose headers agree.
class MnistPart {
 public:
  LAMINA_COLD MnistPart(const std::filesystem::path& folder, const std::string& part)
      : images_(MnistName{.stem = text(part, "-images"), .rank = 3}.open_in(folder)),
        labels_(MnistName{.stem = text(part, "-labels"), .rank = 1}.open_in(folder)) {
    const std::vector<Index>& shape = images_.shape();
    if (shape[1] != 28 || shape[2] != 28) {
      images_.refuse(text("its images are ", shape[1], " by ", shape[2], ", not 28 by 28"));
    }
    if (shape[0] != labels_.shape()[0]) {
      images_.refuse(text("it has ", shape[0], " images, but ", labels_.name(), " has ",
                          labels_.shape()[0], " labels"));
    }
  }

  LAMINA_COLD ByteDataset<MnistImage> read() {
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
  IdxFile images_;
  IdxFile labels_;
};

}  // namespace detail

/// The data sets `train` and `test` of MNIST, or of a set in its format such as Fashion-MNIST, from
/// the folder with its four IDX files. Images have `Shape<1, 28, 28>`; they are held as bytes, and
/// batches have pixels in [0, 1]. Throws if a file is missing or damaged, if the numbers of images
/// and labels differ, or if a file is gzipped and `LAMINA_WITH_ZLIB` is not defined.
LAMINA_COLD inline detail::Mnist load_mnist(const std::filesystem::path& folder) {
  const std::filesystem::path found = detail::find_mnist(folder);
  detail::MnistPart train{found, "train"};
  detail::MnistPart test{found, "t10k"};
  return {.train = train.read(), .test = test.read()};
}

}  // namespace lamina
