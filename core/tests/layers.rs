//! The core's files import one way. An import is a `use` or a path outside `#[cfg(test)]` items, and leads to the
//! file that defines what it names. A `mod` line or a re-export is none.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, UseTree, Visibility};

/// Each top-level module imports only those before it.
const LAYERS: &str = "prefetch host topology mapping headroom tuner config logging profile wire memory plugins vfs \
                      request iface context endpoint proto worker raw api";

/// A path, as its segments.
type Name = Vec<String>;
type Graph<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

#[derive(Default)]
struct Module {
    file: String,
    defined: BTreeSet<String>,
    /// What its `use` items have brought in, by the name that each has here.
    bound: BTreeMap<String, Name>,
    globs: Vec<Name>,
    imports: Vec<Name>,
    /// The types of its inherent `impl` blocks.
    extended: Vec<Name>,
}

#[derive(Clone)]
enum Target<'a> {
    Module(Name),
    Item { file: &'a str },
}

/// The modules under a `src` folder, by their paths.
struct Crate(BTreeMap<Name, Module>);

fn joined(path: &[String], last: impl ToString) -> Name {
    [path, &[last.to_string()]].concat()
}

/// Each name that a `use` binds, or `*`, with its path.
fn flatten(tree: &UseTree, prefix: &[String]) -> Vec<(String, Name)> {
    let full = |last: &syn::Ident| if last == "self" { prefix.to_vec() } else { joined(prefix, last) };
    match tree {
        UseTree::Path(path) => flatten(&path.tree, &joined(prefix, &path.ident)),
        UseTree::Group(group) => group.items.iter().flat_map(|tree| flatten(tree, prefix)).collect(),
        UseTree::Name(leaf) => vec![(full(&leaf.ident).pop().unwrap(), full(&leaf.ident))],
        UseTree::Rename(leaf) => vec![(leaf.rename.to_string(), full(&leaf.ident))],
        UseTree::Glob(_) => vec![("*".into(), prefix.to_vec())],
    }
}

/// Reads tokens and not syntax, to see into macros too.
fn collect_paths(tokens: TokenStream, prefix: &[String], paths: &mut Vec<Name>) {
    let (mut path, mut marks) = (Name::new(), String::new());
    for token in tokens {
        let continues = marks == "::";
        match &token {
            TokenTree::Punct(mark) => {
                marks.push(mark.as_char());
                continue;
            }
            TokenTree::Ident(word) if continues && !path.is_empty() => path.push(word.to_string()),
            // A field, a method, or an item of a type with arguments.
            TokenTree::Ident(_) if marks == "." || marks.ends_with("::") => {
                paths.push(std::mem::take(&mut path))
            }
            TokenTree::Ident(word) => paths.push(std::mem::replace(&mut path, joined(prefix, word))),
            TokenTree::Group(group) if continues && group.delimiter() == Delimiter::Brace => {
                collect_paths(group.stream(), &std::mem::take(&mut path), paths);
            }
            TokenTree::Group(group) => {
                paths.push(std::mem::take(&mut path));
                collect_paths(group.stream(), &[], paths);
            }
            TokenTree::Literal(_) => {}
        }
        marks.clear();
    }
    paths.push(path);
}

fn is_for_tests(item: &impl ToTokens) -> bool {
    let attributes = |input: syn::parse::ParseStream<'_>| {
        syn::Attribute::parse_outer(input).inspect(|_| drop(input.parse::<TokenStream>()))
    };
    let attributes = syn::parse::Parser::parse2(attributes, item.to_token_stream()).unwrap();
    attributes.iter().any(|attribute| attribute.meta.to_token_stream().to_string() == "cfg (test)")
}

fn defined_name(item: &Item) -> Option<&syn::Ident> {
    Some(match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        Item::Union(item) => &item.ident,
        _ => return None,
    })
}

impl Crate {
    fn read(root: &Path) -> Self {
        let mut this = Self(BTreeMap::new());
        this.read_file(root, Name::new(), "lib.rs".into());
        this
    }

    fn read_file(&mut self, root: &Path, path: Name, file: String) {
        let text = fs::read_to_string(root.join(&file)).unwrap_or_else(|error| panic!("{file}: {error}"));
        let syntax = syn::parse_file(&text).unwrap_or_else(|error| panic!("{file}: {error}"));
        self.add(root, path, file, syntax.items);
    }

