//! A number that takes only the bytes that it needs.

use std::io::{Error, Read, Result, Write};

use borsh::{BorshDeserialize, BorshSerialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Varint(pub u64);

impl BorshSerialize for Varint {
    fn serialize<W: Write>(&self, writer: &mut W) -> Result<()> {
        leb128::write::unsigned(writer, self.0).map(drop)
    }
}

impl BorshDeserialize for Varint {
    fn deserialize_reader<R: Read>(reader: &mut R) -> Result<Self> {
        leb128::read::unsigned(reader).map(Self).map_err(Error::other)
    }
}
