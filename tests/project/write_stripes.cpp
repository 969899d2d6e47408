// Writes a small data set in MNIST's format, which a network can learn in a few steps: each image
// is noise with one bright stripe, whose height in the image gives the class.
// usage: write_stripes FOLDER
#include <filesystem>
#include <fstream>
#include <initializer_list>
#include <random>
#include <string>

namespace {

constexpr int side = 28;
constexpr int classes = 10;

std::ofstream open_idx(const std::filesystem::path& path, std::initializer_list<int> extents) {
  constexpr char unsigned_bytes = 8;
  std::ofstream file;
  file.exceptions(std::ios::failbit | std::ios::badbit);
  file.open(path, std::ios::binary);
  file.put(0).put(0).put(unsigned_bytes).put(static_cast<char>(extents.size()));
  for (const int extent : extents) {
    for (const int shift : {24, 16, 8, 0}) file.put(static_cast<char>(extent >> shift));
  }
  return file;
}

void write_part(const std::filesystem::path& folder, const std::string& name, int count,
                std::minstd_rand& noise) {
  auto images = open_idx(folder / (name + "-images-idx3-ubyte"), {count, side, side});
  auto labels = open_idx(folder / (name + "-labels-idx1-ubyte"), {count});
  for (int sample = 0; sample < count; ++sample) {
    const auto label = static_cast<int>(noise() % classes);
    labels.put(static_cast<char>(label));
    for (int pixel = 0; pixel < side * side; ++pixel) {
      const bool in_stripe = pixel / side / 2 == label + 2;
      images.put(static_cast<char>(noise() % 128 + (in_stripe ? 128 : 0)));
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  std::minstd_rand noise{1};
  // Three epochs of this size are 60 steps, enough for batch norm's running statistics to settle.
  write_part(argv[1], "train", 2560, noise);
  write_part(argv[1], "t10k", 200, noise);
}
