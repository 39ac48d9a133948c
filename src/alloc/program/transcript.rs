//! All that a program has been asked, with its answers. A simulator is copied and replayed at will, and a process cannot be.
//!
//! So a simulator holds only a place in a transcript. The program is asked once for each line. Where a simulator asks
//! something else than the transcript has, it goes on in a branch, for which the program is started afresh.

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::halt::ProtocolError;
use super::process::{ChildProcess, NoAnswer, PATIENCE};
use super::protocol::{ProgramAnswer, ProgramRequest};
use crate::base::shorten;

#[derive(Clone)]
pub struct Exchange {
    pub question: ProgramRequest,
    pub answer: Result<ProgramAnswer, Arc<ProtocolError>>,
    /// What followed a `#`.
    pub comment: Option<Arc<str>>,
}

#[derive(Clone)]
pub struct TranscriptCursor {
    transcript: Arc<Transcript>,
    pub asked: usize,
}

struct Transcript {
    words: Arc<[String]>,
    /// It only grows. Its lock is never held while the program thinks, so the screen can always read it.
    exchanges: Mutex<Vec<Exchange>>,
    /// If there is one, it has been through all the exchanges.
    process: Mutex<Option<ChildProcess>>,
    branches: Mutex<Vec<TranscriptBranch>>,
    /// Older checkpoints reach this transcript through it.
    _trunk: Option<Arc<Transcript>>,
}

/// It lasts as long as some simulator is in it.
struct TranscriptBranch {
    at: usize,
    question: ProgramRequest,
    transcript: Weak<Transcript>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

impl TranscriptCursor {
    /// At the start of an empty transcript. Nothing runs until the first question.
    pub fn new(words: Arc<[String]>) -> Self {
        Self { transcript: Transcript::new(words, Vec::new(), None), asked: 0 }
    }

    pub fn ask(&mut self, question: ProgramRequest) -> Exchange {
        loop {
            match self.exchange(self.asked) {
                Some(kept) if kept.question == question => {
                    self.asked += 1;
                    return kept;
                }
                Some(_) => self.transcript = self.transcript.branch(self.asked, question),
                None => self.transcript.extend(self.asked, question),
            }
        }
    }

    pub fn exchange(&self, number: usize) -> Option<Exchange> {
        lock(&self.transcript.exchanges).get(number).cloned()
    }

    pub fn end_process(&self) {
        lock(&self.transcript.process).take();
    }
}

impl Transcript {
    fn new(words: Arc<[String]>, exchanges: Vec<Exchange>, trunk: Option<Arc<Self>>) -> Arc<Self> {
        let exchanges = Mutex::new(exchanges);
        Arc::new(Self { words, exchanges, process: Mutex::default(), branches: Mutex::default(), _trunk: trunk })
    }

    fn branch(self: &Arc<Self>, at: usize, question: ProgramRequest) -> Arc<Self> {
        let mut branches = lock(&self.branches);
        branches.retain(|branch| branch.transcript.strong_count() > 0);
        let same = branches.iter().find(|branch| branch.at == at && branch.question == question);
        if let Some(known) = same.and_then(|branch| branch.transcript.upgrade()) {
            return known;
        }
        let transcript = Self::new(self.words.clone(), lock(&self.exchanges)[..at].into(), Some(self.clone()));
        branches.push(TranscriptBranch { at, question, transcript: Arc::downgrade(&transcript) });
        transcript
    }

    /// Adds exchange `number`, unless another thread has just done so.
    fn extend(&self, number: usize, question: ProgramRequest) {
        let mut process = lock(&self.process);
        if lock(&self.exchanges).len() > number {
            return;
        }
        let exchange = self.put(&mut process, question).unwrap_or_else(|cause| {
            let last_words = process.take().map(ChildProcess::last_words).unwrap_or_default();
            Exchange { question, answer: Err(Arc::new(ProtocolError { cause, last_words })), comment: None }
        });
        lock(&self.exchanges).push(exchange);
    }

    /// The error follows "the program".
    fn put(&self, process: &mut Option<ChildProcess>, question: ProgramRequest) -> Result<Exchange, String> {
        if let Some(running) = process {
            return exchange(running, question);
        }
        let started = ChildProcess::start(&self.words)
            .map_err(|error| format!("cannot be started: {}: {error}", self.words[0]))?;
        let running = process.insert(started);
        let earlier = lock(&self.exchanges).clone();
        for kept in earlier {
            if exchange(running, kept.question)?.answer.ok() != kept.answer.ok() {
                return Err(format!(
                    "was started afresh, and answered `{}` otherwise than before. It must give the same answers to the same \
                     lines. If you have changed it, name it again with `:program`",
                    kept.question
                ));
            }
        }
        exchange(running, question)
    }
}

fn exchange(process: &mut ChildProcess, question: ProgramRequest) -> Result<Exchange, String> {
    let line = process.ask(&question.to_string()).map_err(|silence| match silence {
        NoAnswer::TooSlow => format!(
            "gave no answer to `{question}` in {} s. Each answer is one whole line, and must be flushed",
            PATIENCE.as_secs()
        ),
        NoAnswer::Ended(Some(status)) => format!("ended ({status}) before it answered `{question}`"),
        NoAnswer::Ended(None) => format!("closed its input or output before it answered `{question}`"),
    })?;
    let (text, comment) = line.split_once('#').unwrap_or((&line, ""));
    let answer = question.read_answer(text).ok_or_else(|| {
        format!(
            "answered `{question}` with `{}`, and not with {}. Anything else goes after a `#`, or to standard error",
            shorten(&line, 80),
            question.expected()
        )
    })?;
    let comment = Some(comment.trim()).filter(|comment| !comment.is_empty()).map(Arc::from);
    Ok(Exchange { question, answer: Ok(answer), comment })
}
