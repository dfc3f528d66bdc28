//! Our headers, exports and conformance suite, held against the C original of the same API level.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use testkit::{Run, Tree, compile, scratch};
use ucx_capi_generate::{Api, Item, Kind, declarator, includes, prototype};
use ucx_system_tests::{conda, conformance, exports, passes, source, two_sides};

fn original() -> Tree {
    Tree::at(conda("ucx=1.22.0"))
}

fn system_include(tree: &Tree) -> String {
    format!("-isystem{}/include", tree.root().display())
}

/// The words of some headers, and of those that they include.
fn words(tree: &Tree, includes: &str) -> BTreeSet<String> {
    let folder = scratch();
    let file = folder.path().join("words.c");
    fs::write(&file, includes).unwrap();
    let code = Command::new("cc").args(["-E", "-dD", "-P", &system_include(tree)]).arg(file).succeed();
    code.split(|character: char| !character.is_alphanumeric() && character != '_').map(String::from).collect()
}

/// A record's type in C. One that the original leaves nameless is reached through a record that holds it.
fn spelling(api: &Api, their_words: &BTreeSet<String>, name: &str, keyword: &str) -> String {
    if their_words.contains(name) {
        return if name.ends_with("_t") { name.into() } else { format!("{keyword} {name}") };
    }
    let through = |holder: &Item| {
        let Kind::Record { keyword, fields } = &holder.kind else { return None };
        let is_one =
            |rust| declarator(api, rust, "").unwrap().trim_end().split(' ').next_back() == Some(name);
        let field = fields.iter().find(|field| is_one(&field.value))?;
        Some(format!(
            "__typeof__((({} *)0)->{})",
            spelling(api, their_words, &holder.name, keyword),
            field.name
        ))
    };
    api.0.iter().find_map(through).unwrap_or_else(|| panic!("the original has no {name}"))
}

/// A C expression for every size, alignment, offset and constant that we define.
fn facts(api: &Api) -> Vec<String> {
    let their_words = words(&original(), &includes().unwrap());
    let mut facts = Vec::new();
    for item in &api.0 {
        let name = item.name.as_str();
        let layout = |of: &str| [format!("sizeof({of})"), format!("_Alignof({of})")];
        match &item.kind {
            Kind::Constant(_) => facts.push(name.into()),
            Kind::Enum { typedef, values, .. } => {
                facts.extend(values.iter().map(|value| value.name.clone()));
                facts.extend(typedef.then(|| layout(name)).into_iter().flatten());
            }
            Kind::Record { keyword, fields } => {
                let record = spelling(api, &their_words, name, keyword);
                facts.extend(layout(&record));
                for field in fields {
                    facts.push(format!("offsetof({record}, {})", field.name));
                    facts.push(format!("sizeof((({record} *)0)->{})", field.name));
                }
            }
            _ => {}
        }
    }
    facts
}

#[test]
fn every_layout_and_constant_is_the_same() {
    let facts = facts(&Api::read().unwrap());
    assert!(facts.len() > 600, "only {} facts", facts.len());
    let prints: String =
        facts.iter().map(|fact| format!("printf(\"{fact} = %lld\\n\", (long long){fact});\n")).collect();
    let folder = scratch();
    let file = folder.path().join("facts.c");
    fs::write(&file, format!("{}int main(void) {{\n{prints}}}\n", includes().unwrap())).unwrap();
    let [ours, theirs] = [("our-facts", Tree::staged()), ("their-facts", original())]
        .map(|(name, tree)| Command::new(compile("cc", name, &[&file], &[&system_include(&tree)])).succeed());
    let differences: Vec<_> =
        ours.lines().zip(theirs.lines()).filter(|(ours, theirs)| ours != theirs).collect();
    assert_eq!(differences, []);
}

/// C accepts a second declaration only if it agrees with the first.
#[test]
fn every_prototype_typedef_and_tag_agrees() {
    let api = Api::read().unwrap();
    let mut again = includes().unwrap();
    for item in &api.0 {
        let name = &item.name;
        let declaration = match (&item.kind, &item.tag) {
            (Kind::Function(signature), _) if !item.file.starts_with("capi/services") => {
                prototype(&api, signature).unwrap()
            }
            (Kind::Alias(rust), _) => format!("typedef {}", declarator(&api, rust, name).unwrap()),
            (Kind::Record { keyword, .. }, Some(tag)) => format!("typedef {keyword} {tag} {name}"),
            (Kind::Enum { .. }, Some(tag)) => format!("typedef enum {tag} {name}"),
            _ => continue,
        };
        again += &format!("{declaration};\n");
    }
    let folder = scratch();
    let file = folder.path().join("again.c");
    fs::write(&file, again).unwrap();
    Command::new("cc").args(["-fsyntax-only", &system_include(&original())]).arg(file).succeed();
}

/// The UCP names that a program gets from `ucp.h`.
fn names(tree: &Tree) -> BTreeSet<String> {
    let is_name = |word: &String| word.to_lowercase().starts_with("ucp_") && !word.ends_with("_H_");
    words(tree, "#include <ucp/api/ucp.h>").into_iter().filter(is_name).collect()
}

#[test]
fn no_name_is_missing() {
    let (ours, theirs) = (Tree::staged(), original());
    assert_eq!(&names(&theirs) - &names(&ours), BTreeSet::new());
    let library = Path::new("libucp.so.0");
    let public = &exports(&theirs.lib().join(library)) & &names(&theirs);
    assert!(public.len() > 100, "only {} public functions", public.len());
    assert_eq!(&public - &exports(&ours.lib().join(library)), BTreeSet::new());
}

#[test]
fn its_macros_pass_the_test_of_ours() {
    let tree = original();
    let flags = [
        &system_include(&tree),
        &format!("-L{}", tree.lib().display()),
        "-lucs",
        "-Wl,--allow-shlib-undefined",
    ];
    tree.command(compile("cc", "their-macros", &[source("macros.c")], &flags)).succeed();
}

#[test]
fn it_passes_the_suite_in_one_worker() {
    passes(conformance(&original(), "self").args(["--common", "--loopback"]));
}

#[test]
fn it_passes_the_suite_over_tcp() {
    passes(conformance(&original(), "tcp,self").arg("--common"));
}

/// On shared memory alone it neither takes clients nor notices a failure.
#[test]
fn it_passes_the_suite_over_shared_memory() {
    for transports in ["sm,self", "mm,self"] {
        let mut suite = conformance(&original(), transports);
        passes(suite.env("UCX_MM_ERROR_HANDLING", "y").args([
            "--common",
            "--skip=listener_*",
            "--skip=failure_*",
        ]));
    }
}

#[test]
fn its_address_is_refused_in_so_many_words() {
    let [ours, theirs] = [Tree::staged(), original()].map(|tree| {
        let mut suite = conformance(&tree, "tcp");
        suite.arg("tag_expected");
        suite
    });
    let (_meeting_place, [mut ours, mut theirs]) = two_sides(ours, theirs);
    let _peer = theirs.start();
    let ours = ours.finish().failure();
    assert!(ours.stdout.contains("ucp_ep_create") && ours.stderr.contains("C implementation"), "{ours}");
}
