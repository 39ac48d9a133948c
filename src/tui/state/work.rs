//! What the state wants done off the screen's thread, and what comes back. Both are plain data.

use std::path::PathBuf;
use std::sync::Arc;

use super::{Files, Page, Revision, SaveTarget, Stamp};
use crate::analysis::Loss;
use crate::base::Progress;
use crate::engine::{Choices, Run, Setup};
use crate::workload::Workload;

pub enum Work {
    /// Reads a file, or with none makes the sandbox.
    Open {
        path: Option<PathBuf>,
        choices: Choices,
    },
    Reload {
        path: PathBuf,
        choices: Choices,
    },
    /// Runs another GPU or dump of a file that is already read.
    SwitchGpu {
        files: Files,
        choices: Choices,
    },
    /// The same steps on other allocators or another device. A what-if is only a look, and leaves nothing to save.
    Rerun {
        workload: Arc<Workload>,
        choices: Choices,
        is_what_if: bool,
    },
    /// Adds typed steps at the run's position, in place of the later ones.
    Append {
        run: Run,
        line: String,
    },
    Explain {
        setup: Setup,
        file: PathBuf,
    },
    Tune {
        setup: Setup,
    },
    Save {
        setup: Setup,
        path: PathBuf,
        may_replace: MayReplace,
    },
}

/// Which file a save may write over without asking.
pub enum MayReplace {
    /// The one that the run came from or was last saved to, if nothing has touched it since.
    Own(Option<SaveTarget>),
    /// The user has been asked.
    Confirmed,
}

pub enum Outcome {
    Opened {
        revision: Revision,
        files: Files,
    },
    Reloaded {
        revision: Revision,
        files: Files,
    },
    Reran {
        revision: Revision,
        is_what_if: bool,
    },
    Appended(Revision),
    Report(Page),
    Saved {
        path: PathBuf,
        stamp: Option<Stamp>,
        steps: usize,
        loss: Option<Loss>,
    },
    /// Nothing was written, since that would lose something.
    NotSaved {
        setup: Setup,
        path: PathBuf,
        clash: Clash,
    },
}

#[derive(Clone, Copy)]
pub enum Clash {
    /// Some other scenario is there, or one whose comments a save would drop.
    Exists,
    /// Another program has written to it since we read it.
    Changed,
}

/// Work on its way to a thread. Its outcome comes back with the same `progress`, which tells it from work that was cancelled.
pub struct Ticket {
    pub work: Work,
    pub progress: Arc<Progress>,
}
