//! A streaming reader of pickle protocols 2 to 5. It knows plain data only, and never executes anything.

mod op;
mod skim;

use std::io::{self, BufRead};

use skim::Skimmer;

use super::values::{Handle, Value, Values};
use crate::base::{Count, MIB, shorten};
use crate::format::ReadError;

/// Longer strings are skipped: no name or path is near this.
const MAX_TEXT_LENGTH: u64 = MIB;
/// After this many bytes, the values are counted against their limit.
const COUNT_EVERY: u64 = MIB;
const NOT_IN_MEMO: u32 = u32::MAX;

/// Returns the value that the pickle holds.
pub fn read(source: impl BufRead, values: &mut Values) -> Result<Value, ReadError> {
    let window = PickleWindow { source, lent: 0, gathered: Vec::new(), position: 0 };
    let mut sim = Unpickler { window, values, stack: Vec::new(), marks: Vec::new(), memo: Vec::new() };
    sim.run().map_err(|stop| {
        let mut fault = match *stop {
            PickleError::Io(error) => ReadError::from(error),
            PickleError::Damaged(what) => ReadError::new(format!("the pickle is damaged: {what}")),
            PickleError::Object(class) => ReadError::new(format!(
                "it holds a pickled Python object, `{}`; a memory snapshot is plain data, and vramscope runs no code",
                shorten(&class, 100)
            )),
        };
        fault.message += &format!(" (at byte {})", Count(sim.window.position));
        fault
    })
}

enum PickleError {
    Io(io::Error),
    Damaged(&'static str),
    Object(String),
}

/// Boxed, so that the result of every small read fits in registers.
type Parsed<T> = Result<T, Box<PickleError>>;

#[cold]
fn damaged(what: &'static str) -> Box<PickleError> {
    Box::new(PickleError::Damaged(what))
}

struct PickleWindow<R> {
    source: R,
    /// Bytes that are taken, and still in the source's buffer.
    lent: usize,
    /// For an operand that the end of that buffer cuts.
    gathered: Vec<u8>,
    position: u64,
}

impl<R: BufRead> PickleWindow<R> {
    /// What can be had without waiting.
    #[inline(always)]
    fn at_hand(&mut self) -> Parsed<&[u8]> {
        self.source.consume(std::mem::take(&mut self.lent));
        self.source.fill_buf().map_err(|error| Box::new(PickleError::Io(error)))
    }

    /// Passes some of what is at hand.
    #[inline(always)]
    fn pass(&mut self, count: usize) {
        self.lent = count;
        self.position += count as u64;
    }

    #[inline(always)]
    fn take(&mut self, count: usize) -> Parsed<&[u8]> {
        if self.at_hand()?.len() < count {
            return self.gather(count);
        }
        self.pass(count);
        Ok(&self.source.fill_buf().map_err(PickleError::Io)?[..count])
    }

    /// A little-endian integer of `N` bytes.
    #[inline(always)]
    fn number<const N: usize>(&mut self) -> Parsed<u64> {
        let mut wide = [0; 8];
        wide[..N].copy_from_slice(self.take(N)?);
        Ok(u64::from_le_bytes(wide))
    }

    #[cold]
    fn gather(&mut self, count: usize) -> Parsed<&[u8]> {
        self.gathered.resize(count, 0);
        self.source.read_exact(&mut self.gathered).map_err(PickleError::Io)?;
        self.position += count as u64;
        Ok(&self.gathered)
    }

    fn skip(&mut self, mut count: u64) -> Parsed<Value> {
        while count > 0 {
            count -= self.take(count.min(MAX_TEXT_LENGTH) as usize)?.len() as u64;
        }
        Ok(Value::OPAQUE)
    }

    fn line(&mut self) -> Parsed<String> {
        let mut line = String::new();
        while let byte @ b' '.. = self.take(1)?[0]
            && line.len() < 200
        {
            line.push(byte.into());
        }
        Ok(line)
    }
}

struct Unpickler<'a, R> {
    window: PickleWindow<R>,
    values: &'a mut Values,
    stack: Vec<Value>,
    marks: Vec<usize>,
    memo: Vec<Handle>,
}

