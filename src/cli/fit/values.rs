//! Which two values `fit` runs the program at.

/// Both are below `failed`, the least value that has run out of memory, and those that `ran` are used again. `None` if there
/// are no two such values.
pub fn to_try(asked: Option<[u64; 2]>, failed: Option<u64>, ran: &[u64]) -> Option<[u64; 2]> {
    let Some(failed) = failed.filter(|&failed| asked.is_none_or(|[_, larger]| failed <= larger)) else { return asked };
    match (ran.iter().copied().filter(|&value| value < failed).max(), failed) {
        (_, ..=2) => None,
        (Some(value @ 2..), _) => Some([value / 2, value]),
        // A batch of one takes some shortcuts, so it is a trial only where there is little room for more.
        (Some(_), _) | (None, ..=7) => Some([1, 2]),
        (None, _) => Some([(failed / 8).max(2), (failed / 8).max(2) * 2]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_value_that_has_failed_is_tried_and_the_trials_end() {
        for asked in [None, Some([1, 2]), Some([2, 4]), Some([64, 512])] {
            for largest in 0..600 {
                let (mut planned, mut failed, mut ran) = (asked, asked.is_none().then_some(600), Vec::new());
                while let Some(values) = to_try(planned, failed, &ran) {
                    planned = Some(values);
                    assert!(values[0] < values[1] && failed.is_none_or(|failed| values[1] < failed));
                    match values.into_iter().find(|value| !ran.contains(value)) {
                        Some(value) if value <= largest => ran.push(value),
                        Some(value) => failed = Some(value),
                        None => break,
                    }
                }
                assert_eq!(to_try(planned, failed, &ran).is_some(), largest >= 2, "{asked:?} {largest}");
            }
        }
    }
}
