//! The one table of keys. The handler, the footer, the help and the manual all come from it.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::tui::state::Way::{Back, Forward};
use crate::tui::state::{
    AppCommand, ChangeCommand as Change, Landmark, MenuCommand as Menu, PagerCommand as Pager, PickCommand as Pick,
    PopupCommand as Popup, QuizReply, RanksCommand as Ranks, SessionCommand as Session, TimeCommand as Time,
    ViewCommand as View, Way,
};

/// When a key applies. Where two that apply share a key, the earlier in the table wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyContext {
    Confirming,
    Leaving,
    AmongRanks,
    AmongJumps,
    AmongWhatIfs,
    InPopup,
    Reading,
    Waiting,
    AskedFits,
    AskedWhere,
    AskedNumber,
    AskedChoice,
    InTree,
    InMatches,
    InSource,
    Home,
    Inspecting,
    Always,
}

/// When the footer names a key that applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HintCondition {
    Usually,
    Picked,
    SideBySide,
    Recorded,
    /// In a scenario, whose heap is small enough to be shown stage by stage.
    Staged,
    /// Its stacks have lines.
    Lines,
    /// The program was searched for holders.
    Holders,
    /// Address against time is shown.
    Packing,
    /// The file is a list of lifetimes, and no plan runs.
    Lifetimes,
    Edited,
    Ranks,
    Running,
    Searched,
    LessonOver,
}

/// How the footer names a key.
#[derive(Clone, Copy)]
pub struct KeyHint {
    pub occasion: HintCondition,
    /// When not all fit, the lowest stay.
    pub rank: u8,
    pub label: &'static str,
}

/// Keys that do one thing, or a pair of keys for its two directions.
pub struct Binding {
    pub context: KeyContext,
    /// Each command with its keys, separated by spaces. The footer shows the first of each, and the help all.
    pub keys: &'static [(&'static str, AppCommand)],
    pub hint: Option<KeyHint>,
    /// Empty for a key that only the footer names.
    pub help: &'static str,
}

pub struct KeyGroup {
    pub title: &'static str,
    pub bindings: &'static [Binding],
}

/// Each row is: the context, the footer's `[occasion rank label]` if it names the key, the help, and the keys.
macro_rules! table {
    ($($context:ident [$($hint:tt)*] $help:literal { $($key:literal => $command:expr),+ })+) => {
        &[$(Binding { context: KeyContext::$context, keys: &[$(($key, $command)),+], hint: hint!($($hint)*), help: $help }),+]
    };
}

macro_rules! hint {
    () => {
        None
    };
    ($occasion:ident $rank:literal $label:literal) => {
        Some(KeyHint { occasion: HintCondition::$occasion, rank: $rank, label: $label })
    };
}

const fn next(landmark: Landmark, way: Way) -> AppCommand {
    AppCommand::time(Time::Next(landmark, way))
}

