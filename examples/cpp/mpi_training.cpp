// A network with one hidden layer learns sin(x). Each rank owns some hidden units, and so a shard
// of the gradient. An adaptive rule clips it, and the norms have the same bits on any number of
// ranks.
#include <mpi.h>

#include <cmath>
#include <cstdio>
#include <gradclip/gradclip.hpp>

namespace {

constexpr int kUnits = 16;
constexpr int kSamples = 32;

struct Unit {
  float slope;
  float bias;
  float weight;
};

void all_reduce(std::span<std::int64_t> words, gradclip::Reduce how) {
  MPI_Allreduce(MPI_IN_PLACE, words.data(), static_cast<int>(words.size()), MPI_INT64_T,
                how == gradclip::Reduce::sum ? MPI_SUM : MPI_MAX, MPI_COMM_WORLD);
}

// Adds one sample's gradient for the units from `first` on, and returns its loss.
float backward(const std::vector<Unit>& units, int first, float x, std::vector<float>& gradient) {
  // Each rank fills in its own terms, and all add them up in one order, so the output is the same.
  std::vector<float> terms(kUnits);
  for (std::size_t i = 0; i < units.size(); ++i) {
    terms[first + i] = units[i].weight * std::tanh(units[i].slope * x + units[i].bias);
  }
  MPI_Allreduce(MPI_IN_PLACE, terms.data(), kUnits, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  float error = -std::sin(x);
  for (const float term : terms) error += term;
  for (std::size_t i = 0; i < units.size(); ++i) {
    const float hidden = std::tanh(units[i].slope * x + units[i].bias);
    const float inner = error * units[i].weight * (1 - hidden * hidden);
    gradient[3 * i] += inner * x;
    gradient[3 * i + 1] += inner;
    gradient[3 * i + 2] += error * hidden;
  }
  return error * error / 2;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 1;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const int first = kUnits * rank / ranks;
  std::vector<Unit> units;
  for (int i = first; i < kUnits * (rank + 1) / ranks; ++i) {
    const auto seed = static_cast<float>(i + 1);
    units.push_back({std::sin(seed), std::cos(3 * seed), 0.1F});
  }

  // ZClip learns the usual norm in three steps, and then holds a spike near it.
  const gradclip::ZClip::Settings settings{.warmup_steps = 3, .max_norm = gradclip::kInfinity};
  gradclip::Clipper clipper({std::make_shared<gradclip::ZClip>(settings)},
                            {.all_reduce = all_reduce, .rank = rank, .ranks = ranks});

  for (int step = 0; step < 10; ++step) {
    std::vector<float> gradient(3 * units.size());
    float loss = 0;
    for (int sample = 0; sample < kSamples; ++sample) {
      loss += backward(units, first, 6.0F * static_cast<float>(sample) / kSamples - 3, gradient);
    }
    for (float& value : gradient) value *= step == 7 ? 1000 : 1;  // As from a corrupted batch.
    const gradclip::Report report = clipper.clip({{"units", gradclip::view(gradient)}});
    const gradclip::StepStats& stats = report.stats();
    for (std::size_t i = 0; !stats.skipped() && i < units.size(); ++i) {
      units[i].slope -= 0.002F * gradient[3 * i];
      units[i].bias -= 0.002F * gradient[3 * i + 1];
      units[i].weight -= 0.002F * gradient[3 * i + 2];
    }
    if (rank == 0) {
      std::printf("step %d: loss %.4f, norm %a%s\n", step, loss, stats.norm,
                  stats.clipped() ? ", clipped" : "");
    }
  }
  MPI_Finalize();
}
