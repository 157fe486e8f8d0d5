// SPDX-License-Identifier: MIT

//! Page tables: the chip's walker and TLB, against a walker that is written from the manual.

use crate::{job::small_chip, take};
use std::cell::RefCell;
use vnpu_hw::{
    address::{BusAddress, Location, LARGE_PAGE_SIZE, PAGE_SIZE},
    command::{Command, CopyBytes, WriteValue},
    settings::Settings,
    slot::Cause,
};
use vnpu_model::Memory;
use vnpu_sim::Sim;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The bus address of the pages that an input fills. The first is a table of level 2, which
/// translates the device addresses from [`BASE`] on.
const POOL: u64 = 1 << 20;
const POOL_WORDS: usize = 4 * 512;
const BASE: u64 = 1 << 39;

/// The start of an input. Pairs of words follow: a place in the pool, and its value.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Accesses {
    reads: [u64; 3],
    write: u64,
}

/// What an access must find.
enum Expected {
    Word(u64),
    Fails(Cause),
    /// Memory that the simulator uses itself.
    Unknown,
}

fn load(pool: &[u64], address: u64, local: bool) -> Expected {
    let word = pool.get(address.wrapping_sub(POOL) as usize / 8);
    match (local, word) {
        (true, _) if address < 1 << 20 => Expected::Word(0),
        (false, Some(&word)) => Expected::Word(word),
        (false, None) if address < LARGE_PAGE_SIZE => Expected::Unknown,
        _ => Expected::Fails(Cause::Bus),
    }
}

fn walk(pool: &[u64], address: u64, writes: bool) -> Expected {
    let mut table = POOL;
    for level in (0..3).rev() {
        let span = PAGE_SIZE << (9 * level);
        let entry = match load(pool, table + address / span % 512 * 8, false) {
            Expected::Word(entry) => entry,
            other => return other,
        };
        table = entry & !0xfff;
        match entry & 3 {
            1 if level > 0 => {}
            2 if level < 2 && table.is_multiple_of(span) => {
                if writes && entry & 4 == 0 {
                    return Expected::Fails(Cause::WriteReadOnly);
                }
                return load(pool, table + address % span, entry & 8 != 0);
            }
            3 if level < 2 => return Expected::Word(0),
            _ => break,
        }
    }
    Expected::Fails(if writes {
        Cause::WriteUnmapped
    } else {
        Cause::ReadUnmapped
    })
}

pub fn run(mut input: &[u8]) -> bool {
    let Some(accesses) = take::<Accesses>(&mut input) else {
        return false;
    };
    let mut pool = vec![0; POOL_WORDS];
    while let Some([place, value]) = take::<[u64; 2]>(&mut input) {
        pool[place as usize % POOL_WORDS] = value;
    }
    thread_local! {
        /// The chip, and the address of its results.
        static CHIP: RefCell<(Sim, u64)> = {
            let mut sim = small_chip(Settings::SOFT);
            let results = sim.alloc(24);
            RefCell::new((sim, results))
        };
    }
    CHIP.with_borrow_mut(|(sim, results)| compare(sim, *results, &accesses, &pool))
}

/// Says whether every access succeeded.
fn compare(sim: &mut Sim, results: u64, accesses: &Accesses, pool: &[u64]) -> bool {
    sim.write(results, &[0x5a5a_5a5au64; 3]);
    let root = sim.slot(&[]).root;
    let system = |address| Location::System(BusAddress(address));
    sim.board
        .ram()
        .write(system(POOL), pool.as_bytes())
        .unwrap();
    sim.board.ram().store(system(root + 8), POOL | 1).unwrap();

    let place = |address: u64| BASE + address % BASE / 8 * 8;
    let reads = (results..).step_by(8).zip(accesses.reads.map(place));
    let read = |(dst, src)| {
        (
            Command::from(CopyBytes { dst, src, size: 8 }),
            walk(pool, src, false),
        )
    };
    // It stores zero, which leaves local memory as the next input expects it.
    let address = place(accesses.write);
    let write = (
        WriteValue { address, value: 0 }.into(),
        walk(pool, address, true),
    );
    let (commands, expected): (Vec<Command>, Vec<_>) = reads.map(read).chain([write]).unzip();
    if matches!(expected[3], Expected::Unknown) {
        return false;
    }

    let cause = sim.run(&commands).err().map(|failure| failure.cause);
    for (index, expected) in expected.into_iter().enumerate() {
        match expected {
            Expected::Word(word) if index < 3 => {
                assert_eq!(sim.read::<u64>(results, 3)[index], word)
            }
            Expected::Word(_) => assert_eq!(cause, None),
            Expected::Fails(expected) => {
                assert_eq!(cause, Some(expected));
                return false;
            }
            Expected::Unknown => return false,
        }
    }
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    let page = |number: u64| POOL + number * PAGE_SIZE;
    let accesses = Accesses {
        reads: [8, LARGE_PAGE_SIZE + page(3) + 8, PAGE_SIZE],
        write: 2 * PAGE_SIZE,
    };
    let words: [[u64; 2]; 7] = [
        [0, page(1) | 1],
        [512, page(2) | 1],
        [513, 2],
        [1024, page(3) | 2],
        [1025, 3],
        [1026, 2 | 4 | 8],
        [1537, 0x1234],
    ];
    vec![[accesses.as_bytes(), words.as_bytes()].concat()]
}
