// SPDX-License-Identifier: MIT

//! What a finding says, and what one launch leaves for the next.

use std::sync::LazyLock;

use vnpu_check::{Action, Ending, Finding, Kind, Object, Space, View};
use vnpu_hw::launch::Launch;
use vnpu_ptx::{Argument, Bundle, Cache, Geometry};
use vnpu_sim::Sim;
use zerocopy::IntoBytes;

use crate::harness::{compile, Vm};

static BUNDLE: LazyLock<Bundle> = LazyLock::new(|| compile("launches.cu", "-O2"));

/// Rehearses one block.
fn run(vm: &mut Vm, name: &str, threads: u32, arguments: &[u64]) -> Vec<Finding> {
    vm.rehearse(&BUNDLE, name, Geometry::linear(1, threads), arguments)
        .0
}

fn summary(findings: Vec<Finding>) -> Vec<(Kind, u64)> {
    findings.iter().map(|it| (it.kind, it.count)).collect()
}

#[test]
fn a_finding_names_the_first_thread_and_counts_all() {
    let mut vm = Vm::default();
    let buffers = [vm.buffer(&[0; 1024]), vm.buffer(&[0; 402])];
    let (found, _) = vm.rehearse(&BUNDLE, "copy", Geometry::linear(2, 64), &buffers);
    let [Finding {
        kind: Kind::OutOfBounds,
        kernel: Some(kernel),
        at: Some(at),
        object,
        count: 28,
        ..
    }] = &found[..]
    else {
        panic!("{found:#?}");
    };
    assert_eq!((&**kernel, at.action, at.bytes), ("copy", Action::Read, 4));
    assert_eq!((at.block, at.thread), ([1, 0, 0], [36, 0, 0]));
    assert_eq!(at.source.as_ref().unwrap().text, "to[i] = from[i] + 1;");
    let name = "the buffer of argument 1".into();
    assert_eq!(
        *object,
        Some(Object {
            space: Space::Global,
            name,
            size: 402,
            offset: 400
        })
    );
}

#[test]
fn a_race_names_both_threads() {
    let mut vm = Vm::default();
    let to = vm.buffer(&[0; 16]);
    let geometry = Geometry {
        grid: [2, 2, 1],
        block: [5, 3, 1],
        ..Geometry::default()
    };
    let (found, _) = vm.rehearse(&BUNDLE, "collide", geometry, &[to]);
    let sides = found.iter().flat_map(|it| it.at.iter().chain(&it.other));
    let places = Vec::from_iter(sides.map(|side| (side.block, side.thread)));
    assert_eq!(places, [([1, 1, 0], [1, 2, 0]), ([1, 0, 0], [1, 2, 0])]);
}

#[test]
fn a_launch_initialises_just_what_it_writes() {
    let mut vm = Vm::default();
    let (zeros, first, second) = (
        vm.buffer(&[0; 256]),
        vm.uninitialised(256),
        vm.uninitialised(256),
    );
    assert_eq!(run(&mut vm, "copy", 40, &[first, zeros]), []);
    assert_eq!(
        summary(run(&mut vm, "copy", 64, &[second, first])),
        [(Kind::Uninitialised, 24)]
    );
    // What has been reported once is not reported again from the next buffer.
    assert_eq!(run(&mut vm, "copy", 64, &[zeros, second]), []);
}

#[test]
fn a_freed_buffer_is_found_by_an_argument_and_by_a_stored_pointer() {
    let mut vm = Vm::default();
    let (to, gone) = (vm.buffer(&[0; 64]), vm.buffer(&[0; 32]));
    let table = vm.buffer(gone.as_bytes());
    assert_eq!(
        summary(run(&mut vm, "follow", 9, &[to, table])),
        [(Kind::OutOfBounds, 1)]
    );
    vm.ledger.retire(gone, Some(Box::new(())));
    assert_eq!(
        summary(run(&mut vm, "follow", 8, &[to, table])),
        [(Kind::UseAfterFree, 8)]
    );
    assert_eq!(
        summary(run(&mut vm, "copy", 8, &[to, gone])),
        [(Kind::UseAfterFree, 8)]
    );
}