impl<R: BufRead> Unpickler<'_, R> {
    fn run(&mut self) -> Parsed<Value> {
        let mut next_count = COUNT_EVERY;
        loop {
            self.skim()?;
            if self.window.position >= next_count {
                if self.values.is_full() {
                    return Err(damaged("it holds over 250 million values"));
                }
                next_count += COUNT_EVERY;
            }
            let opcode = self.window.number::<1>()? as u8;
            let value = match opcode {
                op::BINGET => self.window.number::<1>().and_then(|index| self.recall(index))?,
                op::LONG_BINGET => self.window.number::<4>().and_then(|index| self.recall(index))?,
                op::BININT1 => Value::Integer(self.window.number::<1>()?),
                op::BININT2 => Value::Integer(self.window.number::<2>()?),
                op::BININT => Value::Integer(self.window.number::<4>()? as i32 as u64),
                op::LONG1 => self.window.number::<1>().and_then(|length| self.long(length as usize))?,
                op::BINFLOAT => Value::Float(f64::from_bits(self.window.number::<8>()?.swap_bytes())),
                op::NEWTRUE | op::NEWFALSE => Value::Integer((opcode == op::NEWTRUE).into()),
                op::NONE | op::EMPTY_SET => Value::OPAQUE,
                op::EMPTY_LIST | op::EMPTY_DICT | op::EMPTY_TUPLE => Value::Fresh { memo: NOT_IN_MEMO },
                op::SHORT_BINUNICODE | op::SHORT_BINSTRING => self.window.number::<1>().and_then(|n| self.text(n))?,
                op::BINUNICODE | op::BINSTRING => self.window.number::<4>().and_then(|n| self.text(n))?,
                op::BINUNICODE8 => self.window.number::<8>().and_then(|n| self.text(n))?,
                op::SHORT_BINBYTES => self.window.number::<1>().and_then(|n| self.window.skip(n))?,
                op::BINBYTES | op::LONG4 => self.window.number::<4>().and_then(|n| self.window.skip(n))?,
                op::BINBYTES8 | op::BYTEARRAY8 => self.window.number::<8>().and_then(|n| self.window.skip(n))?,
                op::TUPLE | op::FROZENSET => self.since_mark().map(|start| self.tuple(start))?,
                op::TUPLE1..=op::TUPLE3 => {
                    self.last((opcode - op::TUPLE1 + 1).into()).map(|start| self.tuple(start))?
                }
                op::STOP => return self.stack.pop().ok_or_else(|| damaged("it holds nothing")),
                _ => {
                    self.rearrange(opcode)?;
                    continue;
                }
            };
            self.stack.push(value);
        }
    }

    #[inline(always)]
    fn skim(&mut self) -> Parsed<()> {
        let mut skimmer = Skimmer { values: self.values, memo: &mut self.memo };
        let bytes = self.window.at_hand()?;
        let count = bytes.len() - skimmer.skim(bytes, &mut self.stack, &mut self.marks).len();
        self.window.pass(count);
        Ok(())
    }

    /// The opcodes that push nothing.
    #[inline(always)]
    fn rearrange(&mut self, opcode: u8) -> Parsed<()> {
        match opcode {
            op::MEMOIZE => self.remember(self.memo.len() as u64),
            op::BINPUT => self.window.number::<1>().and_then(|index| self.remember(index)),
            op::LONG_BINPUT => self.window.number::<4>().and_then(|index| self.remember(index)),
            op::MARK => {
                self.marks.push(self.stack.len());
                Ok(())
            }
            op::APPENDS => self.since_mark().and_then(|start| self.fill(start, Values::list, Values::append)),
            op::APPEND => self.last(1).and_then(|start| self.fill(start, Values::list, Values::append)),
            op::SETITEMS => self.since_mark().and_then(|start| self.fill(start, Values::dict, Values::insert)),
            op::SETITEM => self.last(2).and_then(|start| self.fill(start, Values::dict, Values::insert)),
            op::POP => self.last(1).map(|start| self.stack.truncate(start)),
            op::POP_MARK | op::ADDITEMS => self.since_mark().map(|start| self.stack.truncate(start)),
            op::PROTO => self.window.number::<1>().map(drop),
            op::FRAME => self.window.number::<8>().map(drop),
            op::GLOBAL => {
                Err(Box::new(PickleError::Object(format!("{}.{}", self.window.line()?, self.window.line()?))))
            }
            op::STACK_GLOBAL => {
                let names = self.stack[self.last(2)?..].iter().filter_map(|&name| self.values.as_text(name));
                Err(Box::new(PickleError::Object(names.collect::<Vec<_>>().join("."))))
            }
            _ => Err(damaged("this is no opcode of plain data")),
        }
    }

    #[inline(always)]
    fn recall(&self, index: u64) -> Parsed<Value> {
        self.memo
            .get(index as usize)
            .map(|&handle| Value::Shared(handle))
            .ok_or_else(|| damaged("it refers to a value that it never stored"))
    }

    #[inline(always)]
    fn remember(&mut self, index: u64) -> Parsed<()> {
        let handle = match self.stack.last_mut() {
            Some(Value::Shared(handle)) => *handle,
            Some(Value::Fresh { memo }) => {
                *memo = index as u32;
                Handle::EMPTY
            }
            _ => Handle::OPAQUE,
        };
        if index == self.memo.len() as u64 {
            self.memo.push(handle);
        } else if index <= self.window.position {
            self.memo.resize(self.memo.len().max(index as usize + 1), Handle::OPAQUE);
            self.memo[index as usize] = handle;
        } else {
            return Err(damaged("it numbers more values than it has bytes"));
        }
        Ok(())
    }

    #[inline(always)]
    fn long(&mut self, length: usize) -> Parsed<Value> {
        let bytes = self.window.take(length)?;
        let sign = if bytes.last().is_some_and(|&top| top >= 0x80) { u64::MAX } else { 0 };
        if bytes.iter().skip(8).any(|&byte| byte != sign as u8) {
            return Ok(Value::OPAQUE);
        }
        Ok(Value::Integer(bytes.iter().take(8).rfold(sign, |high, &byte| high << 8 | u64::from(byte))))
    }

    #[inline(always)]
    fn text(&mut self, length: u64) -> Parsed<Value> {
        if length > MAX_TEXT_LENGTH {
            return self.window.skip(length);
        }
        Ok(Value::Shared(self.values.text(&String::from_utf8_lossy(self.window.take(length as usize)?))))
    }

    #[inline(always)]
    fn since_mark(&mut self) -> Parsed<usize> {
        self.marks
            .pop()
            .filter(|&start| start <= self.stack.len())
            .ok_or_else(|| damaged("a list ends that never began"))
    }

    #[inline(always)]
    fn last(&self, count: usize) -> Parsed<usize> {
        self.stack.len().checked_sub(count).ok_or_else(|| damaged("a value is missing"))
    }

    fn tuple(&mut self, start: usize) -> Value {
        let tuple = self.values.list(&self.stack[start..]);
        self.stack.truncate(start);
        Value::Shared(tuple)
    }

    /// Moves the values from `start` up into the list or dict below them.
    #[inline(always)]
    fn fill(
        &mut self,
        start: usize,
        make: impl FnOnce(&mut Values, &[Value]) -> Handle,
        extend: impl FnOnce(&mut Values, Handle, &[Value]),
    ) -> Parsed<()> {
        let (below, items) = self.stack.split_at_mut(start);
        match below.last_mut() {
            Some(target @ &mut Value::Fresh { memo }) => {
                let handle = make(self.values, items);
                *target = Value::Shared(handle);
                if let Some(slot) = self.memo.get_mut(memo as usize) {
                    *slot = handle;
                }
            }
            Some(Value::Shared(handle)) => extend(self.values, *handle, items),
            _ => return Err(damaged("items are added to something that is no list or dict")),
        }
        self.stack.truncate(start);
        Ok(())
    }
}
