// Defines `load_npy` and `save_npy`, which exchange one array with NumPy's `np.save` and `np.load`.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "lamina/core/tensor.hpp"
#include "lamina/io/file/atomic_file.hpp"
#include "lamina/io/file/input_file.hpp"
#include "lamina/io/numpy/npy_header.hpp"
#include "lamina/io/safetensors/safetensors_file.hpp"
#include "lamina/io/stored_type.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// Converts `from` to `to`, and returns whether the result is acceptable. A floating-point number
// may be rounded to a narrower floating-point type. An integer may be an identifier or a label, so
// a conversion from or to an integer type must be exact.
template <concepts::Element To, class From>
bool convert_number(From from, To& to) {
  if constexpr (std::same_as<To, bool>) {
    to = from != 0;
    return from == 0 || from == 1;
  } else if constexpr (std::integral<From> && std::integral<To>) {
    to = static_cast<To>(from);
    return std::in_range<To>(from);
  } else if constexpr (std::integral<From>) {
    to = static_cast<To>(from);
    return to < std::ldexp(To{1}, std::numeric_limits<From>::digits) &&
           static_cast<From>(to) == from;
  } else if constexpr (std::integral<To>) {
    if (!(from >= static_cast<From>((std::numeric_limits<To>::min)()) &&
          from < std::ldexp(From{1}, std::numeric_limits<To>::digits))) {
      return false;
    }
    to = static_cast<To>(from);
    return static_cast<From>(to) == from;
  } else {
    if (std::same_as<To, float> && overflows_float(from)) return false;
    to = static_cast<To>(from);
    return true;
  }
}

// Returns a shape without its axes of extent 1, which do not affect the order of the values. The
// first axis of a batch is always kept.
LAMINA_LAZY std::vector<Index> squeezed(std::span<const Index> shape, bool is_batch) {
  std::vector<Index> kept;
  for (const Index extent : shape) {
    if (extent != 1 || (is_batch && kept.empty())) kept.push_back(extent);
  }
  return kept;
}

// Reads an npy file. The constructor checks the header against the size of the file, so a damaged
// header cannot make the caller allocate too much. Every error names the file.
class NpyFile {
 public:
  LAMINA_LAZY explicit NpyFile(const std::filesystem::path& path);

  const std::vector<Index>& shape() const { return header_.shape; }

  // Returns `wanted` with the array's extents in place of the dynamic ones. Throws unless the array
  // has that shape, apart from axes of extent 1.
  LAMINA_LAZY std::vector<Index> extents_as(std::span<const Index> wanted) const;

  // Converts all the elements to T, and writes them to `values` in row-major order. Call it only
  // once.
  template <concepts::Element T>
  void read(T* values);

 private:
  template <concepts::Element T>
  void convert(auto value, T* values, Index index) const {
    if (convert_number(value, values[index])) return;
    const bool overflows = std::floating_point<T> && type_.is_real();
    file_.refuse(text("element ", index, " is ", value, " in ", type_.name, ", which ",
                      std::same_as<T, bool> ? "BOOL" : stored_type(dtype_of<T>).name,
                      " cannot hold",
                      overflows ? ". Load it as double"
                                : " exactly. Load it as a wider type, or round it with NumPy's "
                                  "astype before saving it"));
  }

  // Advances `position` to the next element of a Fortran-order array, in which the first axis moves
  // fastest. Given the row-major index of the old position, returns that of the new one.
  Index next_in_fortran_order(std::span<Index> position, Index index) const {
    auto stride = static_cast<Index>(bytes_ / width_);
    for (std::size_t axis = 0; axis < position.size(); ++axis) {
      stride /= shape()[axis];
      if (++position[axis] < shape()[axis]) return index + stride;
      index -= (position[axis] - 1) * stride;
      position[axis] = 0;
    }
    return index;
  }

  InputFile file_;
  NpyHeader header_;
  StoredType type_;
  std::size_t width_ = 0;
  std::size_t bytes_ = 0;
};

LAMINA_LAZY NpyFile::NpyFile(const std::filesystem::path& path)
    : file_(path), header_(NpyHeaderReader<>{file_}.read()) {
  const std::string& descr = header_.descr;
  if (descr.find('O') == 1) file_.refuse("it holds pickled Python objects, not plain numbers");
  // A type such as "<f4" is a byte order, a kind and a size in bytes. It is looked up under its
  // safetensors name, which here is "F32".
  if (descr.size() == 3 && descr.find_first_of("<>|=") == 0 && descr.find_first_of("fiub") == 1 &&
      descr.find_first_of("1248") == 2) {
    width_ = to_size(descr[2] - '0');
    const std::string name = text(static_cast<char>(descr[1] - 'a' + 'A'), 8 * width_);
    type_ = stored_type(name == "B8" ? "BOOL" : name);
  }
  if (type_.bits == 0) {
    file_.refuse(text("its type is ", in_quotes(descr), ", but only booleans, integers and ",
                      "reals of up to 64 bits are read"));
  }
  bytes_ = file_.array_bytes(header_.shape, width_);
  file_.check_data_size(header_.shape, bytes_, file_.size() - header_.bytes);
}

