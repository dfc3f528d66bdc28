//! The one changelog, from which each packaging system's is written.

use std::fmt::Write;
use std::time::SystemTime;

use anyhow::{Context, Result};
use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta, Utc};

use crate::diagnostic::SourceFile;
use crate::manifest::{Manifest, ProjectPath};
use crate::plan::Plan;
use crate::version::Version;

const DAY: i64 = 24 * 3600;

pub struct Release {
    pub version: Version,
    pub date: DateTime<Utc>,
    pub changes: Vec<String>,
}

/// Whether `line` heads the changes since the last release.
pub fn is_unreleased(line: &str) -> bool {
    let heading = line.trim().strip_prefix("## ").unwrap_or_default();
    heading.trim_start_matches([' ', '[']).to_lowercase().starts_with("unreleased")
}

/// The releases of the manifest's changelog, if it has one.
pub fn read(manifest: &Manifest) -> Result<Option<Vec<Release>>> {
    let read = |path: &ProjectPath| parse(&SourceFile::read(&manifest.project_file(&path.0)?)?);
    manifest.project.changelog.as_ref().map(read).transpose()
}

/// Reads `## VERSION (YYYY-MM-DD)` headings, or Keep a Changelog's, newest first, and the items under them.
pub fn parse(file: &SourceFile) -> Result<Vec<Release>> {
    let (mut releases, mut offset, mut in_release) = (Vec::<Release>::new(), 0, false);
    let (mut kind, mut goes_on) = (String::new(), false);
    for raw in file.text.split_inclusive('\n') {
        let line = raw.replace(char::is_control, " ");
        let line = line.trim();
        let is_link = line.starts_with('[') && line.split_once("]:").is_some_and(|it| !it.0.contains(']'));
        if is_unreleased(line) {
            in_release = false;
        } else if let Some(heading) = line.strip_prefix("## ") {
            let forms = "write a release's heading as `## 1.2.3 (2031-12-24)` or `## [1.2.3] - 2031-12-24`";
            let release = parse_heading(heading).ok_or_else(|| file.error(offset, forms))?;
            if releases.last().is_some_and(|newer| newer.version <= release.version) {
                return Err(
                    file.error(offset, "this release is not older than the one above; put the newest first")
                );
            }
            releases.push(release);
            (in_release, goes_on, kind) = (true, false, String::new());
        } else if let Some(heading) = line.strip_prefix("###") {
            (goes_on, kind) = (false, format!("{}: ", heading.trim_matches(['#', ' ', ':'])));
        } else if let Some(release) =
            releases.last_mut().filter(|_| in_release && !line.is_empty() && !is_link)
        {
            let item = ["- ", "* ", "+ "].iter().find_map(|bullet| line.strip_prefix(bullet));
            match release.changes.last_mut().filter(|_| goes_on && item.is_none()) {
                Some(change) => write!(change, " {line}")?,
                None => release.changes.push(format!("{kind}{}", item.unwrap_or(line).trim())),
            }
            goes_on = true;
        }
        offset += raw.len();
    }
    Ok(releases)
}

fn parse_heading(heading: &str) -> Option<Release> {
    let mut words = heading.split([' ', '[', ']', '(', ')']).filter(|word| !word.is_empty());
    let version = words.next()?.parse().ok()?;
    let date = words.find_map(|word| word.parse::<NaiveDate>().ok())?.and_time(NaiveTime::MIN).and_utc();
    u32::try_from(date.timestamp()).ok()?;
    Some(Release { version, date, changes: Vec::new() })
}

pub fn now() -> DateTime<Utc> {
    let since_1970 = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    DateTime::UNIX_EPOCH + since_1970
}

/// The releases up to the build that a plan makes, newest first and never none.
pub struct Changelog<'a> {
    plan: &'a Plan<'a>,
    releases: Vec<Release>,
    /// The time of every file and package, which keeps builds reproducible.
    pub time: u32,
    /// That of the last release. apt and yum ignore a repository that has become older, or is of the future.
    pub repository_time: u32,
}

