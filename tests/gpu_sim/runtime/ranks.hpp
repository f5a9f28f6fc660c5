// What the stand-in for NCCL is made of: mail between processes, and the reductions.
#pragma once

#include <nccl.h>

#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace sim {

// Where NCCL would hang, or refuse.
struct RanksError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Carries texts between the ranks that open it under one name, in order. Sending never waits.
class Mail {
 public:
  Mail(std::string name, int rank) : name_(std::move(name)), rank_(rank) {}

  void send(int to, const std::string& text);
  // Throws RanksError if nothing comes.
  std::string receive(int from);

 private:
  std::string name_;
  int rank_;
  std::map<int, std::int64_t> sent_;
  std::map<int, std::int64_t> received_;
};

std::size_t size_of(ncclDataType_t type);

// Combines arrays of one length, element by element. Each is first multiplied by `factor`.
std::string reduced(const std::vector<std::string>& arrays, ncclDataType_t type, ncclRedOp_t how,
                    double factor);

// The value of one element of a floating-point type.
double number_at(const void* element, ncclDataType_t type);

}  // namespace sim
