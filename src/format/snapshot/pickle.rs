//! A streaming reader of pickle protocols 2 to 5. It knows plain data only, and never executes anything.

use std::io::{self, Read};

use super::values::{Handle, Value, Values};
use crate::base::{Count, MIB, shorten};
use crate::format::Fault;

const WINDOW: usize = 1 << 16;
/// Longer strings are skipped: no name or path is near this.
const LONGEST_TEXT: u64 = MIB;
/// Of the opcodes that are skimmed.
const LONGEST_OPERAND: usize = 8;
/// After this many entries of the memo, the values are counted against their limit.
const COUNT_EVERY: usize = 1 << 20;
const NOT_IN_MEMO: u32 = u32::MAX;

/// The opcodes, under their names in Python's `pickletools`.
mod op {
    pub const MARK: u8 = b'(';
    pub const EMPTY_TUPLE: u8 = b')';
    pub const STOP: u8 = b'.';
    pub const POP: u8 = b'0';
    pub const POP_MARK: u8 = b'1';
    pub const BINBYTES: u8 = b'B';
    pub const SHORT_BINBYTES: u8 = b'C';
    pub const BINFLOAT: u8 = b'G';
    pub const BININT: u8 = b'J';
    pub const BININT1: u8 = b'K';
    pub const BININT2: u8 = b'M';
    pub const NONE: u8 = b'N';
    pub const BINSTRING: u8 = b'T';
    pub const SHORT_BINSTRING: u8 = b'U';
    pub const BINUNICODE: u8 = b'X';
    pub const EMPTY_LIST: u8 = b']';
    pub const APPEND: u8 = b'a';
    pub const GLOBAL: u8 = b'c';
    pub const APPENDS: u8 = b'e';
    pub const BINGET: u8 = b'h';
    pub const LONG_BINGET: u8 = b'j';
    pub const BINPUT: u8 = b'q';
    pub const LONG_BINPUT: u8 = b'r';
    pub const SETITEM: u8 = b's';
    pub const TUPLE: u8 = b't';
    pub const SETITEMS: u8 = b'u';
    pub const EMPTY_DICT: u8 = b'}';
    pub const PROTO: u8 = 0x80;
    pub const TUPLE1: u8 = 0x85;
    pub const TUPLE3: u8 = 0x87;
    pub const NEWTRUE: u8 = 0x88;
    pub const NEWFALSE: u8 = 0x89;
    pub const LONG1: u8 = 0x8a;
    pub const LONG4: u8 = 0x8b;
    pub const SHORT_BINUNICODE: u8 = 0x8c;
    pub const BINUNICODE8: u8 = 0x8d;
    pub const BINBYTES8: u8 = 0x8e;
    pub const EMPTY_SET: u8 = 0x8f;
    pub const ADDITEMS: u8 = 0x90;
    pub const FROZENSET: u8 = 0x91;
    pub const STACK_GLOBAL: u8 = 0x93;
    pub const MEMOIZE: u8 = 0x94;
    pub const FRAME: u8 = 0x95;
    pub const BYTEARRAY8: u8 = 0x96;
}

/// Returns the value that the pickle holds.
pub fn read(source: impl Read, values: &mut Values) -> Result<Value, Fault> {
    let window = Window { source, bytes: Vec::new(), at: 0, passed: 0 };
    let mut machine = Unpickler { window, values, stack: Vec::new(), marks: Vec::new(), memo: Vec::new() };
    machine.run().map_err(|stop| {
        let mut fault = match *stop {
            Trouble::Io(error) => Fault::from(error),
            Trouble::Damaged(what) => Fault::new(format!("the pickle is damaged: {what}")),
            Trouble::Object(class) => Fault::new(format!(
                "it holds a pickled Python object, `{}`; a memory snapshot is plain data, and vramscope runs no code",
                shorten(&class, 100)
            )),
        };
        fault.message += &format!(" (at byte {})", Count(machine.window.position()));
        fault
    })
}

enum Trouble {
    Io(io::Error),
    Damaged(&'static str),
    Object(String),
}

/// Boxed, so that the result of every small read fits in registers.
type Parsed<T> = Result<T, Box<Trouble>>;

#[cold]
fn damaged(what: &'static str) -> Box<Trouble> {
    Box::new(Trouble::Damaged(what))
}

struct Window<R> {
    source: R,
    bytes: Vec<u8>,
    at: usize,
    /// How many bytes came before the window.
    passed: u64,
}

impl<R: Read> Window<R> {
    fn position(&self) -> u64 {
        self.passed + self.at as u64
    }

    #[inline(always)]
    fn take(&mut self, count: usize) -> Parsed<&[u8]> {
        if self.at + count > self.bytes.len() {
            self.refill(count)?;
        }
        self.at += count;
        Ok(&self.bytes[self.at - count..self.at])
    }

