//! A pool of machines that measure for any number of tuners, through a NATS server.
//!
//! Trials wait in a JetStream work queue for their CPU, and outcomes in one for their search. A
//! message leaves its queue only once what follows from it is stored: a job when its outcome is
//! queued, and an outcome when it is in the log. So either may come twice, and the search drops the
//! second. Workers are known by their heartbeats, which are not stored.

mod access;
mod child;
mod connection;
mod dispatcher;
mod inbox;
mod member;
mod roster;
#[cfg(test)]
mod tests;
mod wire;

pub use access::{Access, Address};
pub use child::serve;
pub use connection::Connection;
pub use dispatcher::{Dispatcher, Search, Tally};
pub use member::{Exit, Member};
pub use roster::Roster;
pub use wire::{Heartbeat, Profile};
