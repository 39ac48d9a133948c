//! A student's answers to one file's questions, as text and as JSON.

use serde::Serialize;

use super::{Paragraph, Tone};

#[derive(Clone, Serialize)]
pub struct AnswerSheetJson {
    pub file: String,
    pub title: String,
    pub right: usize,
    pub questions: usize,
    pub answers: Vec<AnswerJson>,
}

#[derive(Clone, Serialize)]
pub struct AnswerJson {
    /// The index of the step that it is about.
    pub step: usize,
    pub question: String,
    /// The first that was given.
    pub answer: Option<String>,
    /// Told only of a question that was answered.
    pub truth: Option<String>,
    pub mark: AnswerMark,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum AnswerMark {
    Right,
    Wrong,
    /// Right, but the step had been seen.
    SeenFirst,
    Unanswered,
}

impl AnswerSheetJson {
    pub fn is_begun(&self) -> bool {
        self.answers.iter().any(|answer| answer.mark != AnswerMark::Unanswered)
    }

    pub fn paragraphs(&self) -> Vec<Paragraph> {
        let name = if self.title.is_empty() { &self.file } else { &self.title };
        let mut paragraphs = vec![Tone::Heading.says(format!("{name}: {} of {} right", self.right, self.questions))];
        for (number, row) in (1..).zip(&self.answers) {
            let [answer, truth] = [&row.answer, &row.truth].map(|text| text.as_deref().unwrap_or_default());
            let (tone, outcome) = match row.mark {
                AnswerMark::Right => (Tone::Good, format!("Right: {answer}.")),
                AnswerMark::Wrong => (Tone::Warning, format!("Wrong: {answer}. In fact {truth}.")),
                AnswerMark::SeenFirst => (Tone::Warning, format!("No mark, since the step had been seen: {answer}.")),
                AnswerMark::Unanswered => (Tone::Dim, "Not answered.".into()),
            };
            paragraphs.push(Paragraph { indent: 4, ..tone.says(format!("{number:>2}. {} {outcome}", row.question)) });
        }
        paragraphs
    }
}
