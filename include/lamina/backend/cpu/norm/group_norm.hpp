// Implements group normalisation on the CPU, for channels-last images. backend/group_norm.hpp gives
// the equations.
//
// A group may have fewer channels than a SIMD vector has lanes. So the kernels first sum each
// channel over the pixels, with one channel in each lane, and then add up each group's channels.
// They write the result as a linear function of x (and dy), with coefficients for each channel.
#pragma once

#include <algorithm>

#include "lamina/backend/cpu/norm/affine_gradients.hpp"
#include "lamina/backend/cpu/simd/packet.hpp"

namespace lamina::inline LAMINA_ISA::detail {

template <concepts::Scalar T>
struct GroupNormalisation<Cpu, T> {
  using Operands = GroupNormOperands<T>;

  static std::size_t workspace(Queue<Cpu> queue, const Operands& op) {
    const Scratch scratch{queue, op.channels};
    return queue.workspace.used();
  }

  LAMINA_ONE_COPY static void forward(Queue<Cpu> queue, const Operands& op);
  LAMINA_ONE_COPY static void backward(Queue<Cpu> queue, const Operands& op);

 private:
  using P = cpu::Packet<T>;
  using Statistics = GroupStatistics<T>;

  // Calls body(groups, part) in parallel. Threads divide the groups of the whole batch, and not the
  // samples, so that a single large image also uses them all.
  static Index in_parallel(Queue<Cpu> queue, const Operands& op, const auto& body) {
    const Index cost = op.group_size() * 2 * cpu::streaming_cost;
    return cpu::parallel_for(queue, op.samples * op.groups, cost, body);
  }

  struct Scratch {
    Scratch(Queue<Cpu>& queue, Index channels)
        : gradients(queue, channels),
          totals(queue.workspace, queue.threads, 2 * channels),
          factors(queue.workspace, queue.threads, 4 * channels) {}

    cpu::AffineGradients gradients;
    cpu::PerPart<double> totals;
    cpu::PerPart<T> factors;
  };

  // Normalises consecutive groups of one sample. It takes as many from the start of `groups` as
  // belong to the same sample, and `end` says where it stopped.
  class GroupRange {
   public:
    GroupRange(const Operands& op, Range groups, const Scratch& scratch, Index part)
        : op_(op),
          group_channels_(op.group_channels()),
          first_group_(groups.begin),
          group_count_((std::min)(groups.size(), op.groups - first_group_ % op.groups)),
          width_(group_count_ * group_channels_),
          first_channel_(first_group_ % op.groups * group_channels_),
          start_(first_group_ / op.groups * op.pixels * op.channels + first_channel_),
          sums_(scratch.totals[part]),
          products_(sums_ + width_),
          centre_(scratch.factors[part]),
          scale_(centre_ + width_),
          slope_(scale_ + width_),
          offset_(slope_ + width_) {}

    Index end() const { return first_group_ + group_count_; }

    // Computes the statistics and writes y. A first pass estimates the mean, and a second sums the
    // deviations from that estimate, so that a large mean does not destroy the variance's
    // precision.
    void normalise() const {
      std::fill_n(centre_, width_, T(0));
      sum_pixels<false>();
      for (Index g = 0; g < group_count_; ++g) {
        const double mean = total(sums_, g) / static_cast<double>(op_.pixels * group_channels_);
        std::fill_n(centre_ + g * group_channels_, group_channels_, static_cast<T>(mean));
      }
      sum_pixels<false>();
      for (Index g = 0; g < group_count_; ++g) {
        const Statistics statistics =
            Statistics::of(centre_[g * group_channels_], total(sums_, g), total(products_, g),
                           op_.pixels * group_channels_, op_.eps);
        statistics.write(op_.statistics, first_group_ + g);
        for (Index c = g * group_channels_; c < (g + 1) * group_channels_; ++c) {
          centre_[c] = statistics.mean;
          slope_[c] = statistics.reciprocal * op_.weight_of(first_channel_ + c);
          offset_[c] = op_.bias_of(first_channel_ + c) - statistics.remainder * slope_[c];
        }
      }
      write_pixels<false>(op_.y);
    }

    // Writes dx, and adds to `gradients`, which has dbias for every channel followed by dweight.
    void differentiate(double* gradients) const {
      for (Index g = 0; g < group_count_; ++g) {
        std::fill_n(centre_ + g * group_channels_, group_channels_,
                    Statistics::read(op_.statistics, first_group_ + g).mean);
      }
      sum_pixels<true>();
      for (Index g = 0; g < group_count_; ++g) differentiate_group(g, gradients + first_channel_);
      if (op_.dx != nullptr) write_pixels<true>(op_.dx);
    }

   private:
    // Pixels are processed in blocks of this size, which stay in the cache while the loop crosses
    // their channels. A block is summed in T, and the blocks' sums are added in doubles.
    static constexpr Index block = 32;

    double total(const double* channels, Index g) const {
      double sum = 0;
      for (Index c = g * group_channels_; c < (g + 1) * group_channels_; ++c) sum += channels[c];
      return sum;
    }

