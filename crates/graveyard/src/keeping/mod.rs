//! The decisions about kept tables: when each is published, and when and why it is given up.
//!
//! The worker has a private [`ledger`] of them, which it can always make anew from their folders.
//! Backends reach it through shared memory: they put [`holds`] on what they use, and post the tables
//! whose files they have changed as [`news`].

pub mod holds;
pub mod ledger;
pub mod news;
pub mod pressure;
pub mod table;
