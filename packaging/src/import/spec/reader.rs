//! Turns a spec's text into sections of lines, each under the condition that its `%if`s and macros give it.

use std::collections::HashSet;

use super::logic::{evaluate, outcomes};
use super::macros::{Body, Macros, closed_length};
use crate::diagnostic::SourceFile;
use crate::import::draft::{Draft, Fill, Place};
use crate::manifest::{Condition, Fact, is_name};
use crate::target::Arch;

const SECTIONS: [&str; 17] = [
    "package",
    "description",
    "prep",
    "conf",
    "build",
    "install",
    "check",
    "clean",
    "files",
    "changelog",
    "pre",
    "post",
    "preun",
    "postun",
    "pretrans",
    "posttrans",
    "generate_buildrequires",
];
pub const SHELL_SECTIONS: [&str; 4] = ["prep", "conf", "build", "install"];
/// Every spec tests for these, so that taking them as undefined needs no note.
const USUAL: [&str; 8] = ["rhel", "centos", "amzn", "epoch", "sle_version", "is_opensuse", "el7", "el8"];

/// A stretch of a line: its text under each condition.
pub type Piece = Vec<(Condition, String)>;

pub struct Line {
    pub place: Place,
    pub when: Condition,
    /// As it is written.
    pub raw: String,
    /// A command has a piece for each word and each gap, since each word may depend on another switch.
    pub pieces: Vec<Piece>,
}

impl Line {
    /// The line's text, under each condition that gives it one.
    pub fn texts(&self) -> impl Iterator<Item = (Condition, &str)> {
        self.pieces.iter().flatten().map(|(when, text)| (self.when.and(when), &**text))
    }
}

pub struct Section {
    pub kind: String,
    pub arguments: Vec<String>,
    pub place: Place,
    pub when: Condition,
    pub lines: Vec<Line>,
}

/// An open `%if`. A condition that never holds is `None`.
struct Branch {
    taken: Option<Condition>,
    /// What holds where no branch so far was taken.
    rest: Option<Condition>,
}

pub struct Reader<'a> {
    draft: &'a mut Draft,
    macros: Macros,
    branches: Vec<Branch>,
    sections: Vec<Section>,
    noted: HashSet<String>,
    /// Finds a file that `Source` names, as a path in the project.
    find: &'a dyn Fn(&str) -> Option<String>,
}

pub fn sections(draft: &mut Draft, file: &SourceFile, find: &dyn Fn(&str) -> Option<String>) -> Vec<Section> {
    let preamble = Section {
        kind: "package".into(),
        arguments: Vec::new(),
        place: draft.place(&file.path, 1),
        when: Condition::default(),
        lines: Vec::new(),
    };
    let mut reader = Reader {
        draft,
        macros: Macros::new(),
        branches: Vec::new(),
        sections: vec![preamble],
        noted: HashSet::new(),
        find,
    };
    reader.declare_old_switches(&file.text);
    let text = file.text.replace(|c: char| c.is_control() && !"\n\t".contains(c), " ");
    let mut lines = text.lines().enumerate();
    while let Some((number, line)) = lines.next() {
        let mut line = line.to_owned();
        let is_open =
            |line: &str| line.match_indices("%{").any(|(at, _)| closed_length(&line[at + 1..]).is_none());
        let is_definition = ["%define", "%global"].iter().any(|it| line.trim_start().starts_with(it));
        let is_text = line.trim_start().starts_with('#') || reader.kind() == "changelog";
        for _ in 0..200 {
            let goes_on = !is_text && (is_open(&line) || is_definition && line.ends_with('\\'));
            let Some((_, next)) = goes_on.then(|| lines.next()).flatten() else { break };
            line = format!("{}\n{next}", if is_definition { line.trim_end_matches('\\') } else { &line });
        }
        let place = reader.draft.place(&file.path, number + 1);
        if let Err(reason) = reader.line(&place, &line) {
            reader.draft.note(&place, format!("this line is left out: {reason}"));
        }
        for name in reader
            .macros
            .undefined
            .take()
            .into_iter()
            .filter(|it| !USUAL.contains(&&**it) && !line.contains(&format!("%global {it}")))
        {
            if reader.noted.insert(name.clone()) {
                reader.draft.note(&place, format!("%{{{name}}} is taken as undefined, here and below"));
            }
        }
    }
    reader.sections
}

