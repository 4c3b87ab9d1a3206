//! A worker that carries out the planner's steps on the simulated server, at measured costs.

use std::collections::VecDeque;
use std::time::Duration;

use graveyard::MB;
use graveyard::checkpoint::PageWrites;
use graveyard::cost::Probe;
use graveyard::grave::Grave;
use graveyard::planner::step::{Cut, Outcome, Shrunk, Step};
use graveyard::planner::{Planner, TICK};
use graveyard::queue::SlotId;

use crate::keeper::Keeper;
use crate::server::{Progress, Server};

const PER_TICK: Duration = Duration::from_micros(5);
const PER_DESCRIPTOR: f64 = 3e-9;
const PER_UNLINK: Duration = Duration::from_micros(25);

#[derive(Default)]
pub struct Worker {
    planner: Planner,
    keeper: Keeper,
    round: VecDeque<(SlotId, Grave)>,
    descriptors_left: usize,
    sync: Option<(Duration, Vec<u32>)>,
    shrinks: Vec<(Duration, Shrunk)>,
    /// It does nothing before this, even if it is woken.
    pub busy_until: Duration,
    sleeps_until: Duration,
    pub cpu: Duration,
}

impl Worker {
    pub fn start(server: &mut Server) -> Self {
        server.graveyard.enter(server.process.clone(), server.now);
        Self { keeper: Keeper::start(server), ..Self::default() }
    }

    /// As after an error: it forgets all that it had begun.
    pub fn fail(&mut self, server: &mut Server) {
        server.graveyard.close(server.now);
        *self = Self { busy_until: self.busy_until, ..Self::default() };
    }

    pub fn next_run(&self, server: &Server) -> Duration {
        let jobs = self.shrinks.iter().map(|job| job.0).chain(self.sync.as_ref().map(|job| job.0));
        let woken = server.process.0.is_woken.get().then_some(server.now);
        jobs.chain(woken).fold(self.sleeps_until, Duration::min).max(self.busy_until)
    }

    /// Returns whether nothing is left that a checkpoint must wait for.
    pub fn tick(&mut self, server: &mut Server) -> bool {
        let is_settled = self.follow_planner(server);
        if self.keeper.tick(server) {
            self.sleeps_until = self.sleeps_until.min(server.now + TICK);
        }
        is_settled
    }

    fn follow_planner(&mut self, server: &mut Server) -> bool {
        server.process.0.is_woken.set(false);
        self.collect(server);
        server.graveyard.page_writes =
            if server.has_page_writes { PageWrites::On } else { PageWrites::Off };
        let state = server.graveyard.tick(server.now, false);
        server.look_after_checkpoint();
        let Some(state) = state else {
            self.sleeps_until = Duration::MAX;
            return true;
        };
        let room = |graves: &graveyard::pending::PendingBytes| {
            Some(server.disks[graves.tablespace as usize].room())
        };
        let plan = self.planner.plan(&state, room, &server.settings);
        server.graveyard.note_plan(&plan);
        let mut took = PER_TICK;
        for step in plan.steps {
            let outcome = self.carry_out(step, server, &mut took);
            self.planner.record(outcome, server.now + took);
        }
        (self.busy_until, self.cpu) = (server.now + took, self.cpu + took);
        // `WaitLatch` counts in milliseconds.
        self.sleeps_until =
            self.busy_until + Duration::from_millis(plan.sleep.as_micros().div_ceil(1000) as u64);
        state.is_settled()
    }

    fn collect(&mut self, server: &mut Server) {
        let now = server.now;
        if let Some((_, numbers)) = self.sync.take_if(|(end, _)| *end <= now) {
            for number in numbers {
                server.storage.get_mut(&number).unwrap().progress = Progress::Synced;
                server
                    .storage
                    .extract_if(number..=number, |_, one| one.grave.bytes == 0)
                    .for_each(drop);
            }
            server.graveyard.end_sync(now);
        }
        for (_, shrunk) in self.shrinks.extract_if(.., |(end, _)| *end <= now) {
            for (_, grave) in &shrunk.graves {
                let before = server.storage[&grave.locator.number].grave.bytes;
                server.free(grave.locator.number, before - grave.bytes);
            }
            server.graveyard.note_shrunk(&shrunk.graves);
            self.planner.record(Outcome::Shrunk(shrunk), now);
        }
    }

    fn carry_out(&mut self, step: Step, server: &mut Server, took: &mut Duration) -> Outcome {
        match step {
            Step::BeginRound { with_pinned } => {
                let (graves, end) = server.graveyard.begin_round(with_pinned).expect("graves wait");
                (self.round, self.descriptors_left) = (graves.into(), server.settings.buffers);
                server.flushed = server.flushed.max(end);
            }
            Step::HoldCheckpointCompletion => server.graveyard.hold_checkpoint_completion(),
            Step::Sweep { evictions } => return self.sweep(evictions, server, took),
            Step::Reap { graves, bytes, .. } => return self.reap(graves, bytes, server, took),
            Step::Sync => {
                server.graveyard.begin_sync();
                let unlinked =
                    server.storage.iter().filter(|(_, one)| one.progress == Progress::Unlinked);
                let slowest = server.disks.iter().map(|disk| disk.commit).max().unwrap();
                self.sync =
                    Some((server.now + slowest, unlinked.map(|(&number, _)| number).collect()));
            }
            Step::Shrink { device, graves, cut } => self.shrink(device, graves, cut, server),
        }
        Outcome::Done
    }

