use crate::support::{Project, assert_has};

fn assert_exports_agree(project: &Project) {
    project.assert_rpmbuild_agrees();
    project.assert_dpkg_agrees();
}

#[test]
fn each_field_has_its_meaning_in_both_formats() {
    let project = Project::demo(
        r#"requires = ["gawk | mawk (>= 1.3)", "zlib%{?_isa}", "demo-data >= 1.0.0-rc1", { value = "mpi(x)", when = "format=rpm" }]
        pre_requires = ["sed"]
        suggests = ["less"]
        supplements = ["vim"]
        provides = ["counter = {version}"]
        obsoletes = ["demo-old-devel", "tally < 2"]
        replaces = ["abacus < 3"]
        [package.demo-data]
        summary = "Data"
        parent = false
        noarch = true
        license = "CC0-1.0"
        [package.demo-more]
        summary = "More"
        [dependency.zlib]
        debian = "zlib1g""#,
    );
    project
        .edit("pack.toml", "\"1.0.0\"", "\"1.0.0-rc1\"\nepoch = 2\nrelease = \"0.3\"")
        .pack("build --source");
    let isa = project.sh("rpm --eval '%{_isa}'").trim().to_owned();
    let rpm = [
        "pre_requires sed\nrequires (gawk or mawk >= 1.3)\nrequires demo-data >= 2:1.0.0~rc1\nrequires mpi(x)\n",
        &format!("requires zlib{isa}\nsuggests less\nsupplements vim\nprovides counter = 2:1.0.0~rc1\n"),
        "conflicts abacus < 3\nreplaces demo-old-devel\nreplaces tally < 2\n",
    ];
    assert_has(&project.relations("rpm/demo"), &rpm);
    assert_eq!(
        project.relations("deb/demo"),
        "pre_requires sed\nrequires demo-data (>= 2:1.0.0~rc1)\nrequires gawk | mawk (>= 1.3)\nrequires zlib1g\n\
         suggests less\nenhances vim\nprovides counter (= 2:1.0.0~rc1)\nconflicts demo-old-dev\nbreaks tally (<< 2)\n\
         replaces abacus (<< 3)\nreplaces demo-old-dev\nreplaces tally (<< 2)\n"
    );
    assert_has(&project.relations("rpm/demo-more"), &[&format!("requires demo{isa} = 2:1.0.0~rc1-0.3")]);
    assert_eq!(project.relations("deb/demo-data"), "");
    assert_eq!(project.sh("ls dist/deb/demo-data_1.0.0~rc1-0.3_all.deb >&2; rpm -qp --qf '%{arch} %{license}' dist/rpm/demo-data*"), "noarch CC0-1.0");
    assert_exports_agree(&project);

    for relation in ["/usr/bin/python3", "mpi(x)", "less >= 1^2"] {
        Project::demo(&format!("requires = [\"{relation}\"]"))
            .refuses("build --target deb", &[relation, "format=rpm"]);
    }
    Project::demo("provides = [\"a | b\"]").refuses("plan", &["takes no alternatives"]);
}

#[test]
fn libraries_are_found_where_the_loader_finds_them() {
    let project = Project::demo(
        r#"files = [{ installed = "{bindir}" }]
        [package.demo-private]
        summary = "Private"
        parent = false
        files = [{ installed = "{libdir}/demo" }]
        [package.demo-libs]
        summary = "Public"
        parent = false
        files = [{ installed = "{libdir}/lib*" }, { installed = "{libdir}/added" }, { text = "{libdir}/added\n", to = "/etc/ld.so.conf.d/demo.conf" }]
        [package.demo-other]
        summary = "Other"
        parent = false
        files = [{ installed = "{sbindir}" }]"#,
    );
    let script = r#"mkdir -p $dest/usr/{bin,sbin} $dest$libdir/{demo,added}; lib=$dest$libdir
        library() { echo 'int f(void) { return 0; }' | cc -xc - -shared -fPIC -o "$@"; }
        program() { echo 'int main(){}' | cc -xc - -xnone -Wl,--no-as-needed -o "$@"; }
        library $lib/demo/libz.so.1 -Wl,-soname,libz.so.1; library $lib/libbare.so; library $lib/libdemo-1.2.so -Wl,-soname,libdemo-1.2.so
        library $lib/added/libadded.so.3 -Wl,-soname,libadded.so.3; library libcuda.so.1 -Wl,-soname,libcuda.so.1
        program $dest/usr/bin/demo -l:libz.so.1 ./libcuda.so.1
        program $dest/usr/sbin/other $lib/demo/libz.so.1 -L$lib -lbare -Wl,-rpath,$libdir/demo
        echo '#include <filesystem>
              int main() { return std::filesystem::current_path().empty(); }' | c++ -xc++ - -o $dest/usr/bin/modern
        printf '#!/usr/bin/env python3\n' | install /dev/stdin $dest/usr/bin/script"#;
    project.installer(script, "").edit(
        "pack.toml",
        "[package",
        "ignore_requires = [\"libcuda.so*\"]\n[package",
    );
    project.append("[target.old]\nfamily = \"debian\"").pack("build --source --target rpm,deb,old");

    let [rpm, deb] = ["rpm/demo", "deb/demo"].map(|key| project.relations(key));
    assert_has(&rpm, &["requires libz.so.1()(64bit)", "GLIBCXX_3.4.26", "requires /usr/bin/env"]);
    assert_has(&deb, &["requires zlib1g", "requires libstdc++6 (>= 9)", "requires python3"]);
    assert_has(&project.sh("dpkg-deb -f dist/old*/demo_* Depends"), &["libstdc++6 (>= 9)"]);
    assert!(!(rpm + &deb).contains("cuda") && !deb.contains("private"));
    assert!(!project.relations("rpm/demo-private").contains("provides libz"));
    assert!(!project.relations("rpm/demo-other").contains("libz"));
    assert_has(
        &project.relations("rpm/demo-other"),
        &["requires demo-private", "requires libbare.so()(64bit)"],
    );
    assert_has(&project.relations("deb/demo-other"), &["demo-libs (= 1.0.0-1)", "demo-private (= 1.0.0-1)"]);
    assert_has(
        &project.relations("rpm/demo-libs"),
        &["provides libbare.so()(64bit)", "provides libadded.so.3()"],
    );
    let controls = project.contents("deb/demo-libs").scripts;
    assert_eq!(controls["shlibs"], "libadded 3 demo-libs (>= 1.0.0)\nlibdemo 1.2 demo-libs (>= 1.0.0)");
    assert_has(&controls["triggers"], &["ldconfig"]);
    assert_exports_agree(&project);
}

#[test]
fn a_pkg_config_file_brings_what_it_requires() {
    let project = Project::demo(r#"files = [{ from = "demo.pc", to = "{libdir}/pkgconfig/" }]"#);
    project.write("demo.pc", "least=1.2\nName: demo\nDescription: x\nVersion: 1.0.0\nRequires: zlib>=${least}\nRequires.private: libibverbs\n");
    project.pack("build --source");
    assert_has(
        &project.relations("rpm/demo"),
        &["pkgconfig(libibverbs)\nrequires pkgconfig(zlib) >= 1.2", "pkgconfig(demo) = 1.0.0"],
    );
    assert_has(&project.relations("deb/demo"), &["requires libibverbs-dev"]);
}
