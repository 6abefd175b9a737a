#include "ops/cpu/matmul.h"

#include "ops/cpu/codes.h"
#include "ops/cpu/driver.h"
#include "ops/spec/group.h"

namespace oea::cpu {

Matmul::Matmul(const QuantMatmul& op, Inputs known, bool sums_given, const Kernels& kernels) : kernels_(kernels) {
  const MatmulDescriptor product = resolve(op, known);
  const auto settled = [&](int slot) { return !known[slot] || known[slot].data; };
  if (!product.weight_settled || !settled(QuantMatmul::kX2) || !product.n || !product.x2.batch.count()) return;
  if (product.mode == MatmulMode::t_cg && !settled(QuantMatmul::kX2Scale)) return;
  const Plan plan(product, known);
  CallerOnly caller;
  weight_.emplace(product, plan, known, sums_given, kernels, caller, storage_);
  if (std::all_of(std::begin(Columns::kSources), std::end(Columns::kSources), settled)) {
    columns_.emplace(product, plan, *weight_, known, kernels, storage_);
  }
}

bool Matmul::has_packed(int slot) const {
  if (slot == QuantMatmul::kX2) return weight_.has_value();
  return columns_ && std::count(std::begin(Columns::kSources), std::end(Columns::kSources), slot);
}

void Matmul::run(const MatmulDescriptor& product, Inputs inputs, const Quantizer* quantizer, const int32_t* sums,
                 const Sink& sink, Threads& threads) const {
  Scratch scratch;
  const Plan plan(product, inputs);
  if (sums && (plan.segmented || !plan.integers)) throw Refusal("sums can be given only for integers without groups");
  std::optional<PackedWeight> fed_weight;
  std::optional<Columns> fed_columns;
  const PackedWeight& weight =
      weight_ ? *weight_ : fed_weight.emplace(product, plan, inputs, sums != nullptr, kernels_, threads, scratch);
  const Columns& columns = columns_ ? *columns_ : fed_columns.emplace(product, plan, weight, inputs, kernels_, scratch);
  const int64_t rows_per_weight = product.batch.count() / product.x2.batch.count() * product.m;
  const Multiplier& multiplier = multiplier_for(plan, weight, rows_per_weight, kernels_);

  PackedRows rows(product, plan, columns, multiplier, inputs, kernels_, scratch);
  const uint8_t* codes = quantizer ? nullptr : activation_codes(product, inputs, kernels_, scratch);
  const bool cheap = !quantizer && plan.integers;
  parallel_spans(threads, rows.count, cheap ? plan.k / 4 : plan.k, [&](Span span) {
    Scratch own;
    const PackedRows::Buffers packing = rows.take_buffers(own);
    const Quantizer::Buffers quantizing = quantizer ? quantizer->take_buffers(own) : Quantizer::Buffers{};
    for (int64_t row = span.begin; row < span.end; ++row) {
      if (quantizer) quantizer->encode_row(row, quantizing, packing.codes);
      rows.pack(row, quantizer ? packing.codes : codes + row * plan.k, packing);
    }
  });
  Multiplication{product, plan, weight, columns, multiplier, rows, inputs, sums, sink, kernels_}.run(threads);
}

}  // namespace oea::cpu
