//! Fills the generated parts of the headers. Macros and inline functions stand around them.
//!
//! A part starts with a line that names the source files by the start of their paths. An item goes to the
//! part with the longest match.

use std::fs;
use std::path::PathBuf;

use crate::declare::declaration;
use crate::{Api, Result, checkout, files_below};

const END: &str = "/* End of the generated part. */\n";

fn source_of(line: &str) -> Option<&str> {
    line.trim_end().strip_prefix("/* Generated from ")?.strip_suffix(" */")
}

/// An `#include` line for each header that has a generated part.
pub fn includes() -> Result<String> {
    let root = checkout().join("capi/include");
    let mut lines = String::new();
    for header in files_below(&root)? {
        if fs::read_to_string(&header)?.contains(END) {
            lines += &format!("#include <{}>\n", header.strip_prefix(&root)?.display());
        }
    }
    Ok(lines)
}

pub(crate) fn render(api: &Api) -> Result<Vec<(PathBuf, String)>> {
    let headers = files_below(&checkout().join("capi/include"))?;
    let texts = headers.iter().map(fs::read_to_string).collect::<Result<Vec<_>, _>>()?;
    let sources: Vec<&str> = texts.iter().flat_map(|text| text.lines()).filter_map(source_of).collect();
    let home = |file: &str| {
        sources.iter().filter(|source| file.starts_with(**source)).max_by_key(|source| source.len())
    };

    let render = |text: &str| -> Result<String> {
        let mut header = String::new();
        let mut lines = text.split_inclusive('\n');
        while let Some(line) = lines.next() {
            header += line;
            let Some(source) = source_of(line) else { continue };
            header += "\n";
            for item in api.0.iter().filter(|item| home(&item.file) == Some(&source)) {
                header += &declaration(api, item).map_err(|error| format!("{}: {error}", item.name))?;
            }
            header +=
                lines.find(|line| *line == END).ok_or_else(|| format!("the part for {source} has no end"))?;
        }
        Ok(header)
    };
    headers.into_iter().zip(&texts).map(|(path, text)| Ok((path, render(text)?))).collect()
}
