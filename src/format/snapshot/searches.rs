//! The searches for holders that `record` added to a snapshot. An entry that makes no sense is left out.

use super::process::{MAX_NAME_LENGTH, MAX_TENSORS};
use super::values::{Value, Values};
use crate::base::{MAX_SIZE, shorten};
use crate::workload::{
    FoundTensor, HolderKind, HolderSearch, PythonHolder, Role, SearchMoment, SeenShape, ShapeOrigin, StackId,
    TensorShape, WeightShape,
};

const MAX_SEARCHES: usize = 8;
const MAX_SHAPES: usize = 1024;
const MAX_DIMENSIONS: usize = 16;
const MAX_ALIASES: usize = 4;

pub fn read(values: &Values, device: Value) -> Vec<HolderSearch> {
    list(values, device, "searches", MAX_SEARCHES).filter_map(|noted| search(values, noted)).collect()
}

fn list<'a>(values: &'a Values, entry: Value, key: &str, most: usize) -> impl Iterator<Item = Value> + use<'a> {
    values.items(values.get(entry, key)).iter().copied().take(most)
}

fn name(values: &Values, entry: Value, key: &str) -> Option<String> {
    values.string(entry, key).map(|name| shorten(name, MAX_NAME_LENGTH).into_owned())
}

fn flag(values: &Values, entry: Value, key: &str) -> bool {
    values.number(entry, key) == Some(1)
}

fn lengths(values: &Values, entry: Value) -> Option<Vec<u64>> {
    list(values, entry, "shape", MAX_DIMENSIONS).map(Value::integer).collect()
}

fn search(values: &Values, noted: Value) -> Option<HolderSearch> {
    let holders: Vec<PythonHolder> =
        list(values, noted, "holders", MAX_TENSORS).map(|entry| holder(values, entry)).collect::<Option<_>>()?;
    let tensors = list(values, noted, "tensors", MAX_TENSORS).filter_map(|entry| tensor(values, entry));
    let shape = |entry: Value| {
        let origin = match values.string(entry, "operation") {
            Some("softmax") => ShapeOrigin::Softmax,
            Some("matmul") => ShapeOrigin::MatrixProduct,
            _ => ShapeOrigin::Unknown,
        };
        Some(SeenShape { lengths: lengths(values, entry)?, origin })
    };
    let weight = |entry: Value| {
        Some(WeightShape { lengths: lengths(values, entry)?, is_outer: flag(values, entry, "is_outer") })
    };
    Some(HolderSearch {
        moment: match values.string(noted, "moment")? {
            "backward" => SearchMoment::Backward,
            "full" => SearchMoment::Full,
            "oom" => SearchMoment::Oom,
            "end" => SearchMoment::End,
            _ => return None,
        },
        later_allocs: values.number(noted, "later_allocs")?,
        step: values.number(noted, "step"),
        has_optimizer: flag(values, noted, "has_optimizer"),
        is_in_eval_mode: values.number(noted, "is_in_eval_mode").map(|flag| flag == 1),
        tensors: tensors.filter(|tensor| tensor.holder < holders.len()).collect(),
        holders,
        shapes: list(values, noted, "shapes", MAX_SHAPES).filter_map(shape).collect(),
        weights: list(values, noted, "weights", MAX_SHAPES).filter_map(weight).collect(),
        calls_of_a_weight: values.number(noted, "calls_of_a_weight").unwrap_or(0),
        chained_calls: values.number(noted, "chained_calls").unwrap_or(0),
        unstepped_writes: values.number(noted, "unstepped_writes").unwrap_or(0),
        unfrozen: name(values, noted, "unfrozen"),
    })
}

fn holder(values: &Values, entry: Value) -> Option<PythonHolder> {
    let aliases = list(values, entry, "aliases", MAX_ALIASES).filter_map(|alias| values.as_text(alias));
    Some(PythonHolder {
        path: name(values, entry, "path")?,
        function: name(values, entry, "function"),
        is_users: flag(values, entry, "is_users"),
        kind: match values.string(entry, "kind")? {
            "traceback" => HolderKind::Traceback,
            "garbage" => HolderKind::Garbage,
            "unnamed" => HolderKind::Unnamed,
            _ => HolderKind::Variable,
        },
        aliases: aliases.map(|alias| shorten(alias, MAX_NAME_LENGTH).into_owned()).collect(),
    })
}

fn tensor(values: &Values, entry: Value) -> Option<FoundTensor> {
    let size = |key: &str| values.number(entry, key).filter(|&size| size <= MAX_SIZE);
    Some(FoundTensor {
        address: values.number(entry, "address")?,
        size: size("size")?,
        stack: values.get(entry, "frames").map_or(StackId::EMPTY, Values::stack),
        holder: values.number(entry, "holder")?.try_into().ok()?,
        name: name(values, entry, "name")?,
        shape: TensorShape {
            lengths: lengths(values, entry)?,
            dtype: shorten(values.string(entry, "dtype")?, 40).into_owned(),
            item_size: size("item_size")?,
        },
        seen: size("seen")?,
        version: values.number(entry, "version").unwrap_or(0),
        role: values.string(entry, "role").and_then(Role::named),
        is_saved: flag(values, entry, "is_saved"),
        is_needless: flag(values, entry, "is_needless"),
    })
}
