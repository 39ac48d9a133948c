//! A session on a lesson: its words, its questions and the score.

use std::path::Path;

use super::Session;
use crate::format::lesson_after;
use crate::report::quiz::{AnswerJson, AnswerMark, AnswerSheetJson};
use crate::report::{Paragraph, Tone};
use crate::tui::state::quiz::{FirstAnswer, Grade, QuizAnswer};
use crate::tui::state::{QuizReply, Score, lesson_words};
use crate::workload::{AskedQuestion, Question};

impl Session {
    pub fn question(&self) -> Option<&Question> {
        self.asked().map(|asked| asked.question)
    }

    /// No step follows a question at the very end, so only its answer closes it.
    fn asked(&self) -> Option<AskedQuestion<'_>> {
        let position = self.run().position();
        self.revision()
            .question()
            .filter(|_| position < self.run().steps() || !self.first_answers.contains_key(&position))
    }

    /// Whether it runs on what its file says, for which a lesson's words were written.
    pub fn is_as_written(&self) -> bool {
        let setup = &self.run().setup;
        setup.budget.capacity == self.workload().capacity
            && self.workload().allocators.first() == Some(&setup.first().to_string())
    }

    /// What Lesson shows. In the middle of a step, the note after it would tell how it ends.
    pub fn lesson(&self) -> Vec<Paragraph> {
        let revision = self.revision();
        let position = revision.position() - usize::from(revision.stage().is_some());
        let grade = self.grade();
        let mut words = lesson_words(self.workload(), position, self.asked());
        // A grade is news, and takes the place of a note that is not.
        words.retain(|paragraph| grade.is_none() || paragraph.tone != Tone::Dim);
        grade.into_iter().chain(words).collect()
    }

    /// The mark of the answer just given. It is the first paragraph of [`Self::lesson`].
    pub fn grade(&self) -> Option<Paragraph> {
        self.grade.as_ref().map(Grade::paragraph)
    }

    pub fn score(&self) -> Score {
        let questions = &self.facts().questions;
        let is_right = |(at, first): &(&usize, &FirstAnswer)| {
            first.mark == AnswerMark::Right && questions.binary_search(at).is_ok()
        };
        Score {
            right: self.first_answers.iter().filter(is_right).count(),
            questions: questions.len(),
            finished: self.run().position() == self.run().steps(),
        }
    }

    /// `None` if it has no questions.
    pub fn answer_sheet(&self) -> Option<AnswerSheetJson> {
        let row = |&step: &usize| {
            let first = self.first_answers.get(&step);
            Some(AnswerJson {
                step,
                question: self.workload().original().question_at(step)?.text.into(),
                answer: first.map(|first| first.answer.clone()),
                truth: first.map(|first| first.truth.clone()),
                mark: first.map_or(AnswerMark::Unanswered, |first| first.mark),
            })
        };
        let Score { right, questions, .. } = self.score();
        (questions > 0).then(|| AnswerSheetJson {
            file: self.files.source.as_deref().unwrap_or(Path::new("-")).display().to_string(),
            title: self.workload().title.clone(),
            right,
            questions,
            answers: self.facts().questions.iter().filter_map(row).collect(),
        })
    }

    pub(in crate::tui::state) fn answers_given(&self) -> usize {
        self.first_answers.len()
    }

    /// The name of the built-in lesson that has been begun, while it is unchanged.
    pub fn lesson_in_hand(&self) -> Option<&str> {
        let is_begun = self.facts().is_lesson && self.run().position() > 0 && self.is_as_written();
        self.files.source.as_deref()?.to_str().filter(|_| is_begun && !self.files.is_external && !self.can_undo())
    }

    /// The lesson after this one, once this one is over.
    pub fn next_lesson(&self) -> Option<&'static str> {
        let name = self.files.source.as_deref().and_then(Path::to_str)?;
        lesson_after(name).filter(|_| self.run().position() == self.run().steps())
    }

    /// Takes the step that was asked about, and grades the answer.
    pub(super) fn answer(&mut self, reply: QuizReply) -> Result<(), String> {
        let question = self.question().ok_or("No question is open.")?.clone();
        // A question is about the first allocator, whichever is being looked into.
        self.look_into(0);
        let before = self.lane().clone();
        let picked = self.picked().and_then(|pick| pick.block(before.sorted_blocks()));
        let answer = QuizAnswer::new(&question, reply, picked)?;
        let is_unseen = self.furthest == self.run().position();
        self.selection.drop_pick();
        self.seek(self.run().position() + 1);
        let words = answer.words(&before.sim);
        let grade = answer.grade(&before, self.sim(), self.workload());
        self.first_answers.entry(before.sim.position).or_insert(grade.as_first(words, is_unseen));
        self.grade = Some(grade);
        Ok(())
    }
}
