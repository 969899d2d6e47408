// Tells the samples in a class's folder from the other files that gather there.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>

#include "lamina/io/file/input_file.hpp"
#include "lamina/io/file/text_file.hpp"
#include "lamina/io/images/image_header.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// Whether the file is empty, or starts with a byte-order mark of UTF-16 or with no control bytes.
LAMINA_LAZY bool starts_as_text(const std::filesystem::path& path) {
  std::string start(512, '\0');
  start.resize(InputFile{path}.read_up_to(start.data(), start.size()));
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) return true;
  return std::none_of(start.begin(), start.end(),
                      [](char byte) { return static_cast<unsigned char>(byte) < '\t'; });
}

// True for an image that can be read, and false for notes, labels and a system's own files. No list
// has every format of image, so a binary file of an unknown kind is an error too.
LAMINA_LAZY bool is_image_sample(const std::filesystem::path& path) {
  const std::string extension = folded(path_text(path.extension()));
  if (is_one_of(extension, {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".dib", ".gif",
                            ".tga", ".pgm", ".ppm", ".pnm"})) {
    return true;
  }
  if (is_one_of(extension, {".txt", ".csv", ".json", ".xml",  ".ini", ".db",      ".lnk",
                            ".xmp", ".pdf", ".doc",  ".docx", ".odt", ".xls",     ".xlsx",
                            ".ods", ".mat", ".npy",  ".npz",  ".pkl", ".parquet", ".cache"})) {
    return false;
  }
  // The name is enough for these. Some are text, and any may be a pointer of Git LFS.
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
