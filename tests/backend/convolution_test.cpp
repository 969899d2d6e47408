#include "backend/convolution_trial.hpp"

namespace convolution_test {

using namespace convolution_trial;

// A Slide is {input, kernel, stride, padding, dilation, windows}.
template <concepts::Scalar T, class Way = Usual<T>, Index Packet = cpu::Packet<T>::size>
constexpr std::array kernels{
    // One pixel, and kernels of one pixel.
    kernel<Way, WindowAxis{1, 1}, WindowAxis{1, 1}, 1, 1>(),
    kernel<Way, WindowAxis{1, 3, 1, 1}, WindowAxis{1, 3, 1, 1}, 3, 2>(),
    kernel<Way, WindowAxis{3, 1}, WindowAxis{5, 1}, Packet, Packet>(),
    // Channels on either side of a packet and of a panel.
    kernel<Way, WindowAxis{5, 3, 1, 1}, WindowAxis{7, 3, 1, 1}, Packet + 1, 2 * Packet - 1>(),
    kernel<Way, WindowAxis{4, 2}, WindowAxis{3, 2}, 2 * Packet - 1, Packet + 1>(),
    kernel<Way, WindowAxis{3, 2}, WindowAxis{4, 3, 1, 1}, 4 * Packet + 1, 5 * Packet + 3>(),
    // Whole panels, which one image reads unpacked, and pixels of exactly a kilobyte.
    kernel<Way, WindowAxis{3, 2}, WindowAxis{3, 2}, 2, 8 * Packet>(),
    kernel<Way, WindowAxis{2, 1}, WindowAxis{3, 2}, 3, 1024 / Index{sizeof(T)}>(),
    // Rectangular kernels, and padding along one axis.
    kernel<Way, WindowAxis{5, 2, 2}, WindowAxis{8, 3, 2}, 1, 1>(),
    kernel<Way, WindowAxis{7, 5, 1, 2}, WindowAxis{11, 1}, 2, 7>(),
    kernel<Way, WindowAxis{1, 1}, WindowAxis{37, 7, 1, 3}, 5, 3>(),
    kernel<Way, WindowAxis{23, 11, 1, 1}, WindowAxis{1, 1}, 1, 5>(),
    // Kernels as large as the input, and as the padded input.
    kernel<Way, WindowAxis{5, 5}, WindowAxis{3, 3}, 7, 13>(),
    kernel<Way, WindowAxis{2, 6, 1, 2}, WindowAxis{3, 5, 2, 1}, 3, 5>(),
    // Strides that leave the last inputs unused, or whose phases differ in size.
    kernel<Way, WindowAxis{8, 3, 2, 1}, WindowAxis{8, 3, 2, 1}, Packet, 2 * Packet>(),
    kernel<Way, WindowAxis{13, 7, 2, 3}, WindowAxis{17, 5, 3, 1}, 3, Packet>(),
    kernel<Way, WindowAxis{11, 4, 4}, WindowAxis{7, 2, 1}, 5, 2>(),
    // Strides larger than the kernel, and than the input.
    kernel<Way, WindowAxis{7, 1, 2}, WindowAxis{8, 1, 2}, Packet + 1, 3>(),
    kernel<Way, WindowAxis{13, 2, 5, 1}, WindowAxis{11, 3, 4}, 2, 5>(),
    kernel<Way, WindowAxis{2, 2, 3, 2}, WindowAxis{3, 2, 7}, 3, 2>(),
    // Padding larger than the kernel, so that some windows see only zeros, or all do.
    kernel<Way, WindowAxis{3, 1, 1, 2}, WindowAxis{4, 2, 1, 3}, 2, 3>(),
    kernel<Way, WindowAxis{5, 2, 3, 5}, WindowAxis{4, 3, 2, 4}, 3, Packet + 1>(),
    kernel<Way, WindowAxis{1, 1, 3, 2}, WindowAxis{1, 1, 2, 1}, 2, 2>(),
    // Enough pixels that the weight's gradient goes in bands, and a row longer than a band.
    kernel<Way, WindowAxis{37, 3, 1, 1}, WindowAxis{31, 3, 1, 1}, 1, 3>(),
    kernel<Way, WindowAxis{2, 1}, WindowAxis{1543, 2}, 1, 2>(),
    // Dilations that are prime to the stride, share a factor with it, and are a multiple of it.
    kernel<Way, WindowAxis{9, 3, 2, 1, 3}, WindowAxis{13, 3, 4, 3, 6}, 3, 2>(),
    kernel<Way, WindowAxis{7, 3, 2, 2, 2}, WindowAxis{5, 2, 1, 0, 1}, 2, 3>(),
    // More windows than fit, and fewer.
    kernel<Way, WindowAxis{3, 4, 1, 1, 1, 3}, WindowAxis{7, 2, 1, 0, 3, 2}, 2, 3>(),
    kernel<Way, WindowAxis{3, 1, 1, 0, 1, 2}, WindowAxis{2, 1}, 2, 3>(),
    // Groups that are narrow, that overhang a panel, and that one image reads unpacked.
    kernel<Way, WindowAxis{19, 3, 1, 1}, WindowAxis{5, 3, 2, 2, 2}, 6, 9, 3>(),
    kernel<Way, WindowAxis{3, 2}, WindowAxis{4, 2, 2, 1}, 2 * (Packet + 1), 2 * (4 * Packet + 1),
           2>(),
    kernel<Way, WindowAxis{2, 1}, WindowAxis{3, 1}, 10, 2 * Packet, 2>(),
    // Depthwise, with runs of every length, a long row, phases with no taps, and several bands.
    kernel<Way, WindowAxis{4, 3, 1, 1}, WindowAxis{9, 3, 1, 1}, 5 * Packet + 3, 5 * Packet + 3,
           5 * Packet + 3>(),
    kernel<Way, WindowAxis{7, 3, 2, 1}, WindowAxis{12, 7, 2, 3}, 2 * Packet, 2 * Packet,
           2 * Packet>(),
    kernel<Way, WindowAxis{7, 3, 2, 4, 2}, WindowAxis{301, 3, 2, 1, 3}, 3, 3, 3>(),
    kernel<Way, WindowAxis{2, 4, 1, 1, 1, 2}, WindowAxis{5, 2, 3, 4}, 2, 2, 2>(),
    // With few filters for each channel, and with many.
    kernel<Way, WindowAxis{5, 3, 2, 1}, WindowAxis{6, 2, 1, 1, 2}, 5, 10, 5>(),
    kernel<Way, WindowAxis{3, 2}, WindowAxis{3, 2}, 2, 2 * (Packet + 1), 2>()};

TEMPLATE_TEST_CASE("A convolution and its gradients are right with every activation", "[backend]",
                   float, double) {
  Dice dice{1};
  for (const auto& kernel : kernels<TestType>) {
    INFO(describe(kernel.g));
    for (const Activation activation : activations) {
      for (const Index batch : {0, 1, 3}) Trial{dice, kernel, batch, activation, {}}.check(batch);
    }
  }
}

TEMPLATE_TEST_CASE("A convolution is right when threads share the batch", "[backend]", float,
                   double) {
  Dice dice{2};
  for (const auto& kernel : kernels<TestType>) {
    INFO(describe(kernel.g));
    const Index batch = batch_for_all_threads(kernel.g);
    Trial{dice, kernel, batch, dice.pick(activations), {}}.check(batch);
  }
}

TEMPLATE_TEST_CASE("A convolution does without any of its optional operands", "[backend]", float,
                   double) {
  Dice dice{3};
  for (const auto& kernel : kernels<TestType>) {
    INFO(describe(kernel.g));
    // The one that is padded and ungrouped, and each that has groups.
    if (&kernel != &kernels<TestType>[3] && kernel.g.groups == 1) continue;
    const Index shared = support::on_cpu ? batch_for_all_threads(kernel.g) : 1;
    for (const Wanted wanted : {Wanted{.bias = false, .dbias = false}, Wanted{.dx = false},
                                Wanted{.dweight = false}, Wanted{true, true, false, false}}) {
      for (const Index batch : {Index{2}, shared}) {
        Trial{dice, kernel, batch, dice.pick(activations), wanted}.check(batch);
      }
    }
  }
}

TEST_CASE("A frozen convolution whose input needs no gradient reads nothing", "[backend]") {
  for (const auto& kernel : kernels<float>) {
    INFO(describe(kernel.g));
    Buffer<std::byte> memory(static_cast<Index>(kernel.workspace(queue_with(2), 3, true)));
    Queue<Tested> queue = queue_with(2);
    queue.workspace = Workspace{memory.data()};
    kernel.backward(queue, {.batch = 3, .activation = Activation::relu});
    REQUIRE(memory == Buffer<std::byte>(memory.size()));
  }
}

TEMPLATE_TEST_CASE("A convolution's input gradient takes a bias, for its transpose", "[backend]",
                   float, double) {
  Dice dice{6};
  for (const auto& kernel : kernels<TestType>) {
    INFO(describe(kernel.g));
    const Wanted wanted{.dweight = false, .dbias = false, .dx_bias = true};
    Trial{dice, kernel, 2, Activation::none, wanted}.check(2);
  }
}

TEMPLATE_TEST_CASE("A convolution's workspace serves any smaller batch or team", "[backend]", float,
                   double) {
  Dice dice{4};
  for (const auto& kernel : kernels<TestType>) {
    INFO(describe(kernel.g));
    const auto bytes = [&](int threads, Index batch, bool training) {
      return kernel.workspace(queue_with(threads), batch, training);
    };
    const Index capacity = batch_for_all_threads(kernel.g);
    for (const int threads : thread_counts) {
      bool grows = true;
      for (Index batch = 1; batch <= capacity; batch += 1 + batch / 4) {
        grows = grows && bytes(threads, batch, false) <= bytes(threads, batch, true);
        for (const bool training : {false, true}) {
          const std::size_t needed = bytes(threads, batch, training);
          grows = grows && bytes(threads, batch - 1, training) <= needed &&
                  needed <= bytes(threads + 1, batch, training);
        }
      }
      CAPTURE(threads);
      REQUIRE(grows);
      // Each thread has sums of its own, so this shows that the batch does occupy them all.
      if (threads > 1) REQUIRE(bytes(threads, capacity, true) > bytes(threads - 1, capacity, true));
    }
    for (const Index batch : {Index{1}, capacity * 2 / 3}) {
      Trial{dice, kernel, batch, Activation::none, {}}.check(capacity);
    }
  }
}

#if defined(LAMINA_WITH_CUDA)

// Here each launch has at most this many pixels, or one sample.
template <concepts::Scalar T, Index Pixels = 1>
struct Chunked {
  using Scalar = T;
  template <Geometry G>
  using Compiled = detail::cuda::GemmConvolution<T, G, Pixels>;
};

TEST_CASE("An implicit GEMM is right for any group, one sample at a time", "[backend]") {
  Dice dice{5};
  for (const auto& kernel : kernels<float, Chunked<float>>) {
    INFO(describe(kernel.g));
    Trial{dice, kernel, 3, dice.pick(activations), {}}.check(3);
  }
}

constexpr WindowAxis nine{9, 3, 1, 1};
constexpr WindowAxis halved{9, 3, 2, 1};

// These have every tile, with one split of the depth and with several, and sizes that overhang it.
template <class Way>
constexpr std::array tiled{
    kernel<Way, nine, nine, 8, 12>(),        kernel<Way, halved, nine, 12, 24>(),
    kernel<Way, nine, halved, 24, 68>(),     kernel<Way, halved, halved, 68, 40>(),
    kernel<Way, nine, nine, 3, 20>(),        kernel<Way, halved, nine, 30, 66>(),
    kernel<Way, halved, halved, 16, 40, 2>()};

TEST_CASE("An implicit GEMM is right with every tile", "[backend]") {
  Dice dice{7};
  for (const auto& kernel : tiled<Usual<float>>) {
    INFO(describe(kernel.g));
    Trial{dice, kernel, 11, Activation::relu, {.dx_bias = true}}.check(11);
    Trial{dice, kernel, 4, Activation::none, {.dx = false}}.check(4);
  }
}

// Returns the output and two gradients of a convolution of small integers, which no precision
// rounds. Each array begins `skipped` elements into its memory.
std::array<Buffer<float>, 3> of_integers(const Kernel<float>& kernel, Queue<Tested> queue,
                                         Index skipped) {
  constexpr Index batch = 11;
  const Geometry& g = kernel.g;
  Dice dice{8};
  const auto integers = [&](Index count) {
    Buffer<float> buffer(count + 1);
    for (Index i = 0; i <= count; ++i)
      buffer[(i + skipped) % (count + 1)] = static_cast<float>(dice.below(9) - 4);
    return buffer;
  };
  const auto x = integers(batch * g.in_size());
  const auto weight = integers(g.depth() * g.out_channels);
  const auto dy = integers(batch * g.out_size());
  std::array results{dy, x, weight};
  const ConvolutionOperands<float> operands{.batch = batch,
                                            .x = x.data() + skipped,
                                            .weight = weight.data() + skipped,
                                            .y = results[0].data() + skipped,
                                            .dy = dy.data() + skipped,
                                            .dx = results[1].data() + skipped,
                                            .dweight = results[2].data() + skipped};
  kernel.forward(queue, operands);
  kernel.backward(queue, operands);
  return results;
}

TEST_CASE("Tensor cores and misaligned arrays give the same sums of integers", "[backend]") {
  using detail::cuda::tensor_core_passes;
  const auto same = [](const auto& expected, const auto& found, Index skipped) {
    bool equal = true;
    for (std::size_t kind = 0; kind < found.size(); ++kind) {
      const Index size = found[kind].size();
      for (Index i = 0; i < size; ++i) {
        equal = equal && found[kind]((i + skipped) % size) == expected[kind](i);
      }
    }
    return equal;
  };
  for (const auto& kernel : tiled<Chunked<float, 1000>>) {
    INFO(describe(kernel.g));
    const auto expected = of_integers(kernel, {}, 0);
    CHECK(same(expected, of_integers(kernel, {}, 1), 1));
    if (!detail::cuda::has_tensor_cores()) continue;
    const Queue<Tested> tf32{.tensor_core_passes = tensor_core_passes<Precision::tf32>};
    const Queue<Tested> bf16{.tensor_core_passes = tensor_core_passes<Precision::bf16>};
    CHECK(same(expected, of_integers(kernel, tf32, 0), 0));
    CHECK(same(expected, of_integers(kernel, bf16, 0), 0));
  }
}

TEST_CASE("An image too large for the GPU's indices is refused", "[backend]") {
  constexpr WindowAxis huge{Index{1} << 15, 3, 1, 1};
  const auto forward = kernel<Chunked<float>, huge, huge, 1, 1>().forward;
  REQUIRE_THROWS_WITH(forward({}, {.batch = 1}), Contains("this has 32770 x 32770"));
}

#endif

}  // namespace convolution_test
