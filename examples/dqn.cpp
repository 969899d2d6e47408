// Learns to balance a pole on a cart by deep Q-learning, with a replay buffer and a target network.
#include <array>
#include <cmath>
#include <iostream>
#include <numbers>
#include <random>
#include <string>
#include <vector>

#include "common.hpp"

using namespace lamina;
using namespace example;

namespace {

using Random = std::mt19937_64;

// The cart-pole problem of Barto, Sutton and Anderson, with the constants and limits of Gym's
// CartPole-v0.
struct CartPole {
  // The state is the cart's position and velocity, and the pole's angle and angular velocity.
  using State = std::array<float, 4>;

  State state{};
  int steps = 0;

  explicit CartPole(Random& random) {
    for (float& value : state) value = std::uniform_real_distribution{-0.05F, 0.05F}(random);
  }

  // Action 0 pushes the cart to the left, and 1 to the right.
  void push(Index action) {
    constexpr float gravity = 9.8F;
    constexpr float pole_mass = 0.1F;
    constexpr float whole_mass = 1.1F;
    constexpr float half_length = 0.5F;
    constexpr float tick = 0.02F;
    const float force = action == 1 ? 10 : -10;
    const auto [place, speed, angle, spin] = state;
    const float sine = std::sin(angle);
    const float cosine = std::cos(angle);

    const float drive = (force + pole_mass * half_length * spin * spin * sine) / whole_mass;
    const float tipping = (gravity * sine - cosine * drive) /
                          (half_length * (4.0F / 3 - pole_mass * cosine * cosine / whole_mass));
    const float acceleration = drive - pole_mass * half_length * tipping * cosine / whole_mass;
    state = {place + tick * speed, speed + tick * acceleration, angle + tick * spin,
             spin + tick * tipping};
    ++steps;
  }

  bool failed() const {
    return std::abs(state[0]) > 2.4 || std::abs(state[2]) > 12 * std::numbers::pi / 180;
  }
  bool over() const { return failed() || steps == 200; }
};

struct Transition {
  CartPole::State before;
  Index action;
  CartPole::State after;
  // This is false if the episode only ran out of time, since more reward could have followed.
  bool failed;
};

// The network maps a state to the Q-value of each of the two actions.
using Net = Sequential<Linear<128>, ReLU, Linear<128>, ReLU, Linear<2>>;
using QNetwork = Model<Net, Shape<4>, Device>;

Index best_action(Predictor<QNetwork>& policy, const CartPole& game) {
  std::array<float, 2> values{};
  policy(game.state, values);
  return values[1] > values[0] ? 1 : 0;
}

// Plays new episodes without exploration, and returns their mean length.
double score(const QNetwork& network, int episodes, Random& random) {
  Predictor policy{network};
  double steps = 0;
  for (int episode = 0; episode < episodes; ++episode) {
    CartPole game{random};
    while (!game.over()) game.push(best_action(policy, game));
    steps += game.steps;
  }
  return steps / episodes;
}

// Draws a batch of states from the replay buffer, and returns them with their target Q-values. The
// target for the action that was taken is its reward of 1, plus the discounted value that the
// target network gives to the next state.
auto lesson(const std::vector<Transition>& replay, Index size, const QNetwork& network,
            const QNetwork& target, Random& random) {
  constexpr float discount = 0.99F;
  std::vector<Transition> drawn;
  Batch<Shape<4>> before(size);
  Batch<Shape<4>> after(size);
  for (Index i = 0; i < size; ++i) {
    drawn.push_back(replay[random() % replay.size()]);
    std::ranges::copy(drawn.back().before, before[i].begin());
    std::ranges::copy(drawn.back().after, after[i].begin());
  }

  const auto future = amax<1>(target.predict(after));
  // The targets start as the network's own predictions, so the action that was not taken has no
  // error.
  auto values = network.predict(before);
  for (Index i = 0; const Transition& transition : drawn) {
    values(i, transition.action) = 1 + (transition.failed ? 0 : discount * future(i));
    ++i;
  }
  return std::pair{before, values};
}

// Alternates between playing and learning. Stops when the network survives all of 30 practice
// episodes, or when it has played `steps` steps.
QNetwork train(Index seed, Index steps, const Settings& settings, Random& random) {
  constexpr Index turn = 256;
  constexpr Index updates = 128;
  QNetwork network{Seed{seed}};
  QNetwork target = network;
  Trainer trainer{network, HuberLoss{}, Adam{.lr = settings.lr}};
  // A run is short enough for the replay buffer to keep every transition.
  std::vector<Transition> replay;
  CartPole game{random};

  ProgressMeter meter{"seed " + std::to_string(seed), steps};
  for (Index played = 0; played < steps; played += turn) {
    std::bernoulli_distribution explore{std::max(0.04, 1 - static_cast<double>(played) / 8000)};
    Predictor policy{network};
    for (Index step = 0; step < turn; ++step) {
      const CartPole::State before = game.state;
      const Index action = explore(random) ? Index(random() % 2) : best_action(policy, game);
      game.push(action);
      replay.push_back({before, action, game.state, game.failed()});
      if (game.over()) game = CartPole{random};
    }

    // The target network stays fixed during each round of updates.
    target = network;
    for (Index update = 0; update < updates; ++update) {
      const auto [states, values] = lesson(replay, settings.batch_size, network, target, random);
      trainer.step(states, values);
    }

    const double practice = score(network, 30, random);
    meter.advance(turn, "practice " + std::to_string(std::lround(practice)));
    if (practice == 200) break;
  }
  meter.finish();
  return network;
}

}  // namespace

int main(int argc, char** argv) try {
  Settings settings{.batch_size = 64, .lr = 2e-3, .data = ""};
  Index seeds = 5;
  Index steps = 50'000;
  Flags flags{"Learns CartPole by deep Q-learning, once for each of several seeds."};
  flags.add("--seed", settings.seed, "The first seed");
  flags.add("--seeds", seeds, "How many seeds to try");
  flags.add("--steps", steps, "The most steps to play for one seed, rounded up to turns of 256");
  flags.add("--batch-size", settings.batch_size, "Transitions in an update");
  flags.add("--lr", settings.lr, "The learning rate");
  flags.add("--data", settings.data, "Not used: there is no data set");
  flags.parse(argc, argv);
  if (settings.batch_size == 0) throw Error("--batch-size must be 1 or more");
  if (!settings.data.empty())
    std::cerr << "dqn makes its own data by playing, and ignores --data\n";

  Index solved = 0;
  for (Index seed = settings.seed; seed < settings.seed + seeds; ++seed) {
    Random random{static_cast<Random::result_type>(seed)};
    const QNetwork network = train(seed, steps, settings, random);
    const double mean_steps = score(network, 100, random);
    std::cout << "seed " << seed << ": " << mean_steps << " steps on average in 100 new episodes\n";
    if (mean_steps >= 195) ++solved;
  }
  std::cout << solved << " of " << seeds << " seeds reached 195\n";
} catch (const std::exception& error) {
  return failure(error);
}