    fn sweep(&mut self, evictions: usize, server: &mut Server, took: &mut Duration) -> Outcome {
        if self.descriptors_left == server.settings.buffers {
            for (_, grave) in &self.round {
                let storage = server.storage.get_mut(&grave.locator.number).unwrap();
                assert!(storage.record.end <= server.flushed, "invariant 3: {storage:?}");
                storage.torn_at =
                    storage.torn_at.or((!server.has_page_writes).then_some(server.now));
            }
        }
        let read = self.descriptors_left.min(evictions * 64);
        self.descriptors_left -= read;
        *took += Duration::from_secs_f64(read as f64 * PER_DESCRIPTOR);
        for (_, grave) in self.round.iter().take_while(|_| self.descriptors_left == 0) {
            let storage = server.storage.get_mut(&grave.locator.number).unwrap();
            assert!(storage.progress <= Progress::Swept, "invariant 4: {storage:?}");
            storage.progress =
                if storage.pinned_until > server.now { Progress::Whole } else { Progress::Swept };
        }
        Outcome::Swept { to_the_end: self.descriptors_left == 0 }
    }

    fn reap(
        &mut self,
        count: usize,
        limit: u64,
        server: &mut Server,
        took: &mut Duration,
    ) -> Outcome {
        assert_eq!(self.descriptors_left, 0, "invariant 1: reaped before the sweep ended");
        let (mut freed, mut bytes) = (Vec::new(), 0);
        while freed.len() < count
            && bytes < limit
            && let Some((id, mut grave)) = self.round.pop_front()
        {
            let storage = server.storage.get_mut(&grave.locator.number).unwrap();
            if storage.progress == Progress::Whole {
                server.graveyard.postpone_pinned(id);
                continue;
            }
            let retires_number = server.graveyard.begin_unlink(id, &grave);
            assert!(
                retires_number || !storage.was_passed,
                "invariant 4: a backup may hold {storage:?}"
            );
            storage.progress = Progress::Unlinked;
            if let Some(claim) = grave.claim {
                server.free(grave.locator.number, grave.bytes);
                server.disks[grave.device as usize].kept += grave.bytes;
                self.keeper.note(server.folders.put_aside(claim, grave.bytes));
                grave = Grave { bytes: 0, worth_renaming: false, claim: None, ..grave };
            }
            let in_place = if grave.worth_renaming { 0 } else { grave.bytes };
            if in_place > 0 {
                server.free(grave.locator.number, in_place);
            }
            let trash = Grave {
                renamed: grave.worth_renaming.into(),
                bytes: grave.bytes - in_place,
                ..grave
            };
            server.graveyard.finish_unlink(&[(id, trash)]);
            freed.push((grave.device, in_place));
            (bytes, *took) = (bytes + in_place, *took + PER_UNLINK);
        }
        if self.round.is_empty() {
            server.graveyard.end_round();
        }
        Outcome::Reaped { freed, round_ended: self.round.is_empty() }
    }

    fn shrink(
        &mut self,
        device: u64,
        mut graves: Vec<(SlotId, Grave)>,
        cut: Cut,
        server: &mut Server,
    ) {
        assert!(
            self.shrinks.iter().all(|(_, other)| other.device != device),
            "two steps on one disk"
        );
        let disk = &mut server.disks[device as usize];
        let (limit, sync, has_probe) = match cut {
            Cut::Unwritten => (0, Duration::ZERO, false),
            Cut::Timed { bytes, probe } => (bytes, disk.commit, probe),
            Cut::Unpaced { bytes } => (bytes, Duration::ZERO, false),
        };
        let mut bytes = 0;
        for (_, grave) in &mut graves {
            let cut = grave.bytes.min(limit - bytes);
            (grave.bytes, bytes) = (grave.bytes - cut, bytes + cut);
            grave.renamed = (grave.bytes > 0).into();
        }
        // Half of a timed step's work is discards, which follow its sync.
        let work = disk.per_megabyte.mul_f64(bytes as f64 / MB as f64);
        let discard = if matches!(cut, Cut::Timed { .. }) { work / 2 } else { Duration::ZERO };
        let began = disk.discards_until.max(server.now);
        let took = (began - server.now) + PER_TICK + sync + work - discard;
        let probe = has_probe.then_some(Probe { with_discards: discard + sync, alone: sync });
        let busy = PER_TICK + work + if has_probe { 3 * sync } else { sync };
        disk.busy += busy;
        disk.discards_until = began + busy;
        let whole = took + probe.map_or(Duration::ZERO, |probe| probe.with_discards + probe.alone);
        self.shrinks.push((server.now + whole, Shrunk { device, graves, bytes, took, probe }));
    }
}
