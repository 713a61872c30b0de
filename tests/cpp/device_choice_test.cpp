// The self-test, the settings and the choice of a device, on interpreters that stand in for GPUs.

#include "setup/device_choice.h"

#include <gmock/gmock.h>

#include <random>

#include "interpreter/interpreter.h"
#include "platform/error.h"
#include "platform/files.h"
#include "platform/process.h"
#include "setup/self_test.h"
#include "setup/self_test_graphs.h"

namespace tenun::test {
namespace {

using kernel::Instruction;
using kernel::Opcode;
using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

const Target kGpu = {.has_fma = true,
                     .threads = 2048,
                     .group_threads = 128,
                     .shared_bytes = 32 << 10,
                     .subgroup_threads = 32,
                     .matmul_instructions = {half_mma(DType::F16), half_mma(DType::BF16)}};

/// What a bad compiler does to an instruction.
using Mistake = std::function<void(const kernel::Kernel&, Instruction&)>;

Mistake confuses(Op meant, Op made, DType dtype) {
  return [=](const kernel::Kernel& kernel, Instruction& instruction) {
    if (instruction.op == meant && kernel.body[instruction.operands[0]].type.dtype == dtype) instruction.op = made;
  };
}

class Miscompiler final : public Device {
 public:
  explicit Miscompiler(Mistake mistake) : mistake_(std::move(mistake)), inner_(make_interpreter_device(kGpu)) {}

  const Target& target() const override { return inner_->target(); }
  Memory& memory() override { return inner_->memory(); }
  std::string fingerprint() const override { return inner_->fingerprint(); }
  std::string compile(const kernel::Kernel& kernel, const std::string& name) const override {
    return inner_->compile(kernel, name);
  }
  std::unique_ptr<Program> load(const kernel::Kernel& kernel, const std::string& name,
                                std::string_view binary) override {
    kernel::Kernel spoilt = kernel;
    for (Instruction& instruction : spoilt.body) {
      if (mistake_) mistake_(kernel, instruction);
    }
    return inner_->load(spoilt, name, binary);
  }
  std::unique_ptr<Sequence> record(std::span<const Program* const> programs) override {
    return inner_->record(programs);
  }
  void copy(BufferView to, BufferView from, size_t bytes) override { inner_->copy(to, from, bytes); }
  void wait() override {}

