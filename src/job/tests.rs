//! Real PyTorch wrote the files in `tests/data/jobs` on a mock driver. The expected bytes are from each job's own
//! `data_ptr()`s, and the expected largest values from rerunning it.

use std::sync::Arc;

use super::*;
use crate::analysis::{Explanation, FitCaveat, FitResult, explain, fit};
use crate::base::{GIB, Progress};
use crate::engine::{Setup, SetupChoices};
use crate::fuzz::opened;
use crate::workload::Capacity;

/// The weights of the transformer that most of these jobs train.
const MODEL: u64 = 332_611_584;

fn mock(name: &str) -> Workload {
    opened(&format!("{}/tests/data/jobs/mock-{name}.pickle.gz", env!("CARGO_MANIFEST_DIR")))
}

fn explained(workload: &Workload) -> Explanation {
    explain(&Setup::as_written(workload.clone()), &Progress::default()).unwrap()
}

/// At the last OOM, or else at the peak.
fn roles(found: &Explanation) -> ByRole {
    match found.verdicts.last() {
        Some(verdict) => *verdict.oom.roles().unwrap(),
        None => found.peak.moment.breakdown.by_role,
    }
}

fn lasting(roles: ByRole) -> [u64; 3] {
    [Role::Weights, Role::Gradients, Role::Optimizer].map(|role| roles[role])
}

#[test]
fn weights_gradients_and_state_are_exact() {
    for (name, iterations, expected) in [
        ("adamw", 3, [MODEL, 0, 2 * MODEL]),
        ("fused", 3, [MODEL, 0, 665_223_368]),
        ("lora", 3, [538_656_768, 0, 9_437_184]),
        ("conv-sgd", 3, [53_325_256, 47_101_856, 53_313_440]),
        ("decode", 6, [166_305_792, 0, 0]),
        ("midrun", 2, [MODEL, 0, 2 * MODEL]),
        ("oom-accumulate", 1, [MODEL, MODEL, 0]),
        ("oom-first-backward", 1, [MODEL, 0, 0]),
        ("oom-second-forward", 2, [MODEL, 0, 2 * MODEL]),
        ("oom-loading", 0, [20_805_632, 0, 0]),
    ] {
        let found = explained(&mock(name));
        assert_eq!((found.job.iterations(), lasting(roles(&found))), (Some(iterations), expected), "{name}");
    }
}

#[test]
fn what_the_stacks_do_not_tell_is_unknown_and_has_no_wrong_role() {
    // The update by hand has 180,000,000 bytes of state.
    assert_eq!(lasting(roles(&explained(&mock("by-hand")))), [180_000_000, 120_000_000, 0]);
    assert_eq!(lasting(roles(&explained(&mock("gan")))), [248_452_292, 146_976_288, 248_452_292]);
    assert_eq!(roles(&explained(&mock("by-hand")))[Role::Unknown], 180_000_000);
}

/// Its model has 254 MiB of weights, and a quarter of that on each of FSDP's four ranks. All are in whole MiB.
#[test]
fn roles_survive_mid_run_recordings_compilation_and_sharding() {
    for (name, expected) in [
        ("compile-mid", [254, 0, 509, 65, 0]),
        ("kept-mid", [254, 254, 509, 65, 0]),
        ("infer-mid", [254, 0, 0, 33, 0]),
        // More blocks stay than the layers account for: a cache in one, and an optimizer's state in the other.
        ("infer-mid-static", [0, 0, 0, 33, 638]),
        ("eval-mid", [0, 0, 0, 65, 764]),
        // Other models: one with as many tokens as its width, and two that keep a cache or data on the card.
        ("kept-square", [192, 192, 384, 65, 0]),
        ("infer-mid-einsum", [0, 0, 0, 33, 798]),
        ("infer-mid-data", [0, 0, 0, 33, 427]),
        ("sort", [0, 0, 0, 0, 68]),
        ("func", [24, 0, 48, 64, 0]),
        ("matmul", [0, 0, 0, 32, 268]),
        // Beside the shards, the root's weights are gathered.
        ("fsdp1", [126, 0, 127, 65, 0]),
        ("fsdp2", [126, 0, 127, 65, 0]),
    ] {
        let roles = roles(&explained(&mock(name)));
        let found = [Role::Weights, Role::Gradients, Role::Optimizer, Role::Workspace, Role::Unknown]
            .map(|role| roles[role] >> 20);
        assert_eq!(found, expected, "{name}");
    }
}

#[test]
fn a_pass_has_activations_only_if_a_backward_pass_may_follow() {
    let activations = |name| roles(&explained(&mock(name)))[Role::Activations] >> 20;
    assert_eq!(["functional-forward", "infer-oom", "infer-oom-first"].map(activations), [512, 0, 0]);
}

#[test]
fn an_oom_in_the_loss_ends_its_own_pass() {
    let found = explained(&mock("recovered"));
    let first = &found.verdicts[0].oom;
    assert_eq!((first.phase.unwrap().iteration, first.roles().unwrap().ranked()[0]), (Some(0), Role::Activations));
}

