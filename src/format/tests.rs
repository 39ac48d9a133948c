//! The readers, on files as people save them and on bad ones.

use std::io::Write;

use std::io::Read;

use super::*;
use crate::alloc::Spec;
use crate::workload::Step;

fn read_within(limits: Limits, bytes: &[u8]) -> Result<Workload, String> {
    let reader = Reader { limits, progress: &Progress::default(), check_spec: Spec::check };
    reader
        .read_bytes(bytes)
        .map(|mut all| all.workloads.swap_remove(0))
        .map_err(|fault| FileError { file: "f".into(), fault }.to_string())
}

fn read(bytes: impl AsRef<[u8]>) -> Result<Workload, String> {
    read_within(Limits::default(), bytes.as_ref())
}

fn steps(bytes: impl AsRef<[u8]>) -> Vec<Step> {
    read(bytes).unwrap().steps
}

fn refusal(bytes: impl AsRef<[u8]>) -> String {
    read(bytes).map(drop).unwrap_err()
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

const SCENARIO: &str =
    "Scenario(\n  steps: [\n    Alloc(name: \"größe\", size: \"4MiB\"),\n    Free(\"größe\"),\n  ],\n)\n";
const CSV: &str = "id,lower,upper,size\na,0,3,400\nb,2,5,300\nc,3,6,500\n";
const LOG: &str = "\
W bfc_allocator.cc:1] Allocator (GPU_0_bfc) ran out of memory trying to allocate 1.0KiB (rounded to 1024)
I bfc_allocator.cc:2] Next region of size 2048
I bfc_allocator.cc:3] Free  at 7f0000000 of size 768 next 1
I bfc_allocator.cc:3] InUse at 7f0000300 of size 512 next 2
I bfc_allocator.cc:3] Free  at 7f0000500 of size 768 next 3
I bfc_allocator.cc:4] Summary of in-use Chunks by size:
";

#[test]
fn a_scenario_reads_the_same_however_it_is_saved() {
    let variants = [
        SCENARIO.replace('\n', "\r\n").into_bytes(),
        format!("// A comment\n{SCENARIO}").replace('\n', "\r").into_bytes(),
        format!("\u{feff}// mine\n{SCENARIO}").into_bytes(),
        SCENARIO.replace("\"4MiB\"", "0x40_0000").into_bytes(),
        SCENARIO.replace("Scenario", "").into_bytes(),
        utf16(SCENARIO),
        gzip(SCENARIO.as_bytes()),
    ];
    assert_eq!(steps(SCENARIO).len(), 2);
    variants.into_iter().for_each(|variant| assert_eq!(steps(variant), steps(SCENARIO)));
}

#[test]
fn a_mistake_in_a_scenario_is_pointed_at() {
    for (from, to, message) in [
        ("Free", "Fere", "f:4:5: unknown step `Fere`; did you mean `Free`?"),
        ("size:", "siez:", "did you mean `size`?"),
        ("Free(\"größe", "Free(\"grüße", "f:4:10: no step allocates `grüße`; did you mean `größe`?"),
        ("4MiB", "1,5GiB", "a comma could mark decimals or thousands"),
        ("steps", "version: 2, steps", "format version 2"),
        ("steps", "allocators: [\"ge-cashing\"], steps", "did you mean `ge-caching`?"),
        ("steps", "capacity: \"2EiB\", steps", "at most 1 EiB"),
    ] {
        let refusal = refusal(SCENARIO.replace(from, to));
        assert!(refusal.contains(message), "{refusal}");
    }
}

#[test]
fn each_limit_names_its_flag() {
    let nested = "(steps: [Repeat(times: 10, steps: [Repeat(times: 10, steps: [Commit])])])";
    let default = Limits::default();
    for (limits, flag) in [
        (Limits { steps: 99, ..default }, "--max-steps"),
        (Limits { nesting: 1, ..default }, "--max-nesting"),
        (Limits { input: 50, ..default }, "--max-input"),
    ] {
        assert!(read_within(limits, &gzip(nested.as_bytes())).map(drop).unwrap_err().contains(flag));
    }
    assert_eq!(steps(nested).len(), 100);
}

