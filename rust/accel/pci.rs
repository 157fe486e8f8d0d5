// SPDX-License-Identifier: GPL-2.0

//! The parts of a PCI function's set-up that the `kernel` crate lacks, or offers only as `unsafe`.
//!
//! Each is a managed resource, undone at unbind in the reverse of the order in which it was made.
//!
//! # Examples
//!
//! The start of a probe:
//!
//! ```
//! use accel::{dma::Domain, irq::Line, pci::BusMaster};
//! use kernel::{device::Core, dma::DmaMask, pci, sync::Arc};
//!
//! fn probe(pdev: &pci::Device<Core<'_>>) -> Result<(Arc<Domain>, BusMaster, Arc<Line>)> {
//!     let dma = accel::pci::enable(pdev, DmaMask::new::<64>())?;
//!     let master = BusMaster::new(pdev)?;
//!     // Reset the device here.
//!     master.start();
//!     Ok((dma, master, accel::pci::request_msi(pdev, c"mine")?))
//! }
//! ```

mod reset;

pub use reset::WithReset;

use crate::{aperture::Aperture, bindings, dma::Domain, irq::Line, raw_device};
use core::ptr;
use kernel::{
    device::{Bound, Core},
    devres::{self, Devres},
    dma::{Device as _, DmaMask},
    error::to_result,
    irq::{Flags, IrqReturn, ThreadedHandler, ThreadedRegistration},
    pci,
    prelude::*,
    sync::{aref::ARef, Arc},
};

fn raw(pdev: &pci::Device) -> *mut bindings::pci_dev {
    // `pci::Device` is a transparent wrapper of an `Opaque<bindings::pci_dev>`.
    ptr::from_ref(pdev).cast_mut().cast()
}

/// A vendor for which `pci::Vendor` has no constant.
pub const fn vendor(id: u16) -> pci::Vendor {
    // SAFETY: `Vendor` is a transparent wrapper of a `u16`, with no invariant.
    unsafe { core::mem::transmute::<u16, pci::Vendor>(id) }
}

/// Enables the function, and returns its DMA domain, which hands out bus addresses within `mask`.
/// Fails with `EBUSY` if it has been called before in this binding.
pub fn enable(pdev: &pci::Device<Core<'_>>, mask: DmaMask) -> Result<Arc<Domain>> {
    // SAFETY: `pdev` is valid.
    if unsafe { bindings::pci_is_managed(raw(pdev)) } {
        return Err(EBUSY);
    }
    // SAFETY: `pdev` is valid.
    to_result(unsafe { bindings::pcim_enable_device(raw(pdev)) })?;
    // SAFETY: Only bus callbacks have a `Core` device, and no two of them run at once. This
    // binding has no domain yet through which another thread could be mapping memory.
    unsafe {
        pdev.dma_set_max_seg_size(u32::MAX);
        pdev.dma_set_mask_and_coherent(mask)?;
    }
    // SAFETY: `pdev` is valid. The recovery from a PCIe error restores what this saves.
    to_result(unsafe { bindings::pci_save_state(raw(pdev)) })?;
    Domain::new(pdev.as_ref())
}

/// Claims the memory in `bar` for write-combined mappings. `None` if the function has no such BAR.
pub fn aperture(
    pdev: &pci::Device<Bound>,
    bar: u32,
    name: &'static CStr,
) -> Result<Option<Aperture>> {
    let (start, len) = (pdev.resource_start(bar)?, pdev.resource_len(bar)?);
    if len == 0 {
        return Ok(None);
    }
    let dev = raw_device(pdev.as_ref());
    // SAFETY: `pdev` is bound, `bar` was checked above, and `name` is static.
    unsafe {
        to_result(bindings::pcim_request_region(
            raw(pdev),
            bar.try_into()?,
            name.as_char_ptr(),
        ))?;
        to_result(bindings::devm_arch_io_reserve_memtype_wc(dev, start, len))?;
    }
    let (start, len) = (start.try_into()?, len.try_into()?);
    // SAFETY: The range is the function's own BAR, which it has claimed for this binding.
    unsafe { Aperture::from_io(pdev.as_ref(), start, len) }.map(Some)
}

/// Raises a [`Line`] from the interrupt's thread.
struct Raise(Arc<Line>);

impl ThreadedHandler for Raise {
    fn handle_threaded(&self) -> IrqReturn {
        self.0.raise();
        IrqReturn::Handled
    }
}

/// Gives the function one MSI vector, which raises the returned line from an interrupt thread.
pub fn request_msi(pdev: &pci::Device<Bound>, name: &'static CStr) -> Result<Arc<Line>> {
    /// The lifetimes really end with the binding. The handler borrows the vectors, so it is
    /// declared, and dropped, first.
    struct Msi {
        _handler: Pin<KBox<ThreadedRegistration<'static, Raise>>>,
        _vectors: Arc<pci::IrqVectorRegistration<'static>>,
    }

    // SAFETY: Only `Msi` keeps what borrows from this. As a managed resource, it is dropped before
    // the function is unbound.
    let pdev: &'static pci::Device<Bound> = unsafe { &*ptr::from_ref(pdev) };
    let vectors = pdev.alloc_irq_vectors(1, 1, pci::IrqTypes::default().with(pci::IrqType::Msi))?;
    let vectors = Arc::new(vectors, GFP_KERNEL)?;
    // SAFETY: Only the handler keeps what borrows from this, and it is dropped before `vectors`.
    let request = unsafe { &*Arc::as_ptr(&vectors) }.index(0)?.into();

    let line = Line::new()?;
    let raise = Ok(Raise(line.clone()));
    // SAFETY: The registration is not leaked: an error below drops it, and otherwise the unbind
    // does.
    let handler = unsafe { ThreadedRegistration::new(request, Flags::ONESHOT, name, raise) };
    let msi = Msi {
        _handler: KBox::pin_init(handler, GFP_KERNEL)?,
        _vectors: vectors,
    };
    devres::register(pdev.as_ref(), msi, GFP_KERNEL)?;
    Ok(line)
}

struct Mastering(ARef<pci::Device>);

impl Mastering {
    fn start(&self) {
        // SAFETY: The function is valid. This does not sleep.
        unsafe { bindings::pci_set_master(raw(&self.0)) };
    }

    fn stop(&self) {
        // SAFETY: The function is valid. This does not sleep.
        unsafe { bindings::pci_clear_master(raw(&self.0)) };
    }
}

impl Drop for Mastering {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A function's permission to reach memory, which ends at unbind.
pub struct BusMaster(Devres<Mastering>);

impl BusMaster {
    /// Takes charge of bus mastering, and turns it off. Call this after [`enable`], so that an
    /// unbind turns it off before it removes the DMA mappings.
    pub fn new(pdev: &pci::Device<Core<'_>>) -> Result<Self> {
        let mastering = Mastering(pdev.into());
        mastering.stop();
        Ok(Self(Devres::new(pdev.as_ref(), mastering)?))
    }

    /// Turns bus mastering on. Reset the device first, so that it has no stale address to use.
    pub fn start(&self) {
        self.0.try_access_with(Mastering::start);
    }

    /// Turns bus mastering off before the unbind, to cut off a device that cannot be stopped.
    pub fn stop(&self) {
        self.0.try_access_with(Mastering::stop);
    }
}
