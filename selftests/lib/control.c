// SPDX-License-Identifier: GPL-2.0
/* What root can do to the first device from outside: debugfs, sysfs, and requests to the host. */

#include <glob.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <sys/mman.h>

#include "control.h"
#include "vnpu.h"

#define AUTOSUSPEND_DELAY "power/autosuspend_delay_ms"

static const char * const knobs[] = {
	"timeout_ms", "preempt_timeout_ms", "quantum_us", "hang_limit",
};

#define KNOBS (sizeof(knobs) / sizeof(*knobs))

/* Shared by the program and all its tests, which are its children. */
static struct {
	char bus[16];
	char parent[64];
	char settings[128];
	__u64 knobs[KNOBS];
	__u64 autosuspend_delay;
} *state;

static void find_parent(void)
{
	glob_t found;

	if (glob("/sys/bus/*/drivers/vnpu/*/accel", 0, NULL, &found))
		die("no device is bound to the vnpu driver; load the module");
	MUST(sscanf(found.gl_pathv[0], "/sys/bus/%15[^/]/drivers/vnpu/%63[^/]",
		    state->bus, state->parent) == 2);
	globfree(&found);
}

static void restore(void)
{
	use_chip("");
}

void take_control(void)
{
	state = mmap(NULL, sizeof(*state), PROT_READ | PROT_WRITE,
		     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	MUST(state != MAP_FAILED);
	find_parent();
	for (int i = 0; i < KNOBS; i++)
		state->knobs[i] = read_number(debugfs_path(knobs[i]));
	state->autosuspend_delay = read_number(parent_path(AUTOSUSPEND_DELAY));
	atexit(restore);
}

static bool is_working(void)
{
	struct drm_vnpu_statistics statistics;
	struct drm_vnpu_query args = {
		DRM_VNPU_QUERY_STATISTICS, sizeof(statistics), to_user_pointer(&statistics),
	};
	int fd = try_open_device(0);
	bool works = fd >= 0 && !try_ioctl(fd, DRM_IOCTL_VNPU_QUERY, &args) && !statistics.wedged;

	close(fd);
	return works;
}

static int tell_driver(const char *request)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "/sys/bus/%s/drivers/vnpu/%s", state->bus, request);
	return write_text(path, "%s", state->parent);
}

/* Sets the module's parameters that are in @words, or with @clear gives them their defaults. */
static void set_parameters(const char *words, bool clear)
{
	char path[PATH_MAX], key[32], value[32];
	int length;

	for (; sscanf(words, " %31[^=]=%31s%n", key, value, &length) == 2; words += length) {
		snprintf(path, sizeof(path), "/sys/module/vnpu/parameters/%s", key);
		/* Those that are not the chip's have no file. */
		if (!access(path, F_OK))
			MUST(write_text(path, "%s\n", clear ? "" : value) == 0);
	}
}

/* Under emulation this takes a fraction of the time of a reload. */
static void replace_chip(const char *settings)
{
	if (is_pci()) {
		MUST(run_command("exec vnpu vm-control replace %s", settings));
	} else {
		set_parameters(state->settings, true);
		set_parameters(getenv("VNPU_MODULE_PARAMS") ?: "", false);
		set_parameters(settings, false);
		/* A test that failed may have left it unbound. */
		tell_driver("unbind");
		bind_driver();
	}
	snprintf(state->settings, sizeof(state->settings), "%s", settings);
}

void use_chip(const char *settings)
{
	if (access("/sys/module/vnpu", F_OK))
		reload(settings);
	else if (strcmp(settings, state->settings) || !is_working())
		replace_chip(settings);
	inject("clear");
	for (int i = 0; i < KNOBS; i++)
		set_knob(knobs[i], state->knobs[i]);
	MUST(write_text(parent_path(AUTOSUSPEND_DELAY), "%llu", state->autosuspend_delay) == 0);
}

void reload(const char *settings)
{
	snprintf(state->settings, sizeof(state->settings), "%s", settings);
	MUST(run_command("vnpu vm-control %s %s", __func__, settings));
	find_parent();
}

void ask_host(const char *request)
{
	MUST(run_command("vnpu vm-control %s", request));
}

bool is_pci(void)
{
	return !strcmp(state->bus, "pci");
}

const char *why_no_suspend(void)
{
	if (access("/sys/power/mem_sleep", F_OK))
		return "the kernel cannot suspend";
	if (!access(parent_path("iommu_group"), F_OK))
		return "the emulated IOMMU loses its mappings in a suspend";
	return NULL;
}

const char *parent_path(const char *name)
{
	static char path[PATH_MAX];

	snprintf(path, sizeof(path), "/sys/bus/%s/devices/%s/%s", state->bus, state->parent, name);
	return path;
}

void unbind_driver(void)
{
	MUST(tell_driver("unbind") == 0);
}

int try_bind_driver(void)
{
	return tell_driver("bind");
}

void bind_driver(void)
{
	MUST(try_bind_driver() == 0);
}

const char *debugfs_path(const char *name)
{
	static char path[PATH_MAX];

	snprintf(path, sizeof(path), "/sys/kernel/debug/accel/%s/%s", state->parent, name);
	return path;
}

void set_knob(const char *name, __u64 value)
{
	MUST(write_text(debugfs_path(name), "%llu\n", value) == 0);
}

void inject(const char *format, ...)
{
	va_list arguments;
	char rule[128];

	va_start(arguments, format);
	vsnprintf(rule, sizeof(rule), format, arguments);
	va_end(arguments);
	MUST(write_text(debugfs_path("inject"), "%s\n", rule) == 0);
}
