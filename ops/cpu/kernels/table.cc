// Compiled once for each instruction set, as the table named OEA_TABLE.
#include "ops/cpu/kernels/packing.h"
#include "ops/cpu/kernels/pass.h"
#include "ops/cpu/kernels/rounding.h"
#include "ops/cpu/kernels/rows.h"
#include "ops/cpu/kernels/scaled_nibbles.h"
#include "ops/cpu/kernels/softmax.h"
#include "ops/cpu/kernels/tile.h"
#ifdef OEA_BF16
#include "ops/cpu/kernels/pairing.h"
#endif

namespace oea::cpu {
namespace {

constexpr Kernels make_table(const Pairing* pairing = nullptr, const Rounded* rounded = &kRounded<Float32Dot>) {
  Kernels table{};
  table.lanes = kLanes;
  table.panel = kPanel;
  table.signed_weights = kSignedWeights;
  table.pairing = pairing;

  // Sixteen registers hold fewer rows when a product or a decoder needs some of them.
#if defined(OEA_PORTABLE)
  table.int8 = multiplier_of<Coded<ByteCodes, ShortDot>, 4>();
  table.int4 = multiplier_of<Coded<NibbleCodes, ShortDot>, 4>();
  table.fp4 = multiplier_of<Coded<MappedNibbleCodes, ShortDot>, 4>();
#elif defined(OEA_NO_BYTE_DOT)
  table.int8 = multiplier_of<Coded<ByteCodes, ShortDot>, 4>();
  table.int8_narrow = multiplier_of<Coded<ByteCodes, ByteDot>, 5>();
  table.int4 = multiplier_of<Coded<NibbleCodes, NibbleDot>, 5>();
  table.fp4 = multiplier_of<Coded<MappedNibbleCodes, NibbleDot>, 4>();
#else
  table.int8 = multiplier_of<Coded<ByteCodes, ByteDot>>();
  table.int4 = multiplier_of<Coded<NibbleCodes, ByteDot>>();
  table.fp4 = multiplier_of<Coded<MappedNibbleCodes, ByteDot>>();
#endif
  table.fp8 = multiplier_of<Coded<ByteCodes, FloatDot>, 4>();
  table.fp4_as_fp8 = multiplier_of<Coded<MappedNibbleCodes, FloatDot>, 4>();
  table.decoded = multiplier_of<Decoded<FloatDot>>();
  table.float32 = multiplier_of<Decoded<Float32Dot>>();
  table.decodes_hifloat8 = !std::is_same_v<FloatDot, Float32Dot>;
  table.decode_panel = decode_panel;
  table.scale_nibbles = scale_nibbles;
  table.find_bases = find_bases;

  table.interleave_rows = interleave_rows;
  table.transpose_words = transpose_words;
  table.code_panel = code_panel;
  table.unpack_nibbles = unpack_nibbles;
  table.map_nibbles = map_nibbles;
  table.pack_nibbles = pack_nibbles;
  table.byte_range = byte_range;
  table.pack_integers = pack_integers;
  table.pack_floats = pack_floats;
  table.widen_zeros = widen_zeros;

  table.run_pass = run_pass;
  table.add_products = add_products;

  table.widen = widen;
  table.hadamard = hadamard;
  table.ranges = ranges;
  table.extend_ranges = extend_ranges;
  table.encode = encode;
  table.normalize = normalize;

  table.rounded = rounded;
  table.softmax = softmax;
  table.rotate = rotate;
  table.end_above = end_above;
  return table;
}

}  // namespace

extern const Kernels OEA_TABLE;
constexpr Kernels OEA_TABLE = make_table();

#ifdef OEA_BF16
// Intel's processors have no spare pipes for pairs, and are reported to multiply bfloat16 no faster than float32.
extern const Kernels kAvx512Zen;
constexpr Kernels kAvx512Zen = make_table(&kPairing, &kRounded<Bfloat16Dot>);
#endif

}  // namespace oea::cpu
