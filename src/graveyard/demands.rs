//! What backends wait for: graves to be gone at once, and gates that keep new ones out.

use std::time::Duration;

use super::grave::Grave;
use crate::pg::local::Local;
use crate::pg::process;

#[derive(Clone, Copy)]
pub enum Scope {
    /// `drain()`: all that was born by then is freed.
    BornBy(Duration),
    /// A database is copied: all that was born by then is reaped.
    ReapedBy(Duration),
    /// A gate. The database's graves are reaped; their renamed files lie outside its directories.
    Database(u32),
    /// A gate. The tablespace's graves are freed.
    Tablespace(u32),
}

impl Scope {
    pub fn waits_for(self, grave: &Grave) -> bool {
        match self {
            Self::BornBy(time) => grave.born <= time,
            Self::ReapedBy(time) => grave.born <= time && !grave.is_reaped(),
            Self::Database(_) => self.keeps_out(grave) && !grave.is_reaped(),
            Self::Tablespace(_) => self.keeps_out(grave),
        }
    }

    fn keeps_out(self, grave: &Grave) -> bool {
        match self {
            Self::BornBy(_) | Self::ReapedBy(_) => false,
            Self::Database(database) => grave.locator.database == database,
            Self::Tablespace(tablespace) => grave.locator.tablespace == tablespace,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Demand {
    pid: i32,
    scope: Scope,
    /// The backend has found graves in scope, and waits for them.
    pressing: bool,
}

/// At most one demand for each backend, packed at the front.
pub struct Demands(&'static mut [Option<Demand>]);

impl Demands {
    pub fn new(room: &'static mut [Option<Demand>]) -> Self {
        Self(room)
    }

    fn all(&self) -> impl Iterator<Item = &Demand> {
        self.0.iter().map_while(Option::as_ref)
    }

    pub fn pressing(&self) -> Vec<Scope> {
        self.all().filter(|demand| demand.pressing).map(|demand| demand.scope).collect()
    }

    pub fn keep_out(&self, graves: &[Grave]) -> bool {
        self.all().any(|demand| graves.iter().any(|grave| demand.scope.keeps_out(grave)))
    }

    fn set(&mut self, demand: Demand) {
        let index = self.all().take_while(|other| other.pid != demand.pid).count();
        self.0[index] = Some(demand);
    }

    fn remove(&mut self, pid: i32) {
        let len = self.all().count();
        if let Some(index) = self.0[..len].iter().flatten().position(|demand| demand.pid == pid) {
            self.0.swap(index, len - 1);
            self.0[len - 1] = None;
        }
    }
}

static HAVE_DEMAND: Local<bool> = Local::new(false);

/// Has the worker see to `scope` unpaced, and waits until it has; false if `timeout` came first. A
/// gate stays closed until [`withdraw`], which the end of the transaction calls in any case.
pub fn make(scope: Scope, timeout: Option<Duration>) -> bool {
    const POLL: Duration = Duration::from_millis(5);
    let post = |pressing| {
        let mut state = super::lock();
        state.demands.set(Demand { pid: process::pid(), scope, pressing });
        state.wake_worker();
    };
    let is_met = || !super::graves().any(|grave| scope.waits_for(&grave));
    let start = process::now();
    HAVE_DEMAND.with(|have| *have = true);
    post(false);
    if is_met() {
        return true;
    }
    post(true);
    let met = loop {
        if timeout.is_some_and(|timeout| process::now() - start >= timeout) {
            break false;
        }
        process::sleep(Some(POLL), c"LazyDropDrain");
        process::check_for_interrupts();
        if is_met() {
            break true;
        }
    };
    post(false);
    met
}

pub fn withdraw() {
    if HAVE_DEMAND.with(std::mem::take) {
        super::lock().demands.remove(process::pid());
    }
}
