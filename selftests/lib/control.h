/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What root can do to the first device from outside: debugfs, sysfs, and requests to the host.
 *
 * A program that uses these ends with CONTROL_TEST_MAIN, and each of its tests starts with
 * use_chip(). So one test's failure cannot spoil the next, and the chip is replaced only when it
 * has to change.
 */
#ifndef VNPU_SELFTESTS_CONTROL_H
#define VNPU_SELFTESTS_CONTROL_H

#include "system.h"

#define CONTROL_TEST_MAIN				\
	int main(int argc, char **argv)			\
	{						\
		take_control();				\
		exit(test_harness_run(argc, argv));	\
	}

/* Notes how the device is set, and puts it back so when the program ends. */
void take_control(void);

/*
 * Provides a working chip with nothing injected and the driver's settings as they were found.
 * @settings, such as "preempt=packet", are added to the guest's own. On PCI they need "vnpu vm".
 */
void use_chip(const char *settings);
/* Unloads the module and loads it again, with a new chip. */
void reload(const char *settings);
/* Runs "vnpu vm-control @request". */
void ask_host(const char *request);

bool is_pci(void);
/* NULL if the device can go through a system suspend. */
const char *why_no_suspend(void);
/* The path of @name in the sysfs folder of the device's parent. It lasts until the next call. */
const char *parent_path(const char *name);
void unbind_driver(void);
int try_bind_driver(void);
void bind_driver(void);

/* The path of one of the device's files in debugfs. It lasts until the next call. */
const char *debugfs_path(const char *name);
void set_knob(const char *name, __u64 value);
__printf(1, 2) void inject(const char *format, ...);

/* With this quantum, nothing yields to an equal and no priority gets its share during a test. */
#define ENDLESS_QUANTUM_US 10000000

#endif
