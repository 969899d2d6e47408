// Defines `save_chart`, which draws a line chart as an SVG file.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lamina/io/file/atomic_file.hpp"
#include "lamina/io/file/utf8.hpp"
#include "lamina/io/plots/axis.hpp"

namespace lamina::inline LAMINA_ISA {

/// Holds one line of a `Chart`. A point that is not finite leaves a gap in the line.
struct Series {
  /// The legend shows this name. A line with an empty name is not in the legend.
  std::string name{};
  /// These are the y coordinates of the points.
  std::vector<double> y{};
  /// These are the x coordinates of the points. If there are none, 1, 2, 3 and so on are used.
  std::vector<double> x{};
};

/// Describes the chart that `save_chart` draws.
struct Chart {
  /// The title goes above the plot.
  std::string title{};
  /// This label goes below the x axis.
  std::string x_label{};
  /// This label goes to the left of the y axis.
  std::string y_label{};
  /// Each series is drawn as one line.
  std::vector<Series> series{};
  /// If true, the y axis is logarithmic, and values of 0 or less leave gaps.
  bool log_y = false;
};

namespace detail {

// Escapes text for XML. What XML does not allow becomes '?': control characters, the code points
// U+FFFE and U+FFFF, and bytes that are not UTF-8.
LAMINA_LAZY std::string xml_text(std::string_view content) {
  std::string out;
  while (!content.empty()) {
    const std::string_view character = content.substr(0, utf8_length(content));
    const char first = content.front();
    if (character.empty() || character < " " || character == "\xEF\xBF\xBE" ||
        character == "\xEF\xBF\xBF") {
      out += '?';
    } else if (first == '<' || first == '>' || first == '&') {
      out += text("&#", int{first}, ';');
    } else {
      out += character;
    }
    content.remove_prefix(character.empty() ? 1 : character.size());
  }
  return out;
}

// Builds the SVG elements of one chart: its title, the frame with the lines, and the legend below.
// Coordinates are in pixels, and y grows downwards.
LAMINA_LAZY class ChartDrawing {
 public:
  static constexpr double width = 520;

  explicit ChartDrawing(const Chart& chart) : y_(chart.log_y) {
    for (const Series& series : chart.series) measure(series);
    draw_axes();
    const double middle = (left_ + right) / 2;
    write(middle, 24, chart.title, R"(text-anchor="middle" font-size="15" font-weight="bold")");
    write(middle, bottom + 38, chart.x_label, R"(text-anchor="middle")");
    write(-(top + bottom) / 2, 20, chart.y_label,
          R"svg(text-anchor="middle" transform="rotate(-90)")svg");
    for (std::size_t i = 0; i < chart.series.size(); ++i) draw_series(chart.series[i], i);
  }

  const std::string& elements() const { return out_; }
  double height() const { return legend_y_ + 16; }

 private:
  static constexpr double top = 38;
  static constexpr double bottom = 318;
  static constexpr double right = width - 24;
  // This is a generous estimate of a character's width, since the viewer chooses the font.
  static constexpr double letter_width = 7.5;

  static std::string point(double x, double y) { return text(Decimals{x, 1}, ' ', Decimals{y, 1}); }
  static double x_of(const Series& series, std::size_t i) {
    return series.x.empty() ? static_cast<double>(i + 1) : series.x[i];
  }
  double pixel_x(double fraction) const { return left_ + fraction * (right - left_); }
  static double pixel_y(double fraction) { return bottom - fraction * (bottom - top); }
  // Returns whether point i exists and can be drawn on both axes.
  bool shown(const Series& series, std::size_t i) const {
    return i < series.y.size() && x_.shows(x_of(series, i)) && y_.shows(series.y[i]);
  }

  void write(double x, double y, std::string_view content, std::string_view style = "") {
    if (content.empty()) return;
    out_ += text("<text x=\"", Decimals{x, 1}, "\" y=\"", Decimals{y, 1}, "\" ", style, '>',
                 xml_text(content), "</text>\n");
  }
  void stroke(std::string_view path, std::string_view style) {
    if (!path.empty()) out_ += text("<path d=\"", path, R"(" fill="none" )", style, "/>\n");
  }

  // Extends the axes to cover a series.
  void measure(const Series& series) {
    if (!series.x.empty() && series.x.size() != series.y.size()) {
      fail("the series ", in_quotes(series.name), " has ", series.x.size(), " values of x, but ",
           series.y.size(), " of y");
    }
    for (std::size_t i = 0; i < series.y.size(); ++i) {
      if (x_.shows(x_of(series, i))) x_.include(x_of(series, i));
      if (shown(series, i)) y_.include(series.y[i]);
    }
  }

  void draw_axes() {
    const std::vector<ChartAxis<>::Tick> y_ticks = y_.fit_ticks();
    for (const auto& tick : y_ticks) {
      left_ = (std::max)(left_, 38 + letter_width * static_cast<double>(tick.label.size()));
    }
    legend_x_ = left_;
    std::string grid;
    for (const auto& tick : y_ticks) {
      grid += text('M', point(left_, pixel_y(tick.position)), 'H', right);
      write(left_ - 6, pixel_y(tick.position) + 4, tick.label, R"(text-anchor="end")");
    }
    double previous_label_end = 0;
    for (const auto& tick : x_.fit_ticks()) {
      const double x = pixel_x(tick.position);
      const double half_width = letter_width * static_cast<double>(tick.label.size() + 1) / 2;
      grid += text('M', point(x, top), 'V', bottom);
      // A label that would overlap the previous one is left out.
      if (x - half_width < previous_label_end) continue;
      write(x, bottom + 18, tick.label, R"(text-anchor="middle")");
      previous_label_end = x + half_width;
    }
    stroke(grid, R"(stroke="#e4e4e4")");
    stroke(text('M', point(left_, top), 'H', right, 'V', bottom, 'H', left_, 'Z'),
           R"(stroke="#777")");
  }

  void draw_series(const Series& series, std::size_t number) {
    // These are Okabe and Ito's colours, which most colour-blind readers can tell apart.
    constexpr std::array<std::string_view, 7> colours{"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                                      "#e69f00", "#56b4e9", "#000000"};
    constexpr std::array<std::string_view, 3> dashes{"none", "7 4", "2 3"};
    const std::string_view colour = colours[number % colours.size()];
    const std::string style = text(
        "stroke=\"", colour, R"(" stroke-width="1.6" stroke-linejoin="round" stroke-dasharray=")",
        dashes[number / colours.size() % dashes.size()], '"');
    std::string line;
    std::string dots;
    for (std::size_t i = 0; i < series.y.size(); ++i) {
      if (!shown(series, i)) continue;
      const std::string position =
          point(pixel_x(x_.fraction(x_of(series, i))), pixel_y(y_.fraction(series.y[i])));
      const bool joined = i > 0 && shown(series, i - 1);
      line += text(joined ? 'L' : 'M', position);
      // Each point of a short series gets a dot. So does an isolated point, which no line would
      // show.
      if (series.y.size() <= 30 || !(joined || shown(series, i + 1)))
        dots += text('M', position, "h.01");
    }
    stroke(line, style);
    stroke(dots, text("stroke=\"", colour, R"(" stroke-width="6" stroke-linecap="round")"));
    if (!series.name.empty()) add_to_legend(series.name, style);
  }

  void add_to_legend(std::string_view name, std::string_view style) {
    const double length = 28 + letter_width * static_cast<double>(name.size());
    if (legend_x_ > left_ && legend_x_ + length > right) {
      legend_x_ = left_;
      legend_y_ += 18;
    }
    stroke(text('M', point(legend_x_, legend_y_ - 4), "h22"), style);
    write(legend_x_ + 28, legend_y_, name);
    legend_x_ += length + 12;
  }

  ChartAxis<> x_{false};
  ChartAxis<> y_;
  double left_ = 60;
  double legend_x_ = 0;
  double legend_y_ = bottom + 60;
  std::string out_;
};

// Writes one SVG file with the charts side by side.
LAMINA_LAZY void save_charts(std::span<const Chart> charts, const std::filesystem::path& path) {
  std::string body;
  double width = 0;
  double height = 0;
  for (const Chart& chart : charts) {
    const ChartDrawing<> drawing{chart};
    body += text("<g transform=\"translate(", width, ")\">\n", drawing.elements(), "</g>\n");
    width += ChartDrawing<>::width;
    height = (std::max)(height, drawing.height());
  }
  const std::string size = text("width=\"", width, "\" height=\"", height, '"');
  const std::string svg =
      text(R"(<svg xmlns="http://www.w3.org/2000/svg" )", size, " viewBox=\"0 0 ", width, ' ',
           height, R"(" font-family="sans-serif" font-size="12" fill="#222">)", "\n<rect ", size,
           " fill=\"#fff\"/>\n", body, "</svg>\n");
  AtomicFile file{path};
  file.write(svg.data(), svg.size());
  file.commit();
}

}  // namespace detail

/// Draws a chart as an SVG file. Throws if a series has unequal numbers of `x` and `y`, or the file
/// cannot be written.
inline void save_chart(const Chart& chart, const std::filesystem::path& path) {
  detail::save_charts({&chart, 1}, path);
}

}  // namespace lamina::inline LAMINA_ISA
