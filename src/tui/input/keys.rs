//! The one table of keys. The handler, the footer, the help and the manual all come from it.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::tui::state::Way::{Back, Forward};
use crate::tui::state::{
    ChangeCommand as Change, Command, Landmark, MenuCommand as Menu, PagerCommand as Pager, PickCommand as Pick,
    RanksCommand as Ranks, Reply, SessionCommand as Session, TimeCommand as Time, ViewCommand as View, Way,
};

/// When a key applies. Where two that apply share a key, the earlier in the table wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Context {
    Confirming,
    Leaving,
    AmongRanks,
    Reading,
    Waiting,
    AskedFits,
    AskedWhere,
    AskedNumber,
    AskedChoice,
    InTree,
    Home,
    Inspecting,
    Always,
}

/// When the footer names a key that applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    Usually,
    Picked,
    SideBySide,
    Recorded,
    /// In a scenario, whose heap is small enough to be shown stage by stage.
    Staged,
    Job,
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
pub struct Hint {
    pub occasion: Occasion,
    /// When not all fit, the lowest stay.
    pub rank: u8,
    pub label: &'static str,
}

/// Keys that do one thing, or a pair of keys for its two directions.
pub struct Binding {
    pub context: Context,
    /// Each command with its keys, separated by spaces. The footer shows the first of each, and the help all.
    pub keys: &'static [(&'static str, Command)],
    pub hint: Option<Hint>,
    /// Empty for a key that only the footer names.
    pub help: &'static str,
}

pub struct Group {
    pub title: &'static str,
    pub bindings: &'static [Binding],
}

/// Each row is: the context, the footer's `[occasion rank label]` if it names the key, the help, and the keys.
macro_rules! table {
    ($($context:ident [$($hint:tt)*] $help:literal { $($key:literal => $command:expr),+ })+) => {
        &[$(Binding { context: Context::$context, keys: &[$(($key, $command)),+], hint: hint!($($hint)*), help: $help }),+]
    };
}

macro_rules! hint {
    () => {
        None
    };
    ($occasion:ident $rank:literal $label:literal) => {
        Some(Hint { occasion: Occasion::$occasion, rank: $rank, label: $label })
    };
}

const fn next(landmark: Landmark, way: Way) -> Command {
    Command::time(Time::Next(landmark, way))
}

const OF_OVERLAYS_AND_QUESTIONS: &[Binding] = table! {
    Confirming [Usually 0 "yes"] "" { "y" => Command::Confirm }
    Confirming [Usually 0 "no"] "" { "n" => Command::Escape }
    Confirming [Usually 0 "command"] "" { ":" => Command::Prompt(":") }
    Leaving [Usually 0 "leave it running"] "" { "enter l q" => Command::Leave { stops_job: false } }
    Leaving [Usually 0 "stop it"] "" { "s" => Command::Leave { stops_job: true } }
    Leaving [Usually 0 "stay"] "" { "esc" => Command::Escape }
    AmongRanks [Usually 0 "choose"] "" { "↑ k" => Command::Ranks(Ranks::Choose(Back)), "↓ j" => Command::Ranks(Ranks::Choose(Forward)) }
    AmongRanks [Usually 0 "go into it"] "" { "enter" => Command::Ranks(Ranks::Enter(None)) }
    AmongRanks [Usually 0 "close"] "" { "esc A" => Command::Escape }
    Reading [Usually 0 "page"] "" { "← h" => Command::Pager(Pager::Turn(Back)), "→ l tab" => Command::Pager(Pager::Turn(Forward)) }
    Reading [Usually 0 "scroll"] "" { "↑ k" => Command::Pager(Pager::Scroll(Back)), "↓ j" => Command::Pager(Pager::Scroll(Forward)) }
    Reading [] "" { "pgup" => Command::Pager(Pager::ScrollFar(Back)), "pgdn space" => Command::Pager(Pager::ScrollFar(Forward)) }
    Reading [] "" { "d" => Command::Follow }
    Reading [Usually 0 "close"] "" { "esc ? enter" => Command::Escape }
    Reading [] "" { "q" => Command::Close }
    Waiting [Usually 0 "cancel"] "" { "esc" => Command::Escape }
    Waiting [Usually 0 "quit"] "" { "q" => Command::Quit }
    AskedFits [Usually 0 "it fits"] "" { "y" => Command::Session(Session::Answer(Reply::Yes)) }
    AskedFits [Usually 0 "it fails"] "" { "n" => Command::Session(Session::Answer(Reply::No)) }
    AskedWhere [Usually 0 "pick"] "" { "↑ k" => Command::pick(Pick::NextBlock(Back)), "↓ j" => Command::pick(Pick::NextBlock(Forward)) }
    AskedWhere [Usually 0 "answer"] "" { "enter" => Command::Session(Session::Answer(Reply::Yes)) }
    AskedWhere [Usually 0 "none of them"] "" { "n" => Command::Session(Session::Answer(Reply::No)) }
    AskedNumber [Usually 0 "type the answer"] "" { "enter" => Command::Prompt(":answer ") }
    AskedChoice [Usually 0 "or another number answers"] "" { "1" => Command::Session(Session::Answer(Reply::Choice(1))) }
    InTree [Usually 2 "fold"] "" { "enter" => Command::pick(Pick::Fold) }
    Home [Usually 0 "choose"] "" { "↑ k" => Command::Menu(Menu::Choose(Back)), "↓ j" => Command::Menu(Menu::Choose(Forward)) }
    Home [] "" { "pgup g home" => Command::Menu(Menu::ChooseEnd(Back)), "pgdn G end" => Command::Menu(Menu::ChooseEnd(Forward)) }
    Home [Usually 0 "open"] "" { "enter → l" => Command::Menu(Menu::OpenChosen) }
    Home [Usually 0 "open a file"] "" { "o :" => Command::Prompt(":open ") }
};

