//! How far a long job has come, shared between its thread and whoever shows it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

#[derive(Debug, thiserror::Error)]
#[error("cancelled")]
pub struct Cancelled;

#[derive(Default)]
pub struct Progress {
    stage: Mutex<&'static str>,
    remark: Mutex<String>,
    done: AtomicU64,
    total: AtomicU64,
    cancelled: AtomicBool,
}

impl Progress {
    /// Starts a new stage. A `total` of 0 means that its length is not known.
    pub fn begin(&self, stage: &'static str, total: u64) {
        *self.stage.lock().expect("no holder of the lock panics") = stage;
        self.remark(String::new());
        self.done.store(0, Relaxed);
        self.total.store(total, Relaxed);
    }

    pub fn advance(&self, amount: u64) -> Result<(), Cancelled> {
        self.done.fetch_add(amount, Relaxed);
        if self.cancelled.load(Relaxed) { Err(Cancelled) } else { Ok(()) }
    }

    /// For a job that knows how far it is, and not how far it has just come.
    pub fn reach(&self, done: u64) -> Result<(), Cancelled> {
        self.done.store(done, Relaxed);
        self.advance(0)
    }

    /// What the stage has found so far.
    pub fn remark(&self, text: String) {
        *self.remark.lock().expect("no holder of the lock panics") = text;
    }

    pub fn last_remark(&self) -> String {
        self.remark.lock().expect("no holder of the lock panics").clone()
    }

    /// For loops over steps: reports once in every few thousand calls.
    #[inline]
    pub fn tick(&self, step: usize) -> Result<(), Cancelled> {
        const EVERY: usize = 4096;
        if step % EVERY == EVERY - 1 { self.advance(EVERY as u64) } else { Ok(()) }
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub fn stage(&self) -> &'static str {
        *self.stage.lock().expect("no holder of the lock panics")
    }

    pub fn fraction(&self) -> f64 {
        match self.total.load(Relaxed) {
            0 => 0.0,
            total => (self.done.load(Relaxed) as f64 / total as f64).min(1.0),
        }
    }
}
