//! System users and groups. The scripts make them with useradd, which needs no systemd, before any file
//! of theirs is unpacked.

use std::fmt::Write;

use anyhow::{Context, Result};
use indexmap::IndexSet;

use crate::manifest::{AccountName, Package, Template, User};
use crate::shell::{quote, words};

/// The manifest's accounts, as the lines of a sysusers.d file.
pub fn sysusers_lines(table: &Package) -> Vec<Template> {
    let groups = table.groups.iter().map(|name| Template::text(format!("g {} -", &**name)));
    groups.chain(table.users.iter().flat_map(|(name, user)| user_lines(name, user))).collect()
}

pub fn user_lines(name: &str, user: &User) -> Vec<Template> {
    let id = user.uid.map_or_else(|| "-".to_owned(), |uid| uid.to_string());
    // A colon would end the field in /etc/passwd.
    let comment = user.comment.as_deref().unwrap_or(name).replace([':', '"', '\\'], " ").replace('%', "%%");
    let mut parts = vec![Template::text(format!("u {name} {id} \"{comment}\""))];
    for path in [&user.home, &user.shell] {
        parts.extend(match path {
            Some(path) => [Template::text(" \""), path.0.clone(), Template::text("\"")],
            None => [Template::text(" -"), Template::default(), Template::default()],
        });
    }
    let memberships = user.groups.iter().map(|group| Template::text(format!("m {name} {}", &**group)));
    [Template::concat(parts)].into_iter().chain(memberships).collect()
}

#[derive(Default)]
pub struct Accounts {
    pub users: IndexSet<String>,
    pub groups: IndexSet<String>,
    /// The commands for groups, for users, and for memberships.
    commands: [String; 3],
}

impl Accounts {
    pub fn is_empty(&self) -> bool {
        self.users.is_empty() && self.groups.is_empty()
    }

    pub fn script(&self) -> String {
        self.commands.concat()
    }

    /// Reads the lines of a sysusers.d file. The first line for a name holds.
    pub fn add(&mut self, text: &str) -> Result<()> {
        let lines = || text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        // A membership makes the accounts that no other line does.
        for line in lines().filter(|it| !it.starts_with('m')).chain(lines().filter(|it| it.starts_with('m')))
        {
            self.add_line(line).with_context(|| format!("cannot read the account in `{line}`"))?;
        }
        Ok(())
    }

    fn add_line(&mut self, line: &str) -> Option<()> {
        let fields = shlex::split(&line.replace("%%", "%"))?;
        let field = |number: usize| fields.get(number).map(String::as_str).filter(|it| *it != "-");
        let account = |name: Option<&str>| AccountName::try_from(name?.to_owned()).ok();
        match field(0)? {
            "r" => {}
            "g" => self.add_group(&account(field(1))?, field(2)),
            "u" | "u!" => self.add_user(&account(field(1))?, [2, 3, 4, 5].map(field)),
            "m" => {
                let (user, group) = (account(field(1))?, account(field(2))?);
                self.add_group(&group, None);
                self.add_user(&user, [None; 4]);
                let command = format!("usermod --append --groups {} {}\n", &*group, &*user);
                if !self.commands[2].contains(&command) {
                    self.commands[2] += &command;
                }
            }
            _ => return None,
        }
        Some(())
    }

    fn add_group(&mut self, name: &str, id: Option<&str>) {
        if self.groups.insert(name.to_owned()) {
            self.commands[0] += &Self::create("group", name, "groupadd --system", "--gid", id);
        }
    }

    fn add_user(&mut self, name: &str, [ids, comment, home, shell]: [Option<&str>; 4]) {
        if !self.users.insert(name.to_owned()) {
            return;
        }
        let (id, group) = ids.map_or((None, None), |ids| {
            ids.split_once(':').map_or((Some(ids), None), |it| (Some(it.0), Some(it.1)))
        });
        if group.is_none() {
            self.add_group(name, id);
        }
        let options = [
            ["--gid", group.unwrap_or(name)],
            ["--home-dir", home.unwrap_or("/")],
            ["--shell", shell.unwrap_or("/usr/sbin/nologin")],
            ["--comment", comment.unwrap_or(name)],
        ];
        let command = format!("useradd --system --no-create-home {}", words(options.concat()));
        self.commands[1] += &Self::create("passwd", name, &command, "--uid", id);
    }

    /// A number that is taken gives way to a free one, as with systemd-sysusers.
    fn create(database: &str, name: &str, command: &str, id_option: &str, id: Option<&str>) -> String {
        let mut line = format!("getent {database} {} >/dev/null ||", quote(name));
        if let Some(id) = id.and_then(|id| id.parse::<u32>().ok()) {
            let _ = write!(line, "\n    {command} {id_option} {id} {name} 2>/dev/null ||");
        }
        format!("{line}\n    {command} {name}\n")
    }
}