#[test]
fn an_oom_has_its_phase_and_in_the_first_iteration_what_is_to_come() {
    for (name, kind, iteration, to_come) in [
        ("oom-loading", PhaseKind::Setup, None, None),
        ("oom-first-forward", PhaseKind::Forward, Some(0), Some((MODEL, Some(2 * MODEL)))),
        ("oom-first-backward", PhaseKind::Backward, Some(0), Some((MODEL, Some(2 * MODEL)))),
        ("oom-second-forward", PhaseKind::Forward, Some(1), None),
    ] {
        let found = explained(&mock(name));
        let oom = &found.verdicts.last().unwrap().oom;
        let phase = oom.phase.unwrap();
        let found = oom.to_come().map(|to_come| (to_come.gradients, to_come.state));
        assert_eq!((phase.kind, phase.iteration, found), (kind, iteration, to_come), "{name}");
    }
}

#[test]
fn one_pass_or_a_cache_filled_at_once_is_no_leak() {
    for name in ["oom-first-forward", "oom-loading", "oom-accumulate", "adamw", "decode"] {
        assert_eq!(explained(&mock(name)).growth, [], "{name}");
    }
}

#[test]
fn the_history_and_the_tree_agree_with_the_heap() {
    fn check(branch: &CallBranch) {
        if !branch.children.is_empty() {
            assert_eq!(branch.children.iter().map(|child| child.bytes).sum::<u64>(), branch.bytes);
        }
        branch.children.iter().for_each(check);
    }
    for name in ["conv-sgd", "midrun"] {
        let setup = Setup::as_written(mock(name));
        let workload = &*setup.workload;
        let job = Job::of(workload);
        let history = RoleHistory::of(&job, workload);
        let mut sim = setup.start(setup.first()).unwrap();
        while sim.position < workload.steps.len() {
            sim.step(&workload.steps);
            let breakdown = RoleBreakdown::of(sim.heap(), sim.position, workload, &job);
            let here = sim.position..sim.position + 1;
            assert_eq!(history.fullest(here, &job, workload), breakdown.by_role, "{name} at {}", sim.position);
            let tree = CallTree::of(&breakdown, TreeGrouping::Role, &workload.stacks);
            assert_eq!(tree.roots.iter().map(|branch| branch.bytes).sum::<u64>(), breakdown.by_role.total());
            for branch in &tree.roots {
                assert_eq!(branch.bytes, breakdown.by_role[branch.role]);
                check(branch);
            }
        }
        assert!(history.fullest(0..workload.steps.len(), &job, workload)[Role::Activations] > 0);
    }
}

fn fitted(runs: [(u64, &str); 2], capacity: u64) -> Result<FitResult, String> {
    let [small, large] = runs.map(|(value, name)| (value, Arc::new(mock(name))));
    let choices = SetupChoices { capacity: Some(Capacity(Some(capacity))), ..SetupChoices::default() };
    fit([(small.0, &small.1), (large.0, &large.1)], Vec::new(), &choices, &Progress::default())
        .map_err(|error| error.to_string())
}

#[test]
fn the_largest_value_is_the_one_that_reruns_found() {
    for (runs, by_default, expandable) in [
        ([(2, "adamw-2"), (4, "adamw")], 21, 24),
        ([(2, "conv-sgd-2"), (4, "conv-sgd-4")], 347, 367),
        ([(256, "adamw-seq-256"), (512, "adamw-seq-512")], 2508, 2607),
    ] {
        let found = fitted(runs, 8 * GIB).unwrap();
        let largest = |spec: &str| found.results.iter().find(|each| each.spec.to_string() == spec).unwrap().largest;
        let both = (largest("torch"), largest("torch,expandable_segments:True"));
        assert_eq!(both, (Some(by_default), Some(expandable)), "{runs:?}");
        assert!(found.doubts.is_empty(), "{:?}", found.doubts);
    }
}

#[test]
fn runs_match_across_an_edit_another_python_and_older_blocks() {
    for (name, expected) in [("line-moved", 1745), ("other-python", 2207), ("old-blocks", 2207)] {
        let found = fitted([(128, &format!("{name}-128")), (512, &format!("{name}-512"))], 8 * GIB).unwrap();
        assert!(
            found.results[0].largest.unwrap().abs_diff(expected) <= expected / 50,
            "{name}: {:?}",
            found.results[0]
        );
    }
}

#[test]
fn a_renamed_function_changes_nothing() {
    let largest = |large| fitted([(128, "script-128"), (256, large)], 8 * GIB).unwrap().results[0].largest;
    assert_eq!([largest("script-256"), largest("script-renamed-256")], [Some(2079); 2]);
}

#[test]
fn a_loop_over_the_samples_makes_the_answer_rough() {
    let found = fitted([(2, "chunked-2"), (4, "chunked-4")], 8 * GIB).unwrap();
    assert!(matches!(found.doubts[..], [FitCaveat::PoorMatch(_)]), "{:?}", found.doubts);
}

#[test]
fn on_a_card_too_small_for_the_fixed_part_nothing_fits() {
    let found = fitted([(2, "adamw-2"), (4, "adamw")], GIB).unwrap();
    assert!(
        found.results.len() > 1
            && found.results.iter().all(|result| result.largest.is_none())
            && found.better.is_none()
    );
}

#[test]
fn runs_that_cannot_be_scaled_are_refused_with_the_cause() {
    for (small, large, cause) in [
        ("conv-sgd-2", "adamw", "not runs of the same job"),
        ("template-a", "template-b", "such as the weights"),
        ("adamw", "adamw", "does not seem to reach the job"),
        ("adamw", "adamw-2", "the right way round"),
        ("adamw-2", "oom-second-forward", "ends out of memory"),
    ] {
        let error = fitted([(2, small), (4, large)], 8 * GIB).err().unwrap();
        assert!(error.contains(cause), "{small} and {large}: {error}");
    }
}
