// A program that has its own stb_image, with other settings, in a file that includes Lamina too.
#include "io/sample_files.hpp"
#include "io/sample_images.hpp"
#include "lamina/io/images/image_file.hpp"
#include "support/catch.hpp"

#if defined(LAMINA_WITH_STB) && __has_include(<stb/stb_image.h>)

#define STB_IMAGE_IMPLEMENTATION  // NOLINT(readability-identifier-naming)
#define STBI_ONLY_PNM             // NOLINT(readability-identifier-naming)
#define STBI_NO_LINEAR            // NOLINT(readability-identifier-naming)
#include <stb/stb_image.h>

namespace own_stb_test {

TEST_CASE("A program's own stb_image and Lamina's do not affect each other") {
  const support::Scratch scratch;
  const auto path = scratch.write("a.png", sample_files::png({.height = 2}, {0, '\xFF'}));
  int extent = 0;
  CHECK(stbi_info(path.string().c_str(), &extent, &extent, &extent) == 0);
  CHECK(stbi_info(scratch.write("a.pgm", "P5 1 1 255 a").string().c_str(), &extent, &extent,
                  &extent) == 1);
  stbi_set_flip_vertically_on_load(1);
  CHECK(lamina::load_image<lamina::Shape<1, 2, 1>>(path)(0, 1, 0) == 1);
}

}  // namespace own_stb_test

#endif
