//! The packaging manifest, up to the plans and the recipes that are exported from it. Nothing is built.

use ucx_pack::export::Kind;
use ucx_pack::manifest::Manifest;
use ucx_pack::plan::{Choices, Plan};

pub fn seeds() -> Vec<Vec<u8>> {
    let ours = include_str!("../../packaging/ucx.toml").replace(r#"root = "..""#, r#"root = ".""#);
    let greet = include_str!("../../packaging/examples/greet/pack.toml");
    let mvapich = include_str!("../../packaging/examples/mvapich2.toml");
    let daemon = include_str!("../../packaging/examples/tally/pack.toml");
    [&ours, greet, mvapich, daemon].map(Vec::from).into()
}

pub fn run(input: &[u8]) -> bool {
    thread_local!(static CARGO: std::path::PathBuf = crate::saved_as("Cargo.toml", include_bytes!("../../Cargo.toml")));
    let (path, cargo) = (crate::saved_as("pack.toml", input), CARGO.with(Clone::clone));
    let Ok(manifest) = Manifest::load(&path) else { return false };
    for target in [Vec::new(), vec!["all".to_owned()]] {
        for plan in Plan::all(&manifest, &Choices { target, ..Choices::default() }).iter().flatten().take(2) {
            let _ = (plan.json(), plan.describe_build(), plan.describe_packages());
        }
    }
    // Exports read the project's files.
    if cargo.parent() == Some(&manifest.root) {
        let kinds = [Kind::Spec, Kind::Debian, Kind::Spack, Kind::Ci, Kind::GenerateRpm, Kind::CargoDeb];
        let _ = kinds[input.len() % kinds.len()].files(&manifest, &Choices::default());
    }
    true
}
