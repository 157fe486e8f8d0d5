// SPDX-License-Identifier: GPL-2.0
/* The tables behind hwmon.rs, which only hwmon's macros can write. */

#include <linux/device.h>
#include <linux/hwmon.h>
#include <linux/sysfs.h>

enum accel_sensor {
	ACCEL_TEMPERATURE,
	ACCEL_CRITICAL_TEMPERATURE,
	ACCEL_THROTTLING,
	ACCEL_POWER,
	ACCEL_FREQUENCY,
};

/* The start of a hwmon device's driver data. */
struct accel_sensors {
	long (*read)(const struct accel_sensors *sensors, enum accel_sensor sensor);
};

static long read_sensor(struct device *dev, enum accel_sensor sensor)
{
	const struct accel_sensors *sensors = dev_get_drvdata(dev);

	return sensors->read(sensors, sensor);
}

static int read_channel(struct device *dev, enum hwmon_sensor_types type, u32 attr, int channel,
			long *value)
{
	if (type == hwmon_power)
		*value = read_sensor(dev, ACCEL_POWER);
	else if (attr == hwmon_temp_crit)
		*value = read_sensor(dev, ACCEL_CRITICAL_TEMPERATURE);
	else if (attr == hwmon_temp_crit_alarm)
		*value = read_sensor(dev, ACCEL_THROTTLING);
	else
		*value = read_sensor(dev, ACCEL_TEMPERATURE);
	return 0;
}

static const struct hwmon_ops ops = { .visible = 0444, .read = read_channel };

static const struct hwmon_channel_info * const channels[] = {
	HWMON_CHANNEL_INFO(temp, HWMON_T_INPUT | HWMON_T_CRIT | HWMON_T_CRIT_ALARM),
	HWMON_CHANNEL_INFO(power, HWMON_P_INPUT),
	NULL
};

static const struct hwmon_chip_info chip = { .ops = &ops, .info = channels };

/* hwmon has no channel for a frequency. lm-sensors knows this name from amdgpu. */
static ssize_t freq1_input_show(struct device *dev, struct device_attribute *attr, char *page)
{
	return sysfs_emit(page, "%ld\n", read_sensor(dev, ACCEL_FREQUENCY));
}

static DEVICE_ATTR_RO(freq1_input);
static struct attribute *frequency_attrs[] = { &dev_attr_freq1_input.attr, NULL };
ATTRIBUTE_GROUPS(frequency);

struct device *accel_shim_hwmon_add(struct device *parent, const char *name,
				    struct accel_sensors *sensors)
{
	if (!IS_REACHABLE(CONFIG_HWMON))
		return NULL;
	return hwmon_device_register_with_info(parent, name, sensors, &chip, frequency_groups);
}

void accel_shim_hwmon_remove(struct device *dev)
{
	if (IS_REACHABLE(CONFIG_HWMON))
		hwmon_device_unregister(dev);
}
