// SPDX-License-Identifier: MIT

//! The three ways to move data to and from local memory, and how much of a transfer compute hides.

use std::fs::{self, File};
use std::hint::black_box;

use anyhow::Result;
use libvnpu::Event;

use crate::figure::{interleave, time, Figure};
use crate::work::{client, product, LOCAL};

const SIZE: usize = 64 << 20;

pub fn ways() -> Result<Vec<Figure>> {
    const PATH: &str = "/dev/shm/vnpu-bench";
    let vm = client()?.vm().clone();
    let (transfers, local, pinned) = (vm.transfers()?, vm.allocate(SIZE, LOCAL)?, vm.pinned(SIZE)?);
    let data = vec![1u8; SIZE];
    let [mut copied, mut staged, mut mapped] = [(); 3].map(|()| data.clone());
    fs::write(PATH, &data)?;
    let file = File::open(PATH)?;
    fs::remove_file(PATH)?;

    let seconds = interleave(
        7,
        [
            &mut || {
                black_box(&mut copied).copy_from_slice(&data);
                Ok(())
            },
            &mut || Ok(transfers.upload(&local, 0, &data, &[])?.wait()?),
            &mut || {
                Ok(transfers
                    .copy((&local, 0), (&pinned, 0), SIZE, &[])?
                    .wait()?)
            },
            &mut || Ok(local.read_file(0, &file, 0, SIZE)?),
            &mut || Ok(transfers.download(&local, 0, &mut staged, &[])?),
            &mut || {
                Ok(transfers
                    .copy((&pinned, 0), (&local, 0), SIZE, &[])?
                    .wait()?)
            },
            &mut || Ok(local.read(0, &mut mapped)?),
        ],
    )?;
    let [memcpy, rates @ ..] = seconds.map(|seconds| SIZE as f64 / seconds / 1e9);
    let ways = [
        "Upload 64 MiB from pageable memory, staged",
        "Upload 64 MiB from pinned memory, by DMA",
        "Upload 64 MiB from a file, into the mapping",
        "Download 64 MiB to pageable memory, staged",
        "Download 64 MiB to pinned memory, by DMA",
        "Download 64 MiB from the mapping",
    ];
    let figure = |(way, rate)| Figure::new(way, rate, "GB/s").beside("the guest's memcpy", memcpy);
    Ok(ways.into_iter().zip(rates).map(figure).collect())
}

pub fn overlap() -> Result<Vec<Figure>> {
    const PRODUCTS: usize = 8;
    let queue = client()?;
    let (vm, list) = (queue.vm(), product(&queue, 1024, 1)?);
    let (transfers, local, pinned) = (vm.transfers()?, vm.allocate(SIZE, LOCAL)?, vm.pinned(SIZE)?);
    let compute = || queue.submit_all(&[&list; PRODUCTS], &[]);
    let upload = |times: usize| -> libvnpu::Result<Event> {
        let once = || transfers.copy((&local, 0), (&pinned, 0), SIZE, &[]);
        (1..times).try_fold(once()?, |_, _| once())
    };
    // Sides of about equal length are the hardest case.
    compute()?.wait().and(upload(1)?.wait())?;
    let times = (time(|| compute()?.wait())? / time(|| upload(1)?.wait())?).round() as usize;

    let [computing, uploading, both] = interleave(
        11,
        [
            &mut || Ok(compute()?.wait()?),
            &mut || Ok(upload(times)?.wait()?),
            &mut || {
                let computed = compute()?;
                Ok(upload(times)?.wait().and(computed.wait())?)
            },
        ],
    )?
    .map(|seconds| seconds * 1e3);
    let figure = Figure::new(
        "Time hidden by uploading during compute",
        computing + uploading - both,
        "ms",
    );
    Ok(vec![figure
        .beside("the shorter side", computing.min(uploading))
        .at_least(0.8)])
}
