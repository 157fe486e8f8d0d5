// SPDX-License-Identifier: MIT
/* Calls every function of the C API on a device, through the installed files. Prints KTAP. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vnpu.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) CHECK((call) == VNPU_OK)
#define FAILS(call, status, text) CHECK((call) == (status) && strstr(vnpu_error_message(), text))
#define WRITE_UNMAPPED 2

static const char *self;
static struct vnpu_device *device;
static struct vnpu_vm *vm;
static struct vnpu_queue *queue;

static void check(int holds, const char *text, int line)
{
	if (!holds) {
		printf("# line %d: %s (last error: %s)\n", line, text, vnpu_error_message());
		exit(1);
	}
}

static struct vnpu_buffer *buffer_of(const void *data, size_t size, uint32_t flags)
{
	struct vnpu_buffer *buffer;

	OK(vnpu_buffer_create(vm, size, flags, &buffer));
	if (data)
		OK(vnpu_buffer_write(buffer, 0, data, size));
	return buffer;
}

static struct vnpu_event *start(const void *commands, size_t size)
{
	struct vnpu_event *event;
	struct vnpu_list *list;

	OK(vnpu_list_record(vm, commands, size, 0, &list));
	OK(vnpu_queue_submit(queue, list, NULL, 0, &event));
	vnpu_list_release(list);
	return event;
}

static struct vnpu_event *start_fill(uint64_t address, uint64_t pattern)
{
	struct vnpu_fill fill = { VNPU_FILL_HEADER, address, 8, pattern };

	return start(&fill, sizeof(fill));
}

static uint64_t first_word(const struct vnpu_buffer *buffer)
{
	uint64_t word;

	OK(vnpu_buffer_read(buffer, 0, &word, sizeof(word)));
	return word;
}

static struct vnpu_tensor matrix(const struct vnpu_buffer *buffer)
{
	return (struct vnpu_tensor){ vnpu_buffer_address(buffer), { 0, 0, 0, 0, 2, 1 },
				     VNPU_TYPE_F32, VNPU_PLACE_MEMORY };
}

static void devices_are_listed(void)
{
	struct vnpu_device *other;
	uint32_t index;
	size_t count;
	char name[20];

	OK(vnpu_device_list(NULL, 0, &count));
	CHECK(count >= 1);
	OK(vnpu_device_list(&index, 1, &count));
	snprintf(name, sizeof(name), "accel%u", index);
	OK(vnpu_device_open(name, &other));
	CHECK(fcntl(vnpu_device_fd(other), F_GETFD) == FD_CLOEXEC);
	FAILS(vnpu_device_open("accel99", &other), VNPU_NO_DEVICE, name);
}

static void a_kernel_runs_on_a_user_queue(void)
{
	static const char ptx[] =
		".version 7.0 .target sm_70 .address_size 64 .global .u32 first;"
		".global .u32 total;"
		".entry add(.param .u32 n, .param .u64 .ptr .shared own) { .reg .b32 %r;"
		"ld.param.u32 %r, [n]; add.u32 %r, %r, %envreg2; red.add.u32 [total], %r; }";
	const struct vnpu_geometry geometry = { { 2, 1, 1 }, { 3, 5, 1 }, 0, 2, { 0, 100, 0 }, 0 };
	uint32_t value = 7;
	const struct vnpu_argument arguments[] = { { &value, sizeof(value) }, { NULL, 64 } };
	struct vnpu_module *module;
	struct vnpu_buffer *buffer;
	struct vnpu_list *list;
	size_t offset;

	OK(vnpu_vm_create(device, VNPU_VM_FAULTING, &vm));
	FAILS(vnpu_module_load(vm, ptx, sizeof(ptx) - 3, &module), VNPU_INVALID, "line 1");
	OK(vnpu_module_load(vm, ptx, sizeof(ptx) - 1, &module));
	FAILS(vnpu_module_record(module, "add", &geometry, arguments, 1, &list), VNPU_INVALID,
	      "2 arguments");
	OK(vnpu_module_record(module, "add", &geometry, arguments, 2, &list));
	OK(vnpu_module_variable(module, "total", &buffer, &offset));
	vnpu_module_release(module);
	OK(vnpu_queue_create(vm, VNPU_ENGINE_COMPUTE, 0, VNPU_QUEUE_KERNELS | VNPU_QUEUE_USER,
			     &queue));
	OK(vnpu_queue_submit(queue, list, NULL, 0, NULL));
	OK(vnpu_queue_finish(queue));
	OK(vnpu_buffer_read(buffer, offset, &value, sizeof(value)));
	CHECK(value == 30 * 107);
}

static void a_launch_can_be_older_or_newer_than_the_library(void)
{
	static const char ptx[] =
		".version 7.0 .target sm_70 .address_size 64 .global .u32 total;"
		".entry add(.param .u32 n, .param .u64 .ptr .shared own) { .reg .b32 %r;"
		"ld.param.u32 %r, [n]; add.u32 %r, %r, %envreg2; red.add.u32 [total], %r; }";
	uint32_t value = 7;
	const struct vnpu_argument arguments[] = { { &value, sizeof(value) }, { NULL, 64 } };
	struct {
		struct vnpu_launch_info info;
		uint64_t newer;
	} launch = { { "add", arguments, 2, { 1, 1, 1 }, { 2, 1, 1 }, 0, 2, { 0, 100, 0 }, 0 }, 1 };
	const size_t sizes[] = { offsetof(struct vnpu_launch_info, offset), sizeof(launch) };
	struct vnpu_parameter parameters[2];
	struct vnpu_module *module;
	struct vnpu_buffer *buffer;
	struct vnpu_list *list;
	size_t count, offset;

	OK(vnpu_module_load(vm, ptx, sizeof(ptx) - 1, &module));
	OK(vnpu_module_parameters(module, "add", NULL, 0, &count));
	CHECK(count == 2);
	OK(vnpu_module_parameters(module, "add", parameters, 2, &count));
	CHECK(parameters[0].offset == 0 && parameters[0].size == 4 && !parameters[0].is_shared);
	CHECK(parameters[1].offset == 8 && parameters[1].size == 8 && parameters[1].is_shared);

	FAILS(vnpu_module_launch(module, &launch.info, sizeof(launch), &list), VNPU_INVALID,
	      "newer");
	launch.newer = 0;
	OK(vnpu_queue_create(vm, VNPU_ENGINE_COMPUTE, 0, VNPU_QUEUE_KERNELS, &queue));
	for (int i = 0; i < 2; i++) {
		OK(vnpu_module_launch(module, &launch.info, sizes[i], &list));
		OK(vnpu_queue_submit(queue, list, NULL, 0, NULL));
	}
	OK(vnpu_queue_finish(queue));
	OK(vnpu_module_variable(module, "total", &buffer, &offset));
	OK(vnpu_buffer_read(buffer, offset, &value, sizeof(value)));
	CHECK(value == 2 * 7 + 2 * 107);
}

static void nested_structs_reach_the_chip(void)
{
	const float a[4] = { 1, -2, 3, 4 }, expected[4] = { -1, -2, 15, 10 };
	struct vnpu_buffer *input = buffer_of(a, sizeof(a), 0);
	struct vnpu_buffer *output = buffer_of(NULL, sizeof(a), VNPU_BUFFER_LOCAL);
	const struct {
		struct vnpu_nop nop;
		struct vnpu_mat_mul square;
	} commands = {
		.nop.header = VNPU_NOP_HEADER,
		.square = {
			.header = VNPU_MAT_MUL_HEADER,
			.shape = { 1, 1, 1, 1, 2, 2 },
			.product = {
				.dst = matrix(output), .a = matrix(input), .b = matrix(input),
				.activation = { .op = VNPU_UNARY_OP_LEAKY_RELU, .alpha = 0.2f },
			},
			.k = 2,
		},
	};

	OK(vnpu_event_wait(start(&commands, sizeof(commands)), VNPU_FOREVER));
	OK(vnpu_buffer_sync_for_cpu(output, 0, vnpu_buffer_size(output)));
	CHECK(!memcmp(vnpu_buffer_pointer(output), expected, sizeof(expected)));
}

static void events_order_queues_and_cross_as_files(void)
{
	struct vnpu_buffer *gate = buffer_of(NULL, 8, 0), *from = buffer_of(NULL, 8, 0);
	struct vnpu_wait_value wait = { VNPU_WAIT_VALUE_HEADER, vnpu_buffer_address(gate), 1 };
	struct vnpu_event *filled, *imported, *copied;
	struct vnpu_buffer *to = buffer_of(NULL, 8, 0);
	struct vnpu_transfers *transfers;
	int file, bell = eventfd(0, 0);
	eventfd_t rings;

	vnpu_event_release(start(&wait, sizeof(wait)));
	filled = start_fill(vnpu_buffer_address(from), 7);
	OK(vnpu_queue_notify(queue, bell, NULL));
	OK(vnpu_event_export(filled, &file));
	OK(vnpu_event_import(file, &imported));
	CHECK(!close(file));
	OK(vnpu_transfers_create(vm, &transfers));
	OK(vnpu_transfers_copy(transfers, to, 0, from, 0, 8, &imported, 1, &copied));
	FAILS(vnpu_event_wait(copied, 1000000), VNPU_NOT_READY, "not ended");

	*(uint64_t *)vnpu_buffer_pointer(gate) = 1;
	OK(vnpu_buffer_sync_for_device(gate, 0, 8));
	OK(vnpu_event_wait(copied, VNPU_FOREVER));
	CHECK(first_word(to) == 7);
	CHECK(!eventfd_read(bell, &rings) && rings == 1);
}

static void data_goes_up_and_comes_down(void)
{
	struct vnpu_buffer *buffer = buffer_of(NULL, 16, VNPU_BUFFER_LOCAL);
	struct vnpu_transfers *transfers;
	char text[8];

	OK(vnpu_transfers_create(vm, &transfers));
	OK(vnpu_buffer_read_file(buffer, 0, open(self, O_RDONLY), 1, 3));
	OK(vnpu_transfers_upload(transfers, buffer, 3, " too", 5, NULL, 0, NULL));
	OK(vnpu_transfers_download(transfers, buffer, 0, text, sizeof(text), NULL, 0));
	CHECK(!strcmp(text, "ELF too"));
	vnpu_transfers_release(transfers);
}

static void memory_is_pinned_and_shared(void)
{
	struct vnpu_buffer *shared = buffer_of(NULL, 8, VNPU_BUFFER_SHAREABLE), *pinned, *imported;
	uint64_t *page = aligned_alloc(4096, 4096);
	int file;

	OK(vnpu_buffer_pin(vm, page, 4096, 0, &pinned));
	OK(vnpu_buffer_export(shared, &file));
	OK(vnpu_buffer_import(vm, file, &imported));
	start_fill(vnpu_buffer_address(pinned), 5);
	start_fill(vnpu_buffer_address(imported), 6);
	OK(vnpu_queue_finish(queue));
	CHECK(*page == 5 && first_word(shared) == 6);
	FAILS(vnpu_buffer_pin(vm, NULL, 4096, 0, &pinned), VNPU_REFUSED, "not mapped");
	CHECK(vnpu_error_errno() == EFAULT);
}

static void a_pointer_is_a_device_address_under_sva(void)
{
	static uint64_t word;

	OK(vnpu_vm_create(device, VNPU_VM_SVA, &vm));
	OK(vnpu_queue_create(vm, VNPU_ENGINE_COPY, VNPU_PRIORITY_LOW, 0, &queue));
	OK(vnpu_event_wait(start_fill((uintptr_t)&word, 9), VNPU_FOREVER));
	CHECK(word == 9);
}

static void a_failed_job_names_its_cause(void)
{
	FAILS(vnpu_event_wait(start_fill(0x5000, 1), VNPU_FOREVER), VNPU_JOB_FAILED, "0x5000");
	CHECK(vnpu_error_cause() == WRITE_UNMAPPED && vnpu_error_address() == 0x5000);
	FAILS(vnpu_queue_submit(queue, NULL, NULL, 0, NULL), VNPU_JOB_FAILED, "Fill");
}

static void bad_arguments_are_named(void)
{
	const struct vnpu_header headers[2] = { VNPU_NOP_HEADER, { 0xfff, 8 } };
	struct vnpu_buffer *buffer = buffer_of(NULL, 8, 0);
	struct vnpu_event *event = NULL;
	struct vnpu_list *list;

	FAILS(vnpu_vm_create(NULL, 0, &vm), VNPU_INVALID, "device is NULL");
	FAILS(vnpu_vm_create(device, 0, NULL), VNPU_INVALID, "result is NULL");
	FAILS(vnpu_vm_create(device, 3, &vm), VNPU_INVALID, "kind");
	FAILS(vnpu_queue_create(vm, 0, 4, 0, &queue), VNPU_INVALID, "priority");
	FAILS(vnpu_queue_submit(queue, NULL, &event, 1, NULL), VNPU_INVALID, "after");
	FAILS(vnpu_buffer_create(vm, 8, 0x80, &buffer), VNPU_INVALID, "0x80");
	FAILS(vnpu_buffer_create(vm, SIZE_MAX, 0, &buffer), VNPU_REFUSED, "limit");
	FAILS(vnpu_buffer_write(buffer, SIZE_MAX, "ab", 2), VNPU_INVALID, "do not fit");
	FAILS(vnpu_buffer_write(buffer, 0, NULL, 2), VNPU_INVALID, "data is NULL");
	FAILS(vnpu_list_record(vm, headers, sizeof(headers), 0, &list), VNPU_INVALID, "command 1");
	FAILS(vnpu_event_import(-1, &event), VNPU_INVALID, "descriptor");
	FAILS(vnpu_event_import(vnpu_device_fd(device), &event), VNPU_INVALID, "sync_file");
	vnpu_buffer_release(NULL);
}

static void objects_are_released_in_any_order(void)
{
	struct vnpu_buffer *buffer = buffer_of(NULL, 8, 0);
	struct vnpu_event *event = start_fill(vnpu_buffer_address(buffer), 3);
	int file = vnpu_device_fd(device);

	vnpu_device_release(device);
	vnpu_vm_release(vm);
	vnpu_queue_release(queue);
	OK(vnpu_event_wait(event, VNPU_FOREVER));
	vnpu_event_release(event);
	CHECK(first_word(buffer) == 3);
	vnpu_buffer_release(buffer);
	CHECK(fcntl(file, F_GETFD) == -1);
}

static void the_example_adds(void)
{
	char line[32];

	CHECK(!setenv("SELF", self, 1));
	CHECK(fgets(line, sizeof(line), popen("\"${SELF%/*}/add\"", "r")) != NULL);
	CHECK(!strcmp(line, "11 12 13 14\n"));
}

#define TEST(name) { #name, name }

static const struct {
	const char *name;
	void (*run)(void);
} tests[] = {
	TEST(devices_are_listed),
	TEST(nested_structs_reach_the_chip),
	TEST(events_order_queues_and_cross_as_files),
	TEST(data_goes_up_and_comes_down),
	TEST(memory_is_pinned_and_shared),
	TEST(a_pointer_is_a_device_address_under_sva),
	TEST(a_failed_job_names_its_cause),
	TEST(bad_arguments_are_named),
	TEST(objects_are_released_in_any_order),
	TEST(a_kernel_runs_on_a_user_queue),
	TEST(a_launch_can_be_older_or_newer_than_the_library),
	TEST(the_example_adds),
};

int main(int argc, char **argv)
{
	const size_t count = ARRAY_SIZE(tests);
	int failed = 0;

	CHECK(argc == 1);
	self = argv[0];
	setvbuf(stdout, NULL, _IOLBF, 0);
	printf("KTAP version 1\n1..%zu\n", count);
	for (size_t i = 0; i < count; i++) {
		int status = 1;

		/* Each test has a process, whose exit releases what the test made. */
		if (!fork()) {
			OK(vnpu_device_open(NULL, &device));
			OK(vnpu_vm_create(device, VNPU_VM_RESIDENT, &vm));
			OK(vnpu_queue_create(vm, VNPU_ENGINE_COMPUTE, VNPU_PRIORITY_NORMAL, 0,
					     &queue));
			tests[i].run();
			return 0;
		}
		wait(&status);
		printf("%sok %zu %s\n", status ? "not " : "", i + 1, tests[i].name);
		failed |= status;
	}
	return !!failed;
}
