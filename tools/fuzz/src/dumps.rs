// SPDX-License-Identifier: MIT

//! Dumps, as `vnpu dump` prints them.

use crate::{assert_printable, report::Report};
use vnpu_hw::{
    command::{Command, Fill, MAX_SIZE},
    dump::{self, Header},
    settings::Settings,
    slot::stamp,
};
use zerocopy::{FromZeros, IntoBytes};

pub fn run(input: &[u8]) -> bool {
    let Ok(report) = Report::parse(input) else {
        return false;
    };
    assert_printable(&report.to_string());
    serde_json::to_string(&report).unwrap();
    true
}

pub fn seeds() -> Vec<Vec<u8>> {
    let header = Header {
        magic: dump::MAGIC,
        version: dump::VERSION,
        features: Settings::PCI.features(),
        context: 1,
        ..Header::default()
    };
    let mut engine = dump::Engine::new_zeroed();
    (engine.oldest, engine.entries) = (1, 2);
    engine.page.slots[1].size = 32;
    engine.page.reports[1].started = stamp(1);
    Command::from(Fill::default())
        .encode(engine.page.command.first_chunk_mut::<MAX_SIZE>().unwrap());
    vec![[header.as_bytes(), [engine; 3].as_bytes()].concat()]
}
