#include "ops/cpu/matmul.h"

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
  Arena temporaries;  // not the thread's, which would keep the memory
  weight_.emplace(product, plan, known, sums_given, kernels, caller, storage_, temporaries);
  paired_ = PairedWeight::make(product, plan, known, *weight_, kernels, storage_, temporaries);
  if (std::all_of(std::begin(Columns::kSources), std::end(Columns::kSources), settled)) {
    columns_.emplace(product, plan, *weight_, known, kernels, storage_);
  }
}

bool Matmul::has_packed(int slot) const {
  if (slot == QuantMatmul::kX2) return weight_.has_value();
  return columns_ && std::count(std::begin(Columns::kSources), std::end(Columns::kSources), slot);
}

void Matmul::run(const MatmulDescriptor& product, Inputs inputs, const RowSource& source, const int32_t* sums,
                 const Sink& sink, Threads& threads) const {
  Scratch scratch;
  const Plan plan(product, inputs);
  if (sums && (plan.segmented || !plan.integers)) throw Refusal("sums can be given only for integers without groups");
  std::optional<PackedWeight> fed_weight;
  std::optional<Columns> fed_columns;
  const PackedWeight& weight =
      weight_ ? *weight_
              : fed_weight.emplace(product, plan, inputs, sums != nullptr, kernels_, threads, scratch, scratch);
  const Columns& columns = columns_ ? *columns_ : fed_columns.emplace(product, plan, weight, inputs, kernels_, scratch);
  const int64_t rows_per_weight = product.batch.count() / product.x2.batch.count() * product.m;
  const Multiplier& multiplier = multiplier_for(plan, weight, rows_per_weight, kernels_);
  const PairedWeight* paired = paired_ ? &*paired_ : nullptr;
  Multiplication{product, plan, weight, paired, columns, multiplier, inputs, sums, sink, kernels_}.run(source, threads);
}

}  // namespace oea::cpu
