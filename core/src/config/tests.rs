use fastrand::Rng;

use super::*;

/// The `name=value` pairs that `text` gives on an AMD Milan, and its warnings.
fn parse(text: &str) -> Result<(Vec<String>, Vec<String>)> {
    let contents = file::parse("ucx.conf", text, |_, glob| ["AMD", "Milan"].contains(&glob))?;
    let pairs = contents.assignments.iter().map(|line| format!("{}={}", line.name, line.value));
    Ok((pairs.collect(), contents.warnings))
}

fn with(name: &str, value: &str) -> Config {
    Config::default().with(name, value).unwrap()
}

#[test]
fn every_default_parses_and_the_shipped_file_shows_them() {
    let shipped = include_str!("../../../ucx.conf");
    assert_eq!(parse(shipped).unwrap(), (vec![], vec![]));
    let (shown, _) = parse(&shipped.replace("\n#UCX_", "\nUCX_")).unwrap();
    let defaults = Config::default().listing(Style::default()).to_string();
    assert!(shown.len() > 5);
    for line in shown {
        assert!(defaults.lines().any(|default| default == line), "{line}");
    }
}

#[test]
fn a_file_reads_the_same_however_it_is_typed() {
    let long = "eth0,".repeat(100);
    let pairs = [("UCX_TLS", "^tcp,ud:aux"), ("UCX_LOG_FILE", "/tmp/a#b=c.log"), ("UCX_NET_DEVICES", &long)];
    let expected: Vec<_> = pairs.iter().map(|(name, value)| format!("{name}={value}")).collect();
    for seed in 0..500 {
        let mut rng = Rng::with_seed(seed);
        let mut pick = |choices: &[&'static str]| choices[rng.usize(..choices.len())];
        let end = pick(&["\n", "\r\n", "\r"]);
        let mut text = pick(&["", "\u{feff}"]).to_owned();
        for (name, value) in pairs {
            let quote = pick(&["", "\"", "'"]);
            let parts = [
                pick(&["", "# UCX_TLS=no", " ; a: b", "[ a label ] # note"]),
                end,
                pick(&["", "  ", "\t", "\u{a0}", "export "]),
                name,
                pick(&["=", " = ", ": ", "\t=\t"]),
                quote,
                value,
                quote,
                pick(&["", " ", " # why", "\t; it's so"]),
                end,
            ];
            text.extend(parts);
        }
        assert_eq!(parse(&text).unwrap(), (expected.clone(), vec![]), "{text:?}");
    }
}

#[test]
fn no_text_makes_the_parser_panic() {
    let pieces = [
        "UCX_",
        "TLS",
        "=",
        ":",
        "[",
        "]",
        "\n",
        "\r",
        " ",
        "#",
        "\"",
        "“",
        "é",
        "CPU model",
        "^",
        "1e9",
        "k",
    ];
    let mut rng = Rng::with_seed(1);
    for _ in 0..5000 {
        let text: String = (0..rng.usize(..12)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        if let Err(error) = parse(&text) {
            assert!(error.message.starts_with("ucx.conf:"), "{error}");
        }
        let (name, _) = Options::DEFAULTS[rng.usize(..Options::DEFAULTS.len())];
        if let Err(error) = Config::default().set(name, &text) {
            assert!(error.message.contains(name), "{error}");
        }
    }
}

#[test]
fn a_section_applies_only_where_all_its_filters_match() {
    let text = "UCX_A=1\n[x]\nUCX_B=1\nCPU vendor=Intel\n[y]\ncpu_vendor=AMD\nCPU model=Milan\nUCX_C=1\n\
                [z]\nCPU model=Rome\nCPU vendor=AMD\nUCX_D=1\n[any]\nUCX_E=1";
    assert_eq!(parse(text).unwrap().0, ["UCX_A=1", "UCX_C=1", "UCX_E=1"]);
}

#[test]
fn a_misspelt_filter_turns_its_section_off() {
    let (pairs, warnings) = parse("[x]\nCPU modle=Milan\nUCX_A=1\n[y]\nTLS=tcp\nUCX_B=1").unwrap();
    assert_eq!(pairs, ["UCX_B=1"]);
    assert!(warnings[0].starts_with("ucx.conf:2:") && warnings[0].ends_with("mean \"CPU model\"?"));
    assert!(warnings[1].starts_with("ucx.conf:5:") && warnings[1].ends_with("mean UCX_TLS?"));
}

#[test]
fn a_line_that_could_mean_anything_is_an_error() {
    for line in ["UCX_TLS tcp", "[AMD", "[a=b", "UCX_TLS=\"tcp", "UCX_TLS='a' b"] {
        assert!(parse(&format!("\r\n{line}")).unwrap_err().message.starts_with("ucx.conf:2:"), "{line}");
    }
    assert!(parse("U\0C\0X\0").unwrap_err().message.contains("UTF-8"));
}

#[test]
fn transport_lists() {
    let all = ["self", "posix", "cma", "tcp", "rc_verbs", "ud_verbs", "rc_mlx5"];
    for (list, allowed) in [
        ("", &all[..]),
        ("ALL", &all),
        ("^all", &all),
        ("sm , self", &["self", "posix", "cma"]),
        ("sysv", &["posix"]),
        ("^mm,ib", &["self", "cma", "tcp"]),
        ("rc,ud:aux", &["rc_verbs", "rc_mlx5"]),
        ("^ud:aux", &all),
        ("\\rc,\\tcp", &["tcp"]),
        ("^ud,^rc", &["self", "posix", "cma", "tcp"]),
        ("sm,^cma", &["posix"]),
        ("all,^ib,^self", &["posix", "cma", "tcp"]),
    ] {
        let config = with("TLS", list);
        assert_eq!(
            all.into_iter().filter(|name| config.tls.allows(name)).collect::<Vec<_>>(),
            allowed,
            "{list}"
        );
    }
}

#[test]
fn lists_of_local_devices_turn_their_transports_off() {
    let all = ["self", "posix", "cma", "tcp", "cuda_copy", "rocm_ipc"];
    for (name, value, off) in [
        ("SHM_DEVICES", "memory", &[][..]),
        ("SHM_DEVICES", "", &["posix", "cma"]),
        ("SELF_DEVICES", "^memory", &["self"]),
        ("ACC_DEVICES", "cuda", &["rocm_ipc"]),
    ] {
        let config = with(name, value);
        assert_eq!(
            all.into_iter().filter(|name| !config.tls.allows(name)).collect::<Vec<_>>(),
            off,
            "{name}"
        );
    }
}

#[test]
fn module_lists() {
    let all = ["cma", "ib", "ib_mlx5", "cuda", "cuda_gdrcopy"];
    for (list, allowed) in
        [("*", &all[..]), ("^cu*", &all[..3]), ("^ib,gdrcopy", &["cma", "cuda"]), ("ib,mlx5", &all[1..3])]
    {
        let config = with("MODULES", list);
        assert_eq!(
            all.into_iter().filter(|name| config.modules.allows(name)).collect::<Vec<_>>(),
            allowed,
            "{list}"
        );
    }
}

#[test]
fn a_range_of_devices_is_the_list_of_its_members() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let (first, last) = (rng.u8(..12), rng.u8(8..25));
        let (before, after) =
            (["mlx5_", "ens1f", "eth1"][rng.usize(..3)], ["", ":1", "np0", "0"][rng.usize(..4)]);
        let (name, mark) = (|number| format!("{before}{number}{after}"), ["", "^"][rng.usize(..2)]);
        let members: Vec<_> = (first..=last).map(name).chain(["lo".into()]).collect();
        let [range, list] = [format!("{before}[{first}-{last}]{after},lo"), members.join(",")]
            .map(|text| with("NET_DEVICES", &format!("{mark}{text}")).net_devices.clone());
        for device in (0..30).flat_map(|number| [name(number), name(number) + ":2", name(number) + "x"]) {
            assert_eq!(range.allows(&device), list.allows(&device), "seed {seed}: {device}");
        }
    }
    let devices = with("NET_DEVICES", "mlx5_[0-7]:1,ib[0-1]").net_devices.clone();
    assert_eq!(devices.missing(&["mlx5_3:1"]), ["ib[0-1]"]);
}

