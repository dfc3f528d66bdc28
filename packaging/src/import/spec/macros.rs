//! rpm's macros. Nothing is run: `%(...)` and Lua make a line one that cannot be carried over.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};

use super::logic::{Oracle, evaluate};
use crate::manifest::{Condition, Fact};
use crate::target::Arch;

/// These enclose a variable of the manifest in expanded text.
pub const OPEN: char = '\u{1}';
pub const CLOSE: char = '\u{2}';
const MAX_DEPTH: usize = 64;
/// For a whole spec, and far above what one needs: a few lines of macros can stand for terabytes.
const MAX_WORK: usize = 64 << 20;

pub fn variable(name: &str) -> String {
    format!("{OPEN}{name}{CLOSE}")
}

#[derive(Clone)]
pub enum Body {
    Text(String),
    /// It takes the rest of its line as arguments.
    Function(String),
    Undefined,
    /// Why it could not be expanded when it was defined.
    Unknown(String),
}

#[derive(Default)]
pub struct Macros {
    /// Of a name's definitions, the last whose condition holds is in force.
    definitions: HashMap<String, Vec<(Condition, Body)>>,
    work: Cell<usize>,
    /// Those that were tested for, and that nothing defines.
    pub undefined: RefCell<BTreeSet<String>>,
}

/// One expansion.
struct Expansion<'a, 'o> {
    macros: &'a Macros,
    oracle: &'a mut Oracle<'o>,
    /// The name and the arguments of each function that is being expanded.
    calls: Vec<Vec<String>>,
    depth: usize,
    /// An unknown macro stays as it is, as in rpm. Otherwise it is an error.
    is_lenient: bool,
}

impl Macros {
    pub fn new() -> Self {
        let (mut macros, always) = (Self::default(), Condition::default());
        for line in include_str!("builtin.macros").lines().filter(|line| !line.starts_with('#')) {
            let (name, body) = line.split_once(' ').unwrap_or((line, ""));
            let parts = body.split('@').enumerate();
            let body = parts
                .map(|(number, part)| if number % 2 == 1 { variable(part) } else { part.to_owned() })
                .collect();
            match name.strip_suffix("()") {
                Some(name) => macros.define(name, &always, Body::Function(body)),
                None => macros.define(name, &always, Body::Text(body)),
            }
        }
        for tool in [
            "awk", "cat", "chmod", "cp", "grep", "gzip", "install", "ln", "mkdir", "mv", "perl", "python3",
            "rm", "sed", "tar",
        ] {
            macros.define(&format!("__{tool}"), &always, Body::Text(tool.to_owned()));
        }
        // A spec knows Fedora and SUSE. What it does for the first is taken for Debian too.
        let is_suse = |holds| Condition::of(Fact::Distro("suse".into()), holds);
        macros.define("suse_version", &is_suse(true), Body::Text("1500".into()));
        macros.define("fedora", &is_suse(false), Body::Text("41".into()));
        for (arch, name) in Arch::ALL.into_iter().flat_map(|arch| [(arch, "_arch"), (arch, "_target_cpu")]) {
            let when =
                if arch == Arch::X86_64 { always.clone() } else { Condition::of(Fact::Arch(arch), true) };
            macros.define(name, &when, Body::Text(arch.name().into()));
        }
        macros
    }

    pub fn define(&mut self, name: &str, when: &Condition, body: Body) {
        self.definitions.entry(name.to_owned()).or_default().push((when.clone(), body));
    }

    pub fn takes_arguments(&self, name: &str) -> bool {
        self.definitions.get(name).is_some_and(|it| it.iter().any(|it| matches!(it.1, Body::Function(_))))
    }

    pub fn expand(&self, text: &str, oracle: &mut Oracle, is_lenient: bool) -> Result<String, String> {
        Expansion { macros: self, oracle, calls: Vec::new(), depth: 0, is_lenient }.expand(text)
    }
}

/// The length of `text` up to the bracket that closes the one it starts with.
pub fn closed_length(text: &str) -> Option<usize> {
    let open = text.chars().next()?;
    let close = [('{', '}'), ('(', ')'), ('[', ']')].into_iter().find(|it| it.0 == open)?.1;
    let mut depth = 0;
    let is_end = |(_, c): &(usize, char)| {
        depth += i32::from(*c == open) - i32::from(*c == close);
        depth == 0
    };
    text.char_indices().find(is_end).map(|(index, _)| index + 1)
}

