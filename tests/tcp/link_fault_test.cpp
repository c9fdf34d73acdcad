// Promises 4, 5 and 7 on a network that resets, drops and comes back.

#include <filesystem>
#include <random>

#include "tcp/hosts_fixture.h"
#include "telemetry/snapshot.h"

namespace sluice::test {
namespace {

class LinkFault : public AcrossHosts {
 protected:
  // Cuts the link once three quarters of the pool have passed, and mends it after `outage`.
  template <class Outage>
  void expectResumption(const char* verdict, Outage outage) {
    start();
    for (const nixl_xfer_op_t op : kOps) {
      refill();
      const Firewall meter(receiverOf(op), "", "accept");
      nixlXferReqH* request = nullptr;
      uint64_t before = 0;
      {
        const Firewall cut(receiverOf(op), "quota over 28 mbytes", verdict);
        request = post(op, kPool, "once");
        ASSERT_TRUE(eventually([&] { return cut.bytesCaught() > 0; }));
        outage();
        EXPECT_EQ(agent().getXferStatus(request), NIXL_IN_PROG);
        before = meter.bytesCaught();
      }
      ASSERT_EQ(wait(request), NIXL_SUCCESS);
      EXPECT_TRUE(moved(op, kPool));
      EXPECT_THAT(farNotifications(), ElementsAre("once"));
      resent.push_back(meter.bytesCaught() - before);
    }
  }

