//! What `w` offers, and for which allocations.

use super::{Effect, Session, start};
use crate::analysis::Blame;
use crate::edit::{Query, QueryTerm};
use crate::engine::Placer;
use crate::job::{BranchLabel, BranchPath, TreeRoot};
use crate::tui::state::{Highlight, Work};

impl Session {
    /// A scenario is mostly about its allocator, so there the edits are offered only for what has been lit.
    pub(super) fn suggest_what_if(&self) -> Result<Effect, String> {
        let is_program = self.workload().evidence.is_trace() || self.highlight().is_some();
        if let Some(subject) = self.subject()?.filter(|_| is_program && self.question().is_none()) {
            // The first lane that will run the edits.
            let setup = &self.run().setup;
            let lane = usize::from(setup.has_original_lane || matches!(setup.placers[..], [Placer::Recorded, _, ..]));
            let facts = Box::new(self.facts().clone());
            return Ok(start(Work::OfferWhatIfs { setup: setup.only(lane), subject, facts }));
        }
        let setting = self.run().setup.tuned_allocator().tunables.map_or("", |tunables| tunables.first_to_try);
        Ok(Effect::Prompt(self.likely_rule().unwrap_or(format!(":what-if {setting}"))))
    }

    /// For an allocator that has rules to change, and no settings that `tune` knows.
    fn likely_rule(&self) -> Option<String> {
        let spec = &self.sim().spec;
        let is_new = |example: &&&str| spec.each_option().all(|own| own != **example);
        let example = spec.info.examples.iter().find(is_new).filter(|_| spec.tunables().is_none())?;
        Some(format!(":rule {example}"))
    }

    /// What is lit, or else the picked block's line, or else the line that the Source would show.
    fn subject(&self) -> Result<Option<Query>, String> {
        let stacks = &self.workload().stacks;
        let allocation = self.picked().and_then(|pick| pick.allocation);
        Ok(match (self.highlight(), &self.view.folds.picked) {
            (Some(Highlight::Query { matcher, .. }), _) => Some(matcher.query.clone()),
            (Some(Highlight::Sizes(sizes)), _) => Some(Query::of(vec![QueryTerm::Size(sizes.clone())])),
            (Some(&Highlight::Line(line, _)), _) => {
                Some(Query::of(vec![QueryTerm::Name(Query::name_of(line, stacks))]))
            }
            (Some(Highlight::Branch { .. }), Some(path)) => Some(self.query_of_row(path)?),
            (Some(&Highlight::Blame(Blame::NoStack | Blame::Older)), _) if !stacks.is_empty() => {
                Some(Query::of(vec![QueryTerm::NoStack]))
            }
            _ if let Some(picked) = allocation.filter(|picked| stacks.blame(picked.stack).is_none()) => {
                let name = self.workload().buffer_name(picked.buffer, picked.born);
                Some(Query::of(vec![QueryTerm::Name(name)]))
            }
            _ => self.source_line().map(|line| Query::of_blame(line, stacks)),
        })
    }

    /// A row is of what is live now. Its query picks the like of that all through the run.
    fn query_of_row(&self, path: &BranchPath) -> Result<Query, String> {
        let stacks = &self.workload().stacks;
        let mut terms = vec![match &path.root {
            TreeRoot::Role(role) => QueryTerm::Role(*role),
            TreeRoot::Holder(Some(holder)) => QueryTerm::Holder(holder.to_string()),
            TreeRoot::Holder(None) => return Err("Pick a row with a holder, or group the Tree by role with B.".into()),
        }];
        let mut above = None;
        for label in &path.labels {
            match *label {
                BranchLabel::Line(line) => {
                    terms.push(QueryTerm::Name(Query::name_of(line, stacks)));
                    above = Some(line);
                }
                BranchLabel::NoFrame => match above {
                    Some(line) => terms.push(QueryTerm::Blame(Query::name_of(line, stacks))),
                    None => terms.push(QueryTerm::NoStack),
                },
                BranchLabel::Root => {}
                BranchLabel::Others => {
                    return Err("That row is of several lines. Pick one, or find them with /.".into());
                }
            }
        }
        Ok(Query::of(terms))
    }
}
