//! A TensorFlow Lite model, as the lifetimes of the tensors in its arena.

mod arena;
mod operators;
mod schema;

use std::io::Read;

use schema::{Graph, Storage};

use super::ReadError;
use crate::base::{Bytes, count_of, shorten};
use crate::workload::{BufferNames, ModelInfo, ModelTensor, Schedule, ScheduledBuffer, Workload};

pub fn looks_like(head: &[u8]) -> bool {
    // The first four bytes are a small offset, which no text starts with.
    head.get(3..8) == Some(b"\0TFL3")
}

pub fn read(source: impl Read) -> Result<Workload, ReadError> {
    // A flatbuffer is no longer than this. What follows it is weights.
    const MAX_LENGTH: u64 = 1 << 31;
    let mut bytes = Vec::new();
    source.take(MAX_LENGTH).read_to_end(&mut bytes)?;
    let graph = schema::read(&bytes)?;
    let arena = arena::plan(&graph);
    let operators = graph.operators.iter().map(|operator| operator.name.clone()).collect();
    let mut model = ModelInfo { operators, tensors: Vec::new(), sharing: arena.sharing };
    let mut names = BufferNames::default();
    let mut entries = Vec::new();
    for arena_tensor in &arena.arena_tensors {
        let name = &graph.tensors[arena_tensor.tensor].name;
        names.intern(&short_name(arena_tensor.tensor, name));
        model.tensors.push(ModelTensor { index: arena_tensor.tensor, name: name.clone() });
        entries.push(ScheduledBuffer {
            lower: arena_tensor.first as i128,
            upper: arena_tensor.last as i128 + 1,
            size: arena_tensor.size,
            align: Some(arena::ALIGNMENT),
            offset: Some(arena_tensor.offset),
        });
    }
    let schedule = Schedule { entries, model: Some(model), is_forked: false };
    Ok(Workload {
        allocators: vec!["interpreter".into(), "plan".into()],
        warnings: left_out(&graph),
        ..schedule.into_workload(names)
    })
}

/// The index, and the end of the name. A converter gives a fused tensor the paths of all that went into it.
fn short_name(index: usize, name: &str) -> String {
    let path = name.split(';').next().unwrap_or_default();
    let start = path.rmatch_indices('/').nth(1).map_or(0, |(slash, _)| slash + 1);
    if path.is_empty() { format!("tensor{index}") } else { format!("{index}:{}", shorten(&path[start..], 40)) }
}

fn left_out(graph: &Graph) -> Vec<String> {
    let stored = |storage: Storage| graph.tensors.iter().filter(move |tensor| tensor.storage == storage);
    let mut notes = Vec::new();
    if let Some(first) = stored(Storage::Arena).find(|tensor| tensor.is_dynamic) {
        notes.push(format!(
            "The model has dynamic shapes, in {}, such as `{}`. Each counts at the shape in the file, which has 1 for a dimension that is not fixed, so a larger input needs more.",
            count_of(stored(Storage::Arena).filter(|tensor| tensor.is_dynamic).count(), "tensor"),
            shorten(&first.name, 60)
        ));
    }
    if graph.other_subgraphs > 0 {
        notes.push(format!(
            "Only the main subgraph is counted. The model has {} more, such as the body of a loop, and each has an arena of its own.",
            graph.other_subgraphs
        ));
    }
    if let count @ 1.. = stored(Storage::Unsized).count() {
        notes.push(format!(
            "This leaves out {} whose size is not in the file, such as strings.",
            count_of(count, "tensor")
        ));
    }
    let is_used = |name: &&str| graph.operators.iter().any(|operator| operator.name == *name);
    let suspects: Vec<&str> = operators::WITH_SCRATCH.into_iter().filter(is_used).collect();
    let such_as =
        if suspects.is_empty() { String::new() } else { format!(", such as {} here,", suspects.join(" and ")) };
    let variables = match stored(Storage::Variable).map(|tensor| tensor.size).sum() {
        0 => String::new(),
        bytes => format!(", {} of variables", Bytes(bytes)),
    };
    notes.push(format!(
        "These sizes are an estimate from the file. Some kernels{such_as} add scratch memory, which can make the real arena several times as large. Weights{variables} and delegates are left out too."
    ));
    notes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_arena_leaves_out_is_said_only_of_a_model_that_has_it() {
        let mut graph = schema::read(&std::fs::read("tests/data/models/branchy.tflite").unwrap()).unwrap();
        let plain = left_out(&graph).concat();
        assert!(!plain.contains("dynamic") && !plain.contains("subgraph"), "{plain}");

        // A constant takes no room in the arena, whatever its shape.
        for storage in [Storage::Constant, Storage::Arena, Storage::Arena] {
            graph.tensors.push(schema::Tensor { name: "tokens".into(), size: 4, storage, is_dynamic: true });
        }
        graph.other_subgraphs = 3;
        let notes = left_out(&graph).concat();
        assert!(notes.contains("dynamic shapes, in 2 tensors, such as `tokens`"), "{notes}");
        assert!(notes.contains("The model has 3 more"), "{notes}");
    }
}
