//! Our headers, exports and conformance suite, held against the C original of the same API level.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use testkit::{Run, Tree, compile, scratch};
use ucx_capi_generate::{Api, Kind, declarator, includes, prototype};
use ucx_system_tests::{conda, conformance, exports, passes, source, two_sides};

/// The original's unions have no names, so their members are reached through the struct.
const UNIONS: [(&str, &str); 2] =
    [("ucp_request_callback_t", "cb"), ("ucp_request_recv_info_t", "recv_info")];

fn original() -> Tree {
    Tree::at(conda("ucx=1.22.0"))
}

fn system_include(tree: &Tree) -> String {
    format!("-isystem{}/include", tree.root().display())
}

/// A C expression for every size, alignment, offset and constant that we define.
fn facts(api: &Api) -> Vec<String> {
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
                let spelled = if name.ends_with("_t") { name.into() } else { format!("{keyword} {name}") };
                let (record, path) = match UNIONS.iter().find(|(union, _)| *union == name) {
                    Some((_, member)) => ("ucp_request_param_t", format!("{member}.")),
                    None => (spelled.as_str(), String::new()),
                };
                facts.extend(layout(record));
                for field in fields {
                    facts.push(format!("offsetof({record}, {path}{})", field.name));
                    facts.push(format!("sizeof((({record} *)0)->{path}{})", field.name));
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
            (Kind::Function(signature), _) if name.starts_with("ucp_") || name.starts_with("ucm_") => {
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
    let header = tree.root().join("include/ucp/api/ucp.h");
    let code = Command::new("cc").args(["-E", "-dD", "-P", &system_include(tree)]).arg(header).succeed();
    let words = code.split(|character: char| !character.is_alphanumeric() && character != '_');
    let is_name = |word: &&str| word.to_lowercase().starts_with("ucp_") && !word.ends_with("_H_");
    words.filter(is_name).map(String::from).collect()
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
fn a_program_built_for_its_uct_lists_our_devices() {
    let tree = Tree::staged();
    let flags = [&system_include(&original()), &format!("-L{}", tree.lib().display()), "-luct"];
    let program = compile("cc", "uct-devices", &[source("uct_devices.c")], &flags);
    let devices = tree.command(program).env("UCX_TLS", "self,posix,tcp").succeed();
    let devices: BTreeSet<&str> = devices.lines().collect();
    assert_eq!(devices, ["posix/memory host", "self/memory self", "tcp/lo network"].into());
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
