// How work is cut into tasks. One task owns each output from start to finish, so the cut never changes a result.
#pragma once

#include <cstdint>

namespace oea::cpu {

struct Span {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

// Part `part` of `items` cut into `parts` shares that differ by at most one.
inline Span share(int64_t items, int64_t parts, int64_t part) {
  const int64_t size = items / parts, larger = items % parts;
  const auto start = [=](int64_t index) { return index * size + (index < larger ? index : larger); };
  return {start(part), start(part + 1)};
}

// How many tasks a pass over items x elements values is worth.
int64_t pass_tasks(int64_t items, int64_t elements, int threads);

struct ProductSize {
  int64_t rows, columns, k;
  int64_t row_bytes;  // of packed activations
  int lanes, panel;   // columns in a vector and in a panel of weights
};

// A product's output as a grid of blocks, numbered along the columns first.
class Partition {
 public:
  Partition(const ProductSize& size, int threads);

  int64_t tasks() const { return row_parts_ * column_parts_; }
  Span rows(int64_t task) const { return share(rows_, row_parts_, task / column_parts_); }
  Span columns(int64_t task) const;

 private:
  int64_t rows_, columns_;
  int64_t row_parts_ = 1, column_parts_ = 1;
  int64_t column_unit_;  // a panel, or a vector where panels are too few to share evenly
};

}  // namespace oea::cpu
