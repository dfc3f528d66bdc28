//! What a project's files tell of it, for the fields that nothing else fills.

use std::path::Path;

use anyhow::Result;

use super::draft::{Draft, Fill, table};
use crate::checkout::{Checkout, Standing, git};
use crate::diagnostic::SourceFile;
use crate::format::copyright::common_license;
use crate::pattern::split;
use crate::version::Version;
use crate::{changelog, process};

/// The project's files that git does not ignore, the shallowest first.
pub fn files(root: &Path) -> Result<Vec<String>> {
    let found = Checkout::new(vec![root.join("target")]).walk(root)?;
    let found = found.into_iter().filter(|it| !it.is_folder && it.standing != Standing::Ignored);
    let mut names: Vec<_> = found.filter_map(|it| crate::files::name_below(root, &it.path).ok()).collect();
    names.sort_by_key(|name| name.matches('/').count());
    Ok(names)
}

pub fn read(root: &Path, name: &str) -> String {
    let text = crate::stage::Entry::file(root.join(name)).text().unwrap_or_default();
    text.replace("\r\n", "\n")
}

fn top_files<'a>(files: &'a [String], stems: &'a [&str]) -> impl Iterator<Item = &'a String> {
    files
        .iter()
        .filter(|name| !name.contains('/') && stems.iter().any(|it| name.to_uppercase().starts_with(it)))
}

/// The SPDX name of a licence's text.
fn license_of(text: &str) -> Option<String> {
    if let Some((name, _)) = common_license(text) {
        let name = if name.contains('.') { name.to_owned() } else { format!("{name}.0") };
        return Some(if name.starts_with(['G', 'L']) { name + "-only" } else { name });
    }
    let text = text.split_whitespace().filter(|it| *it != "*").collect::<Vec<_>>().join(" ");
    let signs = [
        ("Permission is hereby granted, free of charge", "MIT"),
        ("endorse or promote products", "BSD-3-Clause"),
        ("Redistribution and use in source and binary forms", "BSD-2-Clause"),
        ("distribute this software for any purpose with or without fee", "ISC"),
        ("Altered source versions must be plainly marked", "Zlib"),
        ("free and unencumbered software released into the public domain", "Unlicense"),
        ("Boost Software License", "BSL-1.0"),
        ("Apache License, Version 2.0", "Apache-2.0"),
    ];
    signs.iter().find(|(sign, _)| text.contains(sign)).map(|(_, name)| (*name).to_owned())
}

/// The first paragraph of prose in a README.
fn introduction(text: &str) -> Option<String> {
    let is_prose = |paragraph: &&str| {
        let paragraph = paragraph.trim_start_matches(['*', '_']);
        paragraph.starts_with(char::is_alphabetic)
            && paragraph.split_whitespace().count() > 4
            && !["==", "--\n", "<a ", "<img", "::"].iter().any(|it| paragraph.contains(it))
            && !paragraph.ends_with("--")
    };
    let paragraphs = text
        .split("\n\n")
        .map(|it| if it.starts_with('#') { it.split_once('\n').map_or("", |it| it.1) } else { it });
    let mut rest = paragraphs.map(str::trim).find(is_prose)?;
    let mut plain = String::new();
    while let Some((before, (_, after))) =
        rest.split_once("](").and_then(|(before, it)| Some((before, it.split_once(')')?)))
    {
        (plain, rest) = (plain + before, after);
    }
    let words = (plain + rest).replace(['[', ']', '*', '`'], "");
    let text = words
        .split_whitespace()
        .map(|it| it.trim_matches('_').replace("_,", ","))
        .collect::<Vec<_>>()
        .join(" ");
    let sentences = text.split_inclusive(". ").take(3).take_while(|it| !it.ends_with(':'));
    Some(sentences.collect::<String>().trim().to_owned()).filter(|it| !it.is_empty())
}

