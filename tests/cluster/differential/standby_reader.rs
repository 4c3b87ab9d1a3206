//! Reads the tables `tN` and the sequences `sN` on a standby while it replays.

use std::collections::BTreeSet;
use std::time::Duration;

use harness::Cluster;

/// A query whose one row stands for the contents of a table.
pub fn digest(name: &str) -> String {
    format!("SELECT {name}, count(*), sum(id), min(left(pad, 1)) FROM t{name}")
}

/// Reads for as long as `work` runs, and returns each digest that it has seen.
///
/// No lock keeps a sequence's reader from its old storage, and even in stock one can lose a race
/// with the unlink. So sequences are read only while replay is stopped in the middle of a drop.
pub fn beside(standby: &Cluster, names: &[&str], work: impl FnOnce() + Send) -> BTreeSet<String> {
    let mut session = standby.connect();
    // Replay may be stopped with the table's lock in hand.
    session.run("SET lock_timeout = '5ms'");
    let mut seen = BTreeSet::new();
    let mut empty_sequences = 0;
    std::thread::scope(|scope| {
        let mut stop = standby.stop_at("replay_renamed");
        let work = scope.spawn(work);
        while !work.is_finished() {
            let is_stopped = stop.is_reached();
            for name in names {
                match session.try_run(&digest(name)) {
                    Ok(rows) => seen.extend(rows),
                    Err(error) if error.routine.as_deref() == Some("ProcessInterrupts") => {}
                    Err(error) => drop(seen.insert(error.message)),
                }
                if is_stopped {
                    let rows = session.try_run(&format!("SELECT last_value FROM s{name}"));
                    empty_sequences += usize::from(!rows.is_ok_and(|rows| rows.len() == 1));
                }
            }
            if is_stopped {
                stop.reached();
                stop = stop.again();
            } else {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        stop.disarm();
        assert_eq!(empty_sequences, 0, "reads of a sequence on the standby found no row");
    });
    assert!(!seen.is_empty(), "the standby's reader never got a lock");
    seen
}