#[test]
fn a_value_that_the_original_lets_pass_is_a_warning_that_says_what_is_used() {
    let config = with("MAX_RNDV_RAILS", "0").with("LOG_LEVEL", "loud").unwrap().with("NUM_EPS", "").unwrap();
    assert_eq!(
        (config.max_rndv_rails, config.log_level, config.num_eps),
        (1, Config::default().log_level, None)
    );
    let warnings = config.warnings();
    assert_eq!(
        warnings[0],
        "the program: UCX_MAX_RNDV_RAILS is \"0\", but must be a whole number from 1; using 1"
    );
    assert!(warnings.len() == 2 && warnings[1].ends_with("; using the default"), "{warnings:?}");
}

#[test]
fn a_switch_that_is_left_to_the_library_keeps_its_default() {
    for value in ["", "auto", "TRY"] {
        let config = with("CM_USE_ALL_DEVICES", value).with("SINGLE_NET_DEVICE", value).unwrap();
        assert!(
            config.cm_use_all_devices && !config.single_net_device && config.warnings().is_empty(),
            "{value}"
        );
    }
}

#[test]
fn a_settings_own_name_beats_its_others() {
    assert_eq!(with("MAX_RNDV_LANES", "4").max_rndv_rails, 4);
    assert_eq!(with("MAX_RNDV_RAILS", "3").with("MAX_RNDV_LANES", "4").unwrap().max_rndv_rails, 3);
    assert!(!with("CM_REUSEADDR", "n").tcp_cm_reuseaddr && with("CM_REUSEADDR", "n").unused(&[]).is_empty());
}

