//! The decisions about kept tables: when each is published, and when and why it is given up.

pub mod ledger;
