//! A lesson's own words, and how far a student has come in the course.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::report::{self, Paragraph, Tone};
use crate::workload::{AskedQuestion, MarkKind, Question, Workload};

/// How many marks back a note is looked for.
const MARKS_SEARCHED: usize = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Score {
    pub right: usize,
    pub questions: usize,
    pub finished: bool,
}

/// The best score of each built-in lesson that has been begun, by its name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scores(BTreeMap<String, Score>);

impl Scores {
    pub fn of(&self, lesson: &str) -> Option<Score> {
        self.0.get(lesson).copied()
    }

    /// Keeps the best of each. Returns whether that has changed anything.
    pub fn note(&mut self, lesson: &str, score: Score) -> bool {
        let old = self.of(lesson);
        let best = old.map_or(score, |old| Score {
            right: old.right.max(score.right).min(score.questions),
            questions: score.questions,
            finished: old.finished || score.finished,
        });
        self.0.insert(lesson.into(), best);
        old != Some(best)
    }

    pub fn add(&mut self, others: &Self) {
        for (lesson, &score) in &others.0 {
            self.note(lesson, score);
        }
    }
}

/// The notes that stand after `position` steps, and the question. With neither, the latest note stays.
pub fn words(workload: &Workload, position: usize, asked: Option<AskedQuestion>) -> Vec<Paragraph> {
    let so_far = &workload.marks[..workload.marks.partition_point(|mark| mark.at <= position)];
    let mut notes = so_far.iter().rev().take(MARKS_SEARCHED).filter_map(|mark| match &mark.kind {
        MarkKind::Note(text) => Some((mark.at, &**text)),
        MarkKind::Expect(_) | MarkKind::Ask(..) => None,
    });
    let mut paragraphs: Vec<Paragraph> =
        notes.clone().take_while(|&(at, _)| at == position).map(|(_, text)| Tone::Heading.says(text)).collect();
    paragraphs.reverse();
    if let Some(asked) = asked {
        paragraphs.push(Tone::Warning.says(format!("? {}{}", asked.text, how_to_answer(asked.question))));
        paragraphs.extend(report::choices(asked.question).map(|choices| Tone::Warning.says(choices)));
    } else if paragraphs.is_empty() {
        paragraphs.extend(notes.next().map(|(_, text)| Tone::Dim.says(format!("Earlier: {text}"))));
    }
    paragraphs
}

fn how_to_answer(question: &Question) -> &'static str {
    match question {
        Question::Fits => " (y or n)",
        Question::Where => " (↑↓ and enter, or n for none of them)",
        Question::Number(_) => " (type it)",
        Question::Choice { .. } => "",
    }
}
