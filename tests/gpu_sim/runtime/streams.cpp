// Streams, events and graphs. Work runs as soon as it is queued. What is modelled is how much of it
// the host may know to have run: none, until it has waited for it.
#include <algorithm>
#include <cstdint>
#include <list>
#include <vector>

#include "sim.hpp"

using sim::Progress;

struct CUgraph_st {
  std::vector<std::function<void()>> nodes;
  unsigned long long id = 0;
  bool open = true;
  bool spoiled = false;  // The host waited, or asked, during the capture.
};

struct CUstream_st {
  int device = 0;
  Progress progress{};
  CUgraph_st* graph = nullptr;
  [[nodiscard]] bool captures() const { return graph != nullptr && graph->open; }
};

struct CUevent_st {
  CUstream_st* stream = nullptr;
  Progress progress{};
  CUgraph_st* graph = nullptr;
  int list = 0;
};

namespace {

// A host that asks this often, and queues nothing in between, is waiting.
constexpr int kPatience = 200;

struct Callback {
  const CUstream_st* stream;
  std::int64_t position;
  std::function<void()> done;
};

struct World {
  std::list<CUstream_st> streams;
  CUstream_st defaults[sim::kMostDevices] = {{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}};
  std::list<CUgraph_st> graphs;
  Progress known;  // To the host.
  std::list<Callback> callbacks;
  CUstream_st* replaying = nullptr;
  std::map<const void*, int> polls;  // For each event or stream, since work was last queued.
};

World& world() {
  static auto* only = new World;
  return *only;
}

CUstream_st& resolve(cudaStream_t stream) {
  if (world().replaying != nullptr) return *world().replaying;
  const bool is_default = stream == nullptr || stream == cudaStreamLegacy;  // NOLINT
  return is_default ? world().defaults[sim::current_device()] : *stream;
}

void advance(Progress& progress, const Progress& to) {
  for (const auto& [stream, position] : to) progress[stream] = std::max(progress[stream], position);
}

bool is_known(const Progress& progress) {
  return std::ranges::all_of(progress,
                             [](auto at) { return world().known[at.first] >= at.second; });
}

void learn(const Progress& progress) {
  advance(world().known, progress);
  sim::forget_touches(world().known);
  world().callbacks.remove_if([](const Callback& callback) {
    const bool due = world().known[callback.stream] >= callback.position;
    if (due) callback.done();
    return due;
  });
}

thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

// While a graph is captured, the host may neither wait for the device nor ask about it.
bool spoils_a_capture() {
  for (CUgraph_st& graph : world().graphs) {
    if (graph.open && capture_mode != cudaStreamCaptureModeRelaxed) return graph.spoiled = true;
  }
  return false;
}

// A wait is counted unless the host knew already that there was nothing to wait for.
cudaError_t wait(const Progress& progress, const char* name, cudaStream_t stream) {
  if (spoils_a_capture()) return sim::fail(cudaErrorStreamCaptureUnsupported);
  if (!is_known(progress)) sim::note("wait", name, stream);
  sim::use_context();
  learn(progress);
  sim::trim_pools();
  return cudaSuccess;
}

cudaError_t poll(const void* asked, const Progress& progress, cudaStream_t stream) {
  if (spoils_a_capture()) return sim::fail(cudaErrorStreamCaptureUnsupported);
  sim::use_context();
  if (is_known(progress)) return cudaSuccess;
  return ++world().polls[asked] < kPatience ? cudaErrorNotReady : wait(progress, "poll", stream);
}

}  // namespace

std::pair<const CUstream_st*, const Progress&> sim::end_of(cudaStream_t stream) {
  const CUstream_st& queue = resolve(stream);
  return {&queue, queue.progress};
}

bool sim::is_capturing(cudaStream_t stream) {
  const auto held = lock();
  return resolve(stream).captures();
}
int sim::device_of(cudaStream_t stream) { return resolve(stream).device; }

void sim::enqueue(cudaStream_t stream, std::function<void()> work) {
  const auto held = lock();
  use_context();
  CUstream_st& queue = resolve(stream);
  if (queue.captures()) return queue.graph->nodes.push_back(std::move(work));
  ++queue.progress[&queue];
  world().polls.clear();
  work();
}

