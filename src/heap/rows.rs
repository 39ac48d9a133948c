//! A table of numbers, in few bits. Within a batch of rows, a column keeps only the bits in which its numbers differ.

const BATCH: usize = 256;
const WORD: usize = size_of::<u64>();
/// A code must lie within the word that starts at its first byte. A wider one than this takes the whole word.
const WIDEST_CODE: u32 = u64::BITS - 8;

pub(super) struct PackedRows<const N: usize> {
    /// One for each batch.
    codings: Vec<[Coding; N]>,
    /// Batch after batch, and in each, column after column. A code is read as a whole word, so a spare one is at the end.
    bytes: Vec<u8>,
    count: usize,
}

/// A number is `least + (code << shift)`, and its code has `width` bits.
#[derive(Clone, Copy)]
struct Coding {
    least: u64,
    shift: u8,
    width: u8,
}

impl Coding {
    fn of(numbers: &[u64]) -> Self {
        let least = numbers.iter().copied().min().unwrap_or(0);
        let bits = numbers.iter().fold(0, |bits, number| bits | (number - least));
        if bits == 0 {
            return Self { least, shift: 0, width: 0 };
        }
        let shift = bits.trailing_zeros();
        let width = bits.ilog2() + 1 - shift;
        Self { least, shift: shift as u8, width: if width > WIDEST_CODE { u64::BITS } else { width } as u8 }
    }

    /// How many bytes hold the codes of `count` numbers.
    fn length(self, count: usize) -> usize {
        (count * usize::from(self.width)).div_ceil(8)
    }

    fn write(self, numbers: &[u64], bytes: &mut Vec<u8>) {
        if self.width == 0 {
            return;
        }
        let mut at = bytes.len();
        let end = at + self.length(numbers.len());
        bytes.resize(end + WORD, 0);
        let mut waiting = 0;
        let mut waiting_bits = 0;
        for number in numbers {
            waiting |= (number - self.least) >> self.shift << waiting_bits;
            waiting_bits += u32::from(self.width);
            bytes[at..at + WORD].copy_from_slice(&waiting.to_le_bytes());
            at += waiting_bits as usize / 8;
            waiting = waiting.unbounded_shr(waiting_bits / 8 * 8);
            waiting_bits %= 8;
        }
        bytes.truncate(end);
    }

    fn read(self, bytes: &[u8], numbers: &mut [u64]) {
        if self.width == 0 {
            return numbers.fill(self.least);
        }
        let mask = u64::MAX >> (u64::BITS - u32::from(self.width));
        let unit = 1 << self.shift;
        let mut bit = 0;
        for number in numbers {
            let word = bytes[bit / 8..bit / 8 + WORD].try_into().expect("the range is one word long");
            *number = self.least + (u64::from_le_bytes(word) >> (bit % 8) & mask) * unit;
            bit += usize::from(self.width);
        }
    }
}

pub(super) struct RowWriter<const N: usize> {
    rows: PackedRows<N>,
    /// By column.
    batch: [[u64; BATCH]; N],
    in_batch: usize,
}

impl<const N: usize> RowWriter<N> {
    pub fn new() -> Self {
        Self {
            rows: PackedRows { codings: Vec::new(), bytes: Vec::new(), count: 0 },
            batch: [[0; BATCH]; N],
            in_batch: 0,
        }
    }

    #[inline]
    pub fn push(&mut self, row: [u64; N]) {
        for (column, number) in self.batch.iter_mut().zip(row) {
            column[self.in_batch] = number;
        }
        self.in_batch += 1;
        if self.in_batch == BATCH {
            self.write_batch();
        }
    }

    pub fn finish(mut self) -> PackedRows<N> {
        if self.in_batch > 0 {
            self.write_batch();
        }
        self.rows.bytes.extend([0; WORD]);
        self.rows.bytes.shrink_to_fit();
        self.rows.codings.shrink_to_fit();
        self.rows
    }

    fn write_batch(&mut self) {
        let columns = self.batch.each_ref().map(|column| &column[..self.in_batch]);
        let codings = columns.map(Coding::of);
        for (coding, column) in codings.iter().zip(columns) {
            coding.write(column, &mut self.rows.bytes);
        }
        self.rows.codings.push(codings);
        self.rows.count += self.in_batch;
        self.in_batch = 0;
    }
}

impl<const N: usize> PackedRows<N> {
    #[inline]
    pub fn for_each(&self, mut take: impl FnMut([u64; N])) {
        let mut batch = [[0; BATCH]; N];
        let mut bytes = &self.bytes[..];
        for (index, codings) in self.codings.iter().enumerate() {
            let count = BATCH.min(self.count - index * BATCH);
            for (coding, column) in codings.iter().zip(&mut batch) {
                coding.read(bytes, &mut column[..count]);
                bytes = &bytes[coding.length(count)..];
            }
            (0..count).for_each(|row| take(std::array::from_fn(|column| batch[column][row])));
        }
    }

    pub fn footprint(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.codings) + self.bytes.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written<const N: usize>(rows: &[[u64; N]]) -> PackedRows<N> {
        let mut writer = RowWriter::new();
        for &row in rows {
            writer.push(row);
        }
        writer.finish()
    }

    #[test]
    fn rows_come_back_as_they_were_written() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in [0, 1, BATCH, 64 * BATCH + 3] {
            // The third column goes through every width.
            let row = |index: usize| [7, random.u64(..), random.u64(..) >> (index / BATCH % 64), random.u64(..8) << 61];
            let rows: Vec<[u64; 4]> = (0..count).map(row).collect();
            let mut read = Vec::new();
            written(&rows).for_each(|row| read.push(row));
            assert_eq!(read, rows);
        }
    }

    #[test]
    fn what_all_numbers_share_takes_no_room() {
        let mut random = fastrand::Rng::with_seed(1);
        let rows: Vec<[u64; 2]> = (0..8 * BATCH).map(|_| [u64::MAX, (1 << 40) + 512 * random.u64(..128)]).collect();
        assert_eq!(written(&rows).bytes.len(), rows.len() * 7 / 8 + WORD);
    }
}
