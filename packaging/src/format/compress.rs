//! Compression on several cores. The blocks have fixed sizes, so the result is the same on any number.

use std::io::{self, Write};
use std::str::FromStr;

use anyhow::Result;
use flate2::{Compress, Crc, FlushCompress};
use serde::Deserialize;

use crate::diagnostic::unknown;
use crate::process::{self, in_parallel};

/// Below this size, threads cost more than they save.
const PARALLEL_FROM: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    None,
    Gzip,
    Zstd,
    Xz,
}

impl Method {
    const ALL: [Self; 4] = [Self::None, Self::Gzip, Self::Zstd, Self::Xz];

    pub fn name(self) -> &'static str {
        ["none", "gzip", "zstd", "xz"][self as usize]
    }

    pub fn extension(self) -> &'static str {
        ["", ".gz", ".zst", ".xz"][self as usize]
    }

    /// The level for debug packages, which are most of the bytes and few of the downloads; the usual; the highest.
    fn levels(self) -> [u32; 3] {
        [[0, 0, 0], [2, 6, 9], [3, 7, 19], [1, 6, 9]][self as usize]
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(try_from = "String")]
pub struct Compression {
    pub method: Method,
    pub level: u32,
}

impl From<Method> for Compression {
    fn from(method: Method) -> Self {
        Self { method, level: method.levels()[1] }
    }
}

impl FromStr for Compression {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, level) = text.split_once(':').map_or((text, None), |(name, level)| (name, Some(level)));
        let method = Method::ALL.into_iter().find(|it| it.name() == name);
        let method = method.ok_or_else(|| unknown("compression", name, Method::ALL.map(Method::name)))?;
        let [_, usual, highest] = method.levels();
        match level.map(str::parse::<u32>) {
            None => Ok(Self { method, level: usual }),
            Some(Ok(level)) if (1..=highest).contains(&level) => Ok(Self { method, level }),
            Some(_) if method == Method::None => Err("`none` takes no level".to_owned()),
            Some(_) => Err(format!("the levels of {name} are 1 to {highest}")),
        }
    }
}

impl TryFrom<String> for Compression {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl Compression {
    pub fn for_package(self, is_debug: bool) -> Self {
        Self { level: if is_debug { self.level.min(self.method.levels()[0]) } else { self.level }, ..self }
    }

    /// Runs `fill` with a stream that compresses about `size` bytes into `sink`.
    pub fn apply<W: Write>(
        self,
        size: u64,
        sink: W,
        fill: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<W> {
        fn through<E: Write, W>(
            encoder: E,
            fill: impl FnOnce(&mut dyn Write) -> Result<()>,
            finish: impl FnOnce(E) -> io::Result<W>,
        ) -> Result<W> {
            let mut buffer = io::BufWriter::with_capacity(1 << 17, encoder);
            fill(&mut buffer)?;
            Ok(finish(buffer.into_inner().map_err(io::IntoInnerError::into_error)?)?)
        }
        let threads = process::cores().min(4) as u32;
        match self.method {
            Method::None => through(sink, fill, Ok),
            Method::Gzip => through(Gzip::new(sink, self.level)?, fill, Gzip::finish),
            Method::Zstd => {
                let mut encoder = zstd::Encoder::new(sink, self.level as i32)?;
                encoder.set_parameter(zstd::zstd_safe::CParameter::WindowLog(
                    size.max(1 << 16).ilog2().min(22) + 1,
                ))?;
                if size >= PARALLEL_FROM {
                    encoder.multithread(threads)?;
                    // The highest levels would have each job read the whole window before its own block.
                    encoder.set_parameter(zstd::zstd_safe::CParameter::OverlapSizeLog(6))?;
                    encoder
                        .set_parameter(zstd::zstd_safe::CParameter::JobSize(Self::block(size, 4 << 20)))?;
                }
                through(encoder, fill, |it| it.finish())
            }
            Method::Xz => {
                let mut builder = liblzma::stream::MtStreamBuilder::new();
                builder.preset(self.level).check(liblzma::stream::Check::Crc64);
                builder.threads(if size < PARALLEL_FROM { 1 } else { threads });
                let stream = builder.block_size(Self::block(size, 16 << 20).into()).encoder()?;
                through(liblzma::write::XzEncoder::new_stream(sink, stream), fill, |it| it.finish())
            }
        }
    }

    /// The size of a block: at most `largest`, and such that the blocks come in pairs.
    fn block(size: u64, largest: u64) -> u32 {
        let count = size.div_ceil(2 * largest).max(1) * 2;
        (size / count + (1 << 14)).max(PARALLEL_FROM) as u32
    }
}

/// One gzip member, as pigz writes it: each block knows the end of the one before, and ends at a whole byte.
struct Gzip<W> {
    sink: W,
    level: flate2::Compression,
    /// The last window of what has been compressed, then what has not.
    input: Vec<u8>,
    window: usize,
    crc: Crc,
}

impl<W: Write> Gzip<W> {
    const BLOCK: usize = 1 << 18;
    const BATCH: usize = 16 * Self::BLOCK;
    const WINDOW: usize = 1 << 15;

    fn new(mut sink: W, level: u32) -> io::Result<Self> {
        sink.write_all(&[0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 3])?;
        Ok(Self {
            sink,
            level: flate2::Compression::new(level),
            input: Vec::new(),
            window: 0,
            crc: Crc::new(),
        })
    }

    fn compress_batch(&mut self) -> io::Result<()> {
        let (input, level) = (&self.input, self.level);
        let starts: Vec<_> = (self.window..input.len()).step_by(Self::BLOCK).collect();
        let compress = |&start: &usize| {
            let block = &input[start..input.len().min(start + Self::BLOCK)];
            let (mut deflate, mut output) =
                (Compress::new(level, false), Vec::with_capacity(block.len() * 9 / 8 + 1024));
            if start > 0 {
                deflate.set_dictionary(&input[start.saturating_sub(Self::WINDOW)..start])?;
            }
            deflate.compress_vec(block, &mut output, FlushCompress::Sync)?;
            anyhow::ensure!(output.len() < output.capacity(), "a block grew past its bound");
            Ok(output)
        };
        for output in in_parallel(&starts, |_| 0, compress).map_err(io::Error::other)? {
            self.sink.write_all(&output)?;
        }
        self.input.drain(..self.input.len().saturating_sub(Self::WINDOW));
        self.window = self.input.len();
        Ok(())
    }

    fn finish(mut self) -> io::Result<W> {
        const EMPTY_LAST_BLOCK: [u8; 2] = [3, 0];
        self.compress_batch()?;
        let trailer =
            [&EMPTY_LAST_BLOCK[..], &self.crc.sum().to_le_bytes(), &self.crc.amount().to_le_bytes()];
        self.sink.write_all(&trailer.concat())?;
        Ok(self.sink)
    }
}

impl<W: Write> Write for Gzip<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(self.window + Self::BATCH - self.input.len())];
        self.crc.update(bytes);
        self.input.extend_from_slice(bytes);
        if self.input.len() == self.window + Self::BATCH {
            self.compress_batch()?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads what any of the methods, or bzip2, wrote.
pub fn decompressed<'a>(stream: impl io::Read + 'a) -> Result<Box<dyn io::Read + 'a>> {
    Ok(niffler::get_reader(Box::new(stream))?.0)
}
