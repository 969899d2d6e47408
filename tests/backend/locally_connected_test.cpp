#include "backend/harness.hpp"
#include "lamina/backend/locally_connected_kernels.hpp"

namespace locally_connected_test {

using namespace harness;

// Calls term(input, weight, output) with the positions of the factors of each term of one sample.
void for_each_term(const Geometry& g, const auto& term) {
  for (Index weight = 0; weight < g.depth() * g.out_size(); ++weight) {
    const Index pixel = weight / g.out_channels / g.depth();
    const Index k = weight / g.out_channels % g.depth();
    const Index y = pixel / g.x.out() * g.y.stride - g.y.padding + k / g.in_channels / g.x.kernel;
    const Index x = pixel % g.x.out() * g.x.stride - g.x.padding + k / g.in_channels % g.x.kernel;
    if (y < 0 || y >= g.y.in || x < 0 || x >= g.x.in) continue;
    term((y * g.x.in + x) * g.in_channels + k % g.in_channels, weight,
         pixel * g.out_channels + weight % g.out_channels);
  }
}

template <concepts::Scalar T>
void check_products(const Geometry& g, Index batch) {
  using Kernels = LocallyConnectedKernels<Tested, T>;
  CAPTURE(batch, g.in_channels, g.out_channels, g.y.in, g.x.in);
  Dice dice{2};
  const Buffer<T> x = dice.buffer<T>(batch * g.in_size());
  const Buffer<T> w = dice.buffer<T>(g.depth() * g.out_size());
  const Buffer<T> bias = dice.buffer<T>(g.out_size());
  const Buffer<T> dy = dice.buffer<T>(batch * g.out_size());

  Answers wanted_y{dy.size()};
  Answers wanted_dx{x.size()};
  Answers wanted_dw{Dice{3}.buffer<T>(w.size())};
  for (Index i = 0; i < dy.size(); ++i) wanted_y[i] += bias(i % bias.size());
  for_each_term(g, [&](Index in, Index weight, Index out) {
    for (Index sample = 0; sample < batch; ++sample, in += g.in_size(), out += g.out_size()) {
      wanted_y[out] += x(in) * w(weight);
      wanted_dx[in] += dy(out) * w(weight);
      wanted_dw[weight] += x(in) * dy(out);
    }
  });

  for (const int threads : thread_counts) {
    CAPTURE(threads);
    Buffer<T> y(dy.size());
    Buffer<T> dx(x.size());
    Buffer<T> dw = Dice{3}.buffer<T>(w.size());
    Scratch scratch{threads, Kernels::workspace(queue_with(threads), g, batch)};
    const LocallyConnectedOperands<T> op{.geometry = g,
                                         .batch = batch,
                                         .x = x.data(),
                                         .weight = w.data(),
                                         .bias = bias.data(),
                                         .y = y.data(),
                                         .dy = dy.data(),
                                         .dx = dx.data(),
                                         .dweight = dw.data()};
    Kernels::forward(scratch.queue(), op);
    Kernels::input_gradient(scratch.queue(), op);
    Kernels::weight_gradient(scratch.queue(), op);
    require_matches("y", y, wanted_y);
    require_matches("dx", dx, wanted_dx);
    require_matches("dweight", dw, wanted_dw);
    REQUIRE(scratch.margins_intact());
  }
}

WindowAxis slide(Index in, Index kernel, Index stride, Index padding) {
  return {.in = in, .kernel = kernel, .stride = stride, .padding = padding};
}

TEST_CASE("Locally connected products match plain loops") {
  for (const Index n : awkward_sizes<float>()) {
    check_products<float>({slide(3, 2, 1, 1), slide(4, 3, 2, 1), 2, n}, 3);
    check_products<float>({slide(3, 3, 1, 0), slide(3, 2, 1, 0), n, 3}, 1);
  }
  // Windows over nothing but padding, and inputs under no window.
  check_products<float>({slide(3, 2, 1, 3), slide(8, 1, 3, 2), 3, 2}, 2);
  check_products<float>({slide(7, 2, 4, 0), slide(2, 5, 1, 2), 1, 1}, 9);
  check_products<float>({slide(2, 2, 1, 0), slide(2, 2, 1, 0), 2, 2}, 0);
}

TEST_CASE("Locally connected products share a large batch among threads") {
  check_products<float>({slide(4, 3, 1, 1), slide(3, 2, 1, 0), 5, 17}, 131);
  check_products<double>({slide(1, 1, 1, 0), slide(11, 3, 1, 1), 19, 9}, 67);
}

}  // namespace locally_connected_test
