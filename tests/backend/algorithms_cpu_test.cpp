// Each of the CPU's algorithms, on shapes that would not all choose it.
#include "backend/convolution_trial.hpp"

namespace algorithms_test {

using namespace convolution_trial;
using cpu::Algorithm;

template <concepts::Scalar T, Algorithm Chosen>
struct By {
  using Scalar = T;
  template <Geometry G>
  using Compiled = cpu::ConvolutionBy<T, G, Chosen>;
};
template <concepts::Scalar T>
using Winograd = By<T, Algorithm::winograd>;

template <concepts::Scalar T, class Way = Winograd<T>, Index Packet = cpu::Packet<T>::size>
auto kernels() {
  std::array all{
      // Less than a tile, exactly one, and tiles that overhang by each amount.
      kernel<Way, WindowAxis{1, 3, 1, 1}, WindowAxis{2, 3, 1, 1}, 3, 2>(),
      kernel<Way, WindowAxis{6, 3}, WindowAxis{6, 3}, Packet, Packet>(),
      kernel<Way, WindowAxis{9, 3, 1, 1}, WindowAxis{12, 3}, Packet + 1, 2 * Packet - 1>(),
      kernel<Way, WindowAxis{5, 5}, WindowAxis{7, 5, 1, 2}, 2 * Packet + 1, 3>(),
      // Strips of every width, both ways.
      kernel<Way, WindowAxis{7, 3, 1, 1}, WindowAxis{3, 3}, 4 * Packet, 5 * Packet - 3>(),
      // Several blocks in an image, which threads share.
      kernel<Way, WindowAxis{45, 3, 1, 1}, WindowAxis{39, 3, 1, 1}, 5, Packet + 3>(),
      kernel<Way, WindowAxis{31, 5, 1, 1}, WindowAxis{22, 5, 1, 2}, Packet, 7>(),
      // Interleaved tiles, of which the last are fewer than the dilation.
      kernel<Way, WindowAxis{38, 3, 1, 2, 3}, WindowAxis{29, 3, 1, 2, 2}, Packet, 9>(),
      kernel<Way, WindowAxis{33, 5, 1, 3, 2}, WindowAxis{21, 5, 1, 0, 1}, 7, Packet + 1>(),
      // Tiles that see only padding, and inputs that no tile sees.
      kernel<Way, WindowAxis{3, 3, 1, 9}, WindowAxis{4, 3, 1, 7}, 2, 3>(),
      kernel<Way, WindowAxis{13, 3, 1, 0, 1, 3}, WindowAxis{9, 3, 1, 1, 1, 2}, 2, 3>()};
  for (auto& kernel : all) kernel.mixes_pixels = true;
  return all;
}

TEMPLATE_TEST_CASE("Winograd's convolution is right with every activation and any team",
                   "[backend]", float, double) {
  Dice dice{1};
  for (const auto& kernel : kernels<TestType>()) {
    INFO(describe(kernel.g));
    for (const Activation activation : activations) Trial{dice, kernel, 1, activation, {}}.check(1);
    for (const Index batch : {0, 5}) Trial{dice, kernel, batch, Activation::relu, {}}.check(7);
  }
}

TEMPLATE_TEST_CASE("Winograd's convolution does without any of its optional operands", "[backend]",
                   float, double) {
  Dice dice{2};
  for (const auto& kernel : kernels<TestType>()) {
    INFO(describe(kernel.g));
    for (const Wanted wanted : {Wanted{.bias = false, .dbias = false}, Wanted{.dx = false},
                                Wanted{.dweight = false, .dx_bias = true}}) {
      Trial{dice, kernel, 2, Activation::none, wanted}.check(2);
    }
  }
}

TEST_CASE("Winograd's convolution keeps its accuracy over hundreds of channels", "[backend]") {
  Dice dice{3};
  auto deep = kernel<Winograd<float>, WindowAxis{4, 3, 1, 1}, WindowAxis{4, 3, 1, 1}, 512, 272>();
  deep.mixes_pixels = true;
  Trial{dice, deep, 1, Activation::none, {}}.check(1);
}

TEST_CASE("Winograd's convolution is right when it transforms its filters in pieces", "[backend]") {
  Dice dice{9};
  // Threads divide the filters of the first two, and the tiles of the last.
  for (auto each :
       {kernel<Winograd<float>, WindowAxis{7, 3, 1, 1}, WindowAxis{3, 3, 1, 1}, 45, 171>(),
        kernel<Winograd<float>, WindowAxis{5, 5}, WindowAxis{7, 5}, 137, 55>(),
        kernel<Winograd<float>, WindowAxis{3, 3}, WindowAxis{3, 3}, 35, 211>()}) {
    INFO(describe(each.g));
    REQUIRE(cpu::winograd::has_large_filters<float>(each.g));
    each.mixes_pixels = true;
    const Index batch = each.g.in_channels == 35 ? cpu::winograd::largest_block : 2;
    Trial{dice, each, batch, Activation::relu, {.dx = false}}.check(batch);
  }
}

void check_every_way(Dice& dice, const Kernel<float>& kernel, Index batch) {
  INFO(describe(kernel.g));
  Trial{dice, kernel, 1, Activation::relu, {}}.check(1);
  Trial{dice, kernel, batch, Activation::tanh, {}}.check(batch + 1);
  Trial{dice, kernel, batch, Activation::none, {.dx = false}}.check(batch);
  Trial{dice, kernel, 1, Activation::none, {.dweight = false, .dx_bias = true}}.check(1);
}

TEST_CASE("A convolution is right as one product for each tap", "[backend]") {
  using Way = By<float, Algorithm::gemm>;
  Dice dice{5};
  for (const auto& each :
       {kernel<Way, WindowAxis{3, 1}, WindowAxis{5, 1}, 19, 70>(),
        kernel<Way, WindowAxis{3, 1, 1, 0, 1, 2}, WindowAxis{2, 1}, 2, 3>(),
        kernel<Way, WindowAxis{7, 1, 2}, WindowAxis{8, 1, 2}, 17, 3>(),
        kernel<Way, WindowAxis{9, 3, 2, 1, 3}, WindowAxis{13, 2, 1, 3}, 35, 21>(),
        // Threads that share the channels, and then chunks that cut through rows.
        kernel<Way, WindowAxis{5, 3, 1, 1}, WindowAxis{4, 3, 1, 1}, 75, 83>(),
        kernel<Way, WindowAxis{23, 2}, WindowAxis{29, 1}, 2, 260>(),
        kernel<Way, WindowAxis{23, 1}, WindowAxis{29, 1}, 260, 2>()}) {
    check_every_way(dice, each, 2);
    Trial{dice, each, 0, Activation::none, {}}.check(0);
  }
}

TEST_CASE("A direct convolution is right in bands", "[backend]") {
  using Way = By<float, Algorithm::direct>;
  Dice dice{6};
  for (const auto& each : {kernel<Way, WindowAxis{83, 3, 1, 1}, WindowAxis{97, 2, 1, 1}, 1, 16>(),
                           kernel<Way, WindowAxis{101, 3, 3, 7, 2}, WindowAxis{170, 1}, 9, 2>(),
                           kernel<Way, WindowAxis{67, 4, 2}, WindowAxis{300, 1, 2}, 6, 4, 2>(),
                           // Fewer rows of outputs than there are bands of inputs.
                           kernel<Way, WindowAxis{70, 2, 1, 0, 68}, WindowAxis{700, 1}, 5, 1>()}) {
    REQUIRE(each.g.in_size() + each.g.out_size() > cpu::block_scalars);
    check_every_way(dice, each, 2);
  }
}

TEST_CASE("The gradient of a few channels is right when it is folded from windows", "[backend]") {
  using Way = By<float, Algorithm::direct>;
  Dice dice{7};
  for (const auto& each :
       {kernel<Way, WindowAxis{61, 3, 2, 5, 3}, WindowAxis{59, 7, 1, 8}, 1, 67>(),
        kernel<Way, WindowAxis{9, 2, 3}, WindowAxis{23, 5, 2, 1}, 2, 41>()}) {
    REQUIRE(cpu::folds_windows<float>(each.g) == (cpu::Packet<float>::size > 1));
    check_every_way(dice, each, 2);
  }
}

TEST_CASE("A depthwise convolution is right when threads divide a sample into bands", "[backend]") {
  using Way = Usual<float>;
  Dice dice{10};
  check_every_way(dice, kernel<Way, WindowAxis{43, 3, 2, 2}, WindowAxis{90, 3, 2, 1}, 35, 35, 35>(),
                  1);
}

TEST_CASE("A depthwise convolution is right when its kernel computes a run of windows",
          "[backend]") {
  using Way = Usual<float>;
  Dice dice{11};
  // These have an image narrower than the kernel, windows that see only padding, and dilated rows.
  for (const auto& each :
       {kernel<Way, WindowAxis{2, 5, 1, 2}, WindowAxis{3, 5, 1, 2}, 17, 17, 17>(),
        kernel<Way, WindowAxis{3, 3, 1, 4}, WindowAxis{8, 3, 1, 11}, 16, 16, 16>(),
        kernel<Way, WindowAxis{9, 2, 3, 1, 2}, WindowAxis{30, 3, 2}, 9, 18, 9>()}) {
    check_every_way(dice, each, 2);
  }
}

TEST_CASE("A direct convolution is right when its copy spreads the pixels", "[backend]") {
  using Way = By<float, Algorithm::direct>;
  Dice dice{8};
  check_every_way(dice, kernel<Way, WindowAxis{4, 3, 1, 1}, WindowAxis{7, 2, 2, 1}, 128, 6, 2>(),
                  3);
  check_every_way(dice, kernel<Way, WindowAxis{3, 1}, WindowAxis{4, 2}, 128, 3>(), 3);
}

TEST_CASE("A convolution's workspace serves the batches on both sides of its choice", "[backend]") {
  constexpr WindowAxis slide{4, 3, 1, 1};
  using Usually = Convolution<Cpu, float, Geometry{slide, slide, 64, 64}>;
  REQUIRE(Usually::chosen({}, 1) == Algorithm::direct);
  REQUIRE(Usually::chosen({}, 9) == Algorithm::winograd);
  Dice dice{4};
  auto both = kernel<Usual<float>, slide, slide, 64, 64>();
  both.mixes_pixels = true;
  for (const Index batch : {1, 9}) Trial{dice, both, batch, Activation::none, {}}.check(9);
}

}  // namespace algorithms_test
