//! A manifest in the making, with a note for each thing that could not go into it.

use std::path::{Path, PathBuf};

use serde::Serialize;
use toml::{Table, Value};

use crate::layout::Layout;
use crate::manifest::{Alternatives, Condition, Destination, ProjectPath};
use crate::pattern::{self, resolve};
use crate::target::Arch;

/// A table from `"key" => value` pairs.
macro_rules! table {
    ($($key:expr => $value:expr),* $(,)?) => {
        toml::Table::from_iter([$((String::from($key), toml::Value::from($value))),*])
    };
}
pub(super) use table;

pub trait Fill {
    fn set(&mut self, key: &str, value: impl Into<Value>);
    /// Adds to the list at `key`, unless the item is there.
    fn push(&mut self, key: &str, value: impl Into<Value>);
    fn at(&mut self, key: &str) -> &mut Table;
    fn text(&self, key: &str) -> Option<&str>;

    fn set_some(&mut self, key: &str, value: Option<impl Into<Value>>) {
        value.into_iter().for_each(|value| self.set(key, value));
    }
}

impl Fill for Table {
    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.insert(key.to_owned(), value.into());
    }

    fn push(&mut self, key: &str, value: impl Into<Value>) {
        let value = value.into();
        if let Value::Array(list) = self.entry(key).or_insert(Value::Array(Vec::new()))
            && (["commands", "args"].contains(&key) || !list.contains(&value))
        {
            list.push(value);
        }
    }

    fn at(&mut self, key: &str) -> &mut Table {
        let value = self.entry(key).or_insert(Value::Table(Table::new()));
        if !value.is_table() {
            *value = Table::new().into();
        }
        let Value::Table(table) = value else { unreachable!("it was just made one") };
        table
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }
}

/// A list item under a condition, in the manifest's spelling.
pub fn conditional(value: impl Into<Value>, when: &str) -> Value {
    if when.is_empty() { value.into() } else { table! { "value" => value.into(), "when" => when }.into() }
}

pub fn with_condition(mut table: Table, when: &Condition) -> Table {
    table.set_some("when", Some(when.written()).filter(|it| !it.is_empty()));
    table
}

/// A line of a file that is being read.
#[derive(Clone, Debug, Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: String,
    pub line: usize,
}

#[derive(Debug, Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Note {
    #[serde(flatten)]
    pub place: Option<Place>,
    pub text: String,
}

impl std::fmt::Display for Note {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.place {
            Some(Place { file, line }) => write!(f, "{file}:{line}: {}", self.text),
            None => f.write_str(&self.text),
        }
    }
}

pub struct Draft {
    /// The project's folder, absolute and free of links.
    pub root: PathBuf,
    pub tables: Table,
    pub notes: Vec<Note>,
}

impl Draft {
    pub fn new(root: PathBuf) -> Self {
        Self { root, tables: Table::new(), notes: Vec::new() }
    }

    pub fn project(&mut self) -> &mut Table {
        self.tables.at("project")
    }

    pub fn build(&mut self) -> &mut Table {
        self.tables.at("build")
    }

    pub fn package(&mut self, name: &str) -> &mut Table {
        self.tables.at("package").at(name)
    }

    pub fn name(&self) -> String {
        self.tables.get("project").and_then(|it| it.get("name")?.as_str()).unwrap_or_default().to_owned()
    }

    pub fn place(&self, file: &Path, line: usize) -> Place {
        Place { file: file.strip_prefix(&self.root).unwrap_or(file).display().to_string(), line }
    }

    pub fn note(&mut self, place: &Place, text: impl AsRef<str>) {
        self.notes.push(Note { place: Some(place.clone()), text: one_line(text.as_ref()) });
    }

    /// For what no line is to blame for.
    pub fn remark(&mut self, text: impl AsRef<str>) {
        self.notes.push(Note { place: None, text: one_line(text.as_ref()) });
    }

    /// Sets the project's name, and makes its package the first.
    pub fn set_name(&mut self, name: &str) -> String {
        let own = package_name(name);
        self.project().set("name", &*own);
        self.package(&own);
        own
    }

