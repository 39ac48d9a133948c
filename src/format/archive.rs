//! Takes the one file out of a zip archive, and names the archives that are not read.

use std::fs::File;
use std::io::{self, Read, Seek};

use flate2::read::DeflateDecoder;
use rawzip::{CompressionMethod, ZipArchive};

use super::ReadError;
use super::limited::Limited;

/// `._*` are the files that macOS adds.
pub const UNTAR: &str = "tar --exclude='._*' -xOf";

/// Fails on an archive or a compression that another program must undo.
pub fn refuse_unread(head: &[u8]) -> Result<(), ReadError> {
    let (name, command) = match infer::get(head).map_or("", |kind| kind.extension()) {
        "xz" => ("compressed with xz", "xz -dc"),
        "zst" => ("compressed with zstd", "zstd -dc"),
        "bz2" => ("compressed with bzip2", "bzip2 -dc"),
        "bz3" => ("compressed with bzip3", "bzip3 -dc"),
        "lz4" => ("compressed with lz4", "lz4 -dc"),
        "lz" => ("compressed with lzip", "lzip -dc"),
        "Z" => ("compressed with compress", "gzip -dc"),
        "tar" => ("a tar archive", UNTAR),
        "7z" => ("a 7z archive", "7z e -so"),
        "rar" => ("a rar archive", "unrar p -inul"),
        _ => return Ok(()),
    };
    Err(ReadError::new(format!("this is {name}, which vramscope does not read")).unpacked_by(command))
}

/// The pickle that `torch.save` wrote, or the only file. An archive's index is at its end, so both it and what it holds go
/// through temporary files instead of memory.
pub fn extract(mut source: impl Read, limit: u64) -> Result<File, ReadError> {
    let broken = |error| ReadError::new(format!("the zip archive is truncated or damaged ({error})"));
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut source, &mut copy)?;
    let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
    let archive = ZipArchive::from_file(copy, &mut buffer).map_err(broken)?;

    let mut files = 0;
    let mut chosen = None;
    let mut listings = archive.entries(&mut buffer);
    while let Some(listing) = listings.next_entry().map_err(broken)? {
        let path = String::from_utf8_lossy(listing.file_path().as_bytes()).into_owned();
        if is_added_by_archiver(&path) {
            continue;
        }
        chosen = Some((listing.wayfinder(), listing.compression_method()));
        if path.ends_with("data.pkl") {
            files = 1;
            break;
        }
        files += 1;
    }
    let Some((place, method)) = chosen.filter(|_| files == 1) else {
        return Err(ReadError::new(format!("this zip archive holds {files} files, not one; unpack it first")));
    };

    let entry = archive.get_entry(place).map_err(broken)?;
    let content: Box<dyn Read> = match method {
        CompressionMethod::STORE => Box::new(entry.reader()),
        CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(entry.reader())),
        _ => return Err(ReadError::new("this zip archive is not compressed with deflate").unpacked_by("7z e -so")),
    };
    let mut file = tempfile::tempfile()?;
    io::copy(&mut Limited::new(entry.verifying_reader(content), limit), &mut file)?;
    file.rewind()?;
    Ok(file)
}

/// A folder's own entry, or what macOS or Windows keeps beside a file.
fn is_added_by_archiver(path: &str) -> bool {
    let name = path.rsplit(['/', '\\']).next().unwrap_or_default();
    path.starts_with("__MACOSX")
        || name.starts_with("._")
        || ["", ".DS_Store", "Thumbs.db", "desktop.ini"].iter().any(|extra| name.eq_ignore_ascii_case(extra))
}
