// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Full tables, stale names, and reports that make no sense.

use vnpu_sched::{
    Action, ClientRecord, ContextRecord, Error, Outcome, Priority, Scheduler, Stops, MAX_ENGINES,
    MAX_QUANTUM, MIN_QUANTUM,
};

type Small = Scheduler<Vec<ClientRecord>, Vec<ContextRecord<char>>>;

fn table<R: Default>(length: usize) -> Vec<R> {
    (0..length).map(|_| R::default()).collect()
}

fn small(engines: usize) -> Small {
    Scheduler::new(engines, Stops::Prompt, table(1), table(2))
}

#[test]
fn a_full_table_refuses_until_it_grows_or_a_record_is_freed() -> Result<(), Error> {
    let mut scheduler = small(1);
    let client = scheduler.add_client()?;
    assert_eq!(scheduler.add_client(), Err(Error::Full));
    let add = |scheduler: &mut Small, data| scheduler.add_context(client, Priority::Low, data);
    let (a, b) = (add(&mut scheduler, 'a')?, add(&mut scheduler, 'b')?);
    assert_eq!(add(&mut scheduler, 'c'), Err(Error::Full));

    assert_eq!(scheduler.remove_context(a), Ok('a'));
    assert_eq!(scheduler.contexts_wanted(), None);
    assert_eq!(add(&mut scheduler, 'c'), Ok(a));

    assert_eq!(scheduler.grow_contexts(table(1)).len(), 1);
    let wanted = scheduler.contexts_wanted().unwrap();
    assert_eq!(scheduler.grow_contexts(table(wanted)).len(), 2);
    let d = add(&mut scheduler, 'd')?;
    let data = [a, b, d].map(|context| scheduler.data(context).copied());
    assert_eq!(data, [Some('c'), Some('b'), Some('d')]);

    scheduler.remove_context(b)?;
    let walk = [None, Some(a), Some(b), Some(d)].map(|after| scheduler.next_context(after));
    assert_eq!(walk, [Some(a), Some(d), Some(d), None]);
    Ok(())
}

#[test]
fn stale_names_change_nothing() -> Result<(), Error> {
    let mut scheduler = small(1);
    let client = scheduler.add_client()?;
    let context = scheduler.add_context(client, Priority::Normal, 'a')?;
    scheduler.set_ready(0, context, 1);
    scheduler.remove_context(context)?;
    scheduler.remove_client(client)?;

    assert_eq!(scheduler.remove_context(context), Err(Error::Unknown));
    assert_eq!(scheduler.remove_client(client), Err(Error::Unknown));
    let added = scheduler.add_context(client, Priority::Normal, 'b');
    assert_eq!(added, Err(Error::Unknown));
    scheduler.set_ready(0, context, 1);
    scheduler.set_priority(0, context, Priority::High);
    scheduler.set_online(1, true);
    assert_eq!(scheduler.retire(0, 0, 1, Outcome::Finished), None);
    assert_eq!(scheduler.retire(0, usize::MAX, 1, Outcome::Again), None);
    assert_eq!(scheduler.poll(0), Action::Wait { until: None });
    Ok(())
}

#[test]
fn absurd_times_neither_panic_nor_stop_the_work() -> Result<(), Error> {
    let mut scheduler = small(1);
    let client = scheduler.add_client()?;
    for priority in [Priority::Low, Priority::High] {
        let context = scheduler.add_context(client, priority, 'a')?;
        scheduler.set_ready(0, context, u32::MAX);
    }
    for now in [0, u64::MAX, 5, u64::MAX - 1].repeat(100) {
        let settles = (0..8).any(|_| matches!(scheduler.poll(now), Action::Wait { .. }));
        assert!(settles);
        let retired = scheduler.retire(now, 0, u64::MAX, Outcome::Finished);
        assert!(retired.is_some());
    }
    Ok(())
}

#[test]
fn settings_are_kept_in_range() {
    let mut scheduler = small(MAX_ENGINES + 1);
    assert_eq!(scheduler.slots(MAX_ENGINES), [None, None]);
    scheduler.set_quantum(0);
    assert_eq!(scheduler.quantum(), MIN_QUANTUM);
    scheduler.set_quantum(u64::MAX);
    assert_eq!(scheduler.quantum(), MAX_QUANTUM);
}