/// What a README's title has after the project's name.
fn subtitle(name: &str, text: &str) -> Option<String> {
    let title = text.trim_start().lines().next()?.trim_matches(['#', ' ']);
    let (start, rest) = title.split_once(" - ").or(title.split_once(": "))?;
    start.eq_ignore_ascii_case(name).then(|| rest.split(", ").next().unwrap_or(rest).to_owned())
}

/// A summary as rpmlint and lintian want it: short, capitalised, and without the name, an article or a stop.
pub fn summary(name: &str, text: &str) -> String {
    let sentence = text
        .split(". ")
        .next()
        .unwrap_or(text)
        .split('\n')
        .next()
        .unwrap_or(text)
        .trim()
        .trim_end_matches('.');
    let mut words: Vec<_> = sentence.split_whitespace().collect();
    let names_it = words.first().is_some_and(|it| it.trim_end_matches([':', ',']).eq_ignore_ascii_case(name));
    if let Some(verb) = words.iter().take(8).position(|it| ["is", "-"].contains(it)).filter(|_| names_it) {
        words.drain(..=verb);
    }
    if words.len() > 1 && ["a", "an", "the"].contains(&&*words[0].to_lowercase()) {
        words.remove(0);
    }
    let mut text = words.join(" ");
    while text.len() > 79 {
        let end = text.floor_char_boundary(79);
        let joints = [", ", " (", " released ", " that ", " which ", " for ", " with ", " and ", " "];
        let cut = joints.iter().find_map(|joint| text[..end].rfind(joint).filter(|it| *it > 20));
        text.truncate(cut.unwrap_or(end));
    }
    let mut letters = text.chars();
    letters
        .next()
        .map_or_else(|| format!("The {name} software"), |first| first.to_uppercase().chain(letters).collect())
}

/// Fills anew each paragraph that has a line too long for rpmlint and lintian.
pub fn wrap(text: &str) -> String {
    let fill = |paragraph: &str| {
        if paragraph.lines().all(|line| line.chars().count() <= 79) {
            return paragraph.to_owned();
        }
        let mut lines = Vec::<String>::new();
        for line in paragraph.lines() {
            let starts_item = line.trim_start().starts_with(['-', '*']);
            for (number, word) in line.split_whitespace().enumerate() {
                match lines
                    .last_mut()
                    .filter(|last| last.len() + word.len() < 77 && !(starts_item && number == 0))
                {
                    Some(last) => *last += &format!(" {word}"),
                    None => lines.push(word.to_owned()),
                }
            }
        }
        lines.join("\n")
    };
    text.trim().split("\n\n").map(fill).collect::<Vec<_>>().join("\n\n")
}

/// Whoever runs this, or else whoever made the last commit.
fn maintainer(root: &Path) -> Option<String> {
    let ask = |args: &[&str]| process::text(git(root).args(args)).ok().filter(|it| !it.is_empty());
    let variable = |name| std::env::var(name).ok().filter(|it| !it.is_empty());
    let own = variable("DEBFULLNAME")
        .zip(variable("DEBEMAIL"))
        .or_else(|| ask(&["config", "user.name"]).zip(ask(&["config", "user.email"])));
    own.map(|(name, address)| format!("{name} <{address}>"))
        .or_else(|| ask(&["log", "-1", "--format=%an <%ae>"]))
}

pub fn tagged_version(root: &Path) -> Option<String> {
    let tag = process::text(git(root).args(["describe", "--tags", "--abbrev=0"])).ok()?;
    Some(
        tag[tag.find(|c: char| c.is_ascii_digit())?..].replace('_', ".").parse::<Version>().ok()?.to_string(),
    )
}

pub fn license_files(files: &[String]) -> impl Iterator<Item = &String> {
    top_files(files, &["LICENSE", "LICENCE", "COPYING", "UNLICENSE"])
}

