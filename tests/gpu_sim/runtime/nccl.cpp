// NCCL's functions, so that torch's own NCCL backend runs, with its streams and its communicator
// for each device. A collective is work on a stream: the host learns nothing from it.
#include <algorithm>
#include <random>
#include <utility>

#include "ranks.hpp"
#include "sim.hpp"

struct ncclComm {
  ncclComm(const std::string& its_name, int its_rank, int its_size)
      : name(its_name),
        rank(its_rank),
        size(its_size),
        collectives(name, rank),
        pairs(name + "p", rank) {}

  // Each rank's text. All must say that they are making the same `call`.
  std::vector<std::string> exchange(const std::string& call, const std::string& text) {
    const std::string letter = call + '\n' + text;
    for (int peer = 0; peer < size; ++peer) collectives.send(peer, letter);
    std::vector<std::string> texts(size);
    for (int peer = 0; peer < size; ++peer) texts[peer] = collectives.receive(peer);
    for (std::string& its : texts) its = opened(its, call);
    return texts;
  }

  static std::string opened(const std::string& letter, const std::string& call) {
    const std::string theirs = letter.substr(0, letter.find('\n'));
    if (theirs == call) return letter.substr(call.size() + 1);
    throw sim::RanksError("NCCL would hang: this rank's " + call + " meets " + theirs);
  }

  std::string name;
  int rank;
  int size;
  int device = sim::current_device();
  int splits = 0;
  sim::Mail collectives;
  sim::Mail pairs;
  std::vector<double> factors;  // Of the sums that multiply first.
};

namespace {

thread_local std::string last_error;
thread_local int open_groups = 0;
// Within a group, receiving comes last: the matching send may follow in the peer's group.
thread_local std::vector<std::function<void()>> receipts;

ncclResult_t guarded(const std::function<void()>& body) {
  try {
    return body(), ncclSuccess;
  } catch (const sim::RanksError& error) {
    last_error = error.what();
    return ncclInvalidUsage;
  }
}

// One call, on one rank.
struct Call {
  const char* name;
  std::size_t count;
  ncclDataType_t type;
  ncclComm_t group;
  cudaStream_t stream;

  [[nodiscard]] std::size_t bytes() const { return count * sim::size_of(type); }
  [[nodiscard]] std::string text() const {
    return name + (" of " + std::to_string(count)) + " elements of type " + std::to_string(type);
  }

  [[nodiscard]] char* reach(const void* array, std::size_t size, bool writes) const {
    if (sim::allocation_at(array).device != group->device) {
      throw sim::RanksError(text() + " uses memory that is not on its communicator's device");
    }
    sim::touch(stream, array, size, writes, name);
    return sim::reach(array, size);
  }
  [[nodiscard]] std::string read(const void* array, std::size_t size) const {
    return size == 0 ? "" : std::string(reach(array, size, false), size);
  }
  void write(void* array, const std::string& values) const {
    if (!values.empty()) values.copy(reach(array, values.size(), true), values.size());
  }

  [[nodiscard]] std::vector<std::string> everyones(const void* array, std::size_t size) const {
    return group->exchange(text(), read(array, size));
  }
  [[nodiscard]] std::string reduced(const void* array, std::size_t size, ncclRedOp_t how) const {
    const double factor = how < ncclNumOps ? 1 : group->factors.at(how - int{ncclNumOps});
    return sim::reduced(everyones(array, size), type, how, factor);
  }