const TIME: &[Binding] = table! {
    Inspecting [Usually 1 "step"] "one step back, or forward"
        { "← h" => Command::time(Time::Step(Back)), "→ l" => Command::time(Time::Step(Forward)) }
    Inspecting [Staged 2 "stage"] "one stage of a step back, or forward: round, search, choose, split and so on"
        { "," => Command::time(Time::Stage(Back)), "." => Command::time(Time::Stage(Forward)) }
    Inspecting [LessonOver 0 "next lesson"] "at the end of a lesson, the next one" { "enter" => Command::Session(Session::NextLesson) }
    Inspecting [] "a twentieth of the run back, or forward"
        { "pgup H" => Command::time(Time::Leap(Back)), "pgdn L" => Command::time(Time::Leap(Forward)) }
    Inspecting [] "the start" { "g home" => Command::time(Time::Seek(0)) }
    Inspecting [Running 1 "now"] "the end, which for a running job is now" { "G end" => Command::time(Time::Seek(usize::MAX)) }
    Inspecting [Usually 5 "play"] "play or pause; at now, freeze the view or let it go on" { "space" => Command::time(Time::Play) }
    Inspecting [] "play slower, or faster" { "<" => Command::time(Time::Speed(Back)), ">" => Command::time(Time::Speed(Forward)) }
    Inspecting [] "the peak of used memory" { "p" => Command::time(Time::Peak) }
    Inspecting [Job 3 "phase"] "in a job, the phase before, or the next"
        { "(" => next(Landmark::Phase, Back), ")" => next(Landmark::Phase, Forward) }
    Inspecting [Job 3 "iteration"] "likewise an iteration" { "{" => next(Landmark::Iteration, Back), "}" => next(Landmark::Iteration, Forward) }
    Inspecting [] "the next OOM, or the one before" { "o" => next(Landmark::Oom, Forward), "O" => next(Landmark::Oom, Back) }
    Inspecting [] "likewise a split (a cut)" { "c" => next(Landmark::Split, Forward), "C" => next(Landmark::Split, Back) }
    Inspecting [] "likewise a merge" { "m" => next(Landmark::Merge, Forward), "M" => next(Landmark::Merge, Back) }
    Inspecting [] "likewise a new segment (a reservation), or a rise of a pool's high-water mark" { "r" => next(Landmark::Reserve, Forward), "R" => next(Landmark::Reserve, Back) }
    Inspecting [] "likewise a fault: a hazard or a rejection" { "f" => next(Landmark::Fault, Forward), "F" => next(Landmark::Fault, Back) }
    Inspecting [SideBySide 2 "differ"] "likewise a step where two allocators first part, or one grows or fails and another does not"
        { "d" => next(Landmark::Difference, Forward), "D" => next(Landmark::Difference, Back) }
};

const BLOCKS: &[Binding] = table! {
    Inspecting [Usually 5 "pick"] "pick a segment in Map, a block in Chain, a bin in Bins, a line in Why, a row in Tree (enter folds it)"
        { "↑ k" => Command::Session(Session::Move(None, Back)), "↓ j" => Command::Session(Session::Move(None, Forward)) }
    Inspecting [Picked 2 "block"] "pick the block before, or after"
        { "[" => Command::pick(Pick::NextBlock(Back)), "]" => Command::pick(Pick::NextBlock(Forward)) }
    Inspecting [Picked 2 "its alloc"] "go to the picked block's beginning: its allocation" { "b" => Command::time(Time::ToAllocation) }
    Inspecting [Picked 2 "its free"] "go to its end: its free" { "e" => Command::time(Time::ToFree) }
    Inspecting [Picked 2 "free now"] "free it now" { "x" => Command::change(Change::FreePicked) }
    Inspecting [Usually 5 "find"] "find by name, source line, size (4MiB, >1GiB) or segment (#3)" { "/" => Command::Prompt("/") }
    Inspecting [Searched 1 "match"] "the next lit block, or the one before"
        { "n" => Command::pick(Pick::NextLit(Forward)), "N" => Command::pick(Pick::NextLit(Back)) }
};

