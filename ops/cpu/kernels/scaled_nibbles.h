// FP4 weights that stand for the E4M3 rounding of their value times a scale, as in T-CG.
#pragma once

#include "ops/cpu/kernels/weights.h"

namespace oea::cpu {
namespace {

// FP4's magnitudes are 0.5 or 0.75 times a power of two, and doubling adds 8 to a normal E4M3 code. By FP4 code:
// what the base gains, the sign included; the most that it may reach; and whether it is that of 0.75.
constexpr uint8_t kGains[16] = {0, 0, 8, 8, 16, 16, 24, 24, 128, 128, 136, 136, 144, 144, 152, 152};
constexpr uint8_t kLimits[16] = {0, 126, 126, 126, 126, 126, 126, 126, 128, 254, 254, 254, 254, 254, 254, 254};
constexpr uint8_t kThreeQuarters[16] = {0, 0, 0, 255, 0, 255, 0, 255, 0, 0, 0, 255, 0, 255, 0, 255};

void scale_nibbles(const ScaledNibbles& given) {
  const ScaledNibbles s = given;
  for (int64_t first = 0, group = 0; first < s.steps; first += s.group_steps, ++group) {
    Bytes half[kTileVectors], three_quarters[kTileVectors];
    OEA_UNROLL for (int v = 0; v < kTileVectors; ++v) {
      const uint16_t* const stored = s.bases + group * kPanel + v * kLanes;
      __builtin_prefetch(stored + 16 * kPanel);
      const Words bases = widen_unsigned(load<LaneHalves>(stored));
      half[v] = (Bytes)((bases & 0xff) * 0x01010101), three_quarters[v] = (Bytes)((bases >> 8) * 0x01010101);
    }
    for (int64_t step = first; step < least(first + s.group_steps, s.steps); ++step) {
      Bytes codes[2][kTileVectors];
      each<2, kTileVectors>([&](int line, int v) OEA_LAMBDA {
        codes[line][v] = (Bytes)NibbleCodes::codes(s.nibbles + step * kLineBytes + v * kVectorBytes, line, nullptr);
      });
      each<2, kTileVectors>([&](int line, int v) OEA_LAMBDA {
        const Words choice = (Words)look_up_nibbles(kThreeQuarters, codes[line][v]);
        const Bytes base = (Bytes)((choice & (Words)three_quarters[v]) | (~choice & (Words)half[v]));
        const Bytes code = base + look_up_nibbles(kGains, codes[line][v]),
                    limit = look_up_nibbles(kLimits, codes[line][v]);
        store(s.codes + (2 * step + line) * kLineBytes + v * kVectorBytes, code < limit ? code : limit);
      });
    }
  }
}

// The largest base that any code implies, since one that saturates implies too little.
void find_bases(const ScaledNibbles& s) {
  const auto larger = [](Bytes a, Bytes b) OEA_LAMBDA { return a > b ? a : b; };
  for (int64_t first = 0, group = 0; first < s.steps; first += s.group_steps, ++group) {
    for (int v = 0; v < kTileVectors; ++v) {
      Bytes found[2] = {};
      for (int64_t line = 2 * first; line < 2 * least(first + s.group_steps, s.steps); ++line) {
        const Bytes codes =
            (Bytes)NibbleCodes::codes(s.nibbles + line / 2 * kLineBytes + v * kVectorBytes, line % 2, nullptr);
        const Bytes base = load<Bytes>(s.codes + line * kLineBytes + v * kVectorBytes) - look_up_nibbles(kGains, codes);
        const Bytes choice = look_up_nibbles(kThreeQuarters, codes);
        found[0] = larger(found[0], base & ~choice);
        found[1] = larger(found[1], base & choice);
      }
      for (Bytes& base : found) {
        base = larger(base, (Bytes)((Words)base >> 16));
        base = larger(base, (Bytes)((Words)base >> 8));
      }
      const Words both = ((Words)found[0] & 0xff) | ((Words)found[1] << 8 & 0xff00);
      store(s.bases + group * kPanel + v * kLanes, __builtin_convertvector(both, LaneHalves));
    }
  }
}

}  // namespace
}  // namespace oea::cpu
