// SPDX-License-Identifier: GPL-2.0
/* Inline functions behind pm.rs and pci/reset.rs. */

#include <linux/device.h>
#include <linux/pci.h>
#include <linux/pm_runtime.h>

int accel_shim_pm_runtime_resume_and_get(struct device *dev)
{
	return pm_runtime_resume_and_get(dev);
}

int accel_shim_pm_runtime_resume(struct device *dev)
{
	return pm_runtime_resume(dev);
}

void accel_shim_pm_runtime_get_noresume(struct device *dev)
{
	pm_runtime_get_noresume(dev);
}

void accel_shim_pm_runtime_put_noidle(struct device *dev)
{
	pm_runtime_put_noidle(dev);
}

void accel_shim_pm_runtime_put_autosuspend(struct device *dev)
{
	pm_runtime_put_autosuspend(dev);
}

int accel_shim_pm_runtime_set_active(struct device *dev)
{
	return pm_runtime_set_active(dev);
}

void accel_shim_pm_runtime_disable(struct device *dev)
{
	pm_runtime_disable(dev);
}

int accel_shim_pm_runtime_autosuspend_delay(struct device *dev)
{
#ifdef CONFIG_PM
	return READ_ONCE(dev->power.autosuspend_delay);
#else
	return -1;
#endif
}

void accel_shim_pm_runtime_use_autosuspend(struct device *dev)
{
	pm_runtime_use_autosuspend(dev);
}

void accel_shim_pm_runtime_dont_use_autosuspend(struct device *dev)
{
	pm_runtime_dont_use_autosuspend(dev);
}

void accel_shim_dev_pm_forbid_direct_complete(struct device *dev)
{
	dev_pm_set_driver_flags(dev, DPM_FLAG_NO_DIRECT_COMPLETE);
}

void *accel_shim_devres_alloc(dr_release_t release, size_t size)
{
	return devres_alloc(release, size, GFP_KERNEL);
}

void accel_shim_pci_restore_all_but_mastering(struct pci_dev *pdev)
{
	pdev->saved_config_space[PCI_COMMAND / 4] &= ~PCI_COMMAND_MASTER;
	pci_restore_state(pdev);
}
