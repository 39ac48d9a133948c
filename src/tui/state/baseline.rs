//! A moment that the Tree compares the cursor's with.

use std::sync::Arc;

use crate::job::RoleBreakdown;
use crate::workload::Workload;

pub struct Baseline {
    /// Such as "event 120".
    pub name: String,
    pub breakdown: RoleBreakdown,
    pub workload: Arc<Workload>,
}
