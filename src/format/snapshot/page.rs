//! The HTML page that PyTorch's `_memory_viz` writes. Its script holds the whole snapshot, as a pickle in base64.

use std::io::{self, BufRead, BufReader, Read};

use base64::engine::general_purpose::STANDARD;
use base64::read::DecoderReader;

use crate::format::ReadError;
use crate::workload::Workload;

pub fn looks_like(head: &[u8]) -> bool {
    let start = head.trim_ascii_start().to_ascii_lowercase();
    [&b"<!doctype html"[..], b"<html", b"<script"].iter().any(|opening| start.starts_with(opening))
}

pub fn read(page: impl Read) -> Result<Vec<Workload>, ReadError> {
    let mut page = BufReader::with_capacity(1 << 16, page);
    loop {
        let mut word = Vec::new();
        let mut string = UpToQuote { source: &mut page, must_close: false };
        (&mut string).take(8).read_to_end(&mut word)?;
        if page.skip_until(b'"')? == 0 {
            return Err(ReadError::new(
                "this page holds no snapshot. Those of PyTorch's `_memory_viz trace_plot` and `segment_plot` do, from 2.1 on",
            ));
        }
        if word == b"base64" {
            page.skip_until(b'"')?;
            return super::read_pickle(DecoderReader::new(
                UpToQuote { source: &mut page, must_close: true },
                &STANDARD,
            ));
        }
    }
}

struct UpToQuote<R> {
    source: R,
    must_close: bool,
}

impl<R: BufRead> Read for UpToQuote<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let ready = self.source.fill_buf()?;
        if ready.is_empty() && self.must_close {
            return Err(io::Error::other("the page is truncated: it ends inside its snapshot"));
        }
        let ready = &ready[..ready.len().min(buffer.len())];
        let count = memchr::memchr(b'"', ready).unwrap_or(ready.len());
        buffer[..count].copy_from_slice(&ready[..count]);
        self.source.consume(count);
        Ok(count)
    }
}
