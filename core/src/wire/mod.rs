//! What workers say to each other: frames, greetings and addresses. It encodes and decodes, and nothing else.

pub mod address;
pub mod capabilities;
pub mod envelope;
pub mod header;
pub mod hello;
pub mod varint;
