// Defines `load_image_folder`, which reads a folder that has a subfolder of images for each class,
// as torchvision's ImageFolder does.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <system_error>
#include <vector>

#include "lamina/data/dataset.hpp"
#include "lamina/data/shared.hpp"
#include "lamina/io/class_numbers.hpp"
#include "lamina/io/file/folder.hpp"
#include "lamina/io/images/image_file.hpp"
#include "lamina/io/images/image_kinds.hpp"

namespace lamina::inline LAMINA_ISA {

/// Holds the options of `load_image_folder`.
struct ImageFolderOptions {
  /// These are the names of the classes, in order. By default they are the subfolders' names,
  /// sorted.
  std::vector<std::string> classes{};
  /// Says how each image is fitted to the sample's shape.
  ResizeOptions resize{};
};

namespace detail {

// Lists the image files under a folder, with the class of each. It opens no image.
class ImageList {
 public:
  LAMINA_LAZY ImageList(const std::filesystem::path& root,
                        const std::vector<std::string>& given_classes);

  Index size() const { return std::ssize(images_); }
  const std::vector<std::string>& classes() const { return classes_; }
  std::filesystem::path path(Index index) const { return at(index).path; }
  Index label(Index index) const { return at(index).label; }

 private:
  struct LabelledPath {
    // A string is smaller than a std::filesystem::path, which also stores each of its components.
    std::filesystem::path::string_type path;
    Index label = 0;
  };
  using Entries = std::map<std::string, std::filesystem::directory_entry>;

  const LabelledPath& at(Index index) const {
    if (index < 0 || index >= size()) fail("a folder of ", size(), " has no image ", index);
    return images_[to_size(index)];
  }

  // Returns a folder's entries, without hidden ones and those that macOS and Synology add. They are
  // sorted by the bytes of their names, since a file system may list them in any order.
  LAMINA_LAZY static Entries visible_entries(const std::filesystem::path& folder) {
    Entries entries;
    std::error_code error;
    for (std::filesystem::directory_iterator entry{folder, error}, end; !error && entry != end;
         entry.increment(error)) {
      const std::string name = path_text(entry->path().filename());
      if (name.starts_with('.') || name == "__MACOSX" || name == "@eaDir") continue;
      entries.emplace(name, *entry);
    }
    if (error) fail(path_text(folder), ": cannot list it: ", error.message());
    return entries;
  }

  // Throws if the entry cannot be examined. Ignoring a broken link could silently drop a whole
  // class.
  LAMINA_LAZY static bool is_folder(const std::filesystem::directory_entry& entry) {
    std::error_code error;
    const bool found = entry.is_directory(error);
    if (error) fail(path_text(entry), ": cannot open it: ", error.message());
    return found;
  }

  // Adds the images in a class's folder, and in all the folders below it.
  LAMINA_LAZY void add(const std::filesystem::path& folder, Index label, int depth) {
    constexpr int max_depth = 16;
    if (depth > max_depth)
      fail(path_text(folder), ": folders nest too deeply, or links form a loop");
    for (const auto& [name, entry] : visible_entries(folder)) {
      if (is_folder(entry)) {
        add(entry, label, depth + 1);
      } else if (is_image_sample(entry)) {
        images_.push_back({entry.path().native(), label});
      }
    }
  }

  std::vector<std::string> classes_;
  std::vector<LabelledPath> images_;
};

LAMINA_LAZY ImageList::ImageList(const std::filesystem::path& root,
                                 const std::vector<std::string>& given_classes)
    : classes_(given_classes) {
  check_folder(root, "a folder of images for each class");
  const ClassNumbers numbers = class_numbers(given_classes, path_text(root));
  for (const auto& [name, entry] : visible_entries(root)) {
    if (!is_folder(entry)) continue;
    const auto found = numbers.find(name);
    if (!given_classes.empty() && found == numbers.end()) {
      fail(path_text(entry), ": it is not among the classes ", listed_in_quotes(given_classes));
    }
    const std::size_t before = images_.size();
    add(entry, given_classes.empty() ? std::ssize(classes_) : found->second, 0);
    if (!given_classes.empty()) continue;
    if (images_.size() == before) fail(path_text(entry), ": it has no images");
    classes_.push_back(name);
  }
  if (images_.empty()) fail(path_text(root), ": it has no folder with images");
}

}  // namespace detail

/// This is the data set that `load_image_folder` returns. Copies of it share the list of files.
template <concepts::StaticShape S>
class ImageFolder {
 public:
  /// A sample's input is one image.
  using Input = S;
  /// A sample's target is its class, an `Of<std::int64_t, Shape<>>`.
  using Target = detail::ClassTarget;

  /// Returns the number of samples.
  Index size() const { return list_->size(); }
  /// Returns the name of each class.
  const std::vector<std::string>& classes() const& { return list_->classes(); }
  std::vector<std::string> classes() const&& { return list_->classes(); }
  /// Returns the path of a sample's file. Throws if the index is out of range.
  std::filesystem::path path(Index index) const { return list_->path(index); }
  /// Returns a sample's class. Throws if the index is out of range.
  Index label(Index index) const { return list_->label(index); }

  /// Decodes one sample, as `concepts::Dataset` describes. Throws as `load_image` does.
  void read(const auto& sample) const {
    detail::read_image(path(sample.index), S::extents, resize_, sample.input.data());
    sample.target() = label(sample.index);
  }

 private:
  friend detail::DatasetMaker;

  ImageFolder(const std::filesystem::path& root, const ImageFolderOptions& options)
      : list_(detail::ImageList{root, options.classes}), resize_(options.resize) {}

  detail::SharedValue<detail::ImageList> list_;
  ResizeOptions resize_;
};

/// Returns a data set of the images in `folder`, which has a subfolder for each class. A file is
/// decoded, as by `load_image`, each time that its sample is read. Throws if a folder cannot be
/// listed, has no images, is not among the classes, or has a file that may be an image in a format
/// that cannot be read.
template <concepts::StaticShape S>
ImageFolder<S> load_image_folder(const std::filesystem::path& folder,
                                 const ImageFolderOptions& options = {}) {
  detail::check_image_request<S>(folder, options.resize);
  return detail::DatasetMaker::make<ImageFolder<S>>(folder, options);
}

}  // namespace lamina::inline LAMINA_ISA
