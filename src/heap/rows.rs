//! A table of numbers, most of which are small. Within a batch of rows, a column takes the bytes that its greatest number needs.

const BATCH: usize = 128;
const WORD: usize = size_of::<u64>();

/// For each batch: the widths of its columns, and then its rows. A number is read as a whole word, so one more is at the end.
pub(super) struct Rows<const N: usize> {
    bytes: Box<[u8]>,
    count: usize,
}

#[derive(Default)]
pub(super) struct RowWriter<const N: usize> {
    bytes: Vec<u8>,
    batch: Vec<[u64; N]>,
    count: usize,
}

impl<const N: usize> RowWriter<N> {
    #[inline]
    pub fn push(&mut self, row: [u64; N]) {
        self.batch.push(row);
        if self.batch.len() == BATCH {
            self.write_batch();
        }
    }

    pub fn finish(mut self) -> Rows<N> {
        self.write_batch();
        self.bytes.extend([0; WORD]);
        Rows { bytes: self.bytes.into(), count: self.count }
    }

    fn write_batch(&mut self) {
        let mut bits = [0; N];
        for row in &self.batch {
            bits = std::array::from_fn(|column| bits[column] | row[column]);
        }
        let widths = bits.map(|bits| (u64::BITS - bits.leading_zeros()).div_ceil(8) as u8);
        self.bytes.extend(widths);
        let mut at = self.bytes.len();
        self.bytes.resize(at + self.batch.len() * widths.map(usize::from).iter().sum::<usize>() + WORD, 0);
        let bytes = &mut self.bytes[..];
        for row in &self.batch {
            for (number, width) in row.iter().zip(widths) {
                bytes[at..at + WORD].copy_from_slice(&number.to_le_bytes());
                at += usize::from(width);
            }
        }
        self.bytes.truncate(at);
        self.count += self.batch.len();
        self.batch.clear();
    }
}

impl<const N: usize> Rows<N> {
    #[inline]
    pub fn for_each(&self, mut take: impl FnMut([u64; N])) {
        let bytes = &*self.bytes;
        let mut at = 0;
        for first in (0..self.count).step_by(BATCH) {
            let widths: [usize; N] = std::array::from_fn(|column| bytes[at + column].into());
            let masks = widths.map(|width| !u64::MAX.unbounded_shl(8 * width as u32));
            at += N;
            for _ in 0..BATCH.min(self.count - first) {
                let mut row = [0; N];
                for column in 0..N {
                    let word = bytes[at..at + WORD].try_into().expect("the range is one word long");
                    row[column] = u64::from_le_bytes(word) & masks[column];
                    at += widths[column];
                }
                take(row);
            }
        }
    }

    pub fn footprint(&self) -> usize {
        size_of::<Self>() + self.bytes.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_come_back_as_they_were_written() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in [0, 1, BATCH, 5 * BATCH + 3] {
            let row = |index: usize| [0, random.u64(..), random.u64(..) >> (index / 11), random.u64(..256)];
            let written: Vec<[u64; 4]> = (0..count).map(row).collect();
            let mut writer = RowWriter::default();
            for &row in &written {
                writer.push(row);
            }
            let rows = writer.finish();
            let mut read = Vec::new();
            rows.for_each(|row| read.push(row));
            assert_eq!(read, written);
            assert!(rows.footprint() <= 64 + 18 * count);
        }
    }
}
