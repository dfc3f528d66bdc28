//! `%prep`, `%build` and `%install` as the manifest's commands: plain lines as they are, and others in a shell.

use super::macros::{CLOSE, OPEN, variable};
use super::reader::{Line, Piece, Section};
use super::template;
use crate::import::draft::{Draft, Fill, conditional};
use crate::manifest::Condition;

const SHELL_WORDS: [&str; 14] = [
    "cd", "export", "if", "for", "while", "case", "set", "unset", "pushd", "popd", "source", ".", "umask",
    "exit",
];

/// A command with the lines that continue it.
struct Statement {
    when: Condition,
    pieces: Vec<Piece>,
}

impl Statement {
    fn fixed_text(&self) -> String {
        self.pieces.iter().map(|piece| if let [(_, text)] = &piece[..] { &**text } else { " " }).collect()
    }

    fn varies(&self) -> bool {
        self.pieces.iter().any(|piece| piece.len() > 1)
    }
}

/// The words of text that needs no shell.
fn plain_words(text: &str) -> Option<Vec<String>> {
    let needs_shell =
        text.contains(['|', '&', ';', '<', '>', '(', ')', '$', '`', '*', '?', '[', '~', '{', '\n']);
    shlex::split(text).filter(|_| !needs_shell)
}

fn statements(section: &Section) -> Vec<Statement> {
    let (mut list, mut goes_on) = (Vec::<Statement>::new(), false);
    let is_unpacking = |line: &Line| {
        ["%setup", "%autosetup", "%patch", "%autopatch"].iter().any(|it| line.raw.trim().starts_with(it))
    };
    for line in section.lines.iter().filter(|line| !is_unpacking(line)) {
        let mut pieces = line.pieces.clone();
        for (_, text) in pieces.iter_mut().flatten() {
            for (name, value) in [
                ("RPM_BUILD_ROOT", variable("destdir")),
                ("RPM_OPT_FLAGS", "$CFLAGS".into()),
                ("RPM_LD_FLAGS", "$LDFLAGS".into()),
            ] {
                *text = text.replace(&format!("${{{name}}}"), &value).replace(&format!("${name}"), &value);
            }
        }
        let continues = pieces.pop_if(|piece| piece[0].1 == " \\").is_some();
        match list.last_mut().filter(|_| goes_on) {
            Some(last) => {
                // Under an `%if` of its own, the line is there or not.
                let own = super::logic::beyond(&line.when, &last.when);
                pieces.retain(|piece| piece.iter().any(|it| !it.1.trim().is_empty()) || piece[0].1 == " ");
                last.pieces.push(vec![(Condition::default(), " ".into())]);
                last.pieces.extend(pieces.into_iter().map(|piece| {
                    let is_gap = own.terms.is_empty() || piece.iter().all(|it| it.1.trim().is_empty());
                    let texts = piece.into_iter().map(|(when, text)| (own.and(&when), text));
                    texts.chain((!is_gap).then(|| (Condition::constant(false), String::new()))).collect()
                }));
            }
            None => list.push(Statement { when: line.when.clone(), pieces }),
        }
        goes_on = continues;
    }
    // The folder to install into starts empty, and a spec's care for it would remove it.
    let clears = |text: &str| {
        text.contains("rm -")
            && text.trim_end_matches(['/', '"', '*', ' ', ';']).ends_with(&variable("destdir"))
    };
    list.retain(|it| {
        !clears(&it.fixed_text())
            && (it.varies()
                || !it.fixed_text().trim().is_empty()
                || section.lines.iter().any(|it| it.raw.contains("<<")))
    });
    list
}

pub struct Commands<'a> {
    pub draft: &'a mut Draft,
    /// The conditions for which the scripts have a variable.
    pub flags: Vec<String>,
    pub has_args: bool,
}

