#include "ops/cpu/paired_weight.h"

#include <cmath>
#include <cstring>

#include "ops/cpu/grid_reader.h"

namespace oea::cpu {
namespace {

// Costs are shares of a plain block's time, of which pairing saves a quarter.
constexpr double kSaving = 0.25;
constexpr double kLayerCost = 0.05;  // in time and in memory
// Activations with one scale for a whole tensor crowd around their zero point. In transformers, the share outside a
// window falls by e when the window widens by about this much.
constexpr double kWindowPerDecay = 18;
constexpr double kRowOutliersCost = 8;  // if all codes were outliers
// With a scale for each token they often fill their range. A layer would then be a pure loss.
constexpr double kDoubtfulLayerCost = 10 * kLayerCost;

constexpr int64_t kSampledCodes = 4096, kSampledPanels = 4, kSampledBlocks = 8;
constexpr int64_t kBlockBytes = kPairingBlock * kMaxPanel;

// What can be foreseen of the activations.
struct Outlook {
  double layer_cost, window_per_decay;
};

Outlook outlook_of(const MatmulDescriptor& product, Inputs known) {
  if (product.mode != MatmulMode::t_t && product.mode != MatmulMode::t_c) return {kDoubtfulLayerCost, kWindowPerDecay};
  // After GELU or ReLU the zero point is near the lowest code, and all of the window serves one side.
  const Tensor& given = known[QuantMatmul::kX1Offset];
  const bool one_sided = (!given || (given.data && given.shape.count())) &&
                         GridReader(product.x1.zero_point, known, 0).at(0, 0) - centre_of(product.x1.format) < -100;
  return {kLayerCost, one_sided ? kWindowPerDecay / 2 : kWindowPerDecay};
}

// The window that leaves the least to correct, in the weight and in typical activations.
std::optional<Window> choose_window(const PackedWeight& weight, int64_t panels, int64_t blocks, const Outlook& outlook,
                                    const Pairing& pairing) {
  const int64_t stride = std::max<int64_t>(panels * weight.panel_bytes / kSampledCodes, 1) | 1;
  int64_t sum = 0, count = 0;
  for (int64_t i = 0; i < panels * weight.panel_bytes; i += stride, ++count) sum += weight.codes[i];
  const int centre = static_cast<int>((sum + count / 2) / count);

  const int64_t some_panels = std::min(panels, kSampledPanels), some_blocks = std::min(blocks, kSampledBlocks);
  std::optional<Window> best;
  double least = 0.8 * kSaving;
  for (int reach = 104; reach >= 32; reach -= 4) {
    // Around 128, so that every rest fits a signed byte.
    const Window window{std::clamp(centre - reach, 0, 128), std::clamp(centre + reach, 128, 255)};
    double cost = kRowOutliersCost * std::exp((window.high - window.low - 255) / outlook.window_per_decay);
    for (int64_t i = 0; i < some_panels && cost < least; ++i) {
      const uint8_t* panel = weight.codes + (2 * i + 1) * panels / (2 * some_panels) * weight.panel_bytes;
      int64_t layers = 0;
      for (int64_t j = 0; j < some_blocks; ++j)
        layers += pairing.count_layers(panel + j * blocks / some_blocks * kBlockBytes, window);
      cost += std::min(outlook.layer_cost * static_cast<double>(layers) / static_cast<double>(some_blocks), kSaving) /
              static_cast<double>(some_panels);
    }
    if (cost < least) least = cost, best = window;
  }
  return best;
}

}  // namespace

std::optional<PairedWeight> PairedWeight::make(const MatmulDescriptor& product, const Plan& plan, Inputs known,
                                               PackedWeight& weight, const Kernels& kernels, Arena& arena,
                                               Arena& temporaries) {
  const int64_t blocks = plan.k / kPairingBlock, count = product.x2.batch.count() * weight.panels;
  if (!kernels.pairing || weight.multiplier != &kernels.int8 || !weight.codes || plan.segmented || !blocks ||
      plan.k > kLongestPairedK || plan.n < kLeastPairedColumns) {
    return std::nullopt;
  }
  const Pairing& pairing = *kernels.pairing;
  const Outlook outlook = outlook_of(product, known);
  const std::optional<Window> window = choose_window(weight, count, blocks, outlook, pairing);
  if (!window) return std::nullopt;

  // [panel][block]
  int* const depths = temporaries.take<int>(count, blocks);
  Panel* const panels = arena.take<Panel>(count);
  const auto block_at = [&](int64_t panel, int64_t block) {
    return weight.codes + panel * weight.panel_bytes + block * kBlockBytes;
  };
  PairedColumns* const columns = arena.take<PairedColumns>(count);
  int64_t total = 0;
  for (int64_t panel = 0; panel < count; ++panel) {
    int64_t layers = 0;
    for (int64_t block = 0; block < blocks; ++block)
      layers += depths[panel * blocks + block] = pairing.count_layers(block_at(panel, block), *window);
    panels[panel] = outlook.layer_cost * static_cast<double>(layers) < kSaving * static_cast<double>(blocks)
                        ? Panel{columns + panel, nullptr, nullptr, layers}
                        : Panel{};
    total += panels[panel].layer_count;
  }

  uint8_t* layers = arena.take<uint8_t>(total, kLayerBytes);
  uint16_t* layer_blocks = arena.take<uint16_t>(total);
  std::memset(layers, 0, total * kLayerBytes);
  for (int64_t panel = 0; panel < count; ++panel) {
    if (!panels[panel].columns) continue;
    columns[panel] = {};
    panels[panel].layers = layers, panels[panel].layer_blocks = layer_blocks;
    for (int64_t block = 0; block < blocks; ++block) {
      const int depth = depths[panel * blocks + block];
      pairing.clip_block(block_at(panel, block), *window, columns[panel], layers);
      layers += depth * kLayerBytes;
      layer_blocks = std::fill_n(layer_blocks, depth, static_cast<uint16_t>(block));
    }
  }
  return PairedWeight{*window, blocks, total > 0, panels};
}

}  // namespace oea::cpu