    /// A little-endian integer of `N` bytes.
    #[inline(always)]
    fn number<const N: usize>(&mut self) -> Parsed<u64> {
        let mut wide = [0; 8];
        wide[..N].copy_from_slice(self.take(N)?);
        Ok(u64::from_le_bytes(wide))
    }

    #[cold]
    fn refill(&mut self, count: usize) -> Parsed<()> {
        self.bytes.drain(..self.at);
        self.passed += std::mem::take(&mut self.at) as u64;
        let wanted = count.max(WINDOW);
        self.bytes.reserve(wanted);
        (&mut self.source).take(wanted as u64).read_to_end(&mut self.bytes).map_err(Trouble::Io)?;
        if self.bytes.len() < count { Err(Box::new(Trouble::Io(io::ErrorKind::UnexpectedEof.into()))) } else { Ok(()) }
    }

    fn skip(&mut self, mut count: u64) -> Parsed<Value> {
        while count > 0 {
            count -= self.take(count.min(WINDOW as u64) as usize)?.len() as u64;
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
    window: Window<R>,
    values: &'a mut Values,
    stack: Vec<Value>,
    marks: Vec<usize>,
    memo: Vec<Handle>,
}

impl<R: Read> Unpickler<'_, R> {
    fn run(&mut self) -> Parsed<Value> {
        loop {
            self.skim();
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

    /// Takes the opcodes that are nearly all of an event, for as long as they come. It leaves to [`Self::run`] any other, any
    /// that the window cuts, and any fault. So it needs no more than a slice and two lists, which stay in registers.
    #[inline(always)]
    fn skim(&mut self) {
        let mut rest = &self.window.bytes[self.window.at..];
        let mut stack = std::mem::take(&mut self.stack);
        let mut memo = std::mem::take(&mut self.memo);
        while let Some(&[opcode, ref operand @ ..]) = rest.first_chunk::<{ 1 + LONGEST_OPERAND }>()
            && !memo.len().is_multiple_of(COUNT_EVERY)
        {
            let wide = u64::from_le_bytes(std::array::from_fn(|index| operand[index]));
            let (value, length) = match opcode {
                op::BINGET if let Some(&handle) = memo.get(wide as u8 as usize) => (Value::Shared(handle), 1),
                op::LONG_BINGET if let Some(&handle) = memo.get(wide as u32 as usize) => (Value::Shared(handle), 4),
                op::BININT1 => (Value::Integer(wide & 0xff), 1),
                op::BININT2 => (Value::Integer(wide & 0xffff), 2),
                op::BININT => (Value::Integer(wide as i32 as u64), 4),
                op::LONG1 if let length @ 1..=7 = usize::from(operand[0]) => {
                    let unused = 64 - 8 * length;
                    (Value::Integer(((wide >> 8 << unused) as i64 >> unused) as u64), 1 + length)
                }
                op::EMPTY_LIST | op::EMPTY_DICT if operand[0] == op::MEMOIZE => {
                    memo.push(Handle::EMPTY);
                    (Value::Fresh { memo: memo.len() as u32 - 1 }, 1)
                }
                op::SHORT_BINUNICODE
                    if let length @ ..=6 = usize::from(operand[0])
                        && operand[1 + length] == op::MEMOIZE =>
                {
                    let handle = self.values.short_text(&operand[1..=length]);
                    memo.push(handle);
                    (Value::Shared(handle), 2 + length)
                }
                op::MARK => {
                    self.marks.push(stack.len());
                    rest = &rest[1..];
                    continue;
                }
                _ => break,
            };
            stack.push(value);
            rest = &rest[1 + length..];
        }
        self.window.at = self.window.bytes.len() - rest.len();
        self.stack = stack;
        self.memo = memo;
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
            op::GLOBAL => Err(Box::new(Trouble::Object(format!("{}.{}", self.window.line()?, self.window.line()?)))),
            op::STACK_GLOBAL => {
                let names = self.stack[self.last(2)?..].iter().filter_map(|&name| self.values.as_text(name));
                Err(Box::new(Trouble::Object(names.collect::<Vec<_>>().join("."))))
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
        } else if index <= self.window.position() {
            self.memo.resize(self.memo.len().max(index as usize + 1), Handle::OPAQUE);
            self.memo[index as usize] = handle;
        } else {
            return Err(damaged("it numbers more values than it has bytes"));
        }
        if (index as usize).is_multiple_of(COUNT_EVERY) && self.values.is_full() {
            Err(damaged("it holds over 250 million values"))
        } else {
            Ok(())
        }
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
        if length > LONGEST_TEXT {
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
