// Finds memory that two streams touch with no order between them, where at least one writes.
#include <deque>
#include <utility>

#include "sim.hpp"

namespace {

struct Touch {
  const char* begin;
  const char* end;
  bool writes;
  std::int64_t position;  // Of its operation, in its stream.
  std::string by;
};

struct Races {
  std::map<const CUstream_st*, std::deque<Touch>> touches;  // By work that may not have ended.
  bool collecting = false;
  std::string found;
};

Races& races() {
  static auto* only = new Races;
  return *only;
}

std::int64_t position_in(const sim::Progress& progress, const CUstream_st* stream) {
  const auto found = progress.find(stream);
  return found == progress.end() ? 0 : found->second;
}

void report(const Touch& earlier, const Touch& later) {
  const auto verb = [](const Touch& touch) { return touch.writes ? " writes" : " reads"; };
  const std::string text = later.by + verb(later) + " memory that " + earlier.by + verb(earlier) +
                           " on another stream, with no order between them";
  if (!races().collecting) sim::fault(text);
  races().found += text + '\n';
}

}  // namespace

void sim::touch(cudaStream_t stream, const void* begin, std::size_t bytes, bool writes,
                const std::string& by) {
  const auto held = lock();
  const auto [own, before] = end_of(stream);
  const auto* first = static_cast<const char*>(begin);
  const Touch touch{first, first + bytes, writes, position_in(before, own), by};
  for (const auto& [other, its] : races().touches) {
    const std::int64_t ordered = position_in(before, other);
    for (auto earlier = its.rbegin(); earlier != its.rend() && earlier->position > ordered;
         ++earlier) {
      const bool overlap = earlier->begin < touch.end && touch.begin < earlier->end;
      if (overlap && (earlier->writes || writes)) report(*earlier, touch);
    }
  }
  races().touches[own].push_back(touch);
}

void sim::forget_touches(const Progress& known) {
  for (auto& [stream, its] : races().touches) {
    const std::int64_t ended = position_in(known, stream);
    while (!its.empty() && its.front().position <= ended) its.pop_front();
  }
}

void sim::forget_touches(const Allocation& freed) {
  for (auto& [stream, its] : races().touches) {
    std::erase_if(its, [&](const Touch& touch) { return freed.holds(touch.begin, 1); });
  }
}

extern "C" {

// For torch's operators, whose kernels the stand-in does not run.
void sim_touch(cudaStream_t stream, const void* begin, std::size_t bytes, bool writes,
               const char* by) {
  sim::touch(stream, begin, bytes, writes, by);
}

// Returns the races since it was last called, and says whether to go on collecting them.
const char* sim_races(bool more) {
  static std::string taken;
  const auto held = sim::lock();
  races().collecting = more;
  taken = std::exchange(races().found, "");
  return taken.c_str();
}
}
