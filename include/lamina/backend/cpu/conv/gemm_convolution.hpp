// A convolution as one matrix product for each tap of the kernel, over the pixels of many samples.
// The products block their factors, so this suits filters that are too large for the cache.
#pragma once

#include <algorithm>

#include "lamina/backend/cpu/callable.hpp"
#include "lamina/backend/cpu/gemm/matrix_kernels.hpp"

namespace lamina::inline LAMINA_ISA::detail::cpu {

template <concepts::Scalar T>
class GemmConvolution {
 public:
  // Takes its scratch memory from the queue.
  LAMINA_ONE_COPY GemmConvolution(Queue<Cpu>& queue, const Geometry& geometry, Index batch,
                                  bool backward)
      : g_(geometry),
        pixels_(g_.y.out() * g_.x.out()),
        backward_(backward),
        gathers_(!is_pointwise(g_.y) || !is_pointwise(g_.x)),
        parts_(gathers_ ? parts_for(queue, batch * pixels_ * g_.depth(), g_.out_channels) : 1),
        team_(gathers_ ? 1 : queue.threads),
        chunk_(std::clamp(batch * pixels_, Index{1}, Index{512} * team_)),
        gathered_(queue.workspace, parts_, gathers_ ? chunk_ * g_.in_channels : 0),
        dz_(queue.workspace.take<T>(backward ? batch * g_.out_size() : 0)),
        scratch_(queue.workspace, parts_, static_cast<Index>(Products::workspace({team_}))) {}

  Index prepared_size() const { return taps() * prepared_tap(); }
  void prepare(Queue<Cpu> /*queue*/, const T* weight, T* to) const {
    for (Index tap = 0; tap < taps(); ++tap) {
      Products::prepare(tap_of(weight, tap), to + tap * prepared_tap());
    }
  }

  LAMINA_NOINLINE void run(Queue<Cpu> queue, const ConvolutionOperands<T>& op) const {
    if (op.batch == 0) return;
    const Index windows = op.batch * pixels_;
    const T* dz = backward_ ? undo_activation(queue, op) : nullptr;
    // With few windows each, threads share out channels, so that none reads all the filters.
    const bool many = windows >= 96 * parts_;
    // Each thread gathers what it multiplies, so they neither wait nor pass data between them.
    parallel_for(queue, parts_, least_for_a_thread, [&](Range /*mine*/, Index part) {
      if (!backward_) {
        const bool by_windows = op.prepared != nullptr || many;
        forward(op, by_windows ? share_of(windows, part, parts_) : Range{0, windows},
                by_windows ? Range{0, g_.out_channels} : packets_of(g_.out_channels, part), part);
        return;
      }
      if (op.dweight != nullptr) weight_gradient(op, dz, packets_of(g_.depth(), part), part);
      if (op.dx == nullptr) return;
      const bool even = op.batch % parts_ == 0 || op.batch >= 8 * parts_;
      const bool by_samples = even && many;
      input_gradient(op, dz, by_samples ? share_of(op.batch, part, parts_) : Range{0, op.batch},
                     by_samples ? Range{0, g_.in_channels} : packets_of(g_.in_channels, part),
                     part);
    });
  }

 private:
  using P = Packet<T>;
  using Products = MatrixKernels<Cpu, T>;

  static bool is_pointwise(const WindowAxis& slide) {
    return slide.kernel == 1 && slide.stride == 1 && slide.padding == 0 && slide.out() == slide.in;
  }

  Index taps() const { return g_.y.kernel * g_.x.kernel; }
  Index prepared_tap() const { return Products::prepare(tap_of<const T>(nullptr, 0), nullptr); }
  Queue<Cpu> queue_of(Index part) const { return {team_, Workspace{scratch_[part]}}; }

  template <concepts::ViewElement E>
  Matrix<E> tap_of(E* weight, Index tap) const {
    return {weight + tap * g_.in_channels * g_.out_channels, g_.in_channels, g_.out_channels};
  }

  // A part's share of `count` channels, in whole packets.
  Range packets_of(Index count, Index part) const {
    const Range packets = share_of(divide_up(count, P::size), part, parts_);
    return {packets.begin * P::size, (std::min)(count, packets.end * P::size)};
  }

  void for_each_chunk(Range windows, const Callable<Range> auto& body) const {
    const Index chunks = divide_up(windows.size(), chunk_);
    for (Index chunk = 0; chunk < chunks; ++chunk) {
      const Range some = share_of(windows.size(), chunk, chunks);
      body(Range{windows.begin + some.begin, windows.begin + some.end});
    }
  }

  void forward(const ConvolutionOperands<T>& op, Range all, Range filters, Index part) const {
    if (filters.size() <= 0) return;
    const Range channels{0, g_.in_channels};
    const Matrix<T> y{op.y, op.batch * pixels_, g_.out_channels};
    const T* weight = op.prepared != nullptr ? op.prepared : op.weight;
    for_each_chunk(all, [&](Range windows) {
      for (Index tap = 0; tap < taps(); ++tap) {
        const Epilogue<T> last = from_column<T>({op.bias, op.activation, tap > 0}, filters.begin);
        Products::gemm(queue_of(part), gather(op.x, windows, channels, tap, part),
                       block_of(tap_of(weight, tap), channels, filters),
                       block_of(y, windows, filters),
                       tap + 1 == taps() ? last : Epilogue<T>{.accumulate = tap > 0},
                       op.prepared != nullptr ? weight + tap * prepared_tap() : nullptr);
      }
    });
  }

