// What the next run makes of the kernel's IDs, commands and events after the daemon was killed.

#include "tests/unit/cm/kernel_scene.hpp"

namespace madmux::cm_test {
namespace {

TEST(KernelAfterAKill, ACommandIsCarriedOutOnce) {
  for (const bool was_done : {false, true}) {
    KernelScene s(false);
    s.listen();
    s.take_request();
    s.kernel.is_stalled = true;
    s.must(with_qp(Accept{s.id}));
    if (was_done) s.kernel.remains.done.push_back(s.kernel.carry_out_next().serial);
    s.kernel.is_stalled = false;
    s.host.restart();
    EXPECT_EQ(s.news(), "accept >accepted");
  }
}

TEST(KernelAfterAKill, AnIdIsDestroyedOnceAndNotLeftToTheOldEventChannel) {
  for (const bool was_done : {false, true}) {
    KernelScene s(false);
    s.establish();
    s.kernel.is_stalled = true;
    s.must(Destroy{s.id});
    if (was_done) s.kernel.remains.done.push_back(s.kernel.carry_out_next().serial);
    s.kernel.is_stalled = false;
    s.host.restart();
    EXPECT_EQ(s.news(), "destroy >gone");
  }
}

TEST(KernelAfterAKill, TheEventThatWasBeingReadComesOnce) {
  for (const bool was_saved : {false, true}) {
    KernelScene s(false);
    s.listen();
    const kernel::CmEvent event = s.new_request();
    if (was_saved) s.host.from_kernel(event);
    s.kernel.remains.event = event;
    s.host.restart();
    EXPECT_EQ(s.news(), "bind listen request");
  }
}

TEST(KernelAfterAKill, WithoutItsChannelAConnectionEndsAndAListenerIsMadeAgain) {
  KernelScene s(false);
  s.listen();
  s.establish();
  s.kernel.remains.has_ids = false;
  s.kernel.ids.clear();
  s.host.restart();
  EXPECT_EQ(s.news(), "bind listen disconnected:104! >closed");
}

}  // namespace
}  // namespace madmux::cm_test
