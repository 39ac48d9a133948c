//! The counters of repeats, as names and sizes spell them: `{i}`, `{j}` and `{k}`, or with an offset `{i+1}` and `{i-1}`.

use std::borrow::Cow;

/// That of the innermost repeat, and those of the two around it.
const LETTERS: [char; 3] = ['i', 'j', 'k'];

/// `rounds` has the outermost repeat first. What is no counter of any of them stays as it is.
pub fn spell<'t>(text: &'t str, rounds: &[u64]) -> Cow<'t, str> {
    if rounds.is_empty() || !text.contains('{') {
        return text.into();
    }
    let mut parts = text.split('{');
    let mut spelt = String::from(parts.next().unwrap_or_default());
    for part in parts {
        match part.split_once('}').and_then(|(counter, rest)| Some((value(counter, rounds)?, rest))) {
            Some((value, rest)) => spelt += &format!("{value}{rest}"),
            None => spelt += &format!("{{{part}"),
        }
    }
    spelt.into()
}

fn value(counter: &str, rounds: &[u64]) -> Option<i128> {
    let (offset, &round) = LETTERS
        .iter()
        .zip(rounds.iter().rev())
        .find_map(|(&letter, round)| Some((counter.strip_prefix(letter)?, round)))?;
    let offset: i64 = match offset {
        "" => 0,
        _ if offset.starts_with(['+', '-']) => offset.parse().ok()?,
        _ => return None,
    };
    Some(i128::from(round) + i128::from(offset))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_counters_of_open_repeats_are_spelt() {
        assert_eq!(spell("a{i}.{j+10}.{i-3}", &[7, 2]), "a2.17.-1");
        assert_eq!(spell("{k} {{i}} {i1} {i+} {in} {", &[7, 2]), "{k} {2} {i1} {i+} {in} {");
    }
}
