//! What is checked of captures and replays as they are read, and the pools that graphs get.

use std::sync::Arc;

use super::definitions::Definitions;
use super::expand::ScenarioError;
use super::syntax::Item;
use crate::base::{FastMap, shorten};
use crate::workload::{Capture, Pool, Step, Stream, Workload};

#[derive(Default)]
pub struct Graphs {
    names: Definitions,
    /// What a replay of each counts for against the limit on steps.
    weights: FastMap<Arc<str>, usize>,
    own_pools: usize,

    /// The capture that is being read, and the index of its step.
    pub open: Option<(Arc<Capture>, usize)>,
}

/// The name of the first of these that a capture cannot hold.
fn misplaced(items: &[Item]) -> Option<String> {
    items.iter().find_map(|item| match item {
        Item::Repeat { steps, .. } => misplaced(steps),
        Item::Alloc { .. } | Item::Free(_) | Item::Launch { .. } | Item::Note(_) | Item::Expect { .. } => None,
        Item::AskWhere(_) | Item::AskFits(_) | Item::AskNumber { .. } | Item::AskChoice { .. } => None,
        _ => Some(super::write::spell(item).chars().take_while(char::is_ascii_alphabetic).collect()),
    })
}

impl Graphs {
    /// For steps that are added to a workload.
    pub fn of(workload: &Workload) -> Self {
        let mut graphs = Self::default();
        for (capture, inside) in workload.captures() {
            graphs.names.define(&capture.graph);
            graphs.weights.insert(capture.graph.clone(), inside.len());
            graphs.own_pools += usize::from(capture.pool.graph_index().is_some());
        }
        graphs
    }

    /// `at` is the index of its step, and `item` that of the outermost item.
    pub fn begin(
        &mut self,
        graph: Arc<str>,
        pool: Option<Pool>,
        stream: Stream,
        steps: &[Item],
        at: usize,
        item: usize,
    ) -> Result<Step, ScenarioError> {
        let mistake = |message: String, word: &str| ScenarioError { message, word: word.into(), item };
        if let Some(step) = misplaced(steps) {
            let message = format!("a Capture holds only Alloc, Free, Launch, Repeat and marks, and not {step}");
            return Err(mistake(message, &format!(" {step}")));
        }
        if !self.names.define(&graph) {
            return Err(mistake(format!("the graph `{}` is captured twice", shorten(&graph, 60)), "Capture"));
        }
        let pool = match pool {
            Some(pool) if pool.is_private() && pool.graph_index().is_none() => pool,
            Some(_) => {
                let highest = usize::from(u16::MAX) - Pool::MAX_GRAPH_POOLS;
                return Err(mistake(format!("a graph's pool is numbered from 1 to {highest}"), "pool"));
            }
            None => {
                self.own_pools += 1;
                let too_many = || format!("at most {} graphs can have pools of their own", Pool::MAX_GRAPH_POOLS);
                Pool::of_graph(self.own_pools - 1).ok_or_else(|| mistake(too_many(), "Capture"))?
            }
        };
        let capture = Arc::new(Capture { graph, pool, stream });
        self.open = Some((capture.clone(), at));
        Ok(Step::Capture(capture))
    }

    pub fn end(&mut self, at: usize) -> Step {
        if let Some((capture, start)) = self.open.take() {
            self.weights.insert(capture.graph.clone(), at - start);
        }
        Step::EndCapture
    }

    /// Returns what it counts for.
    pub fn replay(&mut self, graph: &Arc<str>, item: usize) -> usize {
        self.names.note_use(graph, item);
        self.weights.get(graph).copied().unwrap_or(0)
    }

    pub fn check(&self) -> Result<(), ScenarioError> {
        self.names.check("captures a graph called")
    }
}