const OF_OVERLAYS_AND_QUESTIONS: &[Binding] = table! {
    Confirming [Usually 0 "yes"] "" { "y" => AppCommand::Confirm }
    Confirming [Usually 0 "no"] "" { "n" => AppCommand::Escape }
    Confirming [Usually 0 "command"] "" { ":" => AppCommand::prompt(":") }
    Confirming [] "" { "/" => AppCommand::prompt("/") }
    Leaving [Usually 0 "leave it running"] "" { "enter l q" => AppCommand::Leave { stops_job: false } }
    Leaving [Usually 0 "stop it"] "" { "s" => AppCommand::Leave { stops_job: true } }
    Leaving [Usually 0 "stay"] "" { "esc" => AppCommand::Escape }
    AmongRanks [Usually 0 "choose"] "" { "↑ k" => AppCommand::Ranks(Ranks::Choose(Back)), "↓ j" => AppCommand::Ranks(Ranks::Choose(Forward)) }
    AmongRanks [Usually 0 "go into it"] "" { "enter" => AppCommand::Ranks(Ranks::Enter(None)) }
    AmongRanks [Usually 0 "close"] "" { "esc A" => AppCommand::Escape }
    InPopup [Usually 0 "choose"] "" { "↑ k" => AppCommand::Popup(Popup::Choose(Back)), "↓ j" => AppCommand::Popup(Popup::Choose(Forward)) }
    AmongJumps [Usually 0 "go"] "" { "enter → l" => AppCommand::Popup(Popup::Run(None)) }
    AmongJumps [Usually 0 "go back"] "" { "← h" => AppCommand::Popup(Popup::RunEarlier) }
    AmongWhatIfs [Usually 0 "try it"] "" { "enter" => AppCommand::Popup(Popup::Run(None)) }
    AmongWhatIfs [Usually 0 "change it first"] "" { "tab :" => AppCommand::Popup(Popup::Type) }
    InPopup [Usually 0 "close"] "" { "esc q w ;" => AppCommand::Escape }
    Reading [Usually 0 "page"] "" { "← h" => AppCommand::Pager(Pager::Turn(Back)), "→ l tab" => AppCommand::Pager(Pager::Turn(Forward)) }
    Reading [Usually 0 "scroll"] "" { "↑ k" => AppCommand::Pager(Pager::Scroll(Back)), "↓ j" => AppCommand::Pager(Pager::Scroll(Forward)) }
    Reading [] "" { "pgup" => AppCommand::Pager(Pager::ScrollFar(Back)), "pgdn space" => AppCommand::Pager(Pager::ScrollFar(Forward)) }
    Reading [] "" { "d" => AppCommand::Follow }
    Reading [Usually 0 "close"] "" { "esc ? enter" => AppCommand::Escape }
    Reading [] "" { "q" => AppCommand::Close }
    Waiting [Usually 0 "cancel"] "" { "esc" => AppCommand::Escape }
    Waiting [Usually 0 "quit"] "" { "q" => AppCommand::Quit }
    AskedFits [Usually 0 "it fits"] "" { "y" => AppCommand::Session(Session::Answer(QuizReply::Yes)) }
    AskedFits [Usually 0 "it fails"] "" { "n" => AppCommand::Session(Session::Answer(QuizReply::No)) }
    AskedWhere [Usually 0 "pick"] "" { "↑ k" => AppCommand::pick(Pick::NextBlock(Back)), "↓ j" => AppCommand::pick(Pick::NextBlock(Forward)) }
    AskedWhere [Usually 0 "answer"] "" { "enter" => AppCommand::Session(Session::Answer(QuizReply::Yes)) }
    AskedWhere [Usually 0 "none of them"] "" { "n" => AppCommand::Session(Session::Answer(QuizReply::No)) }
    AskedNumber [Usually 0 "type the answer"] "" { "enter" => AppCommand::prompt(":answer ") }
    AskedChoice [Usually 0 "or another number answers"] "" { "1" => AppCommand::Session(Session::Answer(QuizReply::Choice(1))) }
    InTree [Usually 2 "fold"] "" { "enter" => AppCommand::pick(Pick::Fold) }
    InMatches [Usually 1 "sort"] "" { "s" => AppCommand::pick(Pick::SortMatches(None)) }
    InSource [Usually 1 "open in $EDITOR"] "" { "enter" => AppCommand::Session(Session::OpenEditor) }
    Home [Usually 0 "choose"] "" { "↑ k" => AppCommand::Menu(Menu::Choose(Back)), "↓ j" => AppCommand::Menu(Menu::Choose(Forward)) }
    Home [Usually 0 "chapter"] ""
        { "tab pgdn" => AppCommand::Menu(Menu::ChooseSection(Forward)), "shift-tab pgup" => AppCommand::Menu(Menu::ChooseSection(Back)) }
    Home [] "" { "g home" => AppCommand::Menu(Menu::ChooseEnd(Back)), "G end" => AppCommand::Menu(Menu::ChooseEnd(Forward)) }
    Home [Usually 0 "open"] "" { "enter → l" => AppCommand::Menu(Menu::OpenChosen) }
    Home [Usually 0 "open a file"] "" { "o :" => AppCommand::prompt(":open ") }
};

