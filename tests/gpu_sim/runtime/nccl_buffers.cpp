// torch registers a graph's memory with NCCL, which only makes its collectives faster.
#include "ranks.hpp"

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): NCCL's own are less plain.
extern "C" {

ncclResult_t ncclCommRegister(ncclComm_t, void* memory, size_t, void** handle) {
  return *handle = memory, ncclSuccess;
}
ncclResult_t ncclCommDeregister(ncclComm_t, void*) { return ncclSuccess; }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
