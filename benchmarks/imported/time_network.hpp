// Times an imported network's `Predictor`, for imported.py.
#pragma once

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <lamina/lamina.hpp>
#include <string>
#include <vector>

#include "run_network.hpp"

// The arguments are the weights, a batch, the file for its outputs, the threads and the seconds.
// This prints the median time of a call, in seconds.
template <class Network, class Input>
void time_network(char** argv) {
  using Clock = std::chrono::steady_clock;
  const auto predictor = lamina::Predictor<lamina::Model<Network, Input>>::from_file(
      argv[1], {.threads = std::stoi(argv[4])});
  const auto batch = checking::BatchOf<Input, float>::read(lamina::SafeTensorsFile{argv[2]});
  std::ofstream outputs{argv[3], std::ios::binary};
  checking::write(outputs, predictor.predict(batch));

  std::vector<double> times;
  const auto end = Clock::now() + std::chrono::duration<double>(std::stod(argv[5]));
  while (times.size() < 5 || Clock::now() < end) {
    const auto start = Clock::now();
    predictor.predict(batch);
    times.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  std::cout << times[times.size() / 2] << '\n';
}
