//! Helpers for messages.

use std::borrow::Cow;
use std::fmt;

/// Makes text from a file safe to print: control and direction characters are spelt out.
pub fn plain(text: &str) -> Cow<'_, str> {
    let is_active = |c: char| {
        c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(is_active) {
        return text.into();
    }
    text.chars().map(|c| if is_active(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

pub fn shorten(text: &str, most: usize) -> Cow<'_, str> {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

/// In quotes, if a shell would otherwise act on any of it.
pub fn shell_word(word: &str) -> String {
    // `shlex` also quotes commas, which would put every SPEC in quotes for no gain.
    let is_harmless = |character: char| character.is_ascii_alphanumeric() || "_-+.,:/@".contains(character);
    if !word.is_empty() && word.chars().all(is_harmless) {
        word.into()
    } else {
        shlex::try_quote(word).unwrap_or_default().into()
    }
}

/// The choice that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = shorten(word, 80).to_lowercase();
    let scored = choices.into_iter().map(|choice| {
        let lower = shorten(choice, 80).to_lowercase();
        (strsim::jaro_winkler(&word, &lower) + strsim::normalized_damerau_levenshtein(&word, &lower), choice)
    });
    scored.filter(|(score, _)| *score >= 1.2).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, choice)| choice)
}

/// "unknown step `Fere`; did you mean `Free`?", or the whole list when nothing is near.
pub fn unknown(kind: &str, word: &str, choices: &[&str]) -> String {
    let advice = match nearest(word, choices.iter().copied()) {
        Some(choice) => format!("did you mean `{choice}`?"),
        None if choices.is_empty() => "there are none here".into(),
        None => format!("the choices are {}", choices.join(", ")),
    };
    format!("unknown {kind} `{}`; {advice}", shorten(word, 60))
}

/// A number with its thousands marked.
#[derive(Clone, Copy)]
pub struct Count(pub u64);

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = self.0.to_string();
        for comma in (1..digits.len()).rev().skip(2).step_by(3) {
            digits.insert(comma, ',');
        }
        f.pad(&digits)
    }
}

/// "1 block", "2,048 blocks".
pub fn count_of(number: usize, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') || noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", Count(number as u64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thousands_are_marked() {
        let shown = [0, 999, 1_000, 123_456, 1_234_567].map(|number| Count(number).to_string());
        assert_eq!(shown, ["0", "999", "1,000", "123,456", "1,234,567"]);
    }
}
