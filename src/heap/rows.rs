//! A table of numbers, in few bits. Within a batch of rows, a column keeps only the bits in which its numbers differ.

const BATCH: usize = 256;
const WORD_BITS: usize = u64::BITS as usize;

pub(super) struct Rows<const N: usize> {
    /// One for each batch.
    codings: Vec<[Coding; N]>,
    /// Batch after batch, and in each, column after column. A number is read from two words, so a spare one is at the end.
    words: Vec<u64>,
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
        Self { least, shift: shift as u8, width: (bits.ilog2() + 1 - shift) as u8 }
    }

    /// How many words hold the codes of `count` numbers.
    fn words(self, count: usize) -> usize {
        (count * usize::from(self.width)).div_ceil(WORD_BITS)
    }

    fn write(self, numbers: &[u64], words: &mut Vec<u64>) {
        if self.width == 0 {
            return;
        }
        let mut waiting = 0u128;
        let mut waiting_bits = 0;
        for number in numbers {
            waiting |= u128::from((number - self.least) >> self.shift) << waiting_bits;
            waiting_bits += usize::from(self.width);
            if waiting_bits >= WORD_BITS {
                words.push(waiting as u64);
                waiting >>= WORD_BITS;
                waiting_bits -= WORD_BITS;
            }
        }
        if waiting_bits > 0 {
            words.push(waiting as u64);
        }
    }

    fn read(self, words: &[u64], numbers: &mut [u64]) {
        if self.width == 0 {
            return numbers.fill(self.least);
        }
        let width = usize::from(self.width);
        let mask = u64::MAX >> (WORD_BITS - width);
        for (index, number) in numbers.iter_mut().enumerate() {
            let bit = index * width;
            let pair = &words[bit / WORD_BITS..][..2];
            let both = u128::from(pair[1]) << WORD_BITS | u128::from(pair[0]);
            *number = self.least + (((both >> (bit % WORD_BITS)) as u64 & mask) << self.shift);
        }
    }
}

pub(super) struct RowWriter<const N: usize> {
    rows: Rows<N>,
    /// By column.
    batch: [[u64; BATCH]; N],
    in_batch: usize,
}

impl<const N: usize> RowWriter<N> {
    pub fn new() -> Self {
        Self { rows: Rows { codings: Vec::new(), words: Vec::new(), count: 0 }, batch: [[0; BATCH]; N], in_batch: 0 }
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

    pub fn finish(mut self) -> Rows<N> {
        if self.in_batch > 0 {
            self.write_batch();
        }
        self.rows.words.push(0);
        self.rows.words.shrink_to_fit();
        self.rows.codings.shrink_to_fit();
        self.rows
    }

    fn write_batch(&mut self) {
        let columns = self.batch.each_ref().map(|column| &column[..self.in_batch]);
        let codings = columns.map(Coding::of);
        for (coding, column) in codings.iter().zip(columns) {
            coding.write(column, &mut self.rows.words);
        }
        self.rows.codings.push(codings);
        self.rows.count += self.in_batch;
        self.in_batch = 0;
    }
}

impl<const N: usize> Rows<N> {
    #[inline]
    pub fn for_each(&self, mut take: impl FnMut([u64; N])) {
        let mut batch = [[0; BATCH]; N];
        let mut words = &self.words[..];
        for (index, codings) in self.codings.iter().enumerate() {
            let count = BATCH.min(self.count - index * BATCH);
            for (coding, column) in codings.iter().zip(&mut batch) {
                coding.read(words, &mut column[..count]);
                words = &words[coding.words(count)..];
            }
            (0..count).for_each(|row| take(std::array::from_fn(|column| batch[column][row])));
        }
    }

    pub fn footprint(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.codings) + size_of_val(&*self.words)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written<const N: usize>(rows: &[[u64; N]]) -> Rows<N> {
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
        assert_eq!(written(&rows).words.len(), rows.len() * 7 / WORD_BITS + 1);
    }
}
