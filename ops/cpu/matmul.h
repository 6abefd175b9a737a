// One QuantMatmulV5 node: its constant operands packed once, and the rest at each run.
#pragma once

#include <optional>

#include "ops/cpu/columns.h"
#include "ops/cpu/packed_rows.h"
#include "ops/cpu/paired_weight.h"
#include "ops/cpu/sink.h"

namespace oea::cpu {

class Matmul {
 public:
  // `known` has data for the constant inputs alone.
  Matmul(const QuantMatmul& op, Inputs known, bool sums_given, const Kernels& kernels);

  // Whether a run can do without this input's data.
  bool has_packed(int slot) const;

  // With a quantizer, x1 is its output and has no data. The output is not empty.
  void run(const MatmulDescriptor& product, Inputs inputs, const RowSource& source, const int32_t* sums,
           const Sink& sink, Threads& threads) const;

 private:
  const Kernels& kernels_;
  Arena storage_;
  std::optional<PackedWeight> weight_;
  std::optional<PairedWeight> paired_;
  std::optional<Columns> columns_;
};

}  // namespace oea::cpu
