//! What an edit predicts, against the program changed by hand.

use super::*;

with_pytorch! {
    fn each_edit_predicts_the_peaks_of_the_changed_program() {
        let desk = desk();
        let original = dry_run(&desk, "-o original.pickle", "fragments.py none").json();
        for edit in ["drop keep_result", "scale 0.5 keep_result", "release keep_result", "pool keep_result", "empty-cache compute"] {
            let change = edit.split(' ').next().unwrap();
            let rerun = dry_run(&desk, "", &format!("fragments.py {change}")).json();
            let predicted = desk.run(&format!("compare original.pickle --edit '{edit}' --format json")).json()["results"][0].take();
            let real = ["reserved", "requested"].map(|key| peak(&rerun, key));
            assert_eq!(["peak_reserved", "peak_requested"].map(|key| predicted[key].as_u64().unwrap()), real, "{edit}");
            assert_ne!(["reserved", "requested"].map(|key| peak(&original, key)), real, "{edit}");
        }
    }
}
