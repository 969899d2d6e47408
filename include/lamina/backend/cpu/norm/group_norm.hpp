// Group normalisation with the channels last. A group may be narrower than a packet, so packets sum
// each channel over the pixels, and the channels' sums are then gathered into groups.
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

  // Threads share groups, not samples, so that one large image occupies them too.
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

  // The first of some groups, and those after it in the same sample.
  class Band {
   public:
    Band(const Operands& op, Range groups, const Scratch& scratch, Index part)
        : op_(op),
          size_(op.group_channels()),
          first_(groups.begin),
          count_((std::min)(groups.size(), op.groups - first_ % op.groups)),
          width_(count_ * size_),
          channel_(first_ % op.groups * size_),
          start_(first_ / op.groups * op.pixels * op.channels + channel_),
          sums_(scratch.totals[part]),
          products_(sums_ + width_),
          centre_(scratch.factors[part]),
          scale_(centre_ + width_),
          slope_(scale_ + width_),
          offset_(slope_ + width_) {}

    Index end() const { return first_ + count_; }

    // The variance is summed about a first estimate of the mean, which then cannot swamp it.
    void normalise() const {
      std::fill_n(centre_, width_, T(0));
      sum_pixels<false>();
      for (Index g = 0; g < count_; ++g) {
        const double mean = total(sums_, g) / static_cast<double>(op_.pixels * size_);
        std::fill_n(centre_ + g * size_, size_, static_cast<T>(mean));
      }
      sum_pixels<false>();
      for (Index g = 0; g < count_; ++g) {
        const Statistics statistics = Statistics::of(
            centre_[g * size_], total(sums_, g), total(products_, g), op_.pixels * size_, op_.eps);
        statistics.write(op_.statistics, first_ + g);
        for (Index c = g * size_; c < (g + 1) * size_; ++c) {
          centre_[c] = statistics.mean;
          slope_[c] = statistics.reciprocal * op_.weight_of(channel_ + c);
          offset_[c] = op_.bias_of(channel_ + c) - statistics.remainder * slope_[c];
        }
      }
      write_pixels<false>(op_.y);
    }

    void differentiate(double* gradients) const {
      for (Index g = 0; g < count_; ++g) {
        std::fill_n(centre_ + g * size_, size_, Statistics::read(op_.statistics, first_ + g).mean);
      }
      sum_pixels<true>();
      for (Index g = 0; g < count_; ++g) differentiate_group(g, gradients + channel_);
      if (op_.dx != nullptr) write_pixels<true>(op_.dx);
    }

   private:
    // So many pixels stay in the cache while their packets of channels take turns. Their sums stay
    // in T, and totals over blocks are doubles.
    static constexpr Index block = 32;

    double total(const double* channels, Index g) const {
      double sum = 0;
      for (Index c = g * size_; c < (g + 1) * size_; ++c) sum += channels[c];
      return sum;
    }

    void differentiate_group(Index g, double* gradients) const {
      const Statistics statistics = Statistics::read(op_.statistics, first_ + g);
      const double remainder = statistics.remainder;
      const double reciprocal = statistics.reciprocal;
      double sum_g = 0;
      double sum_gz = 0;
      for (Index c = g * size_; c < (g + 1) * size_; ++c) {
        const double weight = op_.weight_of(channel_ + c);
        const double of_weight = (products_[c] - remainder * sums_[c]) * reciprocal;
        gradients[c] += sums_[c];
        gradients[op_.channels + c] += of_weight;
        sum_g += weight * sums_[c];
        sum_gz += weight * of_weight;
        scale_[c] = static_cast<T>(weight * reciprocal);
      }
      const double share = -reciprocal / static_cast<double>(op_.pixels * size_);
      const double slope = share * sum_gz * reciprocal;
      std::fill_n(slope_ + g * size_, size_, static_cast<T>(slope));
      std::fill_n(offset_ + g * size_, size_, static_cast<T>(share * sum_g - slope * remainder));
    }

    // With d = x - centre, each channel's sums of f and of f d, where f is d, or backward, dy.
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
          // These two are free until the sums are known.
          sum.store(slope_ + c, lanes);
          product.store(offset_ + c, lanes);
        });
        for (Index i = 0; i < 2 * width_; ++i) sums_[i] += static_cast<double>(slope_[i]);
      }
    }

    // out = (x - centre) slope + offset, and backward, + dy scale.
    template <bool Backward>
    void write_pixels(T* out) const {
      // A packet store may alias anything, so whatever the loops read is copied first.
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
    Index size_;     // the channels of a group
    Index first_;    // group, counted over the batch
    Index count_;    // of groups
    Index width_;    // their channels
    Index channel_;  // the first of those
    Index start_;    // its first element
    // One number for each of the band's channels.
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
      const Band band{op, {.begin = first, .end = mine.end}, scratch, part};
      band.normalise();
      first = band.end();
    }
  });
}

template <concepts::Scalar T>
void GroupNormalisation<Cpu, T>::backward(Queue<Cpu> queue, const Operands& op) {
  const Scratch scratch{queue, op.channels};
  const Index parts = in_parallel(queue, op, [&](Range mine, Index part) {
    double* gradients = scratch.gradients.cleared(part);
    for (Index first = mine.begin; first < mine.end;) {
      const Band band{op, {.begin = first, .end = mine.end}, scratch, part};
      band.differentiate(gradients);
      first = band.end();
    }
  });
  scratch.gradients.add_to(op, parts);
}

}  // namespace lamina::inline LAMINA_ISA::detail
