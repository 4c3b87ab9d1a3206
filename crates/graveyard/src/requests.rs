//! What backends wait for: graves to be gone at once, and gates that keep new ones out.

use std::time::Duration;

use crate::grave::Grave;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// `drain()`: all that was born by then is freed.
    BornBy(Duration),
    /// Before a database is copied: all that was born by then is reaped.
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
            Self::Database(_) | Self::Tablespace(_) => self.keeps_out(grave),
        }
    }

    fn keeps_out(self, grave: &Grave) -> bool {
        match self {
            Self::BornBy(_) | Self::ReapedBy(_) => false,
            Self::Database(database) => grave.locator.database == database && !grave.is_reaped(),
            Self::Tablespace(tablespace) => grave.locator.tablespace == tablespace,
        }
    }
}

#[derive(Clone, Copy)]
pub struct DrainRequest {
    pub pid: i32,
    pub scope: Scope,
    /// The backend has found graves in scope, and waits for them.
    pub pressing: bool,
}

/// At most one request for each backend, packed at the front.
pub(crate) struct DrainRequests(&'static mut [Option<DrainRequest>]);

impl DrainRequests {
    pub fn new(room: &'static mut [Option<DrainRequest>]) -> Self {
        Self(room)
    }

    fn all(&self) -> impl Iterator<Item = &DrainRequest> {
        self.0.iter().map_while(Option::as_ref)
    }

    pub fn pressing(&self) -> Vec<Scope> {
        self.all().filter(|request| request.pressing).map(|request| request.scope).collect()
    }

    pub fn keep_out(&self, graves: &[Grave]) -> bool {
        self.all().any(|request| graves.iter().any(|grave| request.scope.keeps_out(grave)))
    }

    pub fn set(&mut self, request: DrainRequest) {
        let index = self.all().take_while(|other| other.pid != request.pid).count();
        self.0[index] = Some(request);
    }

    pub fn remove(&mut self, pid: i32) {
        let len = self.all().count();
        if let Some(index) = self.0[..len].iter().flatten().position(|request| request.pid == pid) {
            self.0.swap(index, len - 1);
            self.0[len - 1] = None;
        }
    }
}
