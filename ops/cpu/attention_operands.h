// Where one run of Attention finds each head's queries, keys and values.
#pragma once

#include "ops/cpu/head_matrix.h"

namespace oea::cpu {

struct AttentionOperands {
  const Attention& op;
  const AttentionDescriptor& call;
  Inputs inputs;
  const Kernels& kernels;
  float* out;
  float *cached_keys, *cached_values;  // [batch][head][key][size]; null where the projection serves as it is

  int64_t keys() const { return call.past_keys + call.new_keys; }
  int64_t group() const { return op.heads / op.kv_heads; }
  bool quantized() const { return inputs[Attention::kQuery].type == Type::int8; }

  // One head of query, key or value, where the projection left it.
  Rows projected(int slot, int64_t batch, int64_t head) const;
  // All keys or values of one head, past ones included.
  Rows whole(int slot, int64_t batch, int64_t head) const;

  // Applies the rotary embedding to one head's row.
  void rotate(const uint8_t* row, int64_t batch, int64_t position, float* to) const;
  // Writes the past and the new keys or values of one head, counted through the batches.
  void fill_cache(int slot, int64_t head) const;
};

}  // namespace oea::cpu