/// A file that an earlier release opened must open in this one, whatever it gave to names that were ignored then.
#[test]
fn only_the_first_releases_settings_can_stop_a_job() {
    let strict = "RNDV_THRESH MAX_RNDV_RAILS UNEXPECTED_BUDGET KEEPALIVE_INTERVAL KEEPALIVE_TIMEOUT TCP_PORT_RANGE \
                  NUM_EPS ATOMIC_MODE";
    let names = Options::DEFAULTS.iter().map(|(name, _)| name).chain(Options::ALIASES);
    let refused: Vec<_> = names.copied().filter(|name| Config::default().set(name, "?!").is_err()).collect();
    assert_eq!(refused.join(" "), strict);
}

#[test]
fn no_setting_is_both_read_and_without_effect() {
    let mut names = Options::DEFAULTS.iter().map(|(name, _)| name).chain(Options::ALIASES);
    assert_eq!(names.find(|name| Inert::find(name).is_some()), None);
}

#[test]
fn device_lists() {
    let devices = with("NET_DEVICES", "mlx5_1,eth0,ib9").net_devices.clone();
    assert!(devices.allows("mlx5_1:2") && devices.allows("eth0"));
    assert!(!devices.allows("mlx5_10:1") && !devices.allows("eth01"));
    assert_eq!(devices.missing(&["mlx5_1:1", "eth0"]), ["ib9"]);
    assert!(!with("NET_DEVICES", "^docker0").net_devices.allows("docker0"));
}

#[test]
fn thresholds() {
    let read = |text| with("RNDV_THRESH", text).rndv_thresh;
    assert_eq!(read("inf"), Thresholds { intra: Some(usize::MAX), inter: Some(usize::MAX) });
    assert_eq!(read("intra:auto,inter:8k"), Thresholds { intra: None, inter: Some(8192) });
    assert_eq!(read("1k,intra:0"), Thresholds { intra: Some(0), inter: Some(1024) });
    assert!(read("8,192") == Thresholds::default() && with("RNDV_THRESH", "8,192").warnings().len() == 1);
}

#[test]
fn a_refused_value_changes_nothing() {
    let mut config = with("MAX_RNDV_RAILS", "3");
    let error = config.set("MAX_RNDV_RAILS", "x").unwrap_err();
    assert_eq!(error.message, "the program: UCX_MAX_RNDV_RAILS is \"x\", but must be a whole number from 1");
    config.set("SEG_SIZE", "3M").unwrap();
    assert_eq!(config.max_rndv_rails, 3);
    assert!(config.listing(Style::default()).to_string().ends_with("\nUCX_SEG_SIZE=3M\n"));
}

#[test]
fn only_likely_slips_are_warned_of() {
    for (name, meant) in [("TSL", "TLS"), ("NET_DEVICE", "NET_DEVICES"), ("RNDV_THRESHOLD", "RNDV_THRESH")] {
        assert!(with(name, "x").warnings()[0].ends_with(&format!("did you mean UCX_{meant}?")));
    }
    for name in [
        "HOME",
        "NUM_PPN",
        "MAX_RMA_RAILS",
        "TCP_CM_SNDBUF",
        "RNDV_THRESH_FALLBACK",
        "LOG_FILE_FILTER",
        "IB_SL",
    ] {
        assert_eq!(with(name, "x").warnings(), [""; 0]);
    }
}

#[test]
fn a_programs_own_prefix_wins_for_that_program() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "MPI_UCX_NUM_EPS=2\nUCX_NUM_EPS=1").unwrap();
    let read = |prefix| Config::load_with(prefix, Some(file.path())).unwrap().num_eps;
    assert_eq!([None, Some("MPI"), Some("OSHMEM")].map(read), [Some(1), Some(2), Some(1)]);
}

#[test]
fn a_listing_reads_back() {
    let config = with("TLS", "tcp").with("LOG_FILE", "a #b").unwrap();
    let style = Style { help: true, origins: true, comment_out_defaults: true };
    assert_eq!(parse(&config.listing(style).to_string()).unwrap().0, ["UCX_TLS=tcp", "UCX_LOG_FILE=a #b"]);
}
