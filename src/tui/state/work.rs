//! What the state wants done off the screen's thread, and what comes back. Both are plain data.

use std::path::PathBuf;
use std::sync::Arc;

use super::{Baseline, Files, JobFiles, Packings, Page, Popup, Revision, SaveTarget, WorkloadFacts};
use crate::analysis::SaveLoss;
use crate::base::Progress;
use crate::edit::Query;
use crate::engine::{Run, Setup, SetupChoices};
use crate::format::FileStamp;
use crate::report::html::PagePicture;
use crate::workload::Workload;

pub enum Work {
    /// Reads a file, or with none makes the sandbox.
    Open {
        path: Option<PathBuf>,
        choices: SetupChoices,
    },
    /// Reads what was pasted into the start screen.
    Paste(String),
    /// Reads the files of a job, and runs the rank that failed, or else the fullest.
    Gather(JobFiles),
    /// Runs one row of the ranks.
    Enter {
        files: Files,
        row: usize,
    },
    /// Reads a job that is running again. It is done unasked, so it takes no keys and shows no progress.
    Refresh {
        files: Files,
        choices: SetupChoices,
    },
    /// Finds the peak of another run, on this GPU if it has that.
    Baseline {
        path: PathBuf,
        gpu: u32,
    },
    Reload {
        path: PathBuf,
        choices: SetupChoices,
    },
    /// Runs another GPU or dump of a file that is already read.
    SwitchGpu {
        files: Files,
        choices: SetupChoices,
    },
    /// The same steps on other allocators or another device, or with other edits.
    Rerun {
        workload: Arc<Workload>,
        facts: Box<WorkloadFacts>,
        choices: SetupChoices,
        purpose: RerunPurpose,
    },
    OfferWhatIfs {
        setup: Setup,
        subject: Query,
        facts: Box<WorkloadFacts>,
    },
    /// Adds typed steps at the run's position: as edits if it can, and else in place of the later ones.
    Append {
        run: Run,
        line: String,
    },
    /// Finds the packings of these lanes.
    FindPackings {
        packings: Packings,
        lanes: Vec<usize>,
    },
    Explain {
        setup: Setup,
        file: PathBuf,
    },
    Tune {
        setup: Setup,
    },
    Compare {
        setup: Setup,
    },
    Save {
        setup: Setup,
        path: PathBuf,
        may_replace: MayReplace,
    },
    Export {
        setup: Setup,
        /// As the page's commands are to name it.
        file: PathBuf,
        pictures: Vec<PagePicture>,
        path: PathBuf,
        with_source: bool,
    },
    SavePicture {
        content: String,
        path: PathBuf,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum RerunPurpose {
    Edit,
    /// Into this lane, or the last. It leaves nothing to save.
    Look(usize),
    /// At what an edit has done.
    TryEdit,
}

/// Which file a save may write over without asking.
pub enum MayReplace {
    /// The one that the run came from or was last saved to, if nothing has touched it since.
    Own(Option<SaveTarget>),
    /// The user has been asked.
    Confirmed,
}

pub enum WorkOutcome {
    Opened {
        revision: Revision,
        files: Files,
    },
    Entered {
        revision: Revision,
        files: Files,
    },
    Refreshed {
        revision: Revision,
        files: Files,
    },
    Baseline(Baseline),
    Reloaded {
        revision: Revision,
        files: Files,
    },
    Reran {
        revision: Revision,
        purpose: RerunPurpose,
    },
    Appended(Revision),
    /// Typed steps have become edits, and the later events have stayed.
    Inserted(Revision),
    Popup(Popup),
    Written(PathBuf),
    PackingsFound,
    Report(Page),
    /// The file has only error messages. Each has a page.
    Messages(Vec<Page>),
    Saved {
        path: PathBuf,
        stamp: Option<FileStamp>,
        steps: usize,
        loss: Option<SaveLoss>,
        lacks_program: bool,
        lacks_offsets: bool,
    },
    /// Nothing was written, since that would lose something.
    NotSaved {
        setup: Setup,
        path: PathBuf,
        conflict: SaveConflict,
    },
}

#[derive(Clone, Copy)]
pub enum SaveConflict {
    /// Some other scenario is there, or one whose comments a save would drop.
    Exists,
    /// Another program has written to it since we read it.
    Changed,
}

/// Work on its way to a thread. Its outcome comes back with the same `progress`, which tells it from work that was cancelled.
pub struct WorkHandle {
    pub work: Work,
    pub progress: Arc<Progress>,
}
