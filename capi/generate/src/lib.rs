//! Reads the C API from the sources of the crates under `capi`, and writes it as C and as a manual page.

mod declare;
mod headers;
mod source;
mod symbols;

use std::fs;
use std::path::{Path, PathBuf};

pub use declare::{declarator, prototype};
pub use headers::includes;
pub use source::{Api, Item, Kind};

pub type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate lies two folders deep")
}

/// Every file below `folder`, in order.
fn files_below(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        files.extend(if path.is_dir() { files_below(&path)? } else { vec![path] });
    }
    files.sort();
    Ok(files)
}

/// The generated files that differ from what the sources say, each with the text that it should have.
pub fn outdated() -> Result<Vec<(PathBuf, String)>> {
    let api = Api::read()?;
    let mut files = headers::render(&api)?;
    files.push((checkout().join("docs/symbols.md"), symbols::render(&api)));
    files.retain(|(path, text)| !fs::read_to_string(path).is_ok_and(|current| current == *text));
    Ok(files)
}
