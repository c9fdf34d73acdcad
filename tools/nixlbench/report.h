// What rank 0 prints and writes.
#pragma once

#include "poster.h"

namespace nixlbench {

class Report {
 public:
  // Empties the files, so that a bad path shows before the run and no old result passes for a new one.
  explicit Report(const Config& config);

  void begin() const;
  // `speeds` are those of all initiators in GB/s, this one's first.
  void add(const Point& point, Timings timings, const std::vector<double>& speeds);
  void end();

  // On a terminal.
  void showProgress(size_t point, double share) const;
  void hideProgress() const;

 private:
  struct Row {
    std::vector<std::pair<const char*, double>> figures;
    std::string path;
  };

  bool aggregates() const { return config_.initiators > 1; }
  void writeFiles() const;

  const Config& config_;
  const bool terminal_;
  std::vector<Row> rows_;
  std::vector<std::string> remarks_;
  std::string lastPath_;
};

}  // namespace nixlbench
