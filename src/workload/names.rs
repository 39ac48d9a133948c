//! The names of buffers.

use crate::base::FastHash;
use indexmap::IndexSet;

/// Interned names. The first `unnamed` indices belong to a trace's buffers.
#[derive(Clone, Default)]
pub struct BufferNames {
    pub(super) unnamed: usize,
    pub(super) names: IndexSet<Box<str>, FastHash>,
}

impl BufferNames {
    pub fn after_unnamed(unnamed: usize) -> Self {
        Self { unnamed, ..Self::default() }
    }

    pub fn intern(&mut self, name: &str) -> usize {
        self.unnamed + self.names.get_index_of(name).unwrap_or_else(|| self.names.insert_full(name.into()).0)
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.names.get_index_of(name).map(|index| self.unnamed + index)
    }

    pub fn get(&self, index: usize) -> Option<&str> {
        self.names.get_index(index.checked_sub(self.unnamed)?).map(|name| &**name)
    }

    /// One more than the highest index.
    pub fn end(&self) -> usize {
        self.unnamed + self.names.len()
    }
}
