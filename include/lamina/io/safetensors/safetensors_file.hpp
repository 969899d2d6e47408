// Defines `SafeTensorsFile`, the public way to read any safetensors file without a model.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/core/tensor.hpp"
#include "lamina/io/safetensors/safetensors_reader.hpp"

namespace lamina::inline LAMINA_ISA {
namespace detail {

// Accepts a type that a file can be read into, which is a `Tensor` and not a view. Its elements
// must not be fixed-point, since files have no such type.
template <class X>
concept OwningTensor =
    !FixedPoint<typename X::Element> &&
    std::same_as<X, Tensor<typename X::Shape, typename X::Device, typename X::Element>>;

// Returns a tensor of zeros with these extents, which must suit its shape.
template <OwningTensor Result>
Result zeros_of_shape(const std::vector<Index>& shape) {
  ExtentsOf<typename Result::Shape> extents{};
  for (std::size_t axis = 0; axis < extents.size(); ++axis) extents[axis] = shape[axis];
  return Result(extents);
}

}  // namespace detail

/// Holds the named tensors of a safetensors file in memory.
class SafeTensorsFile {
 public:
  /// Reads the whole file. Throws if it cannot be read, breaks a rule of the format, has a wrong
  /// checksum, or is from a newer version of Lamina.
  LAMINA_LAZY explicit SafeTensorsFile(const std::filesystem::path& path) : reader_(path) {}

  /// Returns a copy of a tensor, as in `get<Batch<Shape<3>>>("x")`. A dynamic extent is taken
  /// from the file. Narrower floating-point types are widened to `float` or `double`, and narrower
  /// integers to wider ones. Throws if there is no such tensor, if it has another shape, or if its
  /// type would need any other conversion.
  template <detail::OwningTensor Result>
  Result get(std::string_view name) const {
    using S = typename Result::Shape;
    using D = typename Result::Device;
    using T = typename Result::Element;
    if constexpr (std::same_as<D, Cpu> && std::same_as<T, bool>) {
      // A damaged file may hold any byte, which a `bool` must never be given.
      const auto bytes = get<Tensor<S, Cpu, std::uint8_t>>(name);
      Result result(bytes.extents());
      for (Index i = 0; i < bytes.size(); ++i) {
        const int byte = bytes.data()[i];
        if (byte > 1)
          detail::fail(detail::in_quotes(name), " holds ", byte, ", which is not a boolean");
        result.data()[i] = byte == 1;
      }
      return result;
    } else if constexpr (std::same_as<D, Cpu>) {
      auto result =
          detail::zeros_of_shape<Result>(reader_.at(name, S::extents, detail::dtype_of<T>).shape);
      reader_.read(name, detail::dtype_of<T>, result.data());
      return result;
    } else {
      return get<Tensor<S, Cpu, T>>(name).template to<D>();
    }
  }

  /// Returns the names of the tensors, sorted by their bytes.
  std::vector<std::string> names() const { return reader_.tensor_names(); }

  /// Returns whether the file has a tensor of this name.
  bool contains(std::string_view name) const { return reader_.find(name) != nullptr; }

  /// Returns a tensor's extents. Throws if there is no such tensor.
  std::vector<Index> shape(std::string_view name) const { return reader_.at(name).shape; }

  /// Returns a copy of the file's `__metadata__`, which is empty if it has none.
  std::map<std::string, std::string> metadata() const { return reader_.metadata(); }

 private:
  detail::SafeTensorsReader reader_;
};

}  // namespace lamina::inline LAMINA_ISA
