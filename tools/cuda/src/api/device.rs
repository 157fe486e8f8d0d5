// SPDX-License-Identifier: MIT

//! Finding, describing and choosing devices.

use super::call::{offer, put, put_string, put_with, Out};
use crate::context::CURRENT;
use crate::handle::Handle;
use crate::stream::PRIORITIES;
use crate::{attribute, device, Error};

entries! {
    fn cuDeviceGetCount | cudaGetDeviceCount(call, count: Out<i32>) {
        let devices = call.check_initialised().and_then(|()| device::all());
        put(count, devices.map_or(0, |all| all.len() as i32))?;
        devices.map(drop)
    }

    fn cuDeviceGet(call, device: Out<i32>, ordinal: i32) {
        put_with(device, || call.device(ordinal).map(|_| ordinal))
    }

    fn cuDeviceGetName(call, name: *mut u8, room: i32, ordinal: i32) {
        // SAFETY: By the contract.
        unsafe { put_string(name, room, &call.device(ordinal)?.name()) }
    }

    fn cuDeviceGetUuid | cuDeviceGetUuid_v2(call, uuid: Out<[u8; 16]>, ordinal: i32) {
        put(uuid, call.device(ordinal)?.uuid())
    }

    fn cuDeviceTotalMem_v2(call, bytes: Out<usize>, ordinal: i32) {
        put(bytes, call.device(ordinal)?.memory_bytes)
    }

    // The parts of `cudaDeviceProp` that are no attributes. The header fills in the rest.
    fn __vnpuDescribeDevice(call, name: *mut u8, room: i32, uuid: Out<[u8; 16]>, bytes: Out<usize>, ordinal: i32) {
        let device = call.device(ordinal)?;
        put(uuid, device.uuid())?;
        put(bytes, device.memory_bytes)?;
        // SAFETY: By the contract.
        unsafe { put_string(name, room, &device.name()) }
    }

    fn cuDeviceGetPCIBusId | cudaDeviceGetPCIBusId(call, text: *mut u8, room: i32, ordinal: i32) {
        let [domain, bus, slot] = call.device(ordinal)?.pci_address();
        // SAFETY: By the contract.
        unsafe { put_string(text, room, &format!("{domain:04x}:{bus:02x}:{slot:02x}.0")) }
    }

    fn cuDeviceGetAttribute | cudaDeviceGetAttribute(call, value: Out<i32>, code: i32, ordinal: i32) {
        put(value, attribute::value(call.device(ordinal)?, code)?)
    }

    fn cuDeviceComputeCapability(call, major: Out<i32>, minor: Out<i32>, ordinal: i32) {
        call.device(ordinal)?;
        put(major, attribute::CAPABILITY[0]).and(put(minor, attribute::CAPABILITY[1]))
    }

    fn cudaSetDevice(call, ordinal: i32) {
        let primary = &call.device(ordinal)?.primary;
        CURRENT.set(primary.handle);
        // A context that has failed can still be chosen, so that it can be reset.
        primary.active().map_or_else(|| primary.activate(), Ok).map(drop)
    }

    fn cuCtxGetDevice | cudaGetDevice(call, ordinal: Out<i32>) {
        put(ordinal, call.slot()?.ordinal)
    }

    fn cuCtxGetStreamPriorityRange | cudaDeviceGetStreamPriorityRange(call, least: Out<i32>, greatest: Out<i32>) {
        call.slot()?;
        offer(least, PRIORITIES[0]);
        offer(greatest, PRIORITIES[1]);
        Ok(())
    }

    fn cuDeviceCanAccessPeer | cudaDeviceCanAccessPeer(call, can: Out<i32>, own: i32, peer: i32) {
        call.device(own).and(call.device(peer))?;
        put(can, 0)
    }

    fn cudaDeviceEnablePeerAccess(call, peer: i32, _flags: u32) {
        call.device(peer).and(Err(Error::PeerAccessUnsupported))
    }

    fn cuCtxEnablePeerAccess(call, _peer: Handle, _flags: u32) {
        call.slot().and(Err(Error::PeerAccessUnsupported))
    }

    fn cuCtxDisablePeerAccess | cudaDeviceDisablePeerAccess(call) {
        call.slot().and(Err(Error::PeerAccessNotEnabled))
    }
}
