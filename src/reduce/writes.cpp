#include "reduce/writes.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/names.hpp"
#include "reduce/buffers.hpp"

namespace gradclip {
namespace {

void add_pieces(std::vector<RowPiece>& pieces, std::int32_t tensor, const RowBlock& block,
                std::int64_t first) {
  if (block.count == 0) return;
  if (block.row_length == 0) return pieces.push_back({tensor, first + block.first, block.count});
  // A flat shard has up to three pieces: the end of one row, some whole rows, and the start of
  // another row.
  const std::int64_t length = block.row_length;
  const std::int64_t head = std::min((length - block.first % length) % length, block.count);
  const std::int64_t whole = (block.count - head) / length;
  const std::int64_t tail = head + whole * length;
  const std::int64_t row = first + (block.first + head) / length;
  if (head > 0) pieces.push_back({tensor, first + block.first / length, 1, 0, head});
  if (whole > 0) pieces.push_back({tensor, row, whole, head, tail});
  if (tail < block.count) pieces.push_back({tensor, row + whole, 1, tail, block.count});
}

}  // namespace

Write row_write(std::vector<RowPiece> pieces, std::vector<double> factors) {
  std::erase_if(pieces, [&](const RowPiece& piece) {
    return std::ranges::all_of(std::span(factors).subspan(piece.first, piece.count),
                               [](double factor) { return factor == 1; });
  });
  std::ranges::stable_sort(pieces, {}, &RowPiece::tensor);
  return {std::move(pieces), host_buffer_of(std::move(factors))};
}

void apply_writes(std::span<const Write> writes, Executor& executor, TensorIndices tensors) {
  if (tensors.empty()) return;
  for (const Write& write : writes) {
    const auto first =
        std::ranges::lower_bound(write.pieces, tensors.front(), {}, &RowPiece::tensor);
    const auto last = std::ranges::upper_bound(write.pieces, tensors.back(), {}, &RowPiece::tensor);
    if (first != last) {
      // Only the factors that these tensors use go to the device.
      std::vector<RowPiece> pieces(first, last);
      const std::int64_t begin = std::ranges::min(pieces, {}, &RowPiece::first).first;
      std::int64_t count = 0;
      for (RowPiece& piece : pieces) {
        piece.first -= begin;
        count = std::max(count, piece.first + piece.count);
      }
      executor.scale_rows(pieces, executor.device()->upload(write.row_factors.slice(begin, count)));
    }
    if (write.factor != 1) executor.scale(tensors, {write.factor});
    if (write.clamp != kInfinity) executor.clamp(tensors, write.clamp);
  }
}

void scale_on(Executor& executor, TensorIndices tensors, const Scalar& factor) {
  if (tensors.empty()) return;
  const std::shared_ptr<Device> device = executor.device();
  if (!factor.on_device || factor.on_device.device == device) {
    return executor.scale(tensors, factor);
  }
  Buffer pair = factor.on_device;
  if (device->is_host()) {
    Downloads({&pair}).wait();
    return executor.scale(tensors, {elements<double>(pair)[0] * elements<double>(pair)[1]});
  }
  const Buffer moved = device->zeros(pair.type, pair.size);
  device->merge(moved, pair, Reduce::sum);
  executor.scale(tensors, {.on_device = moved});
}

bool check_repeats(const Plan& plan, std::span<const View> reads, std::span<const View> writes) {
  std::unordered_map<const void*, std::size_t> repeats;
  for (std::size_t i = 0; i < writes.size(); ++i) {
    if (writes[i].size != reads[i].size) repeats.emplace(reads[i].data, i);
  }
  for (std::size_t i = 0; !repeats.empty() && i < reads.size(); ++i) {
    if (reads[i].size == 0) continue;
    const auto repeat = repeats.find(reads[i].data);
    if (repeat == repeats.end()) continue;
    const ParameterInfo& other = plan.parameters[repeat->second];
    if (other.group == plan.parameters[i].group) continue;
    throw GradientError(in_quotes(plan.parameters[i].name) + " and " + in_quotes(other.name) +
                        " share one gradient buffer, which cannot be clipped by two groups' "
                        "factors. Put both parameters in one group.");
  }
  return !repeats.empty();
}

GroupRows::GroupRows(const Plan& plan, int group, const Gradients& gradients) {
  for (const bool shared_rows : {true, false}) {
    for (const std::int32_t i : plan.groups[group].tensors) {
      const RowMap& map = plan.parameters[i].rows;
      if (map.shared != shared_rows || (!map.shared && !gradients.present[i])) continue;
      if (!map.shared || plan.layout.roles[map.weight_sharding].counts_in_tensor_norm) {
        add_pieces(read_weights, i, map.weight, total);
      }
      const std::size_t before = all_gradients.size();
      if (const auto sparse = gradients.sparse.find(i);
          sparse != gradients.sparse.end() && map.rows > 1) {
        std::int64_t begin = 0;
        for (const std::int64_t row : sparse->second.rows) {
          all_gradients.push_back({i, total + row, 1, begin, begin + sparse->second.length});
          begin += sparse->second.length;
        }
      } else {
        add_pieces(all_gradients, i, map.gradient, total);
      }
      if (!map.shared || plan.role(i).counts_in_tensor_norm) {
        read_gradients.insert(read_gradients.end(), all_gradients.begin() + before,
                              all_gradients.end());
      }
      total += map.rows;
    }
    if (shared_rows) shared = total;
  }
}

}  // namespace gradclip
