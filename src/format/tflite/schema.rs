//! The few fields of a model's flatbuffer that say what is in its arena. Each number is a field's place in its table.

use planus::errors::ErrorKind;
use planus::table_reader::Table;
use planus::{SliceWithStartOffset, TableRead, Vector};

use super::operators;
use crate::base::{Count, shorten};
use crate::format::ReadError;

/// The interpreter's plan takes time with the square of the tensors.
const MAX_TENSORS: usize = 50_000;
/// Of all operators together. Tables can share a list, so a small file can name far more.
const MAX_OPERANDS: usize = 1_000_000;
const MAX_DIMENSIONS: usize = 64;
const MAX_NAME_LENGTH: usize = 500;
/// A tensor is smaller than this, so that no sum of sizes wraps.
const MAX_BYTES: u64 = 1 << 44;

#[derive(Clone, Copy, PartialEq)]
pub enum Storage {
    Arena,
    Constant,
    Variable,
    /// A string, a resource or a type that we do not know.
    Unsized,
}

pub struct Tensor {
    pub name: String,
    pub size: u64,
    pub storage: Storage,
    /// Whether a dimension is set only when the model runs.
    pub is_dynamic: bool,
}

/// An operand is a tensor's index, or nothing for an optional one that is left out.
pub struct Operator {
    pub name: String,
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<Option<usize>>,
}

/// The first subgraph, which is the one that the interpreter runs.
pub struct Graph {
    pub tensors: Vec<Tensor>,
    pub operators: Vec<Operator>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub other_subgraphs: usize,
}

fn damaged(what: impl std::fmt::Display) -> ReadError {
    ReadError::new(format!("this TensorFlow Lite model is damaged or cut short: {what}"))
}

/// A vector of tables.
#[derive(Clone, Copy)]
struct FlatTables<'a> {
    start: SliceWithStartOffset<'a>,
    count: usize,
}

impl<'a> TableRead<'a> for FlatTables<'a> {
    fn from_buffer(buffer: SliceWithStartOffset<'a>, offset: usize) -> Result<Self, ErrorKind> {
        let count = <Vector<u32>>::from_buffer(buffer, offset)?.len();
        Ok(Self { start: buffer.advance(offset + u32::from_buffer(buffer, offset)? as usize + 4)?, count })
    }
}

impl<'a> FlatTables<'a> {
    fn get(self, index: usize, kind: &'static str) -> Result<FlatTable<'a>, ReadError> {
        if index >= self.count {
            return Err(damaged(format!("it names {kind} {index}, and has only {}", self.count)));
        }
        let table = Table::from_buffer(self.start, 4 * index);
        let place = self.start.offset_from_start + 4 * index;
        Ok(FlatTable {
            table: table.map_err(|_| damaged(format!("{kind} {index} cannot be read, at byte {place}")))?,
            kind,
        })
    }
}

struct FlatTable<'a> {
    table: Table<'a>,
    kind: &'static str,
}

impl<'a> FlatTable<'a> {
    fn get<T: TableRead<'a>>(&self, number: usize, name: &'static str) -> Result<Option<T>, ReadError> {
        self.table.access(number, self.kind, name).map_err(|error| {
            damaged(format!(
                "the `{name}` of the {} at byte {} cannot be read",
                self.kind, error.source_location.byte_offset
            ))
        })
    }

    fn required<T: TableRead<'a>>(&self, number: usize, name: &'static str) -> Result<T, ReadError> {
        self.get(number, name)?.ok_or_else(|| damaged(format!("a {} has no `{name}`", self.kind)))
    }

    fn text(&self, number: usize, name: &'static str) -> Result<String, ReadError> {
        let bytes: &[u8] = self.get(number, name)?.unwrap_or_default();
        Ok(String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_NAME_LENGTH)]).into())
    }

    fn numbers(&self, number: usize, name: &'static str, most: usize) -> Result<Vec<i32>, ReadError> {
        match self.get::<Vector<i32>>(number, name)? {
            Some(numbers) if numbers.len() > most => {
                Err(damaged(format!("a {}'s `{name}` is far too long", self.kind)))
            }
            numbers => Ok(numbers.into_iter().flatten().collect()),
        }
    }
}

