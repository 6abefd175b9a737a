// Prefetches for the drivers. The compiler would delete a loop that holds nothing but its own builtin.
#pragma once

#include <cstdint>

namespace oea::cpu {

inline void prefetch_for_reading(const void* start, int64_t bytes) {
  for (int64_t i = 0; i < bytes; i += 64) {
    __builtin_prefetch(static_cast<const char*>(start) + i, 0, 2);
    asm volatile("");
  }
}

// Also takes the lines away from other cores, which is what makes a first store slow.
inline void prefetch_for_writing(void* start, int64_t bytes) {
  for (int64_t i = 0; i < bytes; i += 64) {
#ifdef __x86_64__
    asm volatile("prefetchw (%0)" : : "r"(static_cast<char*>(start) + i));
#else
    __builtin_prefetch(static_cast<char*>(start) + i, 1, 2);
    asm volatile("");
#endif
  }
}

}  // namespace oea::cpu