#[test]
fn a_typed_line_is_the_step_that_a_file_would_have() {
    let reader = Reader { limits: Limits::default(), progress: &Progress::default(), check_spec: Spec::check };
    let mut typed = Workload::empty();
    for line in ["ALLOC größe 4 mb", "Free(\"größe\"),"] {
        scenario::append_line(&mut typed, line, &reader).unwrap();
    }
    assert_eq!(typed.steps, steps(SCENARIO));
}

#[test]
fn csv_reads_the_same_however_a_spreadsheet_saves_it() {
    let variants = [
        CSV.replace(',', ";").replace('\n', "\r\n").into_bytes(),
        CSV.replace('\n', "\r").into_bytes(),
        format!("My model,,,\n,,,\n{}\n,,,\n", CSV.replace(',', " , ").replace("size", "Size")).into_bytes(),
        format!("sep=;\n{}", CSV.replace(',', ";")).into_bytes(),
        CSV.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\",\""))).collect::<String>().into_bytes(),
        utf16(&CSV.replace(',', "\t")),
        format!("{CSV}Total,5,14,1200\n").into_bytes(),
        format!("```\n{CSV},,,1200\n```\n").into_bytes(),
        CSV.replace("400", "4.00E+02").into_bytes(),
    ];
    variants.into_iter().for_each(|variant| assert_eq!(steps(variant), steps(CSV)));
    assert!(refusal(CSV.replace("300", "many")).starts_with("f:3:"));
    assert!(refusal(CSV.replace("300", "1.23457E+11")).contains("rounded"));
    assert_eq!(read(format!("{CSV}sum,5,14,64\n")).unwrap().steps.len(), 9);
}

#[test]
fn a_log_reads_the_same_whatever_surrounds_its_lines() {
    let totals = |text: &str| read(text).unwrap().stated_totals().unwrap();
    let noisy: String = LOG.lines().map(|line| format!("\x1b[0m[pod-7] {line}\r\nepoch 3/9 \u{8}\n")).collect();
    assert_eq!(totals(&noisy), totals(LOG));
    assert_eq!((totals(LOG).reserved, totals(LOG).allocated, totals(LOG).largest_free_block), (2048, 512, 768));
    let cut = LOG.lines().take(4).collect::<Vec<_>>().join("\n");
    assert!(read(cut).unwrap().warnings[0].contains("incomplete"));
}

#[test]
fn what_is_not_a_snapshot_is_called_by_its_name() {
    let mut pickle = Vec::new();
    flate2::read::GzDecoder::new(EXAMPLE_SNAPSHOT.1).read_to_end(&mut pickle).unwrap();
    for (bytes, words) in [
        (&b""[..], "empty"),
        (&pickle[..pickle.len() / 2], "truncated"),
        (&EXAMPLE_SNAPSHOT.1[..500], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"\x80\x02cos\nsystem\n.", "os.system"),
        (b"\x80\x04}K\x01K\x02s.", "segments"),
    ] {
        assert!(refusal(bytes).contains(words), "{}", refusal(bytes));
    }
}

#[test]
fn json_numbers_may_be_in_quotes() {
    let totals = |text: &str| read(text).unwrap().stated_totals().unwrap();
    let quoted =
        r#"[{"address": "4096", "total_size": "1024", "blocks": [{"size": "512", "state": "active_allocated"}]}]"#;
    assert_eq!((totals(quoted).reserved, totals(quoted).allocated), (1024, 512));
}

/// An archive of these files, each by its name.
fn zip(method: rawzip::CompressionMethod, files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut archive = rawzip::ZipArchiveWriter::new(&mut bytes);
    for (name, content) in files {
        let (mut entry, config) = archive.new_file(*name).compression_method(method).start().unwrap();
        let packer: Box<dyn Write> = match method {
            rawzip::CompressionMethod::DEFLATE => {
                Box::new(flate2::write::DeflateEncoder::new(&mut entry, flate2::Compression::fast()))
            }
            _ => Box::new(&mut entry),
        };
        let mut writer = config.wrap(packer);
        writer.write_all(content).unwrap();
        let (packer, descriptor) = writer.finish().unwrap();
        drop(packer);
        entry.finish(descriptor).unwrap();
    }
    archive.finish().unwrap();
    bytes
}

