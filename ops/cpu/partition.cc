#include "ops/cpu/partition.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "ops/spec/tensor.h"

namespace oea::cpu {
namespace {

// Less than about two microseconds of work does not pay for handing it over.
constexpr double kLeastPassElements = 6144;
constexpr double kLeastMultiplications = 1 << 20;
// Fetching a weight takes as long as multiplying it with this many rows, and the two overlap.
constexpr int64_t kFetchRows = 20;
// Passing a row from core to core, as a cut along the columns does, costs as much as this many columns.
constexpr int64_t kSharingColumns = 128;
// A block's activations stay in L2 while the panels pass by.
constexpr int64_t kBlockBytes = 384 << 10, kLeastBlockRows = 48, kMostBlockRows = 256;
// Spare tasks let a fast thread take over from a slow one.
constexpr int64_t kTasksPerThread = 4, kLeastSpareRows = 96;
constexpr double kLeastSpareMultiplications = 8 << 20;

int64_t useful_tasks(double work, double least, int64_t most) {
  return static_cast<int64_t>(std::clamp(work / least, 1.0, static_cast<double>(most)));
}

}  // namespace

int64_t pass_tasks(int64_t items, int64_t elements, int threads) {
  const double work = static_cast<double>(items) * static_cast<double>(elements);
  const int64_t rounds = threads > 1 ? useful_tasks(work / threads, 16 * kLeastPassElements, kTasksPerThread) : 1;
  return std::min(items, useful_tasks(work, kLeastPassElements, threads * rounds));
}

Partition::Partition(const ProductSize& size, int threads)
    : rows_(size.rows), columns_(size.columns), column_unit_(size.panel) {
  const double work = static_cast<double>(rows_ + kFetchRows / 2) * static_cast<double>(columns_) * size.k;
  const int64_t workers = useful_tasks(work, kLeastMultiplications, std::max(threads, 1));
  const int64_t tallest =
      std::clamp(kBlockBytes / std::max<int64_t>(size.row_bytes, 1), kLeastBlockRows, kMostBlockRows);
  const int64_t fewest_row_parts = row_parts_ = ceil_div(rows_, tallest);
  if (workers == 1) return;

  // The time until the last worker is done, in multiplications per unit of k.
  double best = std::numeric_limits<double>::infinity();
  const auto consider = [&](int64_t row_parts, int64_t column_parts, int64_t unit, double handicap) {
    const int64_t units = ceil_div(columns_, unit);
    column_parts = std::min(column_parts, units);
    const int64_t rows = ceil_div(rows_, row_parts), columns = std::min(columns_, ceil_div(units, column_parts) * unit);
    const int64_t task = (std::max(rows, kFetchRows) + 2) * columns + (column_parts > 1 ? rows * kSharingColumns : 0);
    const double time =
        static_cast<double>(ceil_div(row_parts * column_parts, workers)) * static_cast<double>(task) * handicap;
    if (time >= best) return;
    best = time;
    row_parts_ = row_parts, column_parts_ = column_parts, column_unit_ = unit;
  };
  for (int64_t row_parts = fewest_row_parts; row_parts < fewest_row_parts + workers && row_parts <= rows_;
       ++row_parts) {
    const int64_t column_parts = workers / std::gcd(row_parts, workers);
    consider(row_parts, column_parts, size.panel, 1);
    consider(row_parts, column_parts, size.lanes, 1.05);  // narrow tiles are slower
  }

  // Spare tasks, where they stay large and even.
  for (int64_t split = kTasksPerThread; split > 1; split /= 2) {
    if (tasks() * split > workers * kTasksPerThread ||
        work < kLeastSpareMultiplications * static_cast<double>(tasks() * split))
      continue;
    if (column_parts_ == 1 && rows_ >= row_parts_ * split * kLeastSpareRows) {
      row_parts_ *= split;
    } else if (column_parts_ > 1 && ceil_div(columns_, size.panel) % (column_parts_ * split) == 0) {
      column_parts_ *= split;
      column_unit_ = size.panel;
    }
  }
}

Span Partition::columns(int64_t task) const {
  const Span units = share(ceil_div(columns_, column_unit_), column_parts_, task % column_parts_);
  return {units.begin * column_unit_, std::min(columns_, units.end * column_unit_)};
}

}  // namespace oea::cpu
