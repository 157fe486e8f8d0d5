// SPDX-License-Identifier: GPL-2.0

//! The mapper for real buses, on the streaming DMA API.

use super::{Access, Attachment, Mapped, Mapper, Segment};
use crate::{bindings, raw_device};
use kernel::{
    device::Device,
    dma::DataDirection,
    error::{from_err_ptr, to_result},
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    scatterlist::SGTable,
    sync::aref::ARef,
};

/// Makes a mapping fail where it would need a bounce buffer or cache maintenance. The CPU and the
/// device use the memory at the same time, with no `dma_sync_*()` calls between them.
const ATTRS: c_ulong = bindings::DMA_ATTR_COHERENT_ONLY;

/// The longest run of whole pages that a scatterlist entry can describe.
const MAX_SEGMENT: u32 = u32::MAX - (PAGE_SIZE as u32 - 1);

pub(super) struct Streaming(ARef<Device>);

impl Streaming {
    pub(super) fn new(dev: &Device) -> Self {
        Self(dev.into())
    }
}

fn direction(access: Access) -> bindings::dma_data_direction {
    match access {
        Access::ReadOnly => DataDirection::ToDevice,
        Access::ReadWrite => DataDirection::Bidirectional,
    }
    .into()
}

/// Lists the bus addresses in `table`, joining neighbours.
fn segments(table: &SGTable) -> Result<KVVec<Segment>> {
    let mut segments = KVVec::<Segment>::new();
    let mut offset = 0usize;
    for entry in table.iter() {
        let (address, len) = (entry.dma_address(), usize::try_from(entry.dma_len())?);
        // A device's page tables map whole pages, so a part of a page would expose the rest of it.
        if (address as usize | len) % PAGE_SIZE != 0 {
            return Err(EINVAL);
        }
        match segments.last_mut() {
            Some(last) if address.checked_sub(last.address) == Some(last.len as u64) => {
                last.len = last.len.saturating_add(len)
            }
            _ => segments.push(
                Segment {
                    offset,
                    address,
                    len,
                },
                GFP_KERNEL_ACCOUNT,
            )?,
        }
        offset = offset.checked_add(len).ok_or(EINVAL)?;
    }
    Ok(segments)
}

/// # Invariants
///
/// `table` is zeroed or allocated, and is mapped for the device in `mapped_for`, which is bound.
struct MappedPages {
    table: bindings::sg_table,
    direction: bindings::dma_data_direction,
    mapped_for: Option<ARef<Device>>,
}

// SAFETY: A table can be unmapped and freed by any thread.
unsafe impl Send for MappedPages {}

impl Drop for MappedPages {
    fn drop(&mut self) {
        if let Some(dev) = &self.mapped_for {
            let (list, count) = (self.table.sgl, self.table.orig_nents as c_int);
            // SAFETY: By the invariants, the table is mapped for `dev`, with these arguments.
            unsafe {
                bindings::dma_unmap_sg_attrs(raw_device(dev), list, count, self.direction, ATTRS)
            };
        }
        // SAFETY: The table is zeroed or allocated, and no longer mapped.
        unsafe { bindings::sg_free_table(&mut self.table) };
    }
}

/// # Invariants
///
/// `table` came from mapping `attachment`, which is alive, in `direction`.
struct MappedImport {
    attachment: *mut bindings::dma_buf_attachment,
    table: *mut bindings::sg_table,
    direction: bindings::dma_data_direction,
}

// SAFETY: An attachment can be unmapped by any thread.
unsafe impl Send for MappedImport {}

impl Drop for MappedImport {
    fn drop(&mut self) {
        // SAFETY: By the invariants.
        unsafe {
            bindings::dma_buf_unmap_attachment_unlocked(self.attachment, self.table, self.direction)
        };
    }
}

impl Mapper for Streaming {
    unsafe fn map_pages(&self, pages: &[*mut bindings::page], access: Access) -> Result<Mapped> {
        let mut mapped = KBox::new(
            MappedPages {
                table: bindings::sg_table::default(),
                direction: direction(access),
                mapped_for: None,
            },
            GFP_KERNEL_ACCOUNT,
        )?;
        let count = u32::try_from(pages.len())?;
        let mut table = bindings::sg_table::default();
        // SAFETY: `pages` holds `count` valid pages, and the function only reads the array.
        to_result(unsafe {
            bindings::sg_alloc_table_from_pages_segment(
                &mut table,
                pages.as_ptr().cast_mut(),
                count,
                0,
                pages.len() << PAGE_SHIFT,
                MAX_SEGMENT,
                bindings::GFP_KERNEL_ACCOUNT,
            )
        })?;
        mapped.table = table;

        let (dev, direction) = (raw_device(&self.0), mapped.direction);
        // SAFETY: The table is allocated, and the caller keeps the device bound and the pages
        // alive until `mapped` is dropped.
        to_result(unsafe { bindings::dma_map_sgtable(dev, &mut mapped.table, direction, ATTRS) })?;
        mapped.mapped_for = Some(self.0.clone());

        Ok(Mapped {
            // SAFETY: The table is mapped, and nothing else uses it during the call.
            segments: segments(unsafe { SGTable::from_raw(&mut mapped.table) })?,
            unmap: mapped,
        })
    }

    unsafe fn map_import(&self, attachment: &Attachment) -> Result<Mapped> {
        let (attachment, direction) = (attachment.as_raw(), direction(Access::ReadWrite));
        // SAFETY: The attachment is valid and its device bound.
        let table = from_err_ptr(unsafe {
            bindings::dma_buf_map_attachment_unlocked(attachment, direction)
        })?;
        // INVARIANT: The caller keeps the attachment alive until this is dropped.
        let mapped = MappedImport {
            attachment,
            table,
            direction,
        };
        Ok(Mapped {
            // SAFETY: The table stays mapped and unchanged until `mapped` is dropped.
            segments: segments(unsafe { SGTable::from_raw(table) })?,
            unmap: KBox::new(mapped, GFP_KERNEL_ACCOUNT)?,
        })
    }
}