#[test]
fn a_view_narrows_a_buffer_and_only_the_chosen_checks_report() {
    let mut vm = Vm::default();
    let buffer = vm.buffer(&[0; 1024]);
    let view = |argument, size, is_readable, is_writable| View {
        argument,
        size,
        is_readable,
        is_writable,
    };
    vm.views = vec![view(0, 512, true, false), view(1, 28, false, true)];
    let expected = [
        (Kind::WriteOnly, 7),
        (Kind::OutOfBounds, 1),
        (Kind::ReadOnly, 8),
    ];
    assert_eq!(
        summary(run(&mut vm, "copy", 8, &[buffer, buffer + 512])),
        expected
    );
    vm.checks = "races,sync".parse().unwrap();
    assert_eq!(run(&mut vm, "copy", 8, &[buffer, buffer + 512]), []);
}

#[test]
fn a_wait_for_the_cpu_is_no_finding_and_may_initialise_anything() {
    let mut vm = Vm::default();
    let (flag, to) = (vm.buffer(&[0; 4]), vm.uninitialised(4));
    let (found, outcome) = vm.rehearse(&BUNDLE, "await", Geometry::linear(1, 1), &[flag, to]);
    assert_eq!(found, []);
    assert!(matches!(outcome.ending, Ending::Stuck([0, 0, 0], Some(_))));
    assert_eq!(run(&mut vm, "copy", 1, &[flag, to]), []);
}

#[test]
fn a_long_search_that_polls_a_flag_is_no_deadlock() {
    const COUNT: u32 = 1_000_000;
    let mut vm = Vm::default();
    let (flag, wanted) = (vm.buffer(&[0; 4]), (COUNT + 1).wrapping_mul(COUNT + 1));
    let arguments = [flag, COUNT.into(), wanted.into()];
    let (found, outcome) = vm.rehearse(&BUNDLE, "search", Geometry::linear(2, 1), &arguments);
    assert_eq!((found, outcome.ending), (vec![], Ending::Complete));
}

#[test]
fn the_shadow_grows_with_the_memory_that_is_touched() {
    let shadow = |blocks: u32| {
        let mut vm = Vm::default();
        let buffers = [vm.uninitialised(1 << 20), vm.buffer(&vec![0; 1 << 20])];
        let geometry = Geometry::linear(blocks, 1024);
        vm.rehearse(&BUNDLE, "copy", geometry, &buffers)
            .1
            .shadow_bytes
    };
    assert_eq!(shadow(64), 16 * shadow(4));
    assert!(shadow(4) <= 5 * 2 * 4 * 4096, "{}", shadow(4));
}

#[test]
fn a_rehearsal_takes_the_path_that_the_chip_takes() {
    let (geometry, sim) = (Geometry::linear(2, 200), &mut Sim::new());
    let kernel = BUNDLE
        .kernel_for_checking("jostle", 200, &Cache(None))
        .unwrap();
    let buffers = [sim.upload(&[0u32; 512]), sim.upload(&[0u32])];
    let arguments = buffers.each_ref().map(|it| Argument::Bytes(it.as_bytes()));
    let (launch, bank) = kernel.launch(&geometry, &arguments).unwrap();
    let (code, arguments) = (sim.upload(&kernel.image()), sim.upload(&bank));
    sim.run(&[Launch {
        code,
        arguments,
        ..launch
    }
    .into()])
        .unwrap();
    let written: Vec<u32> = sim.read(buffers[0], 512);
    let unwritten = written.iter().filter(|&&word| word == 0).count() as u64;
    assert!((100..400).contains(&unwritten), "{unwritten}");

    let mut vm = Vm::default();
    let (out, count) = (vm.uninitialised(2048), vm.buffer(&[0; 4]));
    assert_eq!(
        vm.rehearse(&BUNDLE, "jostle", geometry, &[out, count]).0,
        []
    );
    let (to, is_set) = (vm.buffer(&[0; 2048]), vm.buffer(written.as_bytes()));
    assert_eq!(run(&mut vm, "read_where", 512, &[to, out, is_set, 1]), []);
    let others = run(&mut vm, "read_where", 512, &[to, out, is_set, 0]);
    assert_eq!(summary(others), [(Kind::Uninitialised, unwritten)]);
}