  void queue(const std::function<void(const Call&)>& work) const {
    sim::launch(stream, "collective", name, [call = *this, work] { work(call); });
  }
  [[nodiscard]] ncclResult_t run(const std::function<void(const Call&)>& work) const {
    return guarded([&] { queue(work); });
  }
};

ncclComm_t joined(const std::string& name, int rank, int size) {
  auto* group = new ncclComm(name, rank, size);
  const std::string device = std::to_string(group->device);
  if (std::ranges::count(group->exchange("first call", device), device) > 1) {
    throw sim::RanksError("two ranks use device " + device + ", which NCCL refuses");
  }
  return group;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NCCL's own are less plain.
extern "C" {

const char* ncclGetLastError(ncclComm_t) { return last_error.c_str(); }
ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* error) { return *error = ncclSuccess; }
ncclResult_t ncclCommCount(ncclComm_t group, int* size) { return *size = group->size, ncclSuccess; }
ncclResult_t ncclCommUserRank(ncclComm_t group, int* rank) {
  return *rank = group->rank, ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::random_device random;
  *id = {};
  (std::to_string(random()) + std::to_string(random())).copy(id->internal, sizeof id->internal);
  return ncclSuccess;
}
ncclResult_t ncclCommInitRank(ncclComm_t* group, int size, ncclUniqueId id, int rank) {
  return guarded([&] { *group = joined(id.internal, rank, size); });
}
ncclResult_t ncclCommInitRankConfig(ncclComm_t* group, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t*) {
  return ncclCommInitRank(group, size, id, rank);
}
ncclResult_t ncclCommSplit(ncclComm_t whole, int color, int key, ncclComm_t* part, ncclConfig_t*) {
  return guarded([&] {
    const std::vector<std::string> colors = whole->exchange("split", std::to_string(color));
    const std::vector<std::string> keys = whole->exchange("split", std::to_string(key));
    const std::string& mine = colors[whole->rank];
    const std::string name = whole->name + '-' + std::to_string(whole->splits++) + '-' + mine;
    int rank = 0;
    for (int peer = 0; peer < whole->size; ++peer) {
      const bool before = std::pair(std::stoi(keys[peer]), peer) < std::pair(key, whole->rank);
      rank += colors[peer] == mine && before ? 1 : 0;
    }
    const auto size = static_cast<int>(std::ranges::count(colors, mine));
    *part = color == NCCL_SPLIT_NOCOLOR ? nullptr : joined(name, rank, size);
  });
}
// A communicator lives as long as the process, since a graph may still use it.
ncclResult_t ncclCommFinalize(ncclComm_t) { return ncclSuccess; }
ncclResult_t ncclCommDestroy(ncclComm_t) { return ncclSuccess; }
ncclResult_t ncclCommAbort(ncclComm_t) { return ncclSuccess; }

ncclResult_t ncclGroupStart() { return ++open_groups, ncclSuccess; }
ncclResult_t ncclGroupEnd() {
  if (--open_groups > 0) return ncclSuccess;
  return guarded([] {
    for (const auto& receive : std::exchange(receipts, {})) receive();
  });
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* how, void* factor, ncclDataType_t type,
                                      ncclScalarResidence_t, ncclComm_t group) {
  *how = static_cast<ncclRedOp_t>(int{ncclNumOps} + group->factors.size());
  group->factors.push_back(sim::number_at(sim::reach(factor, sim::size_of(type)), type));
  return ncclSuccess;
}
ncclResult_t ncclRedOpDestroy(ncclRedOp_t, ncclComm_t) { return ncclSuccess; }

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t how, ncclComm_t group, cudaStream_t stream) {
  return Call{"all_reduce", count, type, group, stream}.run(
      [=](const Call& call) { call.write(to, call.reduced(from, call.bytes(), how)); });
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                        ncclRedOp_t how, int root, ncclComm_t group, cudaStream_t stream) {
  return Call{"reduce", count, type, group, stream}.run([=](const Call& call) {
    const std::string result = call.reduced(from, call.bytes(), how);
    if (group->rank == root) call.write(to, result);
  });
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t how, ncclComm_t group, cudaStream_t stream) {
  return Call{"reduce_scatter", count, type, group, stream}.run([=](const Call& call) {
    const std::string result = call.reduced(from, group->size * call.bytes(), how);
    call.write(to, result.substr(group->rank * call.bytes(), call.bytes()));
  });
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t group, cudaStream_t stream) {
  return Call{"broadcast", count, type, group, stream}.run([=](const Call& call) {
    const std::string values = call.everyones(from, group->rank == root ? call.bytes() : 0)[root];
    if (group->rank != root || from != to) call.write(to, values);
  });
}
ncclResult_t ncclBcast(void* array, size_t count, ncclDataType_t type, int root, ncclComm_t group,
                       cudaStream_t stream) {
  return ncclBroadcast(array, array, count, type, root, group, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t group, cudaStream_t stream) {
  return Call{"all_gather", count, type, group, stream}.run([=](const Call& call) {
    std::string result;
    for (const std::string& its : call.everyones(from, call.bytes())) result += its;
    call.write(to, result);
  });
}

ncclResult_t ncclAlltoAll(const void* from, void* to, size_t count, ncclDataType_t type,
                          ncclComm_t group, cudaStream_t stream) {
  return Call{"all_to_all", count, type, group, stream}.run([=](const Call& call) {
    std::string result;
    for (const std::string& its : call.everyones(from, group->size * call.bytes())) {
      result += its.substr(group->rank * call.bytes(), call.bytes());
    }
    call.write(to, result);
  });
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t group, cudaStream_t stream) {
  return Call{"transfer", count, type, group, stream}.run([=](const Call& call) {
    group->pairs.send(peer, call.text() + '\n' + call.read(from, call.bytes()));
  });
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t group,
                      cudaStream_t stream) {
  ncclGroupStart();
  receipts.emplace_back([=] {
    Call{"transfer", count, type, group, stream}.queue([=](const Call& call) {
      call.write(to, ncclComm::opened(group->pairs.receive(peer), call.text()));
    });
  });
  return ncclGroupEnd();
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
