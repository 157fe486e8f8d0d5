// SPDX-License-Identifier: GPL-2.0
/* Macros, and functions that some configurations inline, behind drm.rs, task.rs and work.rs. */

#include <drm/drm_device.h>
#include <drm/drm_file.h>
#include <linux/debugfs.h>
#include <linux/devcoredump.h>
#include <linux/device.h>
#include <linux/sched.h>
#include <linux/workqueue.h>

void accel_shim_dev_coredump_forget(struct device *dev)
{
	dev_coredump_put(dev);
}

void accel_shim_dev_coredump_replace(struct device *dev, void *data, size_t size)
{
	dev_coredump_put(dev);
	dev_coredumpv(dev, data, size, GFP_KERNEL);
}

void accel_shim_debugfs_create_file_with_aux(const char *name, umode_t mode, struct dentry *parent,
					     void *data, const void *aux,
					     const struct file_operations *fops)
{
	debugfs_create_file_aux(name, mode, parent, data, (void *)aux, fops);
}

const void *accel_shim_debugfs_get_aux(const struct file *file)
{
	return debugfs_get_aux(file);
}

int accel_shim_device_create_read_only_file(struct device *dev, struct device_attribute *attr,
					    const char *name,
					    ssize_t (*show)(struct device *dev,
							    struct device_attribute *attr,
							    char *page))
{
	sysfs_attr_init(&attr->attr);
	attr->attr.name = name;
	attr->attr.mode = 0444;
	attr->show = show;
	return device_create_file(dev, attr);
}

void accel_shim_drm_visit_files(struct drm_device *dev, void *data,
				void (*visit)(struct drm_file *file, void *data))
{
	struct drm_file *file;

	guard(mutex)(&dev->filelist_mutex);
	list_for_each_entry_reverse(file, &dev->filelist, lhead)
		visit(file, data);
}

void accel_shim_current_name(char *name, size_t size)
{
	sized_strscpy_pad(name, current->comm, min(size, sizeof(current->comm)));
}

struct workqueue_struct *accel_shim_workqueue_create(const char *name, bool signalling)
{
	if (signalling)
		return alloc_workqueue("%s-signal", WQ_UNBOUND | WQ_MEM_RECLAIM | WQ_HIGHPRI, 0, name);
	return alloc_workqueue("%s", WQ_UNBOUND, WQ_MAX_ACTIVE, name);
}
