// The C++ Clipper, with threads for ranks.
#include <gtest/gtest.h>
#include <unistd.h>

#include <barrier>
#include <fstream>
#include <thread>
#include <utility>

#include "buffer.hpp"

namespace gradclip::test {
namespace {

using Floats = std::vector<float>;

template <class R, class... Arguments>
std::shared_ptr<Rule> make(Arguments... arguments) {
  return std::make_shared<R>(arguments...);
}

ClipperOptions quiet(ClipperOptions options = {}) {
  options.warn = [](const std::string& /*message*/) {};
  return options;
}

std::string text_of(const std::filesystem::path& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

// A rule from outside the library: the limit is the previous norm.
class Previous : public Rule {
 public:
  [[nodiscard]] std::string name() const override { return "Previous"; }
  Action decide(const Measurements& measured) override {
    return {.limit = std::exchange(norm_, measured.norm), .eps = 0};
  }
  [[nodiscard]] Learned learned() const override { return {{norm_}}; }
  void restore(const Learned& learned) override { norm_ = learned.values.at(0); }

 private:
  double norm_ = 10;
};

TEST(Clipper, GroupsLossScaleAndReport) {
  Floats weight{6, 8};
  Floats bias{2e7};
  Floats head{12, 16};
  const std::vector<Group> groups{{"biases", {"*.bias"}, {}, true},
                                  {"head", {"head.*t"}, {make<Value>(7)}}};
  Clipper clipper({make<Norm>(2.5, 2, 0)},
                  {.groups = groups, .per_parameter = true, .layer_depth = 1});
  PendingClip pending = clipper.prepare(
      {{"a.weight", view(weight)}, {"a.bias", view(bias)}, {"head.weight", view(head)}},
      {.loss_scale = 2, .fields = R"({"batch": 7})"});
  EXPECT_EQ(weight, (Floats{6, 8}));
  pending.apply();
  const Report report = pending.apply();
  EXPECT_EQ(weight, (Floats{1.5, 2}));
  EXPECT_EQ(bias, (Floats{1e7}));
  EXPECT_EQ(head, (Floats{6, 7}));
  EXPECT_EQ(report.stats().norm, std::sqrt(125.0F));
  EXPECT_EQ(report.stats().largest, (NamedNumbers{{"head.weight", 10}, {"a.weight", 5}}));
  EXPECT_EQ(report.stats().layers.at(1), (std::pair<std::string, double>{"head", 10}));
  EXPECT_TRUE(report.json().ends_with(R"("fields":{"batch":7}})"));
}

TEST(Clipper, EachGroupIsClampedByItsOwnLargestElement) {
  Floats main{90, 0};
  Floats within{1, -2};
  Floats above{1, -5};
  const std::vector<Group> groups{{"within", {"within"}, {make<Value>(2)}},
                                  {"above", {"above"}, {make<Value>(4)}}};
  Clipper clipper({make<Norm>(100)}, {.groups = groups});
  const Report report =
      clipper.clip({{"main", view(main)}, {"within", view(within)}, {"above", view(above)}});
  EXPECT_FALSE(report.stats().groups.at(1).clipped);
  EXPECT_TRUE(report.stats().groups.at(2).clipped);
  EXPECT_EQ(above, (Floats{1, -4}));
}

TEST(Clipper, RowsAndAFactorThatIsHandedOff) {
  Floats weight{3, 4, 3, 4};
  Floats gradient{6, 8, 0.25, 0};
  Clipper clipper({make<AGC>(0.25), make<Norm>(0.5, kInfinity, 0)});
  EXPECT_THROW(clipper.clip({{"w", view(gradient)}}), std::invalid_argument);
  EXPECT_EQ(clipper.prepare({{"w", view(gradient), view(weight), 2}}).hand_off(), 0.5);
  EXPECT_EQ(gradient, (Floats{0.75, 1, 0.25, 0}));
}

TEST(Clipper, SkipsWarnOnceAndEndInAnError) {
  Floats gradient{NAN};
  std::vector<std::string> warnings;
  Clipper clipper({make<SkipAbove>(1)}, {.max_skips = 3, .warn = [&](const std::string& text) {
                                           warnings.push_back(text);
                                         }});
  EXPECT_EQ(clipper.clip({{"w", view(gradient)}}).stats().nonfinite, std::vector<std::string>{"w"});
  gradient[0] = 2;
  EXPECT_EQ(clipper.clip({{"w", view(gradient)}}).stats().skip_reason, "SkipAbove");
  EXPECT_THROW(clipper.clip({{"w", view(gradient)}}), std::runtime_error);
  EXPECT_EQ(warnings.size(), 1);
}

TEST(Clipper, ARuleOfOnesOwnResumes) {
  Floats gradient{2};
  const std::vector<Parameter> parameters{{"w", view(gradient)}};
  Clipper first({make<Previous>()});
  first.clip(parameters);
  Clipper second({make<Previous>()});
  EXPECT_THROW(second.load_state("{", parameters), std::invalid_argument);
  EXPECT_THROW(Clipper().load_state(first.save_state(parameters), parameters),
               std::invalid_argument);
  second.load_state(first.save_state(parameters), parameters);
  gradient[0] = 8;
  EXPECT_EQ(second.clip(parameters).stats().step, 2);
  EXPECT_EQ(gradient[0], 2);
}

// The run of tests/python/release/test_release.py: Python's state goes on, into Python's log.
TEST(Clipper, ContinuesWhatPythonHasSaved) {
  const std::filesystem::path samples = GRADCLIP_RELEASE_SAMPLES;
  const auto log = std::filesystem::path(testing::TempDir()) / ("steps" + std::to_string(getpid()));
  std::filesystem::copy_file(samples / "steps.jsonl", log);
  const std::vector<Group> groups{
      {"group0", {"*.bias"}, {}, true},
      {"middle", {"1.weight"}, {make<AutoClip>(50, 4), make<Value>(0.3)}},
      {"group2", {"2.weight"}, {make<Norm>(2, 1), make<AGC>(0.5)}}};
  Clipper clipper({make<ZClip>(ZClip::Settings{.warmup_steps = 3, .max_norm = kInfinity}),
                   make<AdaGC>(0, AdaGC::Settings{.warmup_steps = 2})},
                  {.groups = groups, .log = log});
  Floats weight(6, 0.5);
  std::vector<Floats> gradients;
  std::vector<Parameter> parameters;
  for (const std::size_t size : {6, 2, 4, 2, 2, 1}) {
    const std::size_t i = gradients.size();
    Floats& gradient = gradients.emplace_back(size);
    for (std::size_t k = 0; k < size; ++k) gradient[k] = float(k + 1) * 0.9F / float(8 + i);
    parameters.push_back({std::to_string(i / 2).append(i % 2 == 0 ? ".weight" : ".bias"),
                          view(gradient), view(std::span(weight).first(size))});
  }
  clipper.load_state(text_of(samples / "clipper_state.json"), parameters);
  const Report report = clipper.clip(parameters);
  // Python's eighth line has these same numbers.
  const std::string python = text_of(samples / "steps.jsonl");
  const auto logged = [&](const std::string& key) {
    return std::stod(python.substr(python.find(key, python.find("\"step\": 8")) + key.size()));
  };
  EXPECT_EQ(report.stats().step, 8);
  EXPECT_EQ(report.stats().norm, logged("\"grad_norm\":"));
  EXPECT_DOUBLE_EQ(report.stats().groups[0].factor, logged("\"factor\":"));
  EXPECT_TRUE(text_of(log).starts_with(python + R"({"version":1,"step":8,)"));
  std::filesystem::remove(log);
}

// Runs `body(options)` on two threads, whose all-reduce goes through shared memory.
template <class Body>
void on_two_ranks(Body body) {
  std::barrier meeting(2);
  std::array<std::vector<std::int64_t>, 2> sent;
  const auto run = [&](int rank) {
    const auto all_reduce = [&, rank](std::span<std::int64_t> words, Reduce operation) {
      sent[rank].assign(words.begin(), words.end());
      meeting.arrive_and_wait();
      for (std::size_t i = 0; i < words.size(); ++i) {
        words[i] =
            operation == Reduce::sum ? sent[0][i] + sent[1][i] : std::max(sent[0][i], sent[1][i]);
      }
      meeting.arrive_and_wait();
    };
    body(quiet({.all_reduce = all_reduce, .rank = rank, .ranks = 2}));
  };
  const std::jthread other(run, 1);
  run(0);
}

TEST(Clipper, TwoRanksWithAReplica) {
  on_two_ranks([](const ClipperOptions& options) {
    const bool first = options.rank == 0;
    Floats own{first ? 3.0F : 4.0F};
    Floats shared{12};
    const std::vector<Parameter> parameters{
        {first ? "a" : "b", view(own)},
        {.name = "shared", .gradient = view(shared), .replicated = true}};
    Clipper clipper({make<Norm>(6.5, 2, 0)}, options);
    EXPECT_EQ(clipper.clip(parameters).stats().norm, 13);
    EXPECT_EQ(shared[0], 6);
    if (!first) own[0] = shared[0] = NAN;
    EXPECT_EQ(clipper.clip(parameters).stats().nonfinite,
              (std::vector<std::string>{"b", "shared"}));
    EXPECT_THROW(clipper.clip(parameters, {.loss_scale = first ? 1.0 : 2.0}),
                 std::invalid_argument);
    EXPECT_THROW(clipper.clip({{"bad", {nullptr, first ? 0 : 1}}}), std::invalid_argument);
  });
}

std::string refusal(Clipper& clipper, const std::vector<Parameter>& parameters) {
  try {
    clipper.clip(parameters);
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
  return "";
}

TEST(Clipper, ReplicasThatDifferAreRefused) {
  on_two_ranks([](const ClipperOptions& options) {
    const bool first = options.rank == 0;
    Floats copy{0};
    const std::vector<Parameter> parameters{
        {.name = "bias", .gradient = view(copy), .replicated = true}};
    Clipper clipper({make<Norm>(1)}, options);
    for (int step = 0; step < 10; ++step) EXPECT_EQ(refusal(clipper, parameters), "");
    copy[0] = first ? 3 : std::nextafter(3.0F, 4.0F);
    EXPECT_EQ(refusal(clipper, parameters), "");
    copy[0] = first ? 3 : 4;
    EXPECT_TRUE(refusal(clipper, parameters).starts_with("'bias' is marked as replicated"));
    EXPECT_EQ(copy[0], first ? 3 : 4);
    // Only the copy of rank 0 is counted.
    EXPECT_EQ(refusal(clipper, first ? parameters : std::vector<Parameter>()), "");
    EXPECT_NE(refusal(clipper, first ? std::vector<Parameter>() : parameters), "");
  });
}

TEST(Clipper, AnyCopyThatIsNotCountedMayBeAbsent) {
  on_two_ranks([](const ClipperOptions& options) {
    Floats copies(600, 1);
    std::vector<Parameter> parameters;
    for (int i = 0; i < 600; i += 1 + options.rank) {
      parameters.push_back(
          {.name = std::to_string(i), .gradient = {&copies[i], 1}, .replicated = true});
    }
    Clipper clipper({}, options);
    EXPECT_EQ(refusal(clipper, parameters), "");
  });
}

TEST(Clipper, ARowThatIsCutAcrossRanksIsRefused) {
  on_two_ranks([](const ClipperOptions& options) {
    const bool first = options.rank == 0;
    Floats gradient{first ? 3.0F : 4.0F};
    Floats weight{1};
    Clipper clipper({make<AGC>()}, options);
    const std::string message = refusal(clipper, {{"row", view(gradient), view(weight)}});
    EXPECT_TRUE(message.starts_with(first ? "Several ranks hold a shard of 'row'"
                                          : "Nothing was clipped, because another rank"));
    EXPECT_EQ(gradient[0], first ? 3 : 4);
    EXPECT_EQ(refusal(clipper, {{first ? "row 0" : "row 1", view(gradient), view(weight)}}), "");
  });
}

TEST(Clipper, RanksThatDifferInTheirLimitAreRefused) {
  on_two_ranks([](const ClipperOptions& options) {
    Floats gradient{3};
    Clipper clipper({make<Norm>(1 + options.rank)}, options);
    EXPECT_TRUE(refusal(clipper, {{"w", view(gradient)}})
                    .starts_with("Nothing was clipped, because the ranks differ in their limit"));
    EXPECT_EQ(gradient[0], 3);
  });
}

}  // namespace
}  // namespace gradclip::test
