//! What this server knows of past transactions, for [`kept::visibility`].

use kept::visibility::CommitLog;

use crate::pg::access::clog;
use crate::undo::multixact;

pub struct ServerLog;

impl CommitLog for ServerLog {
    fn did_commit(&mut self, xid: u64) -> Option<bool> {
        clog::did_commit(xid)
    }

    fn updater(&mut self, multi: u32) -> Option<u32> {
        multixact::multixact_updater(multi)
    }

    fn next_xid(&mut self) -> u64 {
        clog::next_xid()
    }
}
