//! Questions about a nest. Nothing here changes one.

mod dependence;
mod facts;
mod footprint;
mod layout;
mod scratch;
mod sites;

pub use crate::ir::{Dependence, Effect};
pub use dependence::{Reordering, find_collision, find_dependence, may_overlap, may_race};
pub use facts::Facts;
pub use footprint::Footprint;
pub use layout::{Digit, Layout};
pub use scratch::is_scratch;
pub use sites::{Site, sites};