/// Takes the README and the changelog.
pub fn add_documents(draft: &mut Draft, files: &[String], version: Option<&Version>) {
    let (name, root) = (draft.name(), draft.root.clone());
    for readme in top_files(files, &["README"]).filter(|it| read(&root, it).len() > 100).take(1) {
        draft.package(&name).push("docs", &**readme);
    }
    // One that lacks this release would stop the build.
    let is_usable = |name: &&String| {
        let releases =
            SourceFile::read(&root.join(name)).and_then(|it| changelog::parse(&it)).unwrap_or_default();
        releases.iter().any(|it| Some(&it.version) == version)
    };
    let changelog = top_files(files, &["CHANGE", "NEWS"]).find(is_usable);
    draft.project().set_some("changelog", changelog.map(String::as_str));
}

/// Fills what is required and still missing, and notes each guess that the user must check.
pub fn complete(draft: &mut Draft) -> Result<()> {
    let (root, name) = (draft.root.clone(), draft.name());
    let files = files(&root)?;
    let first = draft.tables.at("package").keys().next().cloned().unwrap_or_default();
    let licenses: Vec<_> = license_files(&files).collect();
    let mut tables = draft.tables.at("package").values().filter_map(|it| it.get("license_files"));
    if tables.next().is_none() && !draft.project().contains_key("license_file") {
        match licenses[..] {
            [] => {}
            [one] => draft.project().set("license_file", &**one),
            _ => {
                let roots = draft
                    .tables
                    .at("package")
                    .iter_mut()
                    .filter_map(|(key, it)| Some((key, it.as_table_mut()?)));
                for (_, package) in
                    roots.filter(|(key, it)| **key == first || it.get("parent") == Some(&false.into()))
                {
                    licenses.iter().for_each(|file| package.push("license_files", &***file));
                }
            }
        }
    }
    let texts: Vec<_> = licenses.iter().map(|it| read(&root, it)).collect();
    if !draft.project().contains_key("license") {
        let mut known: Vec<_> = texts.iter().filter_map(|it| license_of(it)).collect();
        known.sort();
        known.dedup();
        let license = if known.is_empty() { "LicenseRef-Unknown".to_owned() } else { known.join(" AND ") };
        if known.len() != 1 || license.ends_with("-only") {
            draft.remark(format!("the project does not state its licence in SPDX's terms; check `project.license`, now {license}"));
        }
        draft.project().set("license", license);
    }
    if !draft.project().contains_key("copyright") {
        let lines = texts.iter().filter(|it| common_license(it).is_none()).flat_map(|it| it.lines());
        let holder = lines
            .filter_map(|line| line.trim().strip_prefix("Copyright "))
            .find(|it| it.contains(|c: char| c.is_ascii_digit()));
        draft
            .project()
            .set_some("copyright", holder.map(|it| it.trim_start_matches(['(', 'c', 'C', ')', '©', ' '])));
    }
    let given = draft.project().text("maintainer").map(str::to_owned);
    if !given.as_ref().is_some_and(|it| it.contains(" <") && it.contains('@') && it.ends_with('>')) {
        let found =
            maintainer(&root).unwrap_or_else(|| format!("The {name} maintainers <maintainers@example.org>"));
        draft.remark(format!(
            "the project names no maintainer with an address; check `project.maintainer`, now {found}"
        ));
        draft.project().set("maintainer", found);
    }
    if !draft.project().contains_key("version")
        && !draft.build().contains_key("cargo")
        && !draft.tables.contains_key("source")
    {
        let version = tagged_version(&root).unwrap_or_else(|| {
            draft.remark("found no version; set `project.version`");
            "0.1.0".to_owned()
        });
        draft.project().set("version", version);
    }

    let introduction = top_files(&files, &["README"]).find_map(|it| introduction(&read(&root, it)));
    let subtitle = top_files(&files, &["README"]).find_map(|it| subtitle(&name, &read(&root, it)));
    for (key, package) in
        draft.tables.at("package").iter_mut().filter_map(|(key, it)| Some((key, it.as_table_mut()?)))
    {
        let about = introduction.as_deref().filter(|_| *key == first);
        if package.text("summary").is_none_or(|it| it.trim().is_empty()) {
            package.set(
                "summary",
                summary(
                    key,
                    package
                        .text("description")
                        .or(subtitle.as_deref().filter(|_| *key == first))
                        .or(about)
                        .unwrap_or(""),
                ),
            );
        }
        // lintian wants more than the summary again.
        let short = package.text("summary").unwrap_or_default().to_owned();
        let is_longer = |text: &&str| {
            !text.trim().is_empty() && !text.trim().trim_end_matches('.').eq_ignore_ascii_case(&short)
        };
        let description =
            package.text("description").filter(is_longer).or(about.filter(is_longer)).map(str::to_owned);
        package.set(
            "description",
            wrap(&description.unwrap_or_else(|| format!("This package provides {key}: {short}."))),
        );
    }
    Ok(())
}