const TIME: &[Binding] = table! {
    Inspecting [Usually 1 "step"] "one step back, or forward"
        { "← h" => AppCommand::time(Time::Step(Back)), "→ l" => AppCommand::time(Time::Step(Forward)) }
    Inspecting [Staged 2 "stage"] "one stage of a step back, or forward: round, search, choose, split and so on"
        { "," => AppCommand::time(Time::Stage(Back)), "." => AppCommand::time(Time::Stage(Forward)) }
    Inspecting [LessonOver 0 "next lesson"] "at the end of a lesson, the next one" { "enter" => AppCommand::Session(Session::NextLesson) }
    Inspecting [] "a twentieth of the run back, or forward"
        { "pgup H" => AppCommand::time(Time::Leap(Back)), "pgdn L" => AppCommand::time(Time::Leap(Forward)) }
    Inspecting [] "the start" { "g home" => AppCommand::time(Time::Seek(0)) }
    Inspecting [Running 1 "now"] "the end, which for a running job is now" { "G end" => AppCommand::time(Time::Seek(usize::MAX)) }
    Inspecting [Usually 5 "play"] "play or pause; at now, freeze the view or let it go on" { "space" => AppCommand::time(Time::Play) }
    Inspecting [] "play slower, or faster" { "<" => AppCommand::time(Time::Speed(Back)), ">" => AppCommand::time(Time::Speed(Forward)) }
    Inspecting [Usually 3 "jump"] "jump: to an OOM, a peak, a flush, a split, a merge, a fault, a phase and more"
        { ";" => AppCommand::Session(Session::Jumps) }
};

/// The menu of jumps names these, so the help does not.
const JUMPS: &[Binding] = table! {
    Inspecting [] "" { "p" => AppCommand::time(Time::Peak) }
    Inspecting [] "" { "(" => next(Landmark::Phase, Back), ")" => next(Landmark::Phase, Forward) }
    Inspecting [] "" { "{" => next(Landmark::Iteration, Back), "}" => next(Landmark::Iteration, Forward) }
    Inspecting [] "" { "o" => next(Landmark::Oom, Forward), "O" => next(Landmark::Oom, Back) }
    Inspecting [] "" { "c" => next(Landmark::Split, Forward), "C" => next(Landmark::Split, Back) }
    Inspecting [] "" { "m" => next(Landmark::Merge, Forward), "M" => next(Landmark::Merge, Back) }
    Inspecting [] "" { "r" => next(Landmark::Reserve, Forward), "R" => next(Landmark::Reserve, Back) }
    Inspecting [] "" { "f" => next(Landmark::Fault, Forward), "F" => next(Landmark::Fault, Back) }
    Inspecting [] "" { "d" => next(Landmark::Difference, Forward), "D" => next(Landmark::Difference, Back) }
};

const BLOCKS: &[Binding] = table! {
    Inspecting [Usually 5 "pick"] "pick a segment in Map, a block in Chain, a bin in Bins, a line in Why, a row in Tree (enter folds it)"
        { "↑ k" => AppCommand::Session(Session::Move(None, Back)), "↓ j" => AppCommand::Session(Session::Move(None, Forward)) }
    Inspecting [Picked 3 "block"] "pick the block before, or after"
        { "[" => AppCommand::pick(Pick::NextBlock(Back)), "]" => AppCommand::pick(Pick::NextBlock(Forward)) }
    Inspecting [Picked 3 "its alloc"] "go to the picked block's beginning: its allocation" { "b" => AppCommand::time(Time::ToAllocation) }
    Inspecting [Picked 3 "its free"] "go to its end: its free" { "e" => AppCommand::time(Time::ToFree) }
    Inspecting [Picked 3 "free now"] "free it now; in a trace, the later events stay" { "x" => AppCommand::change(Change::FreePicked) }
    Inspecting [Usually 3 "find"] "find and list blocks, by a query (train.py:12 size>1MiB), a name, a size or a segment (#3)" { "/" => AppCommand::prompt("/") }
    Inspecting [Searched 1 "match"] "the next lit block, or the one before"
        { "n" => AppCommand::pick(Pick::NextLit(Forward)), "N" => AppCommand::pick(Pick::NextLit(Back)) }
};