const CHANGES: &[Binding] = table! {
    Inspecting [Usually 3 "command"] "type a step or a command; in the past, a step forks the run" { ":" => Command::Prompt(":") }
    Inspecting [] "start to type an allocation" { "i" => Command::Prompt(":alloc ") }
    Inspecting [Edited 3 "undo"] "undo a change" { "u" => Command::change(Change::Undo) }
    Inspecting [] "redo it" { "ctrl-r" => Command::change(Change::Redo) }
    Inspecting [Edited 4 "undo all"] "undo all changes, back to where you left the file" { "U" => Command::change(Change::UndoAll) }
    Inspecting [SideBySide 2 "allocator"] "look into the next allocator; with only one, choose others" { "a" => Command::Session(Session::NextLane) }
    Inspecting [Recorded 4 "what if"] "what if: another setting or rule, beside this run" { "w" => Command::Session(Session::SuggestWhatIf) }
    Inspecting [Recorded 4 "tune"] "tune: search the allocator's settings" { "T" => Command::Session(Session::Tune) }
    Inspecting [Lifetimes 2 "plan"] "plan: the best packing beside this run; again drops it" { "P" => Command::change(Change::Plan) }
    Inspecting [Ranks 1 "ranks"] "all the ranks of the job" { "A" => Command::Ranks(Ranks::Show) }
    Inspecting [] "mark this moment, so that the Tree shows what differs from it; again drops the mark" { "'" => Command::Session(Session::Mark) }
    Inspecting [] "explain: the whole report" { "E" => Command::Session(Session::Explain) }
};

const VIEW: &[Binding] = table! {
    Inspecting [Recorded 4 "sort"] "sort segments by address, free bytes or size" { "s" => Command::view(View::Sort) }
    Inspecting [Usually 5 "panel"] "focus the next panel, or the one before"
        { "tab" => Command::view(View::FocusNext(Forward)), "shift-tab" => Command::view(View::FocusNext(Back)) }
    Inspecting [Usually 5 "enlarge"] "enlarge the focused panel, or restore it" { "z" => Command::view(View::Enlarge) }
    Inspecting [Usually 5 "zoom"] "zoom the Map in, or out to the whole card; time, if the Timeline or the Packing has the focus"
        { "+ =" => Command::view(View::Zoom(Forward)), "-" => Command::view(View::Zoom(Back)) }
    Inspecting [Packing 3 "other view"] "the Packing, which is address against time, or the usual panels" { "V" => Command::Session(Session::Packing) }
    Inspecting [Packing 3 "zoom addresses"] "zoom the Packing's addresses in, or out"
        { "y" => Command::view(View::ZoomAddresses(Forward)), "Y" => Command::view(View::ZoomAddresses(Back)) }
    Inspecting [Usually 5 "colour"] "colour by state, role, source line, stream or age" { "v" => Command::view(View::Colour) }
    Inspecting [Staged 5 "true scale"] "the true scale, or the one that folds long stretches" { "t" => Command::view(View::TrueScale) }
    Inspecting [] "scroll the Map" { "K" => Command::view(View::ScrollMap(Back)), "J" => Command::view(View::ScrollMap(Forward)) }
};

const ANYWHERE: &[Binding] = table! {
    Always [] "back out: of a pick, a page or a long job, and at last to the start screen" { "esc" => Command::Escape }
    Always [] "suspend" { "ctrl-z" => Command::Suspend }
    Always [Usually 0 "help"] "this help" { "?" => Command::Help }
    Always [Usually 0 "quit"] "quit" { "q ctrl-c" => Command::Quit }
};

/// As the help lists them.
pub const GROUPS: &[Group] = &[
    Group { title: "Time", bindings: TIME },
    Group { title: "Blocks", bindings: BLOCKS },
    Group { title: "Changes", bindings: CHANGES },
    Group { title: "View", bindings: VIEW },
    Group { title: "Anywhere", bindings: ANYWHERE },
];

pub fn bindings() -> impl Iterator<Item = &'static Binding> {
    OF_OVERLAYS_AND_QUESTIONS.iter().chain(GROUPS.iter().flat_map(|group| group.bindings))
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

pub fn command_for(key: KeyEvent, contexts: &[Context]) -> Option<Command> {
    command_named(&name(key), contexts).cloned()
}

fn command_named(key: &str, contexts: &[Context]) -> Option<&'static Command> {
    let mut keys = bindings().filter(|binding| contexts.contains(&binding.context)).flat_map(|binding| binding.keys);
    keys.find(|(names, _)| names.split(' ').any(|name| name == key)).map(|(_, command)| command)
}

impl Binding {
    /// Whether its first key does what it says now, and is not taken by a binding before it.
    pub fn applies(&self, contexts: &[Context]) -> bool {
        let (names, command) = &self.keys[0];
        contexts.contains(&self.context) && command_named(first_name(names), contexts) == Some(command)
    }

    /// What a click on its hint does. Of a pair of arrows or brackets, that is the one that goes forward.
    pub fn clicked(&self) -> Command {
        let is_backward = matches!(first_name(self.keys[0].0), "←" | "↑" | "[" | "(" | "{" | ",");
        self.keys[usize::from(is_backward)].1.clone()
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