LAMINA_LAZY std::vector<Index> NpyFile::extents_as(std::span<const Index> wanted) const {
  if (shape_difference(shape(), wanted).empty()) return shape();
  const bool is_batch = !wanted.empty() && wanted[0] == dynamic;
  const std::vector<Index> found = squeezed(shape(), is_batch);
  if (!shape_difference(found, squeezed(wanted, is_batch)).empty()) {
    file_.refuse("it " + shape_difference(shape(), wanted));
  }
  std::vector<Index> extents;
  const Index* next = found.data();
  for (const Index extent : wanted) extents.push_back(extent == 1 ? 1 : *next++);
  return extents;
}

template <concepts::Element T>
void NpyFile::read(T* values) {
  const bool big_endian = header_.descr[0] == '>';
  const bool same_type = type_.name == stored_type(dtype_of<T>).name && !std::same_as<T, bool>;
  if (same_type && !big_endian && !header_.fortran_order) {
    file_.read(values, bytes_);
    return;
  }
  std::vector<std::byte> chunk(std::size_t{1} << 16U);
  std::vector<Index> position(shape().size());
  Index index = 0;
  for (std::size_t done = 0; done < bytes_; done += chunk.size()) {
    chunk.resize((std::min)(chunk.size(), bytes_ - done));
    file_.read(chunk.data(), chunk.size());
    for (std::size_t at = 0; at < chunk.size(); at += width_) {
      std::byte* element = &chunk[at];
      if (big_endian) std::reverse(element, element + width_);
      if (type_.is_real()) {
        convert(type_.read_real(element), values, index);
      } else if (type_.is_integer()) {
        convert(type_.read_integer(element), values, index);
      } else {
        convert(little_endian<std::uint64_t>(element), values, index);
      }
      index = header_.fortran_order ? next_in_fortran_order(position, index) : index + 1;
    }
  }
}

// Returns NumPy's name for the type T, such as "<f4" for float.
template <concepts::Element T>
std::string npy_descr() {
  if (sizeof(T) == 1) return std::same_as<T, bool> ? "|b1" : "|u1";
  return text('<', std::integral<T> ? 'i' : 'f', sizeof(T));
}

LAMINA_LAZY void write_npy(const std::filesystem::path& path, std::string_view descr,
                           std::span<const Index> shape, std::span<const std::byte> data) {
  const std::string preamble = npy_preamble(descr, shape);
  AtomicFile file{path};
  file.write(preamble.data(), preamble.size());
  file.write(data.data(), data.size());
  file.commit();
}

}  // namespace detail

/// Reads the array of an npy file, as in `load_npy<Batch<Shape<3>>>(path)`. The array may have
/// either byte order, C or Fortran order, any type of number, and more or fewer axes of extent 1
/// than the tensor. Floating-point values are rounded to the tensor's type. Throws if the file is
/// missing or damaged, if it has another shape, if a value overflows, or if converting from or to
/// an integer would change a value.
template <detail::OwningTensor Result>
Result load_npy(const std::filesystem::path& path) {
  using S = typename Result::Shape;
  using D = typename Result::Device;
  if constexpr (std::same_as<D, Cpu>) {
    detail::NpyFile file{path};
    auto result = detail::zeros_of_shape<Result>(file.extents_as(S::extents));
    file.read(result.data());
    return result;
  } else {
    return load_npy<Tensor<S, Cpu, typename Result::Element>>(path).template to<D>();
  }
}

/// Writes a tensor or a view as an npy file. The write is atomic: whatever happens, `path` holds
/// either its old content or the whole new one. Throws if the file cannot be written.
template <concepts::Tensor X>
void save_npy(const X& tensor, const std::filesystem::path& path) {
  constexpr bool storable = !detail::FixedPoint<typename X::Element>;
  static_assert(storable, "npy files have no type for Fixed; convert with cast<double>");
  if constexpr (std::same_as<typename X::Device, Cpu>) {
    const auto whole = tensor.view();
    detail::write_npy(path, detail::npy_descr<typename X::Element>(), whole.extents(),
                      std::as_bytes(whole.span()));
  } else {
    save_npy(tensor.template to<Cpu>(), path);
  }
}

}  // namespace lamina::inline LAMINA_ISA
