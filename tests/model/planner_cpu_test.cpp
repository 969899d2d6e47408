#include <algorithm>
#include <cstddef>
#include <vector>

#include "support/catch.hpp"
#include "support/models.hpp"

namespace planner_test {

using namespace lamina;
using detail::Use;

using Picture = Shape<4, 6, 6>;
using Conv = Conv2d<4, 3, Padding<1>, NoBias>;
using Unit = Sequential<Residual<Sequential<Conv, BatchNorm2d<>, ReLU, Conv, BatchNorm2d<>>>, ReLU,
                        Dropout<>>;

template <class Net>
detail::Plan plan_of(Use use) {
  const Model<Net, Picture> model;
  return detail::Planner::plan(detail::Access::program(model).table, use);
}

auto transposes(const detail::Vec<detail::Operation>& operations) {
  return std::count_if(operations.begin(), operations.end(),
                       [](const auto& operation) { return operation.wiring.rows > 0; });
}

TEST_CASE("A residual block fuses into two convolutions and two batch norms") {
  // A transposition at each end comes on top, and dropout in training.
  REQUIRE(plan_of<Repeat<2, Unit>>(Use::training).forward.size() == 2 * 5 + 2);
  REQUIRE(plan_of<Repeat<2, Unit>>(Use::inference).forward.size() == 2 * 4 + 2);
}

TEST_CASE("A frozen plan folds batch norms away") {
  const detail::Plan plan = plan_of<Repeat<2, Unit>>(Use::frozen);
  REQUIRE(plan.folds.size() == 4);
  REQUIRE(plan.forward.size() == 2 * 3 + 2);
}

TEST_CASE("Layouts change only at the ends of a convolutional network") {
  REQUIRE(transposes(plan_of<Repeat<2, Unit>>(Use::training).forward) == 2);
  REQUIRE(transposes(plan_of<Repeat<2, Unit>>(Use::training).backward) == 1);
  REQUIRE(transposes(plan_of<Repeat<2, Unit>>(Use::input_gradients).backward) == 2);
}

TEST_CASE("A batch norm adds up its output's gradients itself, and writes over them") {
  using Block = Sequential<Residual<Sequential<Conv, BatchNorm2d<>>>, ReLU>;
  const detail::Plan plan = plan_of<Repeat<2, Block>>(Use::training);
  REQUIRE(plan.backward.size() == 1 + 2 * 2);
  const detail::Wiring& norm = plan.backward[3].wiring;
  const auto offset = [&](detail::Slot slot) { return plan.buffers[slot].offset; };
  REQUIRE(norm.other_gradient != detail::no_slot);
  REQUIRE(offset(norm.input_gradients[0]) == offset(norm.output_gradient));
}

TEST_CASE("A ReLU's output is not kept if only a max pool reads it") {
  const auto kept = [](const detail::Plan& plan) {
    return plan.buffers[plan.forward[1].wiring.output].last == detail::Buffer::forever;
  };
  using Pool = MaxPool2d<3, Stride<1>, Padding<1>>;
  REQUIRE(!kept(plan_of<Sequential<Conv, ReLU, Pool>>(Use::training)));
  REQUIRE(kept(plan_of<Sequential<Conv, ReLU, Residual<Pool>>>(Use::training)));
}

TEST_CASE("Inference takes no more memory for a deeper network") {
  REQUIRE(plan_of<Repeat<20, Unit>>(Use::inference).arena.per_sample ==
          plan_of<Repeat<2, Unit>>(Use::inference).arena.per_sample);
}

TEST_CASE("Buffers that are alive together never share memory") {
  const auto use = GENERATE(Use::frozen, Use::inference, Use::training, Use::input_gradients);
  const detail::Plan plan = plan_of<Repeat<20, Unit>>(use);
  constexpr std::size_t batch = 3;
  const auto begin = [&](const auto& buffer) { return plan.arena.offset_of(buffer, batch); };
  const auto end = [&](const auto& buffer) {
    return begin(buffer) + buffer.bytes * (buffer.per_sample ? batch : 1);
  };
  const auto takes_over = [&](const detail::Buffer& heir, const detail::Buffer& old) {
    const bool named =
        &old == &plan.buffers[heir.replaces[0]] || &old == &plan.buffers[heir.replaces[1]];
    return named && old.last == heir.first && begin(old) == begin(heir) && end(old) == end(heir);
  };
  int clashes = 0;
  for (const detail::Buffer& a : plan.buffers) {
    REQUIRE(end(a) <= plan.arena.bytes(batch));
    REQUIRE(begin(a) % detail::alignment == 0);
    for (const detail::Buffer& b : plan.buffers) {
      const bool handed_over = takes_over(a, b) || takes_over(b, a);
      const bool together = &a != &b && a.first <= b.last && b.first <= a.last && !handed_over;
      clashes += together && begin(a) < end(b) && begin(b) < end(a) ? 1 : 0;
    }
  }
  REQUIRE(clashes == 0);
}

}  // namespace planner_test
