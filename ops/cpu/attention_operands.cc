#include "ops/cpu/attention_operands.h"

#include <cstring>

namespace oea::cpu {

Rows AttentionOperands::projected(int slot, int64_t batch, int64_t head) const {
  const bool packed = !inputs[Attention::kKey];
  const Tensor& tensor = inputs[packed ? Attention::kQuery : slot];
  if (packed && slot != Attention::kQuery) head += op.heads + (slot == Attention::kValue ? op.kv_heads : 0);
  const int64_t bytes = quantized() ? 1 : 4, stride = tensor.shape[2] * bytes;
  Rows rows{tensor.as<uint8_t>() + batch * tensor.shape[1] * stride + head * call.head_size * bytes, stride};
  if (quantized()) {
    rows.quantized = true;
    rows.scale = inputs[Attention::kScales].as<float>()[slot];
    const Tensor& zeros = inputs[Attention::kZeroPoints];
    rows.zero = zeros ? zeros.as<int8_t>()[slot] : 0;
  }
  return rows;
}

Rows AttentionOperands::whole(int slot, int64_t batch, int64_t head) const {
  const float* cached = slot == Attention::kKey ? cached_keys : cached_values;
  if (!cached) return projected(slot, batch, head);
  return {reinterpret_cast<const uint8_t*>(cached + (batch * op.kv_heads + head) * keys() * call.head_size),
          4 * call.head_size};
}

void AttentionOperands::rotate(const uint8_t* row, int64_t batch, int64_t position, float* to) const {
  const auto angles = [&](int slot) {
    const int64_t own_batch = inputs[slot].shape[0] == 1 ? 0 : batch;
    return inputs[slot].as<float>() + (own_batch * call.queries + position) * call.head_size;
  };
  kernels.rotate(reinterpret_cast<const float*>(row), call.head_size, angles(Attention::kCos), angles(Attention::kSin),
                 to);
}

void AttentionOperands::fill_cache(int slot, int64_t head) const {
  float* cache = slot == Attention::kKey ? cached_keys : cached_values;
  if (!cache) return;
  const int64_t size = call.head_size, past = call.past_keys * size, batch = head / op.kv_heads;
  cache += head * keys() * size;
  if (past) {
    const Tensor& source = inputs[slot == Attention::kKey ? Attention::kPastKey : Attention::kPastValue];
    std::memcpy(cache, source.as<float>() + head * past, past * sizeof(float));
  }
  if (!call.new_keys) return;
  const Rows fresh = projected(slot, batch, head % op.kv_heads);
  for (int64_t key = 0; key < call.new_keys; ++key) {
    const uint8_t* row = fresh.data + key * fresh.stride_bytes;
    float* const to = cache + past + key * size;
    if (slot == Attention::kKey && inputs[Attention::kCos]) {
      rotate(row, batch, key, to);
    } else {
      std::memcpy(to, row, size * sizeof(float));
    }
  }
}

}  // namespace oea::cpu