/// Splits at the blanks outside macros, and keeps them. A macro that may take arguments keeps its line.
fn words_and_gaps(line: &str) -> Vec<&str> {
    let (mut parts, mut start, mut at) = (Vec::new(), 0, 0);
    while let Some(c) = line[at..].chars().next() {
        if at > start && c.is_whitespace() != line[start..].starts_with(char::is_whitespace) {
            parts.push(&line[start..at]);
            start = at;
        }
        at += c.len_utf8() + if c == '%' { closed_length(&line[at + 1..]).unwrap_or(0) } else { 0 };
    }
    parts.push(&line[start..]);
    parts
}

impl Reader<'_> {
    fn kind(&self) -> &str {
        self.sections.last().map_or("", |it| &it.kind)
    }

    fn context(&self) -> Option<Condition> {
        self.branches.iter().try_fold(Condition::default(), |all, it| Some(all.and(it.taken.as_ref()?)))
    }

    fn declare_switch(&mut self, name: &str, default: Option<Condition>) {
        let is_new = !self.draft.tables.at("switch").contains_key(name);
        let switch = self.draft.tables.at("switch").at(name);
        let default = default.map(|when| when.written()).filter(|_| !switch.contains_key("default"));
        switch.set_some(
            "default",
            default.map(|it| if it.is_empty() { toml::Value::from(true) } else { it.into() }),
        );
        for (prefix, holds) in
            [("with_", true), ("_with_", true), ("_without_", false)].into_iter().filter(|_| is_new)
        {
            self.macros.define(
                &format!("{prefix}{name}"),
                &Condition::switch(name, holds),
                Body::Text("1".into()),
            );
        }
    }

    /// Before `%bcond`, specs tested what `--with` and `--without` define.
    fn declare_old_switches(&mut self, text: &str) {
        for (mark, is_on) in [("?_without_", true), ("?_with_", false)] {
            for rest in text.split(mark).skip(1) {
                let name =
                    rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default();
                let is_bcond = |line: &str| {
                    line.trim_start().starts_with("%bcond") && line.split_whitespace().nth(1) == Some(name)
                };
                if is_name(name)
                    && !self.draft.tables.at("switch").contains_key(name)
                    && !text.lines().any(is_bcond)
                {
                    self.declare_switch(name, is_on.then(Condition::default));
                }
            }
        }
    }

    /// The conditions under which the test of a directive holds, and under which it does not.
    fn test(
        &self,
        context: &Condition,
        directive: &str,
        text: &str,
    ) -> Result<[Option<Condition>; 2], String> {
        let results = outcomes(context, |oracle| {
            let text = super::concrete(&self.macros.expand(text, oracle, true)?, self.draft);
            let mut words = text.split([' ', '\t', ',']);
            match directive {
                "arch" | "narch" => {
                    Ok(words.filter_map(|it| it.parse::<Arch>().ok()).any(|it| oracle.ask(&Fact::Arch(it)))
                        == (directive == "arch"))
                }
                "os" | "nos" => Ok(words.any(|it| it == "linux") == (directive == "os")),
                _ => evaluate(&text),
            }
        })?;
        Ok([true, false].map(|wanted| results.iter().find(|it| it.1 == wanted).map(|it| it.0.clone())))
    }

    fn branch(&mut self, place: &Place, directive: &str, text: &str, before: Option<Condition>) {
        let context = self.context().zip(before.as_ref()).map(|(outer, before)| outer.and(before));
        let [taken, rest] = match context.map(|context| self.test(&context, directive, text)) {
            None => [None, None],
            Some(Ok([None, rest])) => {
                self.draft.note(place, "this never holds in a manifest, so what it guards is left out");
                [None, rest]
            }
            Some(Ok(both)) => both,
            Some(Err(reason)) => {
                self.draft
                    .note(place, format!("this is taken as false, so what it guards is left out: {reason}"));
                [None, Some(Condition::default())]
            }
        };
        let [taken, rest] = [taken, rest].map(|it| Some(before.as_ref()?.and(&it?)));
        self.branches.push(Branch { taken, rest });
    }

    fn line(&mut self, place: &Place, line: &str) -> Result<(), String> {
        let trimmed = line.trim();
        let (first, rest) = trimmed.split_once(char::is_whitespace).unwrap_or((trimmed, ""));
        let tests = |start: &str| {
            first.strip_prefix(start).filter(|it| ["", "arch", "narch", "os", "nos"].contains(it))
        };
        if let Some(directive) = tests("%if") {
            self.branch(place, directive, rest, Some(Condition::default()));
        } else if first == "%endif" || first == "%else" || tests("%elif").is_some() {
            let closed = self.branches.pop().ok_or("it has no %if")?;
            match tests("%elif") {
                Some(directive) => self.branch(place, directive, rest, closed.rest),
                None if first == "%else" => {
                    if closed.rest.is_none() && self.context().is_some() {
                        self.draft
                            .note(place, "this never holds in a manifest, so what it guards is left out");
                    }
                    self.branches.push(Branch { taken: closed.rest, rest: None });
                }
                None => {}
            }
        } else if let Some(context) = self.context() {
            return self.statement(place, &context, line);
        }
        Ok(())
    }

    fn statement(&mut self, place: &Place, context: &Condition, line: &str) -> Result<(), String> {
        let trimmed = line.trim();
        let (first, rest) =
            trimmed.split_once(char::is_whitespace).map_or((trimmed, ""), |it| (it.0, it.1.trim()));
        // `%{!?name: %global name value}` gives a default.
        let guarded = trimmed.strip_prefix("%{").and_then(|it| it.strip_suffix('}')?.split_once(':'));
        if let Some((test, body)) = guarded.filter(|it| {
            it.0.contains('?') && ["%global", "%define"].iter().any(|start| it.1.trim().starts_with(start))
        }) {
            let [holds, _] = self.test(context, "", &format!("0%{{{test}:1}}"))?;
            return holds.map_or(Ok(()), |when| self.statement(place, &context.and(&when), body));
        }
        match first.strip_prefix('%').unwrap_or_default() {
            "dnl" => {}
            "define" | "global" => self.define(place, context, rest, first == "%global"),
            "undefine" => self.macros.define(rest, context, Body::Undefined),
            kind @ ("bcond_with" | "bcond_without" | "bcond") => {
                let (name, test) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
                let test = if kind == "bcond" { test } else { ["1", "0"][usize::from(kind == "bcond_with")] };
                let mut default = self.test(context, "", test)?[0].take().map(|when| context.and(&when));
                if default.take_if(|it| it.facts().any(|it| matches!(it, Fact::Switch(_)))).is_some() {
                    self.draft.note(
                        place,
                        format!("{name} is off by default: a default cannot depend on a switch"),
                    );
                }
                is_name(name)
                    .then(|| self.declare_switch(name, default))
                    .ok_or("that cannot name a switch")?;
            }
            kind if SECTIONS.contains(&kind)
                || kind.contains("trigger")
                || ["verifyscript", "preuntrans", "postuntrans"].contains(&kind) =>
            {
                let texts = outcomes(context, |oracle| self.macros.expand(rest, oracle, true));
                let arguments = texts
                    .iter()
                    .flatten()
                    .next()
                    .map(|it| it.1.split_whitespace().map(str::to_owned).collect());
                let arguments = arguments.unwrap_or_default();
                self.sections.push(Section {
                    kind: kind.to_owned(),
                    arguments,
                    place: place.clone(),
                    when: context.clone(),
                    lines: Vec::new(),
                });
                texts?;
            }
            _ => return self.content(place, context, line),
        }
        Ok(())
    }

    fn define(&mut self, place: &Place, context: &Condition, text: &str, is_expanded: bool) {
        let (name, rest) =
            text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()));
        if name.starts_with("__")
            || ["debug_package", "_lto_cflags", "_unpackaged_files_terminate_build"].contains(&name)
        {
            self.draft.note(place, format!("%{{{name}}} steers rpmbuild, and does nothing in a manifest"));
        }
        match closed_length(rest).filter(|_| rest.starts_with('(')) {
            Some(end) => self.macros.define(name, context, Body::Function(rest[end..].trim().to_owned())),
            None if !is_expanded => self.macros.define(name, context, Body::Text(rest.trim().to_owned())),
            None => match outcomes(context, |oracle| self.macros.expand(rest.trim(), oracle, true)) {
                Ok(texts) => texts
                    .into_iter()
                    .for_each(|(when, text)| self.macros.define(name, &context.and(&when), Body::Text(text))),
                Err(reason) => self.macros.define(name, context, Body::Unknown(reason)),
            },
        }
    }

    fn content(&mut self, place: &Place, context: &Condition, line: &str) -> Result<(), String> {
        let (kind, is_comment) = (self.kind(), line.trim_start().starts_with('#'));
        let is_command = SHELL_SECTIONS.contains(&kind);
        let is_prose = ["description", "changelog", "check", "clean"].contains(&kind);
        let expand = |text: &str| outcomes(context, |oracle| self.macros.expand(text, oracle, is_prose));
        let pieces = match () {
            () if kind == "package" && line.to_lowercase().starts_with("buildroot") => return Ok(()),
            () if is_comment && (is_command || ["package", "files"].contains(&kind)) => return Ok(()),
            () if is_comment || ["changelog", "check", "clean"].contains(&kind) => {
                vec![vec![(Condition::default(), line.to_owned())]]
            }
            () if is_command => {
                let (text, end) = line.strip_suffix('\\').map_or((line, ""), |text| (text, "\\"));
                let parts = words_and_gaps(text);
                let call = parts.iter().position(|it| {
                    it.strip_prefix('%').is_some_and(|name| self.macros.takes_arguments(name))
                });
                let (single, rest) = parts.split_at(call.unwrap_or(parts.len()));
                let parts = single.iter().map(|it| (*it).to_owned()).chain([
                    rest.concat().trim_end().to_owned(),
                    if end.is_empty() { String::new() } else { format!(" {end}") },
                ]);
                parts.filter(|it| !it.is_empty()).map(|it| expand(&it)).collect::<Result<_, _>>()?
            }
            () => vec![expand(line)?],
        };
        let line = Line { place: place.clone(), when: context.clone(), raw: line.to_owned(), pieces };
        if kind == "package" && self.sections.len() == 1 {
            line.texts().for_each(|(when, text)| self.define_tag(&when, text));
        }
        self.sections.last_mut().into_iter().zip([line]).for_each(|(section, line)| section.lines.push(line));
        Ok(())
    }

    /// A tag of the preamble is also a macro.
    fn define_tag(&mut self, when: &Condition, text: &str) {
        let Some((tag, value)) = text.split_once(':').map(|it| (it.0.trim().to_lowercase(), it.1.trim()))
        else {
            return;
        };
        match (&*tag, tag.strip_prefix("source")) {
            ("name" | "summary" | "url" | "epoch", _) => {
                self.macros.define(&tag, when, Body::Text(value.replace('%', "%%")))
            }
            ("version", _) => {
                self.draft.project().set(&tag, super::concrete(value, &Draft::new(Default::default())))
            }
            (_, Some(number)) => {
                let name = super::concrete(crate::pattern::split(value).1, self.draft);
                let body = (self.find)(&name)
                    .map_or(Body::Unknown(format!("the project has no {name}")), |it| {
                        Body::Text(format!("./{it}"))
                    });
                self.macros.define(&format!("SOURCE{}", number.parse().unwrap_or(0)), when, body);
            }
            _ => {}
        }
    }
}
