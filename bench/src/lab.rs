//! What every workload starts from: its sizes, its clusters, and a place for its figures.

use harness::{Builder, Cluster, Installation, Shutdown};
use procfs::{Current, Meminfo};

use crate::load;
use crate::options::{Options, Places};
use crate::results::{Results, Side, pool_name};

pub const GB: u64 = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// On tmpfs without fsync, where a disk's noise cannot hide the cost of the pool.
    Memory,
    /// On a disk, with fsync.
    Disk,
}

impl Places {
    pub fn server(&self, side: Side, pool: u64, place: Place) -> Builder {
        self.server_from(Cluster::builder(side == Side::Lazy), pool, place)
    }

    fn server_from(&self, builder: Builder, pool: u64, place: Place) -> Builder {
        let on_disk = place == Place::Disk;
        builder
            .under(if on_disk { &self.disk } else { &self.memory })
            .set("shared_buffers", format!("{pool}MB"))
            .set("fsync", on_disk)
            .set("synchronous_commit", on_disk)
            .set("max_wal_size", if on_disk { "20GB" } else { "1GB" })
            .set("min_wal_size", "32MB")
            .set("max_prepared_transactions", 8)
            .set("lazy_drop.defer_prepared", "on")
            // A small tmpfs would be below the reserve from the start.
            .set("lazy_drop.min_free_space", if on_disk { "10GB" } else { "16MB" })
    }
}

/// The megabytes that pools may take.
pub fn usable_memory() -> u64 {
    let available = Meminfo::current().unwrap().mem_available.expect("MemAvailable");
    (available >> 20) * 4 / 5
}

pub struct Lab {
    pub options: Options,
    pub results: Results,
}

impl Lab {
    pub fn new(options: Options) -> Self {
        Self { results: Results::new(&options), options }
    }

    /// The pool sizes to run, in MB and in ascending order.
    pub fn sizes(&mut self, own: &[u64]) -> Vec<u64> {
        let mut sizes = match &self.options.sizes[..] {
            [] if self.options.quick => [128, 32].into_iter().take(own.len()).collect(),
            [] => own.to_vec(),
            chosen => chosen.to_vec(),
        };
        sizes.sort();
        sizes.dedup();
        let memory = usable_memory();
        for size in sizes.extract_if(.., |&mut size| size > memory) {
            let reason =
                format!("Skipped {}: this machine has {memory} MB to spare.", pool_name(size));
            self.results.note(reason);
        }
        sizes
    }

    /// Chooses between the value for a full run and that for `--quick`.
    pub fn scale<T>(&self, full: T, quick: T) -> T {
        if self.options.quick { quick } else { full }
    }

    /// The two sides, once for each round, each round in the opposite order to the last.
    pub fn turns(&self) -> Vec<Side> {
        self.many_turns(1)
    }

    /// The same for a workload whose turns are short and noisy, with `times` the rounds.
    pub fn many_turns(&self, times: usize) -> Vec<Side> {
        let sides = [[Side::Stock, Side::Lazy], [Side::Lazy, Side::Stock]];
        let rounds = self.scale(times * usize::from(self.options.rounds), 1);
        sides.into_iter().cycle().take(rounds).flatten().collect()
    }

    /// The same for a workload that takes long.
    pub fn few_turns(&self) -> Vec<Side> {
        self.turns().into_iter().take(6).collect()
    }

    /// How often to repeat a measurement that takes long, and has only one side.
    pub fn few_rounds(&self) -> usize {
        self.few_turns().len() / 2
    }

    pub fn server(&self, side: Side, pool: u64, place: Place) -> Builder {
        self.results.ran_on(match place {
            Place::Memory => "on tmpfs, without fsync",
            Place::Disk => "on disk, with fsync",
        });
        let (installation, is_lazy) = self.installation(side);
        let builder = Cluster::builder(is_lazy).installation(installation);
        let builder = self.options.places.server_from(builder, pool, place);
        self.options.set.iter().fold(builder, |builder, (name, value)| builder.set(name, value))
    }

    /// The installation that plays a side, and whether it loads the library.
    fn installation(&self, side: Side) -> (Installation, bool) {
        match (side, &self.options.release) {
            (Side::Stock, Some(bindir)) => (Installation { bindir: bindir.clone() }, true),
            _ => (Installation::current(), side != Side::Stock),
        }
    }

    /// Two running servers, one without the library.
    pub fn pair(&self, pool: u64, place: Place, configure: impl Fn(Builder) -> Builder) -> Pair {
        Pair(Side::BOTH.map(|side| configure(self.server(side, pool, place)).start()))
    }

    /// A pair for each pool size, with that size. All run at once, so that their turns can alternate.
    pub fn pairs(
        &self,
        sizes: &[u64],
        place: Place,
        with: fn(Builder) -> Builder,
    ) -> Vec<(u64, Pair)> {
        sizes.iter().map(|&pool| (pool, self.pair(pool, place, with))).collect()
    }

    /// One server whose pool is full of other data. Two would not fit in memory, so it plays both
    /// sides in turn, and lazy_drop's first.
    pub fn full_server(&self, pool: u64, place: Place) -> Cluster {
        // A release's views work with a later library, but not the other way round.
        let side = if self.options.release.is_some() { Side::Stock } else { Side::Lazy };
        let mut db = self.server(side, pool, place).start();
        load::fill_pool(&db, pool);
        self.switch(&mut db, Side::Lazy);
        db
    }

    /// Restarts a [`Self::full_server`] for the given side, unless it plays that already. Returns
    /// whether it did.
    pub fn switch(&self, db: &mut Cluster, side: Side) -> bool {
        let (installation, is_lazy) = self.installation(side);
        let differs = db.lazy != is_lazy || db.installation.bindir != installation.bindir;
        if differs {
            db.stop(Shutdown::Fast);
            db.installation = installation;
            db.preload(is_lazy);
            db.start();
            load::read_filler(db);
        }
        differs
    }
}

pub struct Pair(pub [Cluster; 2]);

impl Pair {
    pub fn of(&self, side: Side) -> &Cluster {
        &self.0[side.index()]
    }

    pub fn run(&self, sql: &str) {
        self.0.iter().for_each(|db| db.run(sql));
    }
}
