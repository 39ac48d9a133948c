//! A stream that fails once it has given more than the input limit.

use std::io::{self, Read};

use crate::base::Bytes;

pub struct Limited<R> {
    stream: R,
    left: u64,
    limit: u64,
}

impl<R> Limited<R> {
    pub fn new(stream: R, limit: u64) -> Self {
        Self { stream, left: limit, limit }
    }
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        let too_long = || format!("it holds more than the limit of {}; raise that with --max-input", Bytes(self.limit));
        self.left = self.left.checked_sub(count as u64).ok_or_else(|| io::Error::other(too_long()))?;
        Ok(count)
    }
}
