//! Which packings a session shows, and bringing a plan to stand beside them.

use super::{Effect, Session};
use crate::engine::SetupChoices;
use crate::tui::state::{RerunPurpose, Work};

impl Session {
    /// The lane that is looked into, and one to set beside it: the plan if there is one. They are in their order.
    pub fn packed_lanes(&self) -> Vec<usize> {
        let own = self.lane_index();
        let lanes = &self.run().lanes;
        let others = || (0..lanes.len()).filter(|&lane| lane != own);
        let partner = others().find(|&lane| lanes[lane].placer.is_plan()).or(others().next());
        let mut shown: Vec<usize> = partner.into_iter().chain([own]).collect();
        shown.sort_unstable();
        shown
    }

    pub(in crate::tui::state) fn packing_work(&self) -> Option<Work> {
        let packings = self.view.shows_packing.then(|| self.revision().packings())?;
        let lanes = self.packed_lanes();
        lanes
            .iter()
            .any(|&lane| !packings.is_at_hand(lane))
            .then(|| Work::FindPackings { packings: packings.clone(), lanes })
    }

    pub(super) fn toggle_plan(&mut self) -> Result<Effect, String> {
        let setup = &self.run().setup;
        let mut choices = SetupChoices { with_plan: true, ..setup.choices.clone() };
        if setup.has_plan() {
            let others = setup.built_in_placers().iter().filter(|placer| !placer.is_plan());
            choices.with_plan = false;
            choices.placers = others.cloned().collect();
            if choices.placers.is_empty() {
                return Err("The plan is all that runs here. `:allocator` chooses others.".into());
            }
        }
        Ok(self.rerun(choices, RerunPurpose::Look(self.lane_index())))
    }
}
