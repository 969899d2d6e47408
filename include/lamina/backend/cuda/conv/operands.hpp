// Defines the operands of the GPU's implicit GEMM: an image seen as its im2col matrix, and plain
// matrices. Pixels and positions are counted in ints, and only addresses have 64 bits.
#pragma once

#include "lamina/backend/cuda/indexing.hpp"
#include "lamina/core/element.hpp"

namespace lamina::inline LAMINA_ISA::detail::cuda {

// No count of pixels, padding included, and no size of a filter may reach this.
inline constexpr int index_limit = 1 << 30;

// This locates an element of an operand. One that does not exist is zero.
template <concepts::Scalar T>
struct Source {
  const T* address;
  bool exists;
};

// The distance between two rows. The kernel is also given it in bytes, since a row's address then
// takes one instruction.
template <concepts::Scalar T>
struct RowStride {
  int elements = 0;
  int bytes = elements * int{sizeof(T)};

  LAMINA_DEVICE const T* row(const T* data, int index) const {
    return reinterpret_cast<const T*>(reinterpret_cast<const char*>(data) + Index{index} * bytes);
  }
};

// Along one axis, window i reads the inputs start + i * stride + tap * dilation.
struct WindowSteps {
  int inputs;
  int start;
  int stride;
  int dilation;
  IntDivisor windows;
  IntDivisor taps;
};

// The im2col matrix of a batch of images. It has a row for each window, and a column for each
// channel of each tap, which is one position of the filter.
template <concepts::Scalar T>
struct Im2col {
  // `data` points to the first channel of the group.
  const T* data;
  WindowSteps y;
  WindowSteps x;
  RowStride<T> pixel_stride;
  IntDivisor channels;
  int rows;
  int columns;
  bool wide;

  // A window or a tap beyond the matrix has a `y` that is far outside the image.
  struct Window {
    int y;
    int x;
    int pixel;
  };
  struct Tap {
    int y;
    int x;
    int pixel;
    int channel;
  };

  LAMINA_DEVICE Window window(int row) const {
    const auto [image_rows, column] = x.windows.divide(row < rows ? row : 0);
    const auto [sample, image_row] = y.windows.divide(image_rows);
    const int top = y.start + image_row * y.stride;
    const int left = x.start + column * x.stride;
    return Window{row < rows ? top : -index_limit, left, pixel_at(sample, top, left)};
  }
  LAMINA_DEVICE Tap tap(int column) const {
    const auto [index, channel] = channels.divide(column < columns ? column : 0);
    const auto [down, across] = x.taps.divide(index);
    const int below = down * y.dilation;
    const int right = across * x.dilation;
    return Tap{column < columns ? below : -index_limit, right, pixel_at(0, below, right), channel};
  }
  LAMINA_DEVICE int pixel_at(int sample, int row, int column) const {
    return (sample * y.inputs + row) * x.inputs + column;
  }
  LAMINA_DEVICE Source<T> element(const Window& window, const Tap& tap) const {
    const bool inside = static_cast<unsigned>(window.y + tap.y) < static_cast<unsigned>(y.inputs) &&
                        static_cast<unsigned>(window.x + tap.x) < static_cast<unsigned>(x.inputs);
    return Source<T>{pixel_stride.row(data + tap.channel, window.pixel + tap.pixel), inside};
  }
};

// The im2col matrix as the left-hand operand.
template <concepts::Scalar T>
struct WindowRows : Im2col<T> {
  using typename Im2col<T>::Window;
  using typename Im2col<T>::Tap;
  static constexpr bool along_depth = true;

  LAMINA_DEVICE Window line(int i) const { return this->window(i); }
  LAMINA_DEVICE Tap position(int k) const { return this->tap(k); }
  LAMINA_DEVICE Source<T> at(const Window& w, const Tap& t) const { return this->element(w, t); }
};

// The transpose of the im2col matrix as the left-hand operand.
template <concepts::Scalar T>
struct WindowColumns : Im2col<T> {
  using typename Im2col<T>::Window;
  using typename Im2col<T>::Tap;
  static constexpr bool along_depth = false;

  LAMINA_DEVICE Tap line(int i) const { return this->tap(i); }
  LAMINA_DEVICE Window position(int k) const { return this->window(k); }
  LAMINA_DEVICE Source<T> at(const Tap& t, const Window& w) const { return this->element(w, t); }
};

// A row-major matrix as the right-hand operand.
template <concepts::Scalar T>
struct DenseColumns {
  static constexpr bool along_depth = false;

  const T* data;
  int rows;
  int columns;
  RowStride<T> stride;
  bool wide;

  LAMINA_DEVICE int line(int i) const { return i; }
  LAMINA_DEVICE int position(int k) const { return k; }
  LAMINA_DEVICE Source<T> at(int column, int row) const {
    return Source<T>{stride.row(data + column, row), row < rows && column < columns};
  }
};

// Some taps of the weight as the right-hand operand of the input's gradient. A column is an input
// channel, and a row is an output channel of a tap.
template <concepts::Scalar T>
struct TransposedTaps {
  static constexpr bool along_depth = true;

  // `data` points to the group's first output channel in the first of the taps.
  const T* data;
  int inputs;
  IntDivisor outputs;
  RowStride<T> stride;
  IntDivisor taps_across;
  // The next tap down, and the next across, are this many rows of the weight further on.
  int down;
  int across;
  int depth;
  bool wide;

  // A position beyond the depth has no inputs.
  struct Position {
    int row;
    int output;
    int inputs;
  };

  LAMINA_DEVICE int line(int i) const { return i; }
  LAMINA_DEVICE Position position(int k) const {
    const auto [tap, output] = outputs.divide(k < depth ? k : 0);
    const auto [y, x] = taps_across.divide(tap);
    return Position{y * down + x * across, output, k < depth ? inputs : 0};
  }
  LAMINA_DEVICE Source<T> at(int input, const Position& k) const {
    return Source<T>{stride.row(data + k.output, k.row + input), input < k.inputs};
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail::cuda
