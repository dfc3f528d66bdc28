//! Debian's copyright file.

use std::fmt::Write;

use anyhow::Result;

use super::deb::continued;
use crate::outline::Outline;
use crate::plan::Plan;

/// The licences whose text every Debian system has: how SPDX's name starts, the file, and the title and
/// the version with which the text starts.
const COMMON: [(&str, &str, &str, &str); 8] = [
    ("Apache-2.0", "Apache-2.0", "Apache License", "Version 2.0"),
    ("GPL-2", "GPL-2", "GNU GENERAL PUBLIC LICENSE", "Version 2,"),
    ("GPL-3", "GPL-3", "GNU GENERAL PUBLIC LICENSE", "Version 3,"),
    ("LGPL-2.0", "LGPL-2", "GNU LIBRARY GENERAL PUBLIC LICENSE", "Version 2,"),
    ("LGPL-2.1", "LGPL-2.1", "GNU LESSER GENERAL PUBLIC LICENSE", "Version 2.1,"),
    ("LGPL-3", "LGPL-3", "GNU LESSER GENERAL PUBLIC LICENSE", "Version 3,"),
    ("GFDL-1.3", "GFDL-1.3", "GNU Free Documentation License", "Version 1.3,"),
    ("MPL-2.0", "MPL-2.0", "Mozilla Public License", "Version 2.0"),
];

/// The common licence whose whole text this is: its SPDX name's start, and its file.
pub fn common_license(text: &str) -> Option<(&'static str, &'static str)> {
    let start = text.split_whitespace().take(12).collect::<Vec<_>>().join(" ");
    let is_it =
        |it: &&(_, _, &str, &str)| text.len() > 5000 && start.starts_with(&format!("{} {}", it.2, it.3));
    COMMON.iter().find(is_it).map(|it| (it.0, it.1))
}

/// The project's files that hold a package's terms.
pub fn sources<'a>(plan: &'a Plan, outline: &'a Outline) -> Vec<&'a str> {
    let own = &outline.table.license_files;
    own.iter()
        .chain(plan.manifest.project.license_file.iter().filter(|_| own.is_empty()))
        .map(|it| &*it.0)
        .collect()
}

/// Policy wants a pointer in place of a common licence's text. `read` gives the text of a file.
pub fn text(plan: &Plan, outline: &Outline, read: impl Fn(&str) -> Result<String>) -> Result<String> {
    let (project, license) = (&plan.manifest.project, outline.license(plan));
    let texts = sources(plan, outline).into_iter().map(read).collect::<Result<Vec<_>>>()?;
    let terms: Vec<_> = texts.iter().filter(|it| common_license(it).is_none()).map(|it| it.trim()).collect();
    let mut body = terms.join("\n\n");
    // Older specs write GPLv2+.
    let names = license.replace("GPLv", "GPL-").replace("ASL 2.0", "Apache-2.0");
    for (spdx, file, ..) in COMMON {
        let is_named = names.split([' ', '(', '/']).any(|word| word.starts_with(spdx));
        if is_named || texts.iter().any(|it| common_license(it).is_some_and(|it| it.1 == file)) {
            write!(
                body,
                "\n\nOn Debian systems, the text of {file} is in /usr/share/common-licenses/{file}."
            )?;
        }
    }
    let source = project.url.iter().map(|url| format!("Source: {url}\n")).collect::<String>();
    Ok(format!(
        "Format: https://www.debian.org/doc/packaging-manuals/copyright-format/1.0/\nUpstream-Name: {}\n{source}\n\
         Files: *\nCopyright: {}\nLicense: {license}\n{}",
        project.name,
        project.copyright.as_deref().unwrap_or(project.vendor()),
        continued(body.trim())
    ))
}
