//! What the start screen offers.

use std::cell::OnceCell;
use std::path::PathBuf;

use super::{AppCommand, Files, MenuCommand, Score, Scores, Way};
use crate::base::Progress;
use crate::engine::reader;
use crate::format::{COURSE, Chapter, EXAMPLE_SNAPSHOT, Limits, MORE_WORKLOADS, WORKLOADS};
use crate::workload::Workload;

pub struct MenuItem {
    /// Its index among [`Home::sections`].
    pub section: usize,
    pub title: String,
    pub summary: String,
    pub command: AppCommand,
    /// For a lesson, its name and how many questions it has.
    pub lesson: Option<(&'static str, usize)>,
}

/// A heading of the list.
pub struct MenuSection {
    pub title: &'static str,
    pub question: &'static str,
}

const WORKLOADS_SECTION: usize = 1 + COURSE.len();

pub struct Home {
    /// Files of unsaved steps from earlier runs of the program.
    recovered: Vec<PathBuf>,
    /// Made when first shown, since it reads every lesson.
    items: OnceCell<Vec<MenuItem>>,
    chosen: usize,
    scores: Scores,
    has_unsaved_scores: bool,
}

impl Home {
    pub fn new(recovered: Vec<PathBuf>, scores: Scores) -> Self {
        Self { recovered, items: OnceCell::new(), chosen: 0, scores, has_unsaved_scores: false }
    }

    /// What to start with, each chapter of the course, and the workloads.
    pub fn sections() -> impl Iterator<Item = MenuSection> {
        let chapters = COURSE.iter().map(|chapter| MenuSection { title: chapter.title, question: chapter.question });
        let workloads = MenuSection { title: "Workloads", question: "Longer runs, to compare allocators on." };
        [MenuSection { title: "Start here", question: "" }].into_iter().chain(chapters).chain([workloads])
    }

    /// The first that is not finished, or else the first of all.
    pub fn next_lesson(&self) -> &MenuItem {
        let mut lessons = self.items().iter().filter(|item| item.lesson.is_some());
        let first = lessons.clone().next().expect("there is a course");
        lessons.find(|item| self.score(item).is_none_or(|score| !score.finished)).unwrap_or(first)
    }

    /// `None` for what is no lesson, or has not been begun.
    pub fn score(&self, item: &MenuItem) -> Option<Score> {
        let (name, questions) = item.lesson?;
        // A later release may have changed the lesson.
        self.scores.of(name).map(|score| Score { right: score.right.min(questions), questions, ..score })
    }

    pub(super) fn note_score(&mut self, lesson: &str, score: Score) {
        self.has_unsaved_scores |= self.scores.note(lesson, score);
    }

    pub(super) fn take_unsaved_scores(&mut self) -> Option<Scores> {
        std::mem::take(&mut self.has_unsaved_scores).then(|| self.scores.clone())
    }

    pub fn items(&self) -> &[MenuItem] {
        self.items
            .get_or_init(|| first_items(&self.recovered).into_iter().chain(lessons()).chain(workloads()).collect())
    }

    pub fn chosen(&self) -> usize {
        self.chosen
    }

    /// Returns what opens the chosen item, if the command is to open it.
    pub(super) fn apply(&mut self, command: MenuCommand) -> Option<AppCommand> {
        let count = self.items().len();
        match command {
            MenuCommand::Choose(way) => self.chosen = way.turn(Some(self.chosen), count),
            MenuCommand::ChooseEnd(Way::Back) => self.chosen = 0,
            MenuCommand::ChooseEnd(Way::Forward) => self.chosen = count - 1,
            MenuCommand::ChooseSection(way) => {
                let section = way.turn(Some(self.items()[self.chosen].section), WORKLOADS_SECTION + 1);
                return self.apply(MenuCommand::ChooseFirstOf(section));
            }
            MenuCommand::ChooseFirstOf(section) => {
                self.chosen = self.items().iter().position(|item| item.section == section)?;
            }
            MenuCommand::OpenNextLesson => return Some(self.next_lesson().command.clone()),
            MenuCommand::OpenChosen => return Some(self.items()[self.chosen].command.clone()),
        }
        None
    }

    /// Coming back to the list finds the cursor on the lesson that was open.
    pub(super) fn remember(&mut self, opened: &Files) {
        let Some(name) = opened.source.clone().filter(|_| !opened.is_external) else { return };
        let opens_it = AppCommand::Open(name);
        if let Some(index) = self.items().iter().position(|item| item.command == opens_it) {
            self.chosen = index;
        }
    }
}

fn first_items(recovered: &[PathBuf]) -> Vec<MenuItem> {
    let item = |title: &str, summary: &str, command| MenuItem {
        section: 0,
        title: title.into(),
        summary: summary.into(),
        command,
        lesson: None,
    };
    let mut items = vec![
        item(
            "An OOM to debug",
            "Real PyTorch on a mock driver: why it failed, and the cure.",
            AppCommand::Open(EXAMPLE_SNAPSHOT.0.into()),
        ),
        item("Sandbox", "An empty device of 32 MiB. Type your own steps.", AppCommand::Sandbox),
    ];
    for path in recovered {
        items.push(item("Recovered steps", &path.to_string_lossy(), AppCommand::Open(path.clone())));
    }
    items.push(item("The course", "", AppCommand::Menu(MenuCommand::OpenNextLesson)));
    items
}

fn lessons() -> Vec<MenuItem> {
    let mut items = Vec::new();
    for (section, Chapter { lessons, .. }) in (1..).zip(COURSE) {
        for (name, bytes) in lessons {
            let lesson = read(bytes);
            let title = format!("{:>2} {}", items.len() + 1, lesson.title);
            let questions = lesson.question_positions().len();
            let command = AppCommand::Open(name.into());
            items.push(MenuItem { section, title, summary: lesson.summary, command, lesson: Some((name, questions)) });
        }
    }
    items
}

fn workloads() -> impl Iterator<Item = MenuItem> {
    WORKLOADS.iter().chain(MORE_WORKLOADS).map(|(name, bytes)| {
        let Workload { title, summary, .. } = read(bytes);
        MenuItem { section: WORKLOADS_SECTION, title, summary, command: AppCommand::Open(name.into()), lesson: None }
    })
}

fn read(built_in: &[u8]) -> Workload {
    reader(Limits::default(), &Progress::default()).read_bytes(built_in).expect("it is tested").workloads.swap_remove(0)
}
