// Declares what the random graphs of check_graphs.py have in common. Every graph has the same
// inputs and outputs, so one `Model` type in main.cpp runs them all, and a translation unit of
// graphs compiles only their own functions. graph.py has the same shapes and layers in PyTorch.
#pragma once

#include <cstdint>
#include <tuple>

#include "lamina/lamina.hpp"

namespace graphs {

using namespace lamina;

#if defined(LAMINA_WITH_CUDA)
using Device = Cuda;
#else
using Device = Cpu;
#endif

#if defined(GRAPHS_ARE_DYNAMIC)
inline constexpr bool is_dynamic = true;
#else
inline constexpr bool is_dynamic = false;
#endif

using ImageSample = Shape<4, is_dynamic ? dynamic : 5, 6>;
using VectorSample = Shape<is_dynamic ? dynamic : 6>;
using LabelSample = Of<std::int64_t, Shape<>>;
// The values that are no other output are joined in rows of this shape.
using RestSample = Shape<is_dynamic ? dynamic : 2048>;

template <class Sample>
using ValueOf = detail::TracedField<Sample, detail::On<Device, double>>;
using Image = ValueOf<ImageSample>;
using Vector = ValueOf<VectorSample>;
using Pooled = ValueOf<Shape<4, is_dynamic ? dynamic : 2, 3>>;
using Label = ValueOf<LabelSample>;
using Outputs = std::tuple<Image, Vector, Vector, ValueOf<RestSample>>;

using Forward = Outputs (*)(const Image&, const Vector&, const Label&);

// Lets main.cpp find a graph by its seed. The result only serves to initialise a variable.
bool add_graph(int seed, Forward forward);

// These apply built-in layers, whose kernels only main.cpp compiles. Two calls share their weights.
Image convolution(const Image& x);
Image normed_convolution(const Image& x);
Image batch_norm(const Image& x);
Image layer_norm(const Image& x);
Image rectifier(const Image& x);
Image softmax_of_channels(const Image& x);
Image linear_of_rows(const Image& x);
Pooled max_pool(const Image& x);
Pooled average_pool(const Image& x);
Vector head(const Image& x);
Vector dense(const Vector& x);

}  // namespace graphs
