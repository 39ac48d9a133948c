//! All that the inspector remembers, and what each command does to it.
//!
//! Nothing here touches a terminal, a file or a thread. What takes time is handed out as [`Work`], and comes back as an
//! [`WorkOutcome`]. Others can read the state, and can change it only through [`App`].

mod app;
mod baseline;
mod card;
mod clock;
mod command;
mod edit_results;
mod facts;
mod files;
mod highlight;
mod home;
mod jumps;
mod lesson;
mod overlay;
mod packings;
mod playback;
mod popup;
mod prompt;
mod quiz;
mod revision;
mod selection;
mod session;
mod stream_steps;
mod tree;
mod undo;
mod view;
mod why_text;
mod work;

pub use app::{App, Exit, Screen};
pub use baseline::Baseline;
pub use card::{CardNews, CardReadings, CardStatus};
pub use clock::TimeAxis;
pub use command::*;
pub use facts::WorkloadFacts;
pub use files::{Files, JobFiles, SaveTarget};
pub use highlight::Highlight;
pub use home::{Home, MenuItem};
pub use lesson::{Score, Scores, words as lesson_words};
pub use overlay::{Overlay, Page, Pager};
pub use packings::Packings;
pub use popup::{Popup, PopupCommand, PopupKind, PopupRow};
pub use prompt::Prompt;
pub use quiz::QuizReply;
pub use revision::Revision;
pub use selection::{address_of, ordered_segments, stepped_block};
pub use session::{Bookmark, Session};
pub use stream_steps::{StreamAct, StreamStep};
pub use tree::{Folds, TreeRow};
pub use view::{Colouring, Order, Panel, View, ViewLimits};
pub use work::{MayReplace, RerunPurpose, SaveConflict, Work, WorkHandle, WorkOutcome};
