//! Findings as JSON. Each field of these structs is a released key: fields are added, and never renamed or removed.

mod difference;
mod explain;
mod fit;
mod replays;
mod step;

pub use difference::difference;
pub use explain::{Devices, explanation};
pub use fit::{Recording, fitting};
pub use replays::{comparison, tuning};
pub use step::step;