  // Returns dz, and adds to the bias's gradient.
  const T* undo_activation(Queue<Cpu> queue, const ConvolutionOperands<T>& op) const {
    const Matrix<const T> dy{op.dy, op.batch * pixels_, g_.out_channels};
    if (op.activation != Activation::none) {
      Products::undo_activation(queue, op.activation, op.y, dy, dz_, op.dbias);
      return dz_;
    }
    if (op.dbias != nullptr) Products::add_rows(queue, dy, op.dbias);
    return op.dy;
  }

  Matrix<const T> rows_of(const T* dz, Range windows) const {
    return {dz + windows.begin * g_.out_channels, windows.size(), g_.out_channels};
  }

  // For these rows of all the taps.
  void weight_gradient(const ConvolutionOperands<T>& op, const T* dz, Range rows,
                       Index part) const {
    for_each_chunk({0, op.batch * pixels_}, [&](Range windows) {
      for (Index tap = 0; tap < taps(); ++tap) {
        const Range channels{(std::max)(Index{0}, rows.begin - tap * g_.in_channels),
                             (std::min)(g_.in_channels, rows.end - tap * g_.in_channels)};
        if (channels.size() <= 0) continue;
        Products::gemm(queue_of(part), gather(op.x, windows, channels, tap, part).transposed(),
                       rows_of(dz, windows),
                       block_of(tap_of(op.dweight, tap), channels, {0, g_.out_channels}),
                       {.accumulate = true});
      }
    });
  }

  void input_gradient(const ConvolutionOperands<T>& op, const T* dz, Range samples, Range channels,
                      Index part) const {
    const Index count = channels.size();
    if (count <= 0) return;
    if (gathers_) start_dx(op, samples, channels);
    for_each_chunk({samples.begin * pixels_, samples.end * pixels_}, [&](Range windows) {
      for (Index tap = 0; tap < taps(); ++tap) {
        T* to = gathers_ ? gathered_[part] : op.dx + windows.begin * count;
        Products::gemm(
            queue_of(part), rows_of(dz, windows),
            block_of(tap_of(op.weight, tap), channels, {0, g_.out_channels}).transposed(),
            {to, windows.size(), count}, {.bias = gathers_ ? nullptr : op.dx_bias});
        if (!gathers_) return;
        for_each_window(
            windows, tap, [to, count, dx = op.dx + channels.begin](Index row, Index at) {
              for_each_packet<T>(at < 0 ? 0 : count, [=](Index i, auto lanes) {
                const P sum = P::load(dx + at + i, lanes) + P::load(to + row * count + i, lanes);
                sum.store(dx + at + i, lanes);
              });
            });
      }
    });
  }

  void start_dx(const ConvolutionOperands<T>& op, Range samples, Range channels) const {
    const Index step = g_.in_channels;
    const T* bias = op.dx_bias;
    for (Index at = samples.begin * g_.in_size(); at < samples.end * g_.in_size(); at += step) {
      for_each_packet<T>(channels.size(), [=, dx = op.dx + at](Index i, auto lanes) {
        const Index channel = channels.begin + i;
        load_or(0, bias, channel, lanes).store(dx + channel, lanes);
      });
    }
  }

  // Calls visit(place among the windows, offset of the pixel under the tap), or with -1 for
  // padding.
  void for_each_window(Range windows, Index tap, Callable<Index, Index> auto visit) const {
    const Geometry g = g_;
    const Index width = g.x.out();
    const Index height = g.y.out();
    for (Index window = windows.begin; window < windows.end;) {
      const Index row = window / width;
      const Index y = g.y.start(row % height) + tap / g.x.kernel * g.y.dilation;
      const Index first_pixel = (row / height * g.y.in + y) * g.x.in;
      Index x = g.x.start(window % width) + tap % g.x.kernel * g.x.dilation;
      const Index end = (std::min)(windows.end, (row + 1) * width);
      for (; window < end; ++window, x += g.x.stride) {
        const bool inside = y >= 0 && y < g.y.in && x >= 0 && x < g.x.in;
        visit(window - windows.begin, inside ? (first_pixel + x) * g.in_channels : -1);
      }
    }
  }

  // Some channels of the pixels under one tap.
  LAMINA_NOINLINE Matrix<const T> gather(const T* x, Range windows, Range channels, Index tap,
                                         Index part) const {
    const Index count = channels.size();
    if (!gathers_) return {x + windows.begin * count, windows.size(), count};
    T* to = gathered_[part];
    for_each_window(windows, tap, [to, count, from = x + channels.begin](Index row, Index at) {
      for_each_packet<T>(count, [=](Index i, auto lanes) {
        (at < 0 ? P(0) : P::load(from + at + i, lanes)).store(to + row * count + i, lanes);
      });
    });
    return {to, windows.size(), count};
  }

  Geometry g_;
  Index pixels_;  // of one output
  bool backward_;
  bool gathers_;  // If not, it is one part, whose products share out their own work.
  Index parts_;
  int team_;     // the threads of each product
  Index chunk_;  // of windows
  PerPart<T> gathered_;
  T* dz_;
  PerPart<std::byte> scratch_;
};

}  // namespace lamina::inline LAMINA_ISA::detail::cpu