impl<'a> Changelog<'a> {
    pub fn of(plan: &'a Plan) -> Result<Self> {
        // With nothing to take a date from, a fixed one keeps the build reproducible.
        const START_OF_2000: u32 = 946_684_800;
        let forced = std::env::var("SOURCE_DATE_EPOCH").ok().map(|seconds| {
            seconds
                .parse::<u32>()
                .with_context(|| format!("SOURCE_DATE_EPOCH={seconds} is not a number of seconds"))
        });
        let forced = forced.transpose()?;
        let at = |seconds: u32, changes| {
            let date = DateTime::from_timestamp(seconds.into(), 0).unwrap_or_default();
            Release { version: plan.version.clone(), date, changes }
        };
        let written = read(plan.manifest)?;
        let mut releases = written.unwrap_or_else(|| {
            Vec::from_iter(plan.snapshot.is_none().then(|| at(forced.unwrap_or(START_OF_2000), Vec::new())))
        });
        releases.retain(|release| release.version <= plan.version);
        if let Some(path) = plan.manifest.project.changelog.as_ref().filter(|_| plan.snapshot.is_none())
            && releases.first().is_none_or(|newest| newest.version != plan.version)
        {
            let file = SourceFile::read(&plan.manifest.project_file(&path.0)?)?;
            let message = format!("no release is headed `## {} (YYYY-MM-DD)`; add it", plan.version);
            return Err(file.error(file.text.find("## ").unwrap_or(0), message));
        }
        for release in releases.iter_mut().filter(|release| release.changes.is_empty()) {
            release.changes.push(format!("Release {}.", release.version));
        }

        // A release may be dated today in a zone that is ahead, or be built before its day.
        let now = now().timestamp();
        let past = |time: i64| u32::try_from(if time > now { now - now % DAY } else { time });
        let released = releases.first().map_or(START_OF_2000.into(), |it| it.date.timestamp());
        let repository_time = past(forced.map_or(released, i64::from))?;
        let time = forced.unwrap_or(past(plan.snapshot.as_ref().map_or(released, |it| it.time.into()))?);
        if let Some(snapshot) = &plan.snapshot {
            releases.insert(0, at(time, vec![format!("A build of commit {}.", snapshot.commit)]));
        }
        // rpm and lintian want each entry to be later than the one below it.
        for index in (1..releases.len()).rev() {
            releases[index - 1].date =
                releases[index - 1].date.max(releases[index].date + TimeDelta::seconds(1));
        }
        Ok(Self { plan, releases, time, repository_time })
    }

    /// Each release, with the version of its packages.
    fn versions(&self) -> impl Iterator<Item = (String, &Release)> {
        self.releases.iter().enumerate().map(|(index, release)| match index {
            0 => (self.plan.full_version(), release),
            _ => (format!("{}{}-1", self.plan.epoch_prefix(), release.version.packaged()), release),
        })
    }

    /// The heading, text and time of each entry of an RPM's changelog.
    pub fn rpm(&self) -> impl Iterator<Item = (String, String, DateTime<Utc>)> {
        self.versions().map(|(version, release)| {
            (
                format!("{} - {version}", self.plan.manifest.project.maintainer),
                release.items("- "),
                release.date,
            )
        })
    }

    pub fn debian(&self) -> String {
        let (name, maintainer) = (&self.plan.target.project, &self.plan.manifest.project.maintainer);
        let entries = self.versions().map(|(version, release)| {
            let date = release.date.format("%a, %d %b %Y %T +0000");
            let items = release.items("  * ");
            format!("{name} ({version}) stable; urgency=medium\n\n{items}\n\n -- {maintainer}  {date}\n")
        });
        entries.collect::<Vec<_>>().join("\n")
    }

    /// openSUSE's `.changes` file.
    pub fn suse(&self) -> String {
        let maintainer = &self.plan.manifest.project.maintainer;
        let entry = |release: &Release| {
            let (rule, date) = ("-".repeat(67), release.date.format("%a %b %e %T UTC %Y"));
            let (version, items) = (release.version.packaged(), release.items("  * "));
            format!("{rule}\n{date} - {maintainer}\n\n- Update to version {version}:\n{items}\n\n")
        };
        self.releases.iter().map(entry).collect()
    }
}

impl Release {
    /// The changes as a list, wrapped to fit 80 columns.
    fn items(&self, bullet: &str) -> String {
        let mut lines = Vec::new();
        for change in &self.changes {
            let mut line = bullet.trim_end().to_owned();
            for word in change.split_whitespace() {
                if line.len() + word.len() >= 78 && line.len() > bullet.len() {
                    lines.push(std::mem::replace(&mut line, " ".repeat(bullet.len() - 1)));
                }
                line = line + " " + word;
            }
            lines.push(line);
        }
        lines.join("\n")
    }
}