    fn add(&mut self, root: &Path, path: Name, file: String, items: Vec<Item>) {
        let mut module = Module { file, ..Module::default() };
        for item in items.into_iter().filter(|item| !is_for_tests(item)) {
            match item {
                Item::Mod(child) => {
                    let path = joined(&path, &child.ident);
                    let stem = path.join("/");
                    match child.content {
                        Some((_, items)) => self.add(root, path, module.file.clone(), items),
                        None if root.join(&stem).join("mod.rs").exists() => {
                            self.read_file(root, path, stem + "/mod.rs")
                        }
                        None => self.read_file(root, path, stem + ".rs"),
                    }
                }
                Item::Use(item) => {
                    for (name, source) in flatten(&item.tree, &[]) {
                        if matches!(item.vis, Visibility::Inherited) {
                            module.imports.push(if name == "*" {
                                joined(&source, "*")
                            } else {
                                source.clone()
                            });
                        }
                        if name == "*" {
                            module.globs.push(source);
                        } else {
                            module.bound.insert(name, source);
                        }
                    }
                }
                Item::Impl(mut block) => {
                    if let (None, syn::Type::Path(own)) = (&block.trait_, &*block.self_ty) {
                        module
                            .extended
                            .push(own.path.segments.iter().map(|part| part.ident.to_string()).collect());
                    }
                    block.items.retain(|item| !is_for_tests(item));
                    collect_paths(block.to_token_stream(), &[], &mut module.imports);
                }
                item => {
                    module.defined.extend(defined_name(&item).map(ToString::to_string));
                    collect_paths(item.to_token_stream(), &[], &mut module.imports);
                }
            }
        }
        self.0.insert(path, module);
    }

    /// What a path means in a module. `None` for another crate's item, or a local name.
    fn resolve(&self, from: &[String], path: &[String], depth: usize) -> Option<Target<'_>> {
        let mut here = from.to_vec();
        for (index, segment) in path.iter().enumerate() {
            let (module, child) = (&self.0[&here], joined(&here, segment));
            // Globs may lead back to where they began.
            let follow = |path: &[String]| self.resolve(&here, path, depth.checked_sub(1)?);
            let is_last = index + 1 == path.len();
            let item = Target::Item { file: &module.file };
            let target = match segment.as_str() {
                "crate" => Target::Module(Name::new()),
                "self" => Target::Module(here.clone()),
                "super" => Target::Module(here.split_last()?.1.to_vec()),
                _ if !is_last && self.0.contains_key(&child) => Target::Module(child),
                _ if module.defined.contains(segment) => item,
                _ if let Some(source) = module.bound.get(segment) => follow(source)?,
                _ if self.0.contains_key(&child) => Target::Module(child),
                _ => {
                    let offers = |glob: &&Name| match follow(glob) {
                        Some(Target::Module(source)) => {
                            let Module { defined, bound, .. } = &self.0[&source];
                            defined.contains(segment) || bound.contains_key(segment)
                        }
                        _ => false,
                    };
                    match module.globs.iter().filter(|glob| glob[0] != *segment).find(offers) {
                        Some(glob) => follow(&joined(glob, segment))?,
                        // A macro has defined it.
                        None if index > 0 => item,
                        None => return None,
                    }
                }
            };
            let Target::Module(next) = target else { return Some(target) };
            here = next;
        }
        Some(Target::Module(here))
    }

    /// Each pair of a file and another that defines one of the `names` in it, with one such name.
    fn links(&self, names: impl Fn(&Module) -> &[Name]) -> BTreeMap<(&str, &str), String> {
        let mut links = BTreeMap::new();
        for (path, module) in &self.0 {
            for name in names(module) {
                if let Some(Target::Item { file }) = self.resolve(path, name, 16)
                    && file != module.file
                {
                    links.entry((module.file.as_str(), file)).or_insert_with(|| name.join("::"));
                }
            }
        }
        links
    }
}

/// The top-level module of a file.
fn layer(file: &str) -> &str {
    file.split(['/', '.']).next().unwrap()
}

