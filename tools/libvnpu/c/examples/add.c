// SPDX-License-Identifier: MIT
/*
 * Adds 10 to each of four numbers on the device.
 *
 *   cc add.c $(pkg-config --cflags --libs vnpu) -o add && vnpu vm -- ./add
 */
#include <stdio.h>
#include <stdlib.h>
#include <vnpu.h>

static void check(int status)
{
	if (status != VNPU_OK) {
		fprintf(stderr, "%s\n", vnpu_error_message());
		exit(1);
	}
}

int main(void)
{
	float numbers[4] = { 1, 2, 3, 4 };
	struct vnpu_device *device;
	struct vnpu_buffer *buffer;
	struct vnpu_queue *queue;
	struct vnpu_list *list;
	struct vnpu_vm *vm;

	check(vnpu_device_open(NULL, &device));
	check(vnpu_vm_create(device, VNPU_VM_RESIDENT, &vm));
	check(vnpu_queue_create(vm, VNPU_ENGINE_COMPUTE, VNPU_PRIORITY_NORMAL, 0, &queue));
	check(vnpu_buffer_create(vm, sizeof(numbers), 0, &buffer));
	check(vnpu_buffer_write(buffer, 0, numbers, sizeof(numbers)));

	const struct vnpu_tensor vector = {
		.address = vnpu_buffer_address(buffer),
		.strides = { 0, 0, 0, 0, 0, 1 },
		.ty = VNPU_TYPE_F32,
		.place = VNPU_PLACE_MEMORY,
	};
	const struct vnpu_binary add = {
		.header = VNPU_BINARY_HEADER,
		.shape = { 1, 1, 1, 1, 1, 4 },
		.dst = vector,
		.a = vector,
		.b = { .address = 10, .ty = VNPU_TYPE_I32, .place = VNPU_PLACE_IMMEDIATE },
		.op = VNPU_BINARY_OP_ADD,
	};

	check(vnpu_list_record(vm, &add, sizeof(add), 0, &list));
	check(vnpu_queue_submit(queue, list, NULL, 0, NULL));
	check(vnpu_queue_finish(queue));
	check(vnpu_buffer_read(buffer, 0, numbers, sizeof(numbers)));
	printf("%g %g %g %g\n", numbers[0], numbers[1], numbers[2], numbers[3]);

	vnpu_list_release(list);
	vnpu_buffer_release(buffer);
	vnpu_queue_release(queue);
	vnpu_vm_release(vm);
	vnpu_device_release(device);
	return 0;
}
