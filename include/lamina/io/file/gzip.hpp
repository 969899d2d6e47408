// Reads files that may be gzipped. A file's first bytes decide whether it is, and its name does
// not, since browsers sometimes unpack a download and keep the ".gz". zlib's macros are left
// defined, unlike stb_image's, because zlib.h can be included only once and a program may need
// them.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>

#include "lamina/core/error.hpp"
#include "lamina/core/storage.hpp"
#include "lamina/io/file/input_file.hpp"

#if defined(LAMINA_WITH_ZLIB)
#include <zlib.h>
#endif

namespace lamina::inline LAMINA_ISA::detail {

inline constexpr std::size_t read_chunk_bytes = 1 << 16;

#if defined(LAMINA_WITH_ZLIB)

// Decompresses a gzip file with zlib. The file may consist of several gzip streams one after
// another, which the format calls members.
class Inflater {
 public:
  explicit Inflater(const InputFile& file) {
    // Adding this to the window size makes zlib expect a gzip header.
    constexpr int gzip_only = 16;
    const int status = inflateInit2(&stream_, MAX_WBITS + gzip_only);
    if (status != Z_OK) file.refuse(text("zlib cannot start: ", zError(status)));
  }
  ~Inflater() { inflateEnd(&stream_); }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;

  // Decompresses `count` bytes, or fewer at the end of the file, and returns how many.
  std::size_t read_up_to(InputFile& file, void* bytes, std::size_t count) {
    std::size_t done = 0;
    while (done < count && has_input(file)) {
      if (between_members_) start_member(file);
      const std::size_t room = (std::min)(count - done, std::size_t{1} << 30U);
      stream_.next_out = static_cast<Bytef*>(bytes) + done;
      stream_.avail_out = static_cast<uInt>(room);
      const int status = inflate(&stream_, Z_NO_FLUSH);
      if (status != Z_OK && status != Z_STREAM_END) {
        const char* cause = stream_.msg != nullptr ? stream_.msg : zError(status);
        file.refuse(text("its gzip data is corrupt: ", cause));
      }
      between_members_ = status == Z_STREAM_END;
      done += room - stream_.avail_out;
    }
    if (done < count && !between_members_) file.refuse("its gzip data is truncated");
    return done;
  }

 private:
  // Refills the input buffer if it is empty. Returns false at the end of the file.
  bool has_input(InputFile& file) {
    if (stream_.avail_in == 0) {
      stream_.next_in = input_.data();
      stream_.avail_in = static_cast<uInt>(file.read_up_to(input_.data(), input_.size()));
    }
    return stream_.avail_in > 0;
  }

  void start_member(const InputFile& file) {
    if (*stream_.next_in != 0x1F) file.refuse("it has trailing bytes after its gzip data");
    inflateReset(&stream_);
  }

  z_stream stream_{};
  std::array<Bytef, read_chunk_bytes> input_{};
  bool between_members_ = true;
};

#else

// Without zlib, opening a gzipped file throws.
class Inflater {
 public:
  explicit Inflater(const InputFile& file) {
    file.refuse(
        "it is gzipped, and this program was built without zlib. Unpack it with gunzip, or "
        "compile with -DLAMINA_WITH_ZLIB and link with -lz");
  }
  std::size_t read_up_to(InputFile&, void*, std::size_t) { return 0; }
};

#endif

// Reads the content of a file, and decompresses it if it is gzipped. Every error names the file.
LAMINA_LAZY class UnpackedFile {
 public:
  explicit UnpackedFile(const std::filesystem::path& path) : path_(path), file_(path) {
    std::array<unsigned char, 2> magic{};
    file_.read_up_to(magic.data(), magic.size());
    file_.rewind();
    if (magic[0] == 0x1F && magic[1] == 0x8B) inflater_ = std::make_unique<Inflater>(file_);
  }

  const InputFile& file() const { return file_; }

  // Reads `count` bytes, or fewer at the end, and returns how many. A gzip checksum is verified
  // only by the read that reaches the end of the data.
  std::size_t read_up_to(void* bytes, std::size_t count) {
    return inflater_ ? inflater_->read_up_to(file_, bytes, count) : file_.read_up_to(bytes, count);
  }

  // Returns the size of the content, without holding it in memory. This is quick if `expected` is
  // the right size. Otherwise a gzipped file is decompressed once just to count its bytes.
  std::uint64_t size(std::uint64_t expected) const {
    if (!inflater_) return file_.size();
    if (trailer_confirms(expected)) return expected;
    UnpackedFile again{path_};
    Storage<Cpu> chunk{read_chunk_bytes};
    std::uint64_t total = 0;
    while (const std::size_t count = again.read_up_to(chunk.data(), read_chunk_bytes))
      total += count;
    return total;
  }

 private:
  // Returns whether the end of the gzip file agrees with this size. A member ends with the low 32
  // bits of its uncompressed size. That field could be damaged, so the size must also be possible:
  // deflate compresses by a factor of 1,032 at most.
  bool trailer_confirms(std::uint64_t size) const {
    std::uint32_t low_bits = 0;
    if (file_.size() < sizeof(low_bits) || size / 1032 > file_.size()) return false;
    InputFile again{path_};
    again.seek_last(sizeof(low_bits));
    again.read(&low_bits, sizeof(low_bits));
    return low_bits == size;
  }

  std::filesystem::path path_;
  InputFile file_;
  std::unique_ptr<Inflater> inflater_;
};

}  // namespace lamina::inline LAMINA_ISA::detail
