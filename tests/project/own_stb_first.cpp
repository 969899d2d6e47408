// A program whose own stb_image, with other settings, comes before Lamina's. The other order is in
// tests/io/own_stb_test.cpp.
// NOLINTBEGIN(readability-identifier-naming)
#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_PNG
#define STBI_NO_LINEAR
#define STBI_NO_THREAD_LOCALS
#define STBI_MAX_DIMENSIONS 1
// NOLINTEND(readability-identifier-naming)
#if __has_include(<stb/stb_image.h>)
#include <stb/stb_image.h>
#else
#include <stb_image.h>
#endif

#include <exception>
#include <iostream>
#include <string>

#include "io/sample_images.hpp"
#include "lamina/io/images/image_file.hpp"
#include "support/scratch.hpp"

int main() try {
  const support::Scratch scratch;
  const auto own_reads = [&](const std::string& bytes) {
    int extent = 0;
    return stbi_info(scratch.write("own", bytes).string().c_str(), &extent, &extent, &extent) == 1;
  };
  const bool own_works = own_reads(sample_files::png({}, "a")) && !own_reads(sample_files::bmp());
  stbi_set_flip_vertically_on_load(1);
  const auto image =
      lamina::load_image<lamina::Shape<3, 2, 2>>(scratch.write("a.bmp", sample_files::bmp()));
  return own_works && image(0, 0, 0) == 1 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
