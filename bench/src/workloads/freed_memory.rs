//! A control without PostgreSQL. Deleting a cached file frees both disk space and memory: which of
//! the two do other people's commits notice?

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{Advice, fadvise};

use crate::lab::Lab;
use crate::load;
use crate::results::Side::Other;
use crate::samples::Samples;

const STEP: u64 = 512 << 10;
/// 128 MB a second.
const STEPS_A_SECOND: u32 = 256;
const COMMITS_A_SECOND: u32 = 800;

pub fn run(lab: &mut Lab) {
    let disk = lab.options.places.disk.clone();
    let seconds = lab.scale(6, 1);
    let bytes = u64::from(seconds * STEPS_A_SECOND) * STEP;
    let case = |name: &str, freed: &str| format!("a commit's {name} while {freed} is freed (ms)");
    for _ in 0..lab.few_rounds() {
        let file = cached_file(&disk, bytes);
        let evict = |end| fadvise(&file, end, None, Advice::DontNeed).unwrap();
        let cut = |end| file.set_len(end).unwrap();
        // Each leaves the file as the next needs it.
        let cases: [(&str, &dyn Fn(u64)); 3] =
            [("nothing", &|_| {}), ("memory", &evict), ("disk space", &cut)];
        for (freed, free_from) in cases {
            if !lab.options.quick {
                load::wait_for_calm_disk(&disk);
            }
            let latencies = std::thread::scope(|scope| {
                let commits = scope.spawn(|| commits(&disk, seconds));
                for (step, _) in (1..).zip(schedule(STEPS_A_SECOND, seconds)) {
                    free_from(bytes - step * STEP);
                }
                commits.join().unwrap()
            });
            for (name, percent) in [("p99", 99.0), ("max", 100.0)] {
                lab.results.record(&case(name, freed), 0, Other, latencies.percentile(percent));
            }
        }
    }
    let p99 = |freed| lab.results.samples(&case("p99", freed), 0, Other);
    let [memory, space] =
        ["memory", "disk space"].map(|freed| (p99(freed) / p99("nothing")).cell());
    let note = format!(
        "Freeing memory multiplies the p99 by {memory}, and freeing disk space by {space}."
    );
    lab.results.note(note);
}

/// Written a block at a time, as PostgreSQL writes, which decides how the kernel caches it.
fn cached_file(folder: &Path, bytes: u64) -> File {
    let file = tempfile::tempfile_in(folder).unwrap();
    (0..bytes).step_by(8192).for_each(|offset| file.write_all_at(&[1; 8192], offset).unwrap());
    file.sync_all().unwrap();
    file
}

/// Sleeps until each of the evenly spaced times, and yields it.
fn schedule(rate: u32, seconds: u32) -> impl Iterator<Item = Instant> {
    let start = Instant::now();
    (0..rate * seconds)
        .map(move |n| start + Duration::from_secs(n.into()) / rate)
        .inspect(|due| std::thread::sleep(due.saturating_duration_since(Instant::now())))
}

/// Overwrites and flushes a block, as a commit does, and returns the milliseconds since each was
/// due. One flush serves all that were due when it began.
fn commits(folder: &Path, seconds: u32) -> Samples {
    let wal = cached_file(folder, 8192);
    let (mut began, mut ended) = (Instant::now(), Instant::now());
    let commit = |due: Instant| {
        if due > began {
            began = Instant::now();
            wal.write_all_at(&[2; 8192], 0).unwrap();
            wal.sync_data().unwrap();
            ended = Instant::now();
        }
        (ended - due).as_secs_f64() * 1e3
    };
    Samples(schedule(COMMITS_A_SECOND, seconds).map(commit).collect())
}
