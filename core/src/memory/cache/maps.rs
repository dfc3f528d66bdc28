//! The process's mappings, as the kernel lists them.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::time::{Duration, Instant};

use linux_raw_sys::general::{procmap_query, procmap_query_flags};
use rustix::io::{Errno, Result};
use ucx_plugin_api::sparing_stdio;

/// Since Linux 6.11.
const PROCMAP_QUERY: u32 = rustix::ioctl::opcode::read_write::<procmap_query>(b'f', 17) as _;

/// For so long, the list is not read again for a mapping that has turned out to be a file's.
const REMEMBERED_FOR: Duration = Duration::from_millis(100);
const REMEMBERED: usize = 16;

#[derive(Debug, PartialEq)]
pub struct Mapping {
    pub pages: Range<u64>,
    /// Whether it is private and has no file. A file's pages can be cut off or punched out with no event.
    pub is_anonymous: bool,
}

/// # Safety
/// `T` is what the request reads and writes.
pub unsafe fn ioctl<T>(file: &impl AsFd, request: u32, argument: &mut T) -> Result<()> {
    // SAFETY: the caller's contract.
    match unsafe { libc::ioctl(file.as_fd().as_raw_fd(), request as _, std::ptr::from_mut(argument)) } {
        0 => Ok(()),
        _ => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
    }
}

pub struct Maps(File);

impl Maps {
    pub fn open() -> Option<Self> {
        sparing_stdio(|| File::open("/proc/self/maps")).ok().map(Self)
    }

    /// In the order of their addresses.
    pub fn list(self) -> impl Iterator<Item = Mapping> {
        let lines = BufReader::new(self.0).split(b'\n').map_while(std::io::Result::ok);
        lines.filter_map(|line| parse(&String::from_utf8_lossy(&line)))
    }

    fn query(&self, address: u64) -> Result<Mapping> {
        // SAFETY: zero asks for nothing but the mapping at the address, and that is the request's structure.
        let query = unsafe {
            let size = size_of::<procmap_query>() as u64;
            let mut query = procmap_query { size, query_addr: address, ..std::mem::zeroed() };
            ioctl(&self.0, PROCMAP_QUERY, &mut query).map(|()| query)?
        };
        let is_shared = query.vma_flags & procmap_query_flags::PROCMAP_QUERY_VMA_SHARED as u64 != 0;
        Ok(Mapping { pages: query.vma_start..query.vma_end, is_anonymous: !is_shared && query.inode == 0 })
    }
}

fn parse(line: &str) -> Option<Mapping> {
    let mut fields = line.split_ascii_whitespace();
    let ((start, end), rights, inode) = (fields.next()?.split_once('-')?, fields.next()?, fields.nth(2)?);
    let pages = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
    Some(Mapping { pages, is_anonymous: rights.ends_with('p') && inode == "0" })
}

/// Finds mappings by address.
#[derive(Default)]
pub struct Finder {
    files: VecDeque<(Range<u64>, Instant)>,
}

impl Finder {
    /// The mapping that has this address, if that is anonymous.
    pub fn anonymous_at(&mut self, address: u64) -> Option<Range<u64>> {
        if self.files.iter().any(|(pages, at)| pages.contains(&address) && at.elapsed() < REMEMBERED_FOR) {
            return None;
        }
        let maps = Maps::open()?;
        if let Ok(mapping) = maps.query(address) {
            return mapping.is_anonymous.then_some(mapping.pages);
        }
        let mapping = maps.list().find(|it| address < it.pages.end).filter(|it| it.pages.start <= address)?;
        if !mapping.is_anonymous {
            self.files.truncate(REMEMBERED - 1);
            self.files.push_front((mapping.pages.clone(), Instant::now()));
        }
        mapping.is_anonymous.then_some(mapping.pages)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_private_mapping_with_no_file_is_anonymous() {
        for (line, is_anonymous) in [
            ("1000-3000 rw-p 00000000 00:00 0 ", true),
            ("1000-3000 rw-p 00000000 00:00 0    [heap]", true),
            ("1000-3000 rw-p 00000000 00:01 77   /memfd:a b (deleted)", false),
            ("1000-3000 rw-s 00000000 00:01 0    /SYSV00000000 (deleted)", false),
        ] {
            assert_eq!(parse(line), Some(Mapping { pages: 0x1000..0x3000, is_anonymous }), "{line}");
        }
    }
}
