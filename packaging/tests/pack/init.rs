use serde_json::json;

use crate::support::{Project, assert_has};

/// A library, a program and a unit, without a build system.
fn sources() -> Project {
    let project = Project::empty();
    project
        .write("horn.c", "#include <stdio.h>\nint honk(void) { return puts(\"honk\") < 0; }\n")
        .write("horn.h", "int honk(void);\n")
        .write("horn.pc", "Name: horn\nDescription: Honks\nVersion: 1.2.0\nLibs: -lhorn\n")
        .write("main.c", "#include \"horn.h\"\nint main(void) { return honk(); }\n")
        .write("contrib/horn.service", "[Service]\nExecStart=/usr/bin/horn\nUser=horn\n[Install]\nWantedBy=multi-user.target\n")
        .write("LICENSE", "Copyright (c) 2026 Somebody\n\nPermission is hereby granted, free of charge, to honk.\n")
        .write("README.md", "# horn\n\n[![badge](x)](y)\n\nHorn is a [loud](https://example.org) way to greet others. It has no settings at all.\n");
    project
}

fn assert_works(project: &Project) {
    project.commit().make_key("ed25519");
    assert_has(&project.pack("init"), &["horn libhorn2 horn-devel"]);
    assert_has(
        &project.read("pack.toml"),
        &["version = \"1.2.0\"", "\"MIT\"", "\"Loud way to greet others\"", "users.horn", "Demo <demo@"],
    );
    project.refuses("init", &["--force"]);
    project.pack("build --sign ed25519");
    assert_has(&project.relations("deb/horn-dev"), &["requires libhorn2 (= 1.2.0-1)"]);
    assert_has(&project.contents("rpm/horn").scripts["post"], &["horn.service"]);
    assert!(project.contents("rpm/libhorn2").sonames.contains("libhorn.so.2"));
    project.lint();
}

#[test]
fn a_cmake_project() {
    assert_works(sources().write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.16)\nproject(\n  Horn\n  VERSION 1.2.0 LANGUAGES C)\nadd_library(library SHARED horn.c)\n\
         set_target_properties(library PROPERTIES OUTPUT_NAME horn VERSION 2.0.1 SOVERSION 2)\nadd_executable(horn main.c)\n\
         target_link_libraries(horn library)\ninstall(TARGETS horn library)\ninstall(FILES horn.h TYPE INCLUDE)\n\
         install(FILES horn.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)\n",
    ));
}

#[test]
fn a_meson_project() {
    assert_works(sources().write(
        "meson.build",
        "project('horn', 'c', meson_version: '>=0.50', version : '1.2.0')\nlibrary = shared_library('horn', 'horn.c', version: '2.0.1', install: true)\n\
         executable('horn', 'main.c', link_with: library, install: true)\ninstall_headers('horn.h')\n\
         install_data('horn.pc', install_dir: get_option('libdir') / 'pkgconfig')\n",
    ));
}

#[test]
fn an_autotools_project() {
    let project = sources();
    project.write("configure.ac", "AC_INIT([horn], [1.2.0])\nAM_INIT_AUTOMAKE([foreign])\nLT_INIT([disable-static])\nAC_CONFIG_FILES([Makefile])\nAC_OUTPUT\n");
    assert_works(project.write(
        "Makefile.am",
        "lib_LTLIBRARIES = libhorn.la\nlibhorn_la_SOURCES = horn.c\nlibhorn_la_LDFLAGS = -version-info 2\ninclude_HEADERS = horn.h\n\
         bin_PROGRAMS = horn\nhorn_SOURCES = main.c\nhorn_LDADD = libhorn.la\npcdir = $(libdir)/pkgconfig\npc_DATA = horn.pc\n",
    ));
}

#[test]
fn a_member_of_a_cargo_workspace_has_its_features_as_switches() {
    let project = Project::empty();
    let member = "[package]\nname = \"my_tool\"\nversion.workspace = true\ndescription = \"A tool.\"\nlicense = \"MIT/Apache-2.0\"\n\
                  authors = [\"Somebody <somebody@example.org>\"]\n[features]\ndefault = [\"colour\"]\ncolour = []\nextra = []\n\
                  [[bin]]\nname = \"tool\"\npath = \"main.rs\"\n[[bin]]\nname = \"more\"\npath = \"main.rs\"\nrequired-features = [\"extra\"]";
    project
        .write("Cargo.toml", "[workspace]\nmembers = [\"tool\"]\npackage.version = \"0.2.0\"")
        .write("tool/Cargo.toml", member);
    project.write("tool/main.rs", "fn main() {}").write("doc/tool.1", ".TH TOOL 1");
    project.sh("cd tool; ucx-pack init; ucx-pack bump 0.3.0; ucx-pack build");
    assert_eq!(
        project.json("--manifest tool/pack.toml plan")["switches"],
        json!({ "colour": true, "extra": false })
    );
    let contents = project.contents("rpm/my-tool");
    assert_eq!(
        (&*contents.version, Vec::from_iter(contents.files.keys())),
        ("0.3.0-1", vec![&"/usr/bin/tool".into(), &"/usr/share/man/man1/tool.1.gz".into()])
    );
}

#[test]
fn a_project_that_does_not_build_still_gets_a_manifest() {
    let project = Project::empty();
    project.refuses("init", &["has no Cargo.toml"]);
    assert_has(
        &project.write("Makefile", "all:\n\tfalse\n").pack("init"),
        &["was not built", "found no version"],
    );
    project
        .write("Makefile", "all:\ninstall:\n\tinstall -D /dev/null $(DESTDIR)$(PREFIX)/bin/x\n")
        .pack("build");
}