/// The shortest circle through each node that is on one, each circle once.
fn circles<'a>(edges: impl Iterator<Item = (&'a str, &'a str)>) -> BTreeSet<Vec<&'a str>> {
    let mut graph = Graph::new();
    edges
        .filter(|(from, to)| from != to)
        .for_each(|(from, to)| _ = graph.entry(from).or_default().insert(to));
    let shortest = |&start: &&'a str| {
        let (mut walks, mut seen) = (VecDeque::from([vec![start]]), BTreeSet::new());
        while let Some(mut walk) = walks.pop_front() {
            let next = graph.get(walk[walk.len() - 1]).into_iter().flatten();
            if next.clone().any(|&node| node == start) {
                let first = (0..walk.len()).min_by_key(|&index| walk[index])?;
                walk.rotate_left(first);
                return Some(walk);
            }
            walks.extend(next.filter(|&&node| seen.insert(node)).map(|&node| [&walk[..], &[node]].concat()));
        }
        None
    };
    graph.keys().filter_map(shortest).collect()
}

fn faults(root: &Path, layers: &str) -> Vec<String> {
    let code = Crate::read(root);
    let imports = code.links(|module| &module.imports);

    let mut faults = Vec::new();
    for circle in circles(imports.keys().copied()) {
        let steps = circle.iter().zip(circle.iter().cycle().skip(1));
        let steps: String =
            steps.map(|(&from, &to)| format!(" -[{}]-> {to}", imports[&(from, to)])).collect();
        faults.push(format!("files in a circle: {}{steps}", circle[0]));
    }
    for circle in circles(imports.keys().map(|(from, to)| (layer(from), layer(to)))) {
        faults.push(format!("modules in a circle: {} -> {}", circle.join(" -> "), circle[0]));
    }
    let rank = |file| layers.split_whitespace().position(|name| name == layer(file));
    for path in code.0.keys().filter(|path| path.len() == 1 && rank(&path[0]).is_none()) {
        faults.push(format!("{} has no place in LAYERS", path[0]));
    }
    for ((from, to), name) in &imports {
        if rank(to).is_none_or(|to| rank(from).is_some_and(|from| from < to)) {
            faults.push(format!("{from} imports {name} from {to}, which is not below it"));
        }
    }
    // A call of a method names no file, so this would hide an import.
    for ((from, to), name) in code.links(|module| &module.extended) {
        if layer(from) != layer(to) {
            faults.push(format!("{from} adds methods to {name} of {to}"));
        }
    }
    faults
}

#[test]
fn the_core_imports_one_way() {
    let faults = faults(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), LAYERS);
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}

/// The faults of a small crate with none of its own, after `planted` is added to its lowest file.
fn faults_with(planted: &str) -> Vec<String> {
    let root = tempfile::tempdir().unwrap();
    for (file, text) in [
        ("lib.rs", "mod low; mod high; pub use high::*;"),
        ("low/mod.rs", "mod a; mod b; pub use self::{a::A, b::B as Renamed};"),
        ("low/a.rs", &format!("pub struct A; #[cfg(test)] mod tests {{ use crate::High; }} {planted}")),
        ("low/b.rs", "use super::A; pub struct B(A);"),
        ("high.rs", "pub struct High(crate::low::Renamed);"),
    ] {
        fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
        fs::write(root.path().join(file), text).unwrap();
    }
    faults(root.path(), "low high")
}

#[test]
fn a_planted_circle_is_found_however_it_is_written() {
    assert_eq!(faults_with("pub use super::Renamed;"), [""; 0]);
    for (planted, name) in [
        ("use super::b::B;", "super::b::B"),
        ("use crate::low::{self, Renamed as _};", "crate::low::Renamed"),
        ("use super::b; fn f(_: &b::B) {}", "b::B"),
        ("use super::b::*;", "super::b::*"),
        ("pub use super::Renamed; fn f(_: Vec<Renamed>) {}", "Renamed"),
        ("fn f() { use super::{b::{B}}; }", "super::b::B"),
        ("impl A { fn f() { assert!(self::super::Renamed::OK); } }", "self::super::Renamed::OK"),
    ] {
        let circle = format!("files in a circle: low/a.rs -[{name}]-> low/b.rs -[super::A]-> low/a.rs");
        assert_eq!(faults_with(planted), [circle], "{planted}");
    }
}

#[test]
fn a_planted_import_from_above_is_found() {
    let expected = [
        "files in a circle: high.rs -[crate::low::Renamed]-> low/b.rs -[super::A]-> low/a.rs -[crate::High]-> high.rs",
        "modules in a circle: high -> low -> high",
        "low/a.rs imports crate::High from high.rs, which is not below it",
        "low/a.rs adds methods to crate::High of high.rs",
    ];
    assert_eq!(faults_with("impl crate::High {}"), expected);
}
