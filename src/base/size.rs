//! Sizes as people write and read them. Every unit is a power of 1024.

use std::fmt;

use super::shorten;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
/// No real block or figure is as large, and a sum of many that are smaller cannot wrap.
pub const MAX_SIZE: u64 = 1 << 50;
pub const TIB: u64 = 1 << 40;

const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

/// The types that a shape can have, with the bits of one element.
const ELEMENT_TYPES: [(&str, u128); 10] = [
    ("fp64", 64),
    ("fp32", 32),
    ("fp16", 16),
    ("bf16", 16),
    ("fp8", 8),
    ("fp4", 4),
    ("int64", 64),
    ("int32", 32),
    ("int8", 8),
    ("int4", 4),
];
const TOO_LARGE: &str = "it is 2^64 bytes or more";

/// Bytes, a number with a unit, or a shape with a type, as in `512x4096 fp16`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let refuse = |why: &str| format!("\"{}\" is not a size: {why}", shorten(text, 40));
    if text.contains(',') {
        return Err(refuse("a comma could mark decimals or thousands, so write 1.5GiB or 1500"));
    }
    if let Some(size) = shape_size(&text.trim().to_lowercase()) {
        return size.map_err(|why| refuse(&why));
    }
    parse_size::Config::new().with_binary().parse_size(text.trim()).map_err(|error| match error {
        parse_size::Error::PosOverflow => refuse(TOO_LARGE),
        _ => refuse("write a number and a unit, such as 512, 4KiB or 1.5GiB"),
    })
}

/// `None` if the text is not meant as a shape.
fn shape_size(text: &str) -> Option<Result<u64, String>> {
    const TIMES: [char; 3] = ['x', '×', '*'];
    let (shape, element) =
        text.split_at(text.find(|c: char| c.is_ascii_alphabetic() && c != 'x').unwrap_or(text.len()));
    // No unit ends in a digit, and every type does.
    let has_type = element.ends_with(|c: char| c.is_ascii_digit()) && !element.starts_with('e');
    if shape.is_empty() || !has_type && !shape.contains(TIMES) {
        return None;
    }
    let Some(&(_, mut bits)) = ELEMENT_TYPES.iter().find(|(name, _)| *name == element) else {
        return Some(Err(format!("a shape ends in one of {}", ELEMENT_TYPES.map(|(name, _)| name).join(", "))));
    };
    for length in shape.split(TIMES) {
        let Ok(length) = length.trim().replace('_', "").parse::<u128>() else {
            return Some(Err("a shape is whole numbers with x between them, as in 512x4096 fp16".into()));
        };
        bits = bits.saturating_mul(length);
    }
    Some(bits.div_ceil(8).try_into().map_err(|_| TOO_LARGE.into()))
}

/// The shortest text that [`parse_size`] reads back as exactly `size`.
pub fn exact_size(size: u64) -> String {
    match (size.trailing_zeros() / 10) as usize {
        unit if unit == 0 || size == 0 => size.to_string(),
        unit => format!("{}{}", size >> (10 * unit), UNITS[unit]),
    }
}

/// Shows a size in about three digits. Trailing zeros are dropped only from an exact figure, so `1.00 GiB` is not `1 GiB`.
#[derive(Clone, Copy)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = self.0;
        if size < KIB || (size < 10_000 && !size.is_multiple_of(512)) {
            return f.pad(&format!("{size} B"));
        }
        let unit = size.ilog2() as usize / 10;
        let value = size as f64 / (1u64 << (10 * unit)) as f64;
        let number = match value {
            _ if (u128::from(size) * 4).is_multiple_of(1 << (10 * unit)) => value.to_string(),
            ..10.0 => format!("{value:.2}"),
            // 1024.0 would read as a whole one of the next unit.
            _ => format!("{:.1}", value.min(1023.9)),
        };
        f.pad(&format!("{number} {}", UNITS[unit]))
    }
}

/// Like [`Bytes`], but a size that just misses a round one says by how much, as in `2 MiB-1 B`.
#[derive(Clone, Copy)]
pub struct Precise(pub u64);

impl fmt::Display for Precise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = self.0;
        if size < 10_000 {
            return Bytes(size).fmt(f);
        }
        let unit = 1 << (size.ilog2() / 10 * 10);
        let round = size.saturating_add(unit / 2) / unit * unit;
        let miss = size.abs_diff(round);
        let is_hidden = miss <= unit / if size / unit < 10 { 200 } else { 20 };
        if miss == 0 || !is_hidden {
            return Bytes(size).fmt(f);
        }
        f.pad(&format!("{}{}{}", Bytes(round), if size < round { '-' } else { '+' }, Bytes(miss)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_agree() {
        for text in ["4MiB", "4 mb", "4M", " 4 MiB ", "4096k", "4194304", "4_194_304"] {
            assert_eq!(parse_size(text), Ok(4 * MIB), "{text}");
        }
        assert_eq!(parse_size("1.5G"), Ok(1536 * MIB));
    }

    #[test]
    fn a_shape_is_rounded_up_to_a_byte() {
        for text in ["512x4096 fp16", "512 X 4096 BF16", "512×4096fp16", "2*512*4096 int8", "1048576 fp32"] {
            assert_eq!(parse_size(text), Ok(4 * MIB), "{text}");
        }
        assert_eq!([parse_size("3x3 int4"), parse_size("0x7 fp64"), parse_size("1e3")], [Ok(5), Ok(0), Ok(1000)]);
        for (text, why) in [
            ("2x2 fp17", "one of fp64"),
            ("2x2", "one of fp64"),
            ("2x-1 fp16", "whole numbers"),
            ("4294967296x4294967296 int8", "2^64"),
        ] {
            assert!(parse_size(text).unwrap_err().contains(why), "{text}");
        }
    }

    #[test]
    fn doubtful_sizes_are_refused() {
        let usual = "a number and a unit";
        for (text, why) in [("1,5GiB", "a comma"), ("4 parsecs", usual), ("", usual), ("-1", usual), ("16EiB", "2^64")]
        {
            assert!(parse_size(text).unwrap_err().contains(why), "{text}");
        }
    }

    #[test]
    fn exact_text_reads_back() {
        for size in [0, 1, 1024, 1025, 1536 * MIB, u64::MAX, 1 << 63] {
            assert_eq!(parse_size(&exact_size(size)), Ok(size));
        }
    }

    #[test]
    fn rounding_shows() {
        let shown = [80, 1025, 1536, GIB, GIB + 1, 1022 * MIB].map(|size| Bytes(size).to_string());
        assert_eq!(shown, ["80 B", "1025 B", "1.5 KiB", "1 GiB", "1.00 GiB", "1022 MiB"]);
    }

    #[test]
    fn a_size_that_just_misses_a_round_one_never_reads_as_it() {
        assert_eq!(Bytes(MIB - 1).to_string(), "1023.9 KiB");
        let shown = [MIB - 1, 2 * MIB - 1, 7 * MIB + 1, 7 * MIB, 150_000, 513].map(|size| Precise(size).to_string());
        assert_eq!(shown, ["1 MiB-1 B", "2 MiB-1 B", "7 MiB+1 B", "7 MiB", "146.5 KiB", "513 B"]);
    }
}
