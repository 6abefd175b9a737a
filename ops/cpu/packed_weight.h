// The codes of x2 in panels, at their stored width.
#pragma once

#include "ops/cpu/arena.h"
#include "ops/cpu/plan.h"
#include "ops/spec/program.h"

namespace oea::cpu {

struct PackedWeight {
  // With `sums_given`, the multiplication happens elsewhere on centred codes, and only the column sums are kept.
  PackedWeight(const MatmulDescriptor& product, const Plan& plan, Inputs inputs, bool sums_given,
               const Kernels& kernels, Threads& threads, Arena& arena, Arena& temporaries);

  Codebook codebook{};
  const Multiplier* multiplier = nullptr;  // null when the codes must be decoded first
  bool nibbles = false;
  bool any_code = false;  // some float code is beyond the quick decoder
  int shift = 0;          // a stored integer less its value

  int64_t panels, panel_bytes;
  uint8_t* codes = nullptr;        // [batch][panel]
  int32_t* column_sums = nullptr;  // [batch][panel][segment][column], where zero points need them

 private:
  void choose_integers(Type format, const uint8_t* source, int64_t count, const Kernels& kernels);
  void choose_floats(Type format, const uint8_t* source, int64_t count, const Kernels& kernels);
};

}  // namespace oea::cpu
