//! A Spack recipe, with a variant for each switch and a conflict for each rule.

use std::fmt::Write;

use anyhow::Result;

use super::{Exported, cargo_path, header};
use crate::arguments::Argument;
use crate::manifest::{Condition, Fact, FileRule, Literal, Origin, Template};
use crate::outline::outlines;
use crate::plan::Plan;
use crate::switches::rules;
use crate::target::Arch;
use crate::version::{Comparison, Version};

/// A JSON string is a Python one too.
fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn f_string(template: &Template) -> String {
    let text =
        template.render(|it| it.replace('{', "{{").replace('}', "}}"), |name| format!("{{v['{name}']}}"));
    if template.variables().next().is_some() {
        format!("f{}", string(&text))
    } else {
        string(&template.render(str::to_owned, str::to_owned))
    }
}

/// Spack installs into a prefix, on any distribution.
fn known(fact: &Fact) -> Option<bool> {
    matches!(fact, Fact::Distro(_) | Fact::Format(_)).then_some(false)
}

struct Recipe<'a> {
    plan: &'a Plan<'a>,
    versions: Vec<&'a Version>,
    text: String,
}

pub fn files(plan: &Plan) -> Result<Vec<Exported>> {
    let manifest = plan.manifest;
    let mut versions: Vec<_> =
        manifest.sources.iter().map(|source| &source.version).chain([&plan.version]).collect();
    versions.sort_by(|a, b| b.cmp(a));
    versions.dedup();
    let mut recipe = Recipe { plan, versions, text: header() };
    recipe.identity()?;
    recipe.directives()?;
    recipe.arguments()?;
    recipe.install()?;
    let mut files = vec![Exported::new("spack/package.py", recipe.text)];
    for patch in &manifest.patches {
        let text = std::fs::read(manifest.project_file(&patch.file.0)?)?;
        files.push(Exported::new(format!("spack/{}", patch.file.file_name()), text));
    }
    Ok(files)
}

