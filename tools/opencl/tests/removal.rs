// SPDX-License-Identifier: MIT

//! Takes the device away from a context. This is a program of its own, since a device that anyone
//! still has open comes back with another number.

#[macro_use]
#[path = "device/support.rs"]
#[allow(dead_code)]
mod support;

#[path = "../../libvnpu/tests/device/child.rs"]
mod child;

use std::fs;

use support::*;

#[test]
#[ignore = "needs a device"]
fn a_buffer_cannot_be_read_or_mapped_once_its_device_is_gone() {
    let node = libvnpu::nodes().unwrap().remove(0);
    let link = format!("/sys/class/accel/accel{}/device/driver", node.index);
    let driver = fs::canonicalize(link).unwrap();
    let succeeded = child::succeeds_in_child(|| {
        let bench = Bench::new();
        let (buffer, mut value) = (bench.buffer(&[7u32]), [0u32]);
        let (reader, mapper) = (bench.new_queue(0, 0), bench.new_queue(0, 0));
        fs::write(driver.join("unbind"), &node.parent).unwrap();

        let to = output(&mut value);
        let read = enqueue!(clEnqueueReadBuffer(reader, buffer, CL_TRUE, 0, 4, to), &[]);
        let mapped = make!(clEnqueueMapBuffer(
            mapper,
            buffer,
            CL_TRUE,
            CL_MAP_READ,
            0,
            4,
            0,
            null(),
            null_mut()
        ));
        assert_eq!([read, mapped], [Err(CL_OUT_OF_RESOURCES); 2]);
        assert!(REPORTS.lock().unwrap()[0].contains("the device is gone"));
    });
    fs::write(driver.join("bind"), &node.parent).unwrap();
    assert!(succeeded);
}
