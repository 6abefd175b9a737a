// Stores that pass the cache, for outputs that would leave it before they are read. They spare reading each line first.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace oea::cpu {

// A quarter of a server's L3, which also holds the weights and the other tensors.
constexpr int64_t kLeastStreamedBytes = 8 << 20;

inline void copy_streaming(const uint8_t* from, int64_t bytes, uint8_t* to) {
  int64_t done = 0;
#ifdef __x86_64__
  if (const int64_t head = -reinterpret_cast<uintptr_t>(to) % 16; head <= bytes) {
    std::memcpy(to, from, head);
    for (done = head; done + 16 <= bytes; done += 16) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + done),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done)));
    }
  }
#endif
  std::memcpy(to + done, from + done, bytes - done);
}

// A task calls this after such stores, or other threads might not see them.
inline void finish_streaming() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

}  // namespace oea::cpu
