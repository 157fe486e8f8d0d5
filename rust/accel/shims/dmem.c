// SPDX-License-Identifier: GPL-2.0
/* The functions behind dmem.rs, which are inline in a kernel that lacks the controller. */

#include <linux/cgroup_dmem.h>
#include <linux/device.h>

struct dmem_cgroup_region *accel_shim_dmem_register(const struct dmem_cgroup_init *init,
						    struct device *dev, const char *name)
{
	return dmem_cgroup_register_region(init, "drm/%s/%s", dev_name(dev), name);
}

void accel_shim_dmem_unregister(struct dmem_cgroup_region *region)
{
	dmem_cgroup_unregister_region(region);
}

int accel_shim_dmem_try_charge(struct dmem_cgroup_region *region, u64 size,
			       struct dmem_cgroup_pool_state **pool,
			       struct dmem_cgroup_pool_state **limit)
{
	return dmem_cgroup_try_charge(region, size, pool, limit);
}

void accel_shim_dmem_uncharge(struct dmem_cgroup_pool_state *pool, u64 size)
{
	dmem_cgroup_uncharge(pool, size);
}

void accel_shim_dmem_put(struct dmem_cgroup_pool_state *pool)
{
	dmem_cgroup_pool_state_put(pool);
}

bool accel_shim_dmem_may_evict(struct dmem_cgroup_pool_state *limit,
			       struct dmem_cgroup_pool_state *pool, bool ignore_low, bool *hit_low)
{
	return dmem_cgroup_state_evict_valuable(limit, pool, ignore_low, hit_low);
}
