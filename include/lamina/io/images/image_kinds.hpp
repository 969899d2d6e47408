// Decides which files in a class's folder are images for `load_image_folder`. Such folders also
// gather notes, labels and the operating system's own files, which must be ignored. An image in an
// unsupported format must not be ignored, since the data set would silently lose a sample.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>

#include "lamina/io/file/input_file.hpp"
#include "lamina/io/file/text_file.hpp"
#include "lamina/io/images/image_header.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Returns whether a file seems to be text: it starts with a UTF-16 byte-order mark, or its first
// 512 bytes include no control character below the tab. An empty file counts as text.
LAMINA_LAZY bool starts_as_text(const std::filesystem::path& path) {
  std::string start(512, '\0');
  start.resize(InputFile{path}.read_up_to(start.data(), start.size()));
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) return true;
  return std::none_of(start.begin(), start.end(),
                      [](char byte) { return static_cast<unsigned char>(byte) < '\t'; });
}

// Returns true for an image that can be read, and false for a file to ignore. Throws for an image
// in another format. No list has every image format, so it also throws for a binary file of an
// unknown kind.
LAMINA_LAZY bool is_image_sample(const std::filesystem::path& path) {
  const std::string extension = normalized_name(path_text(path.extension()));
  if (is_one_of(extension, {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".dib", ".gif",
                            ".tga", ".pgm", ".ppm", ".pnm"})) {
    return true;
  }
  if (is_one_of(extension, {".txt", ".csv", ".json", ".xml",  ".ini", ".db",      ".lnk",
                            ".xmp", ".pdf", ".doc",  ".docx", ".odt", ".xls",     ".xlsx",
                            ".ods", ".mat", ".npy",  ".npz",  ".pkl", ".parquet", ".cache"})) {
    return false;
  }
  // These formats are recognised by their extension alone, because their content may look like
  // text. Some are text, such as SVG, and any file may have been replaced by a Git LFS pointer.
  const bool is_image = is_one_of(
      extension, {".avif", ".heic", ".heif", ".hif", ".webp", ".tif", ".tiff", ".jxl", ".jp2",
                  ".j2k",  ".apng", ".ico",  ".psd", ".pcx",  ".qoi", ".dds",  ".exr", ".hdr",
                  ".dcm",  ".fits", ".raw",  ".dng", ".cr2",  ".cr3", ".nef",  ".arw", ".pbm",
                  ".pam",  ".pfm",  ".svg",  ".eps", ".xbm",  ".xpm"});
  if (!is_image && starts_as_text(path)) return false;
  fail(path_text(path), ": it may be a sample, but only files named as ", image_formats,
       " images are read. Convert it, rename it or remove it");
}

}  // namespace lamina::inline LAMINA_ISA::detail
