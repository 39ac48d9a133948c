//! The short way through the opcodes that are nearly all of a large snapshot.
//!
//! It stops at any other opcode, at one that the end of the bytes cuts, and at any fault, and leaves those to the full reader. So it needs
//! no more than a slice, and has no errors of its own.

use super::op;
use crate::format::snapshot::values::{DictFields, Handle, Value, Values};

pub struct Skimmer<'a> {
    pub values: &'a mut Values,
    pub memo: &'a mut Vec<Handle>,
}

impl Skimmer<'_> {
    /// Returns the bytes that it left.
    #[inline(always)]
    pub fn skim<'b>(&mut self, mut rest: &'b [u8], stack: &mut Vec<Value>, marks: &mut Vec<usize>) -> &'b [u8] {
        loop {
            match rest {
                [op::EMPTY_DICT, op::MEMOIZE, op::MARK, pairs @ ..] if let Some((event, after)) = self.event(pairs) => {
                    stack.push(Value::Shared(event));
                    rest = after;
                }
                [op::EMPTY_LIST | op::EMPTY_DICT, op::MEMOIZE, after @ ..] => {
                    stack.push(self.fresh());
                    rest = after;
                }
                [op::MARK, after @ ..] => {
                    marks.push(stack.len());
                    rest = after;
                }
                _ => {
                    let Some(value) = self.scalar(&mut rest) else { return rest };
                    stack.push(value);
                }
            }
        }
    }

    /// A whole dict that starts with the key `action`, and what follows it. If it is anything else, the memo stays as it was.
    #[inline(never)]
    fn event<'b>(&mut self, mut rest: &'b [u8]) -> Option<(Handle, &'b [u8])> {
        let slot = self.memo.len();
        self.memo.push(Handle::EMPTY);
        let mut fields = DictFields::default();
        if self.fill(&mut fields, &mut rest).is_none() {
            self.memo.truncate(slot);
            return None;
        }
        let event = self.values.event(&fields);
        self.memo[slot] = event;
        Some((event, rest))
    }

    #[inline(always)]
    fn fill(&mut self, fields: &mut DictFields, rest: &mut &[u8]) -> Option<()> {
        let mut key = self.recalled(rest).filter(|&key| key == Handle::ACTION)?;
        loop {
            let mut value = match self.scalar(rest) {
                Some(value) => value,
                None => self.frames(rest)?,
            };
            let mut next = self.recalled(rest);
            if next.is_none() && !rest.starts_with(&[op::SETITEMS]) {
                value = self.pair(value, rest)?;
                next = self.recalled(rest);
            }
            fields.set(Value::Shared(key), value);
            match next {
                Some(next) => key = next,
                None => return skip(rest, &[op::SETITEMS]).then_some(()),
            }
        }
    }

    /// The rest of a tuple of two, such as a pool's id.
    #[inline(always)]
    fn pair(&mut self, first: Value, rest: &mut &[u8]) -> Option<Value> {
        let second = self.scalar(rest)?;
        if !skip(rest, &[op::TUPLE2, op::MEMOIZE]) {
            return None;
        }
        let pair = self.values.list(&[first, second]);
        self.memo.push(pair);
        Some(Value::Shared(pair))
    }

    /// A new list, of frames that are all in the memo.
    #[inline(always)]
    fn frames(&mut self, rest: &mut &[u8]) -> Option<Value> {
        if !skip(rest, &[op::EMPTY_LIST, op::MEMOIZE]) {
            return None;
        }
        if !skip(rest, &[op::MARK]) {
            return Some(self.fresh());
        }
        self.memo.push(Handle::EMPTY);
        let memo = &*self.memo;
        // Any other end makes it no list of frames, so that half a stack is never kept.
        let next = || recalled(memo, rest).or_else(|| (!skip(rest, &[op::APPENDS])).then_some(Handle::OPAQUE));
        let stack = self.values.stack_of(std::iter::from_fn(next))?;
        *self.memo.last_mut()? = stack;
        Some(Value::Shared(stack))
    }

    #[inline(always)]
    fn fresh(&mut self) -> Value {
        self.memo.push(Handle::EMPTY);
        Value::Fresh { memo: (self.memo.len() - 1) as u32 }
    }

    #[inline(always)]
    fn recalled(&self, rest: &mut &[u8]) -> Option<Handle> {
        recalled(self.memo, rest)
    }

    /// A number, a short word, or a value from the memo.
    #[inline(always)]
    fn scalar(&mut self, rest: &mut &[u8]) -> Option<Value> {
        let &[opcode, ref operand @ ..] = rest.first_chunk::<{ 1 + size_of::<u64>() }>()?;
        let wide = u64::from_le_bytes(*operand);
        let (value, length) = match opcode {
            op::BINGET | op::LONG_BINGET => return self.recalled(rest).map(Value::Shared),
            op::BININT1 => (Value::Integer(wide & 0xff), 1),
            op::BININT2 => (Value::Integer(wide & 0xffff), 2),
            op::BININT => (Value::Integer(wide as i32 as u64), 4),
            op::LONG1 if let length @ 1..=7 = usize::from(operand[0]) => {
                let unused = 64 - 8 * length;
                (Value::Integer(((wide >> 8 << unused) as i64 >> unused) as u64), 1 + length)
            }
            op::SHORT_BINUNICODE
                if let length @ ..=6 = usize::from(operand[0])
                    && operand[1 + length] == op::MEMOIZE =>
            {
                let spelling = wide & !(u64::MAX << 8 << (8 * length));
                let handle = self.values.short_text(spelling);
                self.memo.push(handle);
                (Value::Shared(handle), 2 + length)
            }
            _ => return None,
        };
        *rest = &rest[1 + length..];
        Some(value)
    }
}

#[inline(always)]
fn recalled(memo: &[Handle], rest: &mut &[u8]) -> Option<Handle> {
    let (index, after) = match **rest {
        [op::LONG_BINGET, a, b, c, d, ref after @ ..] => (u32::from_le_bytes([a, b, c, d]), after),
        [op::BINGET, index, ref after @ ..] => (index.into(), after),
        _ => return None,
    };
    let handle = *memo.get(index as usize)?;
    *rest = after;
    Some(handle)
}

/// Passes these opcodes, if they come next.
#[inline(always)]
fn skip<const N: usize>(rest: &mut &[u8], opcodes: &[u8; N]) -> bool {
    rest.strip_prefix(opcodes).map(|after| *rest = after).is_some()
}
