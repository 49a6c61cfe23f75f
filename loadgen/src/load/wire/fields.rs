//! Reads a response whose fields have fixed widths, without allocation.

use bytes::Buf;
use corelog::model::ErrorCode;

use crate::error::{Error, Result};

pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        (self.0.split_off(..length)).ok_or_else(|| Error::protocol("a response is cut short"))
    }

    fn int16(&mut self) -> Result<i16> {
        Ok(self.take(2)?.get_i16())
    }

    pub fn int32(&mut self) -> Result<i32> {
        Ok(self.take(4)?.get_i32())
    }

    /// A length or count, with null as zero.
    pub fn length(&mut self) -> Result<usize> {
        Ok(self.int32()?.max(0) as usize)
    }

    pub fn error(&mut self) -> Result<Option<ErrorCode>> {
        self.int16().map(ErrorCode::try_from_code)
    }

    /// Calls `read` at each partition of each topic, after the partition's index.
    pub fn each_partition(
        &mut self,
        mut read: impl FnMut(usize, &mut Self) -> Result<()>,
    ) -> Result<()> {
        for _ in 0..self.length()? {
            let name_size = self.int16()?.max(0) as usize;
            self.take(name_size)?;
            for _ in 0..self.length()? {
                read(self.int32()? as usize, self)?;
            }
        }
        Ok(())
    }
}
