// Prints, as JSON, this machine's instruction peaks (GOPS on one core) and its memory bandwidth (GB/s).
// Built with -march=native by benchmarks/machine.py. Usage: probe BYTES THREADS...
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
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

template <class Work>
double least_seconds(int trials, Work work) {
  double least = 1e9;
  for (int trial = 0; trial < trials; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    work();
    least = std::min(least, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return least;
}

// Enough independent sums to hide the instruction's latency, and few enough to stay in registers.
constexpr int kChains = sizeof(Floats) == 32 ? 12 : 24;

template <class Vector, Vector (*multiply)(Vector, Vector, Vector)>
double peak(double operations_per_byte) {
  constexpr int kSteps = 400'000;
  const double seconds = least_seconds(20, [] {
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
  });
  return operations_per_byte * sizeof(Vector) * kChains * kSteps / seconds / 1e9;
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

double bandwidth(const std::vector<uint64_t>& words, size_t threads) {
  const size_t share = words.size() / threads;
  double least = 1e9;
  for (const auto read : {read_all<1>, read_all<4>}) {
    const auto read_on_all_threads = [&] {
      std::vector<std::thread> others;
      for (size_t index = 1; index < threads; ++index) others.emplace_back(read, &words[index * share], share);
      read(words.data(), share);
      for (auto& thread : others) thread.join();
    };
    least = std::min(least, least_seconds(8, read_on_all_threads));
  }
  return static_cast<double>(words.size() * sizeof(uint64_t)) / least / 1e9;
}

}  // namespace

int main(int count, char** arguments) {
  if (count < 3) return 2;
  std::printf("{\"peaks\": {\"int8\": %.0f", peak<Ints, multiply_bytes>(kIntegerOperations));
#if defined(__AVX512BF16__)
  std::printf(", \"bf16\": %.0f", peak<Floats, multiply_halves>(1));
#endif
  std::printf(", \"fp32\": %.0f}, \"bandwidth\": {", peak<Floats, multiply_floats>(0.5));
  const std::vector<uint64_t> words(std::strtoull(arguments[1], nullptr, 10) / sizeof(uint64_t), 1);
  for (int index = 2; index < count; ++index) {
    const size_t threads = std::strtoull(arguments[index], nullptr, 10);
    std::printf("%s\"%zu\": %.1f", index > 2 ? ", " : "", threads, bandwidth(words, threads));
  }
  std::printf("}}\n");
}