    /// Adds a tool that the build runs.
    pub fn need_program(&mut self, name: &str, program: &str) -> &mut Table {
        self.build().push("requires", name);
        self.tables.at("dependency").at(name).set("program", program);
        self.tables.at("dependency").at(name)
    }

    /// The template for a path of the installed system.
    pub fn destination(&self, path: &str) -> String {
        let mut path = resolve("", path);
        let multiarch = Arch::ALL.map(|arch| format!("/usr/lib/{}", arch.multiarch()));
        for other in multiarch.iter().map(String::as_str).chain(["/usr/lib/${DEB_HOST_MULTIARCH}"]) {
            if let Some(rest) = path.strip_prefix(other).filter(|it| it.is_empty() || it.starts_with('/')) {
                path = format!("/usr/lib64{rest}");
            }
        }
        let folders = Layout::folders(&self.name(), "/usr", "lib64", "");
        match folders.iter().find(|(_, folder)| path == *folder || pattern::is_below(folder, &path)) {
            Some((variable, folder)) => format!("{{{variable}}}{}", escape(&path[folder.len()..])),
            None => escape(&path),
        }
    }

    /// The same for a file that we place ourselves. systemd's folders are below /usr on every system.
    pub fn own_destination(&self, path: &str) -> String {
        let is_aliased = crate::setup::FOLDERS
            .iter()
            .any(|it| it.0.starts_with("/lib") && resolve("", path).starts_with(it.0));
        self.destination(&format!("{}/{path}", if is_aliased { "/usr" } else { "" }))
            + if path.ends_with('/') { "/" } else { "" }
    }

    /// Where `path` is in the project, given from `folder`.
    pub fn project_path(&self, folder: &Path, path: &str) -> Option<String> {
        let path = resolve(&folder.to_string_lossy(), path);
        let below = Path::new(&path).strip_prefix(&self.root).ok()?.to_str()?;
        ProjectPath::try_from(format!("./{below}")).ok().map(|it| it.0)
    }

    /// Adds a rule, or else a note of why it is not one.
    pub fn add_rule(&mut self, package: &str, place: &Place, rule: Table) {
        let paths = ["to", "installed", "folder", "ghost", "ghost_folder"]
            .into_iter()
            .filter_map(|key| rule.text(key));
        let wrong =
            paths.map(|it| Destination::try_from(it.trim_end_matches('/').to_owned())).find_map(Result::err);
        match wrong {
            Some(reason) => self.note(place, format!("this file is left out: {reason}")),
            None => self.package(package).push("files", rule),
        }
    }

    pub fn add_relation(&mut self, package: &str, place: &Place, field: &str, text: &str, when: &str) {
        match Alternatives::try_from(text.to_owned()) {
            Ok(_) => self.package(package).push(field, conditional(text.trim(), when)),
            Err(_) => self.note(
                place,
                format!("the relation `{}` is left out: a manifest cannot spell it", text.trim()),
            ),
        }
    }