const CHANGES: &[Binding] = table! {
    Inspecting [Usually 3 "command"] "type a step or a command; in the past, a step forks the run" { ":" => AppCommand::prompt(":") }
    Inspecting [] "start to type an allocation" { "i" => AppCommand::prompt(":alloc ") }
    Inspecting [Edited 2 "undo"] "undo a change" { "u" => AppCommand::change(Change::Undo) }
    Inspecting [] "redo it" { "ctrl-r" => AppCommand::change(Change::Redo) }
    Inspecting [Edited 4 "undo all"] "undo all changes, back to where you left the file" { "U" => AppCommand::change(Change::UndoAll) }
    Inspecting [SideBySide 2 "allocator"] "look into the next allocator; with only one, choose others" { "a" => AppCommand::Session(Session::NextLane) }
    Inspecting [Recorded 1 "what if"] "what if: a fix, an edit of what is picked, a setting or a rule, beside this run" { "w" => AppCommand::Session(Session::SuggestWhatIf) }
    Inspecting [Recorded 4 "tune"] "tune: search the allocator's settings" { "T" => AppCommand::Session(Session::Tune) }
    Inspecting [Lifetimes 2 "plan"] "plan: the best packing beside this run; again drops it" { "P" => AppCommand::change(Change::Plan) }
    Inspecting [Ranks 1 "ranks"] "all the ranks of the job" { "A" => AppCommand::Ranks(Ranks::Show) }
    Inspecting [Holders 2 "holders"] "group the Tree by the variable that holds each block, or by role" { "B" => AppCommand::pick(Pick::Regroup) }
    Inspecting [] "mark this moment, so that the Tree shows what differs from it; again drops the mark" { "'" => AppCommand::Session(Session::Mark) }
    Inspecting [] "explain: the whole report" { "E" => AppCommand::Session(Session::Explain) }
};

const VIEW: &[Binding] = table! {
    Inspecting [Recorded 4 "sort"] "sort segments by address, free bytes or size; in Matches, by size, age or line" { "s" => AppCommand::view(View::Sort) }
    Inspecting [Usually 5 "panel"] "focus the next panel, or the one before"
        { "tab" => AppCommand::view(View::FocusNext(Forward)), "shift-tab" => AppCommand::view(View::FocusNext(Back)) }
    Inspecting [Usually 5 "enlarge"] "enlarge the focused panel, or restore it" { "z" => AppCommand::view(View::Enlarge) }
    Inspecting [Usually 5 "zoom"] "zoom the Map in, or out to the whole card; time, if the Timeline or the Packing has the focus"
        { "+ =" => AppCommand::view(View::Zoom(Forward)), "-" => AppCommand::view(View::Zoom(Back)) }
    Inspecting [Lines 3 "source"] "the Source around the picked or blamed line; there, enter opens $EDITOR" { "S" => AppCommand::Session(Session::Source) }
    Inspecting [Packing 3 "other view"] "the Packing, which is address against time, or the usual panels" { "V" => AppCommand::Session(Session::Packing) }
    Inspecting [Packing 3 "zoom addresses"] "zoom the Packing's addresses in, or out"
        { "y" => AppCommand::view(View::ZoomAddresses(Forward)), "Y" => AppCommand::view(View::ZoomAddresses(Back)) }
    Inspecting [Usually 5 "colour"] "colour by state, role, source line, stream or age" { "v" => AppCommand::view(View::Colour) }
    Inspecting [Staged 5 "true scale"] "the true scale, or the one that folds long stretches" { "t" => AppCommand::view(View::TrueScale) }
    Inspecting [] "scroll the Map" { "K" => AppCommand::view(View::ScrollMap(Back)), "J" => AppCommand::view(View::ScrollMap(Forward)) }
};

const ANYWHERE: &[Binding] = table! {
    Always [] "back out: of a pick, a page or a long job, and at last to the start screen" { "esc" => AppCommand::Escape }
    Always [] "suspend" { "ctrl-z" => AppCommand::Suspend }
    Always [Usually 0 "help"] "this help" { "?" => AppCommand::Help }
    Always [Usually 0 "quit"] "quit" { "q ctrl-c" => AppCommand::Quit }
};

