// SPDX-License-Identifier: GPL-2.0
/* The hwmon device, and a chip that is too hot. */

#include <glob.h>
#include <kselftest_harness.h>

#include "lib/control.h"
#include "lib/memory.h"
#include "lib/work.h"

#define MHZ 1000000ULL

static __u64 sensor(const char *name)
{
	glob_t found;
	__u64 value;

	MUST(glob(parent_path("hwmon/hwmon*"), 0, NULL, &found) == 0);
	value = number_after(read_text("%s/%s", found.gl_pathv[0], name), "");
	globfree(&found);
	return value;
}

FIXTURE(sensors) {
	struct client client;
};

FIXTURE_SETUP(sensors)
{
	use_chip("");
	self->client = open_client();
}

FIXTURE_TEARDOWN(sensors) {}

TEST_F(sensors, follow_the_load_and_never_wake_the_chip)
{
	struct client *client = &self->client;
	struct held held;
	__u64 suspends;

	set_knob("timeout_ms", 3 * PATIENCE / MS);
	held = hold_engine(client, client->context);
	EXPECT_TRUE(eventually(sensor("temp1_input") > 65000));
	EXPECT_GT(sensor("power1_input"), 8000000);
	EXPECT_GT(sensor("freq1_input"), 1300 * MHZ);
	EXPECT_EQ(0, sensor("temp1_crit_alarm"));
	EXPECT_EQ(1, release(held));

	await_autosuspend();
	suspends = query_statistics(client->fd).suspends;
	EXPECT_EQ(0, sensor("power1_input"));
	EXPECT_EQ(0, sensor("freq1_input"));
	EXPECT_TRUE(eventually(sensor("temp1_input") < 40000));
	EXPECT_STREQ("suspended\n", read_text("%s", parent_path("power/runtime_status")));
	EXPECT_EQ(suspends, query_statistics(client->fd).suspends);
}

TEST_F(sensors, a_hot_chip_throttles_until_it_is_cleared)
{
	struct client *client = &self->client;
	struct tally tally = create_long_tally(client);
	struct commands list = {};
	struct held held;

	inject("overheat");
	await_autosuspend();
	EXPECT_EQ(1, sensor("temp1_crit_alarm"));
	held = hold_engine(client, copy_context(client));
	EXPECT_EQ(sensor("temp1_crit"), sensor("temp1_input"));
	EXPECT_EQ(400 * MHZ, sensor("freq1_input"));
	cmd_tally(&list, tally);
	EXPECT_EQ(0, try_run(client, client->context, &list));
	EXPECT_TRUE(tally_is(tally, 1));

	inject("clear");
	EXPECT_EQ(0, sensor("temp1_crit_alarm"));
	EXPECT_GE(sensor("freq1_input"), 800 * MHZ);
	EXPECT_EQ(1, release(held));
}

CONTROL_TEST_MAIN
