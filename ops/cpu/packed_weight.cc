#include "ops/cpu/packed_weight.h"

#include <array>
#include <cmath>
#include <cstring>

#include "ops/cpu/codes.h"
#include "ops/cpu/parallel.h"
#include "ops/spec/formats.h"

namespace oea::cpu {
namespace {

Codebook make_codebook(Type format) {
  Codebook book{};
  book.values = code_values(format);
  book.mantissa_bits = format == Type::float8_e4m3fn ? 3 : format == Type::float8_e5m2 ? 2 : 0;
  for (int code = 0; code < 128; ++code) {
    const uint16_t bits = nearest_code(Type::bfloat16, book.values[code]);
    book.high[code] = static_cast<uint8_t>(bits >> 8);
    book.low[code] = static_cast<uint8_t>(bits);
  }
  for (int code = 0; code < 16; ++code) {
    const float value = code_values(Type::float4_e2m1fn)[code];
    book.nibbles[code] = static_cast<uint8_t>(nearest_code(Type::float8_e4m3fn, value));
  }
  return book;
}

// FP4 is read through E4M3, which holds all its values.
const Codebook& codebook_of(Type format) {
  static const Codebook e4m3 = make_codebook(Type::float8_e4m3fn), e5m2 = make_codebook(Type::float8_e5m2),
                        hifloat8 = make_codebook(Type::hifloat8);
  return format == Type::float8_e5m2 ? e5m2 : format == Type::hifloat8 ? hifloat8 : e4m3;
}

}  // namespace

void PackedWeight::choose_integers(Type format, const uint8_t* source, int64_t count, const Kernels& kernels) {
  if (format == Type::float4_e2m1fn) {
    multiplier = &kernels.fp4;
    shift = 12;
    for (int code = 0; code < 16; ++code) codebook.nibbles[code] = static_cast<uint8_t>(doubled_fp4()[code] + shift);
  } else if (nibbles) {
    multiplier = &kernels.int4;
    shift = 8 - centre_of(format);
  } else {
    multiplier = &kernels.int8;
    const int to_unsigned = 128 - centre_of(format);
    shift = kernels.signed_weights ? -centre_of(format) : to_unsigned;
    if (!kernels.int8_narrow.tile_rows || !count) return;
    int lowest, highest;
    kernels.byte_range(source, count, static_cast<uint8_t>(to_unsigned), 0xff, &lowest, &highest);
    if (highest - lowest > 128) return;
    multiplier = &kernels.int8_narrow;
    shift -= lowest;
  }
}

void PackedWeight::choose_floats(Type format, const uint8_t* source, int64_t count, const Kernels& kernels) {
  codebook = codebook_of(format);
  int lowest = 0, highest = 0;
  if (format == Type::hifloat8) {
    // Its NaN is the code of a negative zero, which a decoder that splits off the sign misses.
    kernels.byte_range(source, count, 0x80, 0xff, &lowest, &highest);
    any_code = !kernels.decodes_hifloat8 || lowest == 0;
  } else if (!nibbles) {
    kernels.byte_range(source, count, 0, 0x7f, &lowest, &highest);
    any_code = !std::isfinite(codebook.values[highest]);
  }
  multiplier = any_code ? nullptr : nibbles ? &kernels.fp4_as_fp8 : &kernels.fp8;
}

struct PackedWeight::Packing {
  const MatmulDescriptor& product;
  const Plan& plan;
  bool sums_given;
  const Kernels& kernels;
  Threads& threads;
};

PackedWeight::PackedWeight(const MatmulDescriptor& product, const Plan& plan, Inputs inputs, bool sums_given,
                           const Kernels& kernels, Threads& threads, Arena& arena, Arena& temporaries)
    : width_(kernels.panel) {
  const Packing packing{product, plan, sums_given, kernels, threads};
  const uint8_t* source = weight_codes(product, inputs, kernels, temporaries);
  if (product.mode != MatmulMode::t_cg) {
    pack(packing, product.x2.format, source, arena);
    return;
  }
  const uint8_t* scaled = scaled_to_fp8(source, product, inputs, kernels, temporaries);
  if (&arena != &temporaries && !plan.segmented && product.group_k > 0 && product.group_k % kStep == 0)
    pack_scaled(packing, source, scaled, arena, temporaries);
  if (!bases) pack(packing, Type::float8_e4m3fn, scaled, arena);
}

// Scales that are negative, so small that values become subnormal, or so large that most saturate, leave no bases.
void PackedWeight::pack_scaled(const Packing& packing, const uint8_t* source, const uint8_t* scaled, Arena& arena,
                               Arena& temporaries) {
  pack(packing, Type::float8_e4m3fn, scaled, temporaries);
  uint8_t* const wanted = codes;
  const Multiplier* const of_bytes = multiplier;
  pack(packing, packing.product.x2.format, source, temporaries);
  multiplier = of_bytes;

  const int64_t count = packing.product.x2.batch.count() * panels, steps = packing.plan.steps();
  base_steps = packing.product.group_k / kStep;
  panel_bases_ = ceil_div(steps, base_steps) * width_;
  uint16_t* const found = temporaries.take<uint16_t>(count, panel_bases_);
  uint8_t* const got = temporaries.take<uint8_t>(2 * panel_bytes);
  for (int64_t panel = 0; panel < count; ++panel) {
    ScaledNibbles both{codes + panel * panel_bytes, steps, base_steps, found + panel * panel_bases_,
                       wanted + 2 * panel * panel_bytes};
    packing.kernels.find_bases(both);
    both.codes = got;
    packing.kernels.scale_nibbles(both);
    if (std::memcmp(got, wanted + 2 * panel * panel_bytes, 2 * panel_bytes)) return;
  }
  codes = static_cast<uint8_t*>(std::memcpy(arena.take<uint8_t>(count, panel_bytes), codes, count * panel_bytes));
  bases = arena.take<uint16_t>(count, panel_bases_);
  std::copy_n(found, count * panel_bases_, bases);
}

void PackedWeight::pack(const Packing& packing, Type format, const uint8_t* source, Arena& arena) {
  const MatmulDescriptor& product = packing.product;
  const Plan& plan = packing.plan;
  const Kernels& kernels = packing.kernels;
  const int64_t k = plan.k, n = plan.n, width = kernels.panel, batches = product.x2.batch.count();
  const int64_t line_bytes = 4 * width;
  nibbles = bit_width(format) == 4;
  const int64_t step_bytes = nibbles ? line_bytes : 2 * line_bytes;
  panels = ceil_div(n, width);
  panel_bytes = plan.steps() * step_bytes;
  if (!packing.sums_given) codes = arena.take<uint8_t>(batches, panels, panel_bytes);
  if (plan.row_zeros || product.y_offset) column_sums = arena.take<int32_t>(batches, panels, plan.segments, width);

  if (plan.integers) {
    choose_integers(format, source, batches * k * n, kernels);
  } else {
    choose_floats(format, source, batches * k * n, kernels);
  }
  if (packing.sums_given) shift = -centre_of(format);
  const bool even_codes_first = (multiplier ? *multiplier : kernels.fp8).even_codes_first;
  const int code_shift = is_integer(format) ? shift : 0;

  parallel_spans(packing.threads, batches * panels, k * width / 4, [&](Span span) {
    Scratch scratch;
    uint8_t* const lines = scratch.take<uint8_t>(plan.segment_steps(), 2 * line_bytes);
    for (int64_t panel = span.begin; panel < span.end; ++panel) {
      const uint8_t* matrix = source + panel / panels * k * n;
      const int64_t column = panel % panels * width, columns = std::min(width, n - column);
      for (int64_t segment = 0; segment < plan.segments; ++segment) {
        const int64_t start = segment * plan.segment_length, length = plan.length_of(segment);
        const int64_t steps = plan.steps_of(segment);
        if (!length) {
          std::memset(lines, 0, 2 * line_bytes);
        } else if (product.x2.transposed) {
          kernels.transpose_words(matrix + column * k + start, k, length, columns, 2 * steps, lines);
        } else {
          kernels.interleave_rows(matrix + start * n + column, n, length, columns, 2 * steps, lines);
        }
        uint8_t* stored = codes ? codes + panel * panel_bytes + segment * plan.segment_steps() * step_bytes : lines;
        kernels.code_panel({lines, steps, stored, !centre_of(format), nibbles, even_codes_first, code_shift,
                            column_sums ? column_sums + (panel * plan.segments + segment) * width : nullptr});
      }
    }
  });
}

}  // namespace oea::cpu
