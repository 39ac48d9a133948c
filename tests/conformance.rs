//! The allocators and the launch checks, against what the original programs did. See `vectors/README.md`.

mod common;

use std::io::{BufRead, BufReader};
use std::path::Path;

use common::{Desk, in_project};
use serde_json::Value;

fn lines(path: &Path) -> Vec<Value> {
    let text = BufReader::new(flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap()));
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect();
    assert!(lines.len() > 1, "{path:?} has no cases");
    lines
}

fn spec(header: &Value) -> String {
    let options = header["options"].as_object().unwrap().iter().map(|(key, value)| match key.as_str() {
        "conf" => value.as_str().unwrap().into(),
        "memory_fraction" => format!("per_process_memory_fraction:{value}"),
        _ => format!("{key}:{}", value.to_string().trim_matches('"')),
    });
    format!("{},{}", header["allocator"].as_str().unwrap(), options.collect::<Vec<_>>().join(","))
}

fn step(line: &Value) -> String {
    let fields = ["name", "size", "align", "stream", "prefer", "pool", "no_split", "use_on_oom", "flushes", "from"]
        .into_iter()
        .filter_map(|key| Some(format!("{key}: {}", line.get(key)?)));
    let fields = fields.collect::<Vec<_>>().join(", ");
    match line["op"].as_str().unwrap() {
        "alloc" => format!("Alloc({fields})"),
        "record_stream" => format!("RecordStream({fields})"),
        "create_pool" => format!("CreatePool({fields})"),
        "delete_pool" => format!("DeletePool({})", line["pool"]),
        "free" => format!("Free({})", line["name"]),
        "sync" => format!("Sync({})", line["stream"]),
        "resize" => format!("Resize({fields})"),
        "fork" => format!("Fork({fields})"),
        "capture" => format!("Capture({fields}, steps: ["),
        "end_capture" => "])".into(),
        "replay" => format!("Replay({})", line["name"]),
        "empty_cache" => "EmptyCache".into(),
        "reset" => "Reset".into(),
        _ => "Commit".into(),
    }
}

fn conforms(allocator: &str) {
    let files: Vec<_> = in_project("tests/vectors").join(allocator).read_dir().unwrap().flatten().collect();
    assert!(!files.is_empty());
    for file in files {
        let lines = lines(&file.path());
        let steps: Vec<String> = lines[1..].iter().map(step).collect();
        let results = Desk::new().play(&spec(&lines[0]), lines[0]["capacity"].as_u64().unwrap(), &steps);
        assert_eq!(results.len(), steps.len());
        for (index, (line, result)) in lines[1..].iter().zip(results).enumerate() {
            for (key, value) in line["expect"].as_object().unwrap() {
                assert_eq!(&result[key], value, "{key} at line {} of {:?}", index + 2, file.file_name());
            }
        }
    }
}

#[test]
fn ge_caching() {
    conforms("ge-caching");
}

#[test]
fn paddle_best_fit() {
    conforms("paddle-best-fit");
}

#[test]
fn tf_arena() {
    conforms("tf-arena");
}

#[test]
fn tf_bfc() {
    conforms("tf-bfc");
}

#[test]
fn tflite_arena() {
    conforms("tflite-arena");
}

#[test]
fn torch() {
    conforms("torch");
}

#[test]
fn graphs() {
    conforms("graphs");
}

#[test]
fn paged() {
    conforms("paged");
}

#[test]
fn tlsf() {
    conforms("tlsf");
}

#[test]
fn launch_validation() {
    let desk = Desk::new();
    for case in lines(&in_project("tests/vectors/single-op/validation.jsonl.gz")) {
        let mut steps = Vec::new();
        let [inputs, outputs] = ["inputs", "outputs"].map(|side| {
            let names = case[side].as_array().unwrap().iter().enumerate().map(|(index, size)| {
                steps.push(format!("Alloc(name: \"{side}{index}\", size: {size})"));
                format!("{side}{index}")
            });
            names.collect::<Vec<_>>()
        });
        let [input_shapes, output_shapes] =
            ["input_descs", "output_descs"].map(|key| vec![[1]; case[key].as_u64().unwrap_or(0) as usize]);
        steps.push(match case["kind"].as_str() {
            Some("static") => format!(
                "LoadOp(name: \"op\", inputs: {}, outputs: {}, tasks: [])",
                case["model_inputs"], case["model_outputs"]
            ),
            _ => format!(
                "LoadDynamicOp(name: \"op\", inputs: {}, outputs: {}, kernel: Noop)",
                case["model_input_count"], case["model_output_count"]
            ),
        });
        steps.push(format!("Launch(op: \"op\", inputs: {inputs:?}, outputs: {outputs:?}, input_shapes: {input_shapes:?}, output_shapes: {output_shapes:?})"));
        let result = desk.play("ge-caching", 256 << 30, &steps).pop().unwrap();
        let expected = &case["expect"];
        assert_eq!(expected["accepted"], result["status"] == "ok", "{case}");
        assert_eq!((&result["reason"], &result["index"]), (&expected["reason"], &expected["index"]), "{case}");
    }
}