/// As the help lists them.
pub const GROUPS: &[KeyGroup] = &[
    KeyGroup { title: "Time", bindings: TIME },
    KeyGroup { title: "Blocks", bindings: BLOCKS },
    KeyGroup { title: "Changes", bindings: CHANGES },
    KeyGroup { title: "View", bindings: VIEW },
    KeyGroup { title: "Anywhere", bindings: ANYWHERE },
];

pub fn bindings() -> impl Iterator<Item = &'static Binding> {
    OF_OVERLAYS_AND_QUESTIONS.iter().chain(JUMPS).chain(GROUPS.iter().flat_map(|group| group.bindings))
}

/// As the table spells it.
fn name(key: KeyEvent) -> String {
    match key.code {
        KeyCode::Char(letter) if key.modifiers == KeyModifiers::CONTROL => format!("ctrl-{letter}"),
        KeyCode::Left => "←".into(),
        KeyCode::Right => "→".into(),
        KeyCode::Up => "↑".into(),
        KeyCode::Down => "↓".into(),
        KeyCode::PageUp => "pgup".into(),
        KeyCode::PageDown => "pgdn".into(),
        KeyCode::BackTab => "shift-tab".into(),
        KeyCode::Char(' ') => "space".into(),
        KeyCode::Char(letter) => letter.into(),
        other => format!("{other:?}").to_lowercase(),
    }
}

/// The key that the table spells so. An arrow can also be named by a word.
pub fn parse(text: &str) -> Option<KeyEvent> {
    use KeyCode::*;
    let text = match text {
        "left" => "←",
        "right" => "→",
        "up" => "↑",
        "down" => "↓",
        other => other,
    };
    let special = [Left, Right, Up, Down, PageUp, PageDown, Tab, BackTab, Enter, Esc, Home, End, Backspace, Char(' ')];
    let letter = Char(text.chars().next_back()?);
    let letters = [letter.into(), KeyEvent::new(letter, KeyModifiers::CONTROL)];
    special.map(KeyEvent::from).into_iter().chain(letters).find(|&key| name(key) == text)
}

pub fn command_for(key: KeyEvent, contexts: &[KeyContext]) -> Option<AppCommand> {
    command_named(&name(key), contexts).cloned()
}

fn command_named(key: &str, contexts: &[KeyContext]) -> Option<&'static AppCommand> {
    let mut keys = bindings().filter(|binding| contexts.contains(&binding.context)).flat_map(|binding| binding.keys);
    keys.find(|(names, _)| names.split(' ').any(|name| name == key)).map(|(_, command)| command)
}

impl Binding {
    /// Whether its first key does what it says now, and is not taken by a binding before it.
    pub fn applies(&self, contexts: &[KeyContext]) -> bool {
        let (names, command) = &self.keys[0];
        contexts.contains(&self.context) && command_named(first_name(names), contexts) == Some(command)
    }

    /// What a click on its hint does. Of a pair of arrows or brackets, that is the one that goes forward.
    pub fn clicked(&self) -> AppCommand {
        let is_backward = matches!(first_name(self.keys[0].0), "←" | "↑" | "[" | "(" | "{" | ",");
        self.keys[usize::from(is_backward && self.keys.len() > 1)].1.clone()
    }

    /// For the footer: `←→`, `tab`. A second key is left out if it has letters.
    pub fn short(&self) -> String {
        let mut text = first_name(self.keys[0].0).to_owned();
        for (names, _) in &self.keys[1..] {
            if !first_name(names).contains(char::is_alphabetic) {
                text += first_name(names);
            }
        }
        text
    }

    /// For the help: `← h, → l`.
    pub fn long(&self) -> String {
        self.keys.iter().map(|(names, _)| *names).collect::<Vec<_>>().join(if self.keys[0].0 == "," {
            " "
        } else {
            ", "
        })
    }
}

fn first_name(names: &str) -> &str {
    names.split_once(' ').map_or(names, |(first, _)| first)
}