impl Expansion<'_, '_> {
    fn expand(&mut self, mut text: &str) -> Result<String, String> {
        self.macros.work.set(self.macros.work.get() + text.len() + 16);
        if self.depth > MAX_DEPTH || self.macros.work.get() > MAX_WORK {
            return Err("its macros nest too deeply or grow too large".into());
        }
        self.depth += 1;
        let mut output = String::new();
        while let Some((before, after)) = text.split_once('%') {
            output += before;
            let bare = after.trim_start_matches(['!', '?']);
            let length = match bare.chars().next() {
                Some('*' | '#') => 1,
                _ => bare.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(bare.len()),
            };
            let end = after.len() - bare.len() + length;
            text = match (after.chars().next(), closed_length(after)) {
                (Some('('), Some(end)) => return Err(format!("%{} would run a command", &after[..end])),
                (Some('['), Some(end)) => {
                    output += if evaluate(&self.expand(&after[1..end - 1])?)? { "1" } else { "0" };
                    &after[end..]
                }
                (_, Some(end)) => {
                    output += &self.braced(&after[1..end - 1])?;
                    &after[end..]
                }
                (Some('%'), _) => {
                    output.push('%');
                    &after[1..]
                }
                _ if length == 0 => {
                    output.push('%');
                    after
                }
                _ if bare.len() < after.len() => {
                    output += &self.braced(&after[..end])?;
                    &after[end..]
                }
                _ => self.plain(&after[..end], &after[end..], &mut output)?,
            };
        }
        self.depth -= 1;
        Ok(output + text)
    }

    /// Expands `%name`, and returns what is left of `rest`.
    fn plain<'t>(&mut self, name: &str, rest: &'t str, output: &mut String) -> Result<&'t str, String> {
        match self.look_up(name) {
            // The shell has percent signs of its own, and the sections and attributes start with one.
            Body::Undefined if !name.starts_with('_') && !name.contains('_') || self.is_lenient => {
                *output += &format!("%{name}")
            }
            Body::Function(_) => {
                let (arguments, rest) = rest.split_at(rest.find('\n').unwrap_or(rest.len()));
                *output += &self.call(name, arguments)?;
                return Ok(rest);
            }
            _ => *output += &self.call(name, "")?,
        }
        Ok(rest)
    }

    fn look_up(&mut self, name: &str) -> Body {
        if let Some(words) = self.calls.last() {
            match (name, name.parse::<usize>()) {
                ("*" | "**", _) => return Body::Text(words[1..].join(" ").replace('%', "%%")),
                ("#", _) => return Body::Text((words.len() - 1).to_string()),
                (_, Ok(number)) => {
                    return words.get(number).map_or(Body::Undefined, |it| Body::Text(it.replace('%', "%%")));
                }
                _ => {}
            }
        }
        let definitions = self.macros.definitions.get(name).into_iter().flatten();
        definitions.rev().find(|(when, _)| self.oracle.holds(when)).map_or(Body::Undefined, |it| it.1.clone())
    }

    fn is_defined(&mut self, name: &str) -> bool {
        if !self.macros.definitions.contains_key(name) && name.parse::<usize>().is_err() {
            self.macros.undefined.borrow_mut().insert(name.to_owned());
        }
        !matches!(self.look_up(name), Body::Undefined)
    }

    fn call(&mut self, name: &str, arguments: &str) -> Result<String, String> {
        match self.look_up(name) {
            Body::Text(body) => self.expand(&body),
            Body::Function(body) if body.is_empty() => Ok(body),
            Body::Function(body) => {
                let arguments = self.expand(arguments)?;
                self.calls.push(
                    [name].into_iter().chain(arguments.split_whitespace()).map(str::to_owned).collect(),
                );
                let result = self.expand(&body);
                self.calls.pop();
                result
            }
            Body::Unknown(reason) => Err(reason),
            Body::Undefined if self.is_lenient && !self.is_defined(name) => Ok(format!("%{{{name}}}")),
            Body::Undefined => Err(format!("the macro %{{{name}}} is not known")),
        }
    }

    /// Expands what stands between `%{` and `}`.
    fn braced(&mut self, inner: &str) -> Result<String, String> {
        let bare = inner.trim_start_matches(['!', '?']);
        let (marks, (name, rest)) = (
            &inner[..inner.len() - bare.len()],
            bare.split_at(bare.find([':', ' ', '\t']).unwrap_or(bare.len())),
        );
        let (is_negated, argument) = (marks.contains('!'), rest.get(1..).unwrap_or(""));
        if marks.contains('?') {
            return match (self.is_defined(name) != is_negated, rest.starts_with(':')) {
                (true, true) => self.expand(argument),
                (true, false) if !is_negated => self.call(name, argument),
                _ => Ok(String::new()),
            };
        }
        let mut test = |prefix: &str, wanted: bool| {
            let name = format!("{prefix}{}", self.expand(argument)?.trim());
            Ok(u8::from(self.is_defined(&name) == wanted).to_string())
        };
        match name {
            "with" | "without" => test("with_", name == "with"),
            "defined" | "undefined" => test("", name == "defined"),
            "expand" => self.expand(argument).and_then(|text| self.expand(&text)),
            "shrink" => Ok(self.expand(argument)?.split_whitespace().collect::<Vec<_>>().join(" ")),
            "lower" => Ok(self.expand(argument)?.to_lowercase()),
            "basename" => Ok(crate::pattern::split(&self.expand(argument)?).1.to_owned()),
            "S" => self.call(&format!("SOURCE{argument}"), ""),
            "echo" | "warn" | "dnl" => Ok(String::new()),
            "lua" => Err("it has Lua code".into()),
            "error" => Err(format!(
                "it stops the build with \"{argument}\"; say that with a switch's `requires` or `conflicts`"
            )),
            _ => self.call(name, argument),
        }
    }
}
