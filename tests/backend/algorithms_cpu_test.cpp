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
  std::array all{// Less than a tile, exactly one, and tiles that overhang by each amount.
                 kernel<Way, Slide{1, 3, 1, 1}, Slide{2, 3, 1, 1}, 3, 2>(),
                 kernel<Way, Slide{6, 3}, Slide{6, 3}, Packet, Packet>(),
                 kernel<Way, Slide{9, 3, 1, 1}, Slide{12, 3}, Packet + 1, 2 * Packet - 1>(),
                 kernel<Way, Slide{5, 5}, Slide{7, 5, 1, 2}, 2 * Packet + 1, 3>(),
                 // Strips of every width, both ways.
                 kernel<Way, Slide{7, 3, 1, 1}, Slide{3, 3}, 4 * Packet, 5 * Packet - 3>(),
                 // Several blocks in an image, which threads share.
                 kernel<Way, Slide{45, 3, 1, 1}, Slide{39, 3, 1, 1}, 5, Packet + 3>(),
                 kernel<Way, Slide{31, 5, 1, 1}, Slide{22, 5, 1, 2}, Packet, 7>(),
                 // Interleaved tiles, of which the last are fewer than the dilation.
                 kernel<Way, Slide{38, 3, 1, 2, 3}, Slide{29, 3, 1, 2, 2}, Packet, 9>(),
                 kernel<Way, Slide{33, 5, 1, 3, 2}, Slide{21, 5, 1, 0, 1}, 7, Packet + 1>(),
                 // Tiles that see only padding, and inputs that no tile sees.
                 kernel<Way, Slide{3, 3, 1, 9}, Slide{4, 3, 1, 7}, 2, 3>(),
                 kernel<Way, Slide{13, 3, 1, 0, 1, 3}, Slide{9, 3, 1, 1, 1, 2}, 2, 3>()};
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
  auto deep = kernel<Winograd<float>, Slide{4, 3, 1, 1}, Slide{4, 3, 1, 1}, 512, 272>();
  deep.mixes_pixels = true;
  Trial{dice, deep, 1, Activation::none, {}}.check(1);
}

void check_every_way(Dice& dice, const Kernel<float>& kernel, Index batch) {
  INFO(describe(kernel.g));
  Trial{dice, kernel, 1, Activation::relu, {}}.check(1);
  Trial{dice, kernel, batch, Activation::tanh, {}}.check(batch + 1);
  Trial{dice, kernel, batch, Activation::none, {.dx = false}}.check(batch);
  Trial{dice, kernel, 1, Activation::none, {.dweight = false, .dx_bias = true}}.check(1);
}

TEST_CASE("A convolution is right as one product for each tap", "[backend]") {
  using Way = By<float, Algorithm::tapwise>;
  Dice dice{5};
  for (const auto& each :
       {kernel<Way, Slide{3, 1}, Slide{5, 1}, 19, 70>(),
        kernel<Way, Slide{3, 1, 1, 0, 1, 2}, Slide{2, 1}, 2, 3>(),
        kernel<Way, Slide{7, 1, 2}, Slide{8, 1, 2}, 17, 3>(),
        kernel<Way, Slide{9, 3, 2, 1, 3}, Slide{13, 2, 1, 3}, 35, 21>(),
        // Threads that share the channels, and then chunks that cut through rows.
        kernel<Way, Slide{5, 3, 1, 1}, Slide{4, 3, 1, 1}, 75, 83>(),
        kernel<Way, Slide{23, 2}, Slide{29, 1}, 2, 260>(),
        kernel<Way, Slide{23, 1}, Slide{29, 1}, 260, 2>()}) {
    check_every_way(dice, each, 2);
    Trial{dice, each, 0, Activation::none, {}}.check(0);
  }
}

TEST_CASE("A direct convolution is right in bands", "[backend]") {
  using Way = By<float, Algorithm::direct>;
  Dice dice{6};
  for (const auto& each : {kernel<Way, Slide{83, 3, 1, 1}, Slide{97, 2, 1, 1}, 1, 16>(),
                           kernel<Way, Slide{101, 3, 3, 7, 2}, Slide{170, 1}, 9, 2>(),
                           kernel<Way, Slide{67, 4, 2}, Slide{300, 1, 2}, 6, 4, 2>(),
                           // Fewer rows of outputs than there are bands of inputs.
                           kernel<Way, Slide{70, 2, 1, 0, 68}, Slide{700, 1}, 5, 1>()}) {
    REQUIRE(cpu::Bands{each.g, each.g.y.in, 1}.count() > 1);
    check_every_way(dice, each, 2);
  }
}

TEST_CASE("The gradient of a few channels is right when it is folded from windows", "[backend]") {
  using Way = By<float, Algorithm::direct>;
  Dice dice{7};
  for (const auto& each : {kernel<Way, Slide{61, 3, 2, 5, 3}, Slide{59, 7, 1, 8}, 1, 67>(),
                           kernel<Way, Slide{9, 2, 3}, Slide{23, 5, 2, 1}, 2, 41>()}) {
    REQUIRE(cpu::folds_windows<float>(each.g) == (cpu::Packet<float>::size > 1));
    check_every_way(dice, each, 2);
  }
}

TEST_CASE("A direct convolution is right when its copy spreads the pixels", "[backend]") {
  using Way = By<float, Algorithm::direct>;
  Dice dice{8};
  check_every_way(dice, kernel<Way, Slide{4, 3, 1, 1}, Slide{7, 2, 2, 1}, 128, 6, 2>(), 3);
  check_every_way(dice, kernel<Way, Slide{3, 1}, Slide{4, 2}, 128, 3>(), 3);
}

TEST_CASE("A convolution's workspace serves the batches on both sides of its choice", "[backend]") {
  constexpr Slide slide{4, 3, 1, 1};
  using Usually = Convolution<Cpu, float, Geometry{slide, slide, 64, 64}>;
  REQUIRE(Usually::chosen({}, 1) == Algorithm::direct);
  REQUIRE(Usually::chosen({}, 9) == Algorithm::winograd);
  Dice dice{4};
  auto both = kernel<Usual<float>, slide, slide, 64, 64>();
  both.mixes_pixels = true;
  for (const Index batch : {1, 9}) Trial{dice, both, batch, Activation::none, {}}.check(9);
}

}  // namespace algorithms_test
