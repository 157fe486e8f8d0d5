// SPDX-License-Identifier: GPL-2.0

//! The parts of a PCI function's set-up that the `kernel` crate lacks, or offers only as `unsafe`.
//!
//! Each is a managed resource, undone at unbind in the reverse of the order in which it was made.

use crate::{aperture::Aperture, bindings, dma::Domain, irq::Line, raw_device};
use core::ptr;
use kernel::{
    device::{Bound, Core},
    devres::{self, Devres},
    dma::{Device as _, DmaMask},
    error::to_result,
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

/// Enables the function, and makes its domain, for DMA of any length to the addresses in `mask`.
/// Fails with `EBUSY` if that has been done.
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
    // SAFETY: The range is the function's own BAR.
    Ok(Some(unsafe {
        Aperture::from_io(start.try_into()?, len.try_into()?)
    }))
}

/// Gives the function one MSI vector, which raises the line from an interrupt thread.
pub fn request_msi(pdev: &pci::Device<Bound>, name: &'static CStr) -> Result<Arc<Line>> {
    struct Vector {
        pdev: ARef<pci::Device>,
        line: Arc<Line>,
        irq: c_uint,
    }

    impl Drop for Vector {
        fn drop(&mut self) {
            // SAFETY: The interrupt was requested with this cookie, and the function is still bound.
            unsafe {
                bindings::free_irq(self.irq, Arc::as_ptr(&self.line).cast_mut().cast());
                bindings::pci_free_irq_vectors(raw(&self.pdev));
            }
        }
    }

    /// # Safety
    ///
    /// `line` must point to a live [`Line`].
    unsafe extern "C" fn thread(_irq: c_int, line: *mut c_void) -> bindings::irqreturn_t {
        // SAFETY: As the caller promises.
        unsafe { &*line.cast::<Line>() }.raise();
        bindings::irqreturn::IRQ_HANDLED
    }

    let line = Line::new()?;
    let vectors = pdev.alloc_irq_vectors(1, 1, pci::IrqTypes::default().with(pci::IrqType::Msi))?;
    let irq = kernel::irq::IrqRequest::from(vectors.index(0)?).irq();
    // SAFETY: The vector is ours, and `Vector` keeps `line` alive until it has freed the interrupt.
    to_result(unsafe {
        bindings::request_threaded_irq(
            irq,
            None,
            Some(thread),
            bindings::IRQF_ONESHOT as c_ulong,
            name.as_char_ptr(),
            Arc::as_ptr(&line).cast_mut().cast(),
        )
    })?;
    // `Vector` frees them from here on.
    core::mem::forget(vectors);
    let vector = Vector {
        pdev: pdev.into(),
        line: line.clone(),
        irq,
    };
    devres::register(pdev.as_ref(), vector, GFP_KERNEL)?;
    Ok(line)
}

struct Mastering(ARef<pci::Device>);

impl Mastering {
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
    /// Grants it. Do so after [`enable`], so that it ends before the mappings do.
    pub fn new(pdev: &pci::Device<Core<'_>>) -> Result<Self> {
        pdev.set_master();
        Ok(Self(Devres::new(pdev.as_ref(), Mastering(pdev.into()))?))
    }

    /// Withdraws it early.
    pub fn stop(&self) {
        self.0.try_access_with(Mastering::stop);
    }
}
