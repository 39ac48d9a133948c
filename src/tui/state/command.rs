//! Everything that the user can ask for. Commands are grouped by the part of the state that takes them, so that each
//! part can match on all of its own.

use std::borrow::Cow;
use std::path::PathBuf;

use super::{Highlight, Panel, PopupCommand, QuizReply};
use crate::alloc::Spec;
use crate::analysis::MatchOrder;
use crate::edit::Edit;
use crate::format::FileStamp;
use crate::job::BranchPath;
use crate::workload::{Capacity, LineId};

#[derive(Clone, PartialEq)]
pub enum AppCommand {
    Quit,
    /// Ctrl-C.
    Interrupt,
    Suspend,
    /// Backs out of whatever is innermost.
    Escape,
    Help,
    /// Opens the `:` line, or the `/` line, with this typed.
    Prompt(Cow<'static, str>),
    Open(PathBuf),
    Sandbox,
    /// Into the start screen.
    Paste(String),
    /// `q` on a page.
    Close,
    /// A yes to the question that is up.
    Confirm,
    /// To the question of our job: whether to stop it.
    Leave {
        stops_job: bool,
    },
    Ranks(RanksCommand),
    Line(LineCommand),
    Pager(PagerCommand),
    /// Closes the page that is up, and goes to the step that it names.
    Follow,
    Menu(MenuCommand),
    Popup(PopupCommand),
    Share(ShareRequest),
    Session(SessionCommand),
}

#[derive(Clone, PartialEq)]
pub enum ShareRequest {
    Screenshot(PathBuf),
    Page { path: PathBuf, with_source: bool },
}

/// For the line that is being typed.
#[derive(Clone, PartialEq)]
pub enum LineCommand {
    Edit(LineEdit),
    /// Enter, with what the line means, or why it means nothing.
    Submit(Result<Box<AppCommand>, String>),
}

#[derive(Clone, PartialEq)]
pub enum LineEdit {
    Insert(String),
    Move(Way),
    MoveToEnd(Way),
    Delete(Way),
    DeleteToEnd(Way),
    DeleteWord,
    /// An earlier or a later line of the history.
    Recall(Way),
    /// Tab, with the words that could stand at the cursor.
    Complete(Vec<String>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum PagerCommand {
    Turn(Way),
    TurnTo(usize),
    Scroll(Way),
    ScrollFar(Way),
}

#[derive(Clone, Copy, PartialEq)]
pub enum RanksCommand {
    Show,
    Choose(Way),
    /// This row, or else the chosen one.
    Enter(Option<usize>),
}

/// For the start screen.
#[derive(Clone, Copy, PartialEq)]
pub enum MenuCommand {
    Choose(Way),
    ChooseEnd(Way),
    /// The first item of the next section, or of the one before.
    ChooseSection(Way),
    ChooseFirstOf(usize),
    OpenChosen,
    OpenNextLesson,
}

/// For the file that is open.
#[derive(Clone, PartialEq)]
pub enum SessionCommand {
    Time(TimeCommand),
    Pick(PickCommand),
    View(ViewCommand),
    Change(ChangeCommand),
    /// Up or down, in a panel, or in the one that has the focus.
    Move(Option<Panel>, Way),
    /// To a lesson's question.
    Answer(QuizReply),
    NextLesson,
    NextLane,
    Gpu(u32),
    Dump(usize),
    Save(Option<PathBuf>),
    /// Marks this moment for the Tree to compare with, or drops the mark.
    Mark,
    /// Compares with the peak of another file.
    Diff(PathBuf),
    /// Shows address against time, or the usual panels again.
    Packing,
    Explain,
    Tune,
    Compare,
    /// Offers edits of what is picked, or else opens the `:` line with a likely setting to try.
    SuggestWhatIf,
    Jumps,
    /// Shows the Source, or hides it.
    Source,
    OpenEditor,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TimeCommand {
    Step(Way),
    Stage(Way),
    /// A stage of the step that is shown.
    ToStage(usize),
    Leap(Way),
    Seek(usize),
    Next(Landmark, Way),
    Peak,
    ToAllocation,
    ToFree,
    Play,
    /// The clock's, while it plays.
    PlayOn,
    Speed(Way),
}

#[derive(Clone, PartialEq)]
pub enum PickCommand {
    NextBlock(Way),
    /// The block at an address of a lane, or with none just the lane.
    At {
        lane: usize,
        address: Option<u64>,
    },
    Light(Highlight),
    /// A row of the Tree. One that is picked already opens or closes.
    Branch(BranchPath),
    /// Opens or closes the picked row of the Tree.
    Fold,
    /// Groups the Tree by holder, or by role again.
    Regroup,
    Find(String),
    /// By this, or else by the next column.
    SortMatches(Option<MatchOrder>),
    /// A line of the Source.
    Line(LineId),
    NextLit(Way),
}

#[derive(Clone, Copy, PartialEq)]
pub enum ViewCommand {
    Focus(Panel),
    FocusNext(Way),
    Enlarge,
    Zoom(Way),
    ZoomAddresses(Way),
    ScrollMap(Way),
    ScrollWhy(Way),
    Sort,
    Colour,
    TrueScale,
}

/// These replace the run, and can be undone.
#[derive(Clone, PartialEq)]
pub enum ChangeCommand {
    /// Steps, as they were typed.
    Append(String),
    FreePicked,
    Allocators(Vec<Spec>),
    /// Settings or SPECs, as they were typed.
    WhatIf(Vec<String>),
    /// After those that have been made.
    Edit(Edit),
    /// Options for the allocator that is looked into. The result runs beside it.
    Rule(String),
    /// In place of the programs that run now.
    Programs(Vec<Spec>),
    /// Runs a plan beside the others, or drops it.
    Plan,
    Capacity(Capacity),
    /// The watcher's: the file or a program has changed, and the file is now like this.
    Reload(Option<FileStamp>),
    Undo,
    Redo,
    UndoAll,
}

/// Short ways to write a session's commands. They are functions, and not `From`, so that the key table can use them.
impl AppCommand {
    pub const fn prompt(text: &'static str) -> Self {
        Self::Prompt(Cow::Borrowed(text))
    }

    pub const fn time(command: TimeCommand) -> Self {
        Self::Session(SessionCommand::Time(command))
    }

    pub const fn pick(command: PickCommand) -> Self {
        Self::Session(SessionCommand::Pick(command))
    }

    pub const fn view(command: ViewCommand) -> Self {
        Self::Session(SessionCommand::View(command))
    }

    pub const fn change(command: ChangeCommand) -> Self {
        Self::Session(SessionCommand::Change(command))
    }

    pub const fn pick_at(lane: usize, address: u64) -> Self {
        Self::pick(PickCommand::At { lane, address: Some(address) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Back,
    Forward,
}

impl Way {
    pub fn sign(self) -> isize {
        if self == Self::Forward { 1 } else { -1 }
    }

    pub fn opposite(self) -> Self {
        if self == Self::Forward { Self::Back } else { Self::Forward }
    }

    /// The next of `count` things, going round. With none so far, the first in this direction.
    pub fn turn(self, from: Option<usize>, count: usize) -> usize {
        match self {
            Self::Forward => from.map_or(0, |from| from + 1) % count.max(1),
            Self::Back => from.filter(|&from| from > 0).unwrap_or(count).min(count).saturating_sub(1),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landmark {
    Oom,
    Peak,
    PeakReserved,
    Flush,
    Split,
    Merge,
    Reserve,
    Fault,
    Difference,
    Phase,
    Iteration,
}

impl Landmark {
    pub fn name(self) -> &'static str {
        match self {
            Self::Oom => "OOM",
            Self::Peak | Self::PeakReserved => "peak",
            Self::Flush => "flush",
            Self::Split => "split",
            Self::Merge => "merge",
            Self::Reserve => "new segment or rise of the high-water mark",
            Self::Fault => "hazard or rejection",
            Self::Difference => "step at which the allocators differ",
            Self::Phase => "phase",
            Self::Iteration => "iteration",
        }
    }
}