  std::vector<uint64_t> resent;
};
RUN_ACROSS_HOSTS(LinkFault);

TEST_P(LinkFault, ARequestResumesAfterResetsThatAlsoRefuseEveryRedial) {
  expectResumption(Firewall::kReset, [] { std::this_thread::sleep_for(1s); });
}

TEST_P(LinkFault, ARequestResumesAfterABlackHoleWhereItLeftOff) {
  expectResumption("drop", [&] { ASSERT_TRUE(eventually([&] { return connectionsOf(here()) == 0; })); });
  EXPECT_THAT(resent, testing::Each(testing::Lt(kPool * 3 / 4)));
}

TEST_P(LinkFault, NotificationsArriveOnceWhetherTheyOrTheirReceiptsWereLost) {
  start();
  for (const TestHost* deaf : {&here(), &there()}) {
    std::optional<Firewall> drop(std::in_place, *deaf, "", "drop");
    for (const char* message : {"one", "two", "two"}) require(agent().genNotif("far", message));
    ASSERT_TRUE(eventually([&] { return connectionsOf(here()) < 4; }));
    drop.reset();
    EXPECT_THAT(farNotifications(), ElementsAre("one", "two", "two"));
  }
}

uint64_t reconnectsInTelemetry() {
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code ignored;
    if (!std::filesystem::read_symlink(entry, ignored).string().starts_with("/memfd:sluice-telemetry"))
      continue;
    return telemetry::Snapshot::read(Fd::open(entry.path(), O_RDONLY)).value().totals.all.reconnects;
  }
  return 0;
}

TEST_P(LinkFault, RandomResetsLoseAndRepeatNothing) {
  start();
  const Firewall hereResets(here(), "numgen random mod 300 0", Firewall::kReset);
  const Firewall thereResets(there(), "numgen random mod 300 0", Firewall::kReset);
  std::mt19937_64 random(1);
  std::vector<std::string> sent;
  for (uint64_t seed = 10; seed < 40; ++seed) {
    const nixl_xfer_op_t op = kOps[seed % 2];
    const uint64_t len = 1 + random() % (seed % 3 == 0 ? 100 : 1 << 19);
    std::vector<Block> blocks;
    for (uint64_t at = 0; blocks.size() < 3000 && at + len < 6 * kMiB; at += len)
      blocks.push_back({at, at, len});
    const uint64_t bytes = blocks.size() * len;
    op == NIXL_READ ? far->call([=](Node& node) { node.fill(seed); }) : near->fill(seed);
    require(agent().genNotif("far", sent.emplace_back(random() % 100000, 'a' + seed % 26)));
    ASSERT_EQ(near->move(op, target(), blocks, sent.emplace_back(std::to_string(seed))), NIXL_SUCCESS);
    ASSERT_TRUE(near->holds(seed, 0, bytes, 0) && farHolds(seed, 0, bytes));
  }
  EXPECT_TRUE(farNotifications() == sent);
  EXPECT_GT(hereResets.bytesCaught() + thereResets.bytesCaught(), 0);
  EXPECT_TRUE(eventually([] { return reconnectsInTelemetry() > 0; }));
}

TEST_P(LinkFault, ResetsWhileBothKindsOfStreamAreBusyHangNothing) {
  if (kThreadSanitizer) GTEST_SKIP() << "its threads write the same bytes twice, on purpose";
  start();
  const Firewall resets(there(), "numgen random mod 300 0", Firewall::kReset);
  nixlXferReqH* endless = near->request(NIXL_READ, target(), std::vector(20000, Block{0, 0, kPool}));
  ASSERT_EQ(agent().postXferReq(endless), NIXL_IN_PROG);
  const std::string message(kMiB, 'x');
  for (int round = 0; round < 150; ++round)
    ASSERT_EQ(near->move(NIXL_READ, target(), {{0, 0, 0}}, message), NIXL_SUCCESS);
  require(agent().releaseXferReq(endless));
  EXPECT_EQ(farNotifications().size(), 150);
}

TEST_P(LinkFault, ANotificationThatHasLeftOutlivesItsSenderAndALostPacket) {
  start();
  Process sender(spec("sender"));
  const uint64_t base = near->base();
  const auto write = [=](Node& node, const std::string& message) {
    require(node.move(NIXL_WRITE, {"near", base}, {{0, 0, 0}}, message));
  };
  sender.call([](Node& node, const std::string& metadata) { node.load(metadata); }, near->metadata());
  sender.call(write, "first");
  // Until its receipt is read: bytes for a dead process make its kernel reset the stream.
  std::this_thread::sleep_for(1s);
  {
    const Firewall loss(here(), "meta length gt 900", "drop");
    sender.call(write, std::string(1000, 'x'));
    sender.kill();
  }
  EXPECT_EQ(near->receive("sender", 2).size(), 2);
}

TEST_P(LinkFault, ALinkThatLosesLargePacketsIsLeftForTheOther) {
  join(here(), there(), 1);
  for (const nixl_xfer_op_t op : kOps) {
    start();
    nixlXferReqH* request = near->request(op, target(), {{0, 0, kPool}});
    ASSERT_TRUE(eventually([&] { return near->explain(request).find(" and ") != std::string::npos; }));
    const Firewall narrow(receiverOf(op), "iifname link1 meta length gt 2000", "drop");
    ASSERT_EQ(near->run(request), NIXL_SUCCESS);
    EXPECT_TRUE(moved(op, kPool));
    EXPECT_GT(narrow.bytesCaught(), 0);
  }
}

TEST_P(LinkFault, APeerThatDiedDuringACutFailsItsRequestsLongBeforeTheyStall) {
  start();
  {
    const Firewall cut(here(), "", Firewall::kReset);
    far->kill();
    std::this_thread::sleep_for(100ms);
  }
  EXPECT_EQ(near->move(NIXL_WRITE, target(), {{0, 0, kMiB}}), NIXL_ERR_REMOTE_DISCONNECT);
  EXPECT_THAT(lastError(), HasSubstr("Connection refused"));
}

TEST_P(LinkFault, AnAddressThatMovesToAnotherAgentsHostKillsNobody) {
  const ScopedVariable port("SLUICE_TCP_PORTS", "5600-5601");
  join(here(), there(), 1);
  start();
  nixlXferReqH* request = near->request(NIXL_READ, target(), {{0, 0, kPool}});
  ASSERT_TRUE(eventually([&] { return near->explain(request).find(" and ") != std::string::npos; }));
  const TestHost third;
  NodeSpec other;
  other.wrapper = third.wrapper();
  const Process squatter(other);
  here().run("ip link delete link1");
  join(here(), third, 1);
  for (int round = 0; round < 3; ++round, std::this_thread::sleep_for(200ms))
    EXPECT_EQ(near->run(request), NIXL_SUCCESS);
}

TEST_P(LinkFault, NewerMetadataBringsANewAddress) {
  start();
  there().run("ip address delete 10.77.0.2/24 dev link0; ip address add 10.77.0.9/24 dev link0");
  ASSERT_TRUE(
      eventually([&] { return tcpAddressIn(far->metadata()).entries.at(1).ip.text() == "10.77.0.9"; }));
  near->load(far->metadata());
  EXPECT_EQ(near->move(NIXL_READ, target(), {{0, 0, kMiB}}), NIXL_SUCCESS);
}

TEST_P(LinkFault, EitherOfTwoLinksMayBeLostAndIsUsedAgainLater) {
  join(here(), there(), 1);
  start();
  const auto usesBoth = [&] {
    const std::string route = near->explain(near->request(NIXL_READ, target(), {{0, 0, kPool}}));
    return route.find("to 10.77.0.2") != std::string::npos && route.find("to 10.77.1.2") != std::string::npos;
  };
  for (const nixl_xfer_op_t op : kOps) {
    ASSERT_TRUE(eventually(usesBoth));
    refill();
    const Firewall cut(receiverOf(op),
                       fmt::format("iifname link{} quota over 1 kbytes", op == NIXL_READ ? 0 : 1), "drop");
    ASSERT_EQ(near->move(op, target(), {{0, 0, kPool}}, "once"), NIXL_SUCCESS);
    EXPECT_TRUE(moved(op, kPool));
    EXPECT_THAT(farNotifications(), ElementsAre("once"));
    EXPECT_GT(cut.bytesCaught(), 0);
  }
}

TEST_P(LinkFault, APeerThatIsUnreachableAtFirstContactWorksLater) {
  const ScopedVariable timeout("SLUICE_STALL_TIMEOUT", "1");
  for (const auto& [verdict, cause] :
       {std::pair("drop", "10.77.0.2 port"), {Firewall::kReset, "Connection refused"}}) {
    startApart();
    std::optional<Firewall> wall(std::in_place, there(), "", verdict);
    near->load(far->metadata());
    require(agent().genNotif("far", "patient"));
    nixlXferReqH* request = near->request(NIXL_WRITE, target(), {{0, 0, kMiB}}, "at last");
    EXPECT_EQ(near->run(request), NIXL_ERR_REMOTE_DISCONNECT);
    EXPECT_THAT(lastError(), HasSubstr(cause));
    EXPECT_THAT(near->explain(request), StartsWith("pending: "));
    wall.reset();
    EXPECT_THAT(farNotifications(), ElementsAre("patient"));
    EXPECT_EQ(near->run(request), NIXL_SUCCESS);
    EXPECT_TRUE(moved(NIXL_WRITE, kMiB));
    EXPECT_THAT(farNotifications(), ElementsAre("at last"));
  }
}

TEST_P(LinkFault, ALinkThatBreaksOnEveryLargePacketStallsItsRequests) {
  const ScopedVariable timeout("SLUICE_STALL_TIMEOUT", "1.5");
  start();
  for (const nixl_xfer_op_t op : kOps) {
    const Firewall wall(receiverOf(op), "meta length gt 2000", Firewall::kReset);
    EXPECT_EQ(near->move(op, target(), {{0, 0, kMiB}}), NIXL_ERR_REMOTE_DISCONNECT);
    EXPECT_THAT(lastError(), HasSubstr("MTU"));
    EXPECT_EQ(near->move(op, target(), {{0, 0, 8}}), NIXL_SUCCESS);
  }
}

TEST_P(LinkFault, AWriteCancelledDuringACutEndsOnlyOnceNothingOfItCanLand) {
  start();
  far->freeze();  // so its socket holds bytes that it has not stored
  nixlXferReqH* request = post(NIXL_WRITE, kPool, "never");
  {
    const Firewall cut(there(), "", "drop");
    require(agent().cancelXfer(request));
    ASSERT_TRUE(eventually([&] { return connectionsOf(here()) == 0; }));
    EXPECT_EQ(agent().getXferStatus(request), NIXL_IN_PROG);
  }
  far->thaw();
  EXPECT_EQ(wait(request), NIXL_ERR_CANCELED);
  refill();
  EXPECT_THAT(farNotifications(), IsEmpty());
  EXPECT_TRUE(farHolds(kFarSeed));
}

TEST_P(LinkFault, APeerFrozenPastTheLinksTimeOutLosesNothing) {
  start();
  far->freeze();
  nixlXferReqH* request = post(NIXL_WRITE, kPool, "once");
  std::this_thread::sleep_for(5s);
  far->thaw();
  EXPECT_EQ(wait(request), NIXL_SUCCESS);
  EXPECT_TRUE(moved(NIXL_WRITE, kPool));
  EXPECT_THAT(farNotifications(), ElementsAre("once"));
}

TEST_P(LinkFault, ADeathShowsEvenIfItResetsEveryStreamAndItsHostThenVanishes) {
  start();
  far->freeze();  // a socket that is closed with unread bytes is reset
  nixlXferReqH* request = post(NIXL_WRITE, kPool);
  const Firewall vanished(there(), "tcp flags syn", "drop");
  far->kill();
  EXPECT_EQ(wait(request), NIXL_ERR_REMOTE_DISCONNECT);
  EXPECT_THAT(lastError(), HasSubstr("has exited"));
}

TEST_P(LinkFault, APeerRestartedOnItsPortDuringACutIsKnownAsAnother) {
  const ScopedVariable port("SLUICE_TCP_PORTS", "5600");
  start();
  nixlXferReqH* request = nullptr;
  {
    const Firewall cut(here(), "", "drop");
    far->kill();
    request = post(NIXL_WRITE, kMiB, "never");
    ASSERT_TRUE(eventually([&] { return connectionsOf(here()) == 0; }));
    far = std::make_unique<Process>(spec("far"));
  }
  EXPECT_EQ(wait(request), NIXL_ERR_REMOTE_DISCONNECT);
  EXPECT_THAT(lastError(), HasSubstr("has exited"));
  near->load(far->metadata());
  EXPECT_THAT(farNotifications(), IsEmpty());
  EXPECT_TRUE(farHolds(kFarSeed));
}

TEST_P(LinkFault, PeersThatAreFrozenOrCutOffHoldUpNoOther) {
  start();
  Process bystander(spec("bystander", 5));
  near->load(bystander.metadata());
  Process reader(spec("reader"));
  const uint64_t base = near->base();
  reader.call(
      [=](Node& node, const std::string& metadata) {
        const Address peer{node.load(metadata), base};
        require(node.move(NIXL_READ, peer, {{0, 0, 8}}));
        node.agent().postXferReq(node.request(NIXL_READ, peer, {{0, 0, kPool / 2}}));
      },
      near->metadata());
  reader.freeze();
  const uint16_t port = tcpAddressIn(far->metadata()).port;
  const Firewall cut(there(), fmt::format("tcp dport {}", port), "drop");
  nixlXferReqH* stuck = post(NIXL_WRITE, kPool / 2);

  EXPECT_EQ(near->move(NIXL_READ, bystander.address(), {{kPool / 2, 0, kPool / 2}}), NIXL_SUCCESS);
  EXPECT_TRUE(near->holds(5, kPool / 2, kPool / 2, 0));
  EXPECT_EQ(near->deregisterRange(0, kPool), NIXL_SUCCESS);
  EXPECT_GT(connectionsOf(here(), fmt::format("dport {}", port)),
            0);  // so none of that waited for a time-out
  EXPECT_EQ(agent().getXferStatus(stuck), NIXL_IN_PROG);
}

TEST_P(LinkFault, ATargetFreesWhatItHeldForAnInitiatorThatVanishedWithoutAWord) {
  start();
  const Firewall cut(here(), "quota over 1 mbytes", "drop");
  post(NIXL_READ, kPool);
  // The streams with bytes to send. Idle ones go after their first probe, twenty seconds later.
  EXPECT_TRUE(eventually([&] { return connectionsOf(there()) <= 2; }));
}

}  // namespace
}  // namespace sluice::test
