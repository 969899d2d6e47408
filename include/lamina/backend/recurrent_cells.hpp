// Implements the equations of one time step of an LSTM and a GRU, which are PyTorch's. They are
// written once for `V`, which is one hidden unit or a SIMD vector of them.
//
// Each gate's pre-activation has two parts. The input projection is x weight_ih^T + bias_ih, and
// the hidden projection is h weight_hh^T + bias_hh. The caller computes both.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>

#include "lamina/backend/activation.hpp"
#include "lamina/core/shape.hpp"

namespace lamina::inline LAMINA_ISA::detail {

// A cell type has these static members:
// - `gates` is the number of gates.
// - `states` is 1 if the state is only h, and 2 if it also has c.
// - `sides` is 1 if a gate's two projections always have the same gradient, and otherwise 2.
// - forward(sums, state) advances the state, and returns a record for the backward pass. Its second
//   template argument may replace the sigmoid.
// - backward(record, gradient) returns the gradients of the projections. It replaces the gradient
//   of the new state with that of the previous one, except for the term that passes through
//   weight_hh, which the caller adds.
template <class C>
concept RecurrentCell = requires { Index{C::gates + C::states + C::sides}; };

template <Lanes V>
struct CellState {
  V h;
  V c;
};

// The values that a time step saves for its backward pass.
template <Lanes V, std::size_t Gates>
struct CellRecord {
  std::array<V, Gates> gates;
  // `previous` is h before the step.
  V previous;
  // An LSTM saves c before the step here, and a GRU saves the hidden projection of its n gate.
  V saved;
};

// The input projection and the hidden projection of each gate, or their gradients.
template <Lanes V, std::size_t Gates>
struct GateSums {
  std::array<V, Gates> input;
  std::array<V, Gates> hidden;
};

struct GateSigmoid {
  template <Lanes V>
  LAMINA_INLINE LAMINA_HOST_DEVICE V operator()(V x) const {
    return sigmoid(x);
  }
};

struct LstmCell {
  static constexpr Index gates = 4;
  static constexpr Index states = 2;
  static constexpr Index sides = 1;

  template <Lanes V, std::invocable<V> Sigmoid = GateSigmoid>
  LAMINA_INLINE LAMINA_HOST_DEVICE static CellRecord<V, 4> forward(const GateSums<V, 4>& sums,
                                                                   CellState<V>& state) {
    const V i = Sigmoid{}(sums.input[0] + sums.hidden[0]);
    const V f = Sigmoid{}(sums.input[1] + sums.hidden[1]);
    const V g = tanh(sums.input[2] + sums.hidden[2]);
    const V o = Sigmoid{}(sums.input[3] + sums.hidden[3]);
    const CellRecord<V, 4> record{{i, f, g, o}, state.h, state.c};
    state.c = f * state.c + i * g;
    state.h = o * tanh(state.c);
    return record;
  }

  template <Lanes V>
  LAMINA_INLINE LAMINA_HOST_DEVICE static GateSums<V, 4> backward(const CellRecord<V, 4>& record,
                                                                  CellState<V>& gradient) {
    const V i = record.gates[0];
    const V f = record.gates[1];
    const V g = record.gates[2];
    const V o = record.gates[3];
    const V tanh_c = tanh(f * record.saved + i * g);
    const V dc = gradient.c + activation_gradient(Activation::tanh, tanh_c, gradient.h * o);
    const std::array<V, 4> sums{activation_gradient(Activation::sigmoid, i, dc * g),
                                activation_gradient(Activation::sigmoid, f, dc * record.saved),
                                activation_gradient(Activation::tanh, g, dc * i),
                                activation_gradient(Activation::sigmoid, o, gradient.h * tanh_c)};
    gradient = {V(0), dc * f};
    return {sums, sums};
  }
};

struct GruCell {
  static constexpr Index gates = 3;
  static constexpr Index states = 1;
  static constexpr Index sides = 2;

  template <Lanes V, std::invocable<V> Sigmoid = GateSigmoid>
  LAMINA_INLINE LAMINA_HOST_DEVICE static CellRecord<V, 3> forward(const GateSums<V, 3>& sums,
                                                                   CellState<V>& state) {
    const V r = Sigmoid{}(sums.input[0] + sums.hidden[0]);
    const V z = Sigmoid{}(sums.input[1] + sums.hidden[1]);
    const V n = tanh(sums.input[2] + r * sums.hidden[2]);
    const CellRecord<V, 3> record{{r, z, n}, state.h, sums.hidden[2]};
    state.h = n + z * (state.h - n);
    return record;
  }

  template <Lanes V>
  LAMINA_INLINE LAMINA_HOST_DEVICE static GateSums<V, 3> backward(const CellRecord<V, 3>& record,
                                                                  CellState<V>& gradient) {
    const V r = record.gates[0];
    const V z = record.gates[1];
    const V n = record.gates[2];
    const V dn = activation_gradient(Activation::tanh, n, gradient.h * (V(1) - z));
    const V dz = activation_gradient(Activation::sigmoid, z, gradient.h * (record.previous - n));
    const V dr = activation_gradient(Activation::sigmoid, r, dn * record.saved);
    gradient.h = gradient.h * z;
    return {{dr, dz, dn}, {dr, dz, dn * r}};
  }
};

}  // namespace lamina::inline LAMINA_ISA::detail