pub fn read(bytes: &[u8]) -> Result<Graph, ReadError> {
    let root = FlatTables { start: SliceWithStartOffset { buffer: bytes, offset_from_start: 0 }, count: 1 };
    let model = root.get(0, "model")?;
    let subgraphs: FlatTables = model.required(2, "subgraphs")?;
    let graph = subgraphs.get(0, "subgraph")?;
    let none = FlatTables { count: 0, ..root };
    let tensors: FlatTables = graph.required(0, "tensors")?;
    let steps = graph.get(3, "operators")?.unwrap_or(none);
    if tensors.count.max(steps.count) > MAX_TENSORS {
        return Err(ReadError::new(format!(
            "the model is over the limit of {} tensors or operators",
            Count(MAX_TENSORS as u64)
        )));
    }
    let buffers = model.get(4, "buffers")?.unwrap_or(none);
    let codes = model.get(1, "operator_codes")?.unwrap_or(none);

    let mut operands_left = MAX_OPERANDS;
    let mut operands =
        |fields: &FlatTable, number: usize, name: &'static str| -> Result<Vec<Option<usize>>, ReadError> {
            let indices = fields.numbers(number, name, operands_left)?;
            operands_left -= indices.len();
            let operand = |index: i32| match usize::try_from(index) {
                Ok(known) if known < tensors.count => Ok(Some(known)),
                _ if index == -1 => Ok(None),
                _ => Err(damaged(format!("it names tensor {index}, and has only {}", tensors.count))),
            };
            indices.into_iter().map(operand).collect()
        };
    let mut operators = Vec::new();
    for index in 0..steps.count {
        let fields = steps.get(index, "operator")?;
        let code = codes.get(fields.get::<u32>(0, "opcode_index")?.unwrap_or(0) as usize, "operator code")?;
        let inputs = operands(&fields, 1, "inputs")?;
        operators.push(Operator { name: operator_name(&code)?, inputs, outputs: operands(&fields, 2, "outputs")? });
    }
    Ok(Graph {
        tensors: (0..tensors.count)
            .map(|index| tensor(&tensors.get(index, "tensor")?, buffers))
            .collect::<Result<_, _>>()?,
        operators,
        inputs: operands(&graph, 1, "inputs")?.into_iter().flatten().collect(),
        outputs: operands(&graph, 2, "outputs")?.into_iter().flatten().collect(),
        other_subgraphs: subgraphs.count - 1,
    })
}

fn operator_name(code: &FlatTable) -> Result<String, ReadError> {
    // The code was once a byte. The wider field came later, and an old file leaves it at 0.
    let narrow = code.get::<i8>(0, "deprecated_builtin_code")?.unwrap_or(0);
    let name = operators::name(code.get(3, "builtin_code")?.unwrap_or(0).max(i32::from(narrow)));
    Ok(if name == "CUSTOM" { format!("custom {}", shorten(&code.text(1, "custom_code")?, 40)) } else { name })
}

/// By a type's code. 0 is a type with no fixed width.
const BITS: [u64; 23] = [32, 16, 32, 8, 64, 0, 8, 16, 64, 8, 64, 128, 64, 0, 0, 32, 16, 4, 16, 2, 4, 8, 8];

fn tensor(fields: &FlatTable, buffers: FlatTables) -> Result<Tensor, ReadError> {
    let name = fields.text(3, "name")?;
    let bits = BITS.get(usize::from(fields.get::<u8>(1, "type")?.unwrap_or(0))).copied().unwrap_or(0);
    let shape = fields.numbers(0, "shape", MAX_DIMENSIONS)?;
    let is_dynamic =
        fields.numbers(7, "shape_signature", MAX_DIMENSIONS)?.iter().chain(&shape).any(|&length| length < 0);
    let lengths = shape.iter().map(|&length| u64::try_from(length).unwrap_or(1));
    let size = lengths.fold(bits, u64::saturating_mul).div_ceil(8);
    let storage = if has_data(fields, buffers)? {
        Storage::Constant
    } else if fields.get(5, "is_variable")? == Some(true) {
        Storage::Variable
    } else if bits == 0 {
        Storage::Unsized
    } else {
        Storage::Arena
    };
    if size >= MAX_BYTES && storage != Storage::Constant {
        return Err(damaged(format!(
            "the tensor `{}` has the shape {shape:?}, which is 16 TiB or more",
            shorten(&name, 60)
        )));
    }
    Ok(Tensor { name, size, storage, is_dynamic })
}

/// A model of over 2 GiB keeps its weights after the flatbuffer, or in another file.
fn has_data(tensor: &FlatTable, buffers: FlatTables) -> Result<bool, ReadError> {
    let index = tensor.get::<u32>(2, "buffer")?.unwrap_or(0) as usize;
    if index == 0 {
        return Ok(tensor.get::<u32>(10, "external_buffer")? > Some(0));
    }
    let buffer = buffers.get(index, "buffer")?;
    Ok(buffer.get::<&[u8]>(0, "data")?.is_some_and(|data| !data.is_empty())
        || buffer.get::<u64>(1, "offset")? > Some(1))
}
