//! The manifest's own scripts. Each runs in a shell of its own, and not a character of it is changed.

use std::io::Write;
use std::process::Command;

use anyhow::{Context, Result};

use crate::diagnostic::SourceFile;
use crate::manifest::Script;
use crate::package::needs::interpreter;
use crate::plan::Plan;
use crate::process;
use crate::shell::quote;

pub struct Custom {
    /// The `#!` line, unless it is the plain shell's.
    first_line: Option<String>,
    pub text: String,
}

impl Custom {
    pub fn read(plan: &Plan, script: &Script) -> Result<Self> {
        let text = match &script.file {
            Some(file) => SourceFile::read(&plan.manifest.project_file(&file.0)?)?.text,
            None => script.text.clone().unwrap_or_default(),
        };
        // debhelper's mark shows where its own lines go. Ours go around the script.
        let mut lines = text.lines().filter(|line| line.trim() != "#DEBHELPER#").peekable();
        let first_line =
            lines.next_if(|line| line.starts_with("#!")).map(|line| format!("#!{}", line[2..].trim()));
        let mut text: String = lines.map(|line| format!("{line}\n")).collect();
        let first_line = match first_line.as_deref() {
            Some("#!/bin/sh" | "#!/usr/bin/sh") => None,
            Some("#!/bin/sh -e") => {
                text.insert_str(0, "set -e\n");
                None
            }
            _ => first_line,
        };
        Ok(Self { first_line, text })
    }

    /// A script that the shell cannot read would leave a package that cannot even be removed.
    pub fn check(&self) -> Result<()> {
        if self.first_line.is_some() {
            return Ok(());
        }
        for text in [self.text.clone(), format!("(\n{}:\n)\n", self.text)] {
            let mut file = tempfile::tempfile()?;
            file.write_all(text.as_bytes())?;
            std::io::Seek::rewind(&mut file)?;
            process::output(Command::new("sh").arg("-n").stdin(file)).context(
                "this script is not one for /bin/sh; mend it, or start it with a line such as #!/bin/bash",
            )?;
        }
        Ok(())
    }

    /// The program that runs it, and its Debian package.
    pub fn interpreter(&self) -> Option<(&str, Option<&'static str>)> {
        interpreter(self.first_line.as_deref()?)
    }

    /// The commands that run it. With `stops_at_errors`, the shell's first failing command ends it.
    pub fn call(&self, stops_at_errors: bool) -> String {
        let text = &self.text;
        let Some(first_line) = &self.first_line else {
            let is_empty = text.lines().all(|line| line.trim().is_empty() || line.trim().starts_with('#'));
            let start = if stops_at_errors { "" } else { "set +e\n" };
            return if is_empty { String::new() } else { format!("(\n{start}{text}\n)\n") };
        };
        let end =
            (0..).map(|number| format!("END_{number}")).find(|it| !text.contains(it)).unwrap_or_default();
        let program = crate::shell::words(first_line[2..].split_whitespace());
        format!(
            "(\nscript=$(mktemp)\ntrap 'rm -f \"$script\"' EXIT\ncat >\"$script\" <<'{end}'\n{text}{end}\n\
             {program} \"$script\" \"$@\"\n)\n"
        )
    }

    /// Exports those of the manifest's variables that it mentions.
    pub fn variables(&self, plan: &Plan) -> String {
        let is_used =
            |name: &str| ["$", "${"].iter().any(|sign| self.text.contains(&format!("{sign}{name}")));
        let used = plan.layout.variables().filter(|(name, _)| is_used(name));
        used.map(|(name, value)| format!("export {name}={}\n", quote(value))).collect()
    }
}