impl Recipe<'_> {
    /// Specs of which one is met exactly when the condition holds. A directive cannot look for a program.
    fn specs(&self, condition: &Condition) -> Vec<String> {
        let mut choices: Vec<Vec<&Literal>> = vec![Vec::new()];
        let Some(open) =
            condition.reduce(|fact| known(fact).or(matches!(fact, Fact::Program(_)).then_some(false)))
        else {
            return Vec::new();
        };
        for term in &open.terms {
            choices = choices
                .iter()
                .flat_map(|all| term.iter().map(move |it| [&all[..], &[it]].concat()))
                .collect();
        }
        let mut specs = Vec::new();
        for literals in choices {
            let (mut versions, mut arches, mut variants) =
                (self.versions.clone(), Arch::ALL.to_vec(), Vec::new());
            for Literal { fact, holds } in literals {
                match fact {
                    Fact::Version(comparison, bound) => {
                        versions.retain(|it| comparison.accepts((*it).cmp(bound)) == *holds)
                    }
                    Fact::Arch(arch) => arches.retain(|it| (it == arch) == *holds),
                    Fact::Switch(name) => variants.push(format!("{}{name}", if *holds { '+' } else { '~' })),
                    _ => {}
                }
            }
            if versions.is_empty() {
                continue;
            }
            if versions.len() < self.versions.len() {
                variants.insert(
                    0,
                    format!("@{}", versions.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")),
                );
            }
            let spec = variants.join(" ");
            if arches.len() == Arch::ALL.len() {
                specs.push(spec);
            } else {
                specs.extend(
                    arches.iter().map(|arch| format!("{spec} target={}:", arch.name()).trim().to_owned()),
                );
            }
        }
        specs
    }

    fn directive(&mut self, start: &str, when: &Condition) -> Result<()> {
        for spec in self.specs(when) {
            let when = if spec.is_empty() { String::new() } else { format!(", when={}", string(&spec)) };
            let line = format!("    {start}{when})\n");
            if !self.text.contains(&line) {
                self.text += &line;
            }
        }
        Ok(())
    }

    /// A statement of a method, under its condition.
    fn statement(&mut self, when: &Condition, statement: &str) -> Result<()> {
        let Some(open) = when.reduce(known) else { return Ok(()) };
        let test = open.render(" and ", " or ", |literal| match &literal.fact {
            Fact::Program(name) => {
                format!("{}which({})", if literal.holds { "" } else { "not " }, string(name))
            }
            _ => {
                let specs = self.specs(&Condition { terms: vec![vec![literal.clone()]], offset: 0 });
                let tests: Vec<_> =
                    specs.iter().map(|spec| format!("spec.satisfies({})", string(spec))).collect();
                if let [one] = &tests[..] { one.clone() } else { format!("any([{}])", tests.join(", ")) }
            }
        });
        let guard = if test.is_empty() { String::new() } else { format!("if {test}:\n            ") };
        Ok(writeln!(self.text, "        {guard}{statement}")?)
    }

    fn identity(&mut self) -> Result<()> {
        let (plan, manifest) = (self.plan, self.plan.manifest);
        let capital = |part: &str| part.get(..1).unwrap_or("").to_uppercase() + part.get(1..).unwrap_or("");
        let class: String = manifest.project.name.split(['-', '.', '+']).map(capital).collect();
        let class = if class.starts_with(|c: char| c.is_ascii_digit()) { format!("_{class}") } else { class };
        writeln!(
            self.text,
            "import glob\nimport os\n\nfrom spack.package import *\n\n\nclass {class}(Package):"
        )?;
        writeln!(self.text, "    {}\n", string(&plan.packages[0].description()))?;
        writeln!(self.text, "    homepage = {}", string(manifest.project.url.as_deref().unwrap_or("")))?;
        if plan.source().is_none() {
            writeln!(self.text, "    url = f\"file://{{os.getcwd()}}/{}.tar.gz\"", plan.source_folder())?;
            writeln!(self.text, "    manual_download = True")?;
        }
        writeln!(self.text)?;
        for version in &self.versions {
            let source = manifest.sources.iter().find(|source| source.version == **version);
            let origin = source.map(|source| {
                let sums = [("sha256", &source.sha256), ("md5", &source.md5)];
                let sums =
                    sums.iter().filter_map(|(kind, sum)| Some(format!(", {kind}=\"{}\"", sum.as_ref()?)));
                format!("{}, url={}", sums.collect::<String>(), string(&source.url))
            });
            writeln!(self.text, "    version(\"{version}\"{})", origin.unwrap_or_default())?;
        }
        Ok(writeln!(self.text)?)
    }

    fn directives(&mut self) -> Result<()> {
        let (plan, manifest) = (self.plan, self.plan.manifest);
        for (name, switch) in &manifest.switches {
            let default = if plan.switches[&**name].on { "True" } else { "False" };
            let help = string(switch.help.as_deref().unwrap_or(name));
            writeln!(self.text, "    variant(\"{name}\", default={default}, description={help})")?;
        }
        for (rule, text) in rules::conditions(manifest) {
            let broken = rule.terms.concat().into_iter().map(|it| vec![Literal { holds: !it.holds, ..it }]);
            for spec in self.specs(&Condition { terms: broken.collect(), offset: 0 }) {
                writeln!(self.text, "    conflicts({}, msg={})", string(&spec), string(&text))?;
            }
        }
        writeln!(self.text)?;
        if manifest.build.cargo {
            writeln!(self.text, "    depends_on(\"rust\", type=\"build\")")?;
        }
        for (name, when, _) in plan.all_build_requires() {
            if let Some(package) = &manifest.dependencies[name].spack {
                self.directive(&format!("depends_on(\"{package}\""), &when)?;
            }
        }
        for package in manifest.packages.values() {
            for item in &package.provides {
                let relation = &item.value.0[0];
                let range = match &relation.bound {
                    None => String::new(),
                    Some((Comparison::Less | Comparison::LessOrEqual, version)) => format!("@:{version}"),
                    Some((Comparison::Equal, version)) => format!("@{version}"),
                    Some((_, version)) => format!("@{version}:"),
                };
                let range = range.replace("{version}", &plan.version.to_string());
                if !relation.name.contains(['(', '/']) {
                    self.directive(
                        &format!("provides(\"{}{range}\"", relation.name),
                        &package.when.and(&item.when),
                    )?;
                }
            }
        }
        manifest
            .patches
            .iter()
            .try_for_each(|it| self.directive(&format!("patch({}", string(it.file.file_name())), &it.when))
    }

    fn arguments(&mut self) -> Result<()> {
        write!(
            self.text,
            include_str!("spack_methods.py.in"),
            profile = self.plan.manifest.build.profile_folder()
        )?;
        for argument in &self.plan.arguments {
            match argument {
                Argument::Word(when, word) => {
                    self.statement(when, &format!("args.append({})", f_string(word)))?
                }
                Argument::Joined { prefix, separator, members } => {
                    let members =
                        members.iter().map(|(switch, value)| format!("(\"+{switch}\", {})", string(value)));
                    writeln!(self.text, "        members = [{}]", members.collect::<Vec<_>>().join(", "))?;
                    writeln!(
                        self.text,
                        "        values = [value for on, value in members if spec.satisfies(on)]"
                    )?;
                    let (prefix, separator) = (string(prefix), string(separator));
                    writeln!(
                        self.text,
                        "        if values:\n            args.append({prefix} + {separator}.join(values))"
                    )?;
                }
            }
        }
        Ok(writeln!(self.text, "        return args")?)
    }

    fn install(&mut self) -> Result<()> {
        let (plan, build, always) = (self.plan, &self.plan.manifest.build, &Condition::default());
        writeln!(
            self.text,
            "\n    def install(self, spec, prefix):\n        v = self.variables(spec, prefix)"
        )?;
        self.statement(always, "args = self.build_args(spec, v)")?;
        for it in &build.env {
            self.statement(
                &it.when,
                &format!("os.environ.update([{}.split(\"=\", 1)])", f_string(&it.value)),
            )?;
        }
        if build.cargo {
            let flags = format!("\"build\", \"--profile={}\", \"--target-dir=target\"", build.profile());
            self.statement(always, &format!("Executable(\"cargo\")({flags}, *args)"))?;
        }
        for command in &build.commands {
            let word = |word: &Template| if word.is_args() { "*args".to_owned() } else { f_string(word) };
            let words: Vec<_> = command.get_ref().iter().map(word).collect();
            self.statement(always, &format!("Executable({})({})", words[0], words[1..].join(", ")))?;
        }
        for package in outlines(plan, known) {
            for rule in package.rules.iter().filter(|it| !it.file.is_implied) {
                let when = package.when.and(&rule.when);
                self.place(&rule.file).iter().try_for_each(|statement| self.statement(&when, statement))?;
            }
        }
        Ok(())
    }

    fn place(&self, rule: &FileRule) -> Vec<String> {
        let to = f_string(&rule.to);
        let put = |pattern: String| {
            format!("self.put({pattern}, {to}, into={})", if rule.is_into { "True" } else { "False" })
        };
        let mut statements = vec![match &rule.origin {
            Origin::Cargo(name) => match name.strip_prefix("out/") {
                Some(pattern) => {
                    put(format!("v[\"artifacts\"] + {}", string(&format!("/build/*/out/{pattern}"))))
                }
                None => put(format!("glob.glob({})[0]", string(&cargo_path(self.plan.manifest, name)))),
            },
            Origin::Project(from) => put(string(from)),
            Origin::Installed(pattern) if rule.moves() => put(f_string(pattern)),
            Origin::Template(from) => format!("self.write(self.fill({}, v), {to})", string(from)),
            Origin::Text(text) => format!("self.write({}, {to})", f_string(text)),
            Origin::Link(target) => format!("os.symlink({}, self.ready({to}))", f_string(target)),
            Origin::Folder => format!("mkdirp({to})"),
            Origin::Installed(_) | Origin::Ghost { .. } => return Vec::new(),
        }];
        statements.extend(
            rule.attributes.mode.filter(|_| !rule.is_into).map(|mode| format!("os.chmod({to}, {mode:#o})")),
        );
        statements
    }
}
