// A packed int8 weight made ready for Pairing: its codes clipped to a window, and what that cut off.
#pragma once

#include <optional>

#include "ops/cpu/packed_weight.h"
#include "ops/cpu/pairing.h"

namespace oea::cpu {

struct PairedWeight {
  // Changes the weight's codes. Gives nothing, and changes nothing, where pairing is unlikely to pay.
  static std::optional<PairedWeight> make(const MatmulDescriptor& product, const Plan& plan, Inputs known,
                                          PackedWeight& weight, const Kernels& kernels, Arena& arena,
                                          Arena& temporaries);

  struct Panel {
    const PairedColumns* columns;  // null where outliers abound, so that the panel was left as it is
    const uint8_t* layers;
    const uint16_t* layer_blocks;
    int64_t layer_count;
  };

  Window window;
  int64_t blocks;
  bool any_layer;
  const Panel* panels;  // [batch][panel]
};

}  // namespace oea::cpu