void sim::launch(cudaStream_t stream, const char* kind, const std::string& name,
                 std::function<void()> work) {
  const auto held = lock();
  note(kind, name, stream);
  enqueue(stream, std::move(work));
}

void sim::when_finished(cudaStream_t stream, std::function<void()> done) {
  CUstream_st& queue = resolve(stream);
  world().callbacks.push_back({&queue, queue.progress[&queue], std::move(done)});
}

cudaError_t sim::synchronize(int device) {
  const auto held = lock();
  Progress all = world().defaults[device].progress;
  for (const CUstream_st& stream : world().streams) {
    if (stream.device == device) advance(all, stream.progress);
  }
  return wait(all, "device", nullptr);
}

extern "C" {

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return *least = 0, *greatest = -3, cudaSuccess;
}
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  const auto held = sim::lock();
  return *stream = &world().streams.emplace_back(CUstream_st{sim::current_device()}), cudaSuccess;
}
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const auto held = sim::lock();
  return wait(resolve(stream).progress, "stream", stream);
}
cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const auto held = sim::lock();
  return poll(&resolve(stream), resolve(stream).progress, stream);
}
cudaError_t cudaDeviceSynchronize() { return sim::synchronize(sim::current_device()); }
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* argument) {
  return sim::enqueue(stream, [=] { function(argument); }), cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  sim::use_context();
  return *event = new CUevent_st, cudaSuccess;
}
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  sim::use_context();
  return delete event, cudaSuccess;
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const auto held = sim::lock();
  CUstream_st& queue = resolve(stream);
  *event = {&queue, queue.progress, queue.captures() ? queue.graph : nullptr, sim::list_number()};
  return cudaSuccess;
}
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  const auto held = sim::lock();
  advance(resolve(stream).progress, event->progress);
  if (event->graph != nullptr) resolve(stream).graph = event->graph;  // It joins the capture.
  return cudaSuccess;
}
cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const auto held = sim::lock();
  if (event->graph != nullptr) return sim::fail(cudaErrorCapturedEvent);
  const bool is_earlier = event->list != sim::list_number();
  return wait(event->progress, is_earlier ? "earlier_event" : "event", event->stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const auto held = sim::lock();
  if (event->graph != nullptr) return sim::fail(cudaErrorCapturedEvent);
  return poll(event, event->progress, event->stream);
}
// The stand-in knows nothing of speed.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const auto held = sim::lock();
  if (!is_known(start->progress) || !is_known(end->progress)) return sim::fail(cudaErrorNotReady);
  return *milliseconds = 1, cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return std::swap(*mode, capture_mode), cudaSuccess;
}
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  const auto held = sim::lock();
  if (stream == nullptr) return sim::fail(cudaErrorStreamCaptureUnsupported);
  stream->graph = &world().graphs.emplace_back(CUgraph_st{{}, world().graphs.size() + 1});
  return cudaSuccess;
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const auto held = sim::lock();
  stream->graph->open = false;
  *graph = stream->graph;
  return stream->graph->spoiled ? sim::fail(cudaErrorStreamCaptureInvalidated) : cudaSuccess;
}
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  *status = sim::is_capturing(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t**, const cudaGraphEdgeData**,
                                     size_t* dependencies) {
  if (sim::is_capturing(stream) && id != nullptr) *id = stream->graph->id;
  if (sim::is_capturing(stream) && graph != nullptr) *graph = stream->graph;
  if (dependencies != nullptr) *dependencies = 0;
  return cudaStreamIsCapturing(stream, status);
}
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t*, size_t* count) {
  return *count = graph->nodes.size(), cudaSuccess;
}

// A graph is its own executable form, and lives as long as the process.
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* ready, cudaGraph_t graph,
                                          unsigned long long) {
  return *ready = reinterpret_cast<cudaGraphExec_t>(graph), cudaSuccess;
}
cudaError_t cudaGraphDestroy(cudaGraph_t) { return cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) { return cudaSuccess; }
cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t stream) {
  sim::launch(stream, "graph", "replay", [=] {
    world().replaying = &resolve(stream);
    for (const auto& node : reinterpret_cast<cudaGraph_t>(ready)->nodes) node();
    world().replaying = nullptr;
  });
  return cudaSuccess;
}
}
