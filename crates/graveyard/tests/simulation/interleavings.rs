//! Seeded interleavings of everything that can happen to the graveyard.

use std::time::Duration;

use fastrand::Rng;
use graveyard::requests::{DrainRequest, Scope};
use graveyard::settings::Settings;
use graveyard::{GB, Locator, MB};

use crate::prepared::Prepared;
use crate::server::{Disk, Ended, Server};
use crate::worker::Worker;
use crate::{MS, SECOND, run_for};

const SEEDS: u64 = 2000;
const MAX_DELAY: Duration = Duration::from_secs(8);

struct Run {
    random: Rng,
    server: Server,
    worker: Worker,
    ended: Vec<Ended>,
    prepared: Prepared,
    request: Option<(Scope, Duration)>,
    /// Only a run without stalls and pins can keep its deadlines.
    is_rough: bool,
}

#[test]
fn the_invariants_hold() {
    let chosen = std::env::var("SEED").ok().map(|seed| seed.parse().expect("SEED is a number"));
    for seed in chosen.map_or(0..SEEDS, |seed| seed..seed + 1) {
        let passed = std::panic::catch_unwind(|| Run::new(seed).run()).is_ok();
        assert!(passed, "to repeat it: SEED={seed} cargo test -p graveyard --test simulation");
    }
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let settings = Settings {
            shrink_rate: random.choice([1e5, 1e8, f64::INFINITY]).unwrap(),
            disk_share: random.choice([0.01, 0.1, 1.0]).unwrap(),
            batch_pause: random.choice([0, 2, 500]).unwrap() * MS,
            max_delay: Some(MAX_DELAY),
            max_checkpoint_wait: Some(random.choice([200, 2000]).unwrap() * MS),
            ..Settings::defaults(random.choice([1024, 131_072]).unwrap())
        };
        let disks = vec![Disk::new(100 * GB, 300, 20), Disk::new(2 * GB, 3000, 300)];
        let mut server = Server::new(settings, random.choice([4, 64]).unwrap(), disks);
        server.has_page_writes = random.u8(..4) > 0;
        let worker = Worker::start(&mut server);
        Self {
            is_rough: random.bool(),
            random,
            server,
            worker,
            ended: Vec::new(),
            prepared: Prepared::new(),
            request: None,
        }
    }

    fn run(mut self) {
        for _ in 0..150 {
            self.act();
            self.act_for_features();
            let time = self.random.choice([0, 0, 1, 20, 100]).unwrap() * MS;
            self.pass(time);
        }
        self.server.graveyard.withdraw(1);
        self.request = None;
        self.prepared.assert_none_leaks();
        self.server.folders.end_restore();
        while !self.server.storage.is_empty() || !self.server.folders.tables.is_empty() {
            self.pass(100 * MS);
            assert!(
                self.server.now < 1100 * SECOND,
                "left over: {:?} {:?}",
                self.server.storage,
                self.server.folders.tables
            );
        }
        assert_eq!(
            (self.server.graveyard.grave_count(), self.server.graveyard.pending().len()),
            (0, 0)
        );
        assert!(self.server.disks.iter().all(|disk| disk.pending + disk.kept == 0));
        let Server { longest_life, longest_wait, settings, has_page_writes, .. } = self.server;
        assert!(self.is_rough || longest_life <= MAX_DELAY, "a grave lived for {longest_life:?}");
        let bound = settings.max_checkpoint_wait.unwrap() + 500 * MS;
        assert!(
            longest_wait <= bound || self.is_rough && !has_page_writes,
            "waited {longest_wait:?}"
        );
    }

    /// A writer fills the small disk at 200 MB a second, as far as stock would have room.
    fn pass(&mut self, time: Duration) {
        run_for(&mut self.server, &mut self.worker, time);
        let disk = &mut self.server.disks[1];
        let written = if self.is_rough { 0 } else { (200e6 * time.as_secs_f64()) as u64 };
        disk.live = (disk.live + written).min(disk.live.max(disk.size - 50 * MB));
        disk.room();
        if self.random.bool() || time == 100 * MS {
            self.server.look_after_checkpoint();
            self.server.step_checkpoint();
        }
        if let Some((scope, since)) = self.request {
            let graves = self.server.graveyard.copy_graves(0, usize::MAX).unwrap_or_default();
            let is_met = !graves.iter().any(|(_, grave)| scope.waits_for(grave));
            assert!(
                is_met || self.is_rough || self.server.now < since + 2 * SECOND,
                "{scope:?} waits"
            );
        }
    }

    fn act(&mut self) {
        let Self { random, server, .. } = self;
        match random.u8(..100) {
            0..35 if self.ended.len() < 3 => self.end_transaction(),
            0..70 if !self.ended.is_empty() => self.hand_over(),
            70..80 => server.begin_checkpoint(),
            80..84 => server.graveyard.set_paused(random.bool(), false),
            84..88 => {
                let scopes = [Scope::BornBy(server.now), Scope::Database(1), Scope::Tablespace(1)];
                let scope = random.choice(scopes).unwrap();
                server.graveyard.post(DrainRequest { pid: 1, scope, pressing: true });
                self.request = Some((scope, server.now));
            }
            88..94 => {
                server.graveyard.withdraw(1);
                self.request = None;
            }
            94..97 if self.is_rough => {
                self.worker.busy_until = server.now + random.u32(..4000) * MS
            }
            97 => self.restart_worker(),
            98 if random.u8(..4) == 0 => {
                server.crash();
                (self.ended, self.request) = (Vec::new(), None);
                self.worker = Worker::start(server);
            }
            _ => {}
        }
    }

    /// Prepared transactions, replay, and the users of kept tables.
    fn act_for_features(&mut self) {
        let kept = self.random.choice(self.server.folders.tables.keys().copied());
        match (self.random.u8(..100), kept) {
            (0..20, _) => {
                for Locator { tablespace, database, .. } in self.prepared.act(&mut self.random) {
                    self.server.disks[tablespace as usize].live += 8192;
                    self.ended.push(self.server.end_transaction(tablespace, database, 8192));
                }
            }
            (20..23, _) => {
                let ended = self.drop_something();
                if let Ok(locator) = self.server.replay(ended) {
                    self.assert_no_gate_before(locator);
                }
            }
            // A pin makes a shortage wait, so the writer would fill the disk.
            (23..30, Some(id)) if self.is_rough => self.server.folders.pin(id),
            (30..33, _) => self.server.folders.end_restore(),
            (33, Some(id)) => self.server.purge(id),
            _ => {}
        }
    }

    fn end_transaction(&mut self) {
        let mut ended = self.drop_something();
        if self.random.u8(..3) == 0 {
            ended = ended.kept_for(self.random.choice([1, 500, 6000]).unwrap() * MS);
        }
        self.ended.push(ended);
    }

    fn drop_something(&mut self) -> Ended {
        let (tablespace, database) = (self.random.u32(..2), self.random.u32(..2));
        let mut bytes = self.random.choice([8192, 500_000, 3 * MB, 100 * MB]).unwrap();
        let disk = &mut self.server.disks[tablespace as usize];
        // Other transactions may be about to drop 100 MB each.
        if disk.live < 400 * MB {
            let more = (400 * MB - disk.live).min(disk.room().free / 2);
            disk.live += more;
        }
        bytes = bytes.min(disk.live / 4).max(1);
        self.server.end_transaction(tablespace, database, bytes)
    }

    fn hand_over(&mut self) {
        let ended = self.ended.swap_remove(self.random.usize(..self.ended.len()));
        let pin =
            if self.is_rough && self.random.u8(..10) == 0 { self.random.u32(..3000) } else { 0 };
        if let Ok(locator) = self.server.hand_over(ended, pin * MS) {
            self.assert_no_gate_before(locator);
        }
    }

    fn assert_no_gate_before(&self, locator: Locator) {
        let gate = self.request.map(|(scope, _)| scope);
        let gates = [Scope::Database(locator.database), Scope::Tablespace(locator.tablespace)];
        assert!(gate.is_none_or(|gate| !gates.contains(&gate)), "admitted through {gate:?}");
    }

    /// It reaps what is left, frees the trash, and leaves the post to the next.
    fn restart_worker(&mut self) {
        let Self { server, worker, .. } = self;
        worker.fail(server);
        while {
            server.now = server.now.max(worker.next_run(server).min(server.now + 100 * MS));
            server.look_after_checkpoint();
            server.step_checkpoint();
            server.now < worker.busy_until || !worker.tick(server)
        } {}
        let trash: Vec<_> =
            server.storage.iter().map(|(&number, one)| (number, one.grave.bytes)).collect();
        trash.into_iter().for_each(|(number, bytes)| server.free(number, bytes));
        server.graveyard.forget_reaped_graves();
        server.graveyard.leave();
        *worker = Worker::start(server);
    }
}