 private:
  Mistake mistake_;
  std::unique_ptr<Device> inner_;
};

std::vector<std::string> failing(Mistake mistake, SelfTestDepth depth = SelfTestDepth::Full) {
  std::vector<std::string> operations;
  for (const SelfTestFailure& failure : self_test(std::make_unique<Miscompiler>(std::move(mistake)), depth)) {
    operations.push_back(failure.operation);
  }
  return operations;
}

TEST(SelfTest, PassesRightDevicesAndLeavesOutTheTypesThatTheyLack) {
  const auto operations_tried = [](std::unique_ptr<Device> device) {
    size_t count = 0;
    for (const auto& [operation, problem] : self_test(std::move(device), SelfTestDepth::Full, [&](auto) { ++count; })) {
      ADD_FAILURE() << operation << ": " << problem;
    }
    return count;
  };
  const size_t all = operations_tried(open_device("cpu"));
  EXPECT_GT(all, self_test_graphs().size());
  EXPECT_EQ(operations_tried(make_interpreter_device(kGpu)), all);
  Target modest = kGpu;
  modest.has_f64 = false;
  modest.max_iterations = 1000;
  EXPECT_EQ(operations_tried(make_interpreter_device(modest)), all - 1);
}

TEST(SelfTest, NamesWhatIsMiscompiled) {
  EXPECT_THAT(failing(confuses(Op::Sqrt, Op::Abs, DType::F32)), ElementsAre("square root"));
  EXPECT_THAT(failing(confuses(Op::Round, Op::Trunc, DType::F32)), Contains("rounding"));
  EXPECT_THAT(failing(confuses(Op::Max, Op::Min, DType::I64)), Contains("int64 arithmetic"));
}

TEST(SelfTest, FindsACompilerThatAssumesThereIsNoNaN) {
  const auto folds_self_comparison = [](const kernel::Kernel& /*kernel*/, Instruction& instruction) {
    if (instruction.op == Op::Ne && instruction.operands[0] == instruction.operands[1]) instruction.op = Op::Lt;
  };
  EXPECT_THAT(failing(folds_self_comparison, SelfTestDepth::Quick), ElementsAre("NaN, infinity and signed zero"));
}

TEST(SelfTest, FindsMatrixUnitsThatTransposeAnOperand) {
  const auto transposes = [](const kernel::Kernel& /*kernel*/, Instruction& instruction) {
    if (instruction.type.fragment == kernel::Fragment::Left)
      instruction.type.fragment = kernel::Fragment::LeftTransposed;
  };
  EXPECT_THAT(failing(transposes), ElementsAre("float16 matmul", "bfloat16 matmul"));
}

TEST(SelfTest, FindsADriverThatEndsLongLoopsEarly) {
  const auto caps_counts = [](const kernel::Kernel& kernel, Instruction& instruction) {
    const auto is_count = [&](const Instruction& user) {
      return user.opcode == Opcode::Loop && kernel.body[user.operands[0]].opcode == Opcode::Load;
    };
    if (instruction.opcode == Opcode::Load && std::ranges::any_of(kernel.body, is_count)) {
      instruction = {.opcode = Opcode::Constant, .type = instruction.type, .immediate = 65'535};
    }
  };
  EXPECT_THAT(failing(caps_counts, SelfTestDepth::Quick), ElementsAre("long loop"));
}

class InAFolder : public testing::Test {
 protected:
  ~InAFolder() override { std::filesystem::remove_all(folder); }

  std::filesystem::path folder = text("{}/tenun-{:x}", testing::TempDir(), std::random_device()());
};

class SettingsFile : public InAFolder {
 protected:
  void expect_refused(std::string_view content, const std::string& reason) {
    ASSERT_FALSE(replace_file(file, content));
    EXPECT_THAT(
        [&] { read_settings(file); },
        ThrowsMessage<UsageError>(AllOf(HasSubstr(file.string()), HasSubstr(reason), HasSubstr("tenun setup"))));
  }

  std::filesystem::path file = folder / "new" / "settings.ini";
};

TEST_F(SettingsFile, GivesBackWhatWasWrittenLast) {
  EXPECT_EQ(read_settings(file), std::nullopt);
  const Settings settings{"vulkan", "A = B #2 {} (\u2122)", 1};
  write_settings(file, {"cpu", "any"});
  write_settings(file, settings);
  EXPECT_EQ(read_settings(file), settings);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(file.parent_path()), {}), 1);
}

TEST_F(SettingsFile, OpensAsWindowsSavesIt) {
  for (const std::string first : {"", "# Written by `tenun setup`.\r\n"}) {
    const std::string lines = "format = 1\r\ndriver = cuda\r\ndescription = A\r\nordinal = 2";
    ASSERT_FALSE(replace_file(file, text("\xEF\xBB\xBF{}{}", first, lines)));
    EXPECT_EQ(read_settings(file), (Settings{"cuda", "A", 2}));
  }
  expect_refused(std::string({'\xff', '\xfe', '#', '\0'}), "is not text in UTF-8");
}

TEST_F(SettingsFile, IsNamedIfDamagedOrNewer) {
  expect_refused("", "has no 'format'");
  expect_refused("\xff\xfe=\n", "has no 'format'");
  expect_refused("format = one\n", "'format' is no number");
  expect_refused("format = 2\n[anything]\n", "has format 2, from a newer Tenun");
  expect_refused("format = 1\ndriver = cuda\ndescr", "has no 'description'");
  expect_refused("format = 1\ndriver = cuda\ndescription = A\nordinal = -1\n", "'ordinal' is no number");
  expect_refused("format = 1\ndriver = cuda\ndriver = cpu\ndescription = A\nordinal = 0\n", "line 3");
  expect_refused("format = 1\ndriver = cuda\ndescription = A\nordinal = 0\ndevice = cpu\n", "a key beside");
}

TEST_F(SettingsFile, IsNamedIfItCannotBeWritten) {
  ASSERT_FALSE(replace_file(folder / "new", "a file where the folder should be"));
  EXPECT_THAT([&] { write_settings(file, {"cpu", "any"}); }, ThrowsMessage<UsageError>(HasSubstr(file.string())));
}

class Choice : public InAFolder {
 protected:
  struct Card {
    std::string description;
    bool is_hardware = true;
    Mistake mistake = nullptr;
    double merit = 2;  ///< The CPU's is 1.
  };

