//! What no test machine holds.

use std::time::Duration;

use graveyard::settings::{MAX_GRAVES, Settings};
use graveyard::{GB, MB};

use crate::server::{Disk, Server};
use crate::worker::Worker;
use crate::{MS, SECOND, run_for};

const TB: u64 = 1024 * GB;

fn start(settings: Settings, mut disks: Vec<Disk>) -> (Server, Worker) {
    disks.iter_mut().for_each(|disk| disk.live = disk.size / 2);
    let mut server = Server::new(settings, MAX_GRAVES, disks);
    let worker = Worker::start(&mut server);
    (server, worker)
}

/// The share of so many small drops a second that is deferred at a pool of 1 TB.
fn deferred_share(drops_a_second: u32) -> f64 {
    let settings = Settings::defaults((TB / 8192) as usize);
    let (mut server, mut worker) = start(settings, vec![Disk::new(TB, 300, 100)]);
    let mut deferred = 0;
    for millisecond in 0..20_000 {
        for _ in 0..drops_a_second / 1000 {
            let ended = server.end_transaction(0, 5, 8192);
            deferred += u32::from(server.hand_over(ended, Duration::ZERO).is_ok());
        }
        if millisecond % 5000 == 4000 {
            server.begin_checkpoint();
        }
        run_for(&mut server, &mut worker, MS);
        server.step_checkpoint();
    }
    assert!(server.longest_wait < 5 * SECOND, "a checkpoint waited {:?}", server.longest_wait);
    f64::from(deferred) / f64::from(20 * drops_a_second)
}

/// `docs/tuning.md` states this limit.
#[test]
fn the_defaults_keep_up_with_20_000_drops_a_second_at_a_pool_of_1_tb() {
    assert_eq!([10_000, 20_000].map(deferred_share), [1.0; 2]);
    assert!(deferred_share(50_000) < 1.0);
}

/// Drops a table on each disk, and returns when each was gone.
fn free(server: &mut Server, worker: &mut Worker, bytes: u64) -> Vec<Duration> {
    let (began, mut times) = (server.now, vec![Duration::ZERO; server.disks.len()]);
    for tablespace in 0..server.disks.len() as u32 {
        let ended = server.end_transaction(tablespace, 5, bytes);
        server.hand_over(ended, Duration::ZERO).unwrap();
    }
    while !server.storage.is_empty() {
        run_for(server, worker, 10 * MS);
        let busy = times.iter_mut().zip(&server.disks).filter(|(_, disk)| disk.pending > 0);
        busy.for_each(|(time, _)| *time = server.now - began);
    }
    times
}

#[test]
fn each_disk_keeps_to_its_own_share_or_else_to_shrink_rate() {
    let disks = vec![Disk::new(TB, 100, 5), Disk::new(TB, 500, 300), Disk::new(TB, 8000, 3000)];
    let (mut server, mut worker) = start(Settings::defaults(16384), disks);
    let times = free(&mut server, &mut worker, 10 * GB);
    assert!((10.0..10.5).contains(&times[0].as_secs_f64()), "{times:?}");
    for (disk, time) in server.disks.iter().zip(&times).skip(1) {
        let share = disk.busy.div_duration_f64(*time);
        assert!((0.09..0.101).contains(&share), "{share}");
    }
}

#[test]
fn a_huge_table_is_gone_within_max_delay_if_the_disk_can_do_it() {
    for (per_megabyte_us, seconds) in [(0, 4), (100, 600), (300, 3600)] {
        let settings = Settings {
            max_delay: Some(seconds * SECOND),
            shrink_step: MB / 2,
            ..Settings::defaults(16384)
        };
        let (mut server, mut worker) =
            start(settings, vec![Disk::new(16 * TB, 300, per_megabyte_us)]);
        let time = free(&mut server, &mut worker, 4 * TB)[0];
        assert!(
            (seconds * SECOND / 2..=seconds * SECOND).contains(&time),
            "{time:?} for {seconds} s"
        );
    }
}

/// Steps of 1 MB would need twice that share, and the worker must learn in its hurry that larger ones cost no more.
#[test]
fn a_worker_that_begins_in_a_hurry_keeps_the_share_if_the_disk_can_do_it() {
    let settings = Settings { max_delay: Some(35 * SECOND), ..Settings::defaults(16384) };
    let (mut server, mut worker) = start(settings, vec![Disk::new(TB, 600, 10)]);
    let time = free(&mut server, &mut worker, 10 * GB)[0];
    let share = server.disks[0].busy.div_duration_f64(time);
    assert!(share < 0.105, "{share}");
}
