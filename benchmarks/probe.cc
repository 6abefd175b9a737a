// Work that runs at this machine's limits: the instruction peaks of one core, and memory bandwidth.
// benchmarks/machine.py builds it with -march=native, and it is timed in turns with each case.
#include <cstddef>
#include <cstdint>
#include <thread>
#include <vector>

#if defined(__x86_64__)
#include <immintrin.h>
#define IN_REGISTER(value) asm volatile("" : "+v"(value))
#elif defined(__aarch64__)
#include <arm_neon.h>
#define IN_REGISTER(value) asm volatile("" : "+w"(value))
#endif

namespace {

#if defined(__AVX512F__)
using Floats = __m512;
using Ints = __m512i;
Floats multiply_floats(Floats sum, Floats a, Floats b) { return _mm512_fmadd_ps(a, b, sum); }
#elif defined(__x86_64__)
using Floats = __m256;
using Ints = __m256i;
Floats multiply_floats(Floats sum, Floats a, Floats b) { return _mm256_fmadd_ps(a, b, sum); }
#else
using Floats = float32x4_t;
using Ints = int32x4_t;
Floats multiply_floats(Floats sum, Floats a, Floats b) { return vfmaq_f32(sum, a, b); }
#endif

// The widest integer product that is exact on full-range bytes, and the operations it does for each byte of a vector.
#if defined(__AVX512VNNI__)
constexpr int kIntegerOperations = 2;
Ints multiply_bytes(Ints sum, Ints a, Ints b) { return _mm512_dpbusd_epi32(sum, a, b); }
#elif defined(__AVX512F__)
constexpr int kIntegerOperations = 1;
Ints multiply_bytes(Ints sum, Ints a, Ints b) { return _mm512_add_epi32(sum, _mm512_madd_epi16(a, b)); }
#elif defined(__AVXVNNI__)
constexpr int kIntegerOperations = 2;
Ints multiply_bytes(Ints sum, Ints a, Ints b) { return _mm256_dpbusd_avx_epi32(sum, a, b); }
#elif defined(__x86_64__)
constexpr int kIntegerOperations = 1;
Ints multiply_bytes(Ints sum, Ints a, Ints b) { return _mm256_add_epi32(sum, _mm256_madd_epi16(a, b)); }
#elif defined(__ARM_FEATURE_MATMUL_INT8)
constexpr int kIntegerOperations = 4;
Ints multiply_bytes(Ints sum, Ints a, Ints b) { return vmmlaq_s32(sum, (int8x16_t)a, (int8x16_t)b); }
#else
constexpr int kIntegerOperations = 2;
Ints multiply_bytes(Ints sum, Ints a, Ints b) { return vdotq_s32(sum, (int8x16_t)a, (int8x16_t)b); }
#endif

#if defined(__AVX512BF16__)
Floats multiply_halves(Floats sum, Floats a, Floats b) { return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b); }
#endif

// Enough independent sums to hide the instruction's latency, and few enough to stay in registers.
constexpr int kChains = sizeof(Floats) == 32 ? 12 : 24;

// Returns the number of operations.
template <class Vector, Vector (*multiply)(Vector, Vector, Vector)>
double multiply_often(double operations_per_byte) {
  constexpr int kSteps = 200'000;
  Vector a{}, b{}, sums[kChains] = {};
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 24
    for (int chain = 0; chain < kChains; ++chain) {
      IN_REGISTER(a);
      Vector sum = multiply(sums[chain], a, b);
      IN_REGISTER(sum);
      sums[chain] = sum;
    }
  }
  return operations_per_byte * sizeof(Vector) * kChains * kSteps;
}

// Several streams at once keep more reads in flight than one does.
template <size_t kStreams>
void read_all(const uint64_t* words, size_t count) {
  using Block = uint64_t __attribute__((vector_size(sizeof(Floats)), aligned(8)));
  const auto* blocks = reinterpret_cast<const Block*>(words);
  const size_t length = count * sizeof(uint64_t) / sizeof(Block) / kStreams;
  Block sum{};
  for (size_t index = 0; index < length; ++index) {
#pragma GCC unroll 4
    for (size_t stream = 0; stream < kStreams; ++stream) sum ^= blocks[stream * length + index];
  }
  IN_REGISTER(sum);
}

}  // namespace

extern "C" {

double multiply_int8() { return multiply_often<Ints, multiply_bytes>(kIntegerOperations); }

// Without the instruction, float32 does that work.
double multiply_bf16() {
#if defined(__AVX512BF16__)
  return multiply_often<Floats, multiply_halves>(1);
#else
  return multiply_often<Floats, multiply_floats>(0.5);
#endif
}

void read_memory(const uint64_t* words, size_t count, size_t threads, bool in_streams) {
  const auto read = in_streams ? read_all<4> : read_all<1>;
  const size_t share = count / threads;
  std::vector<std::thread> others;
  for (size_t index = 1; index < threads; ++index) others.emplace_back(read, words + index * share, share);
  read(words, share);
  for (auto& thread : others) thread.join();
}
}
