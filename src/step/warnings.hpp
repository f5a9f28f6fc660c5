// Collects a Clipper's warnings until the caller shows them, and drops repeats.
#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

namespace gradclip {

class Warnings {
 public:
  // Queues a warning, unless there has already been one on this topic.
  void add(const std::string& topic, const std::string& message) {
    if (topics_.insert(topic).second) queue_.push_back(message);
  }

  // Queues the warning of the rule at this place, if there is one. A rule may put each step's norm
  // into its warning, so one rule's messages are repeats if they differ only in their numbers.
  void add_from_rule(std::size_t group, std::size_t position, const std::string& message) {
    if (message.empty()) return;
    std::string words = message;
    std::erase_if(words, [](char letter) {
      return (letter >= '0' && letter <= '9') || letter == '.' || letter == '+' || letter == '-';
    });
    add("rule " + std::to_string(group) + "/" + std::to_string(position) + " " + words, message);
  }

  // Returns the queued warnings, and empties the queue.
  std::vector<std::string> take() { return std::exchange(queue_, {}); }

 private:
  std::set<std::string> topics_;
  std::vector<std::string> queue_;
};

}  // namespace gradclip