    /// Makes the accounts that a script of one format makes known to both.
    pub fn add_accounts_of(&mut self, package: &str, script: &str) {
        for command in script.replace("\\\n", " ").split(['\n', ';', '|', '&', '>']) {
            let words = shlex::split(command.trim_end_matches(['1', '2'])).unwrap_or_default();
            let is_adding = |word: &String| ["useradd", "adduser"].contains(&pattern::split(word).1);
            let Some(start) = words.iter().position(is_adding).filter(|it| *it <= 1) else { continue };
            let (mut user, mut names, mut rest) = (Table::new(), Vec::new(), words[start + 1..].iter());
            while let Some(word) = rest.next() {
                let (option, value) = word.split_once('=').map_or((&**word, None), |it| (it.0, Some(it.1)));
                let field = match option {
                    "-d" | "--home" | "--home-dir" => "home",
                    "-c" | "--comment" | "--gecos" => "comment",
                    "-s" | "--shell" | "-g" | "--gid" | "--ingroup" | "-G" | "--groups" | "-u" | "--uid" => {
                        ""
                    }
                    _ if word.starts_with('-') => continue,
                    _ => {
                        names.push(word);
                        continue;
                    }
                };
                let value = value
                    .or_else(|| rest.next().map(String::as_str))
                    .filter(|it| it.len() > 1 && !it.contains('$'));
                user.set_some(
                    field,
                    value
                        .filter(|_| !field.is_empty())
                        .map(|it| if field == "home" { self.destination(it) } else { it.to_owned() }),
                );
            }
            if let [name] = names[..]
                && crate::manifest::AccountName::try_from(name.clone()).is_ok()
            {
                self.package(package).at("users").set(name, user);
            }
        }
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        if !self.notes.is_empty() {
            text += "# To look at, and then to delete:\n";
            text.extend(self.notes.iter().map(|note| format!("#   {note}\n")));
        }
        let section = |text: &mut String, heading: String, table: &Table| {
            *text += &format!("\n{heading}\n");
            write_fields(text, "", table);
        };
        for key in ["project", "build", "source", "patch", "switch", "dependency", "package"] {
            match self.tables.get(key) {
                Some(Value::Array(list)) => {
                    list.iter()
                        .filter_map(Value::as_table)
                        .for_each(|it| section(&mut text, format!("[[{key}]]"), it));
                }
                Some(Value::Table(table)) if table.is_empty() => {}
                Some(Value::Table(table)) if ["project", "build"].contains(&key) => {
                    section(&mut text, format!("[{key}]"), table)
                }
                Some(Value::Table(tables)) => {
                    for (name, table) in tables.iter().filter_map(|(name, it)| Some((name, it.as_table()?))) {
                        section(&mut text, format!("[{key}.{}]", spell_key(name)), table);
                    }
                }
                _ => {}
            }
        }
        text.trim_start().to_owned()
    }
}

fn one_line(text: &str) -> String {
    text.split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|it| !it.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}

/// Text in which no brace starts a variable.
pub fn escape(text: &str) -> String {
    let is_plain = crate::manifest::Template::try_from(text.to_owned())
        .is_ok_and(|it| it.variables().next().is_none() && it.render(str::to_owned, str::to_owned) == text);
    if is_plain { text.to_owned() } else { text.replace('{', "{{") }
}

/// A name that both formats take. The manifest's name for a Debian `-dev` package ends in `-devel`.
pub fn package_name(name: &str) -> String {
    let name = name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && !".+".contains(c), "-");
    let name = name.replace("--", "-");
    let name = name.trim_matches(['-', '.']);
    name.strip_suffix("-dev").map_or_else(|| name.to_owned(), |stem| format!("{stem}-devel"))
}

fn spell_key(key: &str) -> String {
    let is_bare = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
    if is_bare { key.to_owned() } else { Value::from(key).to_string() }
}

fn write_fields(text: &mut String, prefix: &str, table: &Table) {
    const FIRST: [&str; 8] =
        ["name", "version", "root", "when", "parent", "summary", "section", "description"];
    let mut fields: Vec<_> = table.iter().collect();
    fields.sort_by_key(|(key, _)| {
        (*key == "files", FIRST.iter().position(|it| it == key).unwrap_or(FIRST.len()))
    });
    for (key, value) in fields {
        let key = format!("{prefix}{}", spell_key(key));
        match value {
            Value::Table(inner)
                if prefix.is_empty() || prefix == "scripts." && !inner.contains_key("file") =>
            {
                write_fields(text, &format!("{key}."), inner);
            }
            Value::Array(list) if key.len() + spell(value).len() > 96 => {
                let lines: String = list.iter().map(|item| format!("    {},\n", spell(item))).collect();
                *text += &format!("{key} = [\n{lines}]\n");
            }
            _ => *text += &format!("{key} = {}\n", spell(value)),
        }
    }
}

fn spell(value: &Value) -> String {
    let field = |(key, value): (&String, &Value)| match value {
        Value::Integer(mode) if key == "mode" => format!("mode = {mode:#o}"),
        _ => format!("{} = {}", spell_key(key), spell(value)),
    };
    match value {
        Value::Table(table) if table.is_empty() => "{}".to_owned(),
        Value::Table(table) => format!("{{ {} }}", table.iter().map(field).collect::<Vec<_>>().join(", ")),
        Value::Array(list) => format!("[{}]", list.iter().map(spell).collect::<Vec<_>>().join(", ")),
        _ => value.to_string(),
    }
}
