#include "step/report.hpp"

#include <sstream>
#include <utility>

#include "core/names.hpp"
#include "diagnose/origin.hpp"
#include "log/json.hpp"

namespace gradclip {
namespace {

std::string short_number(double value) { return (std::ostringstream() << value).str(); }

std::string describe_skip_reason(const StepStats& stats) {
  if (stats.skip_reason == "refused") return "a rank refused its gradients, or ranks disagree";
  if (stats.skip_reason == "interrupted") return "its backward pass raised an exception";
  if (!stats.overflowed()) {
    const std::string blame =
        stats.grew.empty() ? "" : " (" + in_quotes(stats.grew[0].first) + " grew most)";
    return "the rule " + stats.skip_reason + " asked for it, at a norm of " +
           short_number(stats.norm) + blame;
  }
  if (stats.nonfinite.empty()) {
    return "a gradient is non-finite on another rank, or would overflow when unscaled";
  }
  return "the gradients of " + some_names(stats.nonfinite) + " are non-finite";
}

}  // namespace

bool StepStats::clipped() const { return std::ranges::any_of(groups, &GroupStats::clipped); }

void ReportSource::send(std::vector<Field> fields) {
  fields_ = std::move(fields);
  std::vector<Buffer*> on_devices;
  for (Field& field : fields_) on_devices.push_back(&field.on_device);
  for (Buffer& buffer : buffers_) on_devices.push_back(&buffer);
  downloads_.emplace(on_devices);
}

bool ReportSource::ready() const {
  return (!downloads_ || downloads_->ready()) && (!record.trace || record.trace->ready());
}

void ReportSource::wait() {
  if (downloads_) downloads_->wait();
  downloads_.reset();
}

const StepRecord& ReportSource::read() {
  if (!buffers_.empty()) wait();
  for (const Completion& completion : std::exchange(completions_, {})) completion(record);
  buffers_.clear();
  return record;
}

const StepRecord& ReportSource::read_with_fields() {
  wait();
  read();
  if (!fields_.empty()) record.fields = json_object(std::exchange(fields_, {}));
  return record;
}

bool Report::ready() const { return source_->ready(); }

const StepStats& Report::stats() const { return source_->read_with_fields(); }

std::string Report::json() const { return report_json(source_->read_with_fields()); }

std::string describe_skip(const StepRecord& step) {
  std::string text = describe_skip_reason(step);
  const Trace* trace = step.read_trace();
  if (trace != nullptr && trace->origin) {
    text += ". The NaN or infinity began " + describe_origin(*trace->origin);
  }
  return text;
}

std::string describe_hidden_origin(const StepRecord& step) {
  const Trace* trace = step.read_trace();
  if (trace == nullptr || !trace->origin) return "";
  const bool is_overflow = step.skip_reason == "overflow";
  if (step.skipped() && !is_overflow) return "";
  if (is_overflow && trace->origin->phase == Origin::Phase::kBackward) return "";
  std::string outcome = ". The gradients were finite, so the step was taken.";
  if (is_overflow) outcome = ", so the loss scale is not its cause. The step was skipped.";
  return "gradclip found a NaN or an infinity in step " + std::to_string(step.step) +
         ". It began " + describe_origin(*trace->origin) + outcome +
         " Later cases are not announced: see each report's origin.";
}

}  // namespace gradclip
