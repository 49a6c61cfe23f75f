//! How a target reads the fuzzer's bytes. Any bytes are a valid input: zeros follow their end.

use std::borrow::Cow;

/// Parts have no lengths, so that the fuzzer can grow one and leave the others as they are.
const SEPARATOR: &[u8] = b"\xF5~\xF5";

#[derive(Clone, Copy)]
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().map_or(0, |byte| *byte)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()].clone()
    }

    /// The next `size` bytes, or all that are left.
    pub fn take(&mut self, size: usize) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(size.min(self.0.len()));
        self.0 = rest;
        taken
    }

    /// The bytes up to the next separator.
    pub fn part(&mut self) -> Self {
        let mut windows = self.0.windows(SEPARATOR.len());
        let size = windows.position(|window| window == SEPARATOR);
        let part = self.take(size.unwrap_or(usize::MAX));
        self.take(SEPARATOR.len());
        Self(part)
    }

    pub fn parts(mut self) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || (!self.0.is_empty()).then(|| self.part()))
    }

    pub fn text(self) -> Cow<'a, str> {
        String::from_utf8_lossy(self.0)
    }

    /// Changes `bytes` in a way and at a place that the input chooses.
    pub fn patch(mut self, bytes: &mut Vec<u8>) {
        let way = self.byte();
        let start = usize::from(u16::from_be_bytes([self.byte(), self.byte()]));
        let start = start % (bytes.len() + 1);
        let end = bytes.len().min(start + self.0.len());
        match way % 4 {
            0 => drop(bytes.splice(start..end, self.0.iter().copied())),
            1 => drop(bytes.splice(start..start, self.0.iter().copied())),
            2 => drop(bytes.drain(start..end)),
            _ => bytes.truncate(start),
        }
    }
}

/// An input of these parts.
pub fn joined(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    let parts = parts.into_iter().map(|part| part.as_ref().to_vec());
    Vec::from_iter(parts).join(SEPARATOR)
}
