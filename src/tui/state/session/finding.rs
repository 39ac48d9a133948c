//! `/`, and the table of what it finds.

use super::{Effect, Session};
use crate::analysis::{MatchOrder, Matches};
use crate::base::Bytes;
use crate::edit::{Query, QueryMatcher, QueryTerm};
use crate::tui::state::{Highlight, Panel, Way};

impl Session {
    /// The blocks of the last search, as they are now.
    pub fn matches(&self) -> Matches {
        let Some(highlight) = self.highlight() else { return Matches::default() };
        let (sim, workload, job) = (self.sim(), self.workload(), &self.facts().job);
        Matches::of(
            |block| highlight.covers(block, sim.heap(), workload, job),
            self.view.match_order,
            sim,
            workload,
            job,
        )
    }

    pub(super) fn find(&mut self, text: &str) -> Result<Effect, String> {
        let text = text.trim();
        let query = Query::parse(text);
        // A part of a path or of a name is the last resort. With a line number it is none, or `train.py:2` would find line 25.
        let is_numbered = text.rsplit_once(':').is_some_and(|(_, number)| number.parse::<u32>().is_ok());
        let part = (!is_numbered).then(|| Query::of(vec![QueryTerm::Has(text.into())]));
        let position = self.run().position();
        let of_query =
            |query: &Query| Highlight::Query { matcher: QueryMatcher::new(query, self.workload()), position };
        let readings: Vec<Highlight> =
            Highlight::of_blocks(text).into_iter().chain(query.iter().chain(&part).map(of_query)).collect();
        for reading in readings {
            if self.selection.light(self.revisions.current(), reading) {
                self.view.folds.picked = None;
                self.pick_match(0);
                // Of one block, the Chain has more to say.
                if let [only] = self.matches().blocks[..] {
                    return Ok(Effect::Say(format!("Found 1 block, {} in all.", Bytes(only.size))));
                }
                self.view.focus = Panel::Matches;
                return Ok(Effect::Nothing);
            }
        }
        query?;
        Err(format!("No block here matches \"{text}\"."))
    }

    pub(super) fn sort_matches(&mut self, order: Option<MatchOrder>) {
        self.view.match_order = order.unwrap_or(match self.view.match_order {
            MatchOrder::Size => MatchOrder::Age,
            MatchOrder::Age => MatchOrder::Line,
            MatchOrder::Line => MatchOrder::Size,
        });
        self.pick_match(0);
    }

    pub(super) fn pick_next_match(&mut self, way: Way) {
        let blocks = self.matches().blocks;
        let current = blocks.iter().position(|block| Some(block.id) == self.current_block());
        self.pick_match(way.turn(current, blocks.len()));
    }

    fn pick_match(&mut self, row: usize) {
        let block = self.matches().blocks.get(row).map(|block| block.id);
        self.selection.pick(self.revisions.current(), block);
    }
}
