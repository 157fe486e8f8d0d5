// SPDX-License-Identifier: GPL-2.0
/* The SplitMix64 generator. */

#include "stress.h"

static __thread __u64 state;

void seed_random(__u64 seed)
{
	state = seed;
}

__u64 random_word(void)
{
	__u64 word = state += 0x9e3779b97f4a7c15ULL;

	word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9ULL;
	word = (word ^ word >> 27) * 0x94d049bb133111ebULL;
	return word ^ word >> 31;
}
