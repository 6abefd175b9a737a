// Normalize and Elementwise nodes over tensors of one shape, a few rows at a time, so that each node, and a quantizer
// or a product after them, finds its rows in L1.
#pragma once

#include <optional>

#include "ops/cpu/arena.h"
#include "ops/cpu/partition.h"
#include "ops/cpu/sink.h"
#include "ops/spec/program.h"

namespace oea::cpu {

// Rows that go through such passes together: each one's long chains of operations then hide behind the next one's.
inline int64_t rows_together(int64_t width) {
  const int64_t rows = std::clamp<int64_t>(4096 / std::max<int64_t>(width, 1), 1, 32);
  return rows > 4 ? rows / 4 * 4 : rows;
}

class Prologue {
 public:
  Prologue(size_t most_nodes, const Kernels& kernels, Threads& threads, Arena& arena)
      : nodes_(arena.take<Member>(most_nodes)), kernels_(kernels), threads_(threads) {}

  // A node's output is written by some later call.
  void add(const Normalize& op, Inputs inputs, const Tensor& out);
  void add(const Elementwise& op, Inputs inputs, const Tensor& out);

  // For a reader that takes x by rows: this, if it must write each row first, or else null, with everything written.
  const Prologue* before(const Tensor& x);
  void write(Span rows) const;
  void write_all() const;
  // Writes all, and starts again without nodes.
  void finish();

 private:
  struct Member {
    Tensor x;
    Normalization norm;
    std::optional<Sink> sink;  // of an Elementwise
  };

  Member* append(const Tensor& x);
  int64_t width() const { return nodes_->x.shape[-1]; }

  Member* nodes_;
  int64_t count_ = 0;
  const Kernels& kernels_;
  Threads& threads_;
};

}  // namespace oea::cpu
