// Defines `save_curves`, which plots the `History` that `fit` returns. io/plots/ draws the charts.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <filesystem>
#include <utility>
#include <vector>

#include "lamina/io/plots/chart.hpp"
#include "lamina/train/progress.hpp"

namespace lamina::inline LAMINA_ISA {

/// Saves an SVG file with a chart of the training and validation loss by epoch. The accuracy and
/// the top-k accuracy each get a chart too, if they were measured. Throws if the file cannot be
/// written.
inline void save_curves(const History& history, const std::filesystem::path& path) {
  std::array<Chart, 3> charts;
  std::size_t count = 0;
  const auto add = [&](const char* title, const char* unit, double Metrics::* metric,
                       double scale) {
    Chart chart{.title = title, .x_label = "epoch", .y_label = unit};
    bool measured = false;
    for (const std::vector<Metrics>* epochs : {&history.train, &history.validation}) {
      if (epochs->empty()) continue;
      Series& series = chart.series.emplace_back();
      series.name = epochs == &history.train ? "training" : "validation";
      for (const Metrics& metrics : *epochs) {
        series.y.push_back(scale * metrics.*metric);
        measured = measured || !std::isnan(metrics.*metric);
      }
    }
    if (measured || count == 0) charts[count++] = std::move(chart);
  };
  add("Loss", "", &Metrics::loss, 1);
  add("Accuracy", "%", &Metrics::accuracy, 100);
  add("Top-k accuracy", "%", &Metrics::top_k_accuracy, 100);
  detail::save_charts({charts.data(), count}, path);
}

}  // namespace lamina::inline LAMINA_ISA
