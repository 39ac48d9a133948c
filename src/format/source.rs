//! A file's bytes, unwrapped from gzip or from the archive that `torch.save` writes.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::path::Path;

use flate2::read::{DeflateDecoder, MultiGzDecoder};
use rawzip::{CompressionMethod, ZipArchive};

use super::{Fault, Reader};
use crate::base::{Bytes, Progress};

const HEAD: u64 = 512;
const GZIP: &[u8] = b"\x1f\x8b";
const ZIP: &[u8] = b"PK\x03\x04";

/// A stream whose first bytes can be looked at before they are read.
pub struct Source<'a> {
    head: Cursor<Vec<u8>>,
    rest: Box<dyn Read + 'a>,
}

impl<'a> Source<'a> {
    pub fn new(stream: impl Read + 'a) -> Self {
        Self { head: Cursor::default(), rest: Box::new(stream) }
    }

    pub fn from_file(path: &Path, reader: &Reader<'a>) -> Result<Self, Fault> {
        let file = File::open(path)?;
        if file.metadata()?.is_dir() {
            return Err(Fault::new("this is a folder; name a file in it"));
        }
        reader.progress.begin("Reading", file.metadata()?.len());
        Self::unwrap(file, reader)
    }

    pub fn from_bytes(bytes: &'a [u8], reader: &Reader<'a>) -> Result<Self, Fault> {
        Self::unwrap(bytes, reader)
    }

    pub fn from_stream(stream: impl Read + 'a, reader: &Reader<'a>) -> Result<Self, Fault> {
        reader.progress.begin("Reading", 0);
        Self::unwrap(stream, reader)
    }

    pub fn head(&mut self) -> io::Result<&[u8]> {
        if self.head.get_ref().is_empty() {
            (&mut self.rest).take(HEAD).read_to_end(self.head.get_mut())?;
        }
        Ok(self.head.get_ref())
    }

    fn unwrap(stream: impl Read + 'a, reader: &Reader<'a>) -> Result<Self, Fault> {
        let limit = reader.limits.input;
        let mut source = Self::new(Metered { stream, progress: reader.progress });
        if source.head()?.starts_with(GZIP) {
            source = Self::new(MultiGzDecoder::new(source));
        }
        source = Self::new(Limited { stream: source, left: limit, limit });
        if source.head()?.starts_with(ZIP) {
            source = Self::new(extract_pickle(source, limit)?);
        }
        Ok(source)
    }
}

impl Read for Source<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.head.read(buffer)? {
            0 => self.rest.read(buffer),
            count => Ok(count),
        }
    }
}

/// An archive's index is at its end, so it goes through a temporary file instead of memory.
fn extract_pickle(mut source: Source, limit: u64) -> Result<File, Fault> {
    let broken = |error| Fault::new(format!("the zip archive is truncated or damaged ({error})"));
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut source, &mut copy)?;
    let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
    let archive = ZipArchive::from_file(copy, &mut buffer).map_err(broken)?;
    let mut listings = archive.entries(&mut buffer);
    while let Some(listing) = listings.next_entry().map_err(broken)? {
        if archive.entries_hint() > 1 && !listing.file_path().as_bytes().ends_with(b"data.pkl") {
            continue;
        }
        let entry = archive.get_entry(listing.wayfinder()).map_err(broken)?;
        let content: Box<dyn Read> = match listing.compression_method() {
            CompressionMethod::STORE => Box::new(entry.reader()),
            CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(entry.reader())),
            _ => return Err(Fault::new("this zip archive is not compressed with deflate; unpack it first")),
        };
        let mut pickle = tempfile::tempfile()?;
        io::copy(&mut Limited { stream: entry.verifying_reader(content), left: limit, limit }, &mut pickle)?;
        pickle.rewind()?;
        return Ok(pickle);
    }
    Err(Fault::new("this zip archive has no data.pkl, so torch.save did not write it; unpack it first"))
}

struct Metered<'a, R> {
    stream: R,
    progress: &'a Progress,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        self.progress.advance(count as u64).map_err(io::Error::other)?;
        Ok(count)
    }
}

struct Limited<R> {
    stream: R,
    left: u64,
    limit: u64,
}

impl<R: Read> Read for Limited<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        let too_long = || format!("it holds more than the limit of {}; raise that with --max-input", Bytes(self.limit));
        self.left = self.left.checked_sub(count as u64).ok_or_else(|| io::Error::other(too_long()))?;
        Ok(count)
    }
}