#[test]
fn a_snapshot_opens_from_a_zip_archive() {
    use rawzip::CompressionMethod;
    let mut pickle = Vec::new();
    flate2::read::GzDecoder::new(EXAMPLE_SNAPSHOT.1).read_to_end(&mut pickle).unwrap();
    let as_torch_saves = zip(CompressionMethod::STORE, &[("oom/version", b"3"), ("oom/data.pkl", &pickle)]);
    assert!(steps(&pickle).len() > 200);
    assert_eq!(steps(&as_torch_saves), steps(&pickle));
    assert_eq!(steps(zip(CompressionMethod::DEFLATE, &[("oom.pickle", &pickle)])), steps(&pickle));

    let as_finder_saves: [(&str, &[u8]); 3] =
        [("__MACOSX/._oom.gz", b"1"), ("run/oom.gz", EXAMPLE_SNAPSHOT.1), ("run/.DS_Store", b"2")];
    assert_eq!(steps(zip(CompressionMethod::STORE, &as_finder_saves)), steps(&pickle));

    assert!(refusal(&as_torch_saves[..as_torch_saves.len() - 30]).contains("truncated or damaged"));
    assert!(refusal(zip(CompressionMethod::STORE, &[("a", b"1"), ("b", b"2")])).contains("unpack it first"));
    let mut flipped = as_torch_saves.clone();
    flipped[2000] ^= 1;
    assert!(refusal(flipped).contains("checksum"));
}

#[test]
fn an_archive_that_is_not_read_is_named_with_its_pipe() {
    let tar = [&[b'a'; 257][..], b"ustar\x0000", &[0; 300]].concat();
    for (bytes, words) in [
        (
            b"\xfd7zXZ\0\0\x04".to_vec(),
            "xz, which vramscope does not read; pipe it in: `xz -dc f | vramscope explain -`",
        ),
        (b"\x28\xb5\x2f\xfd\0\0".to_vec(), "zstd -dc f"),
        (b"BZh91AY&SY".to_vec(), "bzip2 -dc f"),
        (gzip(&tar), "-xOf f"),
    ] {
        assert!(refusal(&bytes).contains(words), "{}", refusal(&bytes));
    }
}

#[test]
fn gaps_are_refused_unless_there_are_none() {
    let with_column = CSV.replace("size", "size,gaps");
    assert_eq!(steps(&with_column), steps(CSV));
    assert!(refusal(with_column.replace("300", "300,3-4")).starts_with("f:3:1: this buffer has `gaps`"));
}

#[test]
fn a_question_that_cannot_be_answered_gets_a_warning_and_is_not_asked() {
    for (marks, why) in [
        (r#"AskWhere("?"), Free("a")"#, "the next step is no Alloc"),
        (r#"AskNumber(text: "?", of: Waste), Commit"#, "the next step is no Alloc"),
        (r#"Repeat(times: 50, steps: [AskWhere("?"), Commit])"#, "the next step is no Alloc"),
        (r#"AskFits("?")"#, "no step follows it"),
        (r#"AskChoice(text: "?", choices: ["a", "b"], answer: "c")"#, "not among its choices"),
        (r#"AskChoice(text: "?", choices: ["a"], answer: "a")"#, "from 2 to 9 choices"),
    ] {
        let workload = read(format!("Scenario(steps: [\nAlloc(name: \"a\", size: 1),\n{marks}])")).unwrap();
        let [warning] = &workload.warnings[..] else { panic!("{marks}: {:?}", workload.warnings) };
        assert!(warning.starts_with("At line 3, column ") && warning.contains(why), "{warning}");
        assert_eq!(workload.question_positions(), [0; 0]);
        assert!(scenario::write(&workload).contains("Ask"), "a save keeps it, to be mended");
    }
    let workload = read(r#"Scenario(steps: [AskFits("one"), AskFits("two"), Commit])"#).unwrap();
    assert!(workload.warnings[0].contains("column 18") && workload.question_at(0).unwrap().text == "two");
}