/// Takes the project's units that start one of `programs`, with their accounts and the settings that they name.
pub fn add_units(draft: &mut Draft, files: &[String], programs: &[String]) {
    let (name, root, mut seen) = (draft.name(), draft.root.clone(), Vec::new());
    for file in files.iter().filter(|it| it.ends_with(".service") && !it.contains("test")) {
        let (text, unit) = (read(&root, file), split(file).1);
        let program = settings(&text, "ExecStart")
            .next()
            .and_then(|it| it.trim_start_matches(['-', '@', '+']).split(' ').next());
        let Some(program) = program
            .filter(|it| !seen.contains(&unit) && programs.iter().any(|own| split(own).1 == split(it).1))
        else {
            continue;
        };
        seen.push(unit);
        if program.contains('/') && !programs.iter().any(|it| it == program) {
            draft.remark(format!(
                "{file} is left out: it starts {program}, and the package has the program elsewhere"
            ));
            continue;
        }
        let folder = if settings(&text, "WantedBy").any(|it| it == "default.target") {
            "{userunitdir}/"
        } else {
            "{unitdir}/"
        };
        let companions = ["service", "socket", "timer", "path"]
            .map(|kind| format!("{}{kind}", file.trim_end_matches("service")));
        for from in companions.iter().filter(|it| files.contains(it)) {
            draft.package(&name).push("files", table! { "from" => &**from, "to" => folder, "mode" => 0o644 });
        }
        add_accounts(draft, &text);
        for path in text
            .split(|c: char| c.is_whitespace() || "=\"".contains(c))
            .map(|it| it.trim_start_matches('-'))
            .filter(|it| it.starts_with("/etc/"))
        {
            let is_it = |it: &&String| {
                split(it).1 == split(path).1 && path.contains('.')
                    || split(it).1 == format!("{}.{}", split(path).1, split(split(path).0).1)
            };
            if let Some(from) = files.iter().find(is_it) {
                let rule = table! { "from" => &**from, "to" => draft.destination(path) };
                draft.package(&name).push("files", rule);
            }
        }
    }
}

fn settings<'a>(unit: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    unit.lines()
        .filter_map(move |line| Some(line.trim().strip_prefix(key)?.trim_start().strip_prefix('=')?.trim()))
}

/// Adds the accounts that a unit runs under.
pub fn add_accounts(draft: &mut Draft, unit: &str) {
    let is_ours = |it: &&str| {
        !["root", "nobody", "nogroup", "daemon"].contains(it)
            && crate::manifest::AccountName::try_from((*it).to_owned()).is_ok()
    };
    if settings(unit, "DynamicUser").any(|it| ["yes", "true", "1"].contains(&it)) {
        return;
    }
    let (name, user) = (draft.name(), settings(unit, "User").find(is_ours));
    if let Some(user) = user {
        draft.package(&name).at("users").at(user);
    }
    for group in settings(unit, "Group").filter(is_ours).filter(|it| Some(*it) != user) {
        draft.package(&name).push("groups", group);
    }
}
