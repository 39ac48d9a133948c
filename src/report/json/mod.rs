//! Findings as JSON. Each field of these structs is a released key: fields are added, and never renamed or removed.

mod difference;
mod explain;
mod fit;
mod messages;
mod plan;
mod ranks;
mod replays;
mod step;
mod stop;

pub use difference::difference;
pub use explain::{AnyDevice, Devices, explanation};
pub use fit::{Recording, fitting};
pub use messages::messages;
pub use plan::planning;
pub use ranks::{rank, ranks};
pub use replays::{WorkloadJson, comparison, scorecard, tuning};
pub use step::step;
