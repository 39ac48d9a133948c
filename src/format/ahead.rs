//! Fetches and unpacks a stream on one thread while another parses it.

use std::io::{self, BufRead, Read};
use std::sync::mpsc::{Receiver, Sender, channel};

const CHUNK: usize = 256 << 10;
/// How many chunks go round between the two threads.
const CHUNKS: usize = 4;

/// Calls `parse` with the bytes of `source`. An error of the source comes after all the bytes before it.
pub fn read_ahead<T: Send>(mut source: impl Read, parse: impl FnOnce(ReadAhead) -> T + Send) -> T {
    let (fill, filled) = channel();
    let (spend, spent) = channel();
    std::thread::scope(|scope| {
        let parser = scope.spawn(|| parse(ReadAhead { chunk: Vec::new(), at: 0, filled, spend }));
        // The parser drops its ends of the channels when it is done, which ends this loop too.
        for mut chunk in std::iter::repeat_n(Vec::new(), CHUNKS - 1).chain(spent) {
            chunk.clear();
            chunk.reserve(CHUNK);
            let result = (&mut source).take(CHUNK as u64).read_to_end(&mut chunk);
            if fill.send(Ok(chunk)).is_err() || !matches!(result, Ok(CHUNK)) {
                if let Err(error) = result {
                    _ = fill.send(Err(error));
                }
                break;
            }
        }
        drop(fill);
        parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

pub struct ReadAhead {
    chunk: Vec<u8>,
    at: usize,
    filled: Receiver<io::Result<Vec<u8>>>,
    spend: Sender<Vec<u8>>,
}

impl ReadAhead {
    /// At the end of the source, the chunk stays spent.
    #[cold]
    fn fetch(&mut self) -> io::Result<()> {
        while self.at == self.chunk.len()
            && let Ok(next) = self.filled.recv()
        {
            _ = self.spend.send(std::mem::replace(&mut self.chunk, next?));
            self.at = 0;
        }
        Ok(())
    }
}

impl BufRead for ReadAhead {
    #[inline]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.at == self.chunk.len() {
            self.fetch()?;
        }
        Ok(&self.chunk[self.at..])
    }

    #[inline]
    fn consume(&mut self, count: usize) {
        self.at += count;
    }
}

impl Read for ReadAhead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Broken;

    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("broken"))
        }
    }

    #[test]
    fn every_byte_arrives_before_an_error() {
        for length in [0, 1, CHUNK, 3 * CHUNKS * CHUNK + 7] {
            let bytes: Vec<u8> = (0..length).map(|index| (index % 251) as u8).collect();
            let mut copy = Vec::new();
            let result = read_ahead(bytes.chain(Broken), |mut ahead| ahead.read_to_end(&mut copy));
            assert_eq!(result.unwrap_err().to_string(), "broken");
            assert!(copy == bytes);
        }
    }

    #[test]
    fn a_parser_may_stop_before_the_end() {
        let mut first = [0];
        read_ahead(io::repeat(7), |mut ahead| ahead.read_exact(&mut first)).unwrap();
        assert_eq!(first, [7]);
    }
}
