/* SPDX-License-Identifier: GPL-2.0 */
/* Counts the kernel's trace events, to see work that leaves no other sign. */
#ifndef VNPU_SELFTESTS_EVENTS_H
#define VNPU_SELFTESTS_EVENTS_H

#include "system.h"

/* Starts to record @event, such as "dma/dma_map_sg", wherever @filter holds. */
void watch_event(const char *event, const char *filter);
/* How often the event called @name, such as "dma_map_sg", has been recorded. */
int count_events(const char *name);
/* Stops recording, and forgets what was recorded. */
void unwatch_events(void);

#endif