  static std::vector<DeviceInfo> list_cards() {
    ++listings;
    std::vector<DeviceInfo> devices;
    devices.reserve(cards.size());
    for (const Card& card : cards) devices.push_back({card.description, "", 0, card.is_hardware, kGpu});
    return devices;
  }
  static Verdict examine_card(const std::string& name) {
    if (name == "cpu") return {Verdict::Kind::Passed, 1};
    ++examinations;
    const Card& card = cards[std::stoul(name.substr(name.find(':') + 1))];
    if (card.description == "Crashing") return {Verdict::Kind::Fatal, 0, "crashed while testing sum"};
    if (card.description != "Busy" && !card.mistake) return {Verdict::Kind::Passed, card.merit};
    const auto open = [&] {
      if (card.description == "Busy") throw DeviceError("another process has it");
      return std::make_unique<Miscompiler>(card.mistake);
    };
    return examine(open, [](std::string_view /*step*/) {});
  }

  DeviceChoice choose(const std::optional<Settings>& settings = std::nullopt, bool search = true) {
    static constexpr std::array kDrivers = {
        Driver{"absent", []() -> std::vector<DeviceInfo> { throw DeviceError("no such library"); }, nullptr},
        Driver{"card", list_cards, [](size_t /*index*/) { return std::unique_ptr<Device>(); }}};
    listings = examinations = 0;
    return choose_device(kDrivers, settings, search, DiskCache(folder), examine_card);
  }

