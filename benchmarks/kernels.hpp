// Times single convolutions and products. kernels.py writes a main function that lists them.
#pragma once

#include <array>
#include <cstddef>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <lamina/backend/cpu/conv/convolution.hpp>
#include <lamina/backend/cpu/elementwise.hpp>
#include <lamina/backend/cpu/gemm/matrix_kernels.hpp>
#include <lamina/layers/context.hpp>
#include <lamina/layers/linear.hpp>
#include <random>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "arguments.hpp"
#include "timing.hpp"

namespace benchmarks {

using lamina::Cpu;
using lamina::Index;
using lamina::detail::Geometry;
using Queue = lamina::detail::Queue<Cpu>;
using Operands = lamina::detail::ConvolutionOperands<float>;

// One way to compute one shape.
struct Kernel {
  std::string name;
  std::string description;
  Geometry geometry;  // a product's is that of a 1x1 convolution of one pixel
  Index batch;
  std::size_t (*workspace)(Queue, Index batch);
  void (*forward)(Queue, const Operands&);
  void (*backward)(Queue, const Operands&);
  bool chosen = true;  // whether a model would use it
};

// `Way` has the functions of detail::Convolution.
template <class Way>
Kernel kernel_of(const char* name, const char* description, const Geometry& geometry, Index batch) {
  return {.name = name,
          .description = description,
          .geometry = geometry,
          .batch = batch,
          .workspace = [](Queue queue, Index size) { return Way::workspace(queue, size, true); },
          .forward = [](Queue queue, const Operands& each) { Way::forward(queue, each); },
          .backward = [](Queue queue, const Operands& each) { Way::backward(queue, each); }};
}

// Calls Linear's bound layer as a model does.
template <Index Inputs, Index Outputs>
class Product {
 public:
  static std::size_t workspace(Queue queue, Index batch, bool /*training*/) {
    return call(queue, {.batch = batch}, [](const auto& on) { return Layer::workspace(on); });
  }
  static void forward(Queue queue, const Operands& operands) {
    call(queue, operands, [](const auto& context) { Layer::forward(context); });
  }
  static void backward(Queue queue, const Operands& operands) {
    call(queue, operands, [](const auto& context) { Layer::backward(context); });
  }

 private:
  using In = lamina::Shape<Inputs>;
  using Layer = lamina::detail::BoundLayer<lamina::Linear<Outputs>, In>;

  // The bias follows the weight, as in Arrays.
  static lamina::detail::OpBindings wire() {
    constexpr auto trained = lamina::Parameter::Role::trained;
    const std::size_t bias = lamina::detail::aligned(sizeof(float) * Inputs * Outputs);
    return {.inputs = {1},
            .input_gradients = {2},
            .output = 3,
            .output_gradient = 4,
            .slices = {{.offset = 0, .size = Inputs * Outputs, .role = trained},
                       {.offset = bias, .size = Outputs, .role = trained}}};
  }

  static auto call(Queue queue, const Operands& operands, const auto& function) {
    static const lamina::detail::OpBindings bindings = wire();
    const std::array<void*, 5> addresses{nullptr, const_cast<float*>(operands.x), operands.dx,
                                         operands.y, const_cast<float*>(operands.dy)};
    const lamina::detail::PassState pass{
        .batch = operands.batch,
        .training = true,
        .addresses = addresses.data(),
        .parameters = reinterpret_cast<const std::byte*>(operands.weight),
        .gradients = reinterpret_cast<std::byte*>(operands.dweight),
        .queue = &queue};
    return function(
        lamina::detail::Context<Cpu, float, typename Layer::Output, In>{{pass, bindings}});
  }
};

template <Geometry G>
Kernel convolution(const char* name, const char* description, Index batch) {
  return kernel_of<lamina::detail::Convolution<Cpu, float, G>>(name, description, G, batch);
}

template <Index Inputs, Index Outputs>
Kernel product(const char* name, const char* description, Index batch) {
  const Geometry geometry{.y = {}, .x = {}, .in_channels = Inputs, .out_channels = Outputs};
  return kernel_of<Product<Inputs, Outputs>>(name, description, geometry, batch);
}

// A kernel's operands and workspace. The inputs are uniform from -1 to 1, the same in every run.
class Arrays {
 public:
  explicit Arrays(const Kernel& kernel) {
    const Geometry& g = kernel.geometry;
    const std::array sizes{kernel.batch * g.in_size(), g.depth() * g.out_channels, g.out_channels,
                           kernel.batch * g.out_size()};
    std::size_t bytes = kernel.workspace(queue, kernel.batch);
    for (const Index size : sizes)
      bytes += 2 * lamina::detail::aligned(sizeof(float) * count(size));
    memory_ = lamina::detail::Storage<Cpu>::zeros(bytes);

    std::byte* next = memory_.data();
    for (std::size_t i = 0; i < all_.size(); ++i) {
      all_[i] = {reinterpret_cast<float*>(next), count(sizes[i % sizes.size()])};
      next += lamina::detail::aligned(all_[i].size_bytes());
    }
    queue.workspace = lamina::detail::Workspace{next};

    const auto [x, weight, bias, dy, dx, dweight, dbias, y] = all_;
    std::minstd_rand random{1};
    for (const std::span<float> input : {x, weight, bias, dy}) {
      for (float& value : input) value = static_cast<float>(random()) * 0x1p-30F - 1;
    }
    operands = {.batch = kernel.batch,
                .x = x.data(),
                .weight = weight.data(),
                .bias = bias.data(),
                .y = y.data(),
                .dy = dy.data(),
                .dx = dx.data(),
                .dweight = dweight.data(),
                .dbias = dbias.data()};
  }
  Arrays(const Arrays&) = delete;
  Arrays& operator=(const Arrays&) = delete;

