//! Names that one step defines and others use. A use may come first, but some step must define the name.

use std::sync::Arc;

use super::expand::ScenarioError;
use crate::base::{FastSet, nearest, shorten};

/// No more names than this are searched for one that is like a mistyped one.
const MAX_COMPARED: usize = 10_000;

#[derive(Default)]
pub struct Definitions {
    defined: FastSet<Arc<str>>,
    /// Each with the outermost item that it is in.
    used_early: Vec<(Arc<str>, usize)>,
}

impl Definitions {
    /// Returns whether it is new.
    pub fn define(&mut self, name: &Arc<str>) -> bool {
        self.defined.insert(name.clone())
    }

    pub fn note_use(&mut self, name: &Arc<str>, item: usize) {
        if !self.defined.contains(name) {
            self.used_early.push((name.clone(), item));
        }
    }

    /// `act` is what a step does to define one.
    pub fn check(&self, act: &str) -> Result<(), ScenarioError> {
        match self.used_early.iter().find(|(name, _)| !self.defined.contains(name)) {
            Some((name, item)) => Err(undefined(act, name, *item, self.defined.iter().map(|name| &**name))),
            None => Ok(()),
        }
    }
}

pub fn undefined<'a>(act: &str, name: &str, item: usize, known: impl Iterator<Item = &'a str>) -> ScenarioError {
    let similar = nearest(name, known.take(MAX_COMPARED));
    let advice = similar.map(|similar| format!("; did you mean `{}`?", shorten(similar, 60))).unwrap_or_default();
    ScenarioError {
        message: format!("no step {act} `{}`{advice}", shorten(name, 60)),
        word: format!("\"{name}\""),
        item,
    }
}
