// The formats of images, damage to them, and the other files in a class's folder.
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "io/sample_files.hpp"
#include "io/sample_images.hpp"
#include "lamina/io/images/image_folder.hpp"
#include "support/catch.hpp"

#if defined(LAMINA_WITH_STB)

namespace image_formats_test {

using namespace lamina;
using namespace sample_files;
using namespace std::string_literals;
using Levels = std::vector<long>;
using Colour = Shape<3, 2, 2>;

template <class S = Colour>
Levels levels(const std::string& bytes) {
  const Scratch scratch;
  Levels found;
  for (const float value : load_image<S>(scratch.write("picture", bytes))) {
    found.push_back(std::lround(value * 255));
  }
  return found;
}

void check_refused(const std::string& bytes, const std::string& cause = "cannot read it") {
  CHECK_THROWS_WITH(levels(bytes), Contains("picture: ") && Contains(cause));
}

TEST_CASE("BMP, GIF, TGA, PPM and PGM files load") {
  for (const std::string& file : {bmp(), gif(), tga(), tga(true), ppm()}) {
    CHECK(levels(file) == Levels{255, 0, 0, 10, 0, 255, 0, 20, 0, 0, 255, 30});
  }
  CHECK(levels(tga(false, 0x30)) == Levels{0, 255, 10, 0, 255, 0, 20, 0, 0, 0, 30, 255});
  CHECK(levels(bmp().replace(22, 4, "\xFE\xFF\xFF\xFF")) ==
        Levels{0, 10, 255, 0, 0, 20, 0, 255, 255, 30, 0, 0});
  CHECK(levels<Shape<1, 1, 2>>("P5 2 1 255 \n#") == Levels{10, 35});
  CHECK(levels<Shape<4, 2, 2>>(gif()).back() == 0);
}

TEST_CASE("One flipped bit anywhere in a PNG is an error") {
  const std::string file = png({.width = 2, .orientation = 1}, "ab");
  check_refused(with_bit_flipped(file, 8 * file.find("ab")), R"(checksum of its chunk "IDAT")");
  for (std::size_t bit = 0; bit < 8 * file.size(); ++bit)
    check_refused(with_bit_flipped(file, bit));
}

TEST_CASE("An image that is cut anywhere is an error") {
  // The last byte of a GIF only says that no other frame follows.
  const std::string frame = gif().substr(0, gif().size() - 1);
  for (const std::string& file : {png({}, "a"), jpeg(), bmp(), frame, tga(), tga(true), ppm()}) {
    for (std::size_t length = 0; length < file.size(); ++length) {
      CAPTURE(file, length);
      check_refused(file.substr(0, length));
    }
  }
  // This is longer than the decoder's buffer.
  const std::string wide = "P6 100 1 255 " + std::string(300, 'a');
  CHECK(levels(wide) == Levels(12, 'a'));
  for (const std::size_t length : {128U, 256U, 312U}) {
    check_refused(wide.substr(0, length), "it is truncated");
  }
}

TEST_CASE("No format's header may claim more pixels than the file can hold") {
  const std::string cause = "8224 by 8224 pixels, more than its data can hold";
  check_refused(bmp().replace(18, 8, "  \0\0  \0\0"s), cause);
  check_refused(gif().replace(6, 4, "    "), cause);
  check_refused(tga(true).replace(12, 4, "    "), cause);
  check_refused("P5 8224 8224 255 a", cause);
}

TEST_CASE("A kind of image that the decoder would misread is refused") {
  check_refused("P5 1 1 15 a", "its level of white is 15");
  check_refused("P5 1 1 65535 ab", "its level of white is 65535");
  check_refused("P2 1 1 255 7", "plain text");
  check_refused(bmp().replace(14, 1, "\x0C"), "OS/2");
  check_refused(bmp().replace(30, 1, "\1"), "compressed BMP");
  check_refused(tga().replace(1, 3, "\1\1\1"), "its palette does not start at 0");
  check_refused(png({}, "a").insert(8, png_chunk("CgBI", "abcd")), "Apple's variant");
}

TEST_CASE("An image folder lists each format, and passes over notes and labels") {
  const Scratch scratch;
  scratch.write("a/1.BMP", bmp());
  scratch.write("a/2.gif", gif());
  scratch.write("a/3.tga", tga());
  scratch.write("a/4.ppm", ppm());
  for (const char* name : {"Thumbs.db", "desktop.ini", ".DS_Store", "notes.docx", "labels.mat"}) {
    scratch.write("a/"s + name, "\0\1\2"s);
  }
  for (const char* name : {"LICENSE", "README.md", "1.BMP.pts", "2.xml", "labels.yaml"}) {
    scratch.write("a/"s + name, "caf\xC3\xA9\t1\r\n");
  }
  scratch.write("a/notes.log", "\xFF\xFEn\0"s);
  scratch.write("a/_SUCCESS", "");
  CHECK(load_image_folder<Colour>(scratch.path()).size() == 4);
}

TEST_CASE("An image folder refuses a file that may be a sample but is not read") {
  const Scratch scratch;
  scratch.write("a/1.png", png({}, "a"));
  const auto check = [&](const std::string& name, const std::string& bytes) {
    const std::filesystem::path path = scratch.write("a/" + name, bytes);
    CHECK_THROWS_WITH(load_image_folder<Colour>(scratch.path()),
                      Contains(name + ": it may be a sample"));
    std::filesystem::remove(path);
  };
  check("2.HEIF", "");
  check("2.svg", "<svg/>");
  check("2.orf", "IIRO\x08\0\0\0"s);
  check("2.jpg_large", jpeg());
  check("no_extension", png({}, "a"));
}

}  // namespace image_formats_test

#endif