  static inline std::vector<Card> cards;
  static inline int listings = 0;
  static inline int examinations = 0;
  const Card faulty{"Faulty", true, confuses(Op::Div, Op::Mul, DType::F32)};
};

TEST_F(Choice, IsTheFirstHardwareGpuThatPasses) {
  cards = {{"Software", false}, faulty, {"Busy"}, {"Good"}, {"Other"}};
  const auto [name, notice] = choose();
  EXPECT_EQ(name, "card:3");
  EXPECT_THAT(notice,
              AllOf(HasSubstr("using card:3 (Good)"), HasSubstr("card:1 (Faulty) fails the self-test of division"),
                    HasSubstr("card:2 (Busy) cannot be opened: another process has it")));
}

TEST_F(Choice, IsNeverASoftwareDriverUnlessThatWasSaved) {
  cards = {{"Software", false}};
  EXPECT_EQ(choose().name, "cpu");
  EXPECT_EQ(examinations, 0);
  EXPECT_EQ(choose(Settings{"card", "Software"}).name, "card:0");
}

TEST_F(Choice, LoadsNoDriverWithoutNeed) {
  cards = {{"Good"}};
  EXPECT_THAT(choose(std::nullopt, false).notice, HasSubstr("using the CPU, having found no GPU"));
  EXPECT_EQ(listings, 0);
  EXPECT_EQ(choose(Settings{"cpu", "with other cores"}).name, "cpu");
  EXPECT_EQ(listings, 0);
}

TEST_F(Choice, RemembersAPassButNoFailure) {
  cards = {faulty};
  EXPECT_EQ(choose().name, "cpu");
  cards[0].mistake = nullptr;
  EXPECT_EQ(choose().name, "card:0");
  EXPECT_GT(examinations, 0);
  EXPECT_EQ(choose().name, "card:0");
  EXPECT_EQ(examinations, 0);
}

TEST_F(Choice, PassesOverAGpuThatIsSlowerThanTheCpuUnlessItWasSaved) {
  cards = {{"Display", true, nullptr, 0.5}};
  EXPECT_THAT(choose().notice, HasSubstr("using the CPU. card:0 (Display) is slower than the CPU"));
  EXPECT_EQ(choose(Settings{"card", "Display"}).name, "card:0");
  cards.push_back({"Fast"});
  EXPECT_EQ(choose().name, "card:1");
  EXPECT_EQ(examinations, 1);
}

TEST_F(Choice, RisksNoSecondCrashUnlessTheDeviceWasSaved) {
  cards = {{"Crashing"}};
  for (const int expected : {1, 0}) {
    EXPECT_THAT(choose().notice, HasSubstr("using the CPU. card:0 (Crashing) crashed while testing sum"));
    EXPECT_EQ(examinations, expected);
  }
  EXPECT_EQ(choose(Settings{"card", "Crashing"}).name, "cpu");
  EXPECT_EQ(examinations, 1);
}

TEST(Probe, ReportsFromItsOwnProcess) {
  const Verdict verdict = probe("no such device");
  EXPECT_EQ(verdict.kind, Verdict::Kind::Failed);
  EXPECT_THAT(verdict.problem, HasSubstr("cannot be opened: there is no device 'no such device'"));
}

TEST(Probe, OutlivesAProgramThatCrashesOrHangs) {
#ifdef _WIN32
  const auto run = [](const char* command, int seconds) {
    return run_program("cmd", std::array<std::filesystem::path, 2>{"/c", command}, std::chrono::seconds(seconds));
  };
  EXPECT_EQ(run("exit 0", 60), std::nullopt);
  EXPECT_EQ(run("exit 3", 60), "crashed (exit status 0x3)");
  EXPECT_EQ(run("for /l %i in (1,1,2000000000) do @rem", 1), "gave no answer for 1 s");
#else
  const auto run = [](const char* command) {
    return run_program("/bin/sh", std::array<std::filesystem::path, 2>{"-c", command}, std::chrono::seconds(1));
  };
  EXPECT_EQ(run("true"), std::nullopt);
  EXPECT_EQ(run("exit 3"), "crashed (exit status 3)");
  EXPECT_THAT(run("kill -KILL $$"), testing::Optional(HasSubstr("crashed (Killed")));
  EXPECT_EQ(run("exec sleep 100"), "gave no answer for 1 s");
#endif
  EXPECT_THAT([] { run_program("/no/such/program", {}, {}); }, ThrowsMessage<Error>(HasSubstr("cannot start")));
}

TEST_F(Choice, FollowsTheSavedDeviceWhenTheOrderChanges) {
  const Settings second_twin{"card", "Twin", 1};
  cards = {{"Twin"}, {"Twin"}, {"Other"}};
  EXPECT_EQ(choose(second_twin).name, "card:1");
  std::swap(cards[0], cards[2]);
  EXPECT_EQ(choose(second_twin).name, "card:2");
  EXPECT_THAT(choose(second_twin).notice, IsEmpty());
}

TEST_F(Choice, SaysSoIfTheSavedDeviceIsGoneOrHasGoneWrong) {
  cards = {faulty, {"Good"}};
  for (const char* driver : {"card", "absent", "unknown"}) {
    EXPECT_THAT(choose(Settings{driver, "Gone"}).notice,
                AllOf(HasSubstr("using card:1"), HasSubstr(text("Gone on {}, is not there", driver))));
  }
  EXPECT_THAT(choose(Settings{"card", "Faulty"}).notice, AllOf(HasSubstr("using card:1"), HasSubstr("division")));
}

}  // namespace
}  // namespace tenun::test
