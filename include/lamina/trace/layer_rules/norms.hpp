// Writes the normalisation layers out as terms, for `grad`.
#pragma once

#include <utility>

#include "lamina/trace/graph/joining.hpp"
#include "lamina/trace/layer_rules/layer_terms.hpp"

namespace lamina::inline LAMINA_ISA::detail::trace {

// Computes (x - mean) / sqrt(variance + eps), with the statistics of these axes.
LAMINA_LAZY Term normalise_over(Term x, AxisSet axes, double eps) {
  const Term centred = x - mean(x, axes);
  return centred * (1 / sqrt(mean(centred * centred, axes) + eps));
}

// Multiplies by a weight and adds a bias, each only if it exists.
LAMINA_LAZY Term scale_and_shift(Term x, Term weight, Term bias) {
  return with_bias(weight.exists() ? x * weight : x, bias);
}

LAMINA_LAZY Term write_out_layer_norm(const LayerTerms& layer) {
  const Term x = layer.input();
  const AxisSet axes = all_axes(x.rank()) & ~all_axes(layer.definition.axis + 1);
  const Term normalised = normalise_over(x, axes, layer.info.traits.eps);
  return scale_and_shift(normalised, layer.tensor(0), layer.tensor(1));
}

// An eps of 0 stands for the machine epsilon of the model's scalar type.
LAMINA_LAZY Term write_out_rms_norm(const LayerTerms& layer) {
  const Term x = layer.input();
  const AxisSet axes = all_axes(x.rank()) & ~all_axes(layer.definition.axis + 1);
  const double least = layer.info.output.type == DType::f32 ? 0x1p-23 : 0x1p-52;
  const double eps = layer.info.traits.eps > 0 ? layer.info.traits.eps : least;
  const Term normalised = x * rsqrt(mean(x * x, axes) + eps);
  return scale_and_shift(normalised, layer.tensor(0), Term{});
}

LAMINA_LAZY Term write_out_group_norm(const LayerTerms& layer) {
  const Term x = layer.input();
  const Index groups = layer.definition.number;
  // The channels and the pixels stay on separate axes, so that a channels-last image needs no copy.
  const Term grouped =
      reshape(x, {x.extent(0), groups, x.extent(1).constant / groups, product(x.extents(), 2)});
  const Term normalised =
      normalise_over(grouped, only_axis(2) | only_axis(3), layer.info.traits.eps);
  return scale_and_shift(reshape(normalised, x.extents()), layer.tensor_along(1, 0),
                         layer.tensor_along(1, 1));
}

// In training, the layer uses the batch's statistics unless its own are frozen, or the batch has
// only one value for each channel. Neither is known yet, so `where` chooses.
LAMINA_LAZY Term write_out_batch_norm(const LayerTerms& layer) {
  const Term x = layer.input();
  Term centre = layer.tensor_along(1, 2);
  Term variance = layer.tensor_along(1, 3);
  if (layer.tracer.is_training()) {
    // The trainer gives this name when it refuses to split the batch.
    const char* const caller = std::exchange(x.graph->function, "grad through a batch norm");
    const AxisSet axes = all_axes(x.rank()) & ~only_axis(1);
    const Term frozen = layer.is_frozen(2);
    const auto choose = [&](Term running, Term of_batch) {
      if (const SymInt pixels = product(x.extents(), 2); pixels == 1 || !pixels.is_static()) {
        of_batch = where(real_count(*x.graph, count_along(x, axes)) > 1, of_batch, running);
      }
      return where(frozen, running, of_batch);
    };
    centre = choose(centre, mean(x, axes));
    const Term centred = x - centre;
    variance = choose(variance, mean(centred * centred, axes));
    x.graph->function = caller;
  }
  const Term scale = layer.tensor_along(1, 0) / sqrt(variance + layer.info.traits.eps);
  return (x - centre) * scale + layer.tensor_along(1, 1);
}

// Returns the mean of the `size` elements around each position along an axis, which counts zeros
// beyond the edges. An even window has one more element before its centre than after it.
LAMINA_LAZY Term mean_of_neighbours(Term x, int axis, Index size) {
  const SymInt length = x.extent(axis);
  const Term padded = pad(x, axis, size / 2, (size - 1) / 2);
  Term total = slice(padded, axis, 0, length);
  for (Index i = 1; i < size; ++i) total = total + slice(padded, axis, i, length);
  return total * (1 / static_cast<double>(size));
}

LAMINA_LAZY Term response_norm(Term x, const Definition& norm) {
  const bool within_map = norm.computes == Computes::response_norm_within_map;
  Term squares = mean_of_neighbours(x * x, within_map ? 2 : 1, norm.number);
  if (within_map) squares = mean_of_neighbours(squares, 3, norm.number);
  return x * pow(norm.offset + norm.alpha * squares, -norm.beta);
}

LAMINA_LAZY Term write_out_standardize(const LayerTerms& layer) {
  const int axis = layer.definition.axis + 1;
  const Term centred = layer.input() - layer.tensor_along(axis, 0);
  const Term deviation = layer.tensor_along(axis, 1);
  // A deviation is 0 until it has been measured, and then the layer makes the pass throw. Reading
  // its output keeps the layer in a plan that needs only the derivative.
  return centred / where(equal(deviation, 0), detach(layer.output()), deviation);
}

}  // namespace lamina::inline LAMINA_ISA::detail::trace
