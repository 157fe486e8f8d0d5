// SPDX-License-Identifier: GPL-2.0
/* Who sees a write, and when: caches that can be stale, and DMA that goes astray. */

#include <kselftest_harness.h>
#include <fcntl.h>

#include "lib/control.h"
#include "lib/memory.h"

#define WORD 8

/* Each test makes one classic mistake in its "broken" variant, and must then get the old value. */
FIXTURE(cache) {
	struct client client;
	__u32 copy_context;
	__u64 *data, *result;
};

FIXTURE_VARIANT(cache) {
	bool broken;
};

FIXTURE_VARIANT_ADD(cache, broken) { true };
FIXTURE_VARIANT_ADD(cache, fixed) { false };

FIXTURE_SETUP(cache)
{
	use_chip("coherent=0");
	self->client = open_client();
	self->copy_context = create_context(&self->client, DRM_VNPU_ENGINE_COPY, 0);
	self->data = allocate(&self->client, WORD);
	self->result = allocate(&self->client, WORD);
	*self->data = 1;
}

FIXTURE_TEARDOWN(cache)
{
}

TEST_F(cache, a_fence_before_the_flush)
{
	if (variant->broken)
		inject("skip-flush");
	device_fill(&self->client, address_of(self->data), WORD, 2);
	EXPECT_EQ(variant->broken ? 1 : 2, *self->data);
}

TEST_F(cache, compute_reads_what_copy_wrote_with_no_invalidate)
{
	struct client *client = &self->client;
	struct commands overwrite = {};

	device_copy(client, address_of(self->result), address_of(self->data), WORD);
	cmd_fill(&overwrite, address_of(self->data), WORD, 2);
	ASSERT_EQ(0, try_run(client, self->copy_context, &overwrite));
	ASSERT_EQ(2, *self->data);
	if (variant->broken)
		inject("skip-invalidate");
	device_copy(client, address_of(self->result), address_of(self->data), WORD);
	EXPECT_EQ(variant->broken ? 1 : 2, *self->result);
}

/* The producer has done its write before the consumer is submitted, but has not ended. */
TEST_F(cache, a_missing_dependency_between_queues)
{
	struct client *client = &self->client;
	struct drm_vnpu_dependency producer = { self->copy_context };
	struct commands produce = {}, consume = {};
	struct drm_vnpu_job consumer;
	struct gate *gate;
	__u64 seqno;

	cmd_fill(&produce, address_of(self->data), WORD, 2);
	gate = cmd_gate(&produce, client);
	producer.seqno = submit_list(client, self->copy_context, &produce);
	await_gate(gate);
	cmd_copy(&consume, address_of(self->result), address_of(self->data), WORD);
	consumer = make_job(client, client->context, &consume);
	consumer.dependencies = ARRAY_OF(&producer, !variant->broken);
	seqno = submit(client->fd, consumer);
	if (!variant->broken) {
		/* A later job has had the engine, so the consumer would have too, were it ready. */
		ASSERT_TRUE(context_works(client, create_context(client, 0, DRM_VNPU_PRIORITY_LOW)));
		EXPECT_EQ(-ETIME, try_wait_for(client->fd, client->context, seqno, 0));
		open_gate(gate);
	}
	ASSERT_EQ(0, try_wait(client->fd, client->context, seqno));
	EXPECT_EQ(variant->broken ? 1 : 2, *self->result);
}

TEST(a_flush_spares_the_neighbours_and_precedes_an_unbind)
{
	struct commands list = {};
	struct client client;
	struct buffer buffer;
	struct gate *gate;
	__u64 *words;

	use_chip("coherent=0");
	client = open_client();
	buffer = bound_buffer(&client, PAGE, 0);
	words = buffer.cpu;
	cmd_copy(&list, address_of(&words[0]), address_of(&words[2]), WORD);
	gate = cmd_gate(&list, &client);
	words[2] = 1;
	submit_list(&client, client.context, &list);
	await_gate(gate);
	words[1] = 2;
	EXPECT_EQ(0, words[0]);
	ASSERT_EQ(0, try_op(&client, unmap_op(address_of(words), PAGE)));
	EXPECT_EQ(1, words[0]);
	EXPECT_EQ(2, words[1]);
}

static __u64 physical_address(const void *pointer)
{
	int pagemap = open("/proc/self/pagemap", O_RDONLY);
	__u64 entry;

	MUST(pread(pagemap, &entry, WORD, address_of(pointer) / PAGE * WORD) == WORD);
	return (entry & ((1ULL << 55) - 1)) * PAGE;
}

/* The engine is told to write to a page of this process that was never mapped for it. */
TEST(only_an_iommu_blocks_a_stray_dma)
{
	__u64 *victim = map_anonymous(PAGE);
	struct client client;
	bool isolated;

	use_chip("coherent=0");
	isolated = !is_pci() || !access(parent_path("iommu_group"), F_OK);
	client = open_client();
	ASSERT_EQ(0, mlock(victim, PAGE));
	expect_in_log("stray DMA");
	inject("stray-dma value=%llu", physical_address(victim));
	EXPECT_EQ(!isolated, context_works(&client, client.context));
	EXPECT_EQ(isolated ? 0 : ~0ULL, *victim);
	EXPECT_EQ(isolated ? DRM_VNPU_CAUSE_DEVICE_ERROR : DRM_VNPU_CAUSE_NONE,
		  query_context(client.fd, client.context).cause);
	/* The PCI device reports on the host. */
	if (!is_pci())
		EXPECT_TRUE(is_in_log("blocked a stray DMA"));
}

CONTROL_TEST_MAIN