  void write(const std::string& path) const {
    std::ofstream file{path, std::ios::binary};
    for (const std::span<float> array : all_) {
      file.write(reinterpret_cast<const char*>(array.data()),
                 static_cast<std::streamsize>(array.size_bytes()));
    }
    if (!file.flush()) throw std::runtime_error("cannot write " + path);
  }

  Queue queue = Queue::current();
  Operands operands;

 private:
  static std::size_t count(Index size) { return static_cast<std::size_t>(size); }

  lamina::detail::Storage<Cpu> memory_;
  std::array<std::span<float>, 8> all_;
};

inline constexpr const char* kernels_usage = R"(usage: PROGRAM [OPTION...] [NAME...]
Prints the median times of each named kernel, by default of all.

  --seconds S   time each pass for S seconds (default: 0.1)
  --threads N   use N threads (default: all cores)
  --times PASS  print every time of forward, backward or both as JSON
  --write FILE  write x, weight, bias, dy, dx, dweight, dbias and y as raw floats
  --list        print each kernel's name, and whether a model would choose it, as JSON
)";

struct KernelOptions {
  double seconds = 0.1;
  std::string pass;
  std::string file;
  bool list = false;
};

inline void run_kernel(const Kernel& kernel, const KernelOptions& options) {
  if (options.list) {
    std::cout << R"({"name":")" << kernel.name << R"(","chosen":)" << std::boolalpha
              << kernel.chosen << R"(,"threads":)" << lamina::get_num_threads() << "}\n";
    return;
  }
  const lamina::detail::FlushDenormals flush;
  const Arrays arrays{kernel};
  const auto run = [&](bool forward, bool backward) {
    if (forward) kernel.forward(arrays.queue, arrays.operands);
    if (backward) kernel.backward(arrays.queue, arrays.operands);
  };
  const auto time = [&](const std::string& pass) {
    const bool forward = pass != "backward";
    const bool backward = pass != "forward";
    return time_calls([&] { run(forward, backward); }, options.seconds);
  };

  if (!options.file.empty()) {
    run(true, true);
    arrays.write(options.file);
  } else if (!options.pass.empty()) {
    std::cout << R"({"times":)" << json_array(time(options.pass)) << "}\n";
  } else {
    const Geometry& g = kernel.geometry;
    double flops = 2 * static_cast<double>(kernel.batch * g.out_size() * g.depth());
    std::cout << std::setw(8) << kernel.name << std::fixed;
    for (const char* pass : {"forward", "backward"}) {
      const double taken = median(time(pass));
      std::cout << "  " << pass << std::setprecision(3) << std::setw(8) << taken * 1e3 << " ms"
                << std::setprecision(0) << std::setw(5) << flops / taken / 1e9 << " GFLOP/s";
      flops *= 2;
    }
    std::cout << "  " << kernel.description << '\n' << std::flush;
  }
}

inline const Kernel& kernel_named(const std::vector<Kernel>& kernels, const std::string& name) {
  std::string known;
  for (const Kernel& kernel : kernels) {
    if (kernel.name == name) return kernel;
    known.append(" ").append(kernel.name);
  }
  throw std::invalid_argument(name + " is not an option, nor a kernel of this build:" + known);
}

// `list` gives the kernels. It is called once the threads are set, since a choice may follow them.
inline void run_kernels(std::vector<Kernel> (*list)(), Arguments words) {
  KernelOptions options;
  std::vector<std::string> names;
  while (!words.empty()) {
    const std::string word = words.next();
    if (word == "--help" || word == "-h") {
      std::cout << kernels_usage;
      return;
    }
    if (word == "--seconds") {
      options.seconds = words.positive<double>();
    } else if (word == "--threads") {
      lamina::set_num_threads(words.positive<int>());
    } else if (word == "--times") {
      options.pass = words.value();
      if (options.pass != "forward" && options.pass != "backward" && options.pass != "both") {
        throw std::invalid_argument(options.pass + " is not forward, backward or both");
      }
    } else if (word == "--write") {
      options.file = words.value();
    } else if (word == "--list") {
      options.list = true;
    } else {
      names.push_back(word);
    }
  }
  const std::vector<Kernel> kernels = list();
  if (names.empty()) {
    for (const Kernel& kernel : kernels) names.push_back(kernel.name);
  }
  for (const std::string& name : names) run_kernel(kernel_named(kernels, name), options);
}

}  // namespace benchmarks