impl Commands<'_> {
    pub fn add(&mut self, section: &Section) {
        let mut list = statements(section);
        let takes_args = list.iter_mut().position(|statement| self.take_args(statement));
        let words = |it: &Statement| {
            let words = plain_words(&it.fixed_text()).filter(|_| !it.varies() && it.when.terms.is_empty())?;
            let first = words.first().filter(|it| !SHELL_WORDS.contains(&&***it))?;
            Some(
                first
                    .contains('=')
                    .then(|| "env".to_owned())
                    .into_iter()
                    .chain(words.iter().map(|it| template(it)))
                    .collect::<Vec<_>>(),
            )
        };
        if let Some(commands) = list.iter().map(words).collect::<Option<Vec<_>>>() {
            return commands.into_iter().for_each(|command| self.draft.build().push("commands", command));
        }
        let script: String = list.iter().map(|statement| self.spell(statement)).collect();
        let mut command = Vec::new();
        if script.contains("RPM_BUILD_ROOT") {
            command.extend(["env", "RPM_BUILD_ROOT={destdir}"].map(str::to_owned));
        }
        command.extend(["bash".to_owned(), "-ec".to_owned(), template(&script)]);
        command.extend(["bash", "{args}"].map(str::to_owned).into_iter().filter(|_| takes_args.is_some()));
        self.draft.build().push("commands", command);
    }

    /// Makes the manifest's arguments of the end of the first command whose words depend on switches.
    fn take_args(&mut self, statement: &mut Statement) -> bool {
        let Some(start) =
            statement.pieces.iter().position(|piece| piece.len() > 1).filter(|it| !self.has_args && *it > 0)
        else {
            return false;
        };
        let mut args = Vec::new();
        for (when, text) in statement.pieces[start..].iter().flatten() {
            let Some(words) = plain_words(text) else { return false };
            args.extend(words.iter().map(|word| conditional(template(word), &when.written())));
        }
        args.into_iter().for_each(|arg| self.draft.build().push("args", arg));
        statement.pieces.truncate(start);
        statement.pieces.push(vec![(Condition::default(), format!(" {}", variable("args")))]);
        self.has_args = true;
        true
    }

    /// The name of a variable that is set where `when` holds.
    fn flag(&mut self, when: &Condition) -> String {
        let when = when.written();
        let number = self.flags.iter().position(|it| *it == when).unwrap_or(self.flags.len());
        let name = format!("WHEN_{}", number + 1);
        if number == self.flags.len() {
            self.draft.build().push("env", conditional(format!("{name}=1"), &when));
            self.flags.push(when);
        }
        name
    }

    fn spell(&mut self, statement: &Statement) -> String {
        let mut text = String::new();
        for piece in &statement.pieces {
            for (when, part) in piece.iter().filter(|it| !it.1.is_empty()) {
                text += &if piece.len() == 1 {
                    part.clone()
                } else {
                    format!("${{{}:+{part}}}", self.flag(when))
                };
            }
        }
        let text = with_shell_variables(text.trim_end());
        if statement.when.terms.is_empty() {
            return text + "\n";
        }
        // A line that opens or closes one of the shell's own blocks cannot stand in another.
        let first = text.split_whitespace().next().unwrap_or_default();
        let opens = text.ends_with("then")
            || text.ends_with(" do")
            || ["do", "then", "if", "for"].contains(&first)
                && !text.ends_with("fi")
                && !text.ends_with("done");
        let test = format!("[ -z \"${}\" ] ||", self.flag(&statement.when));
        match () {
            () if ["fi", "done", "else", "elif", "esac", "do", "then"].contains(&first) => text + "\n",
            () if opens => format!("{test} {text}\n"),
            () => format!("{test} {{ {}; }}\n", text.trim().trim_end_matches(';')),
        }
    }
}

/// Spells the folder to install into and the arguments for the shell, whatever quotes they stand in.
fn with_shell_variables(text: &str) -> String {
    let (mut output, mut quote) = (String::new(), None);
    for (number, part) in text.split([OPEN, CLOSE]).enumerate() {
        match (number % 2, part, quote) {
            (1, "args", _) => output += "\"$@\"",
            (1, "destdir", None) => output += "\"$RPM_BUILD_ROOT\"",
            (1, "destdir", Some('"')) => output += "${RPM_BUILD_ROOT}",
            (1, "destdir", _) => output += "'\"$RPM_BUILD_ROOT\"'",
            (1, name, _) => output += &variable(name),
            _ => {
                for c in part.chars().filter(|c| ['"', '\''].contains(c)) {
                    quote = if quote == Some(c) { None } else { quote.or(Some(c)) };
                }
                output += part;
            }
        }
    }
    output
}
