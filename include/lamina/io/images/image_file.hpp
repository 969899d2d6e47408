// Defines `load_image`, which decodes an image file with stb_image, turns it upright and resizes
// it.
//
// stb_image trusts its input in two ways that this file guards against. It allocates whatever a
// header claims, so `read_image_header` checks the file first. It also makes up the pixels that a
// truncated file lacks, so it reads through callbacks that notice the end of the data. Lamina's
// copy of stb_image is in an unnamed namespace, so that a program may have its own as well.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "lamina/core/platform/stb_image.hpp"
#include "lamina/core/tensor.hpp"
#include "lamina/io/file/input_file.hpp"
#include "lamina/io/images/image_header.hpp"
#include "lamina/io/images/resize.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

using DecodedPixels = std::unique_ptr<void, void (*)(void*)>;

#if defined(LAMINA_WITH_STB)

inline constexpr bool decodes_images = true;

// Feeds a file's bytes to stb_image, and sets `overrun` if stb needed more bytes than there are.
struct ImageSource {
  std::string_view rest;
  // This is stb's internal buffer, which is recognised as the destination of the first read.
  const char* buffer = nullptr;
  bool overrun = false;

  // stb refills its buffer when it needs one more byte, so such a read may come up short as long as
  // it gives one. A read to any other destination needs all the bytes that it asks for.
  static int read(void* source, char* to, int count) {
    ImageSource& self = *static_cast<ImageSource*>(source);
    if (self.buffer == nullptr) self.buffer = to;
    const auto found = static_cast<int>(self.rest.copy(to, static_cast<std::size_t>(count)));
    skip(source, to == self.buffer ? (std::max)(found, 1) : count);
    return found;
  }

  static void skip(void* source, int count) {
    ImageSource& self = *static_cast<ImageSource*>(source);
    self.overrun = self.overrun || count > std::ssize(self.rest);
    self.rest.remove_prefix((std::min)(static_cast<std::size_t>(count), self.rest.size()));
  }

  static int is_at_end(void* source) {
    return static_cast<ImageSource*>(source)->rest.empty() ? 1 : 0;
  }
};

// Returns the pixels row by row. Each pixel has `channels` values, of 16 bits if the header says so
// and otherwise of 8. The errors do not name the file.
inline DecodedPixels decode_image(std::string_view bytes, const ImageHeader& header, int channels) {
  const stb::stbi_io_callbacks callbacks{ImageSource::read, ImageSource::skip,
                                         ImageSource::is_at_end};
  ImageSource source{.rest = bytes};
  int width = 0;
  int height = 0;
  int channels_in_file = 0;
  DecodedPixels pixels{nullptr, [](void* memory) { std::free(memory); }};
  if (header.has_16_bits) {
    pixels.reset(stb::stbi_load_16_from_callbacks(&callbacks, &source, &width, &height,
                                                  &channels_in_file, channels));
  } else {
    pixels.reset(stb::stbi_load_from_callbacks(&callbacks, &source, &width, &height,
                                               &channels_in_file, channels));
  }
  if (source.overrun) fail("it is truncated");
  if (!pixels) {
    const char* cause = stb::stbi_failure_reason();
    fail("it is damaged, or of a kind that is not read: ",
         in_quotes(cause != nullptr ? cause : "corrupt"));
  }
  if (to_size(width) != header.width || to_size(height) != header.height) {
    fail("its headers disagree about its size");
  }
  return pixels;
}

#else

inline constexpr bool decodes_images = false;
inline DecodedPixels decode_image(std::string_view, const ImageHeader&, int) {
  return {nullptr, nullptr};
}

#endif

// Checks what does not depend on the file: the shape, the options, and that stb_image is available.
template <concepts::StaticShape S>
void check_image_request(const std::filesystem::path& path, const ResizeOptions& options) {
  constexpr bool is_image = S::rank == 3 && rows_of<S> <= 4;
  static_assert(is_image, "an image needs Shape<channels, height, width>, with 1 to 4 channels");
  if (!decodes_images) {
    fail(path_text(path), ": this program was built without stb_image. Install it (Debian and ",
         "Ubuntu: libstb-dev), and compile with -DLAMINA_WITH_STB");
  }
  if (!(options.crop_fraction >= 0.01 && options.crop_fraction <= 1)) {
    fail("crop_fraction must be from 0.01 to 1, not ", options.crop_fraction);
  }
}

// Decodes and resizes an image to `shape`, which is (channels, height, width), and writes its
// values from 0 to 1 to `planes`.
template <concepts::Scalar T>
void read_image(const std::filesystem::path& path, std::span<const Index> shape,
                const ResizeOptions& options, T* planes) {
  InputFile file{path};
  if (file.size() > (std::numeric_limits<int>::max)()) file.refuse("an image must be under 2 GiB");
  std::string bytes(static_cast<std::size_t>(file.size()), '\0');
  file.read(bytes.data(), bytes.size());
  try {
    const ImageHeader header = read_image_header(bytes);
    // stb makes a GIF's transparent pixels black. If no alpha channel is wanted, turning
    // transparency off in the file's bytes lets those pixels keep their colour.
    if (header.gif_flags_at > 0 && shape[0] % 2 == 1) bytes[header.gif_flags_at] = 0;
    const DecodedPixels pixels = decode_image(bytes, header, static_cast<int>(shape[0]));
    const PictureAxes axes =
        upright_axes(static_cast<Index>(header.height), static_cast<Index>(header.width), shape[0],
                     header.orientation);
    const auto resize = [&](const auto* typed) {
      resize_picture(typed, axes, shape[0], shape[1], shape[2], options, planes);
    };
    if (header.has_16_bits) {
      resize(static_cast<const std::uint16_t*>(pixels.get()));
    } else {
      resize(static_cast<const std::uint8_t*>(pixels.get()));
    }
  } catch (const Error& error) {
    file.refuse(text("cannot read it as a ", image_formats, ": ", error.what()));
  }
}

}  // namespace detail

/// Reads a PNG, JPEG, BMP, GIF, TGA, PGM or PPM file as a tensor of `Shape<channels, height,
/// width>`, with values in [0, 1]. The image is turned upright as its EXIF data says, and resized.
/// One channel is grey, three are RGB, and two or four add alpha. Throws if the file is missing or
/// damaged, or if `LAMINA_WITH_STB` is not defined.
template <concepts::StaticShape S>
Tensor<S> load_image(const std::filesystem::path& path, const ResizeOptions& options = {}) {
  detail::check_image_request<S>(path, options);
  Tensor<S> image;
  detail::read_image(path, S::extents, options, image.data());
  return image;
}

}  // namespace lamina::inline LAMINA_ISA
