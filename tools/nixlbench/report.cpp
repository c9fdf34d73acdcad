#include "report.h"

#include <fmt/format.h>
#include <unistd.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>

#include "flags.h"

namespace nixlbench {
namespace {

constexpr size_t kRuleWidth = 160;
constexpr double kNominalGigabytes = 50;  // a second, of one pair's link

// In one piece, as a launcher joins the output of all processes.
void print(const std::string& lines) {
  if (std::fwrite(lines.data(), 1, lines.size(), stdout) != lines.size() || std::fflush(stdout) != 0)
    failSystem("print the results");
}

std::string rule(char letter) {
  return fmt::format("{}\n", std::string(kRuleWidth, letter));
}

// A value that fills its column would run into the next.
std::string cell(double value, size_t width, int decimals) {
  return fmt::format("{:<{}}", fmt::format("{:.{}f} ", value, decimals), width);
}

void writeFile(const char* flag, const std::string& contents) {
  const std::string path = text(flag);
  if (path.empty()) return;
  std::ofstream file(path);
  if (!(file << contents << std::flush)) failSystem(fmt::format("write --{} {}", flag, inQuotes(path)));
}

}  // namespace

Report::Report(const Config& config) : config_(config), terminal_(isatty(STDERR_FILENO) == 1) {
  for (const char* flag : {"output_json", "output_csv"}) writeFile(flag, "");
}

void Report::begin() const {
  std::string lines;
  for (const std::string& warning : config_.warnings) lines += fmt::format("WARNING: {}\n", warning);
  lines += rule('*') + "NIXLBench Configuration\n" + rule('*');
  for (const auto& [name, value] : flagValues()) {
    const bool forStorage = name.starts_with("file") || name.starts_with("storage_") ||
                            name.starts_with("posix_") || name == "num_files";
    const bool idle = (forStorage && config_.farType != FILE_SEG) ||
                      (name.starts_with("obj_") && config_.farType != OBJ_SEG) ||
                      (name.starts_with("model") && text("model").empty()) ||
                      (config_.ownSizes && (name.starts_with("start_") || name.starts_with("max_")));
    const std::string quoted = inQuotes(value);
    if (!idle) lines += fmt::format("{:60}: {}\n", "--" + name, quoted.substr(1, quoted.size() - 2));
  }
  lines +=
      fmt::format("{:60}: {}\n", "Bytes of buffers in this process", config_.laneBytes * config_.lanes());
  lines += rule('-') + fmt::format("\n{:20}{:15}{:15}", "Block Size (B)", "Batch Size", "B/W (GB/Sec)");
  if (aggregates()) lines += fmt::format("{:25}{:20}", "Aggregate B/W (GB/Sec)", "Network Util (%)");
  for (const char* heading : {"Avg Lat.", "Avg Prep", "P99 Prep", "Avg Post", "P99 Post", "Avg Tx", "P99 Tx"})
    lines += fmt::format("{:15}", fmt::format("{} (us)", heading));
  print(lines + "\n" + rule('-'));
}

void Report::add(const Point& point, Timings timings, const std::vector<double>& speeds) {
  const double all = std::accumulate(speeds.begin(), speeds.end(), 0.0);
  const std::vector<std::pair<const char*, double>> times{
      {"block_latency_us", static_cast<double>(point.block * config_.threads) / speeds[0] / 1e3},
      {"prep_mean_us", timings.prep.mean()},
      {"prep_p99_us", timings.prep.quantile(0.99)},
      {"post_mean_us", timings.post.mean()},
      {"post_p99_us", timings.post.quantile(0.99)},
      {"tx_mean_us", timings.tx.mean()},
      {"tx_p99_us", timings.tx.quantile(0.99)}};
  std::string line = fmt::format("{:<20}{:<15}{}", point.block, point.batch, cell(speeds[0], 15, 6));
  if (aggregates())
    line += cell(all, 25, 6) + cell(100 * all / kNominalGigabytes / config_.initiators, 20, 6);
  for (const auto& [name, microseconds] : times) line += cell(microseconds, 15, 1);
  print(line + "\n");

  Samples& whole = timings.whole;
  Row row{{{"block_bytes", point.block},
           {"batch", point.batch},
           {"requests", whole.count()},
           {"gigabytes_per_second", speeds[0]},
           {"aggregate_gigabytes_per_second", all},
           {"request_median_us", whole.quantile(0.5)},
           {"request_p99_us", whole.quantile(0.99)}},
          timings.path.substr(0, timings.path.find(':'))};
  row.figures.insert(row.figures.end(), times.begin(), times.end());
  // Launchers take a line that starts with two numbers for a row.
  remarks_.push_back(fmt::format(
      "# {:>9} B x {:<7} path {:13} a request takes {:.1f} us (median of {}), P99 {:.1f} us\n", point.block,
      point.batch, row.path + ",", whole.quantile(0.5), whole.count(), whole.quantile(0.99)));
  rows_.push_back(std::move(row));
  lastPath_ = timings.path;
  writeFiles();
}

void Report::end() {
  if (config_.farType == FILE_SEG && !config_.direct && !config_.evict && !truth("storage_sync"))
    remarks_.emplace_back(
        "# This measured the page cache. For the disk, see --storage_enable_direct, --storage_sync and "
        "--storage_evict.\n");
  if (!config_.scattered && !config_.storage())
    remarks_.emplace_back(
        "# Every request moved the same blocks, which caches flatter. See --pattern=scattered.\n");
  print(fmt::format("\n{}# The last path was {}\n", fmt::join(remarks_, ""), lastPath_));
}

void Report::writeFiles() const {
  nlohmann::ordered_json all{{"flags", nlohmann::ordered_json::object()}};
  for (const auto& [name, value] : flagValues()) all["flags"][name] = value;
  std::string csv;
  for (const auto& [name, value] : rows_[0].figures) csv += fmt::format("{},", name);
  csv += "path\n";
  for (const Row& row : rows_) {
    nlohmann::ordered_json& result = all["results"].emplace_back();
    for (const auto& [name, value] : row.figures) {
      const std::string number = fmt::format(
          "{:.15g}", value == std::floor(value) ? value : std::stod(fmt::format("{:.6g}", value)));
      result[name] = nlohmann::ordered_json::parse(number);
      csv += number + ",";
    }
    result["path"] = row.path;
    csv += row.path + "\n";
  }
  writeFile("output_json", all.dump(1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
  writeFile("output_csv", csv);
}

void Report::showProgress(size_t point, double share) const {
  constexpr size_t kWidth = 40;
  if (!terminal_) return;
  const double all = (static_cast<double>(point) + share) / static_cast<double>(config_.points.size());
  fmt::print(stderr, "\r[{:{}}] {:3.0f}%, row {} of {}", std::string(static_cast<size_t>(all * kWidth), '#'),
             kWidth, 100 * all, point + 1, config_.points.size());
}

void Report::hideProgress() const {
  if (terminal_) fmt::print(stderr, "\r\x1b[K");
}

}  // namespace nixlbench