    // Adds one group's terms to the parameters' gradients, and sets its coefficients for dx.
    void differentiate_group(Index g, double* gradients) const {
      const Statistics statistics = Statistics::read(op_.statistics, first_group_ + g);
      const double remainder = statistics.remainder;
      const double reciprocal = statistics.reciprocal;
      double sum_g = 0;
      double sum_gz = 0;
      for (Index c = g * group_channels_; c < (g + 1) * group_channels_; ++c) {
        const double weight = op_.weight_of(first_channel_ + c);
        const double dweight = (products_[c] - remainder * sums_[c]) * reciprocal;
        gradients[c] += sums_[c];
        gradients[op_.channels + c] += dweight;
        sum_g += weight * sums_[c];
        sum_gz += weight * dweight;
        scale_[c] = static_cast<T>(weight * reciprocal);
      }
      const double share = -reciprocal / static_cast<double>(op_.pixels * group_channels_);
      const double slope = share * sum_gz * reciprocal;
      std::fill_n(slope_ + g * group_channels_, group_channels_, static_cast<T>(slope));
      std::fill_n(offset_ + g * group_channels_, group_channels_,
                  static_cast<T>(share * sum_g - slope * remainder));
    }

    // With d = x - centre, this sums each channel over the pixels. `sums_` and `products_` get the
    // sums of d and d^2, or if `Backward` is set, of dy and dy d.
    template <bool Backward>
    LAMINA_NOINLINE void sum_pixels() const {
      const Index stride = op_.channels;
      std::fill_n(sums_, 2 * width_, 0.0);
      for (Index pixel = 0; pixel < op_.pixels; pixel += block) {
        const Index end = start_ + (std::min)(pixel + block, op_.pixels) * stride;
        cpu::for_each_packet<T>(width_, [&](Index c, auto lanes) {
          const P centre = P::load(centre_ + c, lanes);
          P sum = T(0);
          P product = T(0);
          for (Index at = start_ + pixel * stride + c; at < end; at += stride) {
            const P deviation = P::load(op_.x + at, lanes) - centre;
            const P factor = Backward ? P::load(op_.dy + at, lanes) : deviation;
            sum += factor;
            product = multiply_add(factor, deviation, product);
          }
          // `slope_` and `offset_` are unused until the sums are known, so they serve as scratch
          // memory. They are adjacent, as are `sums_` and `products_`, so one loop adds both.
          sum.store(slope_ + c, lanes);
          product.store(offset_ + c, lanes);
        });
        for (Index i = 0; i < 2 * width_; ++i) sums_[i] += static_cast<double>(slope_[i]);
      }
    }

    // Writes out = (x - centre) * slope + offset, plus dy * scale if `Backward` is set.
    template <bool Backward>
    void write_pixels(T* out) const {
      // The compiler must assume that a SIMD store can alias anything, so the values that the loops
      // read are copied first.
      const Index stride = op_.channels;
      const T* x = op_.x;
      const T* dy = op_.dy;
      for (Index pixel = 0; pixel < op_.pixels; pixel += block) {
        const Index end = start_ + (std::min)(pixel + block, op_.pixels) * stride;
        cpu::for_each_packet<T>(width_, [&](Index c, auto lanes) {
          const P centre = P::load(centre_ + c, lanes);
          const P slope = P::load(slope_ + c, lanes);
          const P offset = P::load(offset_ + c, lanes);
          const P scale = Backward ? P::load(scale_ + c, lanes) : P(0);
          for (Index at = start_ + pixel * stride + c; at < end; at += stride) {
            P value = multiply_add(P::load(x + at, lanes) - centre, slope, offset);
            if (Backward) value = multiply_add(P::load(dy + at, lanes), scale, value);
            value.store(out + at, lanes);
          }
        });
      }
    }

    Operands op_;
    Index group_channels_;
    // Groups are numbered through the whole batch.
    Index first_group_;
    Index group_count_;
    // `width_` is the number of channels in all these groups together.
    Index width_;
    Index first_channel_;
    // `start_` is the offset in x of the first channel of the first pixel.
    Index start_;
    // Each of these arrays has `width_` elements.
    double* sums_;
    double* products_;
    T* centre_;
    T* scale_;
    T* slope_;
    T* offset_;
  };
};

// These entry points are defined outside their class, so that lamina::precompiled can supply them.

template <concepts::Scalar T>
void GroupNormalisation<Cpu, T>::forward(Queue<Cpu> queue, const Operands& op) {
  const Scratch scratch{queue, op.channels};
  in_parallel(queue, op, [&](Range mine, Index part) {
    for (Index first = mine.begin; first < mine.end;) {
      const GroupRange groups{op, {.begin = first, .end = mine.end}, scratch, part};
      groups.normalise();
      first = groups.end();
    }
  });
}

template <concepts::Scalar T>
void GroupNormalisation<Cpu, T>::backward(Queue<Cpu> queue, const Operands& op) {
  const Scratch scratch{queue, op.channels};
  const Index parts = in_parallel(queue, op, [&](Range mine, Index part) {
    double* gradients = scratch.gradients.cleared(part);
    for (Index first = mine.begin; first < mine.end;) {
      const GroupRange groups{op, {.begin = first, .end = mine.end}, scratch, part};
      groups.differentiate(gradients);
      first = groups.end();
    }
  });
  scratch.gradients.add_to(op, parts);
}

}  // namespace lamina::inline LAMINA_ISA::detail
