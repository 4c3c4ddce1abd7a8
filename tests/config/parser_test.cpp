// What the config file and the flags come to, and what a mistake in them is told.
#include <gtest/gtest.h>

#include <random>

#include "src/config/as_file.hpp"
#include "src/config/command_line.hpp"
#include "src/config/config_file.hpp"
#include "src/config/port_choice.hpp"
#include "src/config/summary.hpp"
#include "tests/support/test_daemon.hpp"

namespace madmux::test {
namespace {

using namespace std::string_literals;

const std::string kEverything = R"(// Every key but "all_devices".
{
  "ports": ["rxe0", "mlx5_0:2"], /* two */
  "simulate": true,
  "runtime_dir": "/run//other",
  "manage_addresses": ["192.0.2.128/25", "fe80::/64"],
  "return_timeout_seconds": 7,
  "sockets": {
    "prefix": "/run/mux",
    "guests": {"group": "root"},
    "programs": {"group": 4242, "mode": "0666"},
    "control": {"mode": "640"}
  },
  "limits": {"clients": 1, "gids_per_client": 2, "connections_per_client": 3, "connections": 4, "queued_mads": 5.0},
  "policy": [
    {"users": ["root", 1234], "groups": [77], "gid_prefixes": ["2001:db8::7"], "max_clients": 0},
    {"max_connections": 9}  // everybody else
  ]
}
)";

Result<Settings> parse(const std::string& text) {
  return Document::parse("f.json", text).and_then(read_settings);
}

std::string outcome(const std::string& text) {
  const auto settings = parse(text);
  return settings ? summarize(*settings) : settings.error().message;
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

struct Mistake {
  std::string text, place, advice;
};

void expect_told(const std::vector<Mistake>& mistakes) {
  for (const auto& [text, place, advice] : mistakes) {
    const auto settings = parse(text);
    const Error error = settings ? Error{"it is accepted"} : settings.error();
    EXPECT_TRUE(error.message.starts_with("f.json:" + place + ": ") &&
                error.message.find(advice) != std::string::npos && error.exit_status == kExitBadConfig)
        << text << "\nshould be told at " << place << ": " << advice << "\nbut is told: " << error.message;
  }
}

TEST(ConfigFile, NetworkKeysReachTheirSettings) {
  const auto settings = parse(R"({
    "manage_addresses": ["fe80::/64", {"prefix": "10.1.0.0/16", "netdev": "bond0.100"}],
    "roce": [{"ports": ["mlx5_0:2"], "default_tos": 106, "default_version": 1}, {"default_tos": 32}]})");
  ASSERT_TRUE(settings) << settings.error().message;
  EXPECT_EQ(settings->managed_prefixes.size(), 2U);
  ASSERT_EQ(settings->managed_netdevs.size(), 1U);
  EXPECT_EQ(settings->managed_netdevs[0].netdev, "bond0.100");
  const RoceRule named = roce_rule_for(*settings, {"mlx5_0", 2}),
                 other = roce_rule_for(*settings, {"mlx5_0", 1});
  EXPECT_EQ(std::tuple(named.default_tos, named.default_version, other.default_tos, other.default_version),
            std::tuple(106, 1, 32, 2));
  expect_told(
      {{R"({"roce": [{"default_tos": 256}]})", "1:27", "from 0 to 255"},
       {R"({"roce": [{"default_version": "v1"}]})", "1:31", "from 1 to 2"},
       {R"({"roce": [{"default_roce_tos": 1}]})", "1:12", "default_tos"},
       {R"({"default_tos": 1})", "1:2", R"(in a rule of "roce")"},
       {R"({"roce": [{}, {"ports": ["a"]}]})", "1:15", "never applies"},
       {R"({"roce": [{"ports": []}]})", "1:21", "is empty"},
       {R"({"manage_addresses": [{"netdev": "br0"}]})", "1:23", R"(needs a "prefix")"},
       {R"({"manage_addresses": [{"prefix": "::/0", "netdev": "v100@eth0"}]})", "1:52", "without the @"}});
}

TEST(ConfigFile, EveryKeyReachesItsSetting) {
  const auto settings = parse(kEverything);
  ASSERT_TRUE(settings) << settings.error().message;
  Settings named = *settings;
  named.instance = "f";
  EXPECT_EQ(summarize(named), R"(  rxe0 port 1 (simulated): /run/mux-rxe0-1, mode 0660, group 0
  mlx5_0 port 2 (simulated): /run/mux-mlx5_0-2, mode 0660, group 0
  programs:          /run//other/f.cm, mode 0666, group 4242
  operator:          /run//other/f.ctl, mode 0640
  managed addresses: 192.0.2.128/25 fe80::/64
  return timeout:    7 s
  in all:            1 clients, 4 connections
  for each client:   2 GIDs, 3 connections, 5 queued MADs
  rule 1:            users 0 1234, groups 77, GIDs 2001:db8::7/128, 0 clients
  rule 2:            everybody, any GID, 9 connections
)");
}

TEST(ConfigFile, HowItWasSavedChangesNeitherTheSettingsNorThePlaceOfAMistake) {
  for (const std::string& text : {kEverything, replaced(kEverything, "queued_mads", "queued")}) {
    for (const std::string& saved :
         {"\xef\xbb\xbf" + text, replaced(text, "\n", "\r\n"), replaced(text, "\n", "\r"),
          "\xef\xbb\xbf" + replaced(text, "\n", "\r\n"), text + "// the end", text.substr(0, text.size() - 1),
          replaced(text, "two", "tw\xf6")}) {
      EXPECT_EQ(outcome(saved), outcome(text));
    }
  }
}

TEST(ConfigFile, AnUnknownKeyIsToldItsLikelyIntent) {
  expect_told({
      {"{\n  \"prots\": []}", "2:3", R"(unknown key "prots"; did you mean "ports"?)"},
      {R"({"allDevices": true})", "1:2", R"(did you mean "all_devices"?)"},
      {R"({"device": "rxe0"})", "1:2", R"(did you mean "ports"?)"},
      {R"({"queued_mads": 5})", "1:2", R"(it belongs in "limits")"},
      {R"({"policy": [{"user": [0]}]})", "1:14", R"(did you mean "users"?)"},
      {R"({"sockets": {"guests": {"zzz": 1}}})", "1:25", "the keys here are mode, group"},
      {"{\"simulate\": true,\n\"simulate\": false}", "2:1", "given twice, first on line 1"},
      {"{/* \u00e9\u00e9 */ \"polcy\": []}", "1:11", R"(did you mean "policy"?)"},
  });
}

TEST(ConfigFile, ABadValueIsToldWhatWouldDo) {
  expect_told({
      {R"({"ports": "rxe0"})", "1:11", R"(write ["rxe0"])"},
      {R"({"ports": ["rxe0:x"]})", "1:12", "DEVICE:PORT"},
      {R"({"ports": ["a, b"]})", "1:12", "an entry of its own"},
      {R"({"ports": ["a", "a:1"]})", "1:17", "listed twice"},
      {R"({"ports": ["all"]})", "1:12", "all_devices"},
      {R"({"ports": ["a"], "all_devices": true})", "1:33", "remove one of the two"},
      {R"({"simulate": "true"})", "1:14", "without quotes"},
      {R"({"simulate": null})", "1:14", "leave the key out"},
      {R"({"runtime_dir": "run"})", "1:17", "starts with /"},
      {R"({"runtime_dir": "/a\u0000b"})", "1:17", "control character"},
      {R"({"return_timeout_seconds": "30s"})", "1:28", "without quotes or a unit"},
      {R"({"limits": {"clients": 0}})", "1:24", "from 1 to"},
      {R"({"limits": {"clients": -1}})", "1:24", "from 1 to"},
      {R"({"limits": {"clients": 1.5}})", "1:24", "whole number"},
      {R"({"limits": {"clients": 18446744073709551617}})", "1:24", "from 1 to"},
      {R"({"sockets": {"guests": {"mode": 660}}})", "1:33", "octal and goes in quotes"},
      {R"({"sockets": {"guests": {"mode": 0660}}})", "1:33", R"(write "0660" in quotes)"},
      {R"({"sockets": {"guests": {"group": "%Root"}}})", "1:34", R"(did you mean "root"?)"},
      {R"({"policy": [{"users": ["no-such-user"]}]})", "1:24", "no such user"},
      {R"({"manage_addresses": ["192.0.2.7/24"]})", "1:23", R"(write "192.0.2.0/24" for the network)"},
      {R"({"manage_addresses": ["192.0.2.0/33"]})", "1:23", "expected a prefix"},
  });
}

TEST(ConfigFile, APolicyThatWouldNotDoWhatItSeemsToIsRefused) {
  expect_told({
      {R"({"policy": []})", "1:12", "remove it to admit everybody"},
      {R"({"policy": [{"users": []}]})", "1:23", "remove the rule"},
      {R"({"policy": [{}, {"users": [0]}]})", "1:17", "never applies"},
  });
}

TEST(ConfigFile, BadSyntaxIsNamed) {
  expect_told({
      {"", "1:1", "no settings"},
      {R"({"simulate": true,})", "1:18", "no comma may follow"},
      {"{\"simulate\": true\n\"ports\": []}", "1:18", "a comma is missing"},
      {"{\n# note\n}", "2:1", "starts with //"},
      {"{ports: []}", "1:2", "double quotes"},
      {"{\u201cports\u201d: []}", "1:2", "typographic"},
      {R"({"ports": ["a")", "1:11", "never closed"},
      {"{\"ports\": [\"a]\n}", "1:12", "no closing quote"},
      {R"({"runtime_dir": "/a\"})", "1:17", "no closing quote"},
      {"{\"runtime_dir\": \"/tw\xf6\"}", "1:17", "not UTF-8"},
      {"{\"runtime_dir\": \"/a\tb\"}", "1:17", "a tab"},
      {R"({"runtime_dir": "C:\madmux"})", "1:17", "for a backslash"},
      {R"({"simulate" true})", "1:12", "a : is missing"},
      {R"({"simulate", true})", "1:12", "a : is missing"},
      {R"({"simulate": })", "1:14", "a value belongs here"},
      {R"({"simulate": true, 7})", "1:20", "a key in double quotes belongs here"},
      {R"({"ports": ["a"}})", "1:15", "a comma or ] belongs here"},
      {R"({"ports": [, "a"]})", "1:12", "an entry or ] belongs here"},
      {R"({"return_timeout_seconds": 1e999})", "1:28", "no such number"},
      {R"({"return_timeout_seconds": +5})", "1:28", "no such number"},
      {"{} {}", "1:4", "have ended"},
      {"{ /* note", "1:3", "never ends"},
      {R"({"limits": {"clients": NaN}})", "1:24", "no such number"},
      {"```json\n{}\n```", "1:1", "Markdown"},
      {"{\x1b[0m}", "1:2", "colour code"},
      {"\xff\xfe{\0}\0"s, "1:1", "UTF-16"},
      {"{}  \0junk"s, "1:5", "NUL"},
      {std::string(100'000, '['), "1:17", "nested"},
  });
}

TEST(ConfigFile, AnyDamageEndsInSettingsOrInAPlace) {
  std::mt19937 random(1);
  for (size_t at = 0; at < kEverything.size(); ++at) {
    std::string changed = kEverything;
    changed[at] = static_cast<char>(random());
    for (const std::string& text :
         {kEverything.substr(0, at), std::string(kEverything).erase(at, 1), changed}) {
      const auto settings = parse(text);
      EXPECT_TRUE(settings || settings.error().message.starts_with("f.json:")) << text;
    }
  }
}

TEST(ConfigFile, TheShippedFileAndTheManualsExampleAreValid) {
  std::string manual = read_file(SOURCE_ROOT "/docs/man/madmuxd.json.5.scd");
  manual.erase(manual.rfind("```")).erase(0, manual.find("```") + 3);
  const std::string shipped = read_file(SOURCE_ROOT "/contrib/madmuxd.json");
  std::string uncommented = shipped;
  for (const char* start : {"\"manage", "\"policy", "  {", "],"})
    uncommented = replaced(uncommented, "// "s + start, start);
  for (const std::string& text : {manual, shipped, uncommented}) {
    const auto settings = parse(replaced(text, "madmux-clients", "root"));
    ASSERT_TRUE(settings) << settings.error().message;
    EXPECT_EQ(settings->policy.empty(), text == shipped);
  }
}

TEST(CommandLine, FlagsOverrideTheFile) {
  const ScratchDir dir;
  dir.write("site.json", kEverything);
  const std::string path = dir.path() + "/site.json";
  const std::array argv{"madmuxd", "--config", path.c_str(),    "-d",  "other",
                        "-p",      "3",        "--socket-mode", "0600"};
  const auto file_alone = std::get<Settings>(load_settings(3, argv.data()).value());
  EXPECT_EQ(file_alone.instance, "site");
  const auto both = std::get<Settings>(load_settings(argv.size(), argv.data()).value());
  EXPECT_EQ(both.ports, (std::vector<PortName>{{"other", 3}}));
  EXPECT_EQ(both.guest_socket, (SocketAccess{0600, 0}));
  EXPECT_EQ(both.limits.connections, 4U);
}

TEST(CheckConfig, ShowsAGoodFileAndStartsNothing) {
  const ScratchDir dir;
  dir.write("good.json", R"({"ports": ["absent0"], "limits": {"clients": 12}})");
  const Outcome checked = run(
      {madmuxd_path(), "--check-config", dir.path() + "/good.json", "--runtime-dir", dir.path() + "/run"});
  EXPECT_EQ(checked.status, 0) << checked.err;
  EXPECT_NE(checked.out.find("12 clients"), std::string::npos) << checked.out;
  EXPECT_FALSE(std::filesystem::exists(dir.path() + "/run"));
}

TEST(CheckConfig, PointsAtTheValueThatMakesASocketPathTooLong) {
  const ScratchDir dir;
  const std::string path = dir.path() + "/long.json", too_long = "/" + std::string(120, 'x');
  const auto complaint = [&](const std::string& member, const std::string& flag) {
    dir.write("long.json", "{\"ports\": [\"a\"],\n" + member + "}");
    return run({madmuxd_path(), "--check-config", path, flag}).err;
  };
  const std::string prefix = R"("sockets": {"prefix": ")" + too_long + "\"}";
  const std::string runtime_dir = R"("runtime_dir": ")" + too_long + '"';
  EXPECT_NE(complaint(prefix, "--simulate").find(":2:23: socket path too long"), std::string::npos);
  EXPECT_NE(complaint(runtime_dir, "--simulate").find(":2:16: socket path too long"), std::string::npos);
  EXPECT_NE(complaint(R"("simulate": true)", "-s" + too_long).find(":1:1: socket path too long"),
            std::string::npos);
}

TEST(CheckConfig, FailsAsAStartWouldAndNamesTheFile) {
  const ScratchDir dir;
  dir.write("typo.json", R"({"\u001b[2Jport": 1})");
  dir.write("portless.json", "{}");
  dir.write("long.json", R"({"ports": ["a"], "sockets": {"prefix": "/)" + std::string(120, 'x') + "\"}}");
  dir.write("huge.json", std::string(2 << 20, ' '));
  for (const char* name : {"typo.json", "portless.json", "long.json", "huge.json", "absent.json", "."}) {
    const std::string path = dir.path() + "/" + name;
    for (const char* flag : {"--check-config", "--config"}) {
      const Outcome checked = run({madmuxd_path(), flag, path, "--runtime-dir", dir.path() + "/run"});
      EXPECT_EQ(checked.status, kExitBadConfig) << checked.err;
      EXPECT_NE(checked.err.find(path + ':'), std::string::npos) << checked.err;
      EXPECT_EQ(checked.err.find('\x1b'), std::string::npos);
    }
  }
}

}  // namespace
}  // namespace madmux::test
