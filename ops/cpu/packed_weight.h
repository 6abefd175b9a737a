// The codes of x2 in panels, at their stored width.
#pragma once

#include "ops/cpu/arena.h"
#include "ops/cpu/plan.h"
#include "ops/spec/program.h"

namespace oea::cpu {

struct PackedWeight {
  // With `sums_given`, the multiplication happens elsewhere on centred codes, and only the column sums are kept.
  // A weight that is not kept, whose arena is that of the temporaries, is not worth making small.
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

  // T-CG's weights are E4M3 codes. They are held as FP4 ones where these give them back: see ScaledNibbles.
  uint16_t* bases = nullptr;  // [batch][panel][group][column]
  int64_t base_steps = 0;     // in a group
  uint16_t* bases_at(int64_t panel, int64_t step) const {
    return bases + panel * panel_bases_ + step / base_steps * width_;
  }

 private:
  struct Packing;
  void pack(const Packing& packing, Type format, const uint8_t* source, Arena& arena);
  void pack_scaled(const Packing& packing, const uint8_t* source, const uint8_t* scaled, Arena& arena,
                   Arena& temporaries);
  void choose_integers(Type format, const uint8_t* source, int64_t count, const Kernels& kernels);
  void choose_floats(Type format, const uint8_t* source, int64_t count, const Kernels& kernels);

  int64_t width_, panel_bases_ = 0;
};

}  // namespace oea::cpu
