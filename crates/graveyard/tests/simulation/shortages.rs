//! Which kept tables a shortage costs, and when, beside a restore and without one.

use std::time::Duration;

use graveyard::keeping::holds::{Held, Hold, HoldRefused, Holds};
use graveyard::keeping::ledger::{Clocks, Ledger};
use graveyard::keeping::pressure::{AFTER_RESTORE, FREEING_A_COPY, PATIENCE, Reading};
use graveyard::keeping::table::{BATCH, Size, Table};
use graveyard::room::Room;
use graveyard::settings::Settings;
use graveyard::{GB, MB};

use crate::{MS, SECOND};

const DEVICE: u64 = 7;
const RESTORER: i32 = 1;
const NONE: [u64; 0] = [];

struct Case {
    ledger: Ledger,
    holds: Holds,
    now: Duration,
    cancelled: Vec<i32>,
}

/// Its margin is 256 MB.
fn room(free_megabytes: u64) -> Room {
    Room { free: free_megabytes * MB, size: GB, ..Room::default() }
}

impl Case {
    /// Takes the device and the megabytes of each table. Their ids begin at 1.
    fn new(mut ledger: Ledger, tables: &[(u64, u64)]) -> Self {
        for (id, &(device, megabytes)) in (1..).zip(tables) {
            let size = Size { bytes: megabytes * MB, files: 2 };
            ledger.note(Table { id, tablespace: 1, database: 5 }, device, size).unwrap();
        }
        Self {
            ledger,
            holds: Holds::new(vec![Held::UNUSED; 4].leak()),
            now: SECOND,
            cancelled: vec![],
        }
    }

    fn restore(&mut self, id: u64) {
        self.holds.take(RESTORER, Hold::Pin { id, device: DEVICE }).unwrap();
        self.holds.take(RESTORER, Hold::Writing { device: DEVICE }).unwrap();
    }

    /// The ids that go at the next look, which comes after `time`.
    fn look(&mut self, time: Duration, room: Room) -> Vec<u64> {
        self.now += time;
        let readings = [Reading { device: DEVICE, room, in_graves: Size::default() }];
        let clocks = Clocks { monotonic: self.now, wall: 0 };
        let decision =
            self.ledger.decide(&mut self.holds, &readings, clocks, &Settings::defaults(16384));
        self.cancelled.extend(decision.cancel);
        decision.leaving.iter().map(|leaving| leaving.table.id).collect()
    }
}

#[test]
fn room_is_made_from_the_oldest_tables_of_that_file_system_and_no_more() {
    let mut case =
        Case::new(Ledger::default(), &[(8, 500), (DEVICE, 10), (DEVICE, 30), (DEVICE, 100)]);
    assert_eq!(case.look(MS, Room { has_hidden_quota: true, ..room(396) }), NONE);
    assert_eq!(case.look(MS, room(316)), [2, 3]);
    let pin = Hold::Pin { id: 3, device: DEVICE };
    assert_eq!(case.holds.take(RESTORER, pin), Err(HoldRefused::Leaving));
    assert_eq!(case.look(MS, Room { was_full: true, ..room(900) }), [4]);
}

#[test]
fn inodes_are_won_back_in_the_same_way() {
    let mut case = Case::new(Ledger::default(), &[(DEVICE, 0); 4]);
    assert_eq!(case.look(MS, Room { inodes: 4096, free_inodes: 2045, ..room(900) }), [1, 2]);
}

#[test]
fn beyond_the_limit_the_smallest_go_unless_they_are_pinned() {
    let mut case = Case::new(Ledger::with_limit(3), &[500, 8, 8, 0, 8].map(|size| (DEVICE, size)));
    case.restore(2);
    assert_eq!(case.look(MS, room(900)), [4, 3]);
}

#[test]
fn a_step_is_bounded_and_the_next_goes_on() {
    let mut case = Case::new(Ledger::with_limit(0), &[(DEVICE, 0); BATCH + 1]);
    assert_eq!(case.ledger.begin_publishing([1].into_iter())[0].id, 2);
    assert_eq!([0; 3].map(|_| case.look(MS, room(900)).len()), [BATCH, 1, 0]);
}

#[test]
fn a_restore_may_cross_the_reserve_until_shortly_after_its_end() {
    let mut case = Case::new(Ledger::default(), &[(DEVICE, 126)]);
    case.restore(1);
    assert_eq!(case.look(MS, room(308)), NONE);
    assert_eq!(case.look(10 * PATIENCE, room(308)), NONE);
    case.holds.release(RESTORER);
    assert_eq!(case.look(MS, room(308)), NONE);
    assert_eq!(case.look(FREEING_A_COPY, room(308)), [1]);
    assert!(case.cancelled.is_empty());
}

#[test]
fn a_copy_that_is_slow_to_be_freed_costs_no_table_while_the_margin_is_left() {
    let mut case = Case::new(Ledger::default(), &[(DEVICE, 126)]);
    case.restore(1);
    assert_eq!(case.look(MS, room(308)), NONE);
    case.holds.release(RESTORER);
    assert_eq!(case.look(AFTER_RESTORE, room(320)), NONE);
    assert_eq!(case.look(2 * PATIENCE, room(350)), NONE);
    assert_eq!(case.look(MS, room(250)), [1]);
}

#[test]
fn below_the_margin_a_restore_is_cancelled_first_and_its_table_goes_last() {
    let mut case = Case::new(Ledger::default(), &[(DEVICE, 20), (DEVICE, 20), (DEVICE, 20)]);
    case.restore(1);
    assert_eq!(case.look(MS, room(250)), NONE);
    assert_eq!(case.cancelled, [RESTORER]);
    assert_eq!(case.look(PATIENCE - MS, room(250)), NONE);
    assert_eq!(case.look(MS, room(250)), [2]);
    assert_eq!(case.look(MS, room(230)), [3, 1]);
    assert_eq!(case.cancelled, [RESTORER]);
}
