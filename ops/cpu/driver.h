// The blocked driver: every mode's tiles, epilogue and threading.
#pragma once

#include "ops/cpu/columns.h"
#include "ops/cpu/packed_rows.h"
#include "ops/cpu/paired_weight.h"
#include "ops/cpu/sink.h"

namespace oea::cpu {

// The multiplier for so many rows: float weights are decoded in registers for few, and a panel at a time for many.
const Multiplier& multiplier_for(const Plan& plan, const PackedWeight& weight, int64_t rows, const Kernels& kernels);

struct Multiplication {
  const MatmulDescriptor& product;
  const Plan& plan;
  const PackedWeight& weight;
  const PairedWeight* paired;  // what became of that weight, if anything
  const Columns& columns;
  const Multiplier& multiplier;
  Inputs inputs;
  const int32_t* given_sums;  // they take the place of the tiles
  const Sink& sink;
  const Kernels& kernels;

  // Without a quantizer, the codes are x1's.
  void run(RowSource source, Threads& threads) const;
};

}  // namespace oea::cpu
